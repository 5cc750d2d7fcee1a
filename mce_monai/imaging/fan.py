"""The fan that a probe sweeps, from the outline of its echoes.

Blood, shadows and a dark side return nothing, so the echoes' outline can be much smaller than what was scanned.
"""

import numpy as np

from mce_monai.imaging.polygons import arc_lengths, points_along

_EDGE_ANGLES = np.radians(np.arange(10, 56))  # from the vertical
_ON_EDGE = 0.012  # of the depth
_LEAST_EDGE = 0.25  # of the depth
_SAME_SLOPE = 5  # degrees


def fit_fan(outline: np.ndarray, shape: tuple[int, ...], aspect: float = 1.0) -> np.ndarray:
    """Give the outline of the fan that holds a convex outline of echoes, with the probe at the top.

    Its sides are the outline's two widest straight slopes. It ends where the picture does, and no higher or deeper
    than the echoes. An outline without two such slopes comes back as it is.

    Args:
        outline: (N, 2) points (x, y) in pixels, as `find_sector` gives them.
        shape: the picture's (height, width).
        aspect: the height of a pixel over its width.
    """
    closed = np.concatenate([outline, outline[:1]]) * [1, aspect]
    perimeter = arc_lengths(closed)[-1]
    points = points_along(closed, np.linspace(0, perimeter, 256, endpoint=False))
    top, bottom = points[:, 1].min(), points[:, 1].max()
    normals, offsets, angles = [], [], []
    for side in (-1, 1):
        outward = np.stack([side * np.cos(_EDGE_ANGLES), -np.sin(_EDGE_ANGLES)], axis=1)
        reach = points @ outward.T
        lengths = np.mean(reach > reach.max(axis=0) - _ON_EDGE * (bottom - top), axis=0) * perimeter
        long_enough = np.flatnonzero(lengths >= _LEAST_EDGE * (bottom - top))
        if not len(long_enough):
            return outline
        # A steeper slope may be longer, but it only bridges a dark side.
        same_slope = long_enough[long_enough >= long_enough[-1] - _SAME_SLOPE]
        best = same_slope[lengths[same_slope].argmax()]
        normals.append(outward[best])
        offsets.append(reach[:, best].max())
        angles.append(side * _EDGE_ANGLES[best])
    probe = np.linalg.solve(normals, offsets)
    sweep = np.linspace(angles[1], angles[0], 40)
    arc = probe + np.linalg.norm(points - probe, axis=1).max() * np.stack([np.sin(sweep), np.cos(sweep)], axis=1)
    edges = [np.linspace(start, stop, 28, endpoint=False) for start, stop in ((probe, arc[0]), (arc[-1], probe))]
    fan = np.concatenate([edges[0], arc, edges[1]])
    return np.clip(fan, [-0.5, top], [shape[1] - 0.5, bottom]) / [1, aspect]
