"""A reader's desk: the worklist of a folder, the results that are open, and the saving that goes on behind them."""

import logging
import threading
from functools import lru_cache, partial
from pathlib import Path

from mce_monai.app.derive import derive
from mce_monai.app.exam.analysing import analyse_subjects
from mce_monai.app.patients.deciding import confirm, keep_take, row_of_result
from mce_monai.app.report.pages import worst_first
from mce_monai.app.review.actions import Action
from mce_monai.app.review.open_case import OpenCase
from mce_monai.app.review.sources import input_among
from mce_monai.app.study_rows import is_unstated
from mce_monai.app.summary import summary_row
from mce_monai.clinical.findings import Row
from mce_monai.errors import InputError, one_line
from mce_monai.io.names import files_under
from mce_monai.pipeline.models import ClipModels
from mce_monai.pipeline.options import Options
from mce_monai.records.entries import Entry
from mce_monai.records.readings import EDITS_FILE, ConflictError, Reading, State, edits_digest
from mce_monai.records.registry import locate, stored_paths
from mce_monai.records.staging import stored_record
from mce_monai.records.store import Store, reading_of, require_results

_OPEN_CASES = 3  # each may hold a whole clip
_QUIET_S = 2.0  # after the last edit; writing a long clip's files would slow the next one down
_LISTED = (
    "name",
    "status",
    "reasons",
    "edits",
    "reading",
    "quality",
    "ef_percent",
    "subject",
    "visit",
    "stage",
    "view",
)

logger = logging.getLogger(__name__)


