"""Which cells of the wall's strip show muscle, and not blood or pericardium that the contour has let in."""

import numpy as np

from mce_monai.clinical.perfusion.strips import WALL_DEPTHS, mean_where, smooth_along

USUAL_ROWS = (WALL_DEPTHS > 0.15) & (WALL_DEPTHS < 0.81)
"""The rows of the wall's strip that are measured, unless the picture speaks against them."""
_BRIGHTER = 1.45  # than the muscle behind it; the inner wall holds up to a third more blood than the outer
_LIKE_BLOOD = 0.3  # of the blood's power, which no muscle reaches
_STILL_ECHO = 0.1  # of the plateau
_STRAY = 2.2  # times the power that a cell's neighbours suggest for that beat


def muscle_cells(relative: np.ndarray, times_s: np.ndarray) -> np.ndarray:
    """Give the (N, 70, 13) mask of the cells to measure.

    Args:
        relative: the wall's (N, 70, 13) power as a share of the blood's.
        times_s: the points' (N,) times since the flash; negative before it.
    """
    first = np.flatnonzero(times_s >= 0)[:2]
    is_late = (times_s < 0) | (times_s >= np.median(times_s))
    late = smooth_along(mean_where(relative, is_late[:, None, None], axis=0), 1.5)
    early = smooth_along(mean_where(relative[first], np.ones(1), axis=0), 2.5)
    is_usual = USUAL_ROWS & np.isfinite(late)
    is_inner = WALL_DEPTHS <= 0.66
    # Blood spills in from the cavity, so from there the power falls until the muscle is reached.
    behind = np.fmin.accumulate(np.where(is_inner, late, np.nan)[:, ::-1], axis=1)[:, ::-1]
    is_spill = late > _BRIGHTER * behind
    # What is bright at once after the flash is no muscle, on whichever side it lies.
    darkest, plateau = (np.where(is_usual, own, np.inf).min(axis=1, keepdims=True) for own in (early, late))
    is_still = early > _BRIGHTER * darkest + _STILL_ECHO * np.maximum(plateau, 0.02)
    # Beside a saturated cavity the blood's power is too low, and the whole wall would pass for blood.
    like_blood = max(_LIKE_BLOOD, 1.5 * np.median(late[is_usual])) if is_usual.any() else _LIKE_BLOOD
    is_blood = (late - np.minimum(early, plateau) > like_blood) | (late > 2 * like_blood)
    kept = is_usual & ~is_spill & ~is_still & ~is_blood
    # In single beats the contour may stray further.
    ratios = smooth_along(np.where(kept, relative / late, np.nan), 1.5, axis=1)
    typical = np.exp(smooth_along(mean_where(np.log(ratios), kept, axis=2), 5, axis=1))
    return kept & np.isfinite(relative) & ~(ratios > _STRAY * typical[..., None] + 0.1)
