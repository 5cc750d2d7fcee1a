"""Summaries of an evaluation's rows, one for each frame or volume."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

from mce_monai.clinical.agreement import agreement
from mce_monai.clinical.areas import jitter
from mce_monai.clinical.discs import Discs, disc_volume, discs_of
from mce_monai.clinical.ejection import ejection_indices, smooth_curve
from mce_monai.errors import InputError
from mce_monai.shape.landmarks import landmarks_from_label

Row = dict[str, Any]
REFERENCE = "reference_"
GROUPS = ("view", "phase")
_SCORES = ("_dice", "_jaccard", "_mm", "_deg")


def grouped(rows: Iterable[Row], key: str) -> dict[Any, list[Row]]:
    """The rows that have `key`, by its value."""
    groups = defaultdict(list)
    for row in rows:
        if row.get(key) is not None:
            groups[row[key]].append(row)
    return dict(groups)


def column(rows: Sequence[Row], name: str) -> np.ndarray:
    return np.array([row.get(name, np.nan) for row in rows], dtype=float)


def describe(rows: Sequence[Row]) -> dict[str, Any]:
    """The mean, spread and range of each score, and each size's agreement with its reference."""
    names = dict.fromkeys(name for row in rows for name in row)
    scores, sizes = [n for n in names if n.endswith(_SCORES)], [n for n in names if REFERENCE + n in names]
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
    judged = np.array([column(rows, name) for name in ("quality", "wall_dice")])
    judged = judged[:, np.isfinite(judged).all(axis=0)]
    if judged.size and np.ptp(judged, axis=1).all():
        summary["quality_rank_correlation"] = stats.spearmanr(*judged).statistic
    return summary | {name: agreement(column(rows, name), column(rows, REFERENCE + name)) for name in sizes}


def describe_by_group(rows: Sequence[Row]) -> dict[str, Any]:
    """`describe` of all rows, and of those of each view and phase."""
    groups = {key: grouped(rows, key) for key in GROUPS}
    return describe(rows) | {
        f"by_{key}": {value: describe(part) for value, part in parts.items()} for key, parts in groups.items() if parts
    }


def flattened(summary: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """A summary's numbers under names such as `wall_dice/mean`."""
    for key, value in summary.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}/")
        elif not isinstance(value, str):
            yield prefix + key, float(value)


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


def ejection_agreement(rows: Sequence[Row], size: str = "cavity_volume_ml") -> dict[str, Any]:
    """Agreement of EDV, ESV, stroke volume and EF, over patients with an ED and an ES volume or with a whole beat."""
    pairs = []
    for patient in grouped(rows, "patient").values():
        phases = grouped(patient, "phase")
        if {"ED", "ES"} <= set(phases):
            ends = [column([phases["ED"][0], phases["ES"][0]], prefix + size) for prefix in ("", REFERENCE)]
        elif len(patient) > 2:
            curves = smooth_curve(np.nan_to_num(column(patient, size))), column(patient, REFERENCE + size)
            ends = [np.array([curve.max(), curve.min()]) for curve in curves]
        else:
            continue
        pairs.append([ejection_indices(*volumes) for volumes in ends])
    if not pairs or size not in {name for row in rows for name in row}:
        return {}
    return {"indices": {name: agreement(*([pair[i][name] for pair in pairs] for i in (0, 1))) for name in pairs[0][0]}}


def discs_of_label(label: np.ndarray, spacing_mm: np.ndarray) -> Discs | None:
    """The discs of an (X, Y) label map, for `biplane_agreement`; None where it shows no ventricle."""
    try:
        spacing = spacing_mm if np.isfinite(spacing_mm).all() else np.ones(2)
        return discs_of(landmarks_from_label(label.T, aspect=spacing[1] / spacing[0]) * spacing)
    except InputError:
        return None


def biplane_agreement(rows: Sequence[Row]) -> dict[str, Any]:
    """Agreement of the biplane EF, by one formula on both kinds of mask, over patients with both views at ED and ES."""
    pairs = []
    for patient in grouped(rows, "patient").values():
        found = {(row["view"].strip("ACH"), row["phase"]): row.get("outlines") for row in patient if row.get("view")}
        if all(four := [found.get((view, phase)) for phase in ("ED", "ES") for view in "24"]):
            pairs.append([_biplane_ef([outlines[side] for outlines in four if outlines]) for side in (0, 1)])
    return {"biplane_ef_percent": agreement(*np.transpose(pairs))} if pairs else {}


def _biplane_ef(discs: Sequence[Any]) -> float:
    return np.nan if None in discs else ejection_indices(disc_volume(*discs[:2]), disc_volume(*discs[2:]))["ef_percent"]
