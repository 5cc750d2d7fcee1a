"""How far to trust fitted landmarks, from what the stages already know."""

import numpy as np

from mce_monai.imaging.polygons import outline_normals, signed_area
from mce_monai.imaging.warp import remap
from mce_monai.shape.landmarks import ENDOCARDIUM, EPICARDIUM, cavity_length

_REACH = 0.07  # of the cavity's length, on each side of a border
_PLACES = (np.arange(12) - 5.5) / 6

# A least-squares fit of wall Dice on CAMUS patients held out of training. They have no clips, so `jump` is a choice.
_BEST = 1.11
QUALITY_WEIGHTS = {"misfit": 1.1, "pass_disagreement": 0.4, "prior_distance": 0.006, "uncertainty": 4.0, "jump": 2.0}


def border_uncertainty(probabilities: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """Estimate how far the true border lies from each landmark.

    If the maps are taken at their word, the area between their profile across the border and a sharp step is the mean
    distance of the true border: it grows with blur and with misfit.

    Args:
        probabilities: (T, 2, H, W) maps of the cavity and the wall, or (T, 1, H, W) of the wall alone.
        landmarks: (T, 76, 2) landmarks in the maps' pixels.

    Returns:
        (T, 76, 2) vectors in pixels, along each landmark's normal away from the cavity, and as long as that distance.
    """
    # The wall's own map has a second border close by, so less of it is looked at.
    has_cavity = probabilities.shape[1] == 2
    reach = _REACH * cavity_length(landmarks)[:, None, None] / (1 if has_cavity else 2)
    inner = probabilities[:, 0] if has_cavity else 1 - probabilities[:, 0]
    vectors = np.empty_like(landmarks)
    for indices, inside in ((EPICARDIUM, probabilities.sum(axis=1)), (ENDOCARDIUM, inner)):
        outward = reach * outline_normals(landmarks[:, indices], closed=False)
        x, y = (landmarks[:, indices, axis, None] + _PLACES * outward[..., axis, None] for axis in (0, 1))
        vectors[:, indices] = 2 * outward * np.abs(remap(inside, x, y) - (_PLACES < 0)).mean(axis=2, keepdims=True)
    return vectors


def relative_uncertainty(landmarks: np.ndarray, uncertainty: np.ndarray) -> np.ndarray:
    """Give the (T,) sign `uncertainty` for (T, 76, 2) landmarks and their (T, 76) errors. A thin wall suffers more."""
    return uncertainty.mean(axis=1) * cavity_length(landmarks) / np.abs(signed_area(landmarks))


def quality_score(**signs: np.ndarray) -> np.ndarray:
    """Estimate each frame's wall Dice, from 0 to 1, as a linear function of signs of a poor fit.

    Args:
        **signs: a (T,) array for any of the names in `QUALITY_WEIGHTS`. `misfit` is 1 less `Fit.agreement`.
            `pass_disagreement` is 1 less the agreement of the network's two passes, on the whole sector and then on a
            close view. `prior_distance` is how far the shape lies from the model's mean. `uncertainty` comes from
            `relative_uncertainty`. `jump` is how far the frame's own fit lies from the clip's model, in cavity lengths.
    """
    return np.clip(_BEST - sum(QUALITY_WEIGHTS[name] * values for name, values in signs.items()), 0, 1)
