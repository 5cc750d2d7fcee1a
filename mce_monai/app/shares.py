"""What each subject and each result contributes to the tables and pages at the top of a results folder."""

import json
from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import RowMapping, select, update

from mce_monai.app.options import RowParser
from mce_monai.app.patients.clip_row import ClipRow
from mce_monai.app.patients.rows import rows_of
from mce_monai.app.patients.table import listed_rows
from mce_monai.app.readers import signed_values
from mce_monai.app.report.pages import index_piece, thumbnails_piece, visit_piece, worst_first
from mce_monai.app.study_tables import OF_SIGNING, shown_visit
from mce_monai.app.summary import index_row, summary_row
from mce_monai.app.visits import Visit, members_in_study, visits_of
from mce_monai.clinical.findings import Row
from mce_monai.records import layout, schema
from mce_monai.records.derived import has_parts, mark_stale, put_part
from mce_monai.records.registry import set_labels
from mce_monai.records.signatures import signatures_of
from mce_monai.records.staging import measured_with, stored_record
from mce_monai.records.store import reading_of
from mce_monai.records.studies import study_of, table_members
from mce_monai.records.transaction import Transaction

_CLIPS_ON_A_PAGE = 250  # of the report, in which a visit with perfusion takes about 50 kB
_LAST = 10**9 - 1
"""The place of a subject who is left with nothing but signatures."""


def put_subject(records: Transaction, subject: str, parser: RowParser) -> bool:
    """Derive a subject's parts, and say whether its rows of `study.csv` have changed."""
    rows, study = rows_of(records, subject), study_of(records)
    exam_place = min((row.clip.id for row in rows), default=_LAST)
    for file, content in _exam_parts(records, rows).items():
        put_part(records, file, subject, f"{exam_place:09}", content)
    members = members_in_study(records, subject, rows, parser)
    is_of_table = study is not None and study.source == "table"
    if not is_of_table:
        labels = {member["name"]: member for member in members}
        for row in (own for own in rows if own.clip.result is not None):
            name = row.clip.result or ""
            set_labels(records, name, {label: labels.get(name, row.cells)[label] for label in layout.LABELS})
    visits = visits_of(records, subject, members)
    first_clip = min(table_members(records, subject), default=_LAST) if is_of_table else exam_place
    place = f"{first_clip:09}"
    page = "".join(visit_piece(shown_visit(visit.title, visit.stages) | _signing(visit)) for visit in visits)
    _put_on_its_page(records, subject, first_clip, page)
    put_part(records, layout.SIGNED, subject, place, _signed_rows(records, subject, visits))
    has_changed = {}
    for table in layout.STUDY_TABLES:
        own = [row | (visit.state if table == "study" else {}) for visit in visits for row in visit.tables[table]]
        has_changed[table] = put_part(records, f"{table}.csv", subject, place, own)
    return has_changed["study"]


def study_pages(records: Transaction) -> list[str]:
    """Give the names of all pages that the study's report has had."""
    return [layout.study_page_name(number) for number in range(1, records.setting("report pages", 1) + 1)]


def _put_on_its_page(records: Transaction, subject: str, first_clip: int, piece: str) -> None:
    """A subject's page follows from its first clip, so that no new subject moves another to the next page."""
    number = 1 + (first_clip - 1) // _CLIPS_ON_A_PAGE if piece else 0
    if number > len(study_pages(records)):
        records.set_setting("report pages", number)
    pages = study_pages(records)
    holding = records.rows_among(select(schema.parts.c.file).filter_by(owner=subject), schema.parts.c.file, pages)
    own = {layout.study_page_name(number): piece} if piece else {}
    for page, content in ({row["file"]: "" for row in holding} | own).items():
        had_parts = has_parts(records, page)
        put_part(records, page, subject, f"{first_clip:09}", content)
        for linking in pages if has_parts(records, page) != had_parts else ():
            mark_stale(records, linking)


def _exam_parts(records: Transaction, rows: Sequence[ClipRow]) -> dict[str, str | list[Row]]:
    lines, figures = listed_rows(records, rows), defaultdict(list)
    for row, file, cells in lines:
        shown = {"thumbnail": row.clip.look.thumbnail, "shown": file.shown if file else row.clip.name}
        figures[f"{cells['subject']}, visit {cells['visit']}"].append(cells | shown)
    history = [(decision, row) for row in rows for decision in row.clip.history]
    decisions = [
        {"subject": row.clip.subject, "visit": row.clip.visit, "clip": row.clip.name}
        | {name: getattr(decision, name) for name in ("cell", "value", "replaced", "reader", "time", "made_in")}
        for decision, row in history
    ]
    return {
        layout.CLIPS: [cells for _, _, cells in lines],
        layout.CLIPS_PAGE: "".join(thumbnails_piece(heading, own) for heading, own in figures.items()),
        layout.DECISIONS: decisions,
    }


def _signing(visit: Visit) -> Row:
    return {"version": visit.version, "signature": visit.signature, "last_signature": visit.last_signature}


def _signed_rows(records: Transaction, subject: str, visits: Sequence[Visit]) -> list[Row]:
    current = [visit.signature for visit in visits]
    return [
        {name: row[name] for name in ("subject", "visit", "stage")}
        | {"visit_version": own.version, "is_current": "yes" if own in current else "no"}
        | {"visit_signed_by": own.reader, "visit_signed_at": own.time, "visit_comment": own.comment}
        | {name: cell for name, cell in row.items() if name not in OF_SIGNING}
        for own in signatures_of(records, subject)
        for row in own.tables["study"]
    ]


def put_result(records: Transaction, name: str) -> None:
    """Derive a result's parts. One whose folder is gone has none."""
    (result,) = records.rows(select(schema.results).filter_by(name=name))
    folder, place = records.folder / name, f"{result['id']:09}"
    row, piece, index_place = None, "", place
    if record := stored_record(folder):
        reading = reading_of(folder)
        row = _naming(records, result, record) | summary_row(folder, record, reading)
        piece, index_place = (
            index_piece(index_row(row, record, reading)),
            "{} {:.6f} ".format(*worst_first(row)) + place,
        )
    put_part(records, layout.SUMMARY, name, place, [row] if row else [])
    put_part(records, layout.INDEX, name, index_place, piece)
    values = signed_values(folder) if record else None
    put_part(records, layout.READERS, name, name, json.dumps(values) + "\n" if values else "")
    facts = {"status": row and row["status"], "partner": measured_with(record)}
    facts |= {"input_digest": record.get("input_digest")} if record else {}
    records.connection.execute(update(schema.results).filter_by(name=name), facts)


def _naming(records: Transaction, result: RowMapping, record: Row) -> Row:
    listed = records.key.unsealed_json(result["paths"], {}).get("input")
    return (result["labels"] or {}) | {"name": result["name"], "input": listed or record["input"]}
