"""Affine maps between pictures, as 3 x 3 matrices on (x, y, 1)."""

import numpy as np
from numpy.typing import ArrayLike

from mce_monai.compiled import chunks, kernel, thread_map

_PIXELS_AT_ONCE = 1536  # enough for vector units, and few enough for the fastest cache


def affine(*, shift: ArrayLike = 0.0, scale: ArrayLike = 1.0, angle_deg: ArrayLike = 0.0) -> np.ndarray:
    """Build the matrix that scales, then turns, then shifts.

    Args:
        shift: the (..., 2) shift in x and y, or one number for both.
        scale: the (..., 2) factors in x and y, or one number for both.
        angle_deg: the (...) turn in degrees, clockwise on screen.

    Returns:
        (..., 3, 3) matrices; the leading axes of the arguments are broadcast together.
    """
    angle = np.radians(angle_deg)
    shift, scale = np.asarray(shift) * np.ones(2), np.asarray(scale) * np.ones(2)
    matrix = np.zeros((*np.broadcast_shapes(shift.shape[:-1], scale.shape[:-1], angle.shape), 3, 3))
    cos, sin = np.cos(angle), np.sin(angle)
    matrix[..., 0, 0], matrix[..., 0, 1] = cos * scale[..., 0], -sin * scale[..., 1]
    matrix[..., 1, 0], matrix[..., 1, 1] = sin * scale[..., 0], cos * scale[..., 1]
    matrix[..., :2, 2], matrix[..., 2, 2] = shift, 1.0
    return matrix


