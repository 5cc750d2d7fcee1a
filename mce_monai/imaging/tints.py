"""From a colour picture back to the scanner's grey levels.

Contrast is often shown through a tinted map. Luminance bends the grey curve, and with it every perfusion figure.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from mce_monai.compiled import kernel
from mce_monai.errors import InputError
from mce_monai.imaging.intensity import to_bytes
from mce_monai.imaging.polygons import arc_lengths

KNOWN_TINTS = ("afmhot", "hot", "gist_heat", "copper", "pink", "bone")
ESTIMATED, MIXED = "estimated", "mixed"

_LEVELS, _SUMS = np.arange(256), np.arange(3 * 255 + 1)
_MEANS = to_bytes(_SUMS / 3)
_COLOURED = 14  # spread between channels; JPEG noise on a grey picture stays below it
_MATCH = 7.0


def channel_sum(picture: np.ndarray) -> np.ndarray:
    """Return red + green + blue, from 0 to 765, for each pixel of an 8-bit (..., 3) picture.

    The sum rises along a tinted map more evenly than luminance does.
    """
    return picture[..., 0].astype(np.uint16) + picture[..., 1] + picture[..., 2]


def tint_colours(name: str) -> np.ndarray:
    """Return the (256, 3) 8-bit colours of the Matplotlib colour map `name`.

    Raises:
        InputError: if there is no such map, or it gets darker anywhere along its length.
    """
    from matplotlib import colormaps  # grey pictures never need it

    colours = to_bytes(255 * colormaps[name](np.linspace(0, 1, 256))[:, :3]) if name in colormaps else None
    if colours is None or not _rises(colours):
        raise InputError(f"unknown tint {name!r}; try one of {', '.join(KNOWN_TINTS)}")
    return colours


class Tint(NamedTuple):
    """The colour map that a picture was drawn with, and the table that undoes it."""

    name: str
    """`none`, `palette`, a named map, `estimated` from the picture's colours, or `mixed` for colours off any map."""
    levels: np.ndarray = _MEANS
    """(766,) uint8: the grey level for each `channel_sum`."""

    def grey(self, picture: np.ndarray) -> np.ndarray:
        """Return the (...) 8-bit grey levels of an 8-bit (..., 3) picture. A green ECG trace is blanked."""
        return _grey_levels(np.ascontiguousarray(picture).reshape(-1, 3), self.levels).reshape(picture.shape[:-1])


@kernel
def _grey_levels(colours: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return the (N,) grey levels of pixels, with zero for those of a green trace.

    Args:
        colours: the (N, 3) 8-bit colours.
        levels: the (766,) grey level for each sum of the three channels.
    """
    grey, flat = np.empty(len(colours), np.uint8), colours.reshape(-1)
    sums, green_count = np.empty(len(grey), np.uint16), 0
    for pixel in range(len(grey)):  # without the look-up, this loop can use the processor's vector units
        red, green, blue = flat[3 * pixel], flat[3 * pixel + 1], flat[3 * pixel + 2]
        sums[pixel] = red + green + blue
        green_count += green >> 1 > max(red, blue)
    for pixel in range(len(grey)):
        grey[pixel] = levels[sums[pixel]]
    if 0 < green_count < 0.02 * len(grey):  # more than a trace's worth is a green tint
        for pixel in range(len(grey)):
            is_green = flat[3 * pixel + 1] >> 1 > max(flat[3 * pixel], flat[3 * pixel + 2])
            grey[pixel] = 0 if is_green & (sums[pixel] > 61) else grey[pixel]
    return grey


def find_tint(picture: np.ndarray, name: str | None = None) -> Tint:
    """Find the colour map that a picture was drawn with, judging by its middle.

    Args:
        picture: an 8-bit (H, W, 3) picture.
        name: a Matplotlib colour map to use instead of searching.

    Returns:
        The tint, which is named `none` for a grey picture.

    Example:
        >>> grey = np.tile(np.arange(256, dtype=np.uint8), (30, 1))
        >>> find_tint(tint_colours("copper")[grey]).name
        'copper'
    """
    if name is not None:
        return Tint(name, _inverse(tint_colours(name)))
    height, width = picture.shape[:2]
    colours = picture[height // 6 : -height // 6 : 2, width // 5 : -width // 5 : 2].reshape(-1, 3)
    if (lit := colours.max(axis=1) > 40).mean() < 0.02:
        return Tint("none")
    colours = colours[lit]
    spread = np.ptp(colours, axis=1)
    is_vivid = np.mean(spread > 5 * _COLOURED) > 0.06
    if np.mean(spread > _COLOURED) < 0.4:
        return Tint(MIXED if is_vivid else "none")
    # Power Doppler has the colours of a tint, but lies on grey tissue.
    if is_vivid and np.mean((spread < _COLOURED / 2) & (colours.max(axis=1) < 200)) > 0.1:
        return Tint(MIXED)
    means = _MEANS[channel_sum(colours)]

    def misfit(curve: np.ndarray) -> float:
        """Return the median error of a (256, 3) table of the colour at each mean of the three channels."""
        return float(np.median(np.abs(colours - curve[means].astype(float)).mean(axis=1)))

    named = {tint: tint_colours(tint) for tint in KNOWN_TINTS}
    misfits = {tint: misfit(table[_inverse(table)[::3]]) for tint, table in named.items()}
    best = min(misfits, key=lambda tint: misfits[tint])
    seen = np.unique(means)
    typical = np.array([[0] * 3, *(np.median(colours[means == mean], axis=0) for mean in seen), [255] * 3])
    own = np.stack([np.interp(_LEVELS, [0, *seen, 255.01], channel) for channel in typical.T], axis=1)
    if misfits[best] < min(_MATCH, misfit(own) + 2.5):
        return Tint(best, _inverse(named[best]))
    if misfit(own) > 2 * _MATCH:
        return Tint(MIXED)
    # Maps are usually built to move through colour space at an even pace.
    path = arc_lengths(ndimage.gaussian_filter1d(own, 4, axis=0, mode="nearest"))
    return Tint(ESTIMATED, to_bytes(np.interp(_SUMS / 3, _LEVELS, 255 * path / path[-1])))


def palette_levels(colours: np.ndarray, used: np.ndarray) -> tuple[str, np.ndarray]:
    """Work out the grey levels of a picture that is stored as indices into a palette.

    Args:
        colours: the 8-bit (N, 3) palette.
        used: an (H, W) picture of indices into it.

    Returns:
        The tint's name, and the (N,) 8-bit grey level of each index.
    """
    if len(colours) == 256 and _rises(colours) and np.ptp(colours, axis=1).max() > _COLOURED:
        return "palette", _LEVELS.astype(np.uint8)
    tint = find_tint(colours[used])
    return tint.name, tint.grey(colours)


def _rises(colours: np.ndarray) -> bool:
    """Return whether (N, 3) colours never get darker from one to the next."""
    return bool((np.diff(colours.sum(axis=1, dtype=int)) >= 0).all())


def _inverse(colours: np.ndarray) -> np.ndarray:
    """Return the (766,) grey level for each `channel_sum`, for a map of (256, 3) colours."""
    return to_bytes(np.interp(_SUMS, channel_sum(colours), _LEVELS))
