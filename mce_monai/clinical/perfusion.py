"""Blood flow in each segment of a flash-replenishment clip, or the reason why there is no figure."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mce_monai.clinical.areas import cavity_area
from mce_monai.clinical.beats import end_systoles, is_triggered
from mce_monai.clinical.findings import Findings, columns_of
from mce_monai.clinical.flash import replenishments
from mce_monai.clinical.replenishment import Refill, fit_refill
from mce_monai.clinical.segments import SEGMENT_NAMES, TERRITORIES, Levels, clear_blood, mean_power, sample_levels
from mce_monai.errors import InputError
from mce_monai.shape.landmarks import ENDO_APEX, base_of

MIN_BEATS = 6
TISSUE_G_PER_ML = 1.05
_LONGEST_FLASH_GAP_S = 0.07
_BASELINE_S = 0.1
_SHADOW_DB = 7.0
_NO_REFILL_VOLUME = 0.015  # of the cavity's power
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
    """What is known about a clip besides its pixels."""

    segments: Sequence[int]
    """The AHA number of each part of the wall."""
    power_of_level: np.ndarray
    """The scanner's grey curve, inverted: 256 echo powers."""
    curve_is_known: bool = True
    flash_end: int | None = None
    """The first frame after the flash, in place of the detected one."""
    es_frames: Sequence[int] = ()
    window: float = 0.15
    """Each beat's point pools the frames within this share of a beat from its ES; 0 takes that frame alone."""
    dynamic_range_db: float | None = None
    """If the curve comes from one, the analysis is repeated with 10 dB less and more."""


