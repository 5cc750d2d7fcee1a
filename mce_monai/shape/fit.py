"""Fitting the shape model to one probability map (Li et al., equations 3 and 4), and the paper's pattern search.

The squared difference between a map p and a polygon's mask is a constant plus the sum of 1 - 2p inside the polygon.
Running sums along the rows turn that into a walk round the outline (Green's theorem), so no mask is ever drawn.
"""

from typing import NamedTuple

import numpy as np

from mce_monai.compiled import kernel
from mce_monai.imaging.polygons import crosses_itself
from mce_monai.imaging.warp import move_points
from mce_monai.shape.descent import POSE_COUNT, descend, stiffness_of
from mce_monai.shape.model import ShapeModel

_PAPER_BOX_AREA = 242 * 208
_POSE_LIMITS = np.array([0.25, 0.25, 0.35, 0.35, 0.4])  # shifts as shares of the box
_FIRST_STEP, _LAST_STEP = 2.0, 0.1  # a step of 1 moves the landmarks by about a hundredth of the box
_MAX_SWEEPS = 200
_SHARPEST_BORDER = 0.012  # of the box


class Fit(NamedTuple):
    """The shape and pose that fit one probability map best."""

    parameters: np.ndarray
    """(K + 5,): the shape coefficients in standard deviations, then the pose as listed at `POSE_COUNT`."""
    landmarks: np.ndarray
    """(76, 2): the fitted landmarks, in the map's pixels."""
    unposed: np.ndarray
    """The same before the pose is applied: x in equation 4."""
    agreement: float
    """Soft Dice of the fitted regions and the map, from 0 to 1."""


class ShapeFitter:
    """Fits a shape model to probability maps of one size.

    Args:
        model: the shape model, in box coordinates.
        box_to_map: the 3 x 3 matrix from box coordinates to the maps' pixels. It must not turn; see `box_in_crop`.
        alpha: the weight of the shape prior for the paper's 242 x 208 box, which is scaled to this one by area.
        limit: s, the bound on each shape coefficient, in standard deviations.
        pattern_search: minimise as the paper does, and not along the gradient. Equation 4 always is.
    """

    def __init__(
        self, model: ShapeModel, box_to_map: np.ndarray, *, alpha: float, limit: float, pattern_search: bool = False
    ) -> None:
        size, self.centre = np.diag(box_to_map)[:2], box_to_map[:2, 2].copy()
        self.mean = move_points(model.mean, box_to_map) - self.centre
        self.modes = np.ascontiguousarray(model.modes * size)
        self.prior_weight = alpha * size.prod() / _PAPER_BOX_AREA / max(len(self.modes), 1)
        self.bounds = np.concatenate([np.full(len(self.modes), limit), _POSE_LIMITS * [*size, 1, 1, 1]])
        # A step of 1 in any parameter moves the landmarks by about a hundredth of the box.
        spread = np.sqrt((self.mean**2).mean(axis=0))
        moves = np.concatenate([np.sqrt((self.modes**2).sum(axis=2).mean(axis=1)), [1, 1], spread, [np.hypot(*spread)]])
        self.steps = np.minimum(size.max() / 100 / moves, self.bounds / 4)
        self.taps = max(1, round(size.max() / 50))
        self.pattern_search = pattern_search
        self.stiffness = stiffness_of(self.mean, self.modes, _SHARPEST_BORDER * size.max())

    def fit(
        self,
        probabilities: np.ndarray,
        *,
        start: np.ndarray | None = None,
        anchor: np.ndarray | None = None,
        temporal_weight: float = 0.0,
    ) -> Fit:
        """Fit the model to one map by equation 3 or, with an `anchor`, by equation 4.

        Args:
            probabilities: (2, H, W) maps of the cavity and the wall, or (1, H, W) of the wall alone.
            start: the `Fit.parameters` to search from; by default the mean shape in the box.
            anchor: the `Fit.unposed` that the temporal term pulls towards.
            temporal_weight: beta in equation 4.

        Returns:
            The fit, whose outline does not cross itself.
        """
        parameters = np.zeros(len(self.bounds)) if start is None else start.copy()
        is_searched = self.pattern_search or anchor is not None
        anchor_weight = 0.0 if anchor is None else temporal_weight / self.mean.size
        anchor = self.mean if anchor is None else np.ascontiguousarray(anchor)
        probabilities = np.ascontiguousarray(probabilities, dtype=np.float32)
        tables, model, bounds = _running_sums(probabilities), (self.mean, self.modes, self.centre), self.bounds.copy()
        # An outline that crosses itself is fitted again within narrower bounds; the mean shape never does.
        for narrowing in (0.5, 0.5, 0.0, 0.0):
            if is_searched:
                weights = self.prior_weight, anchor, anchor_weight
                landmarks, unposed = _search(tables, self.taps, *model, *weights, bounds, self.steps, parameters)
            else:
                landmarks, unposed = descend(
                    probabilities, *model, self.stiffness, self.prior_weight, bounds, parameters
                )
            if not crosses_itself(landmarks):
                break
            bounds[:-POSE_COUNT] *= narrowing
            parameters = np.clip(parameters, -bounds, bounds)
        area, data_term = _area_and_data_term(tables, self.taps, landmarks)
        agreement = (area - data_term) / (area + float(np.vdot(probabilities, probabilities)))
        return Fit(parameters, landmarks, unposed + self.centre, min(max(agreement, 0.0), 1.0))


