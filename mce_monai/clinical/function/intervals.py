"""95% intervals for volumes and ejection fraction: where a tracer's value for the same beats would lie.

An error has two parts. The contour's part grows with its uncertainty, and does not average out, since a model errs
alike in every beat. The beats' part is the standard error of their mean.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import stats

from mce_monai.clinical.measures import MEASURES

_INTERVALS = {name: measure.interval for name, measure in MEASURES.items() if measure.interval is not None}
SINGLE_PLANE = {name: own.one_view for name, own in _INTERVALS.items() if own.one_view is not None}
BIPLANE_SHARE = {name: own.biplane_share for name, own in _INTERVALS.items() if own.biplane_share is not None}
OVER_VIEWS = {name: own.over_views for name, own in _INTERVALS.items() if own.over_views is not None}
IN_3D = {name: own.in_3d for name, own in _INTERVALS.items() if own.in_3d is not None}
INDICES = tuple(SINGLE_PLANE)
USUAL_UNCERTAINTY = 0.023
"""The median of the endocardium's uncertainty, in cavity lengths."""
_FIXED_SHARE = 0.5  # of the variance; tracers disagree about a sharp border too


def contour_factor(uncertainty: float) -> float:
    """Give how much wider than usual an interval is for the endocardium's `uncertainty`, in cavity lengths."""
    return float(np.sqrt(_FIXED_SHARE + (1 - _FIXED_SHARE) * (uncertainty / USUAL_UNCERTAINTY) ** 2))


def half_widths(beats: Sequence[Mapping[str, float]], uncertainty: float) -> dict[str, float]:
    """Give the half-width of each of `INDICES` for one view, from its used beats and the contours' uncertainty."""
    widths = {}
    for name in INDICES:
        values = np.array([beat[name] for beat in beats])
        values = values if name == "ef_percent" else np.log(values)
        # Two or three beats say little about their own spread, and Student's factor for so few would swamp the rest.
        of_beats = stats.t.ppf(0.975, max(len(values) - 1, 4)) * stats.sem(values) if len(values) > 1 else 0.0
        widths[name] = float(np.hypot(SINGLE_PLANE[name] * contour_factor(uncertainty), of_beats))
    return widths


def biplane_half_widths(first: Mapping[str, float], second: Mapping[str, float]) -> dict[str, float]:
    """Combine the `half_widths` of two views, whose errors partly cancel."""
    return {name: BIPLANE_SHARE[name] * (first[name] + second[name]) / 2 for name in INDICES}


def ends_of(name: str) -> tuple[str, str]:
    """Give the names of the two ends of a measure's interval.

    Example:
        >>> ends_of("biplane_ef_percent")
        ('biplane_ef_low_percent', 'biplane_ef_high_percent')
    """
    quantity, _, unit = name.rpartition("_")
    return f"{quantity}_low_{unit}", f"{quantity}_high_{unit}"


def with_intervals(measures: Mapping[str, float], widths: Mapping[str, float] | None) -> dict[str, float]:
    """Give the measures with, after each that has one of the `widths`, its ends under names such as `ef_low_percent`.

    Example:
        >>> with_intervals({"ef_percent": 55.0}, {"ef_percent": 10.0})
        {'ef_percent': 55.0, 'ef_low_percent': 45.0, 'ef_high_percent': 65.0}
    """
    result = {}
    for name, value in measures.items():
        result[name] = value
        if (width := (widths or {}).get(name)) is not None:
            ends = value + np.array([-width, width]) if name.endswith("_percent") else value * np.exp([-width, width])
            ends = np.clip(ends, min(value, 0.0), 100.0) if name == "ef_percent" else ends
            result |= dict(zip(ends_of(name), ends.tolist(), strict=True))
    return result
