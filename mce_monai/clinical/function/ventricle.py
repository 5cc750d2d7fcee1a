"""Volumes, ejection fraction, mass, wall thickness and contour-length strain of one apical clip."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mce_monai.clinical.edits import NO_EDITS, Edits
from mce_monai.clinical.findings import Findings, columns_of
from mce_monai.clinical.function.areas import cavity_area
from mce_monai.clinical.function.beats import (
    BEATS_WHEN_IRREGULAR,
    ECTOPIC,
    IRREGULAR,
    Beat,
    Rhythm,
    find_rhythm,
    touches,
)
from mce_monai.clinical.function.discs import Discs, disc_volume, discs_in, discs_of, mean_discs, wall_mass_g
from mce_monai.clinical.function.ejection import ejection_indices
from mce_monai.clinical.function.given_frames import corrected_beats
from mce_monai.clinical.function.intervals import half_widths, with_intervals
from mce_monai.imaging.polygons import arc_lengths
from mce_monai.shape.clip_model import bridged
from mce_monai.shape.cycle import is_beating, is_triggered
from mce_monai.shape.landmarks import ENDOCARDIUM, EPI_APEX, EPICARDIUM, base_of
from mce_monai.shape.wall import thicknesses

_EF_SPREAD = 15.0
_WALL_CONVENTION = (
    "wall thickness and mass follow the model's tracings; those of CAMUS average 12 mm, so clinical limits do not apply"
)


def measure_function(
    landmarks: np.ndarray,
    *,
    in_mm: bool,
    times_s: np.ndarray | None = None,
    unusable: np.ndarray | None = None,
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
        their details. Without a usable beat there is no EF, and a note or a reason says why, unless there is only one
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
        findings.reasons.append(f"the depth or zoom changes at frame {changes[0]}; only beats at one scale count")
    area = cavity_area(landmarks) if beat_curve is None else beat_curve
    if lost is not None:  # the pull towards the mean keeps a lost frame at either end from tying with its neighbour
        area = bridged(area, lost) + 0.01 * lost * (area.mean() - bridged(area, lost))
    of_beats = Findings()
    beats = corrected_beats(
        list(given) or usable_beats(area, times_s, r_waves_s, unusable, changes, of_beats), area, edits
    )
    if edits.ed_marks and edits.es_marks:  # a person has seen a whole beat
        of_beats.reasons = [reason for reason in of_beats.reasons if not reason.startswith(("no EF", "no whole beat"))]
    findings += of_beats
    if beats and not any(beat.regular for beat in beats):
        findings.notes.append("no EF: every beat was dropped")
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
    findings = Findings(measures, tables, {"discs": details})
    if in_mm:
        measures["mass_g"] = wall_mass_g(float(np.mean(disc_volume(outer))), measures["edv_ml"])
        findings.notes.append(_WALL_CONVENTION)
    if measures["ef_percent"] <= 0:
        findings.reasons.append("the ES volume is not smaller than the ED volume")
    return findings


def usable_beats(
    area: np.ndarray,
    times_s: np.ndarray | None,
    r_waves_s: np.ndarray | None,
    unusable: np.ndarray | None,
    changes: Sequence[int],
    findings: Findings,
) -> list[Beat]:
    """Give the clip's beats, or none if not one counts, and add its rhythm and any doubts to `findings`.

    `area` is the cavity's (T,) areas, and `changes` are the frames at which the scale does. `measure_function`
    describes the rest.
    """
    if len(area) == 1:
        return []
    if is_triggered(times_s):
        findings.notes.append("no EF: the clip has one frame a beat")
        return []
    pieces, hidden = (
        np.split(np.arange(len(area)), changes),
        np.zeros(len(area), bool) if unusable is None else unusable,
    )
    rhythms = [
        find_rhythm(area[own], None if times_s is None else times_s[own], r_waves_s, hidden[own]) for own in pieces
    ]
    frames, rhythm = next(
        ((own, found) for own, found in zip(pieces, rhythms, strict=True) if found.beats),
        (max(pieces, key=len), Rhythm([])),
    )
    if not is_beating(area[frames]):
        findings.reasons.append("no EF: the cavity hardly changes")
        return []
    beats = [beat._replace(ed=int(frames[beat.ed]), es=int(frames[beat.es])) for beat in rhythm.beats]
    if not beats:
        findings.reasons.append("no whole beat was seen, so ED and ES are the clip's largest and smallest frames")
        extremes = Beat(int(frames[area[frames].argmax()]), int(frames[area[frames].argmin()]))
        beats = [extremes._replace(regular=not touches(extremes, hidden))]
    used = [beat for beat in beats if beat.regular]
    if not used:
        findings.reasons.append("no EF: every beat is ectopic or holds a flash; give the ED and ES frames")
        return []
    known = {"heart_rate_bpm": rhythm.rate_bpm, "rhythm": rhythm.name}
    findings.measures |= {name: value for name, value in known.items() if value is not None}
    if times_s is not None and rhythm.lengths_s:
        findings.details |= {"beat_lengths_s": rhythm.lengths_s, "frame_interval_s": np.median(np.diff(times_s))}
    fractions = [100 * (1 - (area[beat.es] / area[beat.ed]) ** 1.5) for beat in used]
    if rhythm.name == IRREGULAR:
        findings.notes.append(f"the rhythm is irregular, so the result is the mean of all {len(used)} beats")
        if len(used) < BEATS_WHEN_IRREGULAR:
            findings.reasons.append(
                f"an irregular rhythm needs {BEATS_WHEN_IRREGULAR} beats, and {len(used)} were seen"
            )
    elif (spread := np.ptp(np.percentile(fractions, [10, 90]))) > _EF_SPREAD:
        findings.reasons.append(f"the EF differs by about {spread:.0f} points between beats")
    if rhythm.name == ECTOPIC:
        findings.notes.append("ectopic beats, and the beat after each, are left out")
    return beats
