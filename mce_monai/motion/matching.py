"""How far the speckle in each window of the wall has slipped between two frames, and how sure that is.

A window lies between two neighbouring lines of the mesh, in one of three layers, and moves with the mesh. If the mesh
follows the muscle, a window shows the same speckle in every frame.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from mce_monai.compiled import kernel
from mce_monai.motion.mesh import POINT_COUNT

DEPTHS = np.linspace(-0.24, 0.85, 12).reshape(3, 4)
"""Where each layer is sampled, from 0 at the endocardium to 1 at the epicardium, past which the pericardium slides."""
WINDOW_COUNT = len(DEPTHS) * (POINT_COUNT - 1)

_SAMPLES_ALONG = 4
_POOLED_WINDOWS, _POOLED_FRAMES = 1.3, 2.0  # one window in one pair of frames is too small to judge a likeness by
_MOST_LIKENESS = 0.9
_LEAST_VARIANCE = 1.0  # of the grey levels; less is rounding
_INDEPENDENT_SAMPLES = 4.7  # in a window


class Slips(NamedTuple):
    """The least-squares equations `precision @ slip = pull` of each window, for each of N pairs of frames."""

    pull: np.ndarray
    """(N, 2, windows), along x and y."""
    precision: np.ndarray
    """(N, 3, windows): the entries xx, xy and yy, in 1 / pixels squared."""
    likeness: np.ndarray
    """(N, windows) correlations."""


def sample_windows(texture: np.ndarray, mesh: np.ndarray) -> np.ndarray:
    """Sample (T, H, W) `texture` on a (T, 37, 4) mesh, which holds each line's inner end and its vector outwards.

    Returns:
        (T, 3, samples, windows): the texture, its slope along x and its slope along y, which are zero off the picture.
    """
    return _sampled(texture, np.ascontiguousarray(mesh, np.float32), DEPTHS.astype(np.float32), _SAMPLES_ALONG)


def slips_between(windows: np.ndarray, lag: int) -> Slips:
    """Compare each frame of `sample_windows` with the one `lag` later. Neither is preferred, so time may run back."""
    sums = _pair_sums(windows, lag)
    pooling = _window_pooling()
    variance = sums[:, 1] @ pooling + _LEAST_VARIANCE
    likeness = ndimage.gaussian_filter1d(sums[:, 0] @ pooling / variance, _POOLED_FRAMES, axis=0)
    likeness = np.clip(likeness, 0, _MOST_LIKENESS)
    # The information in a correlation r grows as r^2 / (1 - r^2). Pairs that are `lag` apart overlap `lag` times.
    weight = _INDEPENDENT_SAMPLES / lag * likeness / (1 - likeness**2) / variance
    return Slips(sums[:, 2:4] * weight[:, None], sums[:, 4:] * (weight * likeness)[:, None], likeness)


@cache
def _window_pooling() -> np.ndarray:
    """The matrix that averages each window with its neighbours in the same layer."""
    along = ndimage.gaussian_filter1d(np.eye(POINT_COUNT - 1), _POOLED_WINDOWS, axis=1)
    return np.kron(np.eye(len(DEPTHS)), along).astype(np.float32)


@kernel
def _sampled(texture: np.ndarray, mesh: np.ndarray, depths: np.ndarray, count: int) -> np.ndarray:
    """Do `sample_windows` with `count` lines in each window, by bilinear interpolation and central differences."""
    frames, height, width = texture.shape
    layers, per_layer = depths.shape
    steps = mesh.shape[1] - 1
    result = np.zeros((frames, 3, count * per_layer, layers * steps), np.float32)
    line = np.empty(4, np.float32)
    for frame in range(frames):
        picture, own = texture[frame], result[frame]
        for step in range(steps):
            for along in range(count):
                share = np.float32((along + 0.5) / count)
                for part in range(4):
                    line[part] = mesh[frame, step, part] + share * (
                        mesh[frame, step + 1, part] - mesh[frame, step, part]
                    )
                for layer in range(layers):
                    for depth in range(per_layer):
                        x, y = line[0] + depths[layer, depth] * line[2], line[1] + depths[layer, depth] * line[3]
                        if 1 <= x < width - 2 and 1 <= y < height - 2:
                            value, slope_x, slope_y = _value_and_slopes(picture, x, y)
                            sample, window = along * per_layer + depth, layer * steps + step
                            own[0, sample, window] = value
                            own[1, sample, window] = slope_x
                            own[2, sample, window] = slope_y
    return result


@kernel
def _value_and_slopes(picture: np.ndarray, x: np.float32, y: np.float32) -> tuple[np.float32, np.float32, np.float32]:
    left, top, one = np.uint32(x), np.uint32(y), np.uint32(1)  # unsigned indices need no test for negative ones
    right_share, lower_share = x - np.float32(left), y - np.float32(top)
    value = slope_x = slope_y = np.float32(0)
    for row, row_share in ((np.uint32(top), np.float32(1) - lower_share), (np.uint32(top + one), lower_share)):
        for column, share in ((np.uint32(left), np.float32(1) - right_share), (np.uint32(left + one), right_share)):
            weight = row_share * share
            value += weight * picture[row, column]
            slope_x += weight * (picture[row, column + one] - picture[row, column - one])
            slope_y += weight * (picture[row + one, column] - picture[row - one, column])
    return value, slope_x / np.float32(2), slope_y / np.float32(2)


@kernel
def _pair_sums(windows: np.ndarray, lag: int) -> np.ndarray:
    """Give the (T - lag, 7, windows) means over each window of two frames that are `lag` apart.

    They are the covariance, the variance, the covariance's slopes along x and y, and the slopes' products xx, xy, yy.
    """
    frames, _, samples, count = windows.shape
    sums = np.zeros((frames - lag, 7, count), np.float32)
    for frame in range(frames - lag):
        first, second, own = windows[frame], windows[frame + lag], sums[frame]
        for sample in range(samples):
            a, a_x, a_y = first[0, sample], first[1, sample], first[2, sample]
            b, b_x, b_y = second[0, sample], second[1, sample], second[2, sample]
            _add_products(own[0], a, b, a, b, 1)
            _add_products(own[1], a, a, b, b, 1)
            _add_products(own[2], a, b_x, b, a_x, -1)
            _add_products(own[3], a, b_y, b, a_y, -1)
            _add_products(own[4], a_x, a_x, b_x, b_x, 1)
            _add_products(own[5], a_x, a_y, b_x, b_y, 1)
            _add_products(own[6], a_y, a_y, b_y, b_y, 1)
    sums /= np.float32(2 * samples)
    return sums


@kernel
def _add_products(total: np.ndarray, a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray, sign: int) -> None:
    for index in range(len(total)):
        total[index] += a[index] * b[index] + np.float32(sign) * c[index] * d[index]
