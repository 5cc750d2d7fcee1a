"""Putting a subject's views, and rest and stress, together.

The rows that go in are those of `perfusion.csv`, each with its clip's `view` and that clip's `reasons` for review.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mce_monai.clinical.checks import reasons_for
from mce_monai.clinical.findings import Row
from mce_monai.clinical.perfusion.segment_flow import NORMALISATION_ERROR, SHAPE_ERROR, Z_95, with_interval
from mce_monai.clinical.segments import SEGMENT_NAMES, TERRITORIES

Rows = Sequence[Mapping[str, Any]]

RESERVE_THRESHOLD = 1.94
"""Below this, a territory's reserve under adenosine told a stenosis of 50% or more (Vogel et al., Heart 95:377)."""
_FLOW_ERROR = float(np.hypot(SHAPE_ERROR, NORMALISATION_ERROR))
# Each measure's name and unit, and the part of its error that all of a subject's clips share.
_MEASURES = (
    ("beta", "_per_s", SHAPE_ERROR),
    ("relative_flow", "_per_s", _FLOW_ERROR),
    ("flow", "_ml_per_min_per_g", _FLOW_ERROR),
)
_RESERVES = {"flow_reserve": _MEASURES[1], "beta_reserve": _MEASURES[0]}
_REPLACED_PROBE_ERROR = 0.09  # the plane and its shadows are never quite the same twice
_ALIKE_WITHIN_CLIP = 0.3  # the correlation of two segments' errors, since they share their beats


class _Estimate(NamedTuple):
    """A logarithm and its standard error."""

    log: float
    error: float


def merge_views(rows: Rows, at_rest: Rows = ()) -> list[Row]:
    """Merge the rows of one stage's clips into one row for each of the 17 segments.

    Views are weighted by their precision. A reserve is formed within each view first, because a view's errors largely
    cancel in it. "No refill" in any view stands, since a mean would hide it: the segment's beta, flows and reserves
    are then 0, without an interval. A segment with `no_refill_at_rest` has no reserve unless that is 0.

    Args:
        rows: those of all clips at rest, or all under stress.
        at_rest: under stress, the rows of the clips at rest. With them there are reserves.

    Returns:
        Rows whose `status` is that of the clips, `not_in_view`, or `review` if a clip or their disagreement asks for
        it.
    """
    merged = []
    for number, name in SEGMENT_NAMES.items():
        seen = [row for row in rows if row["segment"] == number]
        statuses = [row["status"] for row in seen]
        status = next((s for s in ("no_refill", "ok") if s in statuses), statuses[0] if seen else "not_in_view")
        used = [row for row in seen if row["status"] == status]
        figures, doubts = _merged_figures(used if status == "ok" else [])
        if at_rest:
            before = [row for row in at_rest if row["segment"] == number]
            partners = [row for row in before if row["view"] in {own["view"] for own in used}]
            no_refill_at_rest = any(row["status"] == "no_refill" for row in before)
            reserves, more = _reserves([] if no_refill_at_rest else partners, used)
            figures |= reserves | {"no_refill_at_rest": no_refill_at_rest}
            doubts, used = doubts + more, used + partners
            doubts += reasons_for({"has_no_refill_at_rest": no_refill_at_rest})
        if status == "no_refill":
            figures |= {name + unit: 0.0 for name, unit, _ in _figures_in(figures)}
        doubts += [reason for row in used for reason in row.get("reasons", ())]
        flags = [flag for row in used for flag in (row.get("flags") or "").split("; ") if flag]
        head = {"segment": number, "name": name, "territory": TERRITORIES[number]}
        head |= {"status": "review" if status == "ok" and doubts else status, "views": statuses.count("ok")}
        merged.append(head | figures | {"flags": "; ".join(dict.fromkeys(doubts + flags))})
    return merged


def _figures_in(row: Mapping[str, Any]) -> list[tuple[str, str, float]]:
    """The measures of a merged row, and under stress its reserves, each as in `_MEASURES`."""
    return [*_MEASURES, *((name, "", 0.0) for name in _RESERVES if name in row)]


def _estimate(row: Mapping[str, Any], name: str, unit: str = "", shared: float = 0.0) -> _Estimate | None:
    """A row's figure, with its error less a `shared` part; None if it has none."""
    value, high = (row.get(key) or np.nan for key in (f"{name}{unit}", f"{name}_high{unit}"))
    if not np.isfinite(value * high):
        return None
    return _Estimate(np.log(value), np.sqrt(max((np.log(high / value) / Z_95) ** 2 - shared**2, 1e-6)))


