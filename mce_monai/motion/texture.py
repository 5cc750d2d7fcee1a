"""The speckle that moves: a close view of the ventricle, without its shading and without what stands still."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from mce_monai.compiled import kernel
from mce_monai.imaging.polygons import polygon_mask
from mce_monai.imaging.warp import warp
from mce_monai.shape.landmarks import cavity_length

VIEW_CAVITY_PX = 128
"""The cavity's length in the view. Every length in this package is in the view's pixels, each about 0.65 mm."""

_MARGIN_PX = 8
_NOISE_PX, _SHADING_PX = 0.45, 1.4  # the blurs whose difference keeps the speckle
_BLOOD_SHARE = 0.6  # of the cavity's size, to keep clear of the wall
_LEAST_PERSISTENCE, _MOST_PERSISTENCE = 0.2, 0.8  # wavering clutter alone gives less than the first


class View(NamedTuple):
    """A crop with square pixels."""

    to_picture: np.ndarray
    """The (3, 3) matrix from its pixels to the picture's."""
    size: tuple[int, int]
    """Its width and height."""

    @classmethod
    def around(cls, landmarks: np.ndarray, aspect: float) -> "View":
        """Give the view that holds all of (T, 76, 2) landmarks, on pixels whose height is `aspect` times the width."""
        square = np.array([1.0, aspect])
        step = cavity_length(landmarks * square).max() / VIEW_CAVITY_PX / square
        corner = landmarks.min(axis=(0, 1)) - _MARGIN_PX * step
        width, height = np.ceil((landmarks.max(axis=(0, 1)) - corner) / step).astype(int) + _MARGIN_PX
        return cls(np.array([[step[0], 0, corner[0]], [0, step[1], corner[1]], [0, 0, 1]]), (int(width), int(height)))


def moving_texture(frames: np.ndarray, view: View, speeds: np.ndarray) -> np.ndarray:
    """Give the float32 (T, height, width) speckle of 8-bit (T, H, W) frames in a `view`; zero outside the sector.

    Clutter stands still and holds every tracker back, so the mean frame is taken out. Frames count in that mean by the
    heart's (T,) `speeds`, in any unit, since muscle that rests would pass for clutter.
    """
    pictures = warp(frames, view.to_picture, view.size)
    in_sector = pictures.max(axis=0) > 0
    clear_of_edge = ndimage.binary_erosion(in_sector, iterations=2)
    fine, coarse = _gaussian(_NOISE_PX), _gaussian(_SHADING_PX)
    # Each blur is divided by that of the sector, so that the black beyond it does not darken its edge.
    fine_gain, coarse_gain = (
        clear_of_edge / np.maximum(_blurred(in_sector.astype(np.uint8), taps), 0.01) for taps in (fine, coarse)
    )
    texture = np.empty(pictures.shape, np.float32)
    for own, picture in zip(texture, pictures, strict=True):
        np.subtract(_blurred(picture, fine) * fine_gain, _blurred(picture, coarse) * coarse_gain, out=own)
    weights = speeds + speeds.mean() + 1e-9
    texture -= np.tensordot((weights / weights.sum()).astype(np.float32), texture, axes=1)
    return texture


def without_persistence(texture: np.ndarray, endocardium: np.ndarray) -> np.ndarray:
    """Take out of each frame of (T, H, W) `texture` what the scanner carried over from the frame before.

    Many scanners average their frames, which makes all speckle seem to linger. Blood's speckle is new in every frame,
    so its correlation, inside the (N, 2) `endocardium` of the smallest cavity, is the share that was carried over.
    """
    centre = endocardium.mean(axis=0)
    blood = texture[:, polygon_mask(centre + _BLOOD_SHARE * (endocardium - centre), texture.shape[1:])]
    blood = blood - blood.mean(axis=0)
    carried = min(np.sum(blood[1:] * blood[:-1]) / (np.sum(blood**2) + 1e-6), _MOST_PERSISTENCE)
    if carried < _LEAST_PERSISTENCE:
        return texture
    return np.concatenate([texture[:1], texture[1:] - np.float32(carried) * texture[:-1]])


def _gaussian(sigma_px: float) -> np.ndarray:
    reach = round(2.5 * sigma_px)
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma_px) ** 2)
    return (taps / taps.sum()).astype(np.float32)


@kernel
def _blurred(picture: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """Filter an (H, W) picture down and across with an odd number of `taps`, taking it to be zero outside."""
    height, width = picture.shape
    reach = len(taps) // 2
    result, line = np.zeros((height, width), np.float32), np.empty(width + 2 * reach, np.float32)
    inner = line[reach : reach + width]
    for y in range(height):
        line[:] = 0
        for source in range(max(y - reach, 0), min(y + reach + 1, height)):
            weight, row = taps[source - y + reach], picture[source]
            for x in range(width):
                inner[x] += weight * np.float32(row[x])
        target = result[y]
        for tap in range(len(taps)):
            weight, shifted = taps[tap], line[tap : tap + width]
            for x in range(width):
                target[x] += weight * shifted[x]
    return result
