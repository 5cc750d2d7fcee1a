"""A flash-replenishment clip: which frames to measure, what holds for all segments, and their table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mce_monai.clinical.areas import cavity_area
from mce_monai.clinical.findings import Findings, columns_of
from mce_monai.clinical.flash import replenishments
from mce_monai.clinical.segment_flow import segment_flow, settled
from mce_monai.clinical.segments import SEGMENT_NAMES, TERRITORIES, Levels, clear_blood, mean_power, sample_levels
from mce_monai.errors import InputError
from mce_monai.shape.cycle import end_systoles, is_triggered
from mce_monai.shape.landmarks import cavity_length

MIN_BEATS = 6
_LONGEST_FLASH_GAP_S = 0.07
_BASELINE_S = 0.1
_SHADOW_DB = 7.0
_DRIFT = 0.3

REASONS = {
    "no_flash": "no flash was found",
    "no_timing": "the file does not say when its frames were taken",
    "too_few_beats": f"fewer than {MIN_BEATS} beats follow the flash",
    "outside_sector": "less than half of the segment lies in the sector",
    "shadowed": "the segment, or the cavity beside it, lies in a shadow",
    "no_refill": "the wall stays dark although it is not shadowed",
    "plateau_not_reached": "the clip ends before the refill levels off",
    "too_fast": "the wall is full again before the first beats, or the flash did not empty it",
    "too_noisy": "the points do not pin beta down",
}


@dataclass(frozen=True)
class Protocol:
    """The facts about a clip that its pixels do not give, and the choices for its analysis."""

    segments: Sequence[int]
    """The AHA number of each part of the wall."""
    power_of_level: np.ndarray
    """The scanner's grey curve, inverted: 256 echo powers."""
    curve_is_known: bool = True
    """False if the grey levels were estimated from an unknown tint; flow in mL/min/g is then withheld."""
    flash_end: int | None = None
    """The first frame after the flash, in place of the detected one."""
    es_frames: Sequence[int] = ()
    """The end-systolic frames to measure, in place of the detected ones."""
    window: float = 0.15
    """Each beat's point pools the frames within this share of a beat from its ES; 0 takes that frame alone."""
    dynamic_range_db: float | None = None
    """If the curve comes from one, the analysis is repeated with 10 dB less and more."""


