"""How a bundle's config was started: from which files, and with which keys set.

MONAI tells a config's items neither, yet they need both, to refuse a mistyped key and to know whether earlier work
still holds. So each config has the item `invocation`. Our own entry points hand it over, and under
`python -m monai.bundle run` it is read from the command line.
"""

import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from functools import cached_property
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from fire.parser import DefaultParseValue
from monai.bundle import ConfigParser
from monai.utils import ensure_tuple

from mce_monai.errors import InputError, is_users_fault, one_line
from mce_monai.ranks import join

PATH_KEYS = frozenset(
    {
        "input",
        "output_dir",
        "dataset_dir",
        "model",
        "bundle_root",
        "installed_at",
        "segmentation",
        "grey_table",
        "clips_dir",
    }
)
_DATA_KEYS = {"cases", "inputs", "tracker", "parent_run"}
_INCIDENTAL_KEYS = {
    "redo",
    "summary",
    "track",
    "tracking",
    "experiment_name",
    "run_name",
    "process_group",
    "draw_mask",
    "workers",
}
_RUN_ARGUMENTS = {"config_file", "meta_file", "logging_file", "args_file", "run_id", "init_id", "final_id"}
_KEYS_OF_ANY_TYPE = {"cavity_label", "wall_label", "rotate_deg", "dataset_name"}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}

logger = logging.getLogger(__name__)


def as_path(key: str, value: Any) -> Any:
    """Give the value of a config's `key` as a `Path`, a list of them for several inputs, or None."""
    if key == "input" and isinstance(value, list | tuple) and all(isinstance(item, Path) for item in value):
        return list(value)
    if key == "input" and isinstance(value, list):
        return [as_path(key, item) for item in value]
    if isinstance(value, str):
        return Path(value if Path(value).exists() else value.replace("::", "#"))  # MONAI rewrites # in every string
    if value is None or isinstance(value, Path):
        return value
    raise InputError(f"--{key} was read as {value!r}, which is not a path; quote it twice, as in --{key} '\"2024_01\"'")


def require(**values: object) -> None:
    """Raise `InputError` for the first of a config's keys that has no value."""
    for key, value in values.items():
        if not value:
            raise InputError(f"this config needs --{key}")


