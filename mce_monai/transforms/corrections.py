"""Correcting a clip's contours by what a person has traced."""

from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor, PathLike
from monai.data import MetaTensor
from monai.transforms import Transform

from mce_monai.clinical.edits import NO_EDITS, Edits
from mce_monai.pipeline.contours import Contours
from mce_monai.pipeline.corrections import Segmentation, correct, take_in
from mce_monai.tensors import as_array, frames_of, is_calibrated, points_like, points_on
from mce_monai.transforms.base import Data, DictionaryForm
from mce_monai.transforms.entries import contours_of


def _as_loaded(landmarks: MetaTensor) -> MetaTensor:
    """A blank picture on the grid of the file that the landmarks' picture was loaded from."""
    meta = landmarks.meta
    blank = torch.zeros((), dtype=torch.uint8).expand(1, *as_array(meta["spatial_shape"]).tolist())
    affine = meta["original_affine"]
    return MetaTensor(
        blank, torch.as_tensor(affine), {"calibrated": is_calibrated(landmarks), "original_affine": affine}
    )


class ApplySegmentation(Transform):
    """Corrects fitted landmarks by a person's tracings. A traced frame gets its tracing, and all others follow it.

    The tracings are those of a call's `edits`, and those of a label map that was drawn or corrected in a viewer.

    Args:
        path: the label map. It may label any frames, and the cavity alone. It is placed on the grid of the file that
            the landmarks' picture was loaded from.
    """

    def __init__(self, path: PathLike | None = None) -> None:
        self.path = path

    def __call__(
        self, landmarks: MetaTensor, edits: Edits = NO_EDITS, magnification: NdarrayOrTensor | None = None
    ) -> MetaTensor:
        return self.corrected(landmarks, edits, magnification=magnification)[0]

    def corrected(
        self,
        landmarks: MetaTensor,
        edits: Edits = NO_EDITS,
        segmentation: PathLike | np.ndarray | None = None,
        earlier_landmarks: np.ndarray | None = None,
        **contour_entries: Any,
    ) -> tuple[MetaTensor, Edits, Contours | None]:
        """Give the corrected landmarks, the edits with the label map's tracings and, with any tracing, the contours.

        A `segmentation` replaces this transform's own, and the other arguments are a case's entries of the same names.
        """
        labels = self.path if segmentation is None else segmentation
        if labels is None and not edits.tracings:
            return landmarks, edits, None
        grid = _as_loaded(landmarks)
        contours = contours_of(landmarks, grid, **contour_entries)
        if labels is not None:
            given = Segmentation(labels if isinstance(labels, np.ndarray) else Path(labels), earlier_landmarks)
            edits = take_in(given, edits, contours, frames_of(grid).shape[2:])
        if not edits.tracings:
            return landmarks, edits, None
        contours = correct(contours, edits)
        return points_like(points_on(points_like(contours.landmarks, grid), landmarks), landmarks), edits, contours


class ApplySegmentationd(DictionaryForm):
    """The dictionary form of `ApplySegmentation`. A case may name its own label map under `segmentation_key`.

    The tracings are added to the entry `edits_key`, and their frames are marked in `fit_key`. So that a traced ED or ES
    stays one, the entry `beat_curve_key` gets the cavity's areas before the correction, unless most frames were traced.
    """

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        *,
        path: PathLike | None = None,
        segmentation_key: Hashable | None = "segmentation",
        earlier_landmarks_key: Hashable | None = "earlier_landmarks",
        edits_key: Hashable = "edits",
        fit_key: Hashable | None = "fit",
        magnification_key: Hashable | None = "magnification",
        beat_curve_key: Hashable = "beat_curve",
    ) -> None:
        optional = {
            "segmentation": segmentation_key,
            "earlier_landmarks": earlier_landmarks_key,
            "edits": edits_key,
            "fit": fit_key,
            "magnification": magnification_key,
        }
        super().__init__(ApplySegmentation(path), keys, new_keys, allow_missing_keys, optional=optional)
        self.beat_curve_key = beat_curve_key

    def apply(self, data: Data, key: Hashable, new_key: Hashable, arguments: dict[str, Any]) -> Data:
        landmarks, edits, contours = self.transform.corrected(data[key], **arguments)
        if contours is None:
            return {new_key: landmarks}
        added = {
            self.optional["edits"]: edits,
            self.beat_curve_key: contours.beat_curve,
            self.optional["fit"]: contours.fit,
        }
        return {new_key: landmarks} | {name: value for name, value in added.items() if value is not None}
