"""Analysing the clips of an exam that its rows use, or that the choice among them waits for."""

import logging
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from sqlalchemy import update

from mce_monai.app.options import RowParser
from mce_monai.app.patients.clip_row import ClipRow
from mce_monai.app.patients.rows import as_study_row, rows_of
from mce_monai.app.study import analyse, uses_of
from mce_monai.app.study_rows import StudyRow
from mce_monai.errors import InputError
from mce_monai.io.digests import digest
from mce_monai.io.names import stem_of
from mce_monai.ranks import gathered, rank
from mce_monai.records import registry, schema
from mce_monai.records.clips import Clip, place_of, update_clip
from mce_monai.records.entries import Entry
from mce_monai.records.registry import Request
from mce_monai.records.store import Store
from mce_monai.records.transaction import Transaction

Jobs = list[tuple[StudyRow, Entry]]
_SUBJECTS_AT_ONCE = 50  # the folder is locked while their rows are looked at, and a reader may be waiting

logger = logging.getLogger(__name__)


def analyse_subjects(
    store: Store, subjects: list[str], *, redo: Collection[str] = (), keep_others: Collection[str] | None = None
) -> None:
    """Bring the results of some subjects up to date. Under `torchrun` the ranks share the clips.

    Args:
        store: the folder of results.
        subjects: whose clips to look at.
        redo: the contents to analyse again even if their results hold.
        keep_others: if given, only these contents and the clips that have no result are analysed.
    """
    for start in range(0, len(subjects), _SUBJECTS_AT_ONCE):
        planner = _Planner(subjects[start : start + _SUBJECTS_AT_ONCE], redo, keep_others)
        # A result can part a stage or unseat a take, so each round may call for further clips.
        while jobs := gathered(planner.next_jobs(store) if rank() == 0 else []):
            analyse(jobs, store)


class _Planner:
    """Finds what is left to do for some subjects. It hands out each clip once under the same options."""

    def __init__(self, subjects: list[str], redo: Collection[str], keep_others: Collection[str] | None) -> None:
        self.subjects, self.redo, self.keep_others = subjects, redo, keep_others
        self._parser, self._handed_out = RowParser(), set[tuple[str, str]]()

    def next_jobs(self, store: Store) -> Jobs:
        while True:
            with store.transaction() as records:
                due = [
                    own
                    for subject in self.subjects
                    for row in rows_of(records, subject)
                    if (own := self._due(records, row))
                ]
                if not due:
                    records.unmark("analysis", self.subjects if self.keep_others is None else ())
                    return []
            found = [
                (row, clip, self._input_of(store, clip)) for row, clip in due
            ]  # it reads them, so without the lock
            with store.transaction() as records:
                if jobs := _reserved(records, found):
                    return jobs

    def _due(self, records: Transaction, row: ClipRow) -> tuple[StudyRow, Clip] | None:
        clip = row.clip
        is_kept = self.keep_others is not None and row.trial is not None and clip.content not in self.keep_others
        if is_kept or not (row.is_used or row.needs_trial):
            return None
        try:
            study_row = as_study_row(row, records.folder, self._parser)
        except InputError as error:
            raise InputError(f"{clip.name} of {clip.subject}: {error}") from None
        if (key := (clip.content, repr([study_row.command, study_row.options]))) in self._handed_out:
            return None
        self._handed_out.add(key)
        return replace(
            study_row, options=study_row.options | ({"redo": True} if clip.content in self.redo else {})
        ), clip

    @staticmethod
    def _input_of(store: Store, clip: Clip) -> Path | None:
        """A file that has the clip's content now. A reader may have shown the app where it has gone."""
        own = (place_of(file, clip.content, store.folder) for file in clip.files)
        shown = store.files_of(clip.result).get("input", ()) if clip.result else ()
        return next(filter(None, own), None) or next(
            (p for p in shown if p.exists() and digest(p) == clip.content), None
        )


def _reserved(records: Transaction, found: list[tuple[StudyRow, Clip, Path | None]]) -> Jobs:
    """The jobs of the clips whose inputs are at hand. The others are marked, so that other takes can step in."""
    jobs, requests = [], []
    for row, clip, path in found:
        if path is None:
            records.connection.execute(update(schema.files).filter_by(clip_id=clip.id), {"is_gone": True})
            records.mark("subject", [clip.subject])
            continue
        shown = clip.files[0].shown if clip.files else clip.name
        entry = Entry(path, stem_of(Path(shown)), shown, listed_path=shown, input_digest=clip.content)
        requests.append((row, clip, Request(entry, uses_of(row), name=clip.result)))
    entries = registry.reserve(records, [request for _, _, request in requests]) if requests else []
    for (row, clip, _), entry in zip(requests, entries, strict=True):
        if clip.result != entry.name:
            update_clip(records, clip, result=entry.name)
        jobs.append((row, entry))
    return jobs
