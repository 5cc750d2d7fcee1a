"""Grey levels: 8-bit conversion and histogram equalisation."""

import numpy as np

from mce_monai.compiled import kernel


def to_bytes(values: np.ndarray) -> np.ndarray:
    """Round and clip to 8 bits."""
    return np.clip(values + 0.5, 0, 255).astype(np.uint8)


def to_grey_levels(values: np.ndarray) -> np.ndarray:
    """8-bit levels from any type. Values that already span much of 0-255 are kept; others are stretched to it."""
    if values.dtype == np.uint8:
        return values
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    low, high = (min(float(finite.min()), 0.0), float(finite.max())) if finite.size else (0.0, 0.0)
    gain = 1.0 if (low == 0 and 32 < high <= 255) or high == low else 255 / (high - low)
    out = np.empty(values.shape, np.uint8)
    for index, plane in enumerate(values):  # a float copy of a whole clip would be several times its size
        out[index] = to_bytes(np.nan_to_num((plane.astype(np.float32) - low) * gain))
    return out


def equalize(frames: np.ndarray) -> np.ndarray:
    """Equalise each of (T, ...) 8-bit frames.

    Zero stands for "outside the sector": it is not counted and stays zero.
    """
    if frames.dtype != np.uint8:
        raise TypeError(f"equalisation takes 8-bit frames, not {frames.dtype}")
    return _equalize(np.ascontiguousarray(frames).reshape(len(frames), -1)).reshape(frames.shape)


@kernel
def _equalize(frames: np.ndarray) -> np.ndarray:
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
