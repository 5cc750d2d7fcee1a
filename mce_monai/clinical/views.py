"""The names of the apical views, and of what else a picture may show."""

import re

from mce_monai.errors import InputError

VIEW_PATTERN = "[234]CH|A[234]C"
"""A regular expression for a view, as CAMUS or a cardiologist writes it."""

PICTURE_KINDS = ("A2C", "A4C", "mirrored A2C", "mirrored A4C", "upside down", "other", "M-mode", "spectral Doppler")
"""What a picture can be recognised as. The first four are upright apical views, and the fifth is any of them turned."""


def mirror_of(kind: str) -> str:
    """Give the one of `PICTURE_KINDS` that a picture has once its left and right are swapped."""
    if kind not in PICTURE_KINDS[:4]:
        return kind
    return kind.removeprefix("mirrored ") if kind.startswith("mirrored") else f"mirrored {kind}"


def standard_view(view: str) -> str:
    """Give a view's usual name, or raise `InputError` if `view` is none of `VIEW_PATTERN` in any case.

    Example:
        >>> standard_view("4CH"), standard_view("a2c")
        ('A4C', 'A2C')
    """
    if not re.fullmatch(VIEW_PATTERN, str(view), re.IGNORECASE):
        raise InputError(f"the view must be given as one of A2C, A3C, A4C, not {view!r}")
    return f"A{view.upper().strip('ACH')}C"