def _pooled(estimates: Sequence[_Estimate | None]) -> tuple[_Estimate, float]:
    """The mean by precision, whose error grows if the estimates disagree, and by how many standard errors they do."""
    logs, errors = np.array([one for one in estimates if one is not None]).reshape(-1, 2).T
    if not len(logs):
        return _Estimate(np.nan, np.nan), 0.0
    weights = errors**-2
    mean = np.average(logs, weights=weights)
    excess = np.sqrt((weights * (logs - mean) ** 2).sum() / max(len(logs) - 1, 1))
    return _Estimate(mean, max(excess, 1) / np.sqrt(weights.sum())), float(excess)


def _merged_figures(rows: Rows) -> tuple[Row, list[str]]:
    figures: Row = {}
    disagreement = 0.0
    for name, unit, _ in _MEASURES:
        pooled, differs = _pooled([_estimate(row, name, unit, SHAPE_ERROR) for row in rows])
        figures |= with_interval(name, unit, np.exp(pooled.log), np.hypot(pooled.error, SHAPE_ERROR))
        disagreement = max(disagreement, differs)
    figures["relative_blood_volume"] = figures["relative_flow_per_s"] / figures["beta_per_s"]
    return figures, [*reasons_for({"views_disagreement": disagreement})]


def _reserves(rest: Rows, stress: Rows) -> tuple[Row, list[str]]:
    pairs = [(before, after) for after in stress for before in rest if before["view"] == after["view"]]
    figures: Row = {}
    disagreement = 0.0
    for reserve, measure in _RESERVES.items():
        ratios = [ratio for pair in pairs if (ratio := _ratio(*(_estimate(row, *measure) for row in pair)))]
        pooled, differs = _pooled(ratios)
        figures |= _reserve_with_interval(reserve, pooled.log, ratios)
        disagreement = max(disagreement, differs)
    return figures, [*reasons_for({"reserves_disagreement": disagreement})]


def _reserve_with_interval(name: str, log: float, views: Sequence[_Estimate]) -> Row:
    """A merged reserve, whose interval is stretched to hold each view's own figure.

    Widening both ends by the views' disagreement would let a worse view lift the upper end over the threshold.
    """
    if not views:
        return with_interval(name, "", np.nan, np.nan)
    logs, errors = np.array(views).T
    row = with_interval(name, "", np.exp(log), np.sum(errors**-2) ** -0.5)
    row[f"{name}_low"] = min(row[f"{name}_low"], np.exp(logs.min()))
    row[f"{name}_high"] = max(row[f"{name}_high"], np.exp(logs.max()))
    return row


def _ratio(rest: _Estimate | None, stress: _Estimate | None) -> _Estimate | None:
    if rest is None or stress is None:
        return None
    return _Estimate(stress.log - rest.log, float(np.linalg.norm([rest.error, stress.error, _REPLACED_PROBE_ERROR])))


def artery_summary(segments: Rows) -> list[Row]:
    """Give a row for each coronary artery: the geometric mean of the segments of `merge_views` that it usually feeds.

    Segments count alike, so that a precise normal one cannot outweigh a defect. One with no refill makes the mean 0,
    without an interval. Under stress, a figure is withheld if it would leave out a segment with no refill at rest.
    """
    summary = []
    for artery in dict.fromkeys(TERRITORIES.values()):
        own = [row for row in segments if row["territory"] == artery]
        statuses = [row["status"] for row in own]
        status = next((s for s in ("no_refill", "review", "ok") if s in statuses), "not_analysed")
        occluded_at_rest = [row for row in own if row.get("no_refill_at_rest")]
        if status == "ok" and occluded_at_rest:
            status = "review"
        row: Row = {"territory": artery, "status": status, "segments": statuses.count("ok") + statuses.count("review")}
        row["no_refill"] = statuses.count("no_refill")
        for name, unit, shared in _figures_in(own[0]):
            if status == "no_refill":
                row |= with_interval(name, unit, 0.0, np.nan)
            elif any(_estimate(segment, name, unit) is None for segment in occluded_at_rest):
                row |= with_interval(name, unit, np.nan, np.nan)
            else:
                row |= _geometric_mean(own, name, unit, shared)
        summary.append(row)
    return summary


def _geometric_mean(segments: Rows, name: str, unit: str, shared: float) -> Row:
    found = [one for segment in segments if (one := _estimate(segment, name, unit, shared)) is not None]
    logs, errors = np.array(found or [_Estimate(np.nan, np.nan)]).T
    variance = np.interp(_ALIKE_WITHIN_CLIP, [0, 1], [np.mean(errors**2) / len(errors), errors.mean() ** 2])
    return with_interval(name, unit, np.exp(logs.mean()), np.sqrt(variance + shared**2))
