"""A flash-replenishment clip: which frames to measure, what holds for all segments, and their table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mce_monai.clinical.areas import cavity_area
from mce_monai.clinical.edits import NO_EDITS, Edits
from mce_monai.clinical.findings import Findings, Row, columns_of
from mce_monai.clinical.perfusion.blood_reference import SATURATED
from mce_monai.clinical.perfusion.flash import replenishments, unrecorded_flash_end
from mce_monai.clinical.perfusion.flow_map import perfusion_map
from mce_monai.clinical.perfusion.refill_points import Points, refill_points, steady_frames
from mce_monai.clinical.perfusion.segment_flow import flow_row, refill_statuses
from mce_monai.clinical.perfusion.shadows import find_shadows
from mce_monai.clinical.perfusion.strips import sample_strips
from mce_monai.clinical.perfusion.wall_refill import WallRefill
from mce_monai.clinical.segments import SEGMENT_NAMES, TERRITORIES
from mce_monai.errors import InputError

MIN_BEATS = 6
_LEAST_COVERAGE, _LEAST_MUSCLE = 0.55, 0.15

REASONS = {
    "no_flash": "no flash was found",
    "no_timing": "the file does not say when its frames were taken",
    "too_few_beats": f"fewer than {MIN_BEATS} beats follow the flash",
    "dropped": "a reader left it out",
    "outside_sector": "about half of the segment or more lies outside the sector",
    "shadowed": "the segment lies in a shadow",
    "spill": "blood or clutter fills nearly all of the segment's region",
    "no_refill": "the wall stays dark although it is not shadowed",
    "plateau_not_reached": "the clip ends before the refill levels off",
    "too_fast": "the wall is full again before the first beats, or the flash did not darken it",
    "too_noisy": "the points do not pin beta and flow down",
}


@dataclass(frozen=True)
class Protocol:
    """The facts about a clip that its pixels do not give, and the choices for its analysis."""

    segments: Sequence[int]
    """The AHA number of each part of the wall."""
    power_of_level: np.ndarray
    """The scanner's grey curve, inverted: 256 echo powers."""
    curve_doubt: str | None = None
    """Why the grey levels had to be estimated, if they had; flow in mL/min/g is then withheld."""
    flash_end: int | None = None
    """The first frame after the flash, in place of the detected one."""
    es_frames: Sequence[int] = ()
    """The end-systolic frames to measure, in place of the detected ones."""
    window: float = 0.15
    """Each beat's point pools the frames within this share of a beat from its ES; 0 takes that frame alone."""
    dynamic_range_db: float | None = None
    """If the curve comes from one, the analysis is repeated with 10 dB less and more."""
    edits: Edits = NO_EDITS
    """A person's marks, and the beats and segments that they dropped."""


def measure_perfusion(
    frames: np.ndarray,
    landmarks: np.ndarray,
    protocol: Protocol,
    *,
    times_s: np.ndarray | None,
    flash: np.ndarray,
    sector: np.ndarray,
    aspect: float = 1.0,
    beat_curve: np.ndarray | None = None,
) -> Findings:
    """Fit the refill after a flash in each of a view's seven segments, with one point for each end-systole.

    Args:
        frames: the (T, H, W) frames, with the scanner's own grey levels from 0 to 255, which may have fractions.
        landmarks: their (T, 76, 2) landmarks, in pixels.
        protocol: the segments, the grey curve and any frames that the user chose.
        times_s: the (T,) frame times in seconds, or None if unknown.
        flash: the (T,) mask of flash frames, from `flash_frames`.
        sector: the (H, W) mask of the ultrasound sector.
        aspect: a pixel's height over its width.
        beat_curve: the (T,) areas in which beats are found, in place of the landmarks' own.

    Returns:
        Findings whose table `perfusion` has a row for each segment, with a `status` that is `ok` or one of `REASONS`.
        If the clip could be analysed, `perfusion_points` holds the points that were fitted, and `perfusion_map` beta
        and flow along the wall.

    Raises:
        InputError: if `protocol.flash_end` is not a frame of the clip.
    """
    findings, flash_end = Findings(), protocol.flash_end
    if flash_end is None and not flash.any() and (flash_end := unrecorded_flash_end(frames, landmarks)) is not None:
        findings.notes.append(f"no flash was recorded, but the wall goes dark at frame {flash_end}")
    if (refill := _choose_refill(flash, flash_end, times_s, findings)) is None:
        return _unanalysed(findings, protocol, "no_flash")
    findings.measures["flash_end_frame"] = refill.start
    if times_s is None:
        return _unanalysed(findings, protocol, "no_timing")
    before = steady_frames(times_s, flash, refill.start)
    if protocol.flash_end is not None and not flash[refill.start - 1]:  # these may be of a flash that went unseen
        before = before[:0]
    area = cavity_area(landmarks) if beat_curve is None else beat_curve
    points = refill_points(area, times_s, refill, before, protocol.es_frames, protocol.window, protocol.edits)
    findings.measures["perfusion_beats"] = len(points.systoles)
    findings.details["perfusion_es_frames"] = points.systoles
    if len(points.systoles) < MIN_BEATS:
        return _unanalysed(findings, protocol, "too_few_beats")
    lit = refill.start - 2 if refill.start >= 2 and flash[refill.start - 2] else None
    samples = sample_strips(frames, landmarks, points.groups, sector, aspect, lit)
    return findings + _measure_wall(WallRefill(samples, points, protocol.power_of_level), points, protocol)


