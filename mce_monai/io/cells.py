"""Reading single cells of a table that a user has typed."""

from mce_monai.errors import InputError


def is_yes(name: str, cell: str) -> bool:
    """Read a table's cell in the column `name` as yes or no."""
    if (word := cell.lower().removesuffix(".0")) not in ("yes", "y", "x", "true", "1", "no", "n", "false", "0"):
        raise InputError(f"{name} must be yes or no, not {cell!r}")
    return word in ("yes", "y", "x", "true", "1")
