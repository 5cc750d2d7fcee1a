"""The wall and the blood beside it, unrolled into strips that stay with the heart from beat to beat.

A strip's axes are the points of the refill curve, 70 places along the wall from the picture's left, and its rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from mce_monai.clinical.perfusion.echo_power import BLACK, WHITE, beyond_clipping, power_of, speckle_looks
from mce_monai.clinical.segments import transmural_lines_by_part
from mce_monai.compiled import thread_map
from mce_monai.imaging.polygons import signed_distance
from mce_monai.shape.landmarks import ENDO_APEX, EPICARDIUM, base_of, cavity_length
from mce_monai.shape.wall import axis_coordinates

PLACE_COUNT = 70
WALL_DEPTHS = np.linspace(0.05, 0.95, 13)
"""The wall's rows, from the endocardium at 0 to the epicardium at 1."""
_CAVITY_DEPTHS = np.linspace(0.12, 0.95, 8)  # of the way from the wall to the long axis
_CLEAR_OF_HEART = 0.08  # in cavity lengths
_BEYOND = np.linspace(0.15, 0.6, 8)  # in cavity lengths
_RIM = 14  # pixels
_NEIGHBOURHOOD = (1, 7, 3)


class Samples(NamedTuple):
    """Grey levels as the scanner stored them, for F frames. They are NaN outside the sector."""

    wall: np.ndarray
    """(F, 280, 13) across the wall."""
    cavity: np.ndarray
    """(F, 280, 8) from the wall to the long axis."""
    surroundings: np.ndarray
    """(F, M) at fixed pixels far from the ventricle."""
    beyond: np.ndarray
    """(70, 8) the last frames' mean on the beam through each place, further from the probe; NaN in the wall."""
    in_flash: np.ndarray
    """(70, 13) the wall in a frame of the flash; NaN if none was recorded."""
    points: np.ndarray
    """(F,) which point of the refill curve each frame belongs to, in rising order."""
    parts: np.ndarray
    """(70,) the part of the wall, from 0 to 6, that each place lies in."""
    wall_places: np.ndarray
    """(70, 13, 2) where the wall's cells usually lie in the picture, in cavity lengths."""
    cavity_places: np.ndarray
    """(70, 8, 2) the same for the cavity's."""


class Strip(NamedTuple):
    """The cells of a strip, as (N, 70, rows) arrays."""

    power: np.ndarray
    """The mean linear echo power; NaN outside the sector."""
    clipped: np.ndarray
    """The share of pixels round the cell that were black or white."""


