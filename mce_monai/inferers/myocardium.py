"""Running a 2D model's three stages: the box network, the forest and the shape fit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from monai.config import NdarrayOrTensor
from monai.inferers import Inferer

from mce_monai.cases import Case
from mce_monai.clinical.edits import NO_EDITS, Edits
from mce_monai.clinical.findings import Findings
from mce_monai.clinical.function.areas import cavity_area
from mce_monai.clinical.function.atrium import atrium_frames
from mce_monai.clinical.perfusion.flash import flash_frames
from mce_monai.errors import InputError
from mce_monai.imaging.zoom import magnifications
from mce_monai.networks.myocardium import ModalityModels, MyocardiumModel
from mce_monai.shape.atrium import ATRIUM_POINTS
from mce_monai.shape.contours import FitSettings, fit_contours
from mce_monai.shape.detection import Detection, Geometry, checked_box, displayed_boxes
from mce_monai.shape.modality import CAVITY_SIGNS
from mce_monai.tensors import (
    affine_of,
    as_array,
    frame_times_of,
    geometry_of,
    grey_frames_of,
    placed_like,
    plane_to_world,
    points_like,
)


class MyocardiumInferer(Inferer):
    """Finds the contours in a batch of pictures, (B, 1, X, Y), or of clips, (B, 1, X, Y, T).

    The network is a `MyocardiumModel` or a `ModalityModels`. The result is a list with a dictionary for each item,
    which MONAI's `FlattenSubKeysd` can spread into its case: `landmarks`, `fit`, `box`, `pass_agreement`, `maps`,
    `flash`, `magnification`, `model`, `findings` and, if the network finds it, `atrium`. Flash frames get contours that
    are interpolated from their neighbours.

    Args:
        modality: which of a `ModalityModels` to use: `bmode`, `contrast`, or `auto` to decide for each item.
        box: (x, y, width, height, angle) for every frame, in place of the box network's. A call may instead give
            `given_box`, with one for each frame, or `edits` that have one.
        tree_depth: stop every tree at this depth.
        alpha, temporal_weight: as for `FitShape`, in place of the model's own.
    """

    def __init__(
        self,
        modality: str = "auto",
        box: Sequence[float] | None = None,
        tree_depth: int | None = None,
        alpha: float | None = None,
        temporal_weight: float | None = None,
    ) -> None:
        super().__init__()
        if modality not in ("auto", *CAVITY_SIGNS):
            raise InputError("modality must be auto, contrast or bmode")
        if not (tree_depth is None or (isinstance(tree_depth, int) and tree_depth >= 0)):
            raise InputError("tree_depth must be a whole number from 0")
        self.modality, self.tree_depth = modality, tree_depth
        self.box = None if box is None else checked_box(box)
        weights = {"alpha": alpha, "temporal_weight": temporal_weight}
        self.fit_weights: dict[str, Any] = {name: value for name, value in weights.items() if value is not None}
        FitSettings(**self.fit_weights)  # refuses a wrong one before any input is read

    def __call__(
        self,
        inputs: torch.Tensor,
        network: Any,
        *args: Any,
        given_box: NdarrayOrTensor | None = None,
        edits: Edits = NO_EDITS,
        **kwargs: Any,
    ) -> list[Case]:
        if not isinstance(network, MyocardiumModel | ModalityModels):
            raise InputError(f"expected a MyocardiumModel or ModalityModels, not a {type(network).__name__}")
        box = self.box if given_box is None else as_array(given_box)
        box = box if edits.box is None else np.array(edits.box)
        return [self._segment(image, network, box) for image in inputs]

    def _segment(self, image: torch.Tensor, network: MyocardiumModel | ModalityModels, box: np.ndarray | None) -> Case:
        frames, geometry = grey_frames_of(image), geometry_of(image)
        flash, times_s = flash_frames(frames), frame_times_of(image, len(frames))
        model, findings, first_pass = self._chosen_model(network, frames, flash, geometry)
        zoom = magnifications(frames, flash)
        given = None if box is None else displayed_boxes(box, geometry, len(frames))
        detection = model.detect(frames, geometry, given, flash, zoom, times_s, first_pass)
        probabilities, crops = model.classify(frames, detection, geometry.aspect, self.tree_depth)
        landmarks, fit = fit_contours(
            model.shape_prior.model,
            crops,
            replace(model.fit_settings, **self.fit_weights),
            aspect=geometry.aspect,
            times_s=times_s,
            skipped=flash,
            pieces=zoom,
            pass_agreement=detection.agreement,
        )
        found: Case = {
            "landmarks": points_like(landmarks, image),
            "fit": fit,
            "box": points_like(detection.boxes, image),
            "pass_agreement": points_like(detection.agreement, image),
            "maps": placed_like(probabilities, image, affine_of(image) @ plane_to_world(crops.map_to_picture)),
            "flash": points_like(flash, image),
            "model": network.describe() | {"trained_on": model.trained_on},
            "magnification": points_like(zoom, image),
            "findings": findings,
        }
        if model.box_network.gives_atrium:
            chosen = atrium_frames(cavity_area(landmarks), times_s)
            outlines = np.full((len(frames), ATRIUM_POINTS, 2), np.nan)
            outlines[chosen] = model.box_network.find_atria(frames[chosen], detection.boxes[chosen], geometry.aspect)
            found["atrium"] = points_like(outlines, image)
        return found

    def _chosen_model(
        self, network: MyocardiumModel | ModalityModels, frames: np.ndarray, flash: np.ndarray, geometry: Geometry
    ) -> tuple[MyocardiumModel, Findings, Detection | None]:
        """The model, a record of the choice and, where choosing took the whole of its first pass, that pass."""
        if isinstance(network, MyocardiumModel):
            return network, Findings(), None
        is_auto, modality, first_pass = self.modality == "auto", self.modality, None
        if is_auto and len(frames) == 1:
            modality, first_pass = network.surer_pass(frames, geometry)
        elif is_auto:
            modality = network.choose(frames, geometry, skipped=flash)
        findings = Findings(
            measures={"modality": modality},
            details={"modality_chosen_by": "auto" if is_auto else "user"},
            notes=[f"the {modality} weights were trained on: {network[modality].trained_on.get('data')}"],
        )
        return network[modality], findings, first_pass
