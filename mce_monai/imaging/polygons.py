"""Closed polygons given as (N, 2) points: their area, their pixels and their distance maps."""

import numpy as np

from mce_monai.compiled import kernel


def signed_area(points: np.ndarray) -> np.ndarray:
    """Area of (..., N, 2) polygons; positive for one that runs clockwise on screen."""
    x, y = points[..., 0], points[..., 1]
    return 0.5 * np.sum(x * np.roll(y, -1, axis=-1) - y * np.roll(x, -1, axis=-1), axis=-1)


def arc_lengths(points: np.ndarray) -> np.ndarray:
    """Distance along (..., N, 2) open lines from their first point."""
    return np.cumsum(np.linalg.norm(np.diff(points, axis=-2, prepend=points[..., :1, :]), axis=-1), axis=-1)


def points_along(points: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """The points at `distances` along an open (N, 2) line."""
    along = arc_lengths(points)
    return np.stack([np.interp(distances, along, axis) for axis in points.T], axis=-1)


def fill_polygon(picture: np.ndarray, points: np.ndarray, value: int) -> np.ndarray:
    """Set the pixels of an 8-bit `picture` whose centres lie inside the polygon, and return it."""
    if np.isfinite(points).all():
        _fill(picture, np.ascontiguousarray(points, dtype=np.float64), value)
    return picture


def polygon_mask(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A boolean (H, W) mask of the polygon."""
    return fill_polygon(np.zeros(shape, np.uint8), points, 1).view(bool)


def signed_distance(points: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The distance of each (x, y) from the outline, positive inside (D in equation 2 of Li et al.)."""
    outline, xs, ys = (np.ascontiguousarray(array, dtype=np.float32) for array in (points, x, y))
    return _signed_distance(outline, xs.reshape(-1), ys.reshape(-1)).reshape(x.shape)


@kernel
def crosses_itself(points: np.ndarray) -> bool:
    """Whether any two edges of a polygon cross."""
    for first in range(len(points)):
        x, y = points[first - 1, 0], points[first - 1, 1]
        dx, dy = points[first, 0] - x, points[first, 1] - y
        for second in range(first + 2, len(points) - (first == 0)):
            ax, ay = points[second - 1, 0] - x, points[second - 1, 1] - y
            bx, by = points[second, 0] - x, points[second, 1] - y
            straddles = (dx * ay - dy * ax) * (dx * by - dy * bx) < 0
            if straddles and (ax * by - ay * bx) * ((ax - dx) * (by - dy) - (ay - dy) * (bx - dx)) < 0:
                return True
    return False


@kernel
def _fill(picture: np.ndarray, points: np.ndarray, value: int) -> None:
    height, width = picture.shape
    crossings = np.empty(len(points))
    for row in range(int(max(points[:, 1].min(), 0.0)), int(min(points[:, 1].max() + 1, height))):
        count = 0
        for index in range(len(points)):
            x0, y0, x1, y1 = points[index - 1, 0], points[index - 1, 1], points[index, 0], points[index, 1]
            if (y0 <= row) != (y1 <= row):
                x = min(max(x0 + (row - y0) * (x1 - x0) / (y1 - y0), 0.0), width)
                place = count
                while place > 0 and crossings[place - 1] > x:
                    crossings[place] = crossings[place - 1]
                    place -= 1
                crossings[place] = x
                count += 1
        for index in range(0, count, 2):
            picture[row, int(np.ceil(crossings[index])) : int(np.ceil(crossings[index + 1]))] = value


@kernel
def _signed_distance(points: np.ndarray, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    squared, signs = np.full(len(xs), np.inf, np.float32), np.full(len(xs), -1, np.float32)
    zero, one = np.float32(0), np.float32(1)
    for index in range(len(points)):
        x0, y0, y1 = points[index - 1, 0], points[index - 1, 1], points[index, 1]
        dx, dy = points[index, 0] - x0, y1 - y0
        inverse = one / max(dx * dx + dy * dy, np.float32(1e-12))
        for k in range(len(xs)):
            x, y = xs[k] - x0, ys[k] - y0
            along = min(max((x * dx + y * dy) * inverse, zero), one)
            away_x, away_y = x - along * dx, y - along * dy
            squared[k] = min(squared[k], away_x * away_x + away_y * away_y)
            crosses = ((y0 <= ys[k]) != (y1 <= ys[k])) & ((y * dx - x * dy) * dy > zero)
            signs[k] *= -one if crosses else one
    return signs * np.sqrt(squared)
