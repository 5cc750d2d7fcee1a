"""The columns of `clips.csv`, and how what a person types into them is read."""

from collections.abc import Mapping

from mce_monai.clinical.views import standard_view
from mce_monai.io.cells import is_yes

TOKEN = "row_token"
REQUIRED = ("subject", "visit", "stage", "view", "file", "use", "confirmed")
"""A table that has lost one of these is refused, or its empty cells would pass for decisions."""
DESCRIBING = ("file", "detected_view", "frames", "seconds", "result_folder", TOKEN)
"""The columns that only describe a file, and in which nothing can be decided."""
SWITCHES = ("use", "confirmed", "calibrated", "contrast", "flash")
COLUMNS = (*REQUIRED, "reason", "detected_view", "frames", "seconds", *SWITCHES[2:], "result_folder", TOKEN)
PINNED = ("stage", "view", "use", "flash")
"""To confirm a row is to decide these cells too."""


def standard_cells(typed: Mapping[str, str]) -> dict[str, str]:
    """Give filled cells as we would spell them, or raise `InputError` for a switch or a view that is none."""
    cells = dict(typed)
    for name in cells.keys() & SWITCHES:
        cells[name] = "yes" if is_yes(name, cells[name]) else "no"
    if "view" in cells:
        cells["view"] = standard_view(cells["view"])
    if "stage" in cells:
        cells["stage"] = cells["stage"].lower()
    return cells


def decided_value(column: str, cell: str) -> str | None:
    """Give what a typed cell decides. An empty one leaves the choice to us, except in `stage` and `view`."""
    return cell if cell or column in ("stage", "view") else None
