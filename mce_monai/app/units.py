"""From a unit of work, which is one input or a pair, to its results. Nothing here writes a file."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from mce_monai.app.inputs import name_different_patients
from mce_monai.app.result import Result
from mce_monai.clinical.edits import NO_EDITS, Edits
from mce_monai.errors import InputError
from mce_monai.io.digests import digest
from mce_monai.pipeline.analysis import Analysis, Partner
from mce_monai.pipeline.corrections import Segmentation
from mce_monai.pipeline.models import settled, view_model_file
from mce_monai.pipeline.options import FILE_OPTIONS
from mce_monai.pipeline.outcome import Outcome
from mce_monai.pipeline.stages import Stages
from mce_monai.records.entries import Entry
from mce_monai.version import __version__


class UnitAnalyser:
    """Takes units through some stages, and knows what their results depend on.

    Args:
        stages: the pipeline, with its options and its models.
        changed_stages: the items in which a bundle's config differs from the shipped one. If nobody knows, as under a
            plain `ConfigWorkflow`, it is None, and no result gets a fingerprint.
    """

    def __init__(self, stages: Stages, changed_stages: Sequence[Any] | None = ()) -> None:
        self.stages, self.options = stages, stages.options
        self.settings = settled(self.options, stages.weights).stored()
        self.uses = {name: self.options.files.get(name) for name in ("model", "bundle_root", "grey_table")}
        self._shared_digest = None
        if changed_stages is not None and not callable(self.options.network):  # no hash tells all that a module does
            values = {name: value for name, value in self.settings.items() if name not in FILE_OPTIONS}
            files = [view_model_file(self.options), self.options.grey_table, self.options.segmentation]
            self._shared_digest = digest(__version__, values, stages.weights.sha256, files, list(changed_stages))

    def stamped(self, unit: Sequence[Entry]) -> list[Entry]:
        """Give a unit's entries with their hashes and each other's names. The two of a pair stand or fall together."""
        entries = [replace(entry, input_digest=_input_digest(entry)) for entry in unit]
        if len(entries) == 2:
            first, second = entries
            entries = [replace(first, second_of_pair=second.name), replace(second, first_of_pair=first.name)]
        if self._shared_digest is None:
            return entries
        inputs = [[entry.name, entry.input_digest, self._model_of(entry).get("sha256")] for entry in entries]
        return [replace(entry, fingerprint=digest(self._shared_digest, inputs)) for entry in entries]

    def edits_of(self, entry: Entry) -> Edits:
        """Give an entry's stored edits with the frames that the options name."""
        return (entry.stored_edits or NO_EDITS).with_options(self.options.given_frames)

    def results(self, unit: Sequence[Entry], earlier_landmarks: np.ndarray | None = None) -> list[Result]:
        """Analyse a stamped unit. `earlier_landmarks` are those of its stored result, for the option `segmentation`."""
        segmentation = self._segmentation(earlier_landmarks)
        results: list[Result] = []
        for entry in unit:
            partner = None
            if results and results[0].outcome is not None:
                paths = [own.path for own in unit if own.path is not None]
                partner = Partner(unit[0].name, results[0].outcome, name_different_patients(paths))
            outcome = Analysis(self.stages, entry.source, partner).under(self.edits_of(entry), segmentation)
            results.append(self.result_of(entry, outcome))
        return results

    def result_beside(
        self, unit: Sequence[Entry], entry: Entry, judged: Partner, earlier_landmarks: np.ndarray | None = None
    ) -> Result:
        """Analyse only one `entry` of a stamped pair, whose other one is `judged` and so counts as it is stored."""
        is_3d, is_first = self.options.command == "segment3d", entry.name == unit[0].name
        if is_3d and not is_first and not judged.is_rejected:  # the ED's maps guide the search, and are not stored
            at_ed = Analysis(self.stages, unit[0].source).under().volumes
            judged = replace(judged, outcome=replace(judged.outcome, volumes=at_ed))
        paths = [own.path for own in unit if own.path is not None]
        partner = replace(judged, is_other_patient=name_different_patients(paths), is_es=is_3d and is_first)
        analysis = Analysis(self.stages, entry.source, partner)
        return self.result_of(entry, analysis.under(self.edits_of(entry), self._segmentation(earlier_landmarks)))

    def _segmentation(self, earlier_landmarks: np.ndarray | None) -> Segmentation | None:
        labels = self.options.segmentation
        return None if labels is None else Segmentation(labels, earlier_landmarks)

    def result_of(self, entry: Entry, outcome: Outcome) -> Result:
        """Give an outcome as a result. One that failed before any model ran still names the model."""
        result = Result.of(entry, replace(outcome, model=outcome.model or self._model_of(entry)), self.settings)
        result.uses = self.uses
        return result

    def _model_of(self, entry: Entry) -> dict[str, Any]:
        if (other := self.stages.other_model) is None:
            return self.stages.weights.describe()
        with suppress(InputError, OSError):  # analysing it will fail too, and name the cause
            return other.describe(entry.path)
        return {"kind": "masks"}


def _input_digest(entry: Entry) -> str:
    with suppress(OSError):  # loading it will fail too, and name the cause
        return digest(entry.source)
    return ""
