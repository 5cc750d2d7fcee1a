"""Areas of the cavity and the wall, and how smooth their curves are."""

import numpy as np

from mce_monai.imaging.polygons import signed_area
from mce_monai.shape.landmarks import ENDOCARDIUM


def cavity_area(landmarks: np.ndarray) -> np.ndarray:
    """Return the (...) areas inside the endocardium of (..., 76, 2) landmarks, in the square of their unit."""
    return np.abs(signed_area(landmarks[..., ENDOCARDIUM, :]))


def wall_area(landmarks: np.ndarray) -> np.ndarray:
    """Return the (...) areas between the two borders of (..., 76, 2) landmarks, in the square of their unit."""
    return np.abs(signed_area(landmarks))


def jitter(curve: np.ndarray) -> float:
    """Return how far a (T,) curve's values lie from the mean of their two neighbours, on average, over its range.

    A straight line gives 0 and a zigzag 1. A flat curve, or one of fewer than three values, gives NaN.
    """
    swing = np.ptp(curve)
    return float(np.abs(np.diff(curve, 2)).mean() / 2 / swing) if len(curve) > 2 and swing > 0 else float("nan")
