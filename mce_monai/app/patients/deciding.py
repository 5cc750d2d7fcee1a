"""Checking and recording what a person says about a clip, in `clips.csv` or in the review app."""

from collections.abc import Mapping

from sqlalchemy import select

from mce_monai.app.options import RowParser
from mce_monai.app.patients.clip_row import ClipRow
from mce_monai.app.patients.rows import as_study_row, rows_of
from mce_monai.app.study_rows import refuse_misspelt
from mce_monai.errors import InputError
from mce_monai.records import schema
from mce_monai.records.cells import PINNED, decided_value, standard_cells
from mce_monai.records.clips import KEPT, Cells, Clip, clips_of
from mce_monai.records.decisions import MadeIn, append_decisions
from mce_monai.records.store import reading_of
from mce_monai.records.transaction import Transaction


def decide(
    records: Transaction, row: ClipRow, changes: Cells, *, seen: Mapping[str, str], reader: str, made_in: MadeIn
) -> None:
    """Record the `changes` that a reader has made to a row whose cells they have `seen`.

    Raises:
        InputError: if the row could not be analysed with them. Then nothing is recorded.
    """
    if changes.get("confirmed") == "yes":
        changes = {cell: seen.get(cell, "") for cell in PINNED} | changes
    decided = {cell: decided_value(cell, value) for cell, value in changes.items()}
    cells = {cell: row.ours.get(cell, "") if value is None else value for cell, value in decided.items()}
    if not (row.cells | cells)["view"]:
        if (row.clip.decided | changes).get("use") == "yes":
            raise InputError("the view is empty")
        cells["view"] = "A4C"  # any will do, so that the other cells are checked
    as_study_row(row, records.folder, RowParser(), cells)
    was_used = seen.get("use") == "yes"
    append_decisions(records, row.clip, decided, before=seen, was_used=was_used, reader=reader, made_in=made_in)


def confirm(records: Transaction, name: str, changes: Cells, reader: str) -> Clip:
    """Confirm the row of the result `name` with some `changes` to its cells, and give its clip.

    Raises:
        InputError: if it is no exam's, is rejected, was signed as another view, or a cell does not suit it.
    """
    if (row := row_of_result(records, name)) is None:
        raise InputError("this result is no part of an exam")
    cells, reading = standard_cells(changes), reading_of(records.folder / name)
    if row.is_rejected or cells.get("view", row.cells["view"]) != row.cells["view"]:
        reading.require_open()
    if "dynamic_range_db" in cells and not row.has_flash:
        raise InputError("only a flash clip has a dynamic range to give")
    decide(records, row, cells | {"use": "yes", "confirmed": "yes"}, seen=row.cells, reader=reader, made_in="review")
    return row.clip


def check_spellings(records: Transaction, subjects: set[str]) -> None:
    """Raise `InputError` if one of these `subjects`, or one of its visits, is spelt almost like another."""
    refuse_misspelt("subject", records.values(select(schema.clips.c.subject).distinct()), among=subjects)
    for subject in subjects:
        refuse_misspelt("visit", [clip.visit for clip in clips_of(records, subject)])


def row_of_result(records: Transaction, name: str) -> ClipRow | None:
    """Give the row that a result comes from, if it is an exam's."""
    subjects = records.values(select(schema.clips.c.subject).filter_by(result=name))
    return next((row for own in subjects for row in rows_of(records, own) if row.clip.result == name), None)


def keep_take(records: Transaction, name: str, reader: str, made_in: MadeIn = "review") -> None:
    """Note that a reader works on a result. If that is a chosen take, no later one displaces it unasked."""
    if (row := row_of_result(records, name)) is not None and row.is_used:
        append_decisions(records, row.clip, {KEPT: "yes"}, before={}, was_used=True, reader=reader, made_in=made_in)
