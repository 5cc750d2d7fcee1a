"""What the simulators share."""

import numpy as np

END_SYSTOLE = 0.4  # of the beat


def contraction(phase: float) -> float:
    """0 at end-diastole (phase 0) and 1 at end-systole, with early filling, a pause and an atrial kick."""
    knots, values = [0, END_SYSTOLE, 0.65, 0.85, 1], [0, 1, 0.22, 0.17, 0]
    place = np.interp(phase % 1, knots, np.arange(len(knots)))
    return float(np.interp(np.floor(place) + (1 - np.cos(np.pi * (place % 1))) / 2, np.arange(len(knots)), values))


def soft_inside(distance_mm: np.ndarray, width_mm: float = 1.0) -> np.ndarray:
    """1 well inside a surface (negative distances), 0 well outside."""
    return np.clip(0.5 - distance_mm / (2 * width_mm), 0, 1)
