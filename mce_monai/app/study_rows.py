"""Reading a study's table: whose clip each row is, and with which options it is analysed."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mce_monai.app.options import RowParser, is_yes
from mce_monai.clinical.views import standard_view
from mce_monai.errors import InputError
from mce_monai.io.tables import read_table
from mce_monai.pipeline.options import GREY_CURVE_OPTIONS, PERFUSION_OPTIONS, Options

REQUIRED = ("subject", "view", "file")
UNSTATED = "unstated"
EXAM_COLUMNS = ("use", "confirmed", "reason", "detected_view", "frames", "seconds", "calibrated", "contrast", "flash")
BODY_LIMITS = {"height_cm": (30, 250), "weight_kg": (0.4, 400)}
_NOT_MEASURED = ("na", "n/a", "nan", "#n/a", ".", "-")  # as R, Excel and Stata write it
_OWN_COLUMNS = (*REQUIRED, "visit", "stage", *EXAM_COLUMNS)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StudyRow:
    """One clip of a study."""

    labels: dict[str, str]
    """Its `subject`, `visit`, `stage` and `view`."""
    file: Path
    command: str
    options: dict[str, Any]
    is_confirmed: bool
    """Whether a person has given its view and stage. If not, it gets function alone, and no segment numbers."""
    carried: dict[str, str]
    """The cells of the table's further columns."""


def read_rows(table: Path, defaults: Mapping[str, Any]) -> list[StudyRow]:
    """Give the rows of a table that are to be used. `defaults` are the options of rows that do not set them."""
    rows, parser = [], RowParser()
    for line, cells in read_table(table, REQUIRED):
        try:
            if is_yes("use", cells.get("use", "yes")):
                rows.append(study_row(table, cells, parser, defaults))
        except InputError as error:
            raise InputError(f"{table}, line {line}: {error}") from None
    _refuse_misspelt(table, rows)
    if carried := dict.fromkeys(name for row in rows for name in row.carried):
        logger.info("these columns are no options, and are carried into the outputs: %s", ", ".join(carried))
    return rows


def study_row(table: Path, cells: Mapping[str, str], parser: RowParser, defaults: Mapping[str, Any]) -> StudyRow:
    """Give one row from its cells. Paths count from the folder of `table`."""
    if missing := [name for name in REQUIRED if not cells.get(name)]:
        raise InputError(f"the {missing[0]} is empty")
    view = standard_view(cells["view"])
    further = {k: v for k, v in cells.items() if k not in _OWN_COLUMNS and not k.startswith(("note", "comment"))}
    own, carried = parser(further)
    carried = {k: v for k, v in carried.items() if not (k in BODY_LIMITS and v.lower() in _NOT_MEASURED)}
    _check_body(carried)
    options = {
        name: value
        for name, value in defaults.items()
        if not (name in GREY_CURVE_OPTIONS and GREY_CURVE_OPTIONS & set(own))
    }
    options |= {name: table.parent / value if isinstance(value, Path) else value for name, value in own.items()}
    is_confirmed = is_yes("confirmed", cells.get("confirmed", "yes"))
    has_flash = is_yes("flash", cells.get("flash", "yes")) or bool(PERFUSION_OPTIONS & set(own))
    is_perfusion = is_confirmed and has_flash and bool(GREY_CURVE_OPTIONS & set(options))
    options = {name: value for name, value in options.items() if is_perfusion or name not in PERFUSION_OPTIONS}
    command = "perfusion" if is_perfusion else "segment"
    options |= {"view": view} if is_confirmed or view == "A3C" else {}
    Options.of(command, **{name: value for name, value in options.items() if name != "redo"})  # refuses a wrong one
    stage = cells.get("stage", "").lower() or ("rest" if is_confirmed else UNSTATED)
    return StudyRow(
        {"subject": cells["subject"], "visit": cells.get("visit", ""), "stage": stage, "view": view},
        table.parent / cells["file"].replace("\\", "/"),
        command,
        options,
        is_confirmed,
        carried,
    )


def _check_body(carried: Mapping[str, str]) -> None:
    for name, (least, most) in BODY_LIMITS.items():
        if name in carried and not (
            re.fullmatch(r"\d+\.?\d*([eE]\+?\d+)?", carried[name]) and least <= float(carried[name]) <= most
        ):
            raise InputError(f"{name} must be a number from {least} to {most}, not {carried[name]!r}")


def _refuse_misspelt(table: Path, rows: Sequence[StudyRow]) -> None:
    """`S7` and `s7` are far more likely a slip than two subjects, but only the user knows."""
    for label in ("subject", "visit"):
        spellings: dict[str, str] = {}
        for name in (row.labels[label] for row in rows):
            if (first := spellings.setdefault("".join(name.casefold().split()), name)) != name:
                raise InputError(
                    f"{table}: are the {label}s {first!r} and {name!r} one? Spell them alike, or clearly apart"
                )
