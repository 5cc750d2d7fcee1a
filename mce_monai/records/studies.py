"""Which study a folder's tables show: that of its exams, or that of the last table that `study` was given."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from sqlalchemy import delete, insert, select

from mce_monai.clinical.findings import Row
from mce_monai.records import schema
from mce_monai.records.transaction import Transaction


class Study(NamedTuple):
    """What the last `exam` or `study` has asked for."""

    source: Literal["exam", "table"]
    has_report: bool


def study_of(records: Transaction) -> Study | None:
    """Give the folder's study, if it has one."""
    stored = records.setting("study")
    return None if stored is None else Study(*stored)


def set_study(records: Transaction, study: Study, members: Sequence[Row] = ()) -> None:
    """Make this the folder's study. One from a table has its rows as `members`, each with its `subject` and `name`."""
    if study.source == "exam" and study == study_of(records):
        return
    records.mark("subject", all_subjects(records))
    records.set_setting("study", study)
    records.connection.execute(delete(schema.table_rows))
    if rows := [{"subject": own["subject"], "result": own["name"], "member": own} for own in members]:
        records.connection.execute(insert(schema.table_rows), rows)
        records.mark("subject", [own["subject"] for own in members])


def table_members(records: Transaction, subject: str) -> dict[int, Row]:
    """Give a subject's rows of the last table, by their places in it."""
    rows = records.rows(select(schema.table_rows).filter_by(subject=subject).order_by("id"))
    return {row["id"]: row["member"] for row in rows}


def all_subjects(records: Transaction) -> set[str]:
    """Give everyone who has a clip, a row of the last table, or a signed visit."""
    tables = schema.clips, schema.table_rows, schema.signatures
    return {name for table in tables for name in records.values(select(table.c.subject).distinct())}


def subjects_using(records: Transaction, results: Sequence[str]) -> set[str]:
    """Give the subjects whose rows depend on any of some results."""
    tables = schema.clips, schema.table_rows
    return {
        row["subject"]
        for table in tables
        for row in records.rows_among(select(table.c.subject), table.c.result, results)
    }
