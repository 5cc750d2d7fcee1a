"""Closed polygons and open lines, given as (N, 2) points: their area, length, normals, pixels and distance maps."""

import numpy as np

from mce_monai.compiled import kernel


def signed_area(points: np.ndarray) -> np.ndarray:
    """Return the (...) areas of (..., N, 2) polygons, positive for one that runs clockwise on screen.

    Example:
        >>> float(signed_area(np.array([[0, 0], [3, 0], [3, 2], [0, 2]])))
        6.0
    """
    x, y = points[..., 0], points[..., 1]
    return 0.5 * np.sum(x * np.roll(y, -1, axis=-1) - y * np.roll(x, -1, axis=-1), axis=-1)


def arc_lengths(points: np.ndarray) -> np.ndarray:
    """Return the (..., N) distance of each point of (..., N, 2) open lines from the first, along the line.

    Example:
        >>> arc_lengths(np.array([[0, 0], [3, 4], [3, 6]])).tolist()
        [0.0, 5.0, 7.0]
    """
    steps, lengths = points[..., 1:, :] - points[..., :-1, :], np.zeros(points.shape[:-1])
    np.cumsum(np.sqrt(np.einsum("...i,...i", steps, steps)), axis=-1, out=lengths[..., 1:])
    return lengths


def points_along(points: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Return the (..., 2) points at (...) `distances` along an open (N, 2) line, stopping at its ends.

    (T, N, 2) lines take (T, ...) distances, each its own.
    """
    lines, distances = np.ascontiguousarray(points, float).reshape(-1, *points.shape[-2:]), np.asarray(distances)
    found = _points_along(lines, arc_lengths(lines), np.ascontiguousarray(distances, float).reshape(len(lines), -1))
    return found.reshape(*distances.shape, 2)


def nearest_on_line(line: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return the points of (..., N, 2) open lines that lie nearest to their (..., P, 2) places.

    Example:
        >>> nearest_on_line(np.array([[0, 0], [4, 0]]), np.array([[1, 3], [6, 1]])).tolist()
        [[1.0, 0.0], [4.0, 0.0]]
    """
    flat = (np.ascontiguousarray(own, float).reshape(-1, *own.shape[-2:]) for own in (line, places))
    return _nearest_on_lines(*flat).reshape(places.shape)


def outline_normals(points: np.ndarray, *, closed: bool) -> np.ndarray:
    """Return the unit normal at each point of a line, at right angles to the chord between the point's neighbours.

    Args:
        points: the (..., N, 2) lines.
        closed: whether the last point joins the first. Each end of an open line has only its one edge to go by.

    Returns:
        (..., N, 2) vectors that point to the left of the direction of travel on screen, which is outwards for an
        outline that runs clockwise. Where both neighbours coincide, the vector is zero.

    Example:
        >>> diamond = np.array([[0, -1], [1, 0], [0, 1], [-1, 0]])
        >>> outline_normals(diamond, closed=True).tolist()
        [[0.0, -1.0], [1.0, 0.0], [0.0, 1.0], [-1.0, 0.0]]
    """
    count = points.shape[-2]
    neighbours = np.arange(count) + np.array([[1], [-1]])
    ahead, behind = neighbours % count if closed else neighbours.clip(0, count - 1)
    x, y = np.moveaxis(points[..., ahead, :] - points[..., behind, :], -1, 0)
    return np.stack([y, -x], axis=-1) / np.maximum(np.hypot(x, y), 1e-9)[..., None]


def fill_polygon(picture: np.ndarray, points: np.ndarray, value: int) -> np.ndarray:
    """Set the pixels of an 8-bit (H, W) `picture` whose centres lie inside an (N, 2) polygon to `value`.

    The picture is changed in place and returned. A polygon with a point that is not finite draws nothing. (T, H, W)
    frames take (T, N, 2) polygons.
    """
    frames, polygons = (picture, points) if picture.ndim == 3 else (picture[None], points[None])
    _fill_each(frames, np.ascontiguousarray(polygons, dtype=np.float64), value)
    return picture


def polygon_mask(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return a boolean mask of `shape` (height, width) that is true where a pixel's centre lies in an (N, 2) polygon.

    Example:
        >>> box = np.array([[0.5, 0.5], [2.5, 0.5], [2.5, 1.5], [0.5, 1.5]])
        >>> polygon_mask(box, (3, 4)).astype(int).tolist()
        [[0, 0, 0, 0], [0, 1, 1, 0], [0, 0, 0, 0]]
    """
    return fill_polygon(np.zeros(shape, np.uint8), points, 1).view(bool)


def signed_distance(points: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the distance of places from an (N, 2) closed outline, positive inside (D in equation 2 of Li et al.).

    `x` and `y` are arrays of one shape, in the outline's unit. The result has that shape and unit, and is float32.

    Example:
        >>> square = np.array([[0, 0], [4, 0], [4, 4], [0, 4]])
        >>> signed_distance(square, np.array([1, 7]), np.array([2, 2])).tolist()
        [1.0, -3.0]
    """
    outline, xs, ys = (np.ascontiguousarray(array, dtype=np.float32) for array in (points, x, y))
    return _signed_distance(outline, xs.reshape(-1), ys.reshape(-1)).reshape(x.shape)


@kernel
def crosses_itself(points: np.ndarray) -> bool:
    """Return whether any two edges of the closed polygon with the (N, 2) corners `points` cross."""
    for first in range(len(points)):
        x, y = points[first - 1, 0], points[first - 1, 1]
        dx, dy = points[first, 0] - x, points[first, 1] - y
        for second in range(first + 2, len(points) - (first == 0)):
            ax, ay = points[second - 1, 0] - x, points[second - 1, 1] - y
            bx, by = points[second, 0] - x, points[second, 1] - y
            # Two edges cross if the ends of each lie on opposite sides of the other.
            straddles = (dx * ay - dy * ax) * (dx * by - dy * bx) < 0
            if straddles and (ax * by - ay * bx) * ((ax - dx) * (by - dy) - (ay - dy) * (bx - dx)) < 0:
                return True
    return False


@kernel
def _points_along(lines: np.ndarray, lengths: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Return the (T, P, 2) points at (T, P) `distances` along (T, N, 2) `lines` with these (T, N) `arc_lengths`."""
    out = np.empty((*distances.shape, 2))
    for line in range(len(lines)):
        for index in range(distances.shape[1]):
            end = min(max(np.searchsorted(lengths[line], distances[line, index]), 1), lines.shape[1] - 1)
            step = lengths[line, end] - lengths[line, end - 1]
            share = min(max((distances[line, index] - lengths[line, end - 1]) / step, 0.0), 1.0) if step else 0.0
            for axis in range(2):
                out[line, index, axis] = (1 - share) * lines[line, end - 1, axis] + share * lines[line, end, axis]
    return out


@kernel
def _nearest_on_lines(lines: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return the (T, P, 2) points of (T, N, 2) `lines` that lie nearest to the (T, P, 2) `places`."""
    out = np.full(places.shape, np.nan)
    for line in range(len(lines)):
        least = np.full(places.shape[1], np.inf)
        for end in range(1, lines.shape[1]):
            x0, y0 = lines[line, end - 1, 0], lines[line, end - 1, 1]
            dx, dy = lines[line, end, 0] - x0, lines[line, end, 1] - y0
            inverse = 1 / max(dx * dx + dy * dy, 1e-12)
            for index in range(len(least)):
                x, y = places[line, index, 0] - x0, places[line, index, 1] - y0
                along = min(max((x * dx + y * dy) * inverse, 0.0), 1.0)
                squared = (x - along * dx) ** 2 + (y - along * dy) ** 2
                if squared < least[index]:
                    least[index], out[line, index, 0], out[line, index, 1] = squared, x0 + along * dx, y0 + along * dy
    return out


@kernel
def _fill_each(frames: np.ndarray, polygons: np.ndarray, value: int) -> None:
    """Do `_fill` on (T, H, W) `frames` with those of their (T, N, 2) `polygons` that are finite."""
    for index in range(len(frames)):
        if np.isfinite(polygons[index]).all():
            _fill(frames[index], polygons[index], value)


@kernel
def _fill(picture: np.ndarray, points: np.ndarray, value: int) -> None:
    """Fill a polygon row by row, between each pair of the sorted places where its edges cross the row.

    Args:
        picture: the (H, W) 8-bit picture to draw into.
        points: the polygon's (N, 2) finite corners, in pixels.
        value: the level to fill with.
    """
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
    """Return the (P,) distances of places from the nearest edge of a polygon, positive inside by the even-odd rule.

    Args:
        points: the polygon's (N, 2) float32 corners.
        xs: the (P,) float32 x coordinates of the places.
        ys: their y coordinates.
    """
    squared, signs = np.full(len(xs), np.inf, np.float32), np.full(len(xs), -1, np.float32)
    zero, one = np.float32(0), np.float32(1)
    for index in range(len(points)):
        x0, y0, y1 = points[index - 1, 0], points[index - 1, 1], points[index, 1]
        dx, dy = points[index, 0] - x0, y1 - y0
        inverse = one / max(dx * dx + dy * dy, np.float32(1e-12))
        for place in range(len(xs)):
            x, y = xs[place] - x0, ys[place] - y0
            along = min(max((x * dx + y * dy) * inverse, zero), one)
            away_x, away_y = x - along * dx, y - along * dy
            squared[place] = min(squared[place], away_x * away_x + away_y * away_y)
            crosses = ((y0 <= ys[place]) != (y1 <= ys[place])) & ((y * dx - x * dy) * dy > zero)
            signs[place] *= -one if crosses else one
    return signs * np.sqrt(squared)