def _measure_wall(wall: WallRefill, points: Points, protocol: Protocol) -> Findings:
    findings, blood = Findings(), wall.blood
    drift = float(np.expm1(-blood.decay_per_s * points.times_s[-1]))
    findings.measures["cavity_drift_percent"] = 100 * drift
    findings.signs = {"bubble_change_per_s": abs(blood.decay_per_s), "cavity_drift": drift}
    if protocol.curve_doubt:
        findings.signs |= {"are_levels_estimated": True, "curve_doubt": protocol.curve_doubt}
    is_absolute, shadows = not (blood.is_bolus or protocol.curve_doubt), find_shadows(wall)
    regions = wall.segment_regions(~shadows.places)
    flows, relative = wall.segment_flows(regions), wall.curves(regions)
    coverage, blood_power = wall.of_parts(wall.coverage), wall.of_parts(blood.power)
    no_volume = [blood.why_no_volume(places) for places in wall.parts]
    obstacles = {
        "dropped": np.isin(protocol.segments, protocol.edits.dropped_segments),
        "outside_sector": ~(coverage >= _LEAST_COVERAGE),
        "shadowed": shadows.parts,
        "spill": wall.muscle_share(regions) < _LEAST_MUSCLE,
    }
    statuses = np.select(list(obstacles.values()), list(obstacles), refill_statuses(points.times_s, relative, flows))
    rows: list[Row] = [
        {"status": status, "coverage": share} for status, share in zip(statuses.tolist(), coverage, strict=True)
    ]
    for part in np.flatnonzero(statuses == "ok").tolist():
        rows[part] |= flow_row(flows, part, blood_power[part], no_volume=no_volume[part], is_absolute=is_absolute)
    if any(no_volume[part] == SATURATED for part in np.flatnonzero(statuses == "ok")):
        findings.notes.append("the cavity is saturated, so segments beside it have a beta but no blood volume or flow")
    for name, change_db in (("10_db_less", -10), ("10_db_more", 10)) if protocol.dynamic_range_db else ():
        curve = protocol.power_of_level ** (1 + change_db / (protocol.dynamic_range_db or 1))
        other = WallRefill(wall.samples, points, curve, kept=wall.kept).flows(regions)
        for part in np.flatnonzero(statuses == "ok").tolist():
            volume = np.nan if no_volume[part] else other.volume[part]
            rows[part] |= {f"beta_per_s_{name}": other.beta_per_s[part], f"relative_blood_volume_{name}": volume}
    _add_table(findings, protocol, rows, "no segment could be analysed")
    findings.tables["perfusion_points"] = {
        "segment": np.repeat(protocol.segments, len(points.groups)),
        "frame": [group[len(group) // 2] for group in points.groups] * len(rows),
        "frames": [len(group) for group in points.groups] * len(rows),
        "time_s": np.tile(points.times_s, len(rows)),
        "wall_power": (relative * blood_power[:, None]).ravel(),
        "cavity_power": wall.of_parts(blood.gain * blood.power).ravel(),
        "weight": flows.fit.weights.ravel(),
    }
    is_measured = ~shadows.places & np.isin(statuses, ("ok", "no_refill"))[wall.samples.parts]
    findings.tables["perfusion_map"] = perfusion_map(wall, protocol.segments, is_measured, is_absolute=is_absolute)
    return findings


def _add_table(findings: Findings, protocol: Protocol, rows: Sequence[dict[str, Any]], reason_if_none: str) -> None:
    findings.tables["perfusion"] = columns_of(
        [
            {
                "segment": number,
                "name": SEGMENT_NAMES[number],
                "territory": TERRITORIES[number],
                "status": None,
                "beta_per_s": None,
            }
            | row
            | {"reason": REASONS.get(row["status"], "")}
            for number, row in zip(protocol.segments, rows, strict=True)
        ]
    )
    count = sum(row["status"] in ("ok", "no_refill") for row in rows)
    findings.measures["segments_analysed"] = findings.signs["segments_analysed"] = count
    if not count:
        findings.signs["perfusion_obstacle"] = reason_if_none


def _unanalysed(findings: Findings, protocol: Protocol, status: str) -> Findings:
    _add_table(findings, protocol, [{"status": status}] * len(protocol.segments), REASONS[status])
    return findings


def _choose_refill(
    flash: np.ndarray, flash_end: int | None, times_s: np.ndarray | None, findings: Findings
) -> range | None:
    """Return the frames of the refill to analyse: those from `flash_end` on, or else the longest, or None."""
    if flash_end is not None:
        if not 0 <= flash_end < len(flash):
            raise InputError(f"flash_end is {flash_end}, but the frames are 0 to {len(flash) - 1}")
        later = np.flatnonzero(flash[1:] & ~flash[:-1]) + 1
        return range(flash_end, int(min(later[later > flash_end], default=len(flash))))
    found = replenishments(flash)
    if len(found) > 1:
        findings.notes.append(
            f"flashes end at frames {', '.join(str(r.start) for r in found)}; the longest refill was analysed"
        )
    return max(found, key=lambda r: len(r) if times_s is None else np.ptp(times_s[r]), default=None)