@kernel
def _running_sums(probabilities: np.ndarray) -> np.ndarray:
    """Sum 2p along the rows of the maps, with the sign that each stretch of the outline needs.

    Args:
        probabilities: (2, H, W) float32 maps of the cavity and the wall, or (1, H, W) of the wall alone.

    Returns:
        (3, H + 3, W + 2) tables, with empty rows above and below, for the epicardium, the endocardium and the mitral
        plane. The data term needs -2p, but the wall's outline runs anticlockwise, which turns its sign. Each table's
        last cell, which no walk weighs, holds the factor of the plain area term.
    """
    count, height, width = probabilities.shape
    tables = np.zeros((3, height + 3, width + 2))
    for y in range(height):
        wall, cavity = 0.0, 0.0
        for x in range(width):
            wall += 2 * probabilities[count - 1, y, x]
            cavity -= 2 * probabilities[0, y, x] * (count - 1)
            tables[0, y + 1, x + 1], tables[1, y + 1, x + 1], tables[2, y + 1, x + 1] = wall, wall + cavity, cavity
    tables[0, -1, -1], tables[1, -1, -1], tables[2, -1, -1] = -1, count - 2, count - 1
    return tables


@kernel
def _area_and_data_term(tables: np.ndarray, taps: int, points: np.ndarray) -> tuple[float, float]:
    """Return the sums of 1, and of 1 - 2p, over the wall and, if it has a map, over the cavity.

    Args:
        tables: the map's `_running_sums`.
        taps: how many places on each edge the tables are read at.
        points: the (76, 2) landmarks, in the map's pixels.
    """
    count, area, total = len(points), 0.0, 0.0
    last_y, last_x, share = tables.shape[1] - 2.0, tables.shape[2] - 2.0, 1 / taps
    for edge in range(count + 1):
        if edge == count:  # the mitral plane, which closes the cavity
            side, first, second = 2, count // 2, 0
        else:
            side, first, second = int(edge < count // 2), edge, edge + 1 if edge + 1 < count else 0
        x0, y0 = points[first, 0], points[first, 1]
        dx, dy = points[second, 0] - x0, points[second, 1] - y0
        along = 0.0
        for tap in range(taps):
            x = min(max(x0 + dx * (tap + 0.5) * share + 0.5, 0.0), last_x)
            y = min(max(y0 + dy * (tap + 0.5) * share + 1.0, 0.0), last_y)
            column, row = np.uint32(x), np.uint32(y)
            fx, fy = x - column, y - row
            upper = (1 - fx) * tables[side, row, column] + fx * tables[side, row, column + 1]
            lower = (1 - fx) * tables[side, row + 1, column] + fx * tables[side, row + 1, column + 1]
            along += (1 - fy) * upper + fy * lower
        area += dy * tables[side, -1, -1] * (x0 + dx / 2)
        total += dy * along * share
    return area, area + total


@kernel
def _crossing(points: np.ndarray) -> float:
    """Return a penalty for where the epicardium of the (76, 2) `points` nearly touches or crosses the endocardium.

    The data term would take such a fold for a gain.
    """
    count, total = len(points), 0.0
    for index in range(2, count // 2 - 1):
        # The endocardium's tangent, and the way from it to the opposite landmark of the epicardium.
        along_x, along_y = points[index + 1, 0] - points[index - 1, 0], points[index + 1, 1] - points[index - 1, 1]
        out_x, out_y = points[count - index, 0] - points[index, 0], points[count - index, 1] - points[index, 1]
        total += max(0.1 * (along_x * along_x + along_y * along_y) - (out_x * along_y - out_y * along_x), 0.0)
    return total


@kernel
def _energy(
    tables: np.ndarray,
    taps: int,
    unposed: np.ndarray,
    centre: np.ndarray,
    prior_weight: float,
    anchor: np.ndarray,
    anchor_weight: float,
    parameters: np.ndarray,
    posed: np.ndarray,
) -> float:
    """Return equation 4, less its constant and plus the penalty of `_crossing`.

    Args:
        tables: the map's `_running_sums`.
        taps: how many places on each edge of the outline the tables are read at.
        unposed: the (76, 2) shape that the coefficients give, in pixels from the box's centre.
        centre: the (2,) centre of the box in the map's pixels, about which the pose scales and turns.
        prior_weight: the cost of one standard deviation of one shape coefficient.
        anchor: the (76, 2) landmarks that the temporal term pulls towards, in the map's pixels.
        anchor_weight: the cost of a squared pixel between a landmark and its anchor; 0 leaves the temporal term out.
        parameters: the (K + 5,) shape coefficients and pose.
        posed: receives the (76, 2) landmarks after the pose, in the map's pixels.
    """
    count = len(parameters) - POSE_COUNT
    scale_x, scale_y = np.exp(parameters[count + 2]), np.exp(parameters[count + 3])
    cos, sin = np.cos(parameters[count + 4]), np.sin(parameters[count + 4])
    drift, prior = 0.0, 0.0
    for index in range(len(posed)):
        x, y = unposed[index, 0] * scale_x, unposed[index, 1] * scale_y
        posed[index, 0] = cos * x - sin * y + centre[0] + parameters[count]
        posed[index, 1] = sin * x + cos * y + centre[1] + parameters[count + 1]
        if anchor_weight > 0:
            for axis in range(2):
                drift += (unposed[index, axis] + centre[axis] - anchor[index, axis]) ** 2
    for mode in range(count):
        prior += abs(parameters[mode])
    _, data_term = _area_and_data_term(tables, taps, posed)
    return data_term + prior_weight * prior + anchor_weight * drift + 10 * _crossing(posed)


@kernel
def _search(
    tables: np.ndarray,
    taps: int,
    mean: np.ndarray,
    modes: np.ndarray,
    centre: np.ndarray,
    prior_weight: float,
    anchor: np.ndarray,
    anchor_weight: float,
    bounds: np.ndarray,
    steps: np.ndarray,
    parameters: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Minimise `_energy`: try each parameter up and down, pose first, and halve its step if neither is better.

    Args:
        tables: the map's `_running_sums`.
        taps: how many places on each edge of the outline the tables are read at.
        mean: the (76, 2) mean shape, in pixels from the box's centre.
        modes: the (K, 76, 2) modes, in pixels per standard deviation.
        centre: the (2,) centre of the box, in the map's pixels.
        prior_weight: the weight of the shape prior, as in `_energy`.
        anchor: the (76, 2) landmarks that the temporal term pulls towards, in the map's pixels.
        anchor_weight: the weight of the temporal term, as in `_energy`.
        bounds: the (K + 5,) largest magnitude of each parameter.
        steps: the (K + 5,) change in each parameter that a step of size 1 makes.
        parameters: the (K + 5,) start, which is overwritten with the result.

    Returns:
        The (76, 2) landmarks in the map's pixels, and the shape before its pose in pixels from the box's centre.
    """
    shape, trial, posed = mean.copy(), np.empty_like(mean), np.empty_like(mean)
    for mode in range(len(modes)):
        shape += parameters[mode] * modes[mode]
    terms = (centre, prior_weight, anchor, anchor_weight, parameters, posed)
    best = _energy(tables, taps, shape, *terms)
    sizes, directions = np.full(len(parameters), _FIRST_STEP), np.ones(len(parameters))
    for _ in range(_MAX_SWEEPS):
        if sizes.max() < _LAST_STEP:
            break
        for turn in range(len(parameters)):
            index = (turn + len(modes)) % len(parameters)
            before, size = parameters[index], max(sizes[index], _LAST_STEP / 2)
            sizes[index] = size / 2
            for direction in (directions[index], -directions[index]):
                parameters[index] = min(max(before + direction * size * steps[index], -bounds[index]), bounds[index])
                change = parameters[index] - before
                if index < len(modes):
                    for point in range(len(shape)):
                        for axis in range(2):
                            trial[point, axis] = shape[point, axis] + change * modes[index, point, axis]
                energy = _energy(tables, taps, trial if index < len(modes) else shape, *terms)
                if energy < best - 1e-2:
                    best, directions[index], sizes[index] = energy, direction, min(1.5 * size, _FIRST_STEP)
                    if index < len(modes):
                        shape, trial = trial, shape
                    break
                parameters[index] = before
    _energy(tables, taps, shape, *terms)  # `posed` still holds the last trial, which may have been refused
    return posed, shape
