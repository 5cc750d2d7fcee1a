"""What the contours say of the muscle's motion, and the smooth ways in which they may be wrong.

A mesh is (..., 37, 4): the inner end of each line across the wall, and the vector from there to the epicardium. The
muscle's mesh is the contours' plus a sum of modes in time times modes along the wall, with standard normal weights.
"""

from functools import cache

import numpy as np
from scipy import ndimage

from mce_monai.imaging.polygons import arc_lengths, signed_area
from mce_monai.motion.mesh import APEX, POINT_COUNT, outward_normals, tangents_of

_HARMONICS = 4
_HARMONIC_SHARE, _DRIFT_SHARE = 0.55, 0.14  # of an error that grows with the contraction
_CONTOUR_JITTER = 0.0016  # as a variance, against that error's
_SMOOTHING_POINTS = 1.4

# How far contours err at end-systole, as standard deviations, and over how many points an error stays alike.
_LOCAL_STRAIN, _LOCAL_STRAIN_POINTS = 0.07, 2.8
_OVERALL_STRAIN, _EXCURSION_SHARE = 0.05, 0.17
_INWARD_PX, _INWARD_POINTS = 4.0, 7.5
_THICKENING_PX, _SHEAR_PX, _DEPTH_POINTS = 4.0, 1.0, 6.0
_SLIDE_PX, _SHIFT_PX = 2.3, 1.7
_LENGTH_KEPT = 0.75
_WALL_MODES = 40


def contraction_of(inner: np.ndarray, ed: int, es: int) -> np.ndarray:
    """Give how far (T, 37, 2) contours have contracted in each frame: 0 at `ed`, and about 1 at `es`."""
    size = ndimage.gaussian_filter1d(np.sqrt(np.abs(signed_area(inner))), (es - ed) / 15, mode="nearest")
    return (size[ed] - size) / max(np.ptp(size), 1e-6)


def time_modes(contraction: np.ndarray, phases: np.ndarray, ed: int) -> np.ndarray:
    """Give the (T, M) courses that an error may take, from the (T,) contraction and phases in beats.

    All are zero at `ed`. All but one small one, for breathing, return there a beat later, so tracks cannot drift.
    """
    courses = [contraction, _DRIFT_SHARE * phases]
    for harmonic in range(1, _HARMONICS + 1):
        courses += [_HARMONIC_SHARE / harmonic * wave(2 * np.pi * harmonic * phases) for wave in (np.sin, np.cos)]
    modes = np.stack(courses, axis=1)
    directions, sizes, _ = np.linalg.svd(modes - modes[ed], full_matrices=False)
    return (directions * sizes)[:, sizes > 0.01 * sizes[0]]


def steady_mesh(inner: np.ndarray, across: np.ndarray, modes: np.ndarray) -> np.ndarray:
    """Give the (T, 37, 4) mesh of the contours' (T, 37, 2) lines, without any jitter that the time `modes` lack."""
    values = np.concatenate([inner, np.linalg.norm(across, axis=-1, keepdims=True)], axis=-1)
    centred, mean = modes - modes.mean(axis=0), values.mean(axis=0)
    gram = centred.T @ centred + _CONTOUR_JITTER * len(modes) * np.eye(modes.shape[1])
    changes = np.tensordot(np.linalg.solve(gram, centred.T), values - mean, axes=1)
    at_ed = mean - np.tensordot(modes.mean(axis=0), changes, axes=1)
    # An odd reflection keeps the hinges' own motion, which a plain one would blend with their neighbours'.
    padded = np.pad(changes, ((0, 0), (8, 8), (0, 0)), mode="reflect", reflect_type="odd")
    steady = at_ed + np.tensordot(modes, ndimage.gaussian_filter1d(padded, _SMOOTHING_POINTS, axis=1)[:, 8:-8], axes=1)
    return np.concatenate([steady[..., :2], outward_normals(steady[..., :2]) * steady[..., 2:]], axis=-1)


