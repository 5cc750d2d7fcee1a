"""Summaries of an evaluation's rows, one for each frame or volume."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, TypeVar

import numpy as np
from scipy import stats

from mce_monai.clinical.agreement import agreement
from mce_monai.clinical.areas import jitter
from mce_monai.clinical.findings import Row

Item = TypeVar("Item", bound=Mapping[str, Any])

REFERENCE = "reference_"
GROUPS = ("view", "phase")
_SCORES = ("_dice", "_jaccard", "_mm", "_deg")


def grouped(rows: Iterable[Item], key: str) -> dict[Any, list[Item]]:
    """Group the rows that have `key`, by its value."""
    groups = defaultdict(list)
    for row in rows:
        if row.get(key) is not None:
            groups[row[key]].append(row)
    return dict(groups)


def column(rows: Sequence[Row], name: str) -> np.ndarray:
    """Give a column's numbers, with NaN for each row that lacks one."""
    return np.array([row.get(name, np.nan) for row in rows], dtype=float)


def describe(rows: Sequence[Row]) -> dict[str, Any]:
    """Give the mean, spread and range of each score, and each size's agreement with its reference."""
    names = dict.fromkeys(name for row in rows for name in row)
    scores, sizes = [n for n in names if n.endswith(_SCORES)], [n for n in names if REFERENCE + n in names]
    summary: dict[str, Any] = {
        "n": len(rows),
        **{s: sum(row["status"] == s for row in rows) for s in ("failed", "review", "unscorable")},
    }
    for name in scores:
        values = column(rows, name)
        if len(values := values[np.isfinite(values)]):
            summary[name] = {
                "n": len(values),
                "mean": values.mean(),
                "sd": values.std(),
                "min": values.min(),
                "max": values.max(),
            }
    judged = np.array([column(rows, name) for name in ("quality", "wall_dice")])
    judged = judged[:, np.isfinite(judged).all(axis=0)]
    if judged.size and np.ptp(judged, axis=1).all():
        summary["quality_rank_correlation"] = stats.spearmanr(*judged).statistic
    return summary | {name: agreement(column(rows, name), column(rows, REFERENCE + name)) for name in sizes}


def describe_by_group(rows: Sequence[Row]) -> dict[str, Any]:
    """Apply `describe` to all rows, and to those of each view and phase."""
    groups = {key: grouped(rows, key) for key in GROUPS}
    return describe(rows) | {
        f"by_{key}": {value: describe(part) for value, part in parts.items()} for key, parts in groups.items() if parts
    }


def flattened(summary: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Give a summary's numbers under names such as `wall_dice/mean`."""
    for key, value in summary.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}/")
        elif isinstance(value, Real):
            yield prefix + key, float(value)


def curve_smoothness(rows: Sequence[Row], size: str = "cavity_area_mm2") -> dict[str, Any]:
    """Give the mean jitter and swing of the clips' curves of `size`, beside those of the reference masks."""
    clips = [clip for clip in grouped(rows, "case").values() if len(clip) > 2]
    if not clips:
        return {}
    summary: dict[str, Any] = {"clips": len(clips), "of": size}
    for prefix in ("", REFERENCE):
        curves = [column(clip, prefix + size) for clip in clips]
        summary |= {
            f"{prefix}jitter": np.mean([*map(jitter, curves)]),
            f"{prefix}swing": np.mean([*map(np.ptp, curves)]),
        }
    return {"curves": summary}


def lower_is_better(metric: str) -> bool:
    """Say whether a score is a distance, and not an overlap."""
    return metric.endswith("_mm")


def by_patient(rows: Sequence[Row], metric: str) -> dict[str, float]:
    """Give each patient's mean of a score, for the patients that have it."""
    values = {patient: column(own, metric) for patient, own in grouped(rows, "patient").items()}
    return {patient: float(np.nanmean(own)) for patient, own in values.items() if np.isfinite(own).any()}


def paired_change(before: Sequence[Row], after: Sequence[Row], metric: str) -> dict[str, float]:
    """Compare two evaluations of the same patients.

    Returns:
        The number of `patients`, the means `before` and `after`, and their `change` with the `low` and `high` ends of
        its 95% confidence interval (paired t). One patient gives no interval.
    """
    first, second = by_patient(before, metric), by_patient(after, metric)
    pairs = np.array([(first[patient], second[patient]) for patient in first if patient in second])
    changes = pairs[:, 1] - pairs[:, 0]
    margin = stats.t.ppf(0.975, len(pairs) - 1) * stats.sem(changes) if len(pairs) > 1 else np.nan
    means = dict(zip(("before", "after"), pairs.mean(axis=0), strict=True))
    change = changes.mean()
    return {"patients": len(pairs), **means, "change": change, "low": change - margin, "high": change + margin}
