"""Running a bundle's pipeline with a person's edits, and without them, so that the automatic result is kept."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np

from mce_monai.app.inputs import pair_doubts
from mce_monai.app.readings import Reading, read_readings
from mce_monai.app.store import Store
from mce_monai.cases import Case
from mce_monai.clinical.edits import NO_EDITS, Edits
from mce_monai.clinical.function.given_frames import check_pairs
from mce_monai.engines import CaseEvaluator
from mce_monai.errors import InputError, one_line
from mce_monai.io.files import read_json

logger = logging.getLogger(__name__)


class AttachEdits:
    """Gives each case of a unit its `edits`: those that its output folder holds, with the command's own added.

    A unit with a signed or rejected result is marked as `finished`, whatever has changed since.

    Args:
        store: where edits are looked for; with None, nowhere.
        options: the command's `ed_frames`, `es_frames` and `flash_end`.
        segmentation: its label map, whose tracings `ApplySegmentationd` adds.
    """

    def __init__(
        self, store: Store | None, options: Mapping[str, Any] | None = None, segmentation: Path | None = None
    ) -> None:
        self.store, self.options, self.segmentation = store, dict(options or {}), segmentation
        check_pairs(self.options.get("ed_frames"), self.options.get("es_frames"))
        NO_EDITS.with_options(self.options)  # refuses a wrong value before any input is read

    def __call__(self, unit: list[Case]) -> list[Case]:
        unit = _linked(*unit) if len(unit) == 2 else unit
        try:
            readings = [read_readings(self.store.folder / c["name"]).main if self.store else Reading() for c in unit]
        except InputError as error:
            return [case | {"error": one_line(error)} for case in unit]
        for case, reading in zip(unit, readings, strict=True):
            if reading.state != "open":
                logger.info("%s is %s, so it stays as it is; `review` can reopen it", case["name"], reading.state)
                return [own | {"finished": True} for own in unit]
        return [self._with_edits(case, reading.edits) for case, reading in zip(unit, readings, strict=True)]

    def _with_edits(self, case: Case, stored: Edits) -> Case:
        case = case | {"stored_edits": stored, "edits": stored.with_options(self.options)}
        if self.segmentation is not None:
            case["segmentation"] = self.segmentation
            if self.store is not None and (contours := self.store.folder / case["name"] / "contours.json").is_file():
                case["earlier_landmarks"] = np.array(read_json(contours).get("landmarks_px", ()))
        return case


def _linked(first: Case, second: Case) -> list[Case]:
    doubts = pair_doubts([case["source"] for case in (first, second) if "source" in case])
    return [first | {"second_of_pair": second["name"]}, second | {"first_of_pair": first["name"], "doubts": doubts}]


class Analysis:
    """One input under changing edits. It is read and segmented again only for edits that change what the model sees.

    Args:
        evaluator: the pipeline.
        entry: the case as a list of cases has it.
    """

    def __init__(self, evaluator: CaseEvaluator, entry: Case) -> None:
        self.evaluator, self.entry = evaluator, entry
        self._inferred: tuple[Edits, Case] | None = None
        self._automatic: Case | None = None

    def under(self, edits: Edits) -> Case:
        """Give the finished case. An edited one also has the entry `automatic`."""
        segmentation: Case = {"segmentation": self.entry["segmentation"]} if "segmentation" in self.entry else {}
        if not (edits.in_words() or segmentation):
            case = self._finished({"edits": edits})
            self._automatic = _essentials(case)
            return case
        if self._automatic is None:
            self._automatic = _essentials(self._finished({"edits": NO_EDITS}))
        case = self._finished(segmentation | {"edits": edits})
        return case | {"automatic": self._automatic} if case["edits"].in_words() else case

    def _finished(self, edited: Case) -> Case:
        seen = edited["edits"].before_inference()
        if self._inferred is None or self._inferred[0] != seen:
            self._inferred = None  # frees the clip before it is read again
            entry = cast(Case, {key: value for key, value in self.entry.items() if key != "segmentation"})
            self._inferred = seen, self.evaluator.infer(self.evaluator.preprocess(entry | {"edits": seen}))
        return self.evaluator.postprocess(self._inferred[1] | edited)


def _essentials(case: Case) -> Case:
    return cast(Case, {key: value for key, value in case.items() if key in ("findings", "landmarks", "error")})


class EditingEvaluator(CaseEvaluator):
    """A `CaseEvaluator` that also keeps what each edited case would have given without its edits."""

    def process_case(self, entry: Case) -> Case:
        return Analysis(self, entry).under(entry.get("edits", NO_EDITS))
