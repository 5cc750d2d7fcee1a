"""Fitting the shape model, as a transform after any network."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor
from monai.transforms import Transform
from scipy import special

from mce_monai.errors import InputError
from mce_monai.imaging.warp import affine
from mce_monai.networks.myocardium import ShapePrior
from mce_monai.pipeline.maps import Weights, model_for
from mce_monai.pipeline.models import fit_settings_of
from mce_monai.shape.boxes import box_matrix
from mce_monai.shape.contours import (
    FitQuality,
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
    is_calibrated,
    is_placed,
    pixel_matrices,
    plane_to_world,
    points_like,
    with_meta,
)
from mce_monai.transforms.base import Data, DictionaryForm
from mce_monai.transforms.entries import optional_array


class FitShape(Transform):
    """Fits the shape model to class maps (Li et al., equations 3 and 4), from a forest or from any other network.

    It takes probabilities or logits, (C, X, Y) or (C, X, Y, T), with the channels (wall,), (background, wall), or
    (background, cavity, wall) and any more, which are ignored. It gives (T, 76, 2) landmarks whose outline never
    crosses itself.

    A call's `box` is the one that the maps were cropped to, and the landmarks then count in the pixels of the picture
    that it was found in. Without it, the maps are searched for the ventricle, and the landmarks count in their pixels.
    A plain tensor, which does not know its place, is taken to cover the call's `image`. Frames that a call marks as
    `skipped`, such as a flash, pull on no neighbour and get interpolated landmarks.

    Args:
        prior: the shape model; or a whole model, whose own settings then hold, and a call's `modality` chooses in it.
        alpha: the weight of the shape prior, on the paper's scale (1000).
        limit: the bound on each mode, in standard deviations (s; 3).
        temporal_weight: how firmly frames are tied together (300); 0 fits each by itself.
        temporal: `clip` for a model of the whole clip, the default, or `paper` for equation 4, whose beta is that
            weight.
    """

    def __init__(
        self,
        prior: ShapePrior | Weights,
        alpha: float | None = None,
        limit: float | None = None,
        temporal_weight: float | None = None,
        temporal: Temporal | None = None,
    ) -> None:
        given: dict[str, Any] = {
            "alpha": alpha,
            "limit": limit,
            "temporal_weight": temporal_weight,
            "temporal": temporal,
        }
        self.prior, self.settings = prior, fit_settings_of(None if isinstance(prior, ShapePrior) else prior, **given)

    def fit(
        self,
        probabilities: NdarrayOrTensor,
        skipped: NdarrayOrTensor | None = None,
        box: NdarrayOrTensor | None = None,
        image: NdarrayOrTensor | None = None,
        magnification: NdarrayOrTensor | None = None,
        pass_agreement: NdarrayOrTensor | float = 1.0,
        modality: str | None = None,
    ) -> tuple[MetaTensor, FitQuality]:
        """Give the landmarks, and the signs of how well they fit that `AssessFit` takes."""
        prior = self.prior if isinstance(self.prior, ShapePrior) else model_for(self.prior, modality).shape_prior
        maps = _as_probabilities(frames_of(probabilities))
        class_maps = maps if maps.shape[1] == 1 else maps[:, 1:3]
        picture = box if isinstance(box, MetaTensor) else probabilities
        if image is not None and not is_placed(probabilities):
            probabilities, picture = _over(probabilities, image), box if isinstance(box, MetaTensor) else image
        to_picture = pixel_matrices(frame_affines(probabilities), affine_of(picture))
        to_picture, crops = np.broadcast_to(to_picture, (len(maps), 3, 3)), None
        if box is not None:
            crops = upright_crops(class_maps, to_picture, box_matrix(as_array(box), aspect=aspect_of(picture)))
        landmarks, quality = fit_contours(
            prior.model,
            crops or crops_round_ventricle(class_maps, to_picture, prior.model, aspect=aspect_of(probabilities)),
            self.settings,
            aspect=aspect_of(picture),
            times_s=frame_times_of(probabilities, len(maps)),
            skipped=optional_array(skipped),
            pieces=optional_array(magnification),
            pass_agreement=as_array(pass_agreement),
        )
        return points_like(landmarks, picture), quality

    def __call__(
        self,
        probabilities: NdarrayOrTensor,
        skipped: NdarrayOrTensor | None = None,
        box: NdarrayOrTensor | None = None,
        image: NdarrayOrTensor | None = None,
    ) -> MetaTensor:
        return self.fit(probabilities, skipped, box, image)[0]


def _as_probabilities(maps: np.ndarray) -> np.ndarray:
    if not np.isfinite(maps).all():
        raise InputError("the shape fit takes finite probabilities or logits")
    if 0 <= maps.min() <= maps.max() <= 1.01:
        return maps
    return special.expit(maps) if maps.shape[1] == 1 else special.softmax(maps, axis=1)


def _over(maps: NdarrayOrTensor, image: NdarrayOrTensor) -> MetaTensor:
    """The maps with the affine that lays them, whatever their size, over the whole of `image`."""
    step = np.divide(image.shape[1:3], maps.shape[1:3])
    to_world = affine_of(image) @ plane_to_world(affine(shift=(step - 1) / 2, scale=step))
    return with_meta(as_array(maps), image, affine=torch.tensor(to_world), calibrated=is_calibrated(image))


class FitShaped(DictionaryForm):
    """The dictionary form of `FitShape`. The signs of how well the landmarks fit go to `fit_key`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        *,
        prior: ShapePrior | Weights,
        alpha: float | None = None,
        limit: float | None = None,
        temporal_weight: float | None = None,
        temporal: Temporal | None = None,
        skipped_key: Hashable | None = "skipped",
        box_key: Hashable | None = "box",
        fit_key: Hashable = "fit",
        image_key: Hashable | None = "image",
        magnification_key: Hashable | None = "magnification",
        pass_agreement_key: Hashable | None = "pass_agreement",
        modality_key: Hashable | None = "modality",
    ) -> None:
        optional = {
            "skipped": skipped_key,
            "box": box_key,
            "image": image_key,
            "magnification": magnification_key,
            "pass_agreement": pass_agreement_key,
            "modality": modality_key,
        }
        transform = FitShape(prior, alpha, limit, temporal_weight, temporal)
        super().__init__(transform, keys, new_keys, allow_missing_keys, optional=optional)
        self.fit_key = fit_key

    def apply(self, data: Data, key: Hashable, new_key: Hashable, arguments: dict[str, Any]) -> Data:
        return dict(zip((new_key, self.fit_key), self.transform.fit(data[key], **arguments), strict=True))
