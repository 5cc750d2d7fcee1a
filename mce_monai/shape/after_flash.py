"""Contours for the first beats after a flash, when the cavity may be as dark as the wall."""

import numpy as np
from scipy import ndimage
from scipy.interpolate import make_interp_spline

from mce_monai.imaging.polygons import crosses_itself, signed_area
from mce_monai.shape.cycle import end_systoles, is_triggered
from mce_monai.shape.landmarks import ENDOCARDIUM, RIGHT_HINGE

_EMPTY_BEATS = (1.5, 2.5)  # the clip's contour counts fully until the first, and no longer at the second
_DONOR_BEATS = 4
_OWN_SHARE = 0.25
_BASAL = np.r_[0:12, RIGHT_HINGE - 11 : RIGHT_HINGE + 12, -11:0]  # the cavity fills again from the base


def carried_over_flashes(landmarks: np.ndarray, flash: np.ndarray, times_s: np.ndarray | None) -> np.ndarray:
    """Give the beats just after each flash the shape that later, well-filled beats have at the same phase.

    That shape is moved to where the frame's own contour has its base, so it follows the breath.

    Args:
        landmarks: (T, 76, 2) landmarks.
        flash: the (T,) mask of flash frames.
        times_s: the (T,) frame times, if they are known.
    """
    result = landmarks.copy()
    for (run,) in ndimage.find_objects(ndimage.label(~flash)[0]):
        if run.start > 0:
            result[run] = _carried(landmarks[run], None if times_s is None else times_s[run])
    return result


def _carried(landmarks: np.ndarray, times_s: np.ndarray | None) -> np.ndarray:
    frames = np.arange(len(landmarks))
    systoles = (
        frames if is_triggered(times_s) else end_systoles(np.abs(signed_area(landmarks[:, ENDOCARDIUM])), times_s)
    )
    if len(systoles) < _EMPTY_BEATS[1] + _DONOR_BEATS:
        return landmarks
    length = np.median(np.diff(systoles))
    # A systole that the dark cavity hid would halve the phase's speed, so each gap counts its beats.
    beats = np.cumsum([0, *np.maximum(np.rint(np.diff(systoles) / length), 1)])
    lead = max(systoles[0] / length, 1)
    knots, phases = np.array([systoles[0] - lead * length, *systoles]), np.array([-lead, *beats])
    phase = np.interp(frames, knots, phases)
    share = (1 - _OWN_SHARE) * np.interp(phase - phase[0], _EMPTY_BEATS, [1, 0])
    early = np.flatnonzero(share > 0)
    donors = phase[early, None] % 1 + np.ceil(phase[0] + _EMPTY_BEATS[1]) + np.arange(_DONOR_BEATS)
    donors = donors[:, donors.max(axis=0) <= phases[-1]]
    if not donors.size:
        return landmarks
    shapes = make_interp_spline(frames, landmarks, k=1)(np.interp(donors, phases, knots)).mean(axis=1)
    moves = np.median((landmarks[early] - shapes)[:, _BASAL], axis=1)
    moved = shapes + ndimage.gaussian_filter1d(moves, length / 6, axis=0, mode="nearest")[:, None]
    mixed, result = landmarks[early] + share[early, None, None] * (moved - landmarks[early]), landmarks.copy()
    is_valid = np.array([not crosses_itself(outline) for outline in mixed])
    result[early[is_valid]] = mixed[is_valid]
    return result