def sample_strips(
    frames: np.ndarray,
    landmarks_px: np.ndarray,
    groups: Sequence[Sequence[int]],
    sector: np.ndarray,
    aspect: float,
    flash_frame: int | None = None,
) -> Samples:
    """Read the pixels of the wall, the cavity and their surroundings as they are, without interpolation.

    Args:
        frames: the (T, H, W) grey levels from 0 to 255, of any type.
        landmarks_px: their (T, 76, 2) landmarks, in pixels.
        groups: the frames that each point of the curve pools.
        sector: the (H, W) mask of the pixels that count.
        aspect: a pixel's height over its width.
        flash_frame: a frame of the flash, if one was recorded.
    """
    square, used = np.array([1.0, aspect]), np.concatenate(groups)
    usual = np.median(landmarks_px[used], axis=0) * square
    length, sector = float(cavity_length(usual)), _without_black_rim(sector, frames[used[-6:]])
    far = (np.argwhere(sector[:: (step := max(len(sector) // 80, 1)), ::step])[:, ::-1] * step * square).astype(float)
    far = far[signed_distance(usual[EPICARDIUM], *far.T) < -_CLEAR_OF_HEART * length]

    def read(frame: int, places: np.ndarray) -> np.ndarray:
        x, y = np.moveaxis(np.rint(places / square).astype(int), -1, 0)
        seen = (x >= 0) & (x < sector.shape[1]) & (y >= 0) & (y < sector.shape[0])
        x, y = x * seen, y * seen
        return np.where(seen & sector[y, x], frames[frame][y, x], np.nan).astype(np.float32)

    def read_all(frame: int) -> list[np.ndarray]:
        return [read(frame, places) for places in (*_cells(landmarks_px[frame] * square), far)]

    wall, cavity, surroundings = map(np.stack, zip(*thread_map(read_all, used), strict=True))
    wall_places, cavity_places = map(_by_place, _cells(usual))
    beyond = _beyond(wall_places.mean(axis=1), _probe(sector, usual) * square, length)
    in_wall = signed_distance(usual, beyond[..., 0], beyond[..., 1]) > -_CLEAR_OF_HEART / 3 * length
    in_flash = np.full(wall_places.shape[:2], np.nan)
    if flash_frame is not None:
        in_flash = _by_place(read(flash_frame, _cells(landmarks_px[flash_frame] * square)[0]))
    return Samples(
        wall,
        cavity,
        surroundings,
        np.where(in_wall, np.nan, np.mean([read(frame, beyond) for frame in used[-6:]], axis=0)),
        in_flash,
        np.repeat(np.arange(len(groups)), [len(group) for group in groups]),
        transmural_lines_by_part(usual)[2].reshape(PLACE_COUNT, -1)[:, 1],
        wall_places / length,
        cavity_places / length,
    )


def _without_black_rim(sector: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """JPEG spreads faint ripples a block beyond the sector's edge. They pass for echoes, and would read as a defect."""
    is_inside = ndimage.minimum_filter(sector, 2 * _RIM + 1, mode="constant", cval=1)
    return sector & ndimage.minimum_filter(is_inside | (frames.mean(axis=0) > 3 * BLACK), 3)


def _by_place(lines: np.ndarray) -> np.ndarray:
    return lines.reshape(PLACE_COUNT, -1, *lines.shape[1:]).mean(axis=1)


def _probe(sector: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """The middle of the sector's first row on the side of the apex, in pixels."""
    row = np.flatnonzero(sector.any(axis=1))[0 if landmarks[ENDO_APEX, 1] < base_of(landmarks)[1] else -1]
    return np.array([np.flatnonzero(sector[row]).mean(), row])


def _beyond(places: np.ndarray, probe: np.ndarray, length: float) -> np.ndarray:
    beams = (places - probe) / np.maximum(np.linalg.norm(places - probe, axis=1, keepdims=True), 1)
    return places[:, None] + length * _BEYOND[:, None] * beams[:, None]


def _cells(landmarks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (280, rows, 2) places at which the wall and the cavity are read."""
    inner, outer, _ = transmural_lines_by_part(landmarks)
    base = base_of(landmarks)
    on_axis = base + np.outer(np.clip(axis_coordinates(landmarks, *inner.T)[1], 0.1, 0.8), landmarks[ENDO_APEX] - base)
    wall = inner[:, None] + WALL_DEPTHS[:, None] * (outer - inner)[:, None]
    return wall, inner[:, None] + _CAVITY_DEPTHS[:, None] * (on_axis - inner)[:, None]


def linear_strips(samples: Samples, power_of_level: np.ndarray) -> tuple[Strip, Strip]:
    """Turn each pixel into echo power, and average the wall's and the cavity's cells.

    A clipped pixel says only that its power lay beyond the display's range. It gets the mean of that tail of the
    speckle's distribution, which follows from how many of its neighbours are clipped.
    """
    last = samples.wall[-6:, :, 3:-3]
    is_shown = (last[1:] > BLACK) & (last[1:] < WHITE) & (last[:-1] > BLACK) & (last[:-1] < WHITE)
    looks = speckle_looks(*(power_of(own[is_shown], power_of_level) for own in (last[1:], last[:-1])))
    starts = np.flatnonzero(np.diff(samples.points, prepend=-1))
    # On a linear scale the darkest levels are a range of powers like any other.
    black = BLACK if power_of_level[1] < 1.5 * power_of_level[0] else -1.0

    def totals(values: np.ndarray) -> np.ndarray:
        by_place = values.reshape(len(values), PLACE_COUNT, -1, values.shape[2]).sum(axis=2, dtype=float)
        return np.add.reduceat(by_place, starts)

    def strip(levels: np.ndarray) -> Strip:
        count, clipped = totals(np.isfinite(levels)), 0.0
        nearby = np.maximum(ndimage.uniform_filter(count, _NEIGHBOURHOOD), 1e-6)
        power = totals(np.where((levels > black) & (levels < WHITE), power_of(levels, power_of_level), 0))
        for limit, beyond in ((WHITE, totals(levels >= WHITE)), (black, totals(levels <= black))):
            share = ndimage.uniform_filter(beyond, _NEIGHBOURHOOD) / nearby
            power += beyond * power_of(limit, power_of_level) * beyond_clipping(share, looks, white=limit == WHITE)
            clipped = clipped + share
        return Strip(np.where(count > 0, power / np.maximum(count, 1) + 1e-9, np.nan), np.asarray(clipped))

    return strip(samples.wall), strip(samples.cavity)


def mean_where(values: np.ndarray, weights: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """Give the weighted mean of the finite `values` along `axis`; NaN where there is none."""
    weights = np.where(np.isfinite(values), weights, 0)
    total = weights.sum(axis=axis)
    return np.where(total > 0, (np.nan_to_num(values) * weights).sum(axis=axis) / np.maximum(total, 1e-30), np.nan)


def smooth_along(values: np.ndarray, places: float, axis: int = 0, weights: np.ndarray | float = 1.0) -> np.ndarray:
    """Give the Gaussian mean of the finite `values` along the wall, whose standard deviation is so many `places`."""
    weights = np.where(np.isfinite(values), weights, 0.0)
    sums, total = (
        ndimage.gaussian_filter1d(own, places, axis, mode="constant")
        for own in (np.nan_to_num(values) * weights, weights)
    )
    return np.where(total > 1e-3, sums / np.maximum(total, 1e-3), np.nan)
