"""Wall-motion classes and their score index. The limits are our own, and were not compared with readers' scores."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mce_monai.clinical.function.intervals import ends_of

CLASSES = ("normal", "hypokinetic", "akinetic", "dyskinetic")
"""The classes with the scores 1 to 4."""
INDETERMINATE = "indeterminate"
INDEX = "wall_motion_score_index"

_STRAIN_LIMITS_PERCENT = (-11.0, -4.0, 2.0)
_BORDER_LIMITS_PERCENT = (45.0, 25.0, -15.0)
_USUAL_INWARD_PERCENT, _USUAL_THICKENING_PERCENT = 6.0, 30.0
_LEAST_SCORED_SEGMENTS = 4


class Scores(NamedTuple):
    """Each segment's score from 1 to 4, or NaN if it is withheld."""

    likeliest: np.ndarray
    """By the measured value."""
    best: np.ndarray
    """By the healthier end of its interval."""
    worst: np.ndarray
    """By the other end."""


def scores_by_strain(strains_percent: np.ndarray, low: np.ndarray, high: np.ndarray) -> Scores:
    """Score end-systolic strains, and the `low` and `high` ends of their intervals."""
    return Scores(*(_scores(values, _STRAIN_LIMITS_PERCENT) for values in (strains_percent, low, high)))


def border_contraction(inward_percent: np.ndarray, thickening_percent: np.ndarray) -> np.ndarray:
    """Give each segment's contraction in percent of the usual one: the better of its inward motion and thickening.

    A heart that swings hides the one, and an unseen epicardium the other.
    """
    return 100 * np.maximum(inward_percent / _USUAL_INWARD_PERCENT, thickening_percent / _USUAL_THICKENING_PERCENT)


def scores_by_borders(contractions_percent: np.ndarray, low: np.ndarray, high: np.ndarray) -> Scores:
    """Score values of `border_contraction`, and the `low` and `high` ends of their intervals."""
    return Scores(*(_scores(values, _BORDER_LIMITS_PERCENT) for values in (contractions_percent, high, low)))


def classes_of(scores: Scores) -> list[str | None]:
    """Name each segment's likeliest class, unless its interval holds both normal and abnormal motion.

    Example:
        >>> strains = np.array([-18, -8, -1, np.nan])
        >>> classes_of(scores_by_strain(strains, strains - 5, strains + 5))
        ['normal', 'indeterminate', 'akinetic', None]
    """
    classes: list[str | None] = []
    for likeliest, best, worst in zip(*scores, strict=True):
        if np.isnan(likeliest):
            classes.append(None)
        else:
            classes.append(INDETERMINATE if best == 1 and worst > 1 else CLASSES[int(likeliest) - 1])
    return classes


def score_index(scores: Scores) -> dict[str, float]:
    """Give one view's mean score, with the mean best and worst scores as its interval; nothing under four segments."""
    count = int(np.isfinite(scores.likeliest).sum())
    if count < _LEAST_SCORED_SEGMENTS:
        return {}
    names = (INDEX, *ends_of(INDEX))
    return {name: float(np.nanmean(own)) for name, own in zip(names, scores, strict=True)} | {"scored_segments": count}


def score_index_over(views: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """Give the index over the segments of two or three views' measures, with its interval; nothing for fewer."""
    scored = [view for view in views if INDEX in view]
    if len(scored) < 2:
        return {}
    counts = [view["scored_segments"] for view in scored]
    return {
        f"global_{name}": float(np.average([view[name] for view in scored], weights=counts))
        for name in (INDEX, *ends_of(INDEX))
    }


def _scores(values: np.ndarray, limits: tuple[float, ...]) -> np.ndarray:
    return np.where(np.isfinite(values), np.digitize(values, limits) + 1, np.nan)
