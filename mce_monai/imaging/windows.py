"""The greatest and the least value round each pixel, several times quicker than SciPy's filters on a small picture."""

import numpy as np


def greatest_within(picture: np.ndarray, height: int, width: int) -> np.ndarray:
    """Give the maximum of an (H, W) picture or mask in a window round each pixel, as `ndimage.maximum_filter` does.

    Example:
        >>> greatest_within(np.array([[0, 0, 5, 0, 1]]), 1, 3).tolist()
        [[0, 5, 5, 5, 1]]
    """
    return _greatest_down(_greatest_down(picture, height).T, width).T


def least_within(picture: np.ndarray, height: int, width: int) -> np.ndarray:
    """Give the minimum of an (H, W) mask or picture of integers in a window round each pixel."""
    return ~greatest_within(~picture, height, width)


def _greatest_down(picture: np.ndarray, length: int) -> np.ndarray:
    if length == 1:
        return picture
    rows = np.arange(len(picture) + length - 1) - length // 2
    greatest, covered = picture.take(rows, axis=0, mode="clip"), 1
    while covered < length:  # each pass doubles the rows that a value stands for
        shift = min(covered, length - covered)
        greatest, covered = np.maximum(greatest[:-shift], greatest[shift:]), covered + shift
    return greatest
