"""Finding where the operator changed the depth or the zoom during a clip, which no header records."""

import numpy as np
from scipy import fft, ndimage

from mce_monai.compiled import chunks, thread_map
from mce_monai.imaging.warp import affine, view_matrix, warp

_SIDE = 64
_ZOOMS = np.exp(np.linspace(-0.6, 0.6, 49))
_LEAST_CHANGE = 0.06  # of the logarithm; beating and breathing explain less
_SETTLED = 24  # frames
_LEAST_EARLY_CHANGE = 0.085  # with fewer on one side, their mean still shows a phase of the beat
_LEAST_SIDE = 3  # frames; fewer cannot show that a change lasts
_SUSPICIOUS_JUMP = 1.3  # times the usual difference between two frames
_MOST_SUSPECTS = 12
_EXPLAINED = 0.75  # a zoom must leave at most this share of what a mere shift leaves unexplained


def magnifications(frames: np.ndarray, skipped: np.ndarray | None = None) -> np.ndarray:
    """Give how much each of (T, H, W) 8-bit frames is magnified against the first.

    A change counts if the picture jumps between two frames, and a zoom of the whole picture explains the jump and
    lasts. Frames that are marked as `skipped`, such as a flash, are not compared.
    """
    result = np.ones(len(frames))
    usable = np.arange(len(frames)) if skipped is None else np.flatnonzero(~skipped)
    if len(usable) < 6:
        return result
    step = max(1, max(frames.shape[1:]) // (2 * _SIDE))
    to_thinned = view_matrix([0, 0, *frames[0, ::step, ::step].shape[::-1]], (_SIDE, _SIDE))

    def shrunk(part: slice) -> np.ndarray:
        small = warp(frames[part, ::step, ::step], to_thinned, (_SIDE, _SIDE))
        return ndimage.gaussian_filter(small, (0, 0.8, 0.8), output=np.float32)

    small = np.concatenate(thread_map(shrunk, chunks(len(frames), most=64)))[usable]
    pairs = chunks(len(small) - 1, 64)
    jumps = np.concatenate(thread_map(lambda part: np.abs(small[1:][part] - small[part]).mean(axis=(1, 2)), pairs))
    is_suspect = (jumps > _SUSPICIOUS_JUMP * np.median(jumps)) & (jumps == ndimage.maximum_filter1d(jumps, 3))

    def change_after(index: int) -> float:
        # Between two frames a contraction can pass for a zoom, but not between the means of the beats on either side.
        sides = small[max(index + 1 - _SETTLED, 0) : index + 1], small[index + 1 : index + 1 + _SETTLED]
        if min(map(len, sides)) < _LEAST_SIDE:
            return 1.0
        least = _LEAST_CHANGE if min(map(len, sides)) == _SETTLED else _LEAST_EARLY_CHANGE
        if abs(np.log(zoom := _zoom_between(small[index], small[index + 1]))) <= least:
            return 1.0
        lasting = _zoom_between(*(side.mean(axis=0) for side in sides))
        return zoom if np.log(lasting) / np.log(zoom) > 0.5 else 1.0

    suspects = np.argsort(-jumps * is_suspect)[: min(is_suspect.sum(), _MOST_SUSPECTS)]
    result[usable[suspects + 1]] = thread_map(change_after, suspects)
    return np.cumprod(result)


def _zoom_between(before: np.ndarray, after: np.ndarray) -> float:
    """The zoom that makes one small picture most like the next at any shift, or 1 if none clearly helps."""
    middle = (_SIDE - 1) / 2
    matrices = affine(shift=middle, scale=np.stack([1 / _ZOOMS] * 2, axis=1)) @ affine(shift=-middle)
    # The sector's outline stays where it is, so only the details inside it are compared.
    zoomed = warp(np.broadcast_to(_details(before), (len(_ZOOMS), _SIDE, _SIDE)), matrices, (_SIDE, _SIDE))
    target = _details(after)
    products = fft.irfft2(fft.rfft2(zoomed) * np.conj(fft.rfft2(target))).max(axis=(1, 2))
    unexplained = 1 - products / (np.linalg.norm(zoomed, axis=(1, 2)) * np.linalg.norm(target) + 1e-6)
    best = unexplained.argmin()
    is_clear = unexplained[best] < _EXPLAINED * unexplained[len(_ZOOMS) // 2]
    return float(_ZOOMS[best]) if is_clear and abs(np.log(_ZOOMS[best])) > _LEAST_CHANGE else 1.0


def _details(picture: np.ndarray) -> np.ndarray:
    inside = ndimage.minimum_filter(picture > 0.5, 5)
    around = ndimage.gaussian_filter(picture * inside, 4) / (
        ndimage.gaussian_filter(inside.astype(np.float32), 4) + 1e-6
    )
    return (picture - around) * inside
