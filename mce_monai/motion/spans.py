"""Which frames of a clip are followed for one beat."""

from typing import NamedTuple

import numpy as np

_LEAD = 0.5  # of a systole, since the contours may put the end-diastole late
_LONGEST_DIASTOLE, _USUAL_BEAT = 2.2, 2.6  # in systoles; the first stays short of the next beat but one
_REFILLED = 0.8  # of the swing
_MOST_SYSTOLE_STEPS = 40
_REPEAT_SHARE = 0.25  # of the usual change between frames; a compressed repeat is not exact


class Span(NamedTuple):
    """The frames from just before an end-diastole to the next one, or as far towards it as the clip goes."""

    frames: np.ndarray
    """Their (N,) indices in the clip. They descend if the end-systole was seen before the end-diastole."""
    phases: np.ndarray
    """Their (N,) times since the end-diastole, in beats."""
    ed: int
    """The end-diastole's place in `frames`."""
    es: int
    """The end-systole's."""


def span_of_beat(ed: int, es: int, area: np.ndarray, clock: np.ndarray, usable: np.ndarray) -> Span | None:
    """Choose the frames for the beat with the frames `ed` and `es`; None unless all between these are usable.

    Args:
        ed, es: frames of the clip, in either order. If they are the same, there is no beat.
        area: the cavity's (T,) areas, in any unit.
        clock: the (T,) frame times, in any unit.
        usable: a (T,) mask of the frames that may be followed.
    """
    if ed == es:
        return None
    systole, direction = abs(es - ed), 1 if es > ed else -1
    stride = -(-systole // _MOST_SYSTOLE_STEPS)
    steps = np.arange(-round(_LEAD * systole / stride), (1 + _LONGEST_DIASTOLE) * systole / stride + 1)
    frames = ed + direction * stride * steps.astype(int)
    frames = frames[(frames >= 0) & (frames < len(area))]
    ed_place, es_place = (int(np.abs(frames - frame).argmin()) for frame in (ed, es))
    gaps = np.flatnonzero(~usable[frames])
    if np.any((gaps >= ed_place) & (gaps <= es_place)):
        return None
    first, stop = gaps[gaps < ed_place].max(initial=-1) + 1, gaps[gaps > es_place].min(initial=len(frames))

    last = es_place + int(area[frames[es_place:stop]].argmax())
    times = np.abs(clock[frames] - clock[frames[0]]) - abs(clock[ed] - clock[frames[0]])
    is_whole = last > es_place and area[frames[last]] - area[es] > _REFILLED * (area[ed] - area[es])
    beat_length = times[last] if is_whole else _USUAL_BEAT * times[es_place]
    kept = slice(first, last + 1)
    return Span(frames[kept], times[kept] / beat_length, int(ed_place - first), int(es_place - first))


def without_repeats(span: Span, frames: np.ndarray) -> Span:
    """Leave out of a span those of the clip's 8-bit (T, H, W) `frames` that only repeat the one before.

    A video made at another rate than the scan has such frames, in which the muscle would seem to stop.
    """
    step = max(frames.shape[1] // 64, 1)
    changes = np.abs(np.diff(frames[span.frames, ::step, ::step].astype(np.int16), axis=0)).mean(axis=(1, 2))
    is_new = np.concatenate([[True], changes > _REPEAT_SHARE * np.percentile(changes, 90)])
    places = np.cumsum(is_new) - 1
    return Span(span.frames[is_new], span.phases[is_new], int(places[span.ed]), int(places[span.es]))
