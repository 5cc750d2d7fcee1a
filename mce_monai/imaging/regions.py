"""Connected regions of masks, in any number of dimensions."""

import numpy as np
from scipy import ndimage


def largest_component(mask: np.ndarray) -> np.ndarray:
    """The largest face-connected part of a boolean mask; an empty mask stays empty."""
    parts, count = ndimage.label(mask)
    return mask if count <= 1 else parts == 1 + np.bincount(parts[mask])[1:].argmax()
