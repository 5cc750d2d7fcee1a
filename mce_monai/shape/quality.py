"""How far to trust fitted landmarks, from what the stages already know."""

import numpy as np

from mce_monai.imaging.warp import remap
from mce_monai.shape.landmarks import ENDOCARDIUM, EPICARDIUM, LANDMARK_COUNT, cavity_length

_REACH = 0.07  # of the cavity's length, on each side of a border
_PLACES = (np.arange(12) - 5.5) / 6

# A least-squares fit of wall Dice on CAMUS patients held out of training. They have no clips, so `jump` is a choice.
_BEST = 1.09
QUALITY_WEIGHTS = {"misfit": 1.1, "look_disagreement": 0.4, "prior_distance": 0.006, "uncertainty": 4.0, "jump": 4.0}


def border_uncertainty(probabilities: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """(76, 2) vectors along each landmark's normal, as long as the border is expected to be off.

    If the (2, H, W) cavity and wall maps, or the wall's alone, are taken at their word, the area between their profile
    across the border and a sharp step is the mean distance of the true border: it grows with blur and with misfit.
    """
    # The wall's own map has a second border close by, so less of it is looked at.
    reach = _REACH * cavity_length(landmarks) / (1 if len(probabilities) == 2 else 2)
    inner = probabilities[0] if len(probabilities) == 2 else 1 - probabilities[0]
    vectors = np.empty((LANDMARK_COUNT, 2))
    for indices, inside in ((EPICARDIUM, probabilities.sum(axis=0)), (ENDOCARDIUM, inner)):
        tangents = np.gradient(landmarks[indices], axis=0)
        outward = tangents[:, ::-1] * [1, -1] / np.maximum(np.linalg.norm(tangents, axis=1, keepdims=True), 1e-9)
        points = landmarks[indices, None] + reach * _PLACES[:, None] * outward[:, None]
        errors = np.abs(remap(inside, points[..., 0], points[..., 1]) - (_PLACES < 0))
        vectors[indices] = outward * (2 * reach * errors.mean(axis=1, keepdims=True))
    return vectors


def jumps(landmarks: np.ndarray, links: np.ndarray) -> np.ndarray:
    """How far each of (T, 76, 2) outlines lies from the mean of its neighbours, in cavity lengths.

    It counts only as far as `links` tie the frame to both.
    """
    distances = np.zeros(len(landmarks))
    if len(landmarks) > 2:
        away = np.linalg.norm(np.diff(landmarks, 2, axis=0) / 2, axis=2).mean(axis=1)
        distances[1:-1] = away / cavity_length(landmarks[1:-1]) * np.minimum(links[:-1], links[1:])
    return distances


def quality_score(**signs: np.ndarray) -> np.ndarray:
    """An estimate of each frame's wall Dice, from the signs named in `QUALITY_WEIGHTS`."""
    return np.clip(_BEST - sum(QUALITY_WEIGHTS[name] * values for name, values in signs.items()), 0, 1)
