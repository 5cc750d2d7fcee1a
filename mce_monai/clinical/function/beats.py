"""Beats and their rhythm, from the cavity's area. End-diastole (ED) and end-systole (ES) are its extremes in each."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mce_monai.shape.cycle import beat_frames, end_systoles

REGULAR, ECTOPIC, IRREGULAR = "regular", "ectopic beats", "irregular"
_ECTOPIC = 0.2  # departure from the steady beats' length
_STEADY, _STEADY_SHARE = 0.06, 0.5  # in a regular rhythm, so many beats differ this little from one length
_SEEN_FILLING = 0.1  # of the swing: a cavity that rose by this much before a maximum has shown its ED
_NEXT_CONTRACTION = 0.3  # of the swing; the pause in diastole falls by less
_FULL = 0.85  # of the swing
_FILLED_AT_PAUSE = (0.4, 0.75)  # of the swing; a fuller pause may be that of a clip which starts after its ED
_PAUSE_SPEED = 0.35  # of the fastest filling
_SHORTEST_LOOP_S = 0.4
_R_WAVE_REACH_S = 0.08


class Beat(NamedTuple):
    """One beat, given by the indices of its ED and ES frames. Only a `regular` beat counts towards a clip's result."""

    ed: int
    es: int
    regular: bool = True


class Rhythm(NamedTuple):
    """What the spacing of a clip's beats shows."""

    beats: list[Beat]
    """The beats whose ED and ES were both seen, in order."""
    name: str | None = None
    """`regular`, `ectopic beats` or `irregular`; None for fewer than three intervals."""
    rate_bpm: float | None = None
    """Beats per minute, if the frames' times are known and a whole cycle was seen."""
    lengths_s: tuple[float, ...] = ()
    """The length of each such cycle."""


def find_rhythm(
    area: np.ndarray,
    times_s: np.ndarray | None,
    r_waves_s: np.ndarray | None = None,
    unusable: np.ndarray | None = None,
) -> Rhythm:
    """Find the beats of a clip by pairing each ES with the ED before it.

    The first beat counts only if its ED was seen: the cavity filled before it, or is as large as at the later EDs, or
    the clip is a loop from one ED to the next, or an R wave marks it. A lone ES may take the ED after it.

    Args:
        area: the cavity's (T,) areas, in any unit.
        times_s: the (T,) frame times in seconds, or None if unknown.
        r_waves_s: when the ECG had its R waves, on the same clock. ED is then the largest frame near one.
        unusable: a (T,) mask of flash frames. A beat that holds or touches one is not `regular`, and an interval that
            holds one says nothing of the rhythm, since the flash may hide a beat.

    Returns:
        The rhythm. Among regular beats, one is not `regular` if it, or the one before it, is over a fifth shorter or
        longer than the steady ones. In an irregular rhythm all count.
    """
    systoles, beats = end_systoles(area, times_s), []
    clock = np.arange(len(area)) if times_s is None else times_s
    lengths = np.diff(clock[systoles])
    hidden = np.zeros(len(area), bool) if unusable is None else unusable
    is_clear = np.array([not hidden[max(start - 2, 0) : stop + 3].any() for start, stop in pairwise(systoles)], bool)
    lengths, is_odd = lengths[is_clear], np.zeros(len(is_clear), bool)
    name, is_odd[is_clear] = _rhythm_of(lengths, np.ptp(clock) / max(len(clock) - 1, 1))
    for index, (start, es) in enumerate(zip([0, *systoles], systoles.tolist(), strict=False)):
        marked = _ed_at_r_wave(area, times_s, r_waves_s, start, es)
        ed = int(start + area[start : es + 1].argmax()) if marked is None else marked
        is_seen = index > 0 or marked is not None or _shows_first_ed(area, times_s, ed, systoles)
        if is_seen and _shows_es(area, ed, es, is_last=index == len(systoles) - 1):
            beats.append(Beat(ed, es, not is_odd[max(index - 2, 0) : index].any()))
    if not beats and len(systoles) == 1:
        beats = _beat_that_begins_at_es(area, int(systoles[0]))
    beats = [beat._replace(regular=beat.regular and not touches(beat, hidden)) for beat in beats]
    if not len(lengths) and beats and r_waves_s is not None:
        lengths = np.diff(r_waves_s)
    return (
        Rhythm(beats, name, 60 / lengths.mean(), tuple(lengths))
        if times_s is not None and len(lengths)
        else Rhythm(beats, name)
    )


