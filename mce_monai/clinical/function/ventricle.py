"""Volumes, ejection fraction, mass, wall thickness and contour-length strain of one apical clip."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mce_monai.clinical.areas import cavity_area
from mce_monai.clinical.edits import NO_EDITS, Edits
from mce_monai.clinical.findings import Findings, columns_of
from mce_monai.clinical.function.beats import (
    Beat,
)
from mce_monai.clinical.function.counted_beats import counted_beats, find_beats
from mce_monai.clinical.function.discs import Discs, disc_volume, discs_in, discs_of, mean_discs, wall_mass_g
from mce_monai.clinical.function.ejection import ejection_indices
from mce_monai.clinical.function.intervals import half_widths, with_intervals
from mce_monai.imaging.polygons import arc_lengths
from mce_monai.shape.clip_model import bridged
from mce_monai.shape.landmarks import ENDOCARDIUM, EPI_APEX, EPICARDIUM, base_of
from mce_monai.shape.wall import thicknesses

_WALL_CONVENTION = (
    "wall thickness and mass follow the model's tracings; those of CAMUS average 12 mm, so clinical limits do not apply"
)


def measure_function(
    landmarks: np.ndarray,
    *,
    in_mm: bool,
    times_s: np.ndarray | None = None,
    unusable: np.ndarray | None = None,
    gap_end: int | None = None,
    given: Sequence[Beat] = (),
    r_waves_s: np.ndarray | None = None,
    magnification: np.ndarray | None = None,
    uncertainty: np.ndarray | None = None,
    lost: np.ndarray | None = None,
    edits: Edits = NO_EDITS,
    beat_curve: np.ndarray | None = None,
) -> Findings:
    """Measure the ventricle's volumes, ejection fraction, mass, wall thickness and contour-length strain over a clip.

    The result is that of the mean ED and the mean ES volume of the beats that count.

    Args:
        landmarks: (T, 76, 2) landmarks with the same unit along x and y.
        in_mm: whether that unit is millimetres. If not, only ratios are reported.
        times_s: the (T,) frame times in seconds, if known.
        unusable: a (T,) mask of flash frames. A beat that is found with one from just before its ED to just after its
            ES is left out.
        gap_end: the first frame after a pause in the recording. The beat across it is left out likewise.
        given: beats to use instead of searching for them.
        r_waves_s: when the ECG had its R waves.
        magnification: (T,) each frame's scale against the first. Only beats at one scale count, and only frames at the
            first one's have millimetres.
        uncertainty: the (T, 76) expected errors of the landmarks, in their unit. With them, the EF and the volumes get
            95% intervals.
        lost: a (T,) mask of frames whose contour is a guess. None of them is taken as an ED or ES.
        edits: a person's marks, tracings and dropped beats.
        beat_curve: the (T,) areas in which beats are found, in place of the landmarks' own.

    Returns:
        Findings with the clip's measures, the tables `frames` and `beats`, and the `discs` that `biplane` takes among
        their details. Without a usable beat there is no EF, and a note or a sign says why, unless there is only one
        frame.
    """
    scale = np.ones(len(landmarks)) if magnification is None else magnification
    discs = discs_of(landmarks)
    sizes = {"volume_ml": disc_volume(discs), "long_axis_mm": discs.length}
    findings = Findings()
    if in_mm:
        sizes["wall_thickness_mm"] = thicknesses(landmarks).mean(axis=1)
        findings.tables["frames"] = {name: np.where(scale == 1, values, np.nan) for name, values in sizes.items()}
        if len(landmarks) == 1:
            findings.measures = {name: values[0] for name, values in sizes.items()}
    if unusable is not None and unusable.any():
        findings.tables.setdefault("frames", {})["interpolated"] = unusable
        findings.notes.append(f"{unusable.sum()} frames belong to a flash; their contours are interpolated")
    if changes := (np.flatnonzero(np.diff(scale)) + 1).tolist():
        findings.signs |= {"scale_changes": len(changes), "first_scale_change": changes[0]}
    area = cavity_area(landmarks)
    curve = area if beat_curve is None else beat_curve
    if lost is not None:  # the pull towards the mean keeps a lost frame at either end from tying with its neighbour
        curve = bridged(curve, lost) + 0.01 * lost * (curve.mean() - bridged(curve, lost))
    if gap_end is not None:
        is_at_gap = np.arange(len(curve)) == gap_end
        unusable = is_at_gap if unusable is None else unusable | is_at_gap
    found = find_beats(curve, times_s, r_waves_s, unusable, changes)
    beats, of_beats = counted_beats(found, area, times_s, given, edits, curve)
    findings += of_beats
    if beats and not any(beat.regular for beat in beats):
        findings.tables["beats"] = columns_of([{"ed_frame": b.ed, "es_frame": b.es, "used": False} for b in beats])
    elif beats:
        in_mm = in_mm and all(scale[beat.ed] == scale[beat.es] == 1 for beat in beats if beat.regular)
        findings += _measure_beats(landmarks, discs, sizes, beats, uncertainty, in_mm=in_mm)
    return findings


def _measure_beats(
    landmarks: np.ndarray,
    discs: Discs,
    sizes: Mapping[str, np.ndarray],
    beats: Sequence[Beat],
    uncertainty: np.ndarray | None,
    *,
    in_mm: bool,
) -> Findings:
    volumes, lengths = sizes["volume_ml"], arc_lengths(landmarks[:, ENDOCARDIUM])[:, -1]

    def indices(ed: list[int], es: list[int]) -> dict[str, float]:
        values = ejection_indices(volumes[ed].mean(), volumes[es].mean())
        strain = {"contour_strain_percent": 100 * (lengths[es].mean() / lengths[ed].mean() - 1)}
        if not in_mm:
            return {"ef_percent": values["ef_percent"]} | strain
        return values | {"ed_wall_thickness_mm": sizes["wall_thickness_mm"][ed].mean()} | strain

    rows = [{"ed_frame": b.ed, "es_frame": b.es, "used": b.regular} | indices([b.ed], [b.es]) for b in beats]
    ed, es = [beat.ed for beat in beats if beat.regular], [beat.es for beat in beats if beat.regular]
    outer = discs_in(landmarks[ed][:, EPICARDIUM], base_of(landmarks[ed]), landmarks[ed, EPI_APEX])
    stacks = {"ed": Discs(*(own[ed] for own in discs)), "es": Discs(*(own[es] for own in discs)), "outer": outer}
    details: dict[str, Any] = {"unit": "mm" if in_mm else "px"} | {
        name: mean_discs(own) for name, own in stacks.items()
    }
    if uncertainty is not None:
        relative = uncertainty[ed + es][:, ENDOCARDIUM].mean(axis=1) / sizes["long_axis_mm"][ed + es]
        details["half_widths"] = half_widths([*map(ejection_indices, volumes[ed], volumes[es])], relative.mean())
    measures = with_intervals(indices(ed, es), details.get("half_widths")) | {"beats": len(ed)}
    tables = {"beats": columns_of(rows), "frames": {"contour_strain_percent": 100 * (lengths / lengths[ed].mean() - 1)}}
    findings = Findings(measures, tables, {"discs": details}, signs={"ef_percent": measures["ef_percent"]})
    if in_mm:
        measures["mass_g"] = wall_mass_g(float(np.mean(disc_volume(outer))), measures["edv_ml"])
        findings.notes.append(_WALL_CONVENTION)
    return findings
