"""Areas of the cavity and the wall, and how smooth their curves are."""

import numpy as np

from mce_monai.imaging.polygons import signed_area
from mce_monai.shape.landmarks import ENDOCARDIUM


def cavity_area(landmarks: np.ndarray) -> np.ndarray:
    """Of (..., 76, 2) landmarks, in the square of their unit."""
    return np.abs(signed_area(landmarks[..., ENDOCARDIUM, :]))


def wall_area(landmarks: np.ndarray) -> np.ndarray:
    return np.abs(signed_area(landmarks))


def jitter(curve: np.ndarray) -> float:
    """How far a value lies from the mean of its two neighbours, on average, once the curve is scaled to 0-1."""
    swing = np.ptp(curve)
    return float(np.abs(np.diff(curve, 2)).mean() / 2 / swing) if len(curve) > 2 and swing > 0 else float("nan")