class Invocation:
    """A config's files, and the keys that were set on top of them.

    Args:
        config_files: the bundle's config, and then any overlays. Without them the invocation is unknown, as under a
            plain `ConfigWorkflow`: nothing is checked, and no earlier work is taken over.
        keys: the values that replace the files'.
        on_command_line: end the program with one line, and no traceback, for a fault of the user's.
    """

    def __init__(
        self, config_files: Sequence[Path] = (), keys: Mapping[str, Any] | None = None, on_command_line: bool = False
    ) -> None:
        self.config_files, self.keys, self.on_command_line = list(config_files), dict(keys or {}), on_command_line

    @classmethod
    def from_command_line(cls, argv: Sequence[str]) -> "Invocation":
        """Read `python -m monai.bundle run` for one of our configs. Any other program's invocation is unknown."""
        if Path(argv[0]).parts[-3:] != ("monai", "bundle", "__main__.py"):
            return cls()
        options = dict(_options(argv[2:]))
        if "args_file" in options:
            options = ConfigParser.load_config_file(options["args_file"]) | options
        files = [Path(file) for file in ensure_tuple(options.get("config_file", ()))]
        if not files or "invocation" not in ConfigParser.load_config_file(files[0]):
            return cls()
        return cls(files, {key: value for key, value in options.items() if key not in _RUN_ARGUMENTS}, True)

    @property
    def is_known(self) -> bool:
        """Whether the files and keys are known."""
        return bool(self.config_files)

    @property
    def bundle_root(self) -> Path | None:
        """The bundle that the first config file lies in, if it lies in one."""
        root = self.config_files[0].resolve().parents[1] if self.is_known else None
        return root if root is not None and (root / "models").is_dir() else None

    def parser(self) -> ConfigParser:
        """Give a new parser of the config, with this as its `invocation`."""
        parser = ConfigParser(self._content())
        parser["invocation"] = self
        return parser

    def _content(self) -> dict[str, Any]:
        parser = ConfigParser(ConfigParser.load_config_files([str(file) for file in self.config_files]))
        parser.update(self.keys)
        return dict(parser.get())

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The whole config without its paths and data, which may name patients: what MLflow may see."""
        content = {key: value for key, value in self._content().items() if key not in PATH_KEYS | _DATA_KEYS}
        return json.loads(json.dumps(content, default=lambda value: type(value).__name__))

    def deciding_settings(self) -> dict[str, Any]:
        """Give `settings` without those that change no result."""
        return {key: value for key, value in self.settings.items() if key not in _INCIDENTAL_KEYS}

    def changes(self) -> list[str]:
        """Give the overlays' names and the deciding keys that were set, as short texts for the name of a run."""
        shown = self.deciding_settings().keys() - {"dataset_name"}
        plain = {key: value for key, value in self.keys.items() if key in shown and not isinstance(value, Mapping)}
        return [file.stem for file in self.config_files[1:]] + [f"{key}={value}" for key, value in plain.items()]

    def check(self, *, strict: bool = False) -> None:
        """Raise `InputError` for an unknown key, or for one whose value is of another type than its default.

        A key of the bundle's other configs, as an overlay may hold, gets only a warning unless `strict` is set.
        """
        config, content = self.config_files[0], self._content()
        defaults = ConfigParser.load_config_file(config)
        used = {"tracking", *defaults, *re.findall(r"[@%](\w+)", repr(content))}
        spare = [key for key, value in content.items() if key not in used and value is not None]
        others = [] if strict or not spare else [*map(ConfigParser.load_config_file, config.parent.glob("*.json"))]
        if unknown := [key for key in spare if not any(key in other and "run" in other for other in others)]:
            close = get_close_matches(unknown[0], used, n=1)
            raise InputError(f"unknown key {unknown[0]!r}" + (f"; did you mean {close[0]!r}?" if close else ""))
        if spare:
            logger.warning("%s does not use: %s", config.name, ", ".join(spare))
        for key, default in defaults.items():
            if key not in _KEYS_OF_ANY_TYPE and not _suits(content[key], default):
                raise InputError(f"{key} must be {_KINDS[type(default)]}, not {content[key]!r}")

    def prepare(self, process_group: str | None) -> None:
        """Check the keys and, under `torchrun`, join the `process_group`. Each config does this first."""
        with self._brief_errors():
            if self.is_known:
                self.check()
            if self.on_command_line:  # MONAI builds the steps outside our reach, so a trial finds their faults here
                self.parser().get_parsed_content("steps")
            join(process_group)

    def run(self, steps: Iterable[Callable[[], object]]) -> None:
        """Call each step. MONAI has built all that they refer to by then, so a wrong setting stops the job at once."""
        with self._brief_errors():
            for step in steps:
                step()

    @contextmanager
    def _brief_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self.on_command_line and is_users_fault(error):
                raise SystemExit(f"error: {one_line(error, with_path=True)}") from None
            raise


def _options(arguments: Sequence[str]) -> Iterator[tuple[str, Any]]:
    """The `--key value`, `--key=value`, `--flag` and `--noflag` of a command line, as Fire reads them for MONAI."""
    for argument, following in zip(arguments, [*arguments[1:], "--"], strict=False):
        if argument.startswith("--"):
            key, has_value, text = argument[2:].partition("=")
            key = key.replace("-", "_")
            if has_value or not following.startswith("--"):
                yield key, DefaultParseValue(text if has_value else following)
            else:
                yield key.removeprefix("no"), not key.startswith("no")


def _is_computed(value: object) -> bool:
    return isinstance(value, str) and value.startswith(("$", "@", "%"))


def _suits(value: object, default: object) -> bool:
    if type(default) not in _KINDS or value is None or _is_computed(value) or _is_computed(default):
        return True
    if isinstance(value, bool) or isinstance(default, bool):
        return isinstance(value, bool) and isinstance(default, bool)
    return isinstance(value, Real if isinstance(default, float) else Integral if isinstance(default, int) else str)
