"""From probability maps to each frame's contour in the picture, with the signs of how well it fits."""

from dataclasses import dataclass
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from mce_monai.compiled import chunks, thread_map
from mce_monai.errors import InputError
from mce_monai.imaging.warp import move_points
from mce_monai.shape.after_flash import carried_over_flashes
from mce_monai.shape.boxes import box_from_map, box_in_crop
from mce_monai.shape.clip_model import LEAST_TRUST, bridged, misfits, smooth_clip
from mce_monai.shape.crops import crop_to_picture, warp_channels
from mce_monai.shape.descent import POSE_COUNT
from mce_monai.shape.fit import ShapeFitter
from mce_monai.shape.landmarks import MIRRORED
from mce_monai.shape.model import ShapeModel
from mce_monai.shape.quality import border_uncertainty, quality_score, relative_uncertainty
from mce_monai.shape.sequence import fit_sequence

Temporal = Literal["clip", "paper"]

CROP_SIZE, CROP_MARGIN = (96, 128), 0.2
_USUAL_TEMPORAL_WEIGHT = 300.0
_UNTRUSTED_QUALITY, _TRUSTED_QUALITY = 0.55, 0.85


@dataclass(frozen=True)
class FitSettings:
    """The weights of equations 3 and 4 of Li et al."""

    alpha: float = 1000.0
    """The weight of the shape prior, on the paper's scale."""
    limit: float = 3.0
    """The bound on each mode, in standard deviations (s)."""
    temporal_weight: float = 300.0
    """How firmly frames are tied together, which under `paper` is beta; 0 fits each frame by itself."""
    temporal: Temporal = "clip"
    """`clip` for the model of `smooth_clip`, or `paper` for equation 4 and the paper's pattern search."""

    def __post_init__(self) -> None:
        if self.temporal not in ("clip", "paper"):
            raise InputError("temporal must be clip or paper")
        if not all(
            isinstance(weight, int | float) and weight >= 0 for weight in (self.alpha, self.limit, self.temporal_weight)
        ):
            raise InputError("alpha, limit and temporal_weight must be numbers that are not negative")


@dataclass(frozen=True)
class FitQuality:
    """The signs of how far T fitted contours can be trusted."""

    agreement: np.ndarray
    """(T,) soft Dice of the contour's regions and the probability maps."""
    prior_distance: np.ndarray
    """(T,) distance from the mean shape, in standard deviations."""
    jump: np.ndarray
    """(T,) distance of the frame's own fit from the clip's model, in cavity lengths."""
    uncertainty_px: np.ndarray
    """(T, 76) expected error of each landmark, in pixel widths."""
    traced: np.ndarray
    """(T,) whether a person's tracing has replaced the frame's contour."""


class Crops(NamedTuple):
    """Probability maps in which the ventricle's box stands upright, at the same place in every frame."""

    class_maps: np.ndarray
    """(T, 2, h, w) probabilities of cavity and wall, or (T, 1, h, w) of the wall alone."""
    box_to_map: np.ndarray
    """The 3 x 3 matrix from box coordinates to the maps' pixels."""
    map_to_picture: np.ndarray
    """(T, 3, 3) matrices from the maps' pixels to the picture's."""


def upright_crops(class_maps: np.ndarray, map_to_picture: np.ndarray, box_to_picture: np.ndarray) -> Crops | None:
    """Give (T, C, h, w) maps as `Crops` if they were cut to the boxes of the (T, 3, 3) `box_to_picture`; else None."""
    box_to_maps = np.round(np.linalg.solve(map_to_picture, box_to_picture), 9)
    first = box_to_maps[0]
    is_upright = first[0, 1] == first[1, 0] == 0 and min(first[0, 0], first[1, 1]) > 0
    return Crops(class_maps, first, map_to_picture) if is_upright and np.allclose(box_to_maps, first) else None


