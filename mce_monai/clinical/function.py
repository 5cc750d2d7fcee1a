"""Volumes, ejection fraction, wall thickness and contour-length strain of one apical clip."""

from collections.abc import Sequence

import numpy as np

from mce_monai.clinical.areas import cavity_area
from mce_monai.clinical.beats import Beat, find_beats, is_beating, is_triggered
from mce_monai.clinical.discs import disc_volume, discs_of
from mce_monai.clinical.ejection import ejection_indices
from mce_monai.clinical.findings import Findings, columns_of
from mce_monai.imaging.polygons import arc_lengths
from mce_monai.shape.landmarks import ENDOCARDIUM
from mce_monai.shape.wall import wall_rungs

_EF_SPREAD = 15.0


def wall_thickness(landmarks: np.ndarray) -> float:
    """The mean distance from the endocardium to the epicardium, for (76, 2) landmarks in square units."""
    inner, outer = wall_rungs(landmarks, 24)
    return float(np.linalg.norm(outer - inner, axis=1)[1:-1].mean())


def measure_function(
    landmarks: np.ndarray, *, in_mm: bool, times_s: np.ndarray | None = None, unusable: np.ndarray | None = None,
    given: Sequence[Beat] = (),
) -> Findings:  # fmt: skip
    """Of (T, 76, 2) landmarks in square units. Unless they are `in_mm`, only ratios are reported.

    The result is that of the mean ED and ES volumes of the regular beats, without those that have an `unusable` ED or
    ES frame. `given` beats replace the search.
    """
    discs = [discs_of(frame) for frame in landmarks]
    volumes, lengths = np.array([disc_volume(d) for d in discs]), arc_lengths(landmarks[:, ENDOCARDIUM])[:, -1]
    findings = Findings()
    if in_mm:
        thickness = np.array([wall_thickness(frame) for frame in landmarks])
        columns = {
            "volume_ml": volumes,
            "long_axis_mm": np.array([d.length for d in discs]),
            "wall_thickness_mm": thickness,
        }
        findings.tables["frames"] = columns
        if len(landmarks) == 1:
            findings.measures = {name: values[0] for name, values in columns.items()}
    if unusable is not None and unusable.any():
        findings.tables.setdefault("frames", {})["interpolated"] = unusable
        findings.notes.append(f"{unusable.sum()} frames belong to a flash; their contours are interpolated")
    beats = list(given) or _usable_beats(cavity_area(landmarks), times_s, unusable, findings)
    if not beats:
        return findings

    def indices(ed: Sequence[int], es: Sequence[int]) -> dict[str, float]:
        values = ejection_indices(volumes[list(ed)].mean(), volumes[list(es)].mean())
        strain = {"contour_strain_percent": 100 * (lengths[list(es)].mean() / lengths[list(ed)].mean() - 1)}
        return (
            values | {"ed_wall_thickness_mm": thickness[list(ed)].mean()}
            if in_mm
            else {"ef_percent": values["ef_percent"]}
        ) | strain

    rows = [{"ed_frame": b.ed, "es_frame": b.es, "used": b.regular} | indices([b.ed], [b.es]) for b in beats]
    findings.tables["beats"] = columns_of(rows)
    ed, es = [b.ed for b in beats if b.regular], [b.es for b in beats if b.regular]
    findings.measures = indices(ed, es) | {"beats": len(ed)}
    findings.tables.setdefault("frames", {})["contour_strain_percent"] = 100 * (lengths / lengths[ed].mean() - 1)
    findings.details["discs"] = {"unit": "mm" if in_mm else "px"} | {
        phase: {
            "length": np.mean([discs[f].length for f in frames]),
            "diameters": np.mean([discs[f].diameters for f in frames], axis=0),
        }
        for phase, frames in (("ed", ed), ("es", es))
    }
    if findings.measures["ef_percent"] <= 0:
        findings.reasons.append("the ES volume is not smaller than the ED volume")
    if (spread := np.ptp(np.percentile([row["ef_percent"] for row in rows if row["used"]], [10, 90]))) > _EF_SPREAD:
        findings.reasons.append(f"the EF differs by {spread:.0f} points between beats")
    return findings


def _usable_beats(
    area: np.ndarray, times_s: np.ndarray | None, unusable: np.ndarray | None, findings: Findings
) -> list[Beat]:
    if len(area) == 1:
        return []
    if is_triggered(times_s) or not is_beating(area):
        findings.notes.append(
            "no EF: " + ("the clip has one frame a beat" if is_triggered(times_s) else "the cavity hardly changes")
        )
        return []
    if not (beats := find_beats(area, times_s)):
        findings.reasons.append("no whole beat was seen, so ED and ES are the clip's largest and smallest frames")
        beats = [Beat(int(area.argmax()), int(area.argmin()))]
    if unusable is not None:
        beats = [
            b._replace(regular=b.regular and not unusable[max(min(b[:2]) - 1, 0) : max(b[:2]) + 2].any()) for b in beats
        ]
    if not any(beat.regular for beat in beats):
        findings.reasons.append("no EF: every beat is irregular or holds a flash; give the ED and ES frames")
        return []
    return beats
