"""Which frames of a flash clip make the points of its refill curves."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mce_monai.clinical.edits import NO_EDITS, Edits
from mce_monai.clinical.function.given_frames import corrected_systoles, kept_systoles
from mce_monai.shape.cycle import end_systoles, is_triggered

_BASELINE_S = 0.1
_STEADY_AFTER_S = 12.0  # an earlier flash's refill has ended by then
_MOST_BEATS_BEFORE = 3


class Points(NamedTuple):
    """The N points of a clip's refill curves."""

    groups: list[list[int]]
    """The frames that each one pools."""
    times_s: np.ndarray
    """Their (N,) times from the first frame after the flash. Those before it are negative, and show the plateau."""
    systoles: list[int]
    """The ES frames after the flash."""
    gap_s: float
    """How long before that first frame the flash may have ended."""
    at_es: np.ndarray
    """(N,) whether a point lies at end-systole, as all do but the one right after the flash in a real-time clip."""


def steady_frames(times_s: np.ndarray, flash: np.ndarray, flash_end: int) -> np.ndarray:
    """Give the frames before a flash in which the wall was full, long after any earlier one in the mask `flash`."""
    clear = np.flatnonzero(~flash[:flash_end])
    earlier = np.flatnonzero(flash[: clear.max(initial=0)])
    return clear[times_s[clear] > times_s[earlier].max(initial=-np.inf) + _STEADY_AFTER_S]


def refill_points(
    area: np.ndarray,
    times_s: np.ndarray,
    refill: range,
    before: np.ndarray,
    es_frames: Sequence[int],
    window: float,
    edits: Edits = NO_EDITS,
) -> Points:
    """Give a point for each end-systole of a refill and of the steady beats before its flash.

    Args:
        area: the cavity's (T,) areas.
        times_s: the (T,) frame times.
        refill: the frames after the flash.
        before: those before it that show the plateau.
        es_frames: the frames to measure, in place of the detected ones.
        window: each point pools the frames within this share of a beat from its ES.
        edits: a person's marks, tracings and dropped beats.
    """
    after, first_s, reach = np.array(refill), times_s[refill.start], 0.0
    if es_frames:
        systoles, steady = np.intersect1d(es_frames, after), np.intersect1d(es_frames, before)
    elif is_triggered(times_s[after]):
        systoles, steady = after, before
    else:
        systoles = after[end_systoles(area[after], times_s[after])]
        steady = _smallest_if_systolic(area, before, systoles, after)
        reach = window * np.median(np.diff(times_s[systoles])) if len(systoles) > 1 else 0.0
    if edits != NO_EDITS:
        everywhere = [*steady.tolist(), *systoles.tolist()]
        kept = kept_systoles(corrected_systoles(everywhere, area, edits), edits)
        systoles, steady = np.intersect1d(kept, after).astype(int), np.intersect1d(kept, before).astype(int)
        reach *= len(systoles) > 0

    def round_each(centres: np.ndarray, frames: np.ndarray) -> list[list[int]]:
        return [frames[np.abs(times_s[frames] - times_s[centre]) <= reach].tolist() for centre in centres]

    groups = round_each(systoles, after)
    # The first ES can come most of a beat after the flash; the frames right after it show where the curve starts.
    baseline = after[(times_s[after] < first_s + _BASELINE_S) & (after < groups[0][0])].tolist() if reach else []
    groups = [*round_each(steady[-_MOST_BEATS_BEFORE:], before), *([baseline] if baseline else []), *groups]
    times = np.array([times_s[group].mean() for group in groups]) - first_s
    gap_s = first_s - times_s[refill.start - 1] if refill.start else np.diff(times_s[:2]).sum()
    return Points(groups, times, systoles.tolist(), float(gap_s), np.array([group != baseline for group in groups]))


def _smallest_if_systolic(area: np.ndarray, before: np.ndarray, systoles: np.ndarray, after: np.ndarray) -> np.ndarray:
    """A second of clip may hold no clear minimum, so its smallest frame counts if it is about as small as the ESs."""
    if not (len(before) and len(systoles)):
        return before[:0]
    smallest = before[[area[before].argmin()]]
    return smallest[area[smallest] < 0.75 * np.median(area[systoles]) + 0.25 * np.median(area[after])]
