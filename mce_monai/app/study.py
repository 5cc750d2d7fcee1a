"""A table of clips: each goes through the 2D pipeline with its own options, and each subject's are then merged."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mce_monai.app.derive import derive
from mce_monai.app.inputs import cases_of
from mce_monai.app.jobs import Job
from mce_monai.app.patients.members import members_of
from mce_monai.app.result import Result
from mce_monai.app.study_rows import StudyRow, read_rows
from mce_monai.app.summary import announce
from mce_monai.app.units import UnitAnalyser
from mce_monai.clinical.findings import Reason
from mce_monai.errors import InputError, one_line
from mce_monai.io.dicom_header import origin_of
from mce_monai.pipeline.options import Options
from mce_monai.pipeline.other_models import MaskModel
from mce_monai.pipeline.outcome import Outcome
from mce_monai.pipeline.stages import stages_for
from mce_monai.ranks import gathered, join, rank
from mce_monai.records.clips import Header
from mce_monai.records.derived import prepare
from mce_monai.records.entries import Entry
from mce_monai.records.layout import INDEX, SIGNED, STUDY_FILES, STUDY_PAGE, SUMMARY
from mce_monai.records.registry import Request, Uses
from mce_monai.records.store import Store, refuse_to_replace
from mce_monai.records.studies import Study, set_study

logger = logging.getLogger(__name__)


def run_study(table: Path, output_dir: Path, defaults: Mapping[str, Any]) -> None:
    """Analyse every row of a table, and write the study's tables and `report.html` beside the results.

    A row with a grey curve gets perfusion, and any other function alone. Under `torchrun` the ranks share the rows.

    Args:
        table: a CSV or Excel file with the columns `subject`, `view` and `file`, and perhaps `visit`, `stage`, options
            and others.
        output_dir: the folder of results.
        defaults: the options of rows that do not set them.
    """
    join("gloo")
    rows, store, has_report = read_rows(table, defaults), Store(output_dir), defaults.get("report", True)
    read = [table, *(value for row in rows for value in row.options.values() if isinstance(value, Path))]
    refuse_to_replace(read, [output_dir / name for name in (SUMMARY, INDEX, SIGNED, *STUDY_FILES)])
    entries = gathered(_begin(store, rows, table.parent, has_report) if rank() == 0 else [])
    analyse(list(zip(rows, entries, strict=True)), store)
    if rank() == 0:
        derive(store)
        conclude(store, [entry.name for entry in entries], has_report)


def conclude(store: Store, names: Sequence[str], has_report: bool) -> None:
    """Log how the results `names` of a study have fared, and raise `InputError` if any has failed."""
    statuses = announce(store, names)
    if has_report:
        logger.info("study report: %s", store.folder / STUDY_PAGE)
    if failed := statuses.count("failed"):
        raise InputError(f"{failed} of {len(names)} inputs failed")


def uses_of(row: StudyRow) -> Uses:
    """Give the further files that a row is analysed with."""
    return {name: row.options.get(name) for name in ("model", "grey_table")}


def _begin(store: Store, rows: Sequence[StudyRow], top: Path, has_report: bool) -> list[Entry]:
    """Make the rows the folder's study, and give each one's entry. Pages show its path below the folder `top`."""
    cases = cases_of([(row.file, top) for row in rows])
    entries = store.reserve(
        [Request(Entry.of(c), uses_of(row), row.labels) for c, row in zip(cases, rows, strict=True)]
    )
    origins, places = [origin_of(row.file) for row in rows], defaultdict(list)
    for place, row in enumerate(rows):
        places[row.labels["subject"]].append(place)
    with store.transaction() as records:
        members = []
        for own in places.values():
            headers = [Header.of(origins[place], records.key) for place in own]
            members += members_of([rows[place] for place in own], headers, [entries[place].name for place in own])
        set_study(records, Study("table", has_report), members)
        # If this run is cut off, the last one's tables must not pass for its own.
        for name in STUDY_FILES:
            prepare(records, name, None).carry_out()
    return entries


def analyse(jobs: Sequence[tuple[StudyRow, Entry]], store: Store) -> None:
    """Bring the results of some rows up to date. Rows with the same options share one run of their pipeline."""
    alike: dict[str, list[tuple[StudyRow, Entry]]] = defaultdict(list)
    for row, case in jobs:
        alike[repr([row.command, sorted(row.options.items())])].append((row, case))
    for group in alike.values():
        row, cases = group[0][0], [case for _, case in group]
        given = dict(row.options)
        redo = given.pop("redo", False)
        try:
            stages = stages_for(Options.of(row.command, **given))
            if isinstance(stages.other_model, MaskModel):
                sharing = [case.path for other, case in jobs if other.options.get("masks") == given["masks"]]
                stages.other_model.require_one_each(list(dict.fromkeys(sharing)))
        except (InputError, OSError) as error:  # their own options, model or grey table are unusable
            failure = Outcome(failure=Reason(one_line(error, with_path=True), "bad_input"))
            for case in cases if rank() == 0 else ():
                logger.error("%s: %s", case.path, failure.failure)
                Result.of(case, failure, {"command": row.command}).put(store, case)
        else:
            Job(UnitAnalyser(stages), store, [[case] for case in cases], redo).run(shows_progress=len(cases) > 1)
    gathered([])
