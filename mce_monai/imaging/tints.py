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
    """Of an 8-bit (..., 3) picture. It rises along a tinted map more evenly than luminance does."""
    return picture[..., 0].astype(np.uint16) + picture[..., 1] + picture[..., 2]


def tint_colours(name: str) -> np.ndarray:
    """The (256, 3) 8-bit colours of one of Matplotlib's maps that gets brighter all along."""
    from matplotlib import colormaps  # grey pictures never need it

    colours = to_bytes(255 * colormaps[name](np.linspace(0, 1, 256))[:, :3]) if name in colormaps else None
    if colours is None or not _rises(colours):
        raise InputError(f"unknown tint {name!r}; try one of {', '.join(KNOWN_TINTS)}")
    return colours


class Tint(NamedTuple):
    name: str
    """`none`, `palette`, a named map, `estimated` from the picture's own colours, or `mixed` for colours off any
    map.
    """
    levels: np.ndarray = _MEANS
    """The grey level for each `channel_sum`."""

    def grey(self, picture: np.ndarray) -> np.ndarray:
        """The levels of an 8-bit (..., 3) picture. A green ECG trace is blanked."""
        return _grey_levels(np.ascontiguousarray(picture).reshape(-1, 3), self.levels).reshape(picture.shape[:-1])


@kernel
def _grey_levels(colours: np.ndarray, levels: np.ndarray) -> np.ndarray:
    grey, green = np.empty(len(colours), np.uint8), np.empty(len(colours), np.bool_)
    for pixel in range(len(colours)):
        r, g, b = colours[pixel, 0], colours[pixel, 1], colours[pixel, 2]
        grey[pixel], green[pixel] = levels[np.uint16(r + g + b)], g >> 1 > max(r, b)
    if np.count_nonzero(green) < 0.02 * len(green):  # more than a trace's worth is a green tint
        for pixel in range(len(colours)):
            if green[pixel] and colours[pixel].sum() > 61:
                grey[pixel] = 0
    return grey


def find_tint(picture: np.ndarray, name: str | None = None) -> Tint:
    """The map that an 8-bit (H, W, 3) picture was drawn with, judged by its middle, or the one that is named."""
    if name is not None:
        return Tint(name, _inverse(tint_colours(name)))
    height, width = picture.shape[:2]
    colours = picture[height // 6 : -height // 6 : 2, width // 5 : -width // 5 : 2].reshape(-1, 3)
    if (lit := colours.max(axis=1) > 40).mean() < 0.02:
        return Tint("none")
    colours = colours[lit]
    spread = np.ptp(colours, axis=1)
    if np.mean(spread > _COLOURED) < 0.4:
        return Tint(MIXED if np.sum(spread > 5 * _COLOURED) > 0.06 * len(colours) else "none")
    means = _MEANS[channel_sum(colours)]

    def misfit(curve: np.ndarray) -> float:
        return float(np.median(np.abs(colours - curve[means].astype(float)).mean(axis=1)))

    named = {tint: tint_colours(tint) for tint in KNOWN_TINTS}
    best = min(named, key=lambda tint: misfit(named[tint][_inverse(named[tint])[::3]]))
    seen = np.unique(means)
    typical = np.array([[0] * 3, *(np.median(colours[means == mean], axis=0) for mean in seen), [255] * 3])
    own = np.stack([np.interp(_LEVELS, [0, *seen, 255.01], channel) for channel in typical.T], axis=1)
    if misfit(named[best][_inverse(named[best])[::3]]) < min(_MATCH, misfit(own) + 2.5):
        return Tint(best, _inverse(named[best]))
    if misfit(own) > 2 * _MATCH:
        return Tint(MIXED)
    # Maps are usually built to move through colour space at an even pace.
    path = arc_lengths(ndimage.gaussian_filter1d(own, 4, axis=0, mode="nearest"))
    return Tint(ESTIMATED, to_bytes(np.interp(_SUMS / 3, _LEVELS, 255 * path / path[-1])))


def palette_levels(colours: np.ndarray, used: np.ndarray) -> tuple[str, np.ndarray]:
    """The tint's name and each index's grey level, for an 8-bit (N, 3) palette and a picture of indices into it."""
    if len(colours) == 256 and _rises(colours) and np.ptp(colours, axis=1).max() > _COLOURED:
        return "palette", _LEVELS.astype(np.uint8)
    tint = find_tint(colours[used])
    return tint.name, tint.grey(colours)


def _rises(colours: np.ndarray) -> bool:
    return bool((np.diff(colours.sum(axis=1, dtype=int)) >= 0).all())


def _inverse(colours: np.ndarray) -> np.ndarray:
    return to_bytes(np.interp(_SUMS, channel_sum(colours), _LEVELS))
