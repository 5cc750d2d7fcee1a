"""One correction fixes the clip: carrying what a person traced in some frames to all the others.

A model errs alike in neighbouring frames and at the same phase of every beat. So the offsets from its contours to the
tracings are interpolated as a Gaussian process over the beat's phase and over time, which is exact at each tracing.
"""

from collections.abc import Mapping

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import cdist

from mce_monai.imaging.polygons import crosses_itself, signed_area
from mce_monai.shape.clip_model import frames_of_pieces, misfits
from mce_monai.shape.cycle import beat_frames, is_beating
from mce_monai.shape.landmarks import ENDOCARDIUM

# A usual offset at ED says about half of that at ES. A gross one, such as that of a wrong chamber, holds throughout.
_OFFSET_SIZES, _KEPT_OVER_HALF_BEAT = (0.05, 0.12), (0.55, 0.99)
_DRIFT_PER_BEAT = 0.03  # against 1 for the way from ED to ES
_LEAST_SWING = 0.2  # of the area; in a triggered clip, the area's changes are no phase
_BOTH_ENDS, _OWN_DETAIL = 0.7, 0.5
_FRAMES_AT_ONCE, _MOST_TRACINGS = 200, 400


def spread_tracings(
    automatic: np.ndarray, tracings: Mapping[int, np.ndarray], pieces: np.ndarray | None = None
) -> np.ndarray:
    """Correct every frame of a clip by the tracings of some.

    Args:
        automatic: the model's (T, 76, 2) landmarks, with the same unit along x and y.
        tracings: (76, 2) landmarks by frame number.
        pieces: (T,) numbers that change wherever the picture jumps. No correction is carried across such a change.

    Returns:
        (T, 76, 2) landmarks, which in a traced frame are its tracing. No other outline crosses itself.
    """
    result = automatic.copy()
    for frames in frames_of_pieces(np.zeros(len(automatic)) if pieces is None else pieces):
        if own := sorted(frame for frame in tracings if frames[0] <= frame <= frames[-1]):
            traced = np.stack([tracings[frame] for frame in own])
            result[frames] = _spread(automatic[frames], np.array(own) - frames[0], traced)
    return result


def _spread(automatic: np.ndarray, known: np.ndarray, traced: np.ndarray) -> np.ndarray:
    frames, area = np.arange(len(automatic)), np.abs(signed_area(automatic[:, ENDOCARDIUM]))
    phase = (area.max() - area) / max(np.ptp(area), _LEAST_SWING * area.max())
    beat = beat_frames(area, None) if is_beating(area) else 1.0
    places = np.column_stack([phase, _DRIFT_PER_BEAT * frames / beat])
    kept = np.interp(np.median(misfits(automatic[known], traced)), _OFFSET_SIZES, _KEPT_OVER_HALF_BEAT)
    if np.ptp(phase[known]) > _BOTH_ENDS:
        automatic = _steadied(automatic, phase, beat)
    # Offsets are carried as shares of the ventricle's size.
    size = np.sqrt(np.abs(signed_area(automatic)) + area)[:, None, None]
    offsets, result = (traced - automatic[known]) / size[known], automatic.copy()
    result[known] = traced
    others = np.setdiff1d(frames, known)
    for part in np.split(others, range(_FRAMES_AT_ONCE, len(others), _FRAMES_AT_ONCE)) if len(others) else ():
        near = np.argsort(np.abs(known - part.mean()), kind="stable")[:_MOST_TRACINGS]
        among, between = (kept ** cdist(places[known[near]], places[own]) for own in (known[near], part))
        moves = size[part] * np.tensordot(np.linalg.solve(among, between).T, offsets[near], axes=1)
        result[part] = [_moved(points, move) for points, move in zip(automatic[part], moves, strict=True)]
    return result


def _steadied(automatic: np.ndarray, phase: np.ndarray, beat: float) -> np.ndarray:
    """Between a traced ED and ES, what the model adds to a straight movement and a slow drift is as often wrong."""
    drift = [np.linspace(0, 1, len(phase))] * int(len(phase) > beat)  # within a beat, it cannot be told from the phase
    terms = np.column_stack([np.ones(len(phase)), phase, *drift])
    detail = automatic - np.tensordot(terms, np.tensordot(np.linalg.pinv(terms), automatic, axes=1), axes=1)
    detail -= ndimage.gaussian_filter1d(detail, beat / 2, axis=0)
    return np.stack([_moved(*pair) for pair in zip(automatic, (_OWN_DETAIL - 1) * detail, strict=True)])


def _moved(landmarks: np.ndarray, move: np.ndarray) -> np.ndarray:
    """Where the move would fold the wall over, the epicardium follows the endocardium instead."""
    with_cavity = move[np.minimum(np.arange(len(move)), len(move) - np.arange(len(move)))]
    tries = (move, (move + with_cavity) / 2, with_cavity, with_cavity / 2)
    return next((landmarks + own for own in tries if not crosses_itself(landmarks + own)), landmarks)
