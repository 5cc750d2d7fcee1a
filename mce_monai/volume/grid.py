"""Arrays that know where they lie, and resampling between grids whose axes are parallel."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mce_monai.compiled import kernel
from mce_monai.imaging.intensity import to_bytes


class Grid(NamedTuple):
    """The voxel centres of a 2D or 3D array, given by a shape and an affine from indices to millimetres.

    Example:
        >>> coarse = Grid(np.eye(4), (40, 40, 20)).with_spacing(2)
        >>> coarse.shape, coarse.spacing.tolist()
        ((20, 20, 10), [2.0, 2.0, 2.0])
    """

    affine: np.ndarray
    shape: tuple[int, ...]

    @property
    def spacing(self) -> np.ndarray:
        """The size of a voxel along each axis, in millimetres."""
        return np.linalg.norm(self.affine[:-1, :-1], axis=0)

    def part(self, start: ArrayLike, step: ArrayLike, shape: ArrayLike) -> "Grid":
        """Return a grid of `shape` that begins at the index `start` of this one and advances by `step` of its voxels.

        `start` and `step` are given per axis or once for all, and need not be whole numbers.
        """
        matrix = np.diag(np.append(np.broadcast_to(step, len(self.shape)), 1.0))
        matrix[:-1, -1] = start
        return Grid(self.affine @ matrix, tuple(np.asarray(shape, dtype=int).tolist()))

    def with_spacing(self, spacing_mm: ArrayLike) -> "Grid":
        """Return a grid with voxels of `spacing_mm` that has the same middle and about the same extent."""
        step = np.round(np.asarray(spacing_mm) / self.spacing, 5)  # headers hold spacing in single precision
        shape = np.maximum(np.round(self.shape / step + 0.01), 1)
        return self.part((np.array(self.shape) - 1 - (shape - 1) * step) / 2, step, shape)

    def around(self, mask: np.ndarray, mask_grid: "Grid", margin_mm: float) -> "Grid":
        """Return the part of this grid that holds a boolean `mask` on `mask_grid`, with `margin_mm` on every side.

        For an empty mask, that is the whole grid.
        """
        if not mask.any():
            return self
        found = [np.flatnonzero(mask.any(axis=tuple(set(range(mask.ndim)) - {axis}))) for axis in range(mask.ndim)]
        ends = np.array([[index[0] - 0.5, index[-1] + 0.5] for index in found] + [[1, 1]])
        ends = np.round((np.linalg.inv(self.affine) @ mask_grid.affine @ ends)[:-1], 3)
        last, margin = np.array(self.shape) - 1, np.round(margin_mm / self.spacing, 3)
        low = np.clip(np.floor(ends.min(axis=1) - margin), 0, last)
        return self.part(low, 1, np.clip(np.ceil(ends.max(axis=1) + margin), low, last) - low + 1)

    def window(self, part: "Grid") -> tuple[slice, ...]:
        """Return the slices that cut `part`, a grid with the same spacing, out of an array on this grid."""
        start = np.round((np.linalg.inv(self.affine) @ part.affine)[:-1, -1]).astype(int)
        return tuple(slice(begin, begin + size) for begin, size in zip(start, part.shape, strict=True))


class Volume(NamedTuple):
    """An array of (C, X, Y[, Z]) values, with the affine from its spatial indices to millimetres."""

    values: np.ndarray
    affine: np.ndarray

    @property
    def grid(self) -> Grid:
        """The grid that the values lie on."""
        return Grid(self.affine, self.values.shape[1:])


def apply_affine(affine: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Move (..., 3) points by a 4 x 4 matrix, such as from a grid's voxels to the world."""
    return points @ affine[:3, :3].T + affine[:3, 3]


