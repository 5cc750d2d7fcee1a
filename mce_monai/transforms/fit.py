"""Shape fitting as a post-transform."""

import numpy as np
from monai.config import NdarrayOrTensor
from monai.data import MetaTensor
from monai.transforms import Transform

from mce_monai.data.tensors import as_array, aspect_of, frames_of, known, with_meta
from mce_monai.errors import InputError
from mce_monai.networks.myocardium import ShapePrior
from mce_monai.shape.boxes import box_from_map, box_in_crop
from mce_monai.shape.fit import ShapeFitter
from mce_monai.shape.sequence import Temporal, bridged, fit_sequence, link_strengths
from mce_monai.transforms.base import DictionaryForm
from mce_monai.transforms.crop import CropToBox


class FitShape(Transform):
    """Fit the shape model to probabilities (Li et al., equations 3 and 4), from a forest or from any other network.

    The channels are (background, cavity, wall), (background, wall) or (wall,). A map that `CropToBox` did not cut is
    searched for its box first. Returns (T, 76, 2) landmarks in the input's pixels, with each frame's `fit_agreement`,
    from 0 to 1, in the metadata.

    Args:
        prior: the shape model.
        alpha: weight of the shape prior, on the paper's scale.
        limit: bound on each mode, in standard deviations (s).
        temporal_weight: weight of the temporal term (the paper's beta); 0 fits each frame by itself.
        temporal: `neighbours` or `paper`; see `fit_sequence`.
    """

    def __init__(
        self,
        prior: ShapePrior,
        alpha: float = 1000.0,
        limit: float = 3.0,
        temporal_weight: float = 300.0,
        temporal: Temporal = "neighbours",
    ) -> None:
        if temporal not in ("neighbours", "paper"):
            raise InputError("temporal must be neighbours or paper")
        if min(alpha, limit, temporal_weight) < 0:
            raise InputError("alpha, limit and temporal_weight must not be negative")
        self.prior, self.alpha, self.limit = prior, alpha, limit
        self.temporal_weight, self.temporal = temporal_weight, temporal

    def __call__(self, probabilities: NdarrayOrTensor, skipped: NdarrayOrTensor | None = None) -> MetaTensor:
        """Frames marked as `skipped`, such as a flash, pull on no neighbour and get interpolated landmarks."""
        maps = frames_of(probabilities)
        if maps.shape[1] > 3 or not 0 <= maps.min() <= maps.max() <= 1.001:
            raise InputError(
                "the shape fit takes one to three channels of probabilities from 0 to 1; apply softmax first"
            )
        classes = slice(min(maps.shape[1] - 1, 1), None)
        model, crop = self.prior.model, probabilities
        if known(crop, "crop_margin") is None:
            boxes = np.stack([box_from_map(frame[classes], model.mean, aspect=aspect_of(crop)) for frame in maps])
            crop = CropToBox(margin=0.2)(with_meta(as_array(crop).astype(np.float32), crop), boxes)
        assert isinstance(crop, MetaTensor)
        to_crop = box_in_crop((crop.shape[1], crop.shape[2]), float(crop.meta["crop_margin"]))
        landmarks, agreement = fit_sequence(
            ShapeFitter(model, to_crop, alpha=self.alpha, limit=self.limit),
            frames_of(crop)[:, classes],
            as_array(crop.meta["crop_to_input"]),
            temporal_weight=self.temporal_weight,
            links=link_strengths(
                len(maps), known(crop, "frame_times_s"), None if skipped is None else as_array(skipped)
            ),
            temporal=self.temporal,
        )
        if skipped is not None and (unseen := as_array(skipped)).any():
            landmarks, agreement = bridged(landmarks, unseen), bridged(agreement, unseen)
        result = with_meta(landmarks, crop, fit_agreement=agreement)
        result.applied_operations = []
        del result.meta["crop_to_input"], result.meta["crop_margin"]
        return result


class FitShaped(DictionaryForm):
    """Dictionary form of `FitShape`."""

    array_form = FitShape
    call_arguments = ("skipped",)
