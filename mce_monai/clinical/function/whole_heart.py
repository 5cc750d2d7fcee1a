"""Measures over all of a stage's views, and sizes for the body's surface."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

from mce_monai.clinical.function.intervals import OVER_VIEWS, ends_of, with_intervals
from mce_monai.clinical.function.wall_scores import score_index_over
from mce_monai.clinical.measures import PER_SURFACE, column_named


def global_strain(views: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """Give the mean tracked strain, the mean contour strain and the score index of several views' measures.

    Each has an interval, and needs two views that have it. Neither strain ever stands in for the other.
    """
    measures: dict[str, float] = {}
    if len(tracked := [view for view in views if "gls_percent" in view]) >= 2:
        # The views share the patient's clutter and the model's habits, so their errors are not taken to cancel.
        for name in ("gls_percent", *ends_of("gls_percent")):
            measures[name.replace("gls", "global_strain")] = float(np.mean([view[name] for view in tracked]))
        measures["global_strain_views"] = len(tracked)
    strains = [view["contour_strain_percent"] for view in views if view.get("contour_strain_percent") is not None]
    if len(strains) >= 2:
        measures |= with_intervals({"global_contour_strain_percent": float(np.mean(strains))}, OVER_VIEWS)
    return measures | score_index_over(views)


def heart_rate(views: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """Give the mean rate over the `beat_lengths_s` of the views' details and, from two beats on, its 95% interval."""
    lengths = np.array([length for view in views for length in view.get("beat_lengths_s", ())])
    if len(lengths) < 2:
        return {"heart_rate_bpm": 60 / lengths[0]} if len(lengths) else {}
    # Each clip's first and last ES are known only to a frame, even if all its beats seem equally long.
    of_frames = np.linalg.norm([view["frame_interval_s"] for view in views if view.get("beat_lengths_s")]) / len(
        lengths
    )
    width = np.hypot(stats.t.ppf(0.975, max(len(lengths) - 1, 4)) * stats.sem(lengths), of_frames) / lengths.mean()
    return with_intervals({"heart_rate_bpm": 60 / lengths.mean()}, {"heart_rate_bpm": float(width)})


def body_surface_m2(height_cm: float, weight_kg: float) -> float:
    """Give the body's surface by Mosteller's formula.

    Example:
        >>> body_surface_m2(180, 80)
        2.0
    """
    return float(np.sqrt(height_cm * weight_kg / 3600))


def indexed(measures: Mapping[str, Any], surface_m2: float) -> dict[str, float]:
    """Give each volume and mass over the body's surface, under its name with `_per_m2` added."""
    sizes = [name for name in measures if (column := column_named(name)) and column.measure.unit in ("mL", "g")]
    return {name + PER_SURFACE: measures[name] / surface_m2 for name in sizes}