def measure_perfusion(
    frames: np.ndarray,
    landmarks: np.ndarray,
    protocol: Protocol,
    *,
    times_s: np.ndarray | None,
    flash: np.ndarray,
    sector: np.ndarray,
    aspect: float = 1.0,
) -> Findings:
    """Fit the refill after a flash in each of a view's seven segments, with one point for each end-systole.

    Args:
        frames: the (T, H, W) 8-bit frames, with the scanner's own grey levels.
        landmarks: their (T, 76, 2) landmarks, in pixels.
        protocol: the segments, the grey curve and any frames that the user chose.
        times_s: the (T,) frame times in seconds, or None if unknown.
        flash: the (T,) mask of flash frames, from `flash_frames`.
        sector: the (H, W) mask of the ultrasound sector.
        aspect: a pixel's height over its width.

    Returns:
        Findings whose table `perfusion` has a row for each segment, with a `status` that is `ok` or one of `REASONS`.
        If the clip could be analysed, `perfusion_points` holds the points that were fitted.

    Raises:
        InputError: if `protocol.flash_end` is not a frame of the clip.
    """
    findings = Findings()
    if (refill := _choose_refill(flash, protocol.flash_end, times_s, findings)) is None:
        return _unanalysed(findings, protocol, "no_flash")
    findings.measures["flash_end_frame"] = refill.start
    if times_s is None:
        return _unanalysed(findings, protocol, "no_timing")
    systoles, groups = _frames_of_points(cavity_area(landmarks), times_s, refill, protocol)
    findings.measures["perfusion_beats"], findings.details["perfusion_es_frames"] = len(systoles), systoles
    if len(systoles) < MIN_BEATS:
        return _unanalysed(findings, protocol, "too_few_beats")

    def pooled(group: Sequence[int]) -> Levels:
        samples = [sample_levels(frames[frame], landmarks[frame], sector, aspect) for frame in group]
        wall, cavity, coverage, places = zip(*samples, strict=True)
        return Levels(np.sum(wall, axis=0), np.sum(cavity, axis=0), np.mean(coverage, axis=0), np.mean(places, axis=0))

    curve, points = protocol.power_of_level, [pooled(group) for group in groups]
    levels = Levels(*map(np.array, zip(*points, strict=True)))  # each field gains a first axis of points
    length = np.median(cavity_length(landmarks * [1, aspect]))
    levels = levels._replace(cavity=clear_blood(levels.cavity, curve), places=levels.places / length)
    # A triggered clip's next frame comes a beat after the flash, when the refill is well under way.
    zero = min(times_s[refill.start], times_s[max(refill.start - 1, 0)] + _LONGEST_FLASH_GAP_S)
    times, late = np.array([times_s[group].mean() for group in groups]) - zero, settled(len(groups))

    shadowed = _is_dark(mean_power(levels.cavity[late].sum(axis=0), curve))
    if lit := [frame for frame in (refill.start - 3, refill.start - 2) if frame >= 0 and flash[frame]]:
        shadowed |= _is_dark(mean_power(pooled(lit).wall, curve))
    steady = _is_steady(times[late], mean_power(levels.cavity[late].sum(axis=1), curve), findings)
    absolute = steady and protocol.curve_is_known
    if not protocol.curve_is_known:
        findings.reasons.append("the tint is not a known map, so grey levels are estimated and flow is withheld")
    rows = [
        segment_flow(
            times,
            Levels(*(array[:, part] for array in levels)),
            curve,
            shadowed=dark,
            absolute=absolute,
            dynamic_range_db=protocol.dynamic_range_db,
        )
        for part, dark in enumerate(shadowed.tolist())
    ]
    _add_table(findings, protocol, rows, "no segment could be analysed")
    findings.tables["perfusion_points"] = {
        "segment": np.repeat(protocol.segments, len(groups)),
        "frame": [group[len(group) // 2] for group in groups] * len(rows),
        "frames": [len(group) for group in groups] * len(rows),
        "time_s": np.tile(times, len(rows)),
        "wall_power": mean_power(levels.wall, curve).T.ravel(),
        "cavity_power": mean_power(levels.cavity, curve).T.ravel(),
    }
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
    findings.measures["segments_analysed"] = sum(row["status"] in ("ok", "no_refill") for row in rows)
    if not findings.measures["segments_analysed"]:
        findings.reasons.append(f"no perfusion: {reason_if_none}")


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


def _frames_of_points(
    area: np.ndarray, times_s: np.ndarray, refill: range, protocol: Protocol
) -> tuple[list[int], list[list[int]]]:
    """Return the ES frames of the refill, and the frames that each point of the curve pools."""
    frames, times = np.array(refill), times_s[refill]
    if protocol.es_frames:
        systoles = sorted({frame for frame in protocol.es_frames if frame in refill})
    else:
        systoles = (frames if is_triggered(times) else frames[end_systoles(area[refill], times)]).tolist()
    if protocol.es_frames or is_triggered(times) or protocol.window == 0 or len(systoles) < 2:
        return systoles, [[frame] for frame in systoles]
    reach = protocol.window * np.median(np.diff(times_s[systoles]))
    groups = [frames[np.abs(times - times_s[frame]) <= reach].tolist() for frame in systoles]
    # The first ES can come most of a beat after the flash; the frames right after it show where the curve starts.
    baseline = [frame for frame in frames[times < times[0] + _BASELINE_S].tolist() if frame < groups[0][0]]
    return systoles, [baseline, *groups] if baseline else groups


def _is_dark(power: np.ndarray) -> np.ndarray:
    """Return a mask of the parts whose (7,) mean `power` is far below that of the better-lit ones."""
    return power < np.percentile(np.nan_to_num(power), 70) * 10 ** (-_SHADOW_DB / 10)


def _is_steady(times: np.ndarray, blood: np.ndarray, findings: Findings) -> bool:
    """Return whether the cavity's power `blood` holds steady over `times`, and record its drift in `findings`."""
    change = float(np.expm1(np.polyfit(times, np.log(np.nan_to_num(blood) + 1e-12), 1)[0] * np.ptp(times)))
    findings.measures["cavity_drift_percent"] = 100 * change
    if abs(change) > _DRIFT:
        findings.reasons.append(
            f"the cavity's power changes by {change:+.0%}, as after a bolus: beta is biased, and flow withheld"
        )
    return abs(change) <= _DRIFT
