"""A run over many inputs into a folder of results. The command, a study and the bundles all go through it."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from mce_monai.app.derive import derive
from mce_monai.app.result import Result
from mce_monai.app.stored_pairs import follow_partner, names_rejection, stored_partner
from mce_monai.app.summary import announce
from mce_monai.app.units import UnitAnalyser
from mce_monai.compiled import SMALL_INPUT_BYTES, one_ahead
from mce_monai.errors import InputError, one_line
from mce_monai.io.files import read_json
from mce_monai.pipeline.outcome import Outcome
from mce_monai.progress import ProgressBar
from mce_monai.ranks import gathered, rank, rank_count
from mce_monai.records.entries import Entry
from mce_monai.records.readings import read_readings
from mce_monai.records.registry import Request
from mce_monai.records.staging import measured_with, stored_record
from mce_monai.records.store import Store

logger = logging.getLogger(__name__)


class Job:
    """Brings the stored results of some units up to date. One bad input costs only itself.

    Under `torchrun` the units are dealt out to the ranks in turn.

    Args:
        analyser: the pipeline.
        store: the folder of results.
        units: each input alone, or two as a pair. Their names are reserved when the job is made.
        redo: also repeat those whose results are up to date.
    """

    def __init__(
        self, analyser: UnitAnalyser, store: Store, units: Sequence[Sequence[Entry]], redo: bool = False
    ) -> None:
        self.analyser, self.store, self.redo = analyser, store, redo
        entries = [entry for unit in units for entry in unit]
        if not all(entry.is_reserved for entry in entries):
            entries = store.reserve([Request(entry, analyser.uses) for entry in entries])
        reserved = iter(entries)
        self.units = [[next(reserved) for _ in unit] for unit in units]
        self.failed = self._passed_over = 0

    @property
    def names(self) -> list[str]:
        """The names of all its results."""
        return [entry.name for unit in self.units for entry in unit]

    def results(self, *, shows_progress: bool = True) -> Iterator[list[Result]]:
        """Analyse and save this rank's units in turn, and give each one's results; none for one that is up to date.

        While a small input is written, the next is analysed on another thread.
        """
        own = self.units[rank() :: rank_count()]
        progress = ProgressBar("segmenting", len(own)) if shows_progress and rank() == 0 else None
        with closing(one_ahead(self._analysed, own, _are_small)) as analysed:
            for unit in own:
                saved = [[self._saved(result) for result in next(analysed)]]
                self._passed_over += 0 if saved[0] else len(unit)
                if progress is not None:
                    progress.advance()
                yield saved.pop()  # a name of its own would keep the clip in memory while the next is read
        if progress is not None:
            progress.close()
        self.failed, self._passed_over = np.sum(gathered([(self.failed, self._passed_over)]), axis=0).tolist()

    def run(self, *, shows_progress: bool = True) -> None:
        """Analyse and save them all."""
        results = self.results(shows_progress=shows_progress)
        while next(results, None) is not None:
            pass

    def announce(self) -> None:
        """Bring the folder's tables up to date, and log how the inputs fared."""
        if rank() > 0:
            return
        if self._passed_over:
            message = "%d finished before, with the same input, model and settings; --redo repeats them"
            logger.info(message, self._passed_over)
        derive(self.store)
        announce(self.store, self.names)

    def raise_if_failed(self) -> None:
        """Raise `InputError` if any input has failed, so that the exit status says so."""
        if self.failed and rank() == 0:
            raise InputError(f"{self.failed} of {len(self.names)} inputs failed")

    def _analysed(self, unit: list[Entry]) -> list[Result]:
        try:
            readings = [read_readings(self.store.folder / entry.name).main for entry in unit]
        except InputError as error:
            return [self.analyser.result_of(entry, Outcome().failed(error)) for entry in self.analyser.stamped(unit)]
        judged = {entry.name: own.state for entry, own in zip(unit, readings, strict=True) if own.state != "open"}
        for name, state in judged.items():
            logger.info("%s is %s, so it stays as it is; `review` can reopen it", name, state)
        if len(judged) == len(unit):
            return []
        edited = [replace(entry, stored_edits=own.edits) for entry, own in zip(unit, readings, strict=True)]
        unit = self.analyser.stamped(edited)
        if any(was.input_digest not in ("", now.input_digest) for was, now in zip(edited, unit, strict=True)):
            logger.warning("%s has been replaced since it was sorted, and is passed over", unit[0].shown_source)
            return []
        if judged:
            return self._beside_judged(unit, *judged)
        if not self.redo and all(map(self._is_up_to_date, unit)):
            return []
        return self.analyser.results(unit, self._earlier_landmarks(unit[0]))

    def _beside_judged(self, unit: list[Entry], judged: str) -> list[Result]:
        """The result of a pair's open input. It holds the pair's measures, unless the `judged` one does already."""
        (entry,) = (own for own in unit if own.name != judged)
        try:
            partner = stored_partner(self.store, judged)
        except (InputError, OSError) as error:
            return [self.analyser.result_of(entry, Outcome().failed(error))]
        record, earlier = (stored_record(self.store.folder / name) for name in (judged, entry.name))
        holds_measures = record["measures"].get("paired_with") == entry.name and not names_rejection(record)
        if holds_measures and earlier and not partner.is_rejected:
            logger.info("%s stays as it is too, since %s was signed with this pair's measures", entry.name, judged)
            return []
        if holds_measures:
            entry = replace(entry, first_of_pair=None, second_of_pair=judged)
        else:
            entry = replace(entry, first_of_pair=judged, second_of_pair=None)
        if not self.redo and self._is_up_to_date(entry) and measured_with(earlier) == entry.first_of_pair:
            follow_partner(self.store, entry.name)
            return []
        partner = replace(partner, holds_measures=holds_measures)
        return [self.analyser.result_beside(unit, entry, partner, self._earlier_landmarks(entry))]

    def _is_up_to_date(self, entry: Entry) -> bool:
        fingerprint, edits = entry.fingerprint, self.analyser.edits_of(entry)
        return fingerprint is not None and self.store.holds(entry.name, fingerprint, edits)

    def _earlier_landmarks(self, entry: Entry) -> np.ndarray | None:
        contours = self.store.folder / entry.name / "contours.json"
        if self.analyser.options.segmentation is None or not contours.is_file():
            return None
        return np.array(read_json(contours).get("landmarks_px", ()))

    def _saved(self, result: Result) -> Result:
        """The result once it is in the store. One that cannot be written fails."""
        assert result.entry is not None
        entry = result.entry
        if result.status != "failed":
            try:
                result.put(self.store, entry)
                return result
            except Exception as error:
                result = self.analyser.result_of(entry, Outcome().failed(error))
        self.failed += 1
        with tqdm.external_write_mode():
            logger.error("%s: %s", entry.path or entry.name, result.reasons[0])
        try:
            result.put(self.store, entry)
        except OSError as error:
            logger.error("%s: its failure could not be recorded: %s", entry.name, one_line(error))
        return result


def _are_small(results: list[Result]) -> bool:
    """A unit that was passed over leaves nothing to write, so it is not worth a change of threads."""
    outcomes = [result.outcome for result in results if result.outcome is not None]
    clips = sum(outcome.scan.levels.nbytes for outcome in outcomes if outcome.scan is not None)
    volumes = sum(outcome.volumes.masks.nbytes for outcome in outcomes if outcome.volumes is not None)
    return bool(results) and clips + volumes <= SMALL_INPUT_BYTES
