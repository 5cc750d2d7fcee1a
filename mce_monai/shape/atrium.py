"""The left atrium's outline, from a label map or from a network's probabilities."""

import numpy as np
from skimage.measure import find_contours

from mce_monai.imaging.polygons import arc_lengths, points_along
from mce_monai.imaging.regions import largest_component

ATRIUM = 3
"""Its value in a label map that has one."""
ATRIUM_POINTS = 40
_LEAST_PIXELS = 12


def atrium_outline(probability: np.ndarray) -> np.ndarray:
    """Give (40, 2) points, evenly spaced round the largest region of an (H, W) map or mask that is above one half.

    They are (x, y) in the map's pixels, and all NaN if there is no such region.
    """
    region = largest_component(probability > 0.5)
    if region.sum() < _LEAST_PIXELS:
        return np.full((ATRIUM_POINTS, 2), np.nan)
    alone = np.pad(np.where(region | (probability <= 0.5), probability, 0).astype(np.float32), 1)
    outline = max(find_contours(alone, 0.5), key=len)[:, ::-1] - 1
    return points_along(outline, np.linspace(0, arc_lengths(outline)[-1], ATRIUM_POINTS, endpoint=False))