def wall_modes(mesh: np.ndarray, ed: int, es: int) -> np.ndarray:
    """Give the (37, 4, 40) ways in which the contours' (T, 37, 4) mesh may be wrong at `es`, each at its usual size."""
    inner, thickness = mesh[..., :2].mean(axis=0), np.linalg.norm(mesh[..., 2:], axis=-1).mean(axis=0)
    normals, steps = outward_normals(inner), np.diff(arc_lengths(mesh[ed, :, :2]))
    tangents = tangents_of(normals)

    def directed(amounts: np.ndarray, directions: np.ndarray) -> np.ndarray:
        return directions[:, :, None] * amounts[:, None, :]

    local = _LOCAL_STRAIN * _smooth_fields(POINT_COUNT - 1, _LOCAL_STRAIN_POINTS)
    strains = np.column_stack([local, np.full(POINT_COUNT - 1, _OVERALL_STRAIN)])
    slides = np.column_stack([_summed_from_apex(strains * steps[:, None]), np.full(POINT_COUNT, _SLIDE_PX)])
    # Where the wall is curved, moving it inwards shortens it. Sliding undoes most of that, or the apex would be wild.
    inward = directed(_INWARD_PX * _smooth_fields(POINT_COUNT, _INWARD_POINTS), normals)
    inward -= _LENGTH_KEPT * directed(_summed_from_apex(lengthening(inner, inward)), tangents)
    shifts = np.tile(_SHIFT_PX * np.eye(2), (POINT_COUNT, 1, 1))
    excursion = _EXCURSION_SHARE * (mesh[es] - mesh[ed])[:, :2, None]
    of_inner = np.concatenate([directed(slides, tangents), inward, shifts, excursion], axis=-1)

    # The lines across the wall turn with it. They may also grow, and lean a little.
    turns = np.einsum("pc,pcm->pm", normals, np.gradient(of_inner, axis=0)) / steps.mean()
    turns = ndimage.gaussian_filter1d(turns, _SMOOTHING_POINTS, axis=0, mode="nearest")
    fields = _smooth_fields(POINT_COUNT, _DEPTH_POINTS)
    of_depth = np.concatenate([directed(_THICKENING_PX * fields, normals), directed(_SHEAR_PX * fields, tangents)], -1)
    with_inner = np.concatenate([of_inner, directed(-thickness[:, None] * turns, tangents)], axis=1)
    depth_alone = np.concatenate([np.zeros_like(of_depth), of_depth], axis=1)
    modes = np.concatenate([with_inner, depth_alone], axis=-1).reshape(4 * POINT_COUNT, -1)
    return _square_root(modes @ modes.T)[:, -_WALL_MODES:].reshape(POINT_COUNT, 4, -1)


def lengthening(inner: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Give how much each of (37, 2, M) small `moves` lengthens the steps between (37, 2) points, as (36, M)."""
    steps = np.diff(inner, axis=0)
    directions = steps / np.maximum(np.linalg.norm(steps, axis=1, keepdims=True), 1e-9)
    return np.einsum("pc,pcm->pm", directions, np.diff(moves, axis=0))


def _summed_from_apex(of_steps: np.ndarray) -> np.ndarray:
    """Turn (36, M) changes in the steps' lengths into the (37, M) slides of the points, with the apex at rest."""
    slides = np.concatenate([np.zeros_like(of_steps[:1]), np.cumsum(of_steps, axis=0)])
    return slides - slides[APEX]


@cache
def _smooth_fields(count: int, reach: float) -> np.ndarray:
    """Columns whose sum, with standard normal weights, is a Matern 3/2 field of unit variance on `count` points."""
    distances = np.sqrt(3) / reach * np.abs(np.arange(count) - np.arange(count)[:, None])
    return _square_root((1 + distances) * np.exp(-distances))


def _square_root(covariance: np.ndarray) -> np.ndarray:
    """The principal axes of a covariance as columns, each as long as its standard deviation; the longest last."""
    variances, axes = np.linalg.eigh(covariance)
    return axes * np.sqrt(np.maximum(variances, 0))
