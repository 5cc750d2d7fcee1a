"""What a study's tables need to know of each of its rows, beside that row's result."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mce_monai.app.options import RowParser
from mce_monai.app.patients.clip_row import ClipRow
from mce_monai.app.patients.rows import as_study_row
from mce_monai.app.study_rows import UNSTATED, StudyRow
from mce_monai.clinical.findings import Row
from mce_monai.errors import InputError
from mce_monai.io.files import plain
from mce_monai.io.identity import numbered_apart
from mce_monai.pipeline.options import Options
from mce_monai.records.clips import Header

_OF_FILES_ALONE = ("redo", "report", "dicom_seg")


def members_of(rows: Sequence[StudyRow], headers: Sequence[Header], names: Sequence[str | None]) -> list[Row]:
    """Describe one subject's rows, given their files' headers and the `names` of their results.

    `patient` counts, from 1, the patients that the subject's files name, and `wanted` has the settings that the result
    must have.
    """
    key = max(headers, key=lambda header: header.day is not None, default=Header()).key
    headers = [header if header.key == key else replace(Header(), body=header.body) for header in headers]
    patients = numbered_apart(header.identity for header in headers)
    return [
        row.labels
        | {"name": name, "patient": patient, "is_confirmed": row.is_confirmed, "carried": row.carried}
        | {"day": header.day, "body": header.body, "wanted": _wanted(row)}
        for row, header, name, patient in zip(rows, headers, names, patients, strict=True)
    ]


def exam_members(rows: Sequence[ClipRow], folder: Path, parser: RowParser) -> list[Row]:
    """Describe those of a subject's clips that count, and those that would but for a reader's rejection."""
    counted = [
        row for row in rows if row.is_used or (row.is_rejected and row.is_usable and "use" not in row.clip.decided)
    ]
    study_rows = [_checked(row, folder, parser) for row in counted]
    names = [row.clip.result if row.trial is not None else None for row in counted]
    members = members_of(study_rows, [row.clip.header for row in counted], names)
    return [member | {"shown": row.clip.name} for member, row in zip(members, counted, strict=True)]


def _checked(row: ClipRow, folder: Path, parser: RowParser) -> StudyRow:
    """A typed cell may clash with the options of a later exam. Running the row names the cause."""
    try:
        return as_study_row(row, folder, parser)
    except InputError:
        labels = {name: row.cells[name] for name in ("subject", "visit", "view")}
        return StudyRow(labels | {"stage": row.cells["stage"] or UNSTATED}, Path(), "segment", {}, False, {})


def _wanted(row: StudyRow) -> Row:
    given = {name: value for name, value in row.options.items() if name not in _OF_FILES_ALONE}
    stored = plain(Options.of(row.command, **given).stored())  # rounded as a result's are
    return {name: value for name, value in stored.items() if name in given} | {"command": row.command}