def resample(volume: Volume, grid: Grid, *, nearest: bool = False) -> np.ndarray:
    """Resample a volume onto another grid. Interpolation is linear, and averages where it shrinks.

    Args:
        volume: the values and their affine.
        grid: the target. Its axes may be swapped or reversed relative to the volume's, but not oblique.
        nearest: take the nearest voxel instead, as label maps need.

    Returns:
        (C, *grid.shape) values, which are zero beyond the volume. 8-bit values stay 8-bit; others become float32.

    Raises:
        ValueError: if the axes of the two grids are not parallel.

    Example:
        >>> volume = Volume(np.array([[[0.0, 10.0]]]), np.eye(3))
        >>> resample(volume, volume.grid.part(start=0, step=(1, 0.5), shape=(1, 3))).tolist()
        [[[0.0, 5.0, 10.0]]]
    """
    matrix = np.round(np.linalg.inv(volume.affine) @ grid.affine, 5)
    axes = np.abs(matrix[:-1, :-1]).argmax(axis=0)
    if np.count_nonzero(np.abs(matrix[:-1, :-1]) > 1e-3) != len(axes):
        raise ValueError("the two grids' axes are not parallel")
    values = volume.values.transpose(0, *(axes + 1))
    taps = []
    for axis, (source, size) in enumerate(zip(axes, grid.shape, strict=True)):
        start, step = matrix[source, -1], matrix[source, axis]
        taps.append(_taps(start + step * np.arange(size), abs(step), values.shape[axis + 1], nearest))
    values = values[:, *(slice(indices.min(), indices.max() + 1) for indices, _ in taps)]
    # The kernel is slowest along the last axis, so that one goes where the array is smallest.
    for axis in sorted(range(len(taps)), reverse=grid.shape[-1] > values.shape[-1]):
        indices, weights = taps[axis]
        before, after = values.shape[: axis + 2], values.shape[axis + 2 :]
        unchanged = len(indices) == before[-1] and (weights[:, 0] == 1).all() and (np.diff(indices[:, 0]) == 1).all()
        if not unchanged:
            lines = np.ascontiguousarray(values, dtype=np.uint8 if values.dtype == np.uint8 else np.float32)
            lines = lines.reshape(-1, before[-1], int(np.prod(after)))
            values = _weighted_sums(lines, indices - indices.min(), weights).reshape(*before[:-1], -1, *after)
    if volume.values.dtype != np.uint8:
        return np.ascontiguousarray(values, dtype=np.float32)
    return np.ascontiguousarray(values) if values.dtype == np.uint8 else to_bytes(values)


def _taps(positions: np.ndarray, step: float, size: int, nearest: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return each position's source indices, and their weights under a triangle as wide as the coarser voxel."""
    inside = ((positions >= -0.501) & (positions <= size - 0.499))[:, None]
    if nearest or (step == 1 and (positions % 1 == 0).all()):
        return np.clip(np.floor(positions + 0.5), 0, size - 1).astype(np.int64)[:, None], inside.astype(np.float32)
    radius = max(1.0, 0.75 * step)
    indices = np.floor(positions - radius).astype(np.int64)[:, None] + 1 + np.arange(int(np.ceil(2 * radius)))
    weights = np.maximum(1 - np.abs(indices - positions[:, None]) / radius, 0)
    return np.clip(indices, 0, size - 1), (inside * weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


@kernel
def _weighted_sums(lines: np.ndarray, indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Resample along one axis, and return the (before, P, after) float32 result.

    Args:
        lines: (before, N, after) values, with the axis in the middle.
        indices: the (P, taps) places along the axis that each output position reads.
        weights: their (P, taps) weights.
    """
    out = np.zeros((len(lines), len(indices), lines.shape[2]), np.float32)
    for block in range(len(lines)):
        for place in range(len(indices)):
            for tap in range(indices.shape[1]):
                index, weight = np.uint32(indices[place, tap]), weights[place, tap]
                if lines.shape[2] == 1:
                    out[block, place, 0] += weight * np.float32(lines[block, index, 0])
                else:
                    for k in range(lines.shape[2]):
                        out[block, place, k] += weight * np.float32(lines[block, index, k])
    return out


def sizes_in_voxels(size_mm: float, spacing_mm: Sequence[float]) -> list[int]:
    """Return the odd number of voxels along each axis that comes closest to `size_mm`, so that a patch is centred.

    Example:
        >>> sizes_in_voxels(10, spacing_mm=(2, 2, 8))
        [5, 5, 1]
    """
    return [2 * round(max(size_mm / step - 1, 0) / 2) + 1 for step in spacing_mm]
