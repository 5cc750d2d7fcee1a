"""Following material points through one beat.

All frames are solved at once. The contours give a first guess, and the speckle between pairs of frames corrects it
wherever it can be seen, so the result is the contours' where it cannot. The same equations say how sure that is.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from mce_monai.imaging.polygons import arc_lengths
from mce_monai.imaging.warp import move_points
from mce_monai.motion.matching import DEPTHS, WINDOW_COUNT, sample_windows, slips_between
from mce_monai.motion.mesh import LAYERS, SEGMENT_COUNT, segment_lengths, wall_lines
from mce_monai.motion.prior import contraction_of, lengthening, steady_mesh, time_modes, wall_modes
from mce_monai.motion.texture import View, moving_texture, without_persistence

# How many frames apart the pairs of each round are. Near pairs forgive a poor guess; far ones are more exact.
_ROUNDS = ((1,), (1, 2, 4), (1, 2, 4, 8), (1, 2, 4, 8))


class Tracks(NamedTuple):
    """The paths of the muscle through one beat."""

    points: np.ndarray
    """The (T, 3, 37, 2) places of the endocardium, the mid-wall and the epicardium, in the picture's pixels."""
    ed: int
    """End-diastole by the tracks: the frame before `es` in which the endocardium is longest."""
    es: int
    """End-systole by the tracks: the frame in which it is shortest."""
    confidence: np.ndarray
    """For each of the (3, 37) points, the share of the contours' uncertainty that the speckle removed, from 0 to 1."""
    strain_errors: np.ndarray
    """The (7,) expected errors of the strain from `ed` to `es`, in points: of the whole line, then of each segment."""
    strain_confidence: np.ndarray
    """What `confidence` is for a point, for those (7,) strains."""
    likeness: float
    """The mean correlation of the moving speckle from one frame to the next."""


def track_beat(
    frames: np.ndarray, landmarks: np.ndarray, phases: np.ndarray, ed: int, es: int, aspect: float = 1.0
) -> Tracks:
    """Follow the wall's muscle through a beat, or through as much of one as there is.

    Args:
        frames: the 8-bit (T, H, W) frames, close enough in time for the speckle to last.
        landmarks: their (T, 76, 2) automatic landmarks in pixels.
        phases: their (T,) times in beats.
        ed, es: the frames of end-diastole and of the end-systole after it, by the contours.
        aspect: the height of a pixel over its width.
    """
    view = View.around(landmarks, aspect)
    inner, across = wall_lines(move_points(landmarks, np.linalg.inv(view.to_picture)))
    contraction = contraction_of(inner, ed, es)
    texture = without_persistence(moving_texture(frames, view, np.abs(np.gradient(contraction))), inner[es])
    in_time = time_modes(contraction, phases, ed)
    guess = mesh = steady_mesh(inner, across, in_time)
    on_wall = wall_modes(guess, ed, es)

    equations = _Equations(in_time, on_wall)
    weights = np.zeros((in_time.shape[1], on_wall.shape[2]))
    for lags in _ROUNDS:
        factor, pull, likeness = equations.at(sample_windows(texture, mesh), lags)
        weights += linalg.cho_solve((factor, True), (pull - weights).ravel().astype(np.float32)).reshape(weights.shape)
        mesh = guess + np.tensordot(in_time @ weights, on_wall, axes=(1, 2))

    lengths = arc_lengths(mesh[..., :2])[:, -1]
    es = ed + 1 + int(lengths[ed + 1 :].argmin())
    ed = int(lengths[:es].argmax())
    course = in_time[es] - in_time[ed]
    # The covariance of the wall modes' share in the motion from ED to ES. Without speckle it is `unaided` times 1.
    whitened = linalg.solve_triangular(factor, np.kron(course[:, None], np.eye(on_wall.shape[2])), lower=True)
    covariance, unaided = whitened.T @ whitened, course @ course

    def variances(effects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.sum(effects @ covariance * effects, axis=-1), unaided * np.sum(effects**2, axis=-1) + 1e-12

    of_points, of_points_unaided = (own.sum(axis=-1) for own in variances(_at_depths(on_wall, LAYERS)))
    of_strains, of_strains_unaided = variances(_effects_on_strain(mesh[ed, :, :2], mesh[es, :, :2], on_wall))
    return Tracks(
        points=move_points(np.stack([mesh[..., :2] + depth * mesh[..., 2:] for depth in LAYERS], 1), view.to_picture),
        ed=ed,
        es=es,
        confidence=np.clip(1 - np.sqrt(of_points / of_points_unaided), 0, 1),
        strain_errors=np.sqrt(of_strains),
        strain_confidence=np.clip(1 - np.sqrt(of_strains / of_strains_unaided), 0, 1),
        likeness=likeness,
    )


class _Equations:
    """The normal equations for the weights of (T, M) modes `in_time` times (37, 4, P) modes `on_wall`."""

    def __init__(self, in_time: np.ndarray, on_wall: np.ndarray) -> None:
        self._in_time = in_time.astype(np.float32)
        of_windows = _at_depths((on_wall[1:] + on_wall[:-1]) / 2, DEPTHS.mean(axis=1)).astype(np.float32)
        x, y = of_windows.reshape(WINDOW_COUNT, 2, -1).swapaxes(0, 1)
        self._moves = np.concatenate([x, y])
        self._products = np.concatenate([_outer(x, x), _outer(x, y) + _outer(y, x), _outer(y, y)])

    def at(self, windows: np.ndarray, lags: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, float]:
        """Give the precision's lower Cholesky factor, the speckle's (M, P) pull, and its likeness at the first lag."""
        slips = {lag: slips_between(windows, lag) for lag in lags if lag < len(windows)}
        changes = np.concatenate([self._in_time[lag:] - self._in_time[:-lag] for lag in slips])
        pulls, precisions, _ = (
            np.concatenate(own).reshape(len(changes), -1) for own in zip(*slips.values(), strict=True)
        )
        in_time, on_wall = changes.shape[1], self._moves.shape[1]
        blocks = _outer(changes, changes).T @ precisions @ self._products
        precision = blocks.reshape(in_time, in_time, on_wall, on_wall).swapaxes(1, 2).reshape(in_time * on_wall, -1)
        precision[np.diag_indices_from(precision)] += 1  # the contours' say
        factor = linalg.cholesky(precision.T, lower=True, overwrite_a=True)
        return factor, changes.T @ pulls @ self._moves, float(slips[lags[0]].likeness.mean())


def _outer(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The flattened outer product of each row of (N, P) `first` with the same row of `second`."""
    return (first[:, :, None] * second[:, None, :]).reshape(len(first), -1)


def _at_depths(modes: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """Turn (N, 4, P) modes of a mesh into the (D, N, 2, P) moves of the points at (D,) depths in the wall."""
    return modes[:, :2] + depths[:, None, None, None] * modes[:, 2:]


def _effects_on_strain(at_ed: np.ndarray, at_es: np.ndarray, on_wall: np.ndarray) -> np.ndarray:
    """The (7, P) points of strain that each mode adds to the whole endocardium and to each segment."""
    added = lengthening(at_es, on_wall[:, :2]).reshape(SEGMENT_COUNT, -1, on_wall.shape[2]).sum(axis=1)
    lengths = segment_lengths(at_ed)
    return 100 * np.vstack([added.sum(axis=0) / lengths.sum(), added / lengths[:, None]])
