"""Reading a study's table: whose clip each row is, and with which options it is analysed."""

import logging
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mce_monai.app.options import RowParser
from mce_monai.clinical.views import standard_view
from mce_monai.errors import InputError
from mce_monai.io.cells import is_yes
from mce_monai.io.dicom_header import BODY_LIMITS
from mce_monai.io.tables import read_table
from mce_monai.pipeline.options import GREY_CURVE_OPTIONS, PERFUSION_OPTIONS, Options
from mce_monai.records.cells import COLUMNS

REQUIRED = ("subject", "view", "file")
UNSTATED = "unstated"
_NOT_MEASURED = ("na", "n/a", "nan", "#n/a", ".", "-")  # as R, Excel and Stata write it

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
    try:
        for label in ("subject", "visit"):
            refuse_misspelt(label, [row.labels[label] for row in rows])
    except InputError as error:
        raise InputError(f"{table}: {error}") from None
    if carried := dict.fromkeys(name for row in rows for name in row.carried):
        logger.info("these columns are no options, and are carried into the outputs: %s", ", ".join(carried))
    return rows


def study_row(table: Path, cells: Mapping[str, str], parser: RowParser, defaults: Mapping[str, Any]) -> StudyRow:
    """Give one row from its cells. Paths count from the folder of `table`."""
    if missing := [name for name in REQUIRED if not cells.get(name)]:
        raise InputError(f"the {missing[0]} is empty")
    view = standard_view(cells["view"])
    further = {k: v for k, v in cells.items() if k not in COLUMNS and not k.startswith(("note", "comment"))}
    own, carried = parser(further)
    carried = {k: v for k, v in carried.items() if not (k in BODY_LIMITS and v.lower() in _NOT_MEASURED)}
    _check_body(carried)
    paths = {name: table.parent / value for name, value in own.items() if isinstance(value, Path)}
    options = overridden(defaults, own | paths)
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


def overridden(defaults: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Give the options of both. A grey curve among the `own` ones replaces any kind of curve among the `defaults`."""
    replaced = GREY_CURVE_OPTIONS if GREY_CURVE_OPTIONS & own.keys() else ()
    return {name: value for name, value in defaults.items() if name not in replaced} | dict(own)


def check_defaults(defaults: Mapping[str, Any]) -> None:
    """Raise `InputError` if no row could be analysed with these options."""
    study_row(Path(), {"subject": "any", "view": "A4C", "file": "any"}, RowParser(), defaults)


def is_unstated(stage: str) -> bool:
    """Say whether a stage still waits for a person to name it."""
    return re.fullmatch(rf"({UNSTATED}( \d+)?)?", stage) is not None


def spelling_of(name: str) -> str:
    """Give what names share that differ only in case or spaces."""
    return "".join(name.casefold().split())


def refuse_misspelt(label: str, names: Iterable[str], among: Collection[str] | None = None) -> None:
    """Raise `InputError` if two names of a subject or a visit are spelt almost alike, and one is `among` some.

    `S7` and `s7` are far more likely a slip than two subjects, but only the user knows.
    """
    spellings: dict[str, str] = {}
    for name in names:
        first = spellings.setdefault(spelling_of(name), name)
        if first != name and (among is None or first in among or name in among):
            raise InputError(f"are the {label}s {first!r} and {name!r} one? Spell them alike, or clearly apart")