def touches(beat: Beat, frames: np.ndarray) -> bool:
    """Say whether the (T,) mask `frames` marks any from just before a beat's first frame to just after its last."""
    first, last = sorted((beat.ed, beat.es))
    return bool(frames[max(first - 1, 0) : last + 2].any())


def _beat_that_begins_at_es(area: np.ndarray, es: int) -> list[Beat]:
    """Both ends are seen if the cavity was still shrinking before the ES, and is well into the next beat at the end."""
    ed = es + int(area[es:].argmax())
    swing = area[ed] - area[es]
    is_whole = area[:es].max() - area[es] > _SEEN_FILLING * swing and area[ed] - area[-1] > _NEXT_CONTRACTION * swing
    return [Beat(ed, es)] if is_whole and area[ed] == area.max() else []


def _rhythm_of(lengths: np.ndarray, frame_interval: float) -> tuple[str | None, np.ndarray]:
    """The rhythm's name, and which of the intervals between the end-systoles are ectopic."""
    if len(lengths) < 3:
        return None, np.zeros(len(lengths), bool)
    alike = np.abs(lengths - lengths[:, None]) <= np.maximum(_STEADY * lengths[:, None], 1.1 * frame_interval)
    steady = alike[alike.sum(axis=1).argmax()]
    is_odd = np.abs(lengths / np.median(lengths[steady]) - 1) > _ECTOPIC
    if is_odd.any() and steady.mean() < _STEADY_SHARE and len(lengths) > 3:
        return IRREGULAR, np.zeros(len(lengths), bool)
    return ECTOPIC if is_odd.any() else REGULAR, is_odd


def _ed_at_r_wave(
    area: np.ndarray, times_s: np.ndarray | None, r_waves_s: np.ndarray | None, start: int, es: int
) -> int | None:
    """The largest frame near the last R wave before an ES, unless the cavity's curve contradicts the ECG."""
    if times_s is None or r_waves_s is None:
        return None
    before = r_waves_s[r_waves_s < times_s[es]]
    frames = np.arange(start, es)
    near = frames[np.abs(times_s[frames] - before.max()) <= _R_WAVE_REACH_S] if len(before) else frames[:0]
    if not len(near) or area[near].max() - area[es] < _FULL * (area[start : es + 1].max() - area[es]):
        return None
    return int(near[area[near].argmax()])


def _shows_first_ed(area: np.ndarray, times_s: np.ndarray | None, ed: int, systoles: np.ndarray) -> bool:
    es = systoles[0]
    swing = area[ed] - area[es]
    if swing < 0.7 * (area.max() - area[es]):
        return False
    if area[ed] - area[: ed + 1].min() > _SEEN_FILLING * swing:
        return True
    if len(systoles) > 1:
        return bool(swing > 0.95 * (area[es : systoles[1]].max() - area[es]))
    # A loop ends about as full as it began. One that was cut in mid-contraction begins at full speed.
    lead = max(round(0.06 * beat_frames(area, times_s)), 1)
    falls = area[: es + 1 - lead] - area[lead : es + 1]
    starts_slowly = len(falls) > 0 and falls[0] < 0.75 * falls.max()
    is_long = times_s is None or np.ptp(times_s) >= _SHORTEST_LOOP_S
    refills = area[es:].max() - area[es]
    is_loop = is_long and refills < swing / _FULL and es < 0.65 * len(area)
    return bool(is_loop and ((starts_slowly and refills > 0.7 * swing) or _is_fuller_than_pause(area, ed, es)))


def _is_fuller_than_pause(area: np.ndarray, ed: int, es: int) -> bool:
    """Filling pauses before the atrium contracts, so a first frame that is clearly fuller than that is at an ED."""
    swing, rises = area[ed] - area[es], np.diff(area[es:])
    filled = area[es:-1] - area[es]
    pauses = np.flatnonzero((filled > _FILLED_AT_PAUSE[0] * swing) & (rises < _PAUSE_SPEED * rises.max()))
    return len(pauses) > 0 and bool(filled[pauses[rises[pauses].argmin()]] < _FILLED_AT_PAUSE[1] * swing)


def _shows_es(area: np.ndarray, ed: int, es: int, *, is_last: bool) -> bool:
    """A last minimum may be a pause in a contraction that the clip cuts short, unless the cavity fills again."""
    others = area[:ed].min(initial=np.inf)
    swing = area[ed] - area[es]
    return (
        not is_last or area[es:].max() - area[es] > _SEEN_FILLING * swing or area[es] - others < _SEEN_FILLING * swing
    )
