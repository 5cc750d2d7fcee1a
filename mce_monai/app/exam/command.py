"""Sorting an export into the records, and analysing what it is to be used for."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from mce_monai.app.derive import derive
from mce_monai.app.exam.analysing import analyse_subjects
from mce_monai.app.exam.naming import ExamFile
from mce_monai.app.exam.registering import register
from mce_monai.app.exam.sorting import Sorter
from mce_monai.app.inputs import each_once, search_inputs
from mce_monai.app.patients.rows import rows_of, storable
from mce_monai.app.patients.table import has_clips, take_in
from mce_monai.app.study import conclude
from mce_monai.app.study_rows import check_defaults, overridden
from mce_monai.app.visits import current_visits
from mce_monai.compiled import chunks, thread_count, thread_map
from mce_monai.errors import InputError
from mce_monai.io.dicom_header import Origin, origin_of
from mce_monai.io.digests import digest
from mce_monai.io.names import real_path
from mce_monai.networks.box import one_thread_per_operation
from mce_monai.ranks import gathered, join, on_first_rank, rank, rank_count
from mce_monai.records import schema
from mce_monai.records.clips import Clip, Look, clips_of, clips_where, update_clip
from mce_monai.records.layout import CLIPS, CLIPS_PAGE, SORTED
from mce_monai.records.store import Store
from mce_monai.records.studies import Study, all_subjects, set_study

_MOST_LOGGED_SUBJECTS = 10

logger = logging.getLogger(__name__)


def run_exam(inputs: Sequence[Path], output_dir: Path, sort_only: bool = False, **defaults: Any) -> None:
    """Sort the files of `inputs` into the records of `output_dir` and, unless `sort_only`, analyse the chosen clips.

    `defaults` are the options of these files. Those of earlier exams keep theirs. Under `torchrun` the ranks share
    the files.
    """
    join("gloo")
    if missing := [path for path in inputs if not os.path.lexists(path)]:
        raise InputError(f"{missing[0]}: no such file or folder")
    check_defaults(defaults)
    store = Store(output_dir)
    on_first_rank(lambda: _take_in_table(store))  # a wrong cell is named before any long work
    files = sorted_files(inputs, output_dir, defaults)
    seen: list[Clip] = []
    if rank() == 0:
        with store.transaction() as records:
            take_in(records)
            seen = register(records, files, storable(defaults))
    _run(store, seen, defaults, sort_only=sort_only)


def is_exams_table(table: Path, output_dir: Path) -> bool:
    """Say whether a table is the `clips.csv` that `exam` keeps in `output_dir`."""
    return real_path(table) == real_path(output_dir / CLIPS) and (output_dir / SORTED).is_dir()


def run_exams_table(output_dir: Path, defaults: Mapping[str, Any]) -> None:
    """Take in a folder's `clips.csv`, and run all its rows. Any `defaults` join the options that each clip has."""
    join("gloo")
    check_defaults(defaults)
    store, seen = Store(output_dir), list[Clip]()
    if rank() == 0:
        with store.transaction() as records:
            take_in(records)
            seen = [clip for subject in sorted(all_subjects(records)) for clip in clips_of(records, subject)]
            for clip in seen:
                update_clip(
                    records, clip, options=records.key.sealed_json(storable(overridden(clip.options, defaults)))
                )
            records.mark("analysis", [clip.subject for clip in seen])
    _run(store, seen, defaults, sort_only=False)


def _take_in_table(store: Store) -> None:
    store.require_writable()
    store.folder.mkdir(parents=True, exist_ok=True)
    with store.transaction() as records:
        if not has_clips(records) and (store.folder / CLIPS).is_file():
            raise InputError(
                f"{store.folder / CLIPS} is no exam's, and would be replaced; choose another output folder"
            )
        take_in(records)


def _run(store: Store, seen: Sequence[Clip], defaults: Mapping[str, Any], *, sort_only: bool) -> None:
    due: list[str] = []
    if not sort_only:
        if rank() == 0:
            with store.transaction() as records:
                set_study(records, Study("exam", defaults.get("report", True)))
                due = records.marked("analysis")
        analyse_subjects(store, gathered(due), redo={clip.content for clip in seen if defaults.get("redo")})
    if rank() > 0:
        return
    derive(store)
    contents = {clip.content for clip in seen}
    with store.transaction() as records:
        now = clips_where(records, schema.clips.c.content, contents)
        rows = [row for subject in {clip.subject for clip in now} for row in rows_of(records, subject)]
    used = [row for row in rows if row.is_used and row.clip.content in contents]
    files = sum(len(clip.files) for clip in now)
    logger.info("%d of %d files are used; %s shows them all", len(used), files, store.folder / CLIPS_PAGE)
    if not any(row.is_used for row in rows):
        raise InputError(f"no file is an apical clip that can be used; {store.folder / CLIPS} says why")
    if waiting := sum(row.has_flash and row.cells["confirmed"] == "no" for row in used):
        message = "perfusion waits until you confirm the flash clips (%d), in %s or with `mce-monai review`"
        message += "; keep their files until then"
        logger.info(message, waiting, CLIPS)
    if not sort_only:
        _log_visits(store, [*{clip.subject: None for clip in now}, *due])
        conclude(store, [row.clip.result for row in used if row.clip.result], defaults.get("report", True))


def _log_visits(store: Store, subjects: Sequence[str]) -> None:
    """Say what the subjects of this run are called and how their visits stand, unless they are too many to read."""
    if len(set(subjects)) > _MOST_LOGGED_SUBJECTS:
        return
    with store.transaction() as records:
        for visit in (own for subject in dict.fromkeys(subjects) for own in current_visits(records, subject)):
            stages = ", ".join(f"{row['stage']} {row['status']}" for row in visit.tables["study"])
            signing = "; signed" if visit.signature else "; changed since it was signed" if visit.last_signature else ""
            logger.info("subject %s, visit %s: %s%s", visit.subject, visit.name, stages, signing)


def sorted_files(inputs: Sequence[Path], output_dir: Path, options: Mapping[str, Any]) -> list[ExamFile]:
    """Give every file below `inputs` once, with what a quick look finds in it."""
    found, others = search_inputs(inputs, output_dir, options.get("frame_folders", "auto"))
    others = [(path, top) for path, top in others if real_path(path.parent) != real_path(output_dir)]  # our own tables
    found = each_once(found)
    sorter, own = Sorter(output_dir, options), [path for path, _ in found[rank() :: rank_count()]]
    with one_thread_per_operation():
        parts = tqdm(chunks(len(own), 4 * thread_count()), "sorting", leave=False, disable=True if rank() else None)
        looks = dict(
            gathered([pair for part in parts for pair in zip(own[part], thread_map(sorter, own[part]), strict=True)])
        )
    files = [_exam_file(path, top, origin_of(path), looks[path]) for path, top in found]
    return files + [_exam_file(path, top, Origin(), _not_echo(path)) for path, top in others]


def _exam_file(path: Path, top: Path, origin: Origin, look: Look) -> ExamFile:
    path, top = (Path(os.path.normpath(own.absolute())) for own in (path, top))
    return ExamFile(path, top if top != path else top.parent, origin, look)


def _not_echo(path: Path) -> Look:
    """Such a file may be large, or alike in every export, so it is known by its name, its size and its time."""
    state = path.lstat()
    return Look(fault="not an echo file", content=digest(path.name, state.st_size, state.st_mtime_ns))
