"""Frames that a person has named, in place of those that would be found."""

from collections.abc import Sequence

import numpy as np

from mce_monai.clinical.beats import Beat
from mce_monai.errors import InputError
from mce_monai.shape.cycle import is_triggered

Frames = int | Sequence[int] | None


def checked_frames(name: str, frames: Frames, count: int) -> list[int]:
    """Give the frame numbers of the setting `name` as a list, once each is known to be in a clip of `count` frames."""
    numbers = np.atleast_1d([] if frames is None else frames).tolist()
    if wrong := [number for number in numbers if not (isinstance(number, int) and 0 <= number < count)]:
        raise InputError(f"{name} holds {wrong[0]}, but the frames are 0 to {count - 1}")
    return numbers


def given_beats(ed_frames: Frames, es_frames: Frames, area: np.ndarray, times_s: np.ndarray | None) -> list[Beat]:
    """Pair the given frames into beats. With ES frames alone, ED is the frame of largest cavity `area` before each."""
    ed, es = checked_frames("ed_frames", ed_frames, len(area)), checked_frames("es_frames", es_frames, len(area))
    if es and not ed and not is_triggered(times_s):
        es = sorted(es)
        ed = [start + int(area[start : stop + 1].argmax()) for start, stop in zip([0, *es], es, strict=False)]
    return [Beat(*pair) for pair in zip(ed, es, strict=False) if pair[0] != pair[1]]
