"""Arrays that know where they lie, and resampling between grids whose axes are parallel."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mce_monai.compiled import kernel
from mce_monai.imaging.intensity import to_bytes


class Grid(NamedTuple):
    """Voxel centres in 2D or 3D: an affine from indices to millimetres, and a shape."""

    affine: np.ndarray
    shape: tuple[int, ...]

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:-1, :-1], axis=0)

    def part(self, start: ArrayLike, step: ArrayLike, shape: ArrayLike) -> "Grid":
        """The grid that begins at the index `start` of this one and goes on by `step` of its voxels."""
        matrix = np.diag(np.append(np.broadcast_to(step, len(self.shape)), 1.0))
        matrix[:-1, -1] = start
        return Grid(self.affine @ matrix, tuple(np.asarray(shape, dtype=int).tolist()))

    def with_spacing(self, spacing_mm: ArrayLike) -> "Grid":
        """A grid with the same middle and about the same extent."""
        step = np.round(np.asarray(spacing_mm) / self.spacing, 5)  # headers hold spacing in single precision
        shape = np.maximum(np.round(self.shape / step + 0.01), 1)
        return self.part((np.array(self.shape) - 1 - (shape - 1) * step) / 2, step, shape)

    def around(self, mask: np.ndarray, mask_grid: "Grid", margin_mm: float) -> "Grid":
        """The part of this grid that holds a `mask` on another one, with a margin. For an empty mask, all of it."""
        if not mask.any():
            return self
        found = [np.flatnonzero(mask.any(axis=tuple(set(range(mask.ndim)) - {axis}))) for axis in range(mask.ndim)]
        ends = np.array([[index[0] - 0.5, index[-1] + 0.5] for index in found] + [[1, 1]])
        ends = np.round((np.linalg.inv(self.affine) @ mask_grid.affine @ ends)[:-1], 3)
        last, margin = np.array(self.shape) - 1, np.round(margin_mm / self.spacing, 3)
        low = np.clip(np.floor(ends.min(axis=1) - margin), 0, last)
        return self.part(low, 1, np.clip(np.ceil(ends.max(axis=1) + margin), low, last) - low + 1)

    def window(self, part: "Grid") -> tuple[slice, ...]:
        """Where a `part` with the same spacing lies in an array on this grid."""
        start = np.round((np.linalg.inv(self.affine) @ part.affine)[:-1, -1]).astype(int)
        return tuple(slice(begin, begin + size) for begin, size in zip(start, part.shape, strict=True))


class Volume(NamedTuple):
    """(C, X, Y[, Z]) values and their affine."""

    values: np.ndarray
    affine: np.ndarray

    @property
    def grid(self) -> Grid:
        return Grid(self.affine, self.values.shape[1:])


def resample(volume: Volume, grid: Grid, *, nearest: bool = False) -> np.ndarray:
    """The values on `grid`, whose axes may be swapped or reversed but not oblique. Beyond the volume they are zero.

    Interpolation is linear, and averages where it shrinks. 8-bit values stay 8-bit; others become float32.
    """
    matrix = np.round(np.linalg.inv(volume.affine) @ grid.affine, 5)
    axes = np.abs(matrix[:-1, :-1]).argmax(axis=0)
    if np.count_nonzero(np.abs(matrix[:-1, :-1]) > 1e-3) != len(axes):
        raise ValueError("the two grids' axes are not parallel")
    values = volume.values.transpose(0, *(axes + 1))
    taps = [
        _taps(
            matrix[source, -1] + matrix[source, axis] * np.arange(size),
            abs(matrix[source, axis]),
            values.shape[axis + 1],
            nearest,
        )
        for axis, (source, size) in enumerate(zip(axes, grid.shape, strict=True))
    ]
    values = values[:, *(slice(indices.min(), indices.max() + 1) for indices, _ in taps)]
    # The kernel is slowest along the last axis, so that one goes where the array is smallest.
    for axis in sorted(range(len(taps)), reverse=grid.shape[-1] > values.shape[-1]):
        indices, weights = taps[axis]
        before, after = values.shape[: axis + 2], values.shape[axis + 2 :]
        if len(indices) != before[-1] or not ((weights[:, 0] == 1).all() and (np.diff(indices[:, 0]) == 1).all()):
            lines = np.ascontiguousarray(values, dtype=np.uint8 if values.dtype == np.uint8 else np.float32)
            lines = lines.reshape(-1, before[-1], int(np.prod(after)))
            values = _weighted_sums(lines, indices - indices.min(), weights).reshape(*before[:-1], -1, *after)
    if volume.values.dtype != np.uint8:
        return np.ascontiguousarray(values, dtype=np.float32)
    return np.ascontiguousarray(values) if values.dtype == np.uint8 else to_bytes(values)


def _taps(positions: np.ndarray, step: float, size: int, nearest: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each position, the source indices and their weights under a triangle as wide as the coarser voxel."""
    inside = ((positions >= -0.501) & (positions <= size - 0.499))[:, None]
    if nearest or (step == 1 and (positions % 1 == 0).all()):
        return np.clip(np.floor(positions + 0.5), 0, size - 1).astype(np.int64)[:, None], inside.astype(np.float32)
    radius = max(1.0, 0.75 * step)
    indices = np.floor(positions - radius).astype(np.int64)[:, None] + 1 + np.arange(int(np.ceil(2 * radius)))
    weights = np.maximum(1 - np.abs(indices - positions[:, None]) / radius, 0)
    return np.clip(indices, 0, size - 1), (inside * weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


@kernel
def _weighted_sums(lines: np.ndarray, indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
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
    """The odd number of voxels along each axis that comes closest to `size_mm`, so that a patch is centred."""
    return [2 * round(max(size_mm / step - 1, 0) / 2) + 1 for step in spacing_mm]
