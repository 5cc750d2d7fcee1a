"""Smooth random deformations, which make a traced heart into one of another shape."""

import numpy as np

from mce_monai.imaging.intensity import to_bytes
from mce_monai.imaging.scanner import smooth_noise
from mce_monai.imaging.warp import remap

_OWN_SHARE = 0.4


def random_bends(shape: tuple[int, ...], spread_px: float, random: np.random.RandomState) -> np.ndarray:
    """Give, for frames of `shape` (T, H, W), the (T, 2, H, W) offsets in x and y to where each pixel is taken from.

    All frames share one field with a standard deviation of `spread_px`. Each adds a smaller one of its own, so the
    heart also contracts in another way.
    """

    def field(cells: int) -> np.ndarray:
        return np.stack([smooth_noise(shape[1:], cells, random) for _ in "xy"])

    shared = field(5)
    return np.float32(spread_px) * np.stack([shared + np.float32(_OWN_SHARE) * field(4) for _ in range(shape[0])])


def bent_picture(picture: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Deform an 8-bit (H, W) picture by one frame's (2, H, W) `offsets`."""
    rows, columns = np.indices(picture.shape, np.float32)
    return to_bytes(remap(picture, columns + offsets[0], rows + offsets[1]))


def bent_points(points: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Give where (N, 2) points of a picture lie in its `bent_picture`. NaN stays NaN."""
    moved = points
    for _ in range(5):  # the offsets are known at the points' new places, so those are found by iteration
        x, y = np.clip(np.nan_to_num(moved), 0, np.array(offsets.shape[:0:-1]) - 1).T
        moved = points - np.stack([remap(axis, x, y) for axis in offsets], axis=1)
    return moved
