"""Frames that a person has named, in place of those that would be found."""

from collections.abc import Sequence

import numpy as np

from mce_monai.clinical.edits import Edits
from mce_monai.clinical.function.beats import Beat
from mce_monai.errors import InputError
from mce_monai.shape.cycle import is_triggered

Frames = int | Sequence[int] | None

_NEAR_END = 0.2  # of the cavity's swing; a frame that was traced this near an ED or ES was traced as that


def checked_frames(name: str, frames: Frames, count: int) -> list[int]:
    """Give the frame numbers of the setting `name` as a list, once each is known to be in a clip of `count` frames."""
    numbers = np.atleast_1d([] if frames is None else frames).tolist()
    if wrong := [number for number in numbers if not (isinstance(number, int) and 0 <= number < count)]:
        raise InputError(f"{name} holds {wrong[0]}, but the frames are 0 to {count - 1}")
    return numbers


def check_pairs(ed_frames: Frames, es_frames: Frames) -> None:
    """Raise `InputError` unless each of the `ed_frames`, if any are given, has another frame among `es_frames`."""
    if ed_frames is None:
        return
    if np.size(ed_frames) != (0 if es_frames is None else np.size(es_frames)):
        raise InputError("give as many es_frames as ed_frames")
    if np.any(np.ravel(ed_frames) == np.ravel([] if es_frames is None else es_frames)):
        raise InputError("one frame cannot be both ED and ES")


def given_beats(ed_frames: Frames, es_frames: Frames, area: np.ndarray, times_s: np.ndarray | None) -> list[Beat]:
    """Pair the given frames into beats, each of which counts once.

    With ES frames alone, ED is the frame of largest cavity `area` before each. If none has a larger frame before it,
    the clip's largest other frame is the ED of the first.
    """
    ed, es = checked_frames("ed_frames", ed_frames, len(area)), checked_frames("es_frames", es_frames, len(area))
    if es and not ed and not is_triggered(times_s):
        es = sorted(es)
        ed = [start + int(area[start : stop + 1].argmax()) for start, stop in zip([0, *es], es, strict=False)]
        if ed == es and len(area) > 1:  # without any beat, those that were found would pass for the given ones
            es, largest_first = es[:1], np.argsort(-area).tolist()
            ed = [next(frame for frame in largest_first if frame != es[0])]
    return [Beat(*pair) for pair in dict.fromkeys(zip(ed, es, strict=False)) if pair[0] != pair[1]]


def corrected_beats(beats: Sequence[Beat], area: np.ndarray, edits: Edits) -> list[Beat]:
    """Give the beats with a person's marks and tracings as their ED and ES, and the dropped ones as not `regular`.

    `area` is the cavity's (T,) areas. Where no beat was found, the first marks make one.
    """
    if not beats and (edits.ed_marks or edits.es_marks):
        beats = [Beat(int(area.argmax()), int(area.argmin()))]
    eds = _moved([beat.ed for beat in beats], -area, checked_frames("ed_marks", edits.ed_marks, len(area)), edits)
    ess = corrected_systoles([beat.es for beat in beats], area, edits)
    kept = kept_systoles(ess, edits)
    return [Beat(ed, es, beat.regular and es in kept) for ed, es, beat in zip(eds, ess, beats, strict=True) if ed != es]


def corrected_systoles(systoles: Sequence[int], area: np.ndarray, edits: Edits) -> list[int]:
    """Give the ES frames with a person's marks and tracings in their places."""
    return _moved(list(systoles), area, checked_frames("es_marks", edits.es_marks, len(area)), edits)


def kept_systoles(systoles: Sequence[int], edits: Edits) -> list[int]:
    """Give the ES frames of the beats that a person has not dropped."""
    reach = np.min(np.abs(np.diff(systoles))) / 3 if len(systoles) > 1 else np.inf
    return [frame for frame in systoles if all(abs(frame - dropped) > reach for dropped in edits.dropped_beats)]


def _moved(minima: list[int], curve: np.ndarray, marks: Sequence[int], edits: Edits) -> list[int]:
    """Each minimum of `curve` gives way to the lowest traced frame in its trough, and then to a mark beside it."""
    moved, traced = minima.copy(), np.array([frame for frame in edits.tracings if frame < len(curve)], int)
    for index, frame in enumerate(minima if len(traced) and not edits.es_frames else ()):
        rims = np.flatnonzero(curve > curve[frame] + _NEAR_END * np.ptp(curve))
        inside = (traced > rims[rims < frame].max(initial=-1)) & (traced < rims[rims > frame].min(initial=len(curve)))
        near = traced[inside & (np.abs(traced[:, None] - minima).argmin(axis=1) == index)]
        moved[index] = int(near[curve[near].argmin()]) if len(near) else frame
    for mark in marks if minima else ():
        moved[np.abs(np.subtract(minima, mark)).argmin()] = mark
    return moved
