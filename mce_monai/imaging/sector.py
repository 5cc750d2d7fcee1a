"""Tell the ultrasound sector from the text, scales and bars that a scanner draws round it."""

import math

import numpy as np
from scipy import ndimage

from mce_monai.errors import InputError
from mce_monai.imaging.furniture import bars, between_bars, flat_areas, grey_screen, ringing
from mce_monai.imaging.windows import greatest_within, least_within

_WORKING_SIZE = 200
SAMPLED_FRAMES = 16
_LEAST_RANGE = 4  # grey levels; a network would draw a ventricle from a blank sector's outline alone
_WHITE = 240
_ANGLES = np.linspace(0, 2 * np.pi, 96, endpoint=False)
_DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)])


def find_sector(frames: np.ndarray) -> np.ndarray:
    """Find the convex outline of the echoes on a scanner's screen.

    Echoes are brighter than the screen's background, cover areas wider than a letter, are not of one flat shade and, in
    a clip, change from frame to frame. Bars, panels and a grey screen are left out, with the text on them.

    Args:
        frames: (T, H, W) 8-bit frames.

    Returns:
        The outline as (96, 2) points (x, y), in pixels.

    Raises:
        InputError: if no area looks like echoes.
    """
    step = max(1, round(max(frames.shape[1:]) / _WORKING_SIZE))
    frame_step = math.ceil(len(frames) / SAMPLED_FRAMES)
    sample = np.ascontiguousarray(frames[::frame_step, ::step, ::step])
    brightest = sample.max(axis=0)
    mean = sample.sum(axis=0, dtype=np.int16) // len(sample)
    mean = np.maximum(mean - _black(mean), 0)
    inner = between_bars(mean)
    lit, echoes = np.zeros((2, *mean.shape), bool)
    lit[inner], echoes[inner] = _lit_and_textured(brightest[inner], mean[inner])
    moving = echoes & greatest_within(brightest > sample.min(axis=0), 3, 3)
    if moving.sum() > 0.3 * echoes.sum():
        echoes = moving

    width = 2 * max(1, round(0.014 * max(echoes.shape))) + 1
    solid = ndimage.uniform_filter(echoes.astype(np.float32), width, mode="constant") > 0.9
    parts, count = ndimage.label(solid)
    if count == 0:
        raise InputError("the picture shows no ultrasound sector")
    areas = np.bincount(parts.ravel())[1:]
    # A black cavity or a shadow can cut the sector into a few large parts.
    sector = np.isin(parts, 1 + np.flatnonzero(areas >= 0.25 * areas.max()))
    sector = greatest_within(sector, width + 2, width + 2) & lit
    if np.ptp(np.percentile(brightest[sector], [1, 99])) < _LEAST_RANGE:
        raise InputError("the picture shows no ultrasound sector")
    rim = np.argwhere(sector & ~least_within(np.pad(sector, 1), 3, 3)[1:-1, 1:-1])[:, ::-1]
    outermost = rim[np.argmax(rim @ _DIRECTIONS, axis=0)]
    return outermost * step + 0.75 * step * _DIRECTIONS.T


def outline_bounds(outline: np.ndarray) -> np.ndarray:
    """Return the bounding box (x0, y0, x1, y1) of (N, 2) points."""
    return np.concatenate([outline.min(axis=0), outline.max(axis=0)])


def _lit_and_textured(brightest: np.ndarray, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of what is neither screen nor bar, and of the part of it that has a texture as echoes do."""
    is_not_screen = ~grey_screen(mean)
    brightest, mean = brightest.astype(np.int16) * is_not_screen, mean * is_not_screen
    light, mean_light = (np.maximum(picture - _background(picture), 0) for picture in (brightest, mean))
    lit = (light > 1) & ~bars(mean_light)
    is_white = brightest >= _WHITE  # which may be a saturated cavity, however plain it is
    return lit, lit & ~flat_areas(np.where(is_white, 0, light)) & ~ringing(light)


def _black(picture: np.ndarray) -> int:
    """Return the level of no echo, which a video may have raised. A screen that is lighter than that is grey."""
    return min(_background(picture), int(np.percentile(picture[::3, ::3], 2)))


def _background(picture: np.ndarray) -> int:
    """Return the dark shade that fills much of the screen, or 0 for a picture cut tightly round its echoes."""
    counts = np.bincount(picture.ravel(), minlength=64)[:64]
    # In a dark picture the commonest shade is the sector's own black, and the screen round it may be a little lighter.
    rim = np.concatenate([picture[0], picture[-1], picture[:, 0], picture[:, -1]])
    nearly_black = np.flatnonzero(np.bincount(rim, minlength=9)[:9] > 0.15 * rim.size).max(initial=0)
    return int(max(counts.argmax() if counts.max() > 0.15 * picture.size else 0, nearly_black - 1))
