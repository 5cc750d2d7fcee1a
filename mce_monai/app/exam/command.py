"""Sorting an export, writing its table, and running that as a study."""

import logging
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from mce_monai.app.exam.choosing import Candidate, choose
from mce_monai.app.exam.sorting import Sorted, Sorter
from mce_monai.app.exam.subjects import Earlier, ExamFile, labels_of
from mce_monai.app.exam.table import (
    BY_A_PERSON,
    Cells,
    changes_by_hand,
    file_cells,
    is_confirmed,
    is_used,
    path_cell,
    read_clips,
    write_clips,
)
from mce_monai.app.inputs import each_once, search_inputs
from mce_monai.app.options import RowParser
from mce_monai.app.report.pages import templates
from mce_monai.app.study import analyse, reserve_rows, run_study
from mce_monai.app.study_rows import study_row
from mce_monai.compiled import chunks, thread_count, thread_map
from mce_monai.errors import InputError
from mce_monai.io.dicom_header import Origin, origin_of
from mce_monai.io.files import write_text
from mce_monai.io.names import real_path
from mce_monai.networks.box import one_thread_per_operation
from mce_monai.pipeline.options import FILE_OPTIONS
from mce_monai.ranks import gathered, join, on_first_rank, rank, rank_count
from mce_monai.records.staging import stored_record
from mce_monai.records.store import CLIPS, CLIPS_PAGE, Store, reading_of

logger = logging.getLogger(__name__)


def run_exam(inputs: Sequence[Path], output_dir: Path, sort_only: bool = False, **defaults: Any) -> None:
    """Sort the files of `inputs`, write `clips.csv` and `clips.html`, and unless `sort_only` run that table's study.

    `defaults` are the options of every clip. Under `torchrun` the ranks share the files.
    """
    join("gloo")
    if missing := [path for path in inputs if not os.path.lexists(path)]:
        raise InputError(f"{missing[0]}: no such file or folder")
    store, earlier = Store(output_dir), read_clips(output_dir)
    by_hand = changes_by_hand(output_dir, earlier)
    files = sorted_files(inputs, output_dir, defaults)
    cells = [file_cells(file, output_dir) for file in files]
    others = _rows_of_other_runs(output_dir, earlier, {own["file"] for own in cells})
    had = {
        file.path: Earlier(row.get("subject", ""), row.get("visit", ""), by_hand[own["file"]].keys())
        for file, own in zip(files, cells, strict=True)
        if (row := earlier.get(own["file"]))
    }
    whose = labels_of(files, had, taken={row.get("subject", "") for row in others})
    candidates = [
        Candidate(file, labels | own, by_hand.get(own["file"], {}))
        for file, own, labels in zip(files, cells, whose, strict=True)
    ]
    choose(candidates, None if sort_only else lambda some: _are_ok(some, store, defaults))
    on_first_rank(lambda: _write(store, candidates, others))
    if not any(map(is_used, read_clips(output_dir).values())):
        raise InputError(f"no file is an apical clip that can be used; {output_dir / CLIPS} says why")
    if not sort_only:
        run_study(output_dir / CLIPS, output_dir, defaults)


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
    return files + [_exam_file(path, top, Origin(), Sorted(fault="not an echo file")) for path, top in others]


def _exam_file(path: Path, top: Path, origin: Origin, found: Sorted) -> ExamFile:
    path, top = (Path(os.path.normpath(own.absolute())) for own in (path, top))
    return ExamFile(path, top if top != path else top.parent, origin, found)


def _are_ok(candidates: Sequence[Candidate], store: Store, defaults: Mapping[str, Any]) -> list[bool]:
    parser = RowParser()
    rows = [
        study_row(store.folder / CLIPS, {k: v for k, v in own.cells.items() if v}, parser, defaults)
        for own in candidates
    ]
    cases = reserve_rows(rows, store.folder, store)
    analyse(list(zip(rows, cases, strict=True)), store)
    verdicts = [
        (stored_record(folder)["status"], reading_of(folder).state) for folder in (store.folder / c.name for c in cases)
    ]
    return [state == "signed" or (status == "ok" and state == "open") for status, state in verdicts]


def _rows_of_other_runs(output_dir: Path, earlier: Mapping[str, Cells], listed: Collection[str]) -> list[Cells]:
    """The earlier rows that stay, although their files are not among those `listed` in this run."""
    return [
        row
        for file, row in earlier.items()
        if file not in listed and (is_confirmed(row) or (output_dir / file).exists())
    ]


def _write(store: Store, candidates: Sequence[Candidate], others: Sequence[Cells]) -> None:
    rows = [
        own.proposed | ({"reason": BY_A_PERSON} if "use" in own.by_hand else {}) | own.by_hand for own in candidates
    ]
    write_clips(store, [*others, *rows], {own.proposed["file"]: own.by_hand for own in candidates})
    groups: dict[str, list[Cells]] = {}
    for own, row in zip(candidates, rows, strict=True):
        shown = {"thumbnail": own.file.found.thumbnail, "shown": own.file.path.relative_to(own.file.top).as_posix()}
        groups.setdefault(f"{row['subject']}, visit {row['visit']}", []).append(row | shown)
    page = templates().get_template("clips.html").render(title="The exported files", groups=groups)
    store.replace_file(CLIPS_PAGE, lambda path: write_text(path, page))
    used = [row for row in rows if is_used(row)]
    logger.info("%d of %d files are used; %s shows them all", len(used), len(rows), store.folder / CLIPS_PAGE)
    if waiting := sum(row.get("flash") == "yes" and not is_confirmed(row) for row in used):
        logger.info(
            "perfusion waits until you confirm the flash clips (%d), in %s or with `mce-monai review`", waiting, CLIPS
        )


def row_of_result(store: Store, name: str) -> Cells | None:
    """Give the row of the folder's `clips.csv` that a result comes from, if there is one."""
    if not (store.folder / CLIPS).is_file() or not (places := store.files_of(name).get("input")):
        return None
    rows = read_clips(store.folder)
    return next((rows[cell] for place in places if (cell := path_cell(place, store.folder)) in rows), None)


def confirm(store: Store, name: str, changes: Cells) -> None:
    """Confirm the row of a result, with `changes` to its cells, and bring the result and the study up to date."""
    if (row := row_of_result(store, name)) is None or (study := store.study()) is None:
        raise InputError("this result is no part of an exam")
    reading_of(store.folder / name).require_open()
    rows = read_clips(store.folder)
    rows[row["file"]] = row | changes | {"use": "yes", "confirmed": "yes", "reason": BY_A_PERSON}
    defaults = {key: Path(value) if key in FILE_OPTIONS else value for key, value in study["defaults"].items()}
    study_row(
        store.folder / CLIPS, rows[row["file"]], RowParser(), defaults
    )  # refuses a wrong cell before it is written
    write_clips(store, list(rows.values()))
    run_study(store.folder / CLIPS, store.folder, defaults | {"redo": False}, only=name)
