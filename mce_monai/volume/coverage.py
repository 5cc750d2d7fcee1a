"""Whether a ventricle that was found in an echo volume is whole, and of a size that a heart can have."""

import numpy as np
from scipy import ndimage

from mce_monai.volume.grid import Volume, apply_affine, resample

_WALL_SEEN_MM, _ATRIUM_SEEN_MM = 3.0, 12.0


def cavity_signs(probabilities: Volume, image: Volume) -> dict[str, float]:
    """Give the shares of a cavity's surface and of its base that were not scanned, and its length, as signs to judge.

    Args:
        probabilities: (classes, X, Y, Z), whose class 1 is the cavity at its largest. The probe is at low z.
        image: the 8-bit volume, which is zero outside its sector, on any parallel grid.
    """
    grid = probabilities.grid
    cavity = probabilities.values[1] > 0.5
    surface = np.argwhere(cavity & ~ndimage.binary_erosion(cavity))[::3] * grid.spacing
    middle = surface.mean(axis=0)
    axis = np.linalg.matrix_power(np.cov(surface.T) + np.eye(3), 2)[2]
    along = (surface - middle) @ (axis := axis / np.linalg.norm(axis))
    outwards = (surface - middle) / np.maximum(np.linalg.norm(surface - middle, axis=1, keepdims=True), 1e-6)
    coarse = image.grid.with_spacing(4.0)
    is_scanned = resample(Volume(np.uint8(255) * (image.values > 0), image.affine), coarse)[0] > 0
    is_scanned = _between_echoes(is_scanned)
    to_coarse = np.linalg.inv(coarse.affine) @ grid.affine

    def unseen(places_mm: np.ndarray) -> float:
        voxels = apply_affine(to_coarse, places_mm / grid.spacing)
        return 1 - float(ndimage.map_coordinates(is_scanned, voxels.T, order=0, mode="grid-constant").mean())

    share = unseen(surface + _WALL_SEEN_MM * outwards)
    base = unseen(surface[along > along.max() - 0.12 * np.ptp(along)] + _ATRIUM_SEEN_MM * axis)
    signs = {"surface_unseen": share, "base_unseen_3d": base, "length_3d_mm": float(np.ptp(along))}
    if np.allclose(image.grid.spacing, 1):
        signs["depth_at_1_mm"] = float(np.max(image.grid.shape * image.grid.spacing))
    return signs


def _between_echoes(seen: np.ndarray) -> np.ndarray:
    """A black cavity is zero too, but has echoes on both sides along two axes or more."""
    between = (
        np.maximum.accumulate(seen, axis) & np.flip(np.maximum.accumulate(np.flip(seen, axis), axis), axis)
        for axis in range(3)
    )
    return np.sum(list(between), axis=0) >= 2
