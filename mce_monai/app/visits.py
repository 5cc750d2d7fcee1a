"""A subject's visits as the study's tables show them, each with the version that its numbers have reached."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from mce_monai.app.options import RowParser
from mce_monai.app.patients.clip_row import ClipRow
from mce_monai.app.patients.members import exam_members
from mce_monai.app.patients.rows import rows_of
from mce_monai.app.study_stage import (
    EDITS_NOT_APPLIED,
    NO_PERFUSION_YET,
    NOT_ANALYSED,
    OTHER_OPTIONS,
    Clip,
    Stage,
    stages_of,
)
from mce_monai.app.study_tables import tables_of
from mce_monai.clinical.findings import Reason, Row
from mce_monai.errors import InputError, one_line
from mce_monai.io.digests import digest
from mce_monai.io.files import plain
from mce_monai.pipeline.options import PERFUSION_OPTIONS
from mce_monai.records.readings import edits_digest
from mce_monai.records.result import ResultContent
from mce_monai.records.signatures import Signature, signatures_of
from mce_monai.records.staging import stored_record
from mce_monai.records.store import reading_of
from mce_monai.records.studies import study_of, table_members
from mce_monai.records.transaction import Transaction

# Rewording one of these, or signing a clip, changes no number.
_NOT_SIGNED_FOR = ("reasons", "notes", "flags", "edits", "reading")
_SOURCE_ENTRIES = ("input_digest", "fingerprint", "software", "model", "settings", "edits_digest")


@dataclass(frozen=True)
class Visit:
    """One visit of a subject, as it is now."""

    subject: str
    name: str
    stages: list[Stage]
    tables: dict[str, list[Row]]
    """Its rows of each of the study's tables."""
    last_signature: Signature | None

    @property
    def title(self) -> str:
        """Its subject and its name."""
        return ", ".join(filter(None, [self.subject, self.name]))

    @cached_property
    def sources(self) -> list[Row]:
        """What each clip that its numbers come from was made of."""
        clips = {id(clip): clip for stage in self.stages for clip in stage.used}.values()
        return [{key: clip.row[key] for key in ("name", "stage", "view")} | clip.row["source"] for clip in clips]

    @cached_property
    def stamp(self) -> str:
        """A hash of its numbers, and of the pixels and corrections behind them."""
        numbers = {
            table: [{name: cell for name, cell in row.items() if name not in _NOT_SIGNED_FOR} for row in rows]
            for table, rows in self.tables.items()
        }
        return digest(numbers, [[source["input_digest"], source["edits_digest"]] for source in self.sources])

    @property
    def signature(self) -> Signature | None:
        """The signature of these very numbers, if they have one."""
        return self.last_signature if self.last_signature and self.last_signature.stamp == self.stamp else None

    @property
    def version(self) -> int:
        """It starts at 1, and rises with the first change after each signature."""
        return self.last_signature.version + (self.signature is None) if self.last_signature else 1

    @property
    def state(self) -> Row:
        """The cells that say, in each of its rows of `study.csv`, whether it is signed."""
        signed_by = self.signature.reader if self.signature else ""
        state = "signed" if self.signature else "unsigned"
        return {"visit_version": self.version, "visit_state": state, "visit_signed_by": signed_by}


def members_in_study(records: Transaction, subject: str, rows: Sequence[ClipRow], parser: RowParser) -> list[Row]:
    """Give a subject's rows of the folder's study: those of its table, or those among its exams' `rows` that count."""
    if (study := study_of(records)) is None:
        return []
    if study.source == "table":
        return list(table_members(records, subject).values())
    return exam_members(rows, records.folder, parser)


def current_visits(records: Transaction, subject: str) -> list[Visit]:
    """Give a subject's visits in the folder's study, as they are now."""
    return visits_of(records, subject, members_in_study(records, subject, rows_of(records, subject), RowParser()))


def visits_of(records: Transaction, subject: str, members: Sequence[Row]) -> list[Visit]:
    """Merge a subject's members, visit by visit, from their results as they are on the disk now."""
    by_visit = defaultdict(list)
    for member in members:
        by_visit[member["visit"]].append(member)
    days = {name: min(known) for name, own in by_visit.items() if (known := [m["day"] for m in own if m.get("day")])}
    last = {signature.visit: signature for signature in signatures_of(records, subject)}
    are_dated, visits = len(days) == len(by_visit), []  # if one visit has no date, that may be the first
    for name, own in by_visit.items():
        whose = {"subject": subject, "visit": name}
        stages = stages_of([_clip_of(member, records.folder) for member in own])
        tables = tables_of(whose, stages, days[name] - min(days.values()) if are_dated else None)
        visits.append(Visit(subject, name, stages, plain(tables), last.get(name)))
    return sorted(visits, key=lambda visit: days[visit.name]) if are_dated else visits


def _clip_of(member: Row, results_folder: Path) -> Clip:
    """`edits.json` has the last word on a reading, since a kill may have kept it from `result.json`."""
    folder = results_folder / (member["name"] or "")
    if not (member["name"] and (record := stored_record(folder))):
        return _without_numbers(member, NOT_ANALYSED)
    reading = reading_of(folder)
    if record.get("edits_digest") != edits_digest(reading.edits) and reading.state != "rejected":
        return _without_numbers(member, EDITS_NOT_APPLIED)
    try:
        result = replace(ResultContent.load(folder, with_contours=False), reading=reading.verdict())
    except (InputError, OSError) as error:
        return _without_numbers(member, Reason(f"its result cannot be read: {one_line(error)}", NOT_ANALYSED.code))
    source = {key: record.get(key) for key in _SOURCE_ENTRIES} | {"edits": reading.edits.model_dump(mode="json")}
    wanted = member.get("wanted", {})
    if record["format_version"] == 1:  # it did not list every option
        wanted = {name: value for name, value in wanted.items() if name in result.settings}
    doubt = None if result.status == "failed" else _doubt_of(result, wanted)
    return Clip(member | {"has_report": "report.html" in record["files"], "source": source, "doubt": doubt}, result)


def _doubt_of(result: ResultContent, wanted: Row) -> Reason | None:
    if wanted.get("command") == "perfusion" != result.command and result.reading["state"] == "open":
        return NO_PERFUSION_YET
    return None if _follows(result, wanted) else OTHER_OPTIONS


def _follows(result: ResultContent, wanted: Row) -> bool:
    """A result without a view lacks only its segments' numbers, and one without perfusion gets a note of its own."""
    ignored = {"command", *(() if "view" in result.settings else ["view"])}
    if wanted.get("command") != result.command:
        ignored |= {*PERFUSION_OPTIONS, "modality"}
    return all(result.settings.get(name) == value for name, value in wanted.items() if name not in ignored)


def _without_numbers(member: Row, reason: Reason) -> Clip:
    name = member["name"] or member["shown"]
    result = ResultContent(name, "failed", [], [], {}, {}, {}, None, None, None, {}, source=member.get("shown") or name)
    return Clip(member | {"has_report": False, "doubt": reason}, result)