def measure_perfusion(
    frames: np.ndarray, landmarks: np.ndarray, protocol: Protocol, *,
    times_s: np.ndarray | None, flash: np.ndarray, sector: np.ndarray, aspect: float = 1.0,
) -> Findings:  # fmt: skip
    """Of (T, H, W) original frames, their (T, 76, 2) landmarks in pixels, the `flash` frames and the `sector` mask."""
    rows: list[dict[str, Any]] = [
        {"segment": n, "name": SEGMENT_NAMES[n], "territory": TERRITORIES[n]} for n in protocol.segments
    ]
    findings = Findings()

    def finish(status: str | None = None) -> Findings:
        for row in rows:
            row["status"] = row.get("status", status)
            row["reason"] = REASONS.get(row["status"], "")
        findings.tables["perfusion"] = columns_of(
            [dict.fromkeys(("segment", "name", "territory", "status", "beta_per_s")) | row for row in rows]
        )
        findings.measures["segments_analysed"] = analysed = sum(row["status"] in ("ok", "no_refill") for row in rows)
        if not analysed:
            findings.reasons.append(f"no perfusion: {REASONS[status] if status else 'no segment could be analysed'}")
        return findings

    if (refill := _choose_refill(flash, protocol.flash_end, times_s, findings)) is None:
        return finish("no_flash")
    findings.measures["flash_end_frame"] = refill.start
    if times_s is None:
        return finish("no_timing")
    systoles, groups = _frames_of_points(cavity_area(landmarks), times_s, refill, protocol)
    findings.measures["perfusion_beats"] = len(systoles)
    if len(systoles) < MIN_BEATS:
        return finish("too_few_beats")

    def pooled(group: Sequence[int]) -> Levels:
        wall, cavity, coverage, places = zip(
            *(sample_levels(frames[f], landmarks[f], sector, aspect) for f in group), strict=True
        )
        return Levels(np.sum(wall, axis=0), np.sum(cavity, axis=0), np.mean(coverage, axis=0), np.mean(places, axis=0))

    levels = Levels(*map(np.array, zip(*map(pooled, groups), strict=True)))
    levels = levels._replace(cavity=clear_blood(levels.cavity, protocol.power_of_level))
    # A triggered clip's next frame comes a beat after the flash, when the refill is well under way.
    zero = min(times_s[refill.start], times_s[max(refill.start - 1, 0)] + _LONGEST_FLASH_GAP_S)
    times = np.array([times_s[group].mean() for group in groups]) - zero
    wall, cavity = (mean_power(counts, protocol.power_of_level) for counts in levels[:2])
    late = slice(len(groups) // 4, None)  # the flash also thins the cavity's bubbles for a beat or two
    blood = mean_power(levels.cavity[late].sum(axis=0), protocol.power_of_level)
    lit = [f for f in (refill.start - 3, refill.start - 2) if f >= 0 and flash[f]]
    shadowed = _is_dark(blood) | (_is_dark(mean_power(pooled(lit).wall, protocol.power_of_level)) if lit else False)
    saturated = levels.cavity[late][..., 254:].sum(axis=(0, 2)) > 0.1 * levels.cavity[late].sum(axis=(0, 2))
    absolute = _is_steady(times[late], mean_power(levels.cavity[late].sum(axis=1), protocol.power_of_level), findings)
    if not protocol.curve_is_known:
        findings.reasons.append(
            "the tint is not a known map, so grey levels are estimated and there is no absolute flow"
        )

    length = np.median(np.linalg.norm((landmarks[:, ENDO_APEX] - base_of(landmarks)) * [1, aspect], axis=1))
    for part, row in enumerate(rows):
        row["coverage"] = levels.coverage[:, part].mean()
        if row["coverage"] < 0.5 or not np.isfinite(wall[:, part]).all():
            row["status"] = "outside_sector"
            continue
        weights = levels.wall[:, part].sum(axis=1)
        places = levels.places[:, part] / length
        fit = fit_refill(times, wall[:, part], weights, places)
        row["status"] = "shadowed" if shadowed[part] else _status(fit, times, wall[:, part] / blood[part])
        if row["status"] == "ok":
            row |= _values(fit, np.nan if saturated[part] else blood[part], absolute and protocol.curve_is_known)
            row["flags"] = "; ".join(
                ["cavity saturated"] * int(saturated[part])
                + ["spill from the cavity, or a weak flash"] * int(fit.offset > 0.35 * fit.plateau)
            )
            for change in (-10, 10) if protocol.dynamic_range_db else ():
                curve = protocol.power_of_level ** (1 + change / (protocol.dynamic_range_db or 1))
                other = fit_refill(times, mean_power(levels.wall[:, part], curve), weights, places)
                name = "10_db_less" if change < 0 else "10_db_more"
                row[f"beta_per_s_{name}"] = other.beta_per_s
                volume = other.plateau / mean_power(levels.cavity[late, part].sum(axis=0), curve)
                row[f"relative_blood_volume_{name}"] = np.nan if saturated[part] else float(volume)
    findings.tables["perfusion_points"] = columns_of(
        [
            {
                "segment": row["segment"],
                "frame": group[len(group) // 2],
                "frames": len(group),
                "time_s": time,
                "wall_power": w,
                "cavity_power": c,
            }
            for part, row in enumerate(rows)
            for group, time, w, c in zip(groups, times, wall[:, part], cavity[:, part], strict=True)
        ]
    )
    findings.details["perfusion_es_frames"] = systoles
    return finish()


def _choose_refill(
    flash: np.ndarray, flash_end: int | None, times_s: np.ndarray | None, findings: Findings
) -> range | None:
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
    """The ES frames of the refill, and the frames that each point of the curve pools."""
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
    """Parts far darker than the better-lit ones."""
    return power < np.percentile(np.nan_to_num(power), 70) * 10 ** (-_SHADOW_DB / 10)


def _is_steady(times: np.ndarray, blood: np.ndarray, findings: Findings) -> bool:
    change = float(np.expm1(np.polyfit(times, np.log(np.nan_to_num(blood) + 1e-12), 1)[0] * np.ptp(times)))
    findings.measures["cavity_drift_percent"] = 100 * change
    if abs(change) > _DRIFT:
        findings.reasons.append(
            f"the cavity's power changes by {change:+.0%}, as after a bolus: beta is biased, and flow withheld"
        )
    return abs(change) <= _DRIFT


def _status(fit: Refill, times: np.ndarray, relative_power: np.ndarray) -> str:
    late = relative_power[len(times) * 2 // 3 :].mean()
    if late - relative_power[0] < _NO_REFILL_VOLUME / 2 and late < 2 * _NO_REFILL_VOLUME:
        return "no_refill"
    if late < 1.25 * relative_power[0] or fit.beta_per_s * times[1] > 4:
        return "too_fast"
    if fit.beta_per_s * times[-1] < 1.5:
        return "plateau_not_reached"
    return "too_noisy" if fit.beta_se > 0.5 * fit.beta_per_s else "ok"


def _values(fit: Refill, blood: float, absolute: bool) -> dict[str, float]:
    flow = fit.plateau * fit.beta_per_s
    per_minute_and_gram = 60 / TISSUE_G_PER_ML if absolute else np.nan  # Vogel et al., JACC 2005
    return {
        "beta_per_s": fit.beta_per_s,
        "beta_se_per_s": fit.beta_se,
        "beta_low_per_s": fit.beta_interval[0],
        "beta_high_per_s": fit.beta_interval[1],
        "plateau": fit.plateau,
        "plateau_se": fit.plateau_se,
        "rise": fit.plateau - fit.offset,
        "offset": fit.offset,
        "offset_se": fit.offset_se,
        "a_beta_per_s": flow,
        "a_beta_se_per_s": fit.flow_se,
        "relative_blood_volume": fit.plateau / blood,
        "relative_flow_per_s": flow / blood,
        "flow_ml_per_min_per_g": flow / blood * per_minute_and_gram,
        "flow_se_ml_per_min_per_g": fit.flow_se / blood * per_minute_and_gram,
    }
