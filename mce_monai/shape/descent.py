"""Minimising equation 3 of Li et al. along its gradient, which is faster and steadier than a pattern search.

By Green's theorem, the gradient of the sum of 1 - 2p inside an outline is a force on the outline: along its normal,
and as strong as 1 - 2p is there. Each step moves the parameters as if a spring pulled the outline back, and the
prior's absolute values and the bounds are met exactly (an accelerated proximal gradient method).
"""

import numpy as np

from mce_monai.compiled import kernel
from mce_monai.shape.landmarks import ENDOCARDIUM

POSE_COUNT = 5  # shift in x and y, log scale in x and y, turn in radians
_STEPS, _SWEEPS = 32, 2
_MOMENTUM = 0.7
_SLIDING = 0.1  # the spring's stiffness along the outline, as a share of that across it
_THINNEST = 0.025  # of the box's height


def stiffness_of(mean: np.ndarray, modes: np.ndarray, border_px: float) -> np.ndarray:
    """Give the (K + 5, K + 5) curvature that the energy is expected to have in the shape coefficients and the pose.

    Args:
        mean: the (76, 2) mean shape, in pixels from the box's centre.
        modes: the (K, 76, 2) modes, in pixels per standard deviation.
        border_px: over how many pixels a sharp border's probability changes by a half.
    """
    ones, zeros, (x, y) = np.ones(len(mean)), np.zeros(len(mean)), mean.T
    poses = np.array([[ones, zeros], [zeros, ones], [x, zeros], [zeros, y], [-y, x]]).swapaxes(1, 2)
    moves, along = np.concatenate([modes, poses]), (np.roll(mean, -1, axis=0) - np.roll(mean, 1, axis=0)) / 2
    weights = np.ones(len(mean))
    weights[ENDOCARDIUM] = 2  # two regions end there
    weights[ENDOCARDIUM[[0, -1]]] = 8  # and the hinges also carry the mitral plane
    weights /= np.linalg.norm(along, axis=1) * border_px
    sliding, crossing = (moves * along).sum(axis=2), (moves * along[:, ::-1] * [1, -1]).sum(axis=2)
    stiffness = (crossing * weights) @ crossing.T + _SLIDING * (sliding * weights) @ sliding.T
    return stiffness + 1e-6 * np.eye(len(moves))


