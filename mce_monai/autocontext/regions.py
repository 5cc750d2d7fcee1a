"""The main region of a probability map, and what later stages are told about it."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from mce_monai.volume.grid import Volume, resample


def main_region(probability: np.ndarray) -> np.ndarray:
    """Return a mask of the connected region that holds the most confident probability in one class's 2D or 3D map.

    Regions are where the map exceeds 0.5 or, in a faint map, 0.8 of its peak. Each is scored by its sum of p^8.
    """
    above = probability > min(0.5, 0.8 * probability.max())
    parts, count = ndimage.label(above)
    return above if count <= 1 else parts == np.bincount(parts[above], probability[above] ** 8).argmax()


def class_centre(probability: np.ndarray) -> np.ndarray:
    """Return the weighted centroid of a map's main region as (ndim,) voxel indices, or the middle of an empty map."""
    region = main_region(probability)
    if not region.any():
        return (np.array(probability.shape) - 1) / 2
    return np.average(np.argwhere(region), axis=0, weights=probability[region])


def ellipsoid_radius(probability: np.ndarray, to_map: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Measure how far out each voxel of a grid lies in the ellipsoid that matches a map's main region.

    A geodesic distance leaks through a gap in the wall just as the probabilities do; this does not.

    Args:
        probability: one class's 2D or 3D map.
        to_map: the affine from the grid's indices to the map's.
        shape: the grid's shape.

    Returns:
        A float32 array of `shape` that is 0 at the ellipsoid's centre and 1 on its surface. It is 0 everywhere if the
        region is too small to have a shape.
    """
    region = main_region(probability)
    if np.count_nonzero(region) <= probability.ndim:
        return np.zeros(shape, np.float32)
    points, weights = np.argwhere(region), probability[region].astype(float) ** 2
    kept = weights
    for _ in range(3):  # what sticks out counts less each time
        centre = np.average(points, axis=0, weights=kept)
        spread = np.cov(points.T, aweights=kept, bias=True) + np.eye(len(shape)) / 12
        whiten = np.linalg.inv(np.linalg.cholesky(spread * (len(shape) + 2)))
        kept = weights * np.clip(4 * (1.35 - np.linalg.norm((points - centre) @ whiten.T, axis=1)), 1e-6, 1)
    rows = np.round(whiten @ (to_map[:-1] - np.outer(centre, to_map[-1])), 6).astype(np.float32)
    axes = [*np.indices(shape, np.float32, sparse=True), np.float32(1)]
    return np.sqrt(sum(sum(factor * axis for factor, axis in zip(row, axes, strict=True)) ** 2 for row in rows))


def first_class_overlap(found: Volume, other: Volume) -> float:
    """Return the Dice of class 1 in two (classes, ...) probability maps on parallel grids, on the second one's grid."""
    first, second = resample(Volume(found.values[1:2], found.affine), other.grid)[0] > 0.5, other.values[1] > 0.5
    return 2 * int(np.sum(first & second)) / max(int(first.sum() + second.sum()), 1)


def one_region_each(probabilities: np.ndarray) -> np.ndarray:
    """Return (classes, ...) probabilities in which each class but the background exceeds 0.5 only in its main region.

    What a class had in its other regions goes to the background.
    """
    kept = probabilities.copy()
    for maps in kept[1:]:
        if (above := maps > 0.5).any():
            stray = above & ~main_region(maps)
            kept[0][stray] += maps[stray]
            maps[stray] = 0
    return kept
