"""From grey levels back to echo power, also where the display has clipped them."""

import numpy as np
from scipy import special

from mce_monai.errors import InputError

WHITE, BLACK = 244.0, 3.0
"""Grey levels from which on a pixel counts as clipped. Interpolation and JPEG blur the very ends."""
_MOST_CLIPPED = 0.9
_SHOWN_RATIO = 1e5
_LOOKS = np.geomspace(1, 400, 60)


def log_compressed(dynamic_range_db: float) -> np.ndarray:
    """Return the (256,) echo power of each grey level, with white as 1, for a plain logarithmic display.

    Raises:
        InputError: if `dynamic_range_db`, the span from black to white, is not between 15 and 150.
    """
    if not 15 <= dynamic_range_db <= 150:
        raise InputError(f"a dynamic range of {dynamic_range_db} dB is not between 15 and 150")
    return 10 ** ((np.arange(256) / 255 - 1) * dynamic_range_db / 10)


def shown_levels(linear_levels: np.ndarray) -> np.ndarray:
    """Give linear echo powers from 0 to 255 as the float32 grey levels of a 50 dB display that clips nothing."""
    levels = np.multiply(linear_levels, _SHOWN_RATIO / 255, dtype=np.float32)
    np.log1p(levels, out=levels)
    return np.multiply(levels, 255 / np.log1p(_SHOWN_RATIO), out=levels, casting="same_kind")


def shown_powers() -> np.ndarray:
    """Return the (256,) echo power of each grey level of `shown_levels`, with white as 1."""
    return np.expm1(np.arange(256) / 255 * np.log1p(_SHOWN_RATIO)) / _SHOWN_RATIO


def power_of(levels: np.ndarray | float, power_of_level: np.ndarray) -> np.ndarray:
    """Give the echo power of grey `levels` from 0 to 255, which may have fractions, under a (256,) curve."""
    return np.interp(levels, np.arange(256), power_of_level)


def speckle_looks(first: np.ndarray, second: np.ndarray) -> float:
    """Give how many independent speckle patterns the scanner averages, from the powers at some places in two frames.

    The mean of that many has a gamma distribution of this shape, whose logarithm's variance is its trigamma function.
    """
    changes = np.log(first / second)
    variance = (1.48 * np.median(np.abs(changes - np.median(changes)))) ** 2 / 2 if changes.size else 0.0
    return float(np.interp(-variance, -special.polygamma(1, _LOOKS), _LOOKS))


def beyond_clipping(share: np.ndarray, looks: float, *, white: bool) -> np.ndarray:
    """Give the mean true power of clipped pixels, as a multiple of the power at which they clip.

    Args:
        share: how many of their neighbours are clipped too, from 0 to 1.
        looks: the speckle's shape, from `speckle_looks`.
        white: whether they are clipped to white, or else to black.
    """
    shares = np.linspace(0.01, _MOST_CLIPPED, 30)
    tail, inverse = (special.gammaincc, special.gammainccinv) if white else (special.gammainc, special.gammaincinv)
    limits = inverse(looks, shares)
    return np.interp(share, shares, looks * tail(looks + 1, limits) / (shares * limits))