@kernel
def descend(
    probabilities: np.ndarray,
    mean: np.ndarray,
    modes: np.ndarray,
    centre: np.ndarray,
    stiffness: np.ndarray,
    prior_weight: float,
    bounds: np.ndarray,
    parameters: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Take a fixed number of steps down the energy, so that a slightly different map gives a slightly different fit.

    Args:
        probabilities: (2, H, W) float32 maps of the cavity and the wall, or (1, H, W) of the wall alone.
        mean: the (76, 2) mean shape, in pixels from the box's centre.
        modes: the (K, 76, 2) modes, in pixels per standard deviation.
        centre: the (2,) centre of the box, in the map's pixels.
        stiffness: from `stiffness_of`.
        prior_weight: the cost of one standard deviation of one shape coefficient.
        bounds: the (K + 5,) largest magnitude of each parameter.
        parameters: the (K + 5,) start, which is overwritten with the result.

    Returns:
        The (76, 2) landmarks in the map's pixels, and the shape before its pose in pixels from the box's centre.
    """
    shape, posed, ahead = np.empty_like(mean), np.empty_like(mean), parameters.copy()
    thinnest = _THINNEST * (mean[:, 1].max() - mean[:, 1].min())
    modes_last = modes.transpose(1, 2, 0).copy()
    for _ in range(_STEPS):
        _pose(mean, modes, centre, ahead, shape, posed)
        gradient = _of_parameters(_of_landmarks(probabilities, posed, thinnest), modes_last, shape, ahead)
        following = _proximal_step(ahead, gradient, stiffness, prior_weight, bounds)
        for index in range(len(parameters)):
            ahead[index] = following[index] + _MOMENTUM * (following[index] - parameters[index])
            parameters[index] = following[index]
    _pose(mean, modes, centre, parameters, shape, posed)
    return posed, shape


@kernel
def _pose(
    mean: np.ndarray,
    modes: np.ndarray,
    centre: np.ndarray,
    parameters: np.ndarray,
    shape: np.ndarray,
    posed: np.ndarray,
) -> None:
    """Write the (76, 2) `shape` that the coefficients give, and the same `posed`. `descend` describes the rest."""
    count = len(modes)
    flat, rows = shape.reshape(shape.size), modes.reshape(count, shape.size)
    for index in range(len(shape)):
        shape[index, 0], shape[index, 1] = mean[index, 0], mean[index, 1]
    for mode in range(count):
        coefficient, row = parameters[mode], rows[mode]
        for place in range(len(flat) if coefficient else 0):
            flat[place] += coefficient * row[place]
    scale_x, scale_y = np.exp(parameters[count + 2]), np.exp(parameters[count + 3])
    cos, sin = np.cos(parameters[count + 4]), np.sin(parameters[count + 4])
    for index in range(len(shape)):
        x, y = shape[index, 0] * scale_x, shape[index, 1] * scale_y
        posed[index, 0] = cos * x - sin * y + centre[0] + parameters[count]
        posed[index, 1] = sin * x + cos * y + centre[1] + parameters[count + 1]


@kernel
def _of_landmarks(probabilities: np.ndarray, points: np.ndarray, thinnest: float) -> np.ndarray:
    """Return the (76, 2) gradient of the data term, and of a spring that keeps the wall `thinnest` pixels thick.

    Args:
        probabilities: as for `descend`. They are zero beyond the map.
        points: the (76, 2) landmarks, in the map's pixels.
        thinnest: the data term would take a wall that folds over for a gain.
    """
    count, (classes, height, width), gradient = len(points), probabilities.shape, np.zeros_like(points)
    for edge in range(count + classes - 1):
        first, second = (edge, (edge + 1) % count) if edge < count else (count // 2, 0)  # the mitral plane is last
        of_wall, of_cavity = edge < count, classes == 2 and (edge < count // 2 or edge == count)
        dx, dy = points[second, 0] - points[first, 0], points[second, 1] - points[first, 1]
        taps = 2 if edge < count else 12
        for tap in range(taps):
            share = (tap + 0.5) / taps
            x, y, wall, cavity = points[first, 0] + share * dx, points[first, 1] + share * dy, 0.0, 0.0
            if -0.5 <= x <= width - 0.5 and -0.5 <= y <= height - 0.5:
                x, y = min(max(x, 0.0), width - 1.001), min(max(y, 0.0), height - 1.001)
                left, top = np.uint32(x), np.uint32(y)
                for down in range(2):
                    for right in range(2):
                        weight = (y - top if down else 1 - y + top) * (x - left if right else 1 - x + left)
                        row, column = np.uint32(top + down), np.uint32(left + right)
                        cavity += weight * probabilities[0, row, column]
                        wall += weight * probabilities[np.uint32(classes - 1), row, column]
            force = (of_wall * (2 * wall - 1) - of_cavity * (2 * cavity - 1)) / taps
            gradient[first, 0] += force * (1 - share) * dy
            gradient[first, 1] -= force * (1 - share) * dx
            gradient[second, 0] += force * share * dy
            gradient[second, 1] -= force * share * dx
    for inner in range(2, count // 2 - 1):
        along_x, along_y = points[inner + 1, 0] - points[inner - 1, 0], points[inner + 1, 1] - points[inner - 1, 1]
        out_x, out_y = points[count - inner, 0] - points[inner, 0], points[count - inner, 1] - points[inner, 1]
        thickness = (out_x * along_y - out_y * along_x) / (np.sqrt(along_x**2 + along_y**2) + 1e-9)
        push = min(1 - thickness / thinnest, 3.0)
        if push > 0:
            for point, sign in ((inner, push), (count - inner, -push)):
                gradient[point, 0] += sign * along_y
                gradient[point, 1] -= sign * along_x
    return gradient


@kernel
def _of_parameters(
    of_landmarks: np.ndarray, modes: np.ndarray, shape: np.ndarray, parameters: np.ndarray
) -> np.ndarray:
    """Return the (K + 5,) gradient from the (76, 2) one `of_landmarks`, at the `shape` of these `parameters`.

    `modes` are (76, 2, K) here.
    """
    count, gradient = modes.shape[2], np.zeros(len(parameters))
    scale_x, scale_y = np.exp(parameters[count + 2]), np.exp(parameters[count + 3])
    cos, sin = np.cos(parameters[count + 4]), np.sin(parameters[count + 4])
    for index in range(len(shape)):
        across, down = of_landmarks[index, 0], of_landmarks[index, 1]
        unturned_x, unturned_y = cos * across + sin * down, cos * down - sin * across
        x, y = shape[index, 0] * scale_x, shape[index, 1] * scale_y
        of_x, of_y = unturned_x * scale_x, unturned_y * scale_y
        for mode in range(count):
            gradient[mode] += of_x * modes[index, 0, mode] + of_y * modes[index, 1, mode]
        gradient[count] += across
        gradient[count + 1] += down
        gradient[count + 2] += unturned_x * x
        gradient[count + 3] += unturned_y * y
        gradient[count + 4] += unturned_y * x - unturned_x * y
    return gradient


@kernel
def _proximal_step(
    start: np.ndarray, gradient: np.ndarray, stiffness: np.ndarray, prior_weight: float, bounds: np.ndarray
) -> np.ndarray:
    """Return parameters near the minimum of a parabola round `start` plus the prior, found one at a time.

    `gradient` is the (K + 5,) slope at `start`, and is overwritten. `descend` describes the rest.
    """
    result, count = start.copy(), len(start) - POSE_COUNT
    for turn in range(_SWEEPS * len(start)):
        index = (turn + count) % len(start)  # the pose goes first, since it costs nothing
        wanted = result[index] - gradient[index] / stiffness[index, index]
        size = max(abs(wanted) - prior_weight * (index < count) / stiffness[index, index], 0.0)
        change = np.copysign(min(size, bounds[index]), wanted) - result[index]
        if change != 0:
            result[index] += change
            for other in range(len(start)):
                gradient[other] += change * stiffness[index, other]
    return result
