"""`clips.csv`: every file of the exports with what it is used for. What a person changes there becomes a decision.

Each row has a token that names the cells as we wrote them. So an edit is seen against the row that the person saw,
even if the table has been written again while it was open in their spreadsheet.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress

from sqlalchemy import select, update
from sqlalchemy.dialects.sqlite import insert

from mce_monai.app.patients.clip_row import ClipRow
from mce_monai.app.patients.deciding import check_spellings, decide
from mce_monai.app.patients.rows import rows_of
from mce_monai.errors import InputError
from mce_monai.io.digests import digest, file_digest
from mce_monai.io.tables import read_table
from mce_monai.records import schema
from mce_monai.records.cells import DESCRIBING, REQUIRED, TOKEN, standard_cells
from mce_monai.records.clips import Cells, File
from mce_monai.records.derived import accept, condition_of, file_state
from mce_monai.records.layout import CLIPS
from mce_monai.records.places import hashed_path, ids_of
from mce_monai.records.readings import login_name
from mce_monai.records.transaction import Transaction

logger = logging.getLogger(__name__)


def listed_rows(records: Transaction, rows: Sequence[ClipRow]) -> list[tuple[ClipRow, File | None, Cells]]:
    """Give the table's line for each file of some rows, and remember each under its token."""
    lines = []
    for row, file, cells in (line for own in rows for line in _lines_of(own)):
        remembered = _remembered(cells)
        lines.append((row, file, cells | {TOKEN: "r" + digest(row.clip.id, len(row.clip.history), remembered)}))
        written = {"token": lines[-1][2][TOKEN], "clip_id": row.clip.id, "cells": remembered}
        records.connection.execute(insert(schema.written_rows).prefix_with("OR REPLACE"), written)
    return lines


def _lines_of(row: ClipRow) -> Iterator[tuple[ClipRow, File | None, Cells]]:
    """A clip whose file was replaced has no path, or `study` would take the new file for it."""
    cells, files = row.cells, row.clip.files
    if not files and (row.trial is not None or row.clip.history):
        yield row, None, cells
    for file in files:
        own = {} if file is files[0] else {"use": "no", "reason": f"the same clip as {row.clip.name}"}
        yield row, file, cells | {"file": file.paths[0] if file.paths else ""} | own


def _remembered(cells: Cells) -> Cells:
    """The cells that a person can decide on, and a hash of the path, since that may name the patient."""
    kept = {name: cell for name, cell in cells.items() if cell and name not in DESCRIBING}
    return kept | {"file": hashed_path(cells.get("file", ""))}


def take_in(records: Transaction) -> str:
    """Record as decisions what a person has changed in the table, and give the `file_state` of the table that was read.

    Raises:
        InputError: for the first wrong cell. The transaction must then be given up.
    """
    table = records.folder / CLIPS
    state = file_state(table)
    if not has_clips(records) or condition_of(records, CLIPS, by_content=True) != "edited":
        return state
    sha256, lines = file_digest(table), read_table(table, REQUIRED, keep_empty=True)
    tokens = [cells[TOKEN] for _, cells in lines if TOKEN in cells]
    written = {
        row["token"]: row
        for row in records.rows_among(select(schema.written_rows), schema.written_rows.c.token, tokens)
    }
    reader, listed, subjects = _TableReader(records), set[str](), set[str]()
    for line, typed in lines:
        try:
            cells = typed | standard_cells({name: cell for name, cell in typed.items() if cell})
            base = written.get(cells.get(TOKEN, ""))
            is_ours = base is not None and base["cells"]["file"] == hashed_path(cells.get("file", ""))
            if (identity := cells[TOKEN] if is_ours else cells.get("file", "")) in listed:
                raise InputError("each row needs a file of its own")
            listed |= {identity} - {""}
            if not is_ours:
                subjects |= reader.take_unmarked(cells)
            elif base is not None and _changes(base["cells"], cells):
                subjects |= reader.take(base["clip_id"], base["cells"], cells)
                own = update(schema.written_rows).filter_by(token=identity)
                records.connection.execute(own, {"cells": _remembered(cells)})  # so saving it again decides nothing
        except InputError as error:
            raise InputError(f"{table}, line {line}: {error}") from None
    try:
        check_spellings(records, subjects)
    except InputError as error:
        raise InputError(f"{table}: {error}") from None
    if file_state(table) == state:
        accept(records, CLIPS, sha256)
    return state


def has_clips(records: Transaction) -> bool:
    """Say whether the folder is an exam's. In any other, a `clips.csv` is the user's own."""
    return bool(records.values(select(schema.clips.c.id).limit(1)))


class _TableReader:
    """Turns a table's changed rows into decisions. It sees all rows as they were before the first of them."""

    def __init__(self, records: Transaction) -> None:
        self.records, self._rows = records, dict[int, ClipRow]()

    def take(self, clip_id: int, seen: Cells, cells: Cells) -> set[str]:
        """Record what differs between the `cells` of a clip and those `seen`, and give any subject that was typed."""
        changes = _changes(seen, cells)
        decide(self.records, self._row(clip_id), changes, seen=seen, reader=login_name(), made_in="clips.csv")
        return {cells.get("subject", "")} if changes.keys() & {"subject", "visit"} else set()

    def take_unmarked(self, cells: Cells) -> set[str]:
        """Take a row without a known token. Its file says which clip it is, and so what its cells were."""
        if not cells["file"]:
            return set()
        ids = ids_of(self.records.folder / cells["file"].replace("\\", "/"), self.records.folder)
        is_there = (schema.files.c.source_id == ids.source_id) | (schema.files.c.place_id == ids.place_id)
        if not (found := self.records.rows(select(schema.files).where(is_there))):
            raise InputError(f"no exam has seen {cells['file']}; give it to `exam`, and take this row out")
        lines = _lines_of(self._row(found[0]["clip_id"]))
        seen = next(own for _, file, own in lines if file is not None and file.id == found[0]["id"])
        return self.take(found[0]["clip_id"], _remembered(seen), cells)

    def _row(self, clip_id: int) -> ClipRow:
        if clip_id not in self._rows:
            (subject,) = self.records.values(select(schema.clips.c.subject).filter_by(id=clip_id))
            self._rows = {row.clip.id: row for row in rows_of(self.records, subject)} | self._rows
        return self._rows[clip_id]


def _changes(seen: Cells, cells: Cells) -> Cells:
    """A column that was deleted is not among the `cells`, and decides nothing."""
    decidable = {name: cell for name, cell in cells.items() if name not in DESCRIBING}
    return {name: cell for name, cell in decidable.items() if not _is_same(seen.get(name, ""), cell)}


def _is_same(written: str, read: str) -> bool:
    """A spreadsheet saves `007` as `7`, and `1.50` as `1.5`, although nobody has touched them."""
    if written == read:
        return True
    with suppress(ValueError):
        return float(written) == float(read) and len(read) <= len(written)
    return False