def move_points(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Apply (..., 3, 3) matrices to (..., N, 2) points, and return the moved points.

    Example:
        >>> move_points(np.array([[1, 2]]), affine(scale=2, shift=(10, 0))).tolist()
        [[12.0, 4.0]]
    """
    return points @ np.swapaxes(matrix[..., :2, :2], -1, -2) + matrix[..., None, :2, 2]


def view_matrix(bounds: ArrayLike, size: ArrayLike, aspect: float = 1.0) -> np.ndarray:
    """Place a view of square pixels on the smallest area of a picture that holds `bounds`.

    Args:
        bounds: (x0, y0, x1, y1) in the picture's pixels.
        size: the view's (width, height) in pixels.
        aspect: the height of one of the picture's pixels over its width.

    Returns:
        The 3 x 3 matrix from the view's pixels to the picture's, as `warp` takes it.
    """
    low, high = np.reshape(bounds, (2, 2)).astype(float)
    size, stretch = np.asarray(size), np.array([1.0, aspect])
    step = np.max((high - low) * stretch / size) / stretch
    return affine(shift=(low + high) / 2 - step * (size - 1) / 2, scale=step)


def warp(frames: np.ndarray, matrices: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resample frames through affine matrices, with zero outside them.

    Interpolation is bilinear. An output pixel that covers several source pixels is their mean, so speckle does not
    alias.

    Args:
        frames: (T, H, W) frames.
        matrices: one (3, 3) matrix or (T, 3, 3), which take output pixels to source pixels.
        size: the output's (width, height).

    Returns:
        (T, height, width) frames. 8-bit frames stay 8-bit; others become float32.

    Raises:
        ValueError: if a matrix is not finite.

    Example:
        >>> frames = np.array([[[10, 20, 30]]], np.uint8)
        >>> warp(frames, affine(shift=(1, 0)), (3, 1)).tolist()
        [[[20, 30, 0]]]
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
    """Average bilinear samples, spread evenly over each output pixel, into `out`.

    Args:
        frames: the (T, H, W) source frames.
        matrices: the (T, 3, 3) matrices from output pixels to source pixels.
        rounding: added before a value is stored: 0.5 for 8-bit output, and otherwise 0.
        out: receives the (T, height, width) result.
    """
    height, width = out.shape[1:]
    rows = max(_PIXELS_AT_ONCE // max(width, 1), 1)
    xs, ys = np.empty(rows * width, np.float32), np.empty(rows * width, np.float32)
    places, corners = np.empty(len(xs), np.uint32), np.empty((4, len(xs)), frames.dtype)
    for index in range(len(frames)):
        frame, matrix, flat = frames[index], matrices[index], out[index].reshape(-1)
        # A bilinear tap already spans two pixels, so taps may lie up to about 1.7 pixels apart.
        taps_x = min(int(np.hypot(matrix[0, 0], matrix[1, 0]) / 1.7) + 1, 16)
        taps_y = min(int(np.hypot(matrix[0, 1], matrix[1, 1]) / 1.7) + 1, 16)
        for top in range(0, height, rows):
            block = flat[top * width : (top + rows) * width]
            total = np.zeros(len(block), np.float32)
            for tap in range(taps_x * taps_y):
                left, down = (tap % taps_x + 0.5) / taps_x - 0.5, (tap // taps_x + 0.5) / taps_y - 0.5
                for axis, values in enumerate((xs, ys)):
                    across = np.float32(matrix[axis, 0])
                    for row in range(rows):
                        start = matrix[axis, 0] * left + matrix[axis, 1] * (top + row + down) + matrix[axis, 2]
                        for column in range(np.uint32(width)):
                            values[np.uint32(row * width) + column] = np.float32(start) + across * np.float32(column)
                _add_samples(frame, xs, ys, places, corners, total)
            for pixel in range(len(block)):
                block[pixel] = total[pixel] / np.float32(taps_x * taps_y) + np.float32(rounding)


def remap(picture: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return an (H, W) picture's values at the places `x`, `y`, which are arrays of one shape, in pixels.

    The result has that shape and is float32. It is interpolated bilinearly, and is zero outside the picture. (T, H, W)
    frames take (T, ...) places, each its own.
    """
    frames = np.ascontiguousarray(picture, np.uint8 if picture.dtype == np.uint8 else np.float32).reshape(
        -1, *picture.shape[-2:]
    )
    xs, ys = (np.array(places, np.float32, order="C").reshape(len(frames), -1) for places in (x, y))
    return _remap(frames, xs, ys).reshape(x.shape)


@kernel
def _remap(frames: np.ndarray, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """Return the (T, P) values of (T, H, W) `frames` at the (T, P) pixels `xs` and `ys`, which are overwritten."""
    out = np.zeros(xs.shape, np.float32)
    places, corners = np.empty(xs.shape[1], np.uint32), np.empty((4, xs.shape[1]), frames.dtype)
    for index in range(len(frames)):
        _add_samples(frames[index], xs[index], ys[index], places, corners, out[index])
    return out


@kernel
def _add_samples(
    picture: np.ndarray, xs: np.ndarray, ys: np.ndarray, places: np.ndarray, corners: np.ndarray, total: np.ndarray
) -> None:
    """Add a picture's bilinear values to `total`. Beyond its outer pixels they are 0.

    It takes three loops, so that the first and the last can use the processor's vector units.

    Args:
        picture: the contiguous (H, W) picture.
        xs, ys: the (P,) float32 columns and rows, which are overwritten.
        places, corners: room for (P,) 32-bit indices, and for (4, P) of the picture's values.
        total: the (P,) float32 sums.
    """
    height, width = picture.shape
    zero, half, one = np.float32(0), np.float32(0.5), np.float32(1)
    last_x, last_y, stride = np.float32(width - 1), np.float32(height - 1), np.int32(width)
    most_left, most_top = max(last_x - one, zero), max(last_y - one, zero)
    for index in range(len(total)):
        x, y = xs[index], ys[index]
        is_inside = (x >= -half) & (x <= last_x + half) & (y >= -half) & (y <= last_y + half)
        x, y = (min(max(x, zero), last_x), min(max(y, zero), last_y)) if is_inside else (zero, zero)
        left, top = np.floor(min(x, most_left)), np.floor(min(y, most_top))
        places[index] = np.int32(top) * stride + np.int32(left)
        xs[index], ys[index] = (x - left if is_inside else -one), y - top
    flat, right, down = picture.reshape(-1), np.uint32(width > 1), np.uint32(width * (height > 1))
    first, second, third, fourth = corners[0], corners[1], corners[2], corners[3]
    for index in range(len(total)):
        place = places[index]
        first[index], second[index] = flat[place], flat[place + right]
        third[index], fourth[index] = flat[place + down], flat[place + down + right]
    for index in range(len(total)):
        x, y = xs[index], ys[index]
        upper = (one - x) * np.float32(first[index]) + x * np.float32(second[index])
        lower = (one - x) * np.float32(third[index]) + x * np.float32(fourth[index])
        total[index] += (one - y) * upper + y * lower if x >= zero else zero
