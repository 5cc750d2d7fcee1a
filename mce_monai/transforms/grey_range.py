"""Taking a picture to 8 bits and back, so that an augmented one has the type and the range of one that was left."""

import numpy as np
from monai.config import NdarrayOrTensor
from monai.data import MetaTensor

from mce_monai.imaging.intensity import to_bytes
from mce_monai.tensors import as_array, as_grey_levels, frames_of, image_like

_LOWEST_SHARE, _HIGHEST_SHARE = -0.5, 2.0  # noise and cubic resampling overshoot the range from 0 to 1


def _holds_shares(values: np.ndarray) -> bool:
    return values.dtype.kind == "f" and values.min() >= _LOWEST_SHARE and values.max() < _HIGHEST_SHARE


def in_8_bits(values: np.ndarray) -> np.ndarray:
    """Give values from 0 to 255, or floats from about 0 to 1, as 8-bit grey levels of the same shape."""
    return to_bytes(255 * values) if _holds_shares(values) else as_grey_levels(values)


def in_range_of(levels: np.ndarray, like: NdarrayOrTensor) -> np.ndarray:
    """Undo `in_8_bits`: give 8-bit grey `levels` in the type and on the scale of `like`."""
    values = as_array(like)
    return (levels / 255 if _holds_shares(values) else levels).astype(values.dtype, copy=False)


def frames_in_8_bits(image: NdarrayOrTensor) -> np.ndarray:
    """Give the (T, H, W) 8-bit frames of a one-channel picture or clip."""
    return in_8_bits(frames_of(image, channels=1)[:, 0])


def image_in_range_of(frames: np.ndarray, like: NdarrayOrTensor) -> MetaTensor:
    """Give (T, H, W) 8-bit frames as the picture or clip `like`, with its type, scale and metadata."""
    return image_like(in_range_of(frames, like)[:, None], like)
