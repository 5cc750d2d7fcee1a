"""The heart's cycle, read from the curve of the cavity's area. The beat sets the time scale where a file has none."""

import numpy as np
from scipy import ndimage
from scipy.signal import find_peaks

USUAL_BEAT_S = 0.85
_TRIGGERED_INTERVAL_S = 0.25
_SHORTEST_BEAT = 0.32  # of the usual one
_REBOUND_WITHIN, _REBOUND_DEPTH = 0.45, 0.55  # of the usual beat, and of the contraction before it
LEAST_SWING = 0.03  # of the area; less is the contour's own noise
_FALL_SHARE = 0.23  # how much of a beat the cavity takes for the middle four fifths of its contraction


def is_triggered(times_s: np.ndarray | None) -> bool:
    """Say whether the (T,) frame times, in seconds, lie so far apart that the scanner took one frame a beat."""
    return times_s is not None and len(times_s) > 1 and np.percentile(np.diff(times_s), 75) > _TRIGGERED_INTERVAL_S


def is_beating(area: np.ndarray) -> bool:
    """Say whether the cavity's (T,) areas vary by more than a contour's noise, which is 3% of the largest."""
    return len(area) > 1 and bool(np.ptp(area) > LEAST_SWING * area.max())


def end_systoles(area: np.ndarray, times_s: np.ndarray | None) -> np.ndarray:
    """Give the indices of the frames at which the cavity's (T,) areas have a clear minimum.

    `times_s` are the frames' times in seconds, or None if unknown. The first and last frames are never given, because a
    minimum there cannot be told from a slope.
    """
    if len(area) < 5 or not is_beating(area):
        return np.zeros(0, int)
    scale = _rough_beat_frames(area, times_s)
    smooth = ndimage.gaussian_filter1d(area, 0.035 * scale, mode="nearest")
    # High values at both ends let a minimum near one be judged by its inner side alone.
    padded = np.pad(smooth, 1, constant_values=smooth.max())
    prominence = 0.35 * np.ptp(np.percentile(smooth, [5, 95]))
    found = find_peaks(-padded, prominence=prominence, distance=max(1, _SHORTEST_BEAT * scale))[0] - 1
    found = _without_rebounds(found[(found > 0) & (found < len(area) - 1)], smooth, scale)
    return np.array([frame - 1 + area[frame - 1 : frame + 2].argmin() for frame in found], int)


def _without_rebounds(minima: np.ndarray, area: np.ndarray, beat: float) -> np.ndarray:
    """A shallow dip soon after a deep one is a pause in filling, which stands out where the heart contracts little."""
    depths = area.max() - area[minima]
    is_rebound = np.zeros(len(minima), bool)
    is_rebound[1:] = (np.diff(minima) < _REBOUND_WITHIN * beat) & (depths[1:] < _REBOUND_DEPTH * depths[:-1])
    return minima[~is_rebound]


def beat_frames(area: np.ndarray, times_s: np.ndarray | None) -> float:
    """Give how many frames a beat lasts: the median between the end-systoles or, with fewer than two, an estimate."""
    systoles = end_systoles(area, times_s)
    return float(np.median(np.diff(systoles))) if len(systoles) > 1 else _rough_beat_frames(area, times_s)


def _rough_beat_frames(area: np.ndarray, times_s: np.ndarray | None) -> float:
    """That of a usual beat or, without times, what the speed of the cavity's changes suggests."""
    if times_s is not None and len(times_s) > 1:
        return USUAL_BEAT_S / float(np.median(np.diff(times_s)))
    low, high = np.interp([0.1, 0.9], [0, 1], np.percentile(area, [2, 98]))
    ends = np.flatnonzero((area <= low) | (area >= high))
    crossings = np.diff(ends)[np.diff(area[ends] >= high)]
    # A pause in diastole lengthens a crossing, so the shorter ones count. Each one's end frames lie half outside it.
    return float(max(np.percentile(crossings, 25) - 1, 0.5) / _FALL_SHARE) if len(crossings) else 2.0
