"""One heart through time: the contours of a whole clip, from each frame's own fit.

The model is the set of contours that, by weighted least squares,

- lie near each frame's fit, the more so the more that frame is trusted;
- change smoothly on the scale of the beat, which is a penalty on the third derivative and so flattens no peak;
- move as they do at the same phase of the neighbouring beats. That compares movements and not places, so the heart may
  drift with the breath, and a clear beat carries a poor one.

All three terms are linear and the same for every coordinate, so one sparse factorisation solves the clip.
"""

from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

from mce_monai.imaging.polygons import crosses_itself, signed_area
from mce_monai.shape.cycle import beat_frames, end_systoles, is_triggered
from mce_monai.shape.landmarks import ENDOCARDIUM, cavity_length

LEAST_TRUST = 0.01
_HARMONICS = 3.5  # of the beat; a movement that is this much faster is halved
_BEAT_TIE = 0.15  # against 1 for a trusted frame's own fit
_SIMILAR_LENGTH = 0.15  # beats that differ by more fill differently, and are not tied
_USUAL_MISFIT = 0.04  # in cavity lengths; a fit that lies this far from the model counts half


def smooth_clip(
    landmarks: np.ndarray,
    trust: np.ndarray,
    times_s: np.ndarray | None = None,
    pieces: np.ndarray | None = None,
    stiffness: float = 1.0,
) -> np.ndarray:
    """Give the contours of the clip's model.

    Args:
        landmarks: each frame's own (T, 76, 2) fit, with the same unit along x and y.
        trust: (T,) weights from 0 to 1. A frame with none gets its contour from the others.
        times_s: the (T,) frame times, if they are known. A triggered clip is only filled in where it has no trust.
        pieces: (T,) numbers that change wherever the picture jumps. Nothing is tied across such a change.
        stiffness: scales both ties. At 0 each trusted frame keeps its own fit.

    Returns:
        (T, 76, 2) landmarks. No outline crosses itself unless the frame's own fit does.
    """
    result = landmarks.copy()
    for frames in frames_of_pieces(np.zeros(len(landmarks)) if pieces is None else pieces):
        own_times = None if times_s is None else times_s[frames]
        result[frames] = _smooth_piece(landmarks[frames], trust[frames], own_times, stiffness)
    crossing = [crosses_itself(outline) for outline in result]
    result[crossing] = landmarks[crossing]
    return result


def frames_of_pieces(pieces: np.ndarray) -> list[np.ndarray]:
    """Give the frame numbers of each run of equal values in the (T,) `pieces`."""
    return np.split(np.arange(len(pieces)), np.flatnonzero(np.diff(pieces)) + 1)


def bridged(values: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    """Give (T, ...) values in which the frames of the (T,) mask `unseen` are interpolated linearly from the rest."""
    if unseen.all() or not unseen.any():
        return values
    frames = np.arange(len(values))
    return np.apply_along_axis(lambda curve: np.interp(frames, frames[~unseen], curve[~unseen]), 0, values)


def misfits(landmarks: np.ndarray, model: np.ndarray) -> np.ndarray:
    """Give the (T,) mean distances between two sets of (T, 76, 2) landmarks, in cavity lengths."""
    across, down = np.moveaxis(landmarks - model, 2, 0)
    return np.sqrt(across**2 + down**2).mean(axis=1) / cavity_length(model)


def smooth_in_time(values: np.ndarray, area: np.ndarray, trust: np.ndarray) -> np.ndarray:
    """Apply the clip's model to any (T, ...) values of at least five evenly spaced frames.

    `area` is the cavity's (T,) sizes, which show the beat, and `trust` is as for `smooth_clip`.
    """
    weights, penalty = _weights_and_penalty(area, trust, None)
    mixing = _factorised(weights, penalty).solve(np.diag(weights))
    return np.tensordot(mixing.astype(values.dtype), values, axes=1)


def _smooth_piece(landmarks: np.ndarray, trust: np.ndarray, times_s: np.ndarray | None, stiffness: float) -> np.ndarray:
    observed = bridged(landmarks, trust <= 0)
    if len(landmarks) < 5 or stiffness == 0 or is_triggered(times_s):
        return observed
    usual, penalty = _weights_and_penalty(np.abs(signed_area(observed[:, ENDOCARDIUM])), trust, times_s)
    weights = usual
    for _ in range(3):
        solver = _factorised(weights, stiffness * penalty)
        model = solver.solve(weights[:, None] * observed.reshape(len(trust), -1)).reshape(observed.shape)
        weights = usual / (1 + (misfits(observed, model) / _USUAL_MISFIT) ** 4)
    return model


def _factorised(weights: np.ndarray, penalty: sparse.csr_array) -> SuperLU:
    """The model's equations are symmetric and positive definite, so they need no pivoting, which halves the work."""
    equations = sparse.csc_array(sparse.diags_array(weights) + penalty)
    return splu(equations, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})


