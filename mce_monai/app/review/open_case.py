"""One result while a reader has it open. It shows what is stored at once, and loads its input only to be corrected."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mce_monai.app.report.pages import case_page
from mce_monai.app.report.pictures import Pictures, as_pictures, pictures_in, pictures_of, sharp_picture
from mce_monai.app.result import Result
from mce_monai.app.review.actions import Action, Scene
from mce_monai.app.review.sources import edits_in_force, entry_of, is_input_provable, options_of, other_model_of
from mce_monai.app.stored_pairs import follow_partner, names_rejection, partner_of, pass_on_verdict
from mce_monai.clinical.edits import Edits
from mce_monai.clinical.findings import rows_of
from mce_monai.errors import InputError
from mce_monai.io.digests import digest
from mce_monai.pipeline.analysis import Analysis
from mce_monai.pipeline.maps import model_for
from mce_monai.pipeline.models import ClipModels
from mce_monai.pipeline.options import Options
from mce_monai.pipeline.stages import ClipStages
from mce_monai.records.entries import Entry
from mce_monai.records.migrations import is_of_first_release
from mce_monai.records.readings import (
    ConflictError,
    Reading,
    State,
    change_reading,
    comparable_values,
    edits_digest,
    read_readings,
)
from mce_monai.records.staging import stored_record
from mce_monai.records.store import Store
from mce_monai.scans import Scan

_CHANGED_ELSEWHERE = "this result was changed in another tab or by a command; it is shown again as it is now"


class _Loaded(NamedTuple):
    """What repeats a result."""

    entry: Entry
    stages: ClipStages
    analysis: Analysis
    stored: Result


class OpenCase:
    """A result, its reading, and once they are needed its input and its pipeline.

    Args:
        store, name: where the result is.
        reader: who is reading.
        is_blind: they have a reading of their own, which starts from the automatic result and changes no file of it.
        models_for: gives our models under some options.
    """

    def __init__(
        self, store: Store, name: str, reader: str, is_blind: bool, models_for: Callable[[Options], ClipModels]
    ) -> None:
        self.store, self.name, self.folder = store, name, store.folder / name
        self.reader, self.blind_reader, self.models_for = reader, reader if is_blind else None, models_for
        self.lock = threading.RLock()
        self._analysis: _Loaded | None = None
        self._stored: tuple[dict[str, Any], Result] | None = None
        self._live: tuple[Edits, Result] | None = None
        self._pictures: Pictures | None = None

    def reading(self) -> Reading:
        """Give the reading as it is on the disk now."""
        return read_readings(self.folder).of_reader(self.blind_reader)

    def stored(self) -> tuple[dict[str, Any], Result]:
        """Give the content of `result.json` and the whole stored result, as they are now."""
        with self.store.lock():
            record = stored_record(self.folder)
            if self._stored is None or self._stored[0] != record:
                if self._stored is not None and record.get("fingerprint") not in (
                    None,
                    self._stored[0].get("fingerprint"),
                ):
                    self._analysis = self._live = self._pictures = None  # a command has run it again
                if self._stored is not None and names_rejection(record) != names_rejection(self._stored[0]):
                    self._analysis = self._live = None  # its partner was rejected or reopened
                self._stored = record, Result.load(self.folder)
            return self._stored

    def shown(self, reading: Reading) -> Result:
        """Give the result under a reading: the stored one if that follows its edits, or else a new one."""
        record, result = self.stored()
        if is_of_first_release(record) and not reading.was_edited:
            result = replace(result, edits=edits_in_force(result, reading).in_words())
        elif is_of_first_release(record) or record.get("edits_digest") != edits_digest(reading.edits):
            result = self.live(reading.edits)
        return replace(result, reading=reading.verdict())

    def live(self, edits: Edits) -> Result:
        """Give the result that the pipeline gives now under `edits`."""
        with self.lock:
            if self._live is None or self._live[0] != edits:
                entry, _, analysis, stored = self._loaded()
                outcome = analysis.under(edits)
                outcome = replace(outcome, model=outcome.model or stored.model)
                self._live = edits, Result.of(replace(entry, stored_edits=edits), outcome, stored.settings)
            return self._live[1]

    def _loaded(self) -> _Loaded:
        if self._analysis is None:
            result = self.stored()[1]
            if result.command == "segment3d":
                raise InputError("a 3D result can be signed or rejected, but not corrected")
            entry, options = entry_of(self.store, result), options_of(self.store, result)
            stages = ClipStages(options, replace(self.models_for(options), other=other_model_of(result)))
            analysis = Analysis(stages, entry.source, partner_of(self.store, result))
            self._analysis = _Loaded(entry, stages, analysis, result)
        return self._analysis

    def _scan(self) -> Scan | None:
        """The input's pixels, once they have been loaded."""
        return None if self._live is None or self._live[1].outcome is None else self._live[1].outcome.scan

    def load(self) -> str | None:
        """Get ready for corrections, and say so if the first one would also change the numbers for another reason."""
        reading = self.reading()
        now, shown = self.live(edits_in_force(self.stored()[1], reading)), self.shown(reading)
        if self._scan() is None:
            raise InputError(now.reasons[0])
        if is_of_first_release(self.stored()[0]) and _beats_of(now) != _beats_of(shown):
            return (
                "Version 0.1.0 did not record whether these ED and ES frames were given, and today's weights find "
                "others. The first correction will change to today's frames and numbers; mark any that should stay."
            )
        before, after = (comparable_values(own.measures, own.tables) for own in (shown, now))
        if before.keys() != after.keys() or not np.allclose([*before.values()], [after[k] for k in before], 5e-3, 5e-3):
            return (
                "Today's weights or settings give other numbers than these. The first correction will change to them."
            )
        return None

    def pictures(self, result: Result) -> Pictures | None:
        """Give the pictures of the stored report or, once the input is loaded, all that `result` needs."""
        self._pictures = self._pictures or pictures_in(self.folder / "report.html")
        if self._live is not None and self._scan() is not None:
            self._pictures = pictures_of(replace(result, outcome=self._live[1].outcome), self._pictures)
        elif self._pictures is None and result.command == "segment3d" and (overlay := result.picture()):
            self._pictures = as_pictures([np.asarray(overlay)])
        return self._pictures

    def sharp_picture(self, frame: int) -> bytes:
        """Give one frame of the loaded input in all its detail."""
        if (scan := self._scan()) is None or self._pictures is None or not 0 <= frame < len(scan.levels):
            raise InputError("that frame is not loaded")
        return sharp_picture(scan.frames, frame, self._pictures)

    def edit(self, action: Action, revision: int) -> None:
        """Apply an action to the reading of that `revision`. When this returns, the edit is on the disk."""
        with self.lock:
            reading = self._as_seen(self.reading(), revision)
            reading.require_open()
            earlier = edits_in_force(self.stored()[1], reading)
            shown, now = self.shown(reading), self.live(earlier)
            is_step = action.kind in ("undo", "redo")
            patch = reading.patch_for(action.kind) if is_step else action.patch(self._scene(earlier, now))  # type: ignore[arg-type]
            if (edits := earlier.patched(patch)) == earlier and not is_step:
                return
            result = self.live(edits)
            # A picture that was refused may need several steps before it succeeds, but no mark can lie outside it.
            may_fail = (
                is_step
                or action.kind == "reset"
                or (now.status == "failed" and action.kind in ("view", "display", "scale"))
            )
            if result.status == "failed" and not may_fail:
                raise InputError(result.reasons[0])
            values = [comparable_values(own.measures, own.tables) for own in (shown, result)]
            self._change(
                revision,
                lambda own: own.starting_from(earlier, self.reader).edited(edits, self.reader, action.kind, *values),
            )

    def _scene(self, edits: Edits, result: Result) -> Scene:
        if (scan := self._scan()) is None:
            raise InputError(result.reasons[0])
        mean_shape = model_for(self._loaded().stages.weights, None).shape_prior.model.mean
        return Scene(edits, result, scan.calibration.aspect, mean_shape, self.live)

    def judge(self, state: State, revision: int, stamp: str, comment: str) -> None:
        """Sign, reject or reopen the result whose `stamp_of` the reader has before them."""
        with self.lock:
            self.save()
            result = self.shown(self._as_seen(self.reading(), revision))
            if stamp != stamp_of(result):
                raise ConflictError(_CHANGED_ELSEWHERE)
            if state == "signed" and result.status == "failed":
                raise InputError("a failed result cannot be signed; draw its ventricle, or reject it")
            values = comparable_values(result.measures, result.tables)
            self._change(revision, lambda reading: reading.judged(state, self.reader, values, comment))
            self.save()

    def save(self) -> None:
        """Bring the result's files up to its reading. A blind reading changes none."""
        if self.blind_reader is not None:
            return
        with self.lock:
            reading = self.reading()
            # The verdict reaches result.json last, so that the next start repeats this if the server is killed.
            if self.stored()[0].get("reading", Reading().verdict()) != reading.verdict():
                pass_on_verdict(self.store, self.name)
            record = self.stored()[0]
            result = self.shown(reading)
            pictures = self.pictures(result)
        if result.entry is not None:
            result.put(self.store, replace(result.entry, second_of_pair=record.get("second_of_pair")), pictures)
        elif record.get("reading", Reading().verdict()) != result.reading:
            self.store.amend(self.name, {"reading": result.reading}, case_page(result, pictures))

    def save_with_new_partner(self) -> None:
        """Repeat the second result of a pair, whose first one has changed."""
        with self.lock:
            self._analysis = self._live = None
            reading = self.reading()
            if is_of_first_release(self.stored()[0]) and not reading.was_edited:  # its own numbers stay as they are
                follow_partner(self.store, self.name)
                return
            result = self.live(reading.edits)
        assert result.entry is not None
        result.put(self.store, result.entry, self.pictures(result))

    def _change(self, revision: int, change: Callable[[Reading], Reading]) -> None:
        own_digest = self._input_digest()
        change_reading(self.folder, own_digest, lambda now: change(self._as_seen(now, revision)), self.blind_reader)

    def _input_digest(self) -> str:
        """Version 0.1.0 stored none, so it is that of the file that the reader has loaded or that the overlay shows."""
        record, result = self.stored()
        if record.get("input_digest"):
            return record["input_digest"]
        if self._analysis is not None:
            return self._analysis.entry.input_digest
        with suppress(InputError, OSError):  # a result can be judged without its input
            if is_input_provable(self.store, result):
                return entry_of(self.store, result).input_digest
        return ""

    @staticmethod
    def _as_seen(reading: Reading, revision: int) -> Reading:
        if reading.revision != revision:
            raise ConflictError(_CHANGED_ELSEWHERE)
        return reading


def _beats_of(result: Result) -> list[tuple[int, int]]:
    return [(beat["ed_frame"], beat["es_frame"]) for beat in rows_of(result.tables.get("beats", {})) if beat["used"]]


def stamp_of(result: Result) -> str:
    """Give a hash of the numbers that a reader sees, so that they sign those and no others."""
    values = comparable_values(result.measures, result.tables)
    return digest(result.status, {name: float(value) for name, value in values.items()})
