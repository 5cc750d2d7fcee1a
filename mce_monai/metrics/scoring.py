"""Scoring a case's label map against its annotation, frame by frame."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor

from mce_monai.cases import Case, status_of
from mce_monai.clinical.findings import Findings, Row
from mce_monai.errors import InputError
from mce_monai.metrics.segmentation import Dice, Hausdorff, Jaccard, MeanAbsoluteDistance, RegionSize
from mce_monai.metrics.summaries import GROUPS, REFERENCE
from mce_monai.tensors import affine_of, as_array, spacing_mm_of
from mce_monai.transforms.placement import PlaceLabel

_SCORES = {"dice": Dice, "jaccard": Jaccard, "mad_mm": MeanAbsoluteDistance, "hausdorff_mm": Hausdorff}


class CaseScorer:
    """Gives a row of scores for each annotated frame of a case's `pred`. A failed case is scored as an empty label map.

    A case with `edges` has its distances measured from those. Its `further_scores`, a value for each frame, become
    columns.

    Args:
        load_label: loads a case's `label`. It is no part of the preprocessing, so that a failed case is still scored.
        classes: the name and label value of each class to score.
        spatial_dims: 2 or 3.
        optional_classes: classes that are not scored in a case whose annotation has others but not them.
        outline: a function of a label map and its pixel size. Each row's `outlines` holds its results for the
            prediction and for the annotation.
    """

    def __init__(
        self,
        load_label: Callable[[Case], Case],
        classes: Mapping[str, int],
        spatial_dims: int = 2,
        optional_classes: Collection[str] = (),
        outline: Callable[[np.ndarray, np.ndarray], Any] | None = None,
    ) -> None:
        self.load_label, self.classes, self.spatial_dims = load_label, classes, spatial_dims
        self.optional_classes, self.outline = optional_classes, outline

    def reference(self, case: Case) -> MetaTensor:
        """Load a case's annotation, and place it on its prediction if there is one."""
        label = self.load_label(case)["label"]
        if "pred" not in case:
            return label
        placed = PlaceLabel(self.spatial_dims)(label, case["pred"])
        if (
            spacing_mm_of(placed) is None and placed.shape[:3] == label.shape[:3]
        ):  # only the annotation may state a size
            placed.affine, placed.meta["calibrated"] = label.affine, label.meta["calibrated"]
        return placed

    def __call__(self, case: Case, reference: MetaTensor) -> list[Row]:
        entries: Mapping[str, Any] = case
        spacing, truth = self._spacing(reference), self._as_batch(reference)
        if not truth.any():
            raise InputError("it labels nothing")
        predicted = self._as_batch(case["pred"]) if "pred" in case else torch.zeros_like(truth)
        borders = self._as_batch(entries["edges"]) if "edges" in entries else predicted
        classes = {
            name: value
            for name, value in self.classes.items()
            if name not in self.optional_classes or (truth == value).any()
        }
        values, size = list(classes.values()), "area_mm2" if self.spatial_dims == 2 else "volume_ml"
        tables = {
            "{}_" + name: metric(values)(borders if name.endswith("_mm") else predicted, truth, spacing_mm=spacing)
            for name, metric in _SCORES.items()
        }
        tables["{}_" + size] = RegionSize(values)(predicted, spacing_mm=spacing)
        tables[REFERENCE + "{}_" + size] = RegionSize(values)(truth, spacing_mm=spacing)
        rows = []
        for frame in (frame for frame in range(len(truth)) if truth[frame].any()):
            row = _description(case) | {"frame": frame}
            if self.outline is not None:
                row["outlines"] = [self.outline(maps[frame, 0].numpy(), spacing) for maps in (predicted, truth)]
            row |= {name: float(scores[frame]) for name, scores in entries.get("further_scores", {}).items()}
            for index, name in enumerate(classes):
                row |= {template.format(name): float(table[frame][index]) for template, table in tables.items()}
            rows.append(row)
        return rows

    def unscorable(self, case: Case, reason: str) -> Row:
        """Give the row of a case whose annotation cannot be used. It has no scores, since the model did not fail."""
        return _description(case) | {"status": "unscorable", "reasons": f"label map: {reason}"}

    def _spacing(self, reference: MetaTensor) -> np.ndarray:
        if self.spatial_dims == 3:  # the forests have taken the volume's affine for millimetres already
            return np.linalg.norm(affine_of(reference)[:3, :3], axis=0)
        spacing = spacing_mm_of(reference)
        return np.full(2, np.nan) if spacing is None else spacing

    def _as_batch(self, label_map: Any) -> torch.Tensor:
        values = as_array(label_map)
        return torch.from_numpy(values.reshape(*values.shape[: 1 + self.spatial_dims], -1)).movedim(-1, 0)


def _description(case: Case) -> Row:
    status, reasons = status_of(case)
    row = {"case": case["name"]} | {key: case.get(key) for key in ("patient", *GROUPS)}
    quality = case.get("findings", Findings()).measures.get("quality")
    return row | {"status": status, "reasons": "; ".join(reasons), "quality": quality}
