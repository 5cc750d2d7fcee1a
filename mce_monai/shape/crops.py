"""Cutting the ventricle's box out of a picture, and putting maps of the crop back."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from mce_monai.compiled import thread_map
from mce_monai.imaging.warp import affine, move_points, warp
from mce_monai.shape.boxes import CORNERS, box_in_crop, box_matrix


def crop_to_picture(boxes: np.ndarray, size: Sequence[int], margin: float, *, aspect: float = 1.0) -> np.ndarray:
    """Give the (T, 3, 3) matrices from the pixels of upright crops to those of the picture.

    Args:
        boxes: (T, 5) boxes in the picture.
        size: the crop's width and height in pixels.
        margin: how much more than the box the crop shows on each side, as a share of the box.
        aspect: the height of the picture's pixels over their width.
    """
    return box_matrix(boxes, aspect=aspect) @ np.linalg.inv(box_in_crop((size[0], size[1]), margin))


def warp_channels(
    frames: np.ndarray, matrices: np.ndarray, size: Sequence[int], *, nearest: bool = False
) -> np.ndarray:
    """Resample (T, C, H, W) frames to `size` (width, height), as `warp` does for one channel.

    With `nearest`, values are copied and not interpolated, as a label map needs.
    """
    if not nearest:
        return np.stack([warp(channel, matrices, (size[0], size[1])) for channel in frames.swapaxes(0, 1)], axis=1)
    out = np.zeros((*frames.shape[:2], size[1], size[0]), frames.dtype)
    for frame, matrix, target in zip(frames, np.broadcast_to(matrices, (len(frames), 3, 3)), out, strict=True):
        for channel, warped in zip(frame, target, strict=True):
            ndimage.affine_transform(channel.T, matrix, output=warped.T, order=0, mode="grid-constant")
    return out


def restore_probabilities(class_maps: np.ndarray, map_to_picture: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Put maps back on their picture. Whatever they do not cover is background.

    Args:
        class_maps: (T, C, h, w) probabilities of every class but the background.
        map_to_picture: (T, 3, 3) matrices from the maps' pixels to the picture's.
        size: the picture's width and height.

    Returns:
        (T, 1 + C, H, W) probabilities, with the background first.
    """
    count, classes, height, width = class_maps.shape
    restored = np.zeros((count, 1 + classes, size[1], size[0]), np.float32)
    map_to_picture = np.broadcast_to(map_to_picture, (count, 3, 3))
    corners = move_points((CORNERS + 0.5) * [width, height] - 0.5, map_to_picture)

    def restore(frame: int) -> None:
        low, high = (
            np.clip(end(corners[frame], 0) + margin, 0, size).astype(int) for end, margin in ((np.min, -1), (np.max, 2))
        )
        covered = restored[frame, :, low[1] : high[1], low[0] : high[0]]
        to_map = np.linalg.inv(map_to_picture[frame]) @ affine(shift=low)
        covered[1:], restored[frame, 0] = warp(class_maps[frame], to_map, tuple(high - low)), 1
        covered[0] = np.maximum(1 - covered[1:].sum(axis=0), 0)

    thread_map(restore, range(count))
    return restored