def crops_round_ventricle(
    class_maps: np.ndarray, map_to_picture: np.ndarray, model: ShapeModel, *, aspect: float = 1.0
) -> Crops:
    """Search (T, C, H, W) maps, whose pixels have the given `aspect`, for the ventricle's box, and cut it out."""
    boxes = np.stack([box_from_map(frame, model.mean, aspect=aspect) for frame in class_maps])
    crop_to_map = crop_to_picture(boxes, CROP_SIZE, CROP_MARGIN, aspect=aspect)
    cropped = warp_channels(class_maps.astype(np.float32, copy=False), crop_to_map, CROP_SIZE)
    return Crops(cropped, box_in_crop(CROP_SIZE, CROP_MARGIN), map_to_picture @ crop_to_map)


def fit_contours(
    model: ShapeModel,
    crops: Crops,
    settings: FitSettings,
    *,
    aspect: float = 1.0,
    times_s: np.ndarray | None = None,
    skipped: np.ndarray | None = None,
    pieces: np.ndarray | None = None,
    pass_agreement: np.ndarray | float = 1.0,
) -> tuple[np.ndarray, FitQuality]:
    """Fit the shape model to every frame.

    Args:
        model: the shape model.
        crops: the probability maps.
        settings: the weights of the fit's terms.
        aspect: the height of the picture's pixels over their width.
        times_s: when each frame was taken, if that is known.
        skipped: marks frames, such as those of a flash, that pull on no neighbour and get interpolated contours.
        pieces: as for `smooth_clip`.
        pass_agreement: how well the box network's two passes agree in each frame, which adds to its trust.

    Returns:
        (T, 76, 2) landmarks in the picture's pixels, and their quality.
    """
    count, square_pixels = len(crops.class_maps), np.array([1, aspect])
    skipped = np.zeros(count, bool) if skipped is None else skipped
    parts = chunks(count, most=64)
    fitter = ShapeFitter(
        model, crops.box_to_map, alpha=settings.alpha, limit=settings.limit, pattern_search=settings.temporal == "paper"
    )
    if settings.temporal == "paper" and settings.temporal_weight > 0:
        fits = fit_sequence(fitter, crops.class_maps, settings.temporal_weight, skipped)
    else:
        fits = [*chain(*thread_map(lambda part: [*map(fitter.fit, crops.class_maps[part])], parts))]
    in_maps = np.stack([fit.landmarks for fit in fits])
    landmarks = move_points(in_maps, crops.map_to_picture)
    errors = np.concatenate(thread_map(lambda part: border_uncertainty(crops.class_maps[part], in_maps[part]), parts))
    uncertainty = np.linalg.norm(errors @ crops.map_to_picture[:, :2, :2].swapaxes(1, 2) * square_pixels, axis=2)
    if np.linalg.det(crops.map_to_picture[0]) < 0:  # landmarks run from the picture's left, also on a mirrored display
        landmarks, uncertainty = landmarks[:, MIRRORED], uncertainty[:, MIRRORED]
    agreement = np.array([fit.agreement for fit in fits])
    prior_distance = np.linalg.norm([fit.parameters[:-POSE_COUNT] for fit in fits], axis=1)
    own = landmarks * square_pixels
    quality = quality_score(
        misfit=1 - agreement,
        pass_disagreement=1 - np.asarray(pass_agreement),
        prior_distance=prior_distance,
        uncertainty=relative_uncertainty(own, uncertainty),
    )
    stiffness = settings.temporal_weight / _USUAL_TEMPORAL_WEIGHT if settings.temporal == "clip" else 0
    trust = np.interp(quality, [_UNTRUSTED_QUALITY, _TRUSTED_QUALITY], [0, 1]) ** 2
    # Without the clip's model, or in a clip that is poor throughout, no frame is replaced by its neighbours.
    is_replaced = skipped | ((trust == 0) & (stiffness > 0) & (np.percentile(trust, 75) > 0) & (count > 4))
    smooth = smooth_clip(own, np.maximum(trust, LEAST_TRUST) * ~is_replaced, times_s, pieces, stiffness)
    smooth = carried_over_flashes(smooth, skipped, times_s) if stiffness > 0 else smooth
    signs = (bridged(values, skipped) for values in (agreement, prior_distance, misfits(own, smooth), uncertainty))
    agreement, prior_distance, jump, uncertainty = signs
    return smooth / square_pixels, FitQuality(agreement, prior_distance, jump, uncertainty, np.zeros(count, bool))