class Desk:
    """All that the review app does with the results in `folder`, for one `reader`, who may be reading blind."""

    def __init__(self, folder: Path, reader: str, is_blind: bool = False) -> None:
        self.store, self.reader, self.is_blind = Store(folder), reader, is_blind
        require_results(folder)
        self.store.labels()  # which opens the records, and mends what a killed run has left
        self._models: dict[tuple[object, ...], ClipModels] = {}
        self._open = lru_cache(_OPEN_CASES)(
            partial(OpenCase, self.store, reader=reader, is_blind=is_blind, models_for=self._models_for)
        )
        self._unsaved: dict[str, OpenCase] = {}
        self._lock, self._saving = threading.Lock(), threading.Lock()
        self._timer: threading.Timer | None = None

    def _models_for(self, options: Options) -> ClipModels:
        key = options.model, options.bundle_root, options.model and options.view  # a folder has a model for each view
        if key not in self._models:
            self._models[key] = ClipModels.load(options)
        return self._models[key]

    def worklist(self) -> list[Row]:
        """Give a row for each result, worst first. A blind reader's shows nothing of what others have done."""
        rows = []
        for name, labels in self.store.labels().items():
            if record := stored_record(self.store.folder / name):
                reading = reading_of(self.store.folder / name, self.reader if self.is_blind else None)
                if self.is_blind or name in self._unsaved:
                    record |= (self.is_blind and record.get("automatic")) or {}
                    record["edits_digest"] = edits_digest(reading.edits)
                row = labels | {"name": name} | summary_row(self.store.folder / name, record, reading)
                row |= reading.signed_measures
                rows.append({key: row.get(key) for key in _LISTED} | {"source": record.get("source", record["input"])})
        return sorted(rows, key=worst_first)

    def case(self, name: str) -> OpenCase:
        """Open a result of the folder. Any other name raises `KeyError`."""
        with self._lock:
            if name in self._unsaved:
                return self._unsaved[name]
            is_name = Path(name).name == name and not name.startswith(".") and "\0" not in name
            with self.store.lock():
                if not (is_name and stored_record(self.store.folder / name)):
                    raise KeyError(name)
            return self._open(name)

    def edit(self, name: str, action: Action, revision: int) -> None:
        """Apply an action and record it. The result's other files follow once the reader pauses."""
        case = self.case(name)
        second = None if self.is_blind else case.stored()[0].get("second_of_pair")
        if second and (state := reading_of(self.store.folder / second).state) != "open":
            raise ConflictError(f"{second} holds this pair's measures and is {state}; reopen it first")
        self._begin_to_read(name)
        self._postpone()
        try:
            case.edit(action, revision)
        finally:
            self._save_soon(case)

    def judge(self, name: str, state: State, revision: int, stamp: str, comment: str) -> None:
        """Sign, reject or reopen a result."""
        case = self.case(name)
        self.store.require_writable()
        try:
            if state == "signed":
                self._begin_to_read(name)
            with self._saving:
                if (first := case.stored()[0].get("first_of_pair")) in self._unsaved:
                    self._save(self._unsaved[first])
                self._save(case)
                case.judge(state, revision, stamp, comment)
        finally:
            self._save_soon(case, quiet_s=0)

    def exam_row(self, name: str) -> dict[str, str] | None:
        """Give the filled cells of a result's row, if it is an exam's. A stage that waits for its name is empty."""
        with self.store.transaction() as records:
            row = None if self.is_blind else row_of_result(records, name)
        if row is None:
            return None
        cells = {column: cell for column, cell in row.cells.items() if cell}
        return cells | ({"stage": ""} if "stage" in cells and is_unstated(cells["stage"]) else {})

    def confirm(self, name: str, changes: dict[str, str]) -> None:
        """Confirm an exam's clip with these cells of its row, which gives it segment numbers and any perfusion."""
        if self.is_blind:
            raise InputError("a blind reader changes no result")
        self.store.require_writable()
        self.flush()
        with self._saving:
            with self.store.transaction() as records:
                clip = confirm(records, name, changes, self.reader)
            derive(self.store)  # the analysis may take seconds
            analyse_subjects(self.store, [clip.subject], keep_others=[clip.content])
            derive(self.store)

    def locate(self, name: str, path: Path) -> None:
        """Point at a result's input, or at a folder that holds it. No other file is accepted."""
        names = {
            self.case(name).stored()[0]["input"],
            *(own.name for own in self.store.files_of(name).get("input", ())),
        }
        below = (place for file in files_under(path) for place in (file, file.parent) if place.name in names)
        if (source := input_among([path, *dict.fromkeys(below)], self.store, name)) is None:
            raise InputError("that is not the input that was analysed, nor a folder that holds it")
        with self.store.transaction() as records:
            listed = None if row_of_result(records, name) is None else stored_paths(records, name).get("input")
            locate(records, Entry(source.resolve(), name, listed_path=listed))

    def catch_up(self) -> None:
        """Write the files and tables that lag behind the readings and the records, as after a server was killed."""
        if self.is_blind or self.store.is_read_only:
            return
        self._derive()
        for folder in [path.parent for path in self.store.folder.glob(f"*/{EDITS_FILE}")]:
            record, reading = stored_record(folder), reading_of(folder)
            applied = record.get("edits_digest"), record.get("reading", Reading().verdict())
            if record and applied != (edits_digest(reading.edits), reading.verdict()):
                self._save_soon(self.case(folder.name))
                self.flush()

    def flush(self) -> None:
        """Write all that is waiting, and then the folder's tables. A fault is logged, and loses no edit."""
        with self._saving:
            if not (waiting := list(self._unsaved.values())):
                return
            for case in waiting:
                with self._lock:
                    del self._unsaved[case.name]
                try:
                    self._save(case)
                    self._replace_if_rejected(case.name)
                except (InputError, OSError) as error:
                    logger.error("%s: its edits are kept, but its files lag behind: %s", case.name, one_line(error))
            self._derive()

    def close(self) -> None:
        """Write all that is waiting, and leave no timer running."""
        self._postpone()
        self.flush()

    def _derive(self) -> None:
        try:
            derive(self.store)
        except (InputError, OSError) as error:
            logger.error("every edit is kept, but the tables lag behind: %s", one_line(error, with_path=True))

    def _replace_if_rejected(self, name: str) -> None:
        """The next take of a rejected clip's view steps in, and may not have been analysed yet."""
        with self.store.transaction() as records:
            row = row_of_result(records, name)
        if row is not None and row.is_rejected:
            derive(self.store)
            analyse_subjects(self.store, [row.clip.subject], keep_others=[])

    def _begin_to_read(self, name: str) -> None:
        """This comes before the reading changes, so that no kill can leave a read take that another may displace."""
        self.store.require_writable()
        if not self.is_blind and reading_of(self.store.folder / name).state == "open":
            with self.store.transaction() as records:
                keep_take(records, name, self.reader)

    def _save(self, case: OpenCase) -> None:
        before = case.stored()[0]
        case.save()
        is_changed = case.stored()[0].get("edits_digest") != before.get("edits_digest")
        if is_changed and (second := before.get("second_of_pair")) and stored_record(self.store.folder / second):
            self.case(second).save_with_new_partner()

    def _postpone(self) -> None:
        with self._lock:
            if self._timer is not None:
                self._timer.cancel()

    def _save_soon(self, case: OpenCase, quiet_s: float = _QUIET_S) -> None:
        if self.is_blind:
            return
        self._postpone()
        with self._lock:
            self._unsaved[case.name] = case
            self._timer = threading.Timer(quiet_s, self.flush)
            self._timer.daemon = True
            self._timer.start()
