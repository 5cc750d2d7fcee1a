"""A table of clips: each goes through the 2D pipeline with its own options, and each subject's are then merged."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mce_monai.app.inputs import cases_of
from mce_monai.app.jobs import Job
from mce_monai.app.result import Result
from mce_monai.app.study_rows import StudyRow, read_rows
from mce_monai.app.study_tables import write_study
from mce_monai.app.summary import announce
from mce_monai.app.units import UnitAnalyser
from mce_monai.clinical.findings import Reason, Row
from mce_monai.errors import InputError, one_line
from mce_monai.io.dicom_header import origin_of
from mce_monai.io.identity import Identity, numbered_apart
from mce_monai.pipeline.options import Options
from mce_monai.pipeline.other_models import MaskModel
from mce_monai.pipeline.outcome import Outcome
from mce_monai.pipeline.stages import stages_for
from mce_monai.ranks import gathered, join, rank
from mce_monai.records.entries import Entry
from mce_monai.records.staging import stored_record
from mce_monai.records.store import INDEX, STUDY_FILES, SUMMARY, Store, refuse_to_replace

logger = logging.getLogger(__name__)


def run_study(table: Path, output_dir: Path, defaults: Mapping[str, Any], only: str | None = None) -> None:
    """Analyse every row of a table, and write the study's tables and `report.html` beside the results.

    A row with a grey curve gets perfusion, and any other function alone. Under `torchrun` the ranks share the rows.

    Args:
        table: a CSV or Excel file with the columns `subject`, `view` and `file`, and perhaps `visit`, `stage`, options
            and others.
        output_dir: the folder of results.
        defaults: the options of rows that do not set them.
        only: the name of the one result to repeat, where all others are known to hold.
    """
    join("gloo")
    rows, store = read_rows(table, defaults), Store(output_dir)
    read = [table, *(value for row in rows for value in row.options.values() if isinstance(value, Path))]
    refuse_to_replace(read, [output_dir / name for name in (SUMMARY, INDEX, *STUDY_FILES)])
    cases = reserve_rows(rows, table.parent, store)
    for name in STUDY_FILES:  # if this run is cut off, the last one's must not pass for its own
        store.replace_file(name, None)
    analyse([pair for pair in zip(rows, cases, strict=True) if only in (None, pair[1].name)], store)
    if rank() > 0:
        return
    kept = {name: value.absolute() if isinstance(value, Path) else value for name, value in defaults.items()}
    store.set_study({"rows": _members(rows, cases), "defaults": kept})
    write_study(store)
    announce(store, [case.name for case in cases])
    if defaults.get("report", True):
        logger.info("study report: %s", output_dir / "report.html")
    if only is None and (failed := sum(stored_record(output_dir / c.name)["status"] == "failed" for c in cases)):
        raise InputError(f"{failed} of {len(rows)} inputs failed")


def reserve_rows(rows: Sequence[StudyRow], top: Path, store: Store) -> tuple[Entry, ...]:
    """Give each row's case, with its name in `store`. Pages show its path below the folder `top`."""
    uses = [{name: row.options.get(name) for name in ("model", "grey_table")} for row in rows]
    entries = [Entry.of(case) for case in cases_of([(row.file, top) for row in rows])]
    return store.reserve(entries, [row.labels for row in rows], uses)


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


def _members(rows: Sequence[StudyRow], cases: Sequence[Entry]) -> list[Row]:
    """What the tables need of each row. Its `patient` only counts those that its subject's files name, from 1."""
    patients: dict[str, list[Identity]] = defaultdict(list)
    members = []
    for row, case in zip(rows, cases, strict=True):
        seen = patients[row.labels["subject"]]
        seen.append(origin_of(row.file).identity)
        number = numbered_apart(seen)[-1]
        members.append(
            row.labels
            | {"name": case.name, "patient": number, "is_confirmed": row.is_confirmed, "carried": row.carried}
        )
    return members
