"""Affine maps between pictures, as 3 x 3 matrices on (x, y, 1)."""

import numpy as np
from numpy.typing import ArrayLike

from mce_monai.compiled import chunks, kernel, thread_map


def affine(*, shift: ArrayLike = 0.0, scale: ArrayLike = 1.0, angle_deg: ArrayLike = 0.0) -> np.ndarray:
    """Scale, then turn (clockwise on screen), then shift. Leading axes of the arguments give a stack of matrices."""
    angle = np.radians(angle_deg)
    shift, scale = np.asarray(shift) * np.ones(2), np.asarray(scale) * np.ones(2)
    matrix = np.zeros((*np.broadcast_shapes(shift.shape[:-1], scale.shape[:-1], angle.shape), 3, 3))
    cos, sin = np.cos(angle), np.sin(angle)
    matrix[..., 0, 0], matrix[..., 0, 1] = cos * scale[..., 0], -sin * scale[..., 1]
    matrix[..., 1, 0], matrix[..., 1, 1] = sin * scale[..., 0], cos * scale[..., 1]
    matrix[..., :2, 2], matrix[..., 2, 2] = shift, 1.0
    return matrix


def move_points(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Apply (..., 3, 3) matrices to (..., N, 2) points."""
    return points @ np.swapaxes(matrix[..., :2, :2], -1, -2) + matrix[..., None, :2, 2]


def view_matrix(bounds: ArrayLike, size: ArrayLike, aspect: float = 1.0) -> np.ndarray:
    """Map a view of `size` (width, height) square pixels onto the least area that holds `bounds` (x0, y0, x1, y1).

    `aspect` is the height of a source pixel over its width.
    """
    low, high = np.reshape(bounds, (2, 2)).astype(float)
    size, stretch = np.asarray(size), np.array([1.0, aspect])
    step = np.max((high - low) * stretch / size) / stretch
    return affine(shift=(low + high) / 2 - step * (size - 1) / 2, scale=step)


def warp(frames: np.ndarray, matrices: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resample (T, H, W) frames to `size` (width, height), with zero outside them.

    `matrices` (one, or one a frame) take output pixels to source pixels. An output pixel that covers several source
    pixels is their mean, so speckle does not alias. 8-bit frames stay 8-bit; others become float32.
    """
    eight_bit = frames.dtype == np.uint8
    frames = np.ascontiguousarray(frames, dtype=np.uint8 if eight_bit else np.float32)
    matrices = np.array(np.broadcast_to(matrices, (len(frames), 3, 3)), dtype=np.float64, order="C")
    if not np.isfinite(matrices).all():
        raise ValueError("a warp needs finite matrices")
    out = np.empty((len(frames), size[1], size[0]), frames.dtype)
    thread_map(lambda part: _warp(frames[part], matrices[part], 0.5 * eight_bit, out[part]), chunks(len(frames)))
    return out


@kernel
def _warp(frames: np.ndarray, matrices: np.ndarray, rounding: float, out: np.ndarray) -> None:
    total = np.empty(out.shape[2], np.float32)
    for index in range(len(frames)):
        frame, m = frames[index], matrices[index]
        # A bilinear tap already spans two pixels, so taps may lie up to about 1.7 pixels apart.
        taps_x = min(int(np.hypot(m[0, 0], m[1, 0]) / 1.7) + 1, 16)
        taps_y = min(int(np.hypot(m[0, 1], m[1, 1]) / 1.7) + 1, 16)
        for row in range(out.shape[1]):
            total[:] = 0
            for tap in range(taps_x * taps_y):
                u, v = (tap % taps_x + 0.5) / taps_x - 0.5, row + (tap // taps_x + 0.5) / taps_y - 0.5
                x0, y0 = m[0, 0] * u + m[0, 1] * v + m[0, 2], m[1, 0] * u + m[1, 1] * v + m[1, 2]
                for column in range(len(total)):
                    total[column] += _interpolate(frame, x0 + m[0, 0] * column, y0 + m[1, 0] * column)
            for column in range(len(total)):
                out[index, row, column] = total[column] / (taps_x * taps_y) + rounding


def remap(picture: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """An (H, W) picture's values at any points, as float32, interpolated linearly and zero outside it."""
    source, xs, ys = (np.ascontiguousarray(array, dtype=np.float32) for array in (picture, x, y))
    return _remap(source, xs.reshape(-1), ys.reshape(-1)).reshape(x.shape)


@kernel
def _remap(picture: np.ndarray, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    out = np.empty(len(xs), np.float32)
    for index in range(len(xs)):
        out[index] = _interpolate(picture, xs[index], ys[index])
    return out


@kernel
def _interpolate(picture: np.ndarray, x: float, y: float) -> float:
    height, width = picture.shape
    if not (-0.5 <= x <= width - 0.5 and -0.5 <= y <= height - 0.5):
        return 0.0
    x, y = max(x, 0.0), max(y, 0.0)
    left, top = np.uint32(x), np.uint32(y)
    right, bottom = np.uint32(min(left + 1, width - 1)), np.uint32(min(top + 1, height - 1))
    fx, fy = x - left, y - top
    upper = (1 - fx) * picture[top, left] + fx * picture[top, right]
    lower = (1 - fx) * picture[bottom, left] + fx * picture[bottom, right]
    return (1 - fy) * upper + fy * lower
