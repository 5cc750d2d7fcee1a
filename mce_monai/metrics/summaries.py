"""Summaries of an evaluation's rows, one for each frame or volume."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mce_monai.clinical.agreement import agreement
from mce_monai.clinical.areas import jitter

Row = dict[str, Any]
REFERENCE = "reference_"


def grouped(rows: Iterable[Row], key: str) -> dict[Any, list[Row]]:
    """The rows that have `key`, by its value."""
    groups = defaultdict(list)
    for row in rows:
        if row.get(key) is not None:
            groups[row[key]].append(row)
    return dict(groups)


def column(rows: Sequence[Row], name: str) -> np.ndarray:
    return np.array([row.get(name, np.nan) for row in rows], dtype=float)


def describe(rows: Sequence[Row], scores: Sequence[str], sizes: Sequence[str]) -> dict[str, Any]:
    """The mean, spread and range of each score, and each size's agreement with its reference."""
    summary: dict[str, Any] = {
        "n": len(rows),
        **{s: sum(row["status"] == s for row in rows) for s in ("failed", "review")},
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
    return summary | {name: agreement(column(rows, name), column(rows, REFERENCE + name)) for name in sizes}


def curve_smoothness(rows: Sequence[Row], size: str = "cavity_area_mm2") -> dict[str, Any]:
    """The mean jitter and swing of the clips' curves of `size`, beside those of the reference masks."""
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
