"""The areas of each frame's contour, and the volumes of each frame's 3D mask."""

from collections.abc import Mapping, Sequence

import numpy as np

from mce_monai.clinical.areas import cavity_area, wall_area
from mce_monai.clinical.findings import Findings, columns_of
from mce_monai.clinical.function.counted_beats import counted_beats, find_beats
from mce_monai.clinical.function.ejection import ejection_indices


def measure_areas(
    landmarks_px: np.ndarray,
    pixel_mm2: float | None,
    times_s: np.ndarray | None,
    magnification: np.ndarray | None = None,
) -> Findings:
    """Measure the cavity and the wall of (T, 76, 2) landmarks: in pixels and, if their size is known, in mm².

    It is not known in frames whose `magnification` against the first is other than 1.
    """
    areas = {"cavity_area": cavity_area(landmarks_px), "wall_area": wall_area(landmarks_px)}
    sizes = {f"{name}_px": area for name, area in areas.items()}
    if pixel_mm2 is not None:
        known = 1.0 if magnification is None else np.where(magnification == 1, 1.0, np.nan)
        sizes |= {f"{name}_mm2": area * pixel_mm2 * known for name, area in areas.items()}
    means = {f"mean_{name}": np.nanmean(area) for name, area in sizes.items()}
    return Findings(means, {"frames": _frame_columns(len(landmarks_px), times_s) | sizes})


def measure_volumes(
    masks: Sequence[np.ndarray], classes: Mapping[str, int], voxel_ml: float, times_s: np.ndarray | None
) -> Findings:
    """Measure each class's volume in each frame's label map. A sequence with a `cavity` also gets its beat's indices.

    Args:
        masks: one label map for each frame.
        classes: the name and label value of each class.
        voxel_ml: the volume of one voxel.
        times_s: when each frame was taken, if that is known.
    """
    curves = {
        f"{name}_volume_ml": np.array([np.count_nonzero(mask == value) for mask in masks]) * voxel_ml
        for name, value in classes.items()
    }
    findings = Findings(tables={"frames": _frame_columns(len(masks), times_s) | curves})
    if len(masks) == 1:
        findings.measures = {name: curve[0] for name, curve in curves.items()}
    elif "cavity" in classes:
        findings += _beat_of_volumes(curves["cavity_volume_ml"], times_s)
    return findings


def _beat_of_volumes(volumes_ml: np.ndarray, times_s: np.ndarray | None) -> Findings:
    """Beats are found and judged as in 2D. Their volumes are those of their frames, as the table has them."""
    area = volumes_ml ** (2 / 3)
    beats, findings = counted_beats(find_beats(area, times_s), area, times_s)
    if used := [beat for beat in beats if beat.regular]:
        ed, es = [beat.ed for beat in used], [beat.es for beat in used]
        findings.measures |= ejection_indices(volumes_ml[ed].mean(), volumes_ml[es].mean())
        findings.measures |= {"ed_frame": ed[0], "es_frame": es[0], "beats": len(used)}
        rows = [
            {"ed_frame": b.ed, "es_frame": b.es, "used": True} | ejection_indices(*volumes_ml[[b.ed, b.es]])
            for b in used
        ]
        findings.tables["beats"] = columns_of(rows)
    return findings


def _frame_columns(count: int, times_s: np.ndarray | None) -> dict[str, np.ndarray]:
    return {"frame": np.arange(count)} | ({} if times_s is None else {"time_s": times_s})
