"""Fitting the shape model, as a transform after any network."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor
from monai.transforms import Transform

from mce_monai.errors import InputError
from mce_monai.networks.myocardium import ShapePrior
from mce_monai.shape.boxes import box_matrix
from mce_monai.shape.contours import (
    FitQuality,
    FitSettings,
    Temporal,
    crops_round_ventricle,
    fit_contours,
    upright_crops,
)
from mce_monai.tensors import (
    affine_of,
    as_array,
    aspect_of,
    frame_affines,
    frame_times_of,
    frames_of,
    pixel_matrices,
    points_like,
)
from mce_monai.transforms.base import Data, DictionaryForm


class FitShape(Transform):
    """Fits the shape model to probabilities (Li et al., equations 3 and 4), from a forest or from any other network.

    It takes (C, X, Y) or (C, X, Y, T) with the channels (wall,), (background, wall), or (background, cavity, wall) and
    any more, which are ignored. It gives (T, 76, 2) landmarks whose outline never crosses itself.

    A call's `box` is the one that the maps were cropped to, and the landmarks then count in the pixels of the picture
    that it was found in. Without it, the maps are searched for the ventricle, and the landmarks count in their pixels.
    Frames that a call marks as `skipped`, such as a flash, pull on no neighbour and get interpolated landmarks.

    Args:
        prior: the shape model.
        alpha: the weight of the shape prior, on the paper's scale.
        limit: the bound on each mode, in standard deviations (s).
        temporal_weight: how firmly frames are tied together; 0 fits each by itself.
        temporal: `clip` for a model of the whole clip, or `paper` for equation 4, whose beta is that weight.
    """

    def __init__(
        self,
        prior: ShapePrior,
        alpha: float = 1000.0,
        limit: float = 3.0,
        temporal_weight: float = 300.0,
        temporal: Temporal = "clip",
    ) -> None:
        self.prior, self.settings = prior, FitSettings(alpha, limit, temporal_weight, temporal)

    def fit(
        self, probabilities: NdarrayOrTensor, skipped: NdarrayOrTensor | None = None, box: NdarrayOrTensor | None = None
    ) -> tuple[MetaTensor, FitQuality]:
        """Give the landmarks, and the signs of how well they fit that `AssessFit` takes."""
        maps, model = frames_of(probabilities), self.prior.model
        if not 0 <= maps.min() <= maps.max() <= 1.01:
            raise InputError("the shape fit takes probabilities from 0 to 1; apply softmax first")
        class_maps = maps if maps.shape[1] == 1 else maps[:, 1:3]
        picture = box if isinstance(box, MetaTensor) else probabilities
        to_picture = pixel_matrices(frame_affines(probabilities), affine_of(picture))
        to_picture, crops = np.broadcast_to(to_picture, (len(maps), 3, 3)), None
        if box is not None:
            crops = upright_crops(class_maps, to_picture, box_matrix(as_array(box), aspect=aspect_of(picture)))
        landmarks, quality = fit_contours(
            model,
            crops or crops_round_ventricle(class_maps, to_picture, model, aspect=aspect_of(probabilities)),
            self.settings,
            aspect=aspect_of(picture),
            times_s=frame_times_of(probabilities, len(maps)),
            skipped=None if skipped is None else as_array(skipped),
        )
        return points_like(landmarks, picture), quality

    def __call__(
        self, probabilities: NdarrayOrTensor, skipped: NdarrayOrTensor | None = None, box: NdarrayOrTensor | None = None
    ) -> MetaTensor:
        return self.fit(probabilities, skipped, box)[0]


class FitShaped(DictionaryForm):
    """The dictionary form of `FitShape`. The signs of how well the landmarks fit go to `fit_key`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        *,
        prior: ShapePrior,
        alpha: float = 1000.0,
        limit: float = 3.0,
        temporal_weight: float = 300.0,
        temporal: Temporal = "clip",
        skipped_key: Hashable | None = "skipped",
        box_key: Hashable | None = "box",
        fit_key: Hashable = "fit",
    ) -> None:
        transform = FitShape(prior, alpha, limit, temporal_weight, temporal)
        super().__init__(
            transform, keys, new_keys, allow_missing_keys, optional={"skipped": skipped_key, "box": box_key}
        )
        self.fit_key = fit_key

    def apply(self, data: Data, key: Hashable, new_key: Hashable, arguments: dict[str, Any]) -> Data:
        return dict(zip((new_key, self.fit_key), self.transform.fit(data[key], **arguments), strict=True))
