"""Longitudinal strain of each segment, by following the wall's texture along the contour.

Landmarks are spaced evenly and follow no tissue, so by themselves they would give every segment of a wall the same
strain. Here the wall is unrolled into a strip in each frame, and the segments' ends are followed along that strip.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import ndimage

from mce_monai.clinical.findings import Findings
from mce_monai.clinical.function.beats import Beat
from mce_monai.compiled import thread_map
from mce_monai.imaging.polygons import arc_lengths
from mce_monai.imaging.warp import remap
from mce_monai.shape.wall import transmural_lines

_PLACES = ("left basal", "left middle", "left apical", "right apical", "right middle", "right basal")
SEGMENT_COUNT = len(_PLACES)
_LEAST_STEPS, _MOST_BEATS = 5, 3
_LEAST_LIKENESS = 0.55
_SAMPLES = 192
_DEPTHS = np.linspace(0.15, 0.85, 8)
_SHIFTS = np.arange(-3, 4)
_WINDOW = 14.0  # samples along the wall, as a standard deviation


def measure_strain(
    frames: np.ndarray, landmarks: np.ndarray, beats: Sequence[Beat], aspect: float = 1.0, segments: Sequence[int] = ()
) -> Findings:
    """Give the table `strain`, with the mean of up to three beats for each of six segments; nothing without a beat.

    Args:
        frames: the clip's (T, H, W) frames.
        landmarks: its (T, 76, 2) landmarks in pixels.
        beats: its beats. One with fewer than six frames from ED to ES cannot be followed.
        aspect: the height of a pixel over its width.
        segments: the seven AHA numbers of the view's wall, from the picture's left, if a person has given the view.

    Returns:
        For each segment its `place`, any `segment` number, its `strain_percent`, and its `tracking` correlation. The
        strain is NaN where the texture did not last from frame to frame.
    """
    spans = [slice(beat.ed, beat.es + 1) for beat in beats if beat.es - beat.ed >= _LEAST_STEPS][:_MOST_BEATS]
    if not spans:
        return Findings()
    strain, likeness = np.mean(
        thread_map(lambda span: segment_strain(frames[span], landmarks[span], aspect), spans), axis=0
    )
    columns: dict[str, Any] = {"place": _PLACES} | ({"segment": [*segments[:3], *segments[4:]]} if segments else {})
    columns |= {"strain_percent": np.where(likeness >= _LEAST_LIKENESS, strain, np.nan), "tracking": likeness}
    return Findings(tables={"strain": columns})


def segment_strain(frames: np.ndarray, landmarks: np.ndarray, aspect: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """Follow the wall from the first of some frames to the last.

    Args:
        frames: the (T, H, W) frames from ED to ES, close enough in time for the speckle to last.
        landmarks: their (T, 76, 2) landmarks in pixels.
        aspect: the height of a pixel over its width.

    Returns:
        The (6,) change in each segment's endocardial length, in percent, and how alike its texture is from frame to
        frame, as a correlation.
    """
    square = np.array([1, aspect])
    inner, outer = transmural_lines(landmarks * square, _SAMPLES)
    strips = _strips(frames, inner / square, outer / square)
    samples = np.arange(_SAMPLES)
    first = ends = np.linspace(0, _SAMPLES - 1, SEGMENT_COUNT + 1)
    likeness = []
    for before, after in pairwise(strips):
        slips, correlation = _slips(before, after)
        ends = ends + np.interp(ends, samples, slips) * (first % (_SAMPLES - 1) > 0)  # the hinges stay the wall's ends
        likeness.append(correlation.reshape(SEGMENT_COUNT, -1).mean(axis=1))
    at_ed, at_es = (
        np.diff(np.interp(places, samples, arc_lengths(line)))
        for places, line in ((first, inner[0]), (ends, inner[-1]))
    )
    return 100 * (at_es / at_ed - 1), np.mean(likeness, axis=0)


def _strips(frames: np.ndarray, inner: np.ndarray, outer: np.ndarray) -> np.ndarray:
    """The (T, depths, samples) texture of the wall, without its slow changes of brightness."""
    across = ndimage.gaussian_filter1d(outer - inner, 4, axis=1, mode="nearest")
    places = inner[:, None] + _DEPTHS[:, None, None] * across[:, None]
    levels = remap(frames, places[..., 0], places[..., 1])
    return levels - ndimage.gaussian_filter1d(levels, 6, axis=2, mode="nearest")


def _slips(before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far the texture at each sample moves along the strip, in samples, and how well it matches there."""

    def local(values: np.ndarray) -> np.ndarray:
        return ndimage.gaussian_filter1d(values.sum(axis=-2), _WINDOW, axis=-1, mode="constant")

    moved = after[:, np.clip(np.arange(_SAMPLES) + _SHIFTS[:, None], 0, _SAMPLES - 1)].swapaxes(0, 1)
    matches = local(before * moved) / np.sqrt(local(before**2) * local(moved**2) + 1e-6)
    best = np.clip(matches.argmax(axis=0), 1, len(_SHIFTS) - 2)
    left, middle, right = (np.take_along_axis(matches, best[None] + step, axis=0)[0] for step in (-1, 0, 1))
    fraction = np.clip((right - left) / (2 * np.maximum(2 * middle - left - right, 1e-6)), -1, 1)
    return _SHIFTS[best] + fraction, middle
