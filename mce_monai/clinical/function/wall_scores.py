"""Wall-motion classes and their score index. The limits are our own, and were not compared with readers' scores."""

from collections.abc import Sequence

import numpy as np

SCORES = {"normal": 1, "hypokinetic": 2, "akinetic": 3, "dyskinetic": 4}

_STRAIN_LIMITS_PERCENT = (-11.0, -4.0, 2.0)
_BORDER_LIMITS = (0.45, 0.25, -0.15)
_USUAL_INWARD_PERCENT, _USUAL_THICKENING_PERCENT = 6.0, 30.0


def classes_by_strain(strains_percent: np.ndarray) -> list[str | None]:
    """Give the class of each end-systolic strain; None for NaN.

    Example:
        >>> classes_by_strain(np.array([-18, -8, 0, 5, np.nan]))
        ['normal', 'hypokinetic', 'akinetic', 'dyskinetic', None]
    """
    return _classes(strains_percent, _STRAIN_LIMITS_PERCENT)


def border_contraction(inward_percent: np.ndarray, thickening_percent: np.ndarray) -> np.ndarray:
    """Give each segment's contraction as a share of the usual one: the better of its inward motion and thickening.

    A heart that swings hides the one, and an unseen epicardium the other.
    """
    return np.maximum(inward_percent / _USUAL_INWARD_PERCENT, thickening_percent / _USUAL_THICKENING_PERCENT)


def classes_by_borders(contractions: np.ndarray) -> list[str | None]:
    """Give the class of each `border_contraction`; None for NaN."""
    return _classes(contractions, _BORDER_LIMITS)


def score_index(classes: Sequence[str | None]) -> float:
    """Give the mean score of the segments that have a class, from one view or several; NaN if over a third lack one.

    Example:
        >>> score_index(["normal", "akinetic", None])
        2.0
    """
    scores = [SCORES[name] for name in classes if name is not None]
    return float(np.mean(scores)) if scores and 3 * len(scores) >= 2 * len(classes) else float("nan")


def _classes(values: np.ndarray, limits: tuple[float, ...]) -> list[str | None]:
    names = list(SCORES)
    return [names[np.digitize(value, limits)] if np.isfinite(value) else None for value in values]
