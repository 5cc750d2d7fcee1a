"""The second stage: the box network finds the ventricle, and the forest classifies its pixels (Li et al., III-A, B)."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mce_monai.clinical.findings import Findings
from mce_monai.clinical.perfusion.flash import flash_frames
from mce_monai.imaging.zoom import magnifications
from mce_monai.networks.myocardium import ModalityModels, MyocardiumModel
from mce_monai.scans import Scan
from mce_monai.shape.contours import Crops
from mce_monai.shape.detection import Detection, displayed_boxes

Weights = MyocardiumModel | ModalityModels
"""One 2D model, or one for each modality."""


@dataclass(frozen=True)
class Search:
    """Where our box network has found the ventricle in T frames."""

    detection: Detection
    flash: np.ndarray
    """(T,) whether each frame belongs to a flash."""
    magnification: np.ndarray
    """(T,) each frame's scale against the first, which a change of depth or zoom alters."""
    modality: str | None
    """Which of a `ModalityModels` ran; None for a single model."""
    is_modality_given: bool = False


class OtherMaps(NamedTuple):
    """Another model's output, cut to the ventricle. It is stored with the result, which can be corrected without it."""

    levels: np.ndarray
    """The (T, 2, h, w) 8-bit probabilities of cavity and wall, or (T, 1, h, w) of the wall alone."""
    boxes: np.ndarray
    """The (T, 5) boxes in the picture that they were cut to."""
    has_our_wall: bool = False
    """Whether the model gave only the cavity, so that the wall round it is our network's."""


@dataclass(frozen=True)
class Maps:
    """The probabilities that the shape model is fitted to, and whose they are."""

    crops: Crops
    boxes: np.ndarray
    """The (T, 5) boxes that they were cut to."""
    pass_agreement: np.ndarray
    """(T,) the soft Dice of the box network's two passes; 1 for another model's maps."""
    model: dict[str, Any]
    """What a result says about the model that made them."""
    findings: Findings = field(default_factory=Findings)
    other: OtherMaps | None = None


def model_for(weights: Weights, modality: str | None) -> MyocardiumModel:
    """Give the model that runs for a search's `modality`."""
    return weights if isinstance(weights, MyocardiumModel) else weights[modality or "bmode"]


def find_ventricle(
    scan: Scan, weights: Weights, modality: str = "auto", box: Sequence[float] | np.ndarray | None = None
) -> Search:
    """Find each frame's box with the box network.

    Args:
        scan: the picture or clip, with its sector isolated.
        weights: our model.
        modality: which of a `ModalityModels` to use: `bmode`, `contrast`, or `auto` to decide by the picture.
        box: one (x, y, width, height, angle), or one for each frame, in place of the network's.
    """
    frames, geometry = scan.frames, scan.geometry
    flash = flash_frames(frames)
    chosen, first_pass = None if isinstance(weights, MyocardiumModel) else modality, None
    if isinstance(weights, ModalityModels) and modality == "auto":
        if len(frames) == 1:  # choosing takes the whole of its first pass, which need not be repeated
            chosen, first_pass = weights.surer_pass(frames, geometry)
        else:
            chosen = weights.choose(frames, geometry, skipped=flash)
    zoom = magnifications(frames, flash)
    given = None if box is None else displayed_boxes(np.asarray(box, float), geometry, len(frames))
    model = model_for(weights, chosen)
    detection = model.detect(frames, geometry, given, flash, zoom, scan.calibration.times_s, first_pass)
    return Search(detection, flash, zoom, chosen, is_modality_given=modality != "auto")


def forest_maps(scan: Scan, search: Search, weights: Weights, tree_depth: int | None = None) -> Maps:
    """Classify the pixels in each box with the forest, whose trees stop at `tree_depth` if that is given."""
    model, findings = model_for(weights, search.modality), modality_findings(search)
    _, crops = model.classify(scan.frames, search.detection, scan.calibration.aspect, tree_depth)
    if search.modality is not None:
        findings.notes.append(f"the {search.modality} weights were trained on: {model.trained_on.get('data')}")
    described = weights.describe() | {"trained_on": model.trained_on}
    return Maps(crops, search.detection.boxes, search.detection.agreement, described, findings)


def modality_findings(search: Search) -> Findings:
    """Record which of the shipped weights ran, and who chose them."""
    if search.modality is None:
        return Findings()
    chosen_by = "user" if search.is_modality_given else "auto"
    return Findings({"modality": search.modality}, details={"modality_chosen_by": chosen_by})