def _weights_and_penalty(
    area: np.ndarray, trust: np.ndarray, times_s: np.ndarray | None
) -> tuple[np.ndarray, sparse.csr_array]:
    """Each frame's pull towards its own fit, and the (T, T) matrix of the other two terms."""
    is_poor = trust < 0.2 * np.percentile(trust, 75)
    area = bridged(area, is_poor)
    systoles = _with_hidden(end_systoles(area, times_s), is_poor)
    steps = np.arange(len(area), dtype=float) if times_s is None else times_s / np.median(np.diff(times_s))
    length = float(np.median(np.diff(systoles))) if len(systoles) > 1 else beat_frames(area, times_s)
    bends, ties = _third_derivative(steps), _beat_ties(systoles, len(area), length)
    penalty = (length / (2 * np.pi * _HARMONICS)) ** 6 * bends.T @ bends + _BEAT_TIE * ties.T @ ties
    # Only relative trust counts, or a clip that is poor throughout would lose its beat.
    return np.clip(trust / max(np.percentile(trust, 75), LEAST_TRUST), LEAST_TRUST, 1), penalty


def _with_hidden(systoles: np.ndarray, is_poor: np.ndarray) -> np.ndarray:
    """The end-systoles, and those that a long gap between two of them must hold if it has poor frames."""
    if len(systoles) < 3:
        return systoles
    usual, found = np.percentile(np.diff(systoles), 50, method="lower"), []
    for start, stop in pairwise(systoles):
        count = max(round((stop - start) / usual), 1) if is_poor[start:stop].sum() > usual / 5 else 1
        found += np.linspace(start, stop, count, endpoint=False).tolist()
    return np.array([*found, systoles[-1]])


def _third_derivative(steps: np.ndarray) -> sparse.csr_array:
    """The (T - 3, T) divided differences for frames at the times `steps`, which may be unevenly spaced."""
    matrix = sparse.eye_array(len(steps), format="csr")
    for order in (1, 2, 3):
        matrix = sparse.diags_array(order / (steps[order:] - steps[:-order])) @ (matrix[1:] - matrix[:-1])
    return matrix


def _beat_ties(systoles: np.ndarray, count: int, length: float) -> sparse.csr_array:
    """Rows that give how a frame's movement over half a beat differs from that at the same phase of the next beat."""
    if len(systoles) < 2:
        return sparse.csr_array((0, count))
    lengths = np.diff(systoles)
    knots = np.array([systoles[0] - lengths[0], *systoles, systoles[-1] + lengths[-1]])
    frames, spans = np.arange(count), np.diff(knots)
    later = np.interp(frames, knots[:-1], knots[1:], left=np.nan, right=np.nan)
    beat = np.clip(np.searchsorted(knots, frames, side="right") - 1, 0, len(spans) - 2)
    is_tied = (later <= count - 1) & (np.abs(spans[beat + 1] / spans[beat] - 1) < _SIMILAR_LENGTH)
    later = np.where(is_tied, later, 0)
    below = np.minimum(later.astype(int), count - 2)
    shares = np.concatenate([np.ones(count), later - below - 1, below - later])
    across_beats = sparse.csr_array(
        (shares, (np.tile(frames, 3), np.concatenate([frames, below, below + 1]))), (count, count)
    )
    lag = max(round(length / 2), 1)
    rows = np.flatnonzero(is_tied[:-lag] & is_tied[lag:])
    return across_beats[rows] - across_beats[rows + lag]
