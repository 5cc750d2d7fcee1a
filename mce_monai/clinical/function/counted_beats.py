"""Which beats of a clip count: those that are found, as a person's edits leave them. Their signs are taken last."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mce_monai.clinical.edits import NO_EDITS, Edits
from mce_monai.clinical.findings import Findings
from mce_monai.clinical.function.beats import ECTOPIC, IRREGULAR, Beat, Rhythm, find_rhythm, touches
from mce_monai.clinical.function.given_frames import corrected_beats
from mce_monai.shape.cycle import is_beating, is_triggered


class FoundBeats(NamedTuple):
    """What a clip's curve shows before any edit."""

    beats: list[Beat]
    """Its beats, or none if not one of them counts."""
    rhythm: Rhythm
    area_swing: float | None = None
    """As a share of the largest area; None for a lone frame, and for a clip with one frame a beat."""
    lacks_whole_beat: bool = False
    lacks_usable_beat: bool = False


def find_beats(
    area: np.ndarray,
    times_s: np.ndarray | None,
    r_waves_s: np.ndarray | None = None,
    flash: np.ndarray | None = None,
    scale_changes: Sequence[int] = (),
) -> FoundBeats:
    """Find the beats in the first stretch of a clip that has one scale and a beat.

    Args:
        area: the cavity's (T,) areas, in any unit.
        times_s: the (T,) frame times, if they are known.
        r_waves_s: when the ECG had its R waves.
        flash: the (T,) mask of flash frames. A beat that touches one does not count.
        scale_changes: the frames at which the depth or the zoom changes.
    """
    if len(area) == 1 or is_triggered(times_s):
        return FoundBeats([], Rhythm([]))
    pieces = np.split(np.arange(len(area)), scale_changes)
    flash = np.zeros(len(area), bool) if flash is None else flash
    frames, rhythm = max(pieces, key=len), Rhythm([])
    for piece in pieces:
        found = find_rhythm(area[piece], None if times_s is None else times_s[piece], r_waves_s, flash[piece])
        if found.beats:
            frames, rhythm = piece, found
            break
    swing = float(np.ptp(area[frames]) / max(area[frames].max(), 1e-12))
    if not is_beating(area[frames]):
        return FoundBeats([], Rhythm([]), swing)
    beats = [beat._replace(ed=int(frames[beat.ed]), es=int(frames[beat.es])) for beat in rhythm.beats]
    if not beats:
        extremes = Beat(int(frames[area[frames].argmax()]), int(frames[area[frames].argmin()]))
        beats = [extremes._replace(regular=not touches(extremes, flash))]
    is_usable = any(beat.regular for beat in beats)
    return FoundBeats(beats if is_usable else [], rhythm, swing, not rhythm.beats, not is_usable)


def counted_beats(
    found: FoundBeats,
    area: np.ndarray,
    times_s: np.ndarray | None,
    given: Sequence[Beat] = (),
    edits: Edits = NO_EDITS,
    beat_curve: np.ndarray | None = None,
) -> tuple[list[Beat], Findings]:
    """Apply a person's choices to the beats that were found, and take the signs of the beats that then count.

    Args:
        found: the clip's own beats. Its heart rate and rhythm hold, whichever beats are measured.
        area: the cavity's (T,) areas as they are measured, after any tracing.
        times_s: the (T,) frame times, if they are known.
        given: beats that replace those that were found.
        edits: a person's marks, tracings and dropped beats.
        beat_curve: the (T,) areas in which the beats were found, if those are not `area`.

    Returns:
        All beats, of which the `regular` ones count, and findings with the heart rate and the rhythm.
    """
    unedited = list(given) or found.beats
    beats = corrected_beats(unedited, area if beat_curve is None else beat_curve, edits)
    used = [beat for beat in beats if beat.regular]
    findings = _rhythm_findings(found.rhythm, times_s)
    if is_triggered(times_s) and not beats:
        findings.notes.append("no EF: the clip has one frame a beat")
    if not beats and found.area_swing is not None:
        findings.signs |= {"area_swing": found.area_swing, "lacks_usable_beat": found.lacks_usable_beat}
    has_set_both_ends = bool(given or (edits.ed_marks and edits.es_marks))
    rests_on_extremes = found.lacks_whole_beat or bool(beats and not unedited)
    findings.signs["lacks_whole_beat"] = rests_on_extremes and not has_set_both_ends
    findings.signs["is_every_beat_dropped"] = bool(beats) and not used
    if not used:
        return beats, findings

    if found.rhythm.name == IRREGULAR:
        findings.signs["irregular_beats"] = len(used)
        share = "all" if len(used) == len(found.beats) else "the chosen"
        averaged = f"the mean of {share} {len(used)} beats" if len(used) > 1 else "that of one beat"
        findings.notes.append(f"the rhythm is irregular, and the result is {averaged}")
    else:
        fractions = [100 * (1 - (area[beat.es] / area[beat.ed]) ** 1.5) for beat in used]
        spread = np.ptp(np.percentile(fractions, [10, 90]))
        findings.signs |= {"ef_spread": spread, "ef_spread_share": spread / max(np.mean(fractions), 1)}
    if found.rhythm.name == ECTOPIC and not given:
        findings.notes.append("ectopic beats, and the beat after each, are left out")
    findings.signs |= _signs_of_set_beats(used, unedited, found.beats, area)
    return beats, findings


def _rhythm_findings(rhythm: Rhythm, times_s: np.ndarray | None) -> Findings:
    known = {"heart_rate_bpm": rhythm.rate_bpm, "rhythm": rhythm.name}
    findings = Findings({name: value for name, value in known.items() if value is not None})
    if times_s is not None and rhythm.lengths_s:
        findings.details = {"beat_lengths_s": rhythm.lengths_s, "frame_interval_s": np.median(np.diff(times_s))}
    return findings


def _signs_of_set_beats(
    used: Sequence[Beat], unedited: Sequence[Beat], found: Sequence[Beat], area: np.ndarray
) -> dict[str, float]:
    """A slip of the hand can put an ES beside its ED, or on the wrong side of it."""
    set_beats = [beat for beat in used if beat[:2] not in {own[:2] for own in found}]
    if not set_beats:
        return {}
    usual_swing = np.median([area[beat.ed] - area[beat.es] for beat in found]) if found else np.ptp(area)
    least_swing = min(area[beat.ed] - area[beat.es] for beat in set_beats)
    signs = {"set_beat_swing": max(least_swing, 0) / usual_swing} if usual_swing > 0 else {}
    # A clip may rightly run from an ES to the next ED, so only a change of the order counts.
    if unedited and all(beat.ed < beat.es for beat in unedited):
        signs["reversed_beats"] = sum(beat.ed > beat.es for beat in set_beats)
    return signs
