"""Grey levels: 8-bit conversion, mixing and comparing, and histogram equalisation."""

import math
from typing import NamedTuple

import numpy as np

from mce_monai.compiled import kernel

_LEAST_USED = 8  # a picture that stays below this part of its stated range was padded to more bits than it has


def to_bytes(values: np.ndarray) -> np.ndarray:
    """Round `values` to the nearest integer, clip them to 0-255, and return them as 8 bits."""
    return np.clip(values + 0.5, 0, 255).astype(np.uint8)


def blended(first: np.ndarray, second: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Mix two sets of (T, ...) 8-bit frames, with each frame's (T,) share of the `second`, from 0 to 1.

    Example:
        >>> blended(np.array([[0, 100]], np.uint8), np.array([[200, 0]], np.uint8), np.array([0.25])).tolist()
        [[50, 75]]
    """
    return _blended(_flat(first), _flat(second), np.asarray(shares, np.float32)).reshape(first.shape)


def product_sums(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Give the (T,) sums of the products of two sets of (T, ...) 8-bit frames."""
    return _product_sums(_flat(first), _flat(second))


def soft_dice(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Give the (T,) overlaps, from 0 to 1, of two sets of (T, ...) 8-bit probabilities. Empty maps have none."""
    return 2 * product_sums(first, second) / (product_sums(first, first) + product_sums(second, second) + 255**2)


def _flat(frames: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(frames).reshape(len(frames), math.prod(frames.shape[1:]))


@kernel
def _blended(first: np.ndarray, second: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Do `blended` on frames that are flattened to (T, pixels)."""
    out = np.empty_like(first)
    for index in range(len(out)):
        share, start, end, mixed = shares[index], first[index], second[index], out[index]
        for pixel in range(len(mixed)):
            level = np.float32(start[pixel])
            mixed[pixel] = np.int32(level + share * (np.float32(end[pixel]) - level) + np.float32(0.5))
    return out


@kernel
def _product_sums(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Do `product_sums` on frames that are flattened to (T, pixels)."""
    sums = np.empty(len(first))
    for index in range(len(first)):
        total = np.int64(0)
        for pixel in range(first.shape[1]):
            total += np.int64(first[index, pixel]) * np.int64(second[index, pixel])
        sums[index] = total
    return sums


class GreyScale(NamedTuple):
    """Which stored values are black and white."""

    black: float
    white: float
    is_guessed: bool = False
    """Whether the brightest pixel was taken for white, since nothing says which value is."""


def grey_scale(values: np.ndarray, white: float | None = None) -> GreyScale:
    """Find the scale of frames of any numeric type, given the `white` that their file may state.

    Without one, values that are never negative and peak above 32 and at no more than 255 count as 8-bit levels. Any
    others span the range from zero, or a negative minimum, to their maximum.
    """
    if values.dtype == np.uint8 and white in (None, 255):
        return GreyScale(0, 255)
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    low, high = (min(float(finite.min()), 0.0), float(finite.max())) if finite.size else (0.0, 0.0)
    if low == 0 and white is not None and white / _LEAST_USED < high <= white:
        return GreyScale(0, white)
    return GreyScale(low, low + 255) if (low == 0 and 32 < high <= 255) or high == low else GreyScale(low, high, True)


def to_grey_levels(values: np.ndarray, scale: GreyScale | None = None, *, rounded: bool = True) -> np.ndarray:
    """Convert (T, ...) frames to 8-bit grey levels, by default on their own `grey_scale`. NaN becomes 0.

    Unless they are to be `rounded`, all but 8-bit frames become float32 and keep their fractions.
    """
    black, white, _ = scale or grey_scale(values)
    if values.dtype == np.uint8 and white == 255:
        return values
    out = np.empty(values.shape, np.uint8 if rounded else np.float32)
    for index, plane in enumerate(values):  # a float copy of a whole clip would be several times its size
        levels = np.nan_to_num((plane.astype(np.float32) - black) * (255 / (white - black)), posinf=255, neginf=0)
        out[index] = to_bytes(levels) if rounded else levels
    return out


def equalize(frames: np.ndarray) -> np.ndarray:
    """Equalise the histogram of each frame by itself.

    Zero stands for "outside the sector": it is not counted and stays zero.

    Args:
        frames: (T, ...) 8-bit frames.

    Returns:
        8-bit frames of the same shape, in which each other level is replaced by its mid-rank, scaled to 1-255.

    Raises:
        TypeError: if the frames are not 8-bit.

    Example:
        >>> equalize(np.array([[[0, 10], [11, 12]]], np.uint8)).tolist()
        [[[0, 43], [128, 213]]]
    """
    if frames.dtype != np.uint8:
        raise TypeError(f"equalisation takes 8-bit frames, not {frames.dtype}")
    return _equalize(_flat(frames)).reshape(frames.shape)


@kernel
def _equalize(frames: np.ndarray) -> np.ndarray:
    """Return an equalised copy of `frames`, which are 8-bit and flattened to (T, pixels)."""
    out = np.empty_like(frames)
    table = np.zeros(256, np.uint8)
    for index in range(len(frames)):
        counts = np.zeros(256, np.int64)
        for level in frames[index]:
            counts[level] += 1
        total, below = max(frames.shape[1] - counts[0], 1), 0
        for level in range(1, 256):
            table[level] = 1 + int(254 * (below + counts[level] / 2) / total + 0.5)
            below += counts[level]
        for pixel in range(frames.shape[1]):
            out[index, pixel] = table[frames[index, pixel]]
    return out
