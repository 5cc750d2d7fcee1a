"""`clips.csv`: every file of an export with what it is used for, and whatever a person has changed about that."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mce_monai.app.exam.subjects import ExamFile
from mce_monai.app.options import is_yes
from mce_monai.app.study_rows import REQUIRED
from mce_monai.errors import InputError
from mce_monai.io.files import read_json, write_csv, write_json
from mce_monai.io.names import real_path
from mce_monai.io.tables import read_table
from mce_monai.records.store import CLIPS, SORTED, Store

Cells = dict[str, str]
BY_A_PERSON = "decided by a person"
_PROPOSED = f"{SORTED}/proposed.json"
_COLUMNS = ("subject", "visit", "stage", "view", "file", "use", "confirmed", "reason")


def is_confirmed(cells: Mapping[str, str]) -> bool:
    """Say whether a person has confirmed a row."""
    return is_yes("confirmed", cells.get("confirmed") or "no")


def is_used(cells: Mapping[str, str]) -> bool:
    """Say whether a row, or a person's changes to one, ask for its file to be used."""
    return is_yes("use", cells.get("use") or "no")


def file_cells(file: ExamFile, output_dir: Path) -> Cells:
    """Give what a row says of a file itself."""
    found, origin = file.found, file.origin
    facts = {"calibrated": found.is_calibrated} if found.frames else {}
    facts |= {"contrast": found.is_contrast, "flash": found.has_flash} if found.is_apical else {}
    # The scanner's own word for the view stands, unless the picture clearly says otherwise.
    is_stated = origin.view and found.frames and found.view != ("A2C" if origin.view == "A4C" else "A4C")
    is_stated = is_stated and (found.is_apical or origin.view == "A3C")
    view = origin.view if is_stated else "" if found.fault or origin.view else found.view
    cells = {
        "view": view,
        "file": path_cell(file.path, output_dir),
        "use": "no",
        "confirmed": "no",
    }
    cells["reason"] = (
        "" if view else found.fault or f"its header calls it an {origin.view}, but it looks like an {found.view}"
    )
    if origin.other_view and not found.fault:
        cells |= {"view": "", "reason": f"its header calls it {origin.other_view}"}
    cells |= {"detected_view": found.view, "frames": str(found.frames or ""), "seconds": str(found.seconds or "")}
    return cells | {name: "yes" if value else "no" for name, value in facts.items()}


def path_cell(path: Path, output_dir: Path) -> str:
    """Give a file's path from the output folder, so that the two can be moved together."""
    with suppress(ValueError):  # on Windows, there is none to another drive
        return Path(os.path.relpath(real_path(path.parent) / path.name, real_path(output_dir))).as_posix()
    return str(path)


def read_clips(output_dir: Path) -> dict[str, Cells]:
    """Give the rows of the folder's table by their `file`, or none if it has no table."""
    if not (table := output_dir / CLIPS).is_file():
        return {}
    rows = {}
    for line, cells in read_table(table, REQUIRED):
        try:
            is_confirmed(cells), is_used(cells)
            if "file" not in cells or cells["file"] in rows:
                raise InputError("each row needs a file of its own")
        except InputError as error:
            raise InputError(f"{table}, line {line}: {error}") from None
        rows[cells["file"]] = cells
    return rows


def changes_by_hand(output_dir: Path, rows: Mapping[str, Cells]) -> dict[str, Cells]:
    """Give the cells of each of `read_clips`'s `rows` that a person has ever changed; of a confirmed row, all.

    To empty a `use`, a `subject` or a `reason` hands that cell back.
    """
    proposed = _read_proposed(output_dir)
    changes = {}
    for file, cells in rows.items():
        ours = {} if is_confirmed(cells) else proposed.get(file, {})
        # A spreadsheet respells numbers, so the columns that only describe the file do not count.
        names = [
            name
            for name in dict.fromkeys([*_COLUMNS, *cells])
            if name not in ("reason", "detected_view", "frames", "seconds")
        ]
        changed = {
            name: cells.get(name, "")
            for name in names
            if name in _COLUMNS[:4] * (not ours) or cells.get(name, "") != ours.get(name, "")
        }
        if cells.get("reason") not in (None, BY_A_PERSON, proposed.get(file, cells).get("reason")):
            changed["reason"] = cells["reason"]
        changes[file] = {name: cell for name, cell in changed.items() if cell or name not in ("use", "subject")}
    return changes


def write_clips(store: Store, rows: Sequence[Cells], by_hand: Mapping[str, Cells] | None = None) -> None:
    """Write the table and, to tell later what a person has changed, a record of which cells are ours.

    `by_hand` gives a person's cells for each file that was just sorted. The record of other files stays as it is.
    """
    with store.lock():
        if by_hand is not None:
            proposed = _read_proposed(store.folder)
            for cells in (row for row in rows if row["file"] in by_hand):
                # None equals no cell, so a typed cell stays typed even once we would propose the same.
                proposed[cells["file"]] = cells | dict.fromkeys(by_hand[cells["file"]])
            write_json(store.folder / _PROPOSED, proposed)
        write_csv(store.folder / CLIPS, [dict.fromkeys(_COLUMNS, "") | cells for cells in rows])


def _read_proposed(output_dir: Path) -> dict[str, Any]:
    return read_json(path) if (path := output_dir / _PROPOSED).is_file() else {}
