"""Left-ventricle segmentation and measurement in echocardiography, as a MONAI extension.

`segment`, `perfusion` and `segment3d` each take a file or an array and return a `Result`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mce_monai.errors import InputError
from mce_monai.version import __version__ as __version__

if TYPE_CHECKING:
    from mce_monai.app.api import Pipeline, Result, perfusion, segment, segment3d

__all__ = ["InputError", "Pipeline", "Result", "perfusion", "segment", "segment3d"]


def __getattr__(name: str) -> Any:
    """Import the application only when it is used, since the array core and `--help` need neither MONAI nor torch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("mce_monai.app.api"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
