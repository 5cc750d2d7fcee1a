"""Finding the probe of a 3D echo volume from its sector, and turning the volume's axes to face it."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import ConvexHull, QhullError

from mce_monai.volume.grid import Grid, Volume, apply_affine

_SAMPLES = 40  # along the volume's longest side
_LEAST_SIDES = 0.25  # of the sector's surface within the volume
_ON_SIDE = 0.035  # of the sector's size


class Probe(NamedTuple):
    """Where a sector starts and which way it points, in world millimetres."""

    place: np.ndarray
    direction: np.ndarray
    depth_mm: float


def find_probe(image: Volume) -> Probe | None:
    """Find the tip of the sector in a (1, X, Y, Z) volume that is zero outside it; None if it shows no such tip.

    The sides of a pyramid or a cone all pass through the probe. Its far end, and the faces of the volume, do not.
    """
    grid = image.grid
    steps = np.maximum(np.round(np.max(grid.shape * grid.spacing) / _SAMPLES / grid.spacing), 1).astype(int)
    seen = image.values[0, :: steps[0], :: steps[1], :: steps[2]] > 0
    to_world = grid.part(0, steps, seen.shape).affine
    columns = np.argwhere(seen.any(axis=2))
    ends = [seen.argmax(axis=2)[*columns.T], seen.shape[2] - 1 - seen[..., ::-1].argmax(axis=2)[*columns.T]]
    rim = np.concatenate([np.column_stack([columns, end]) for end in ends])
    points = apply_affine(to_world, rim)
    try:
        hull = ConvexHull(points)
    except (QhullError, ValueError):
        return None
    corners, cells = points[hull.simplices], rim[hull.simplices]
    areas = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1) / 2
    is_face = ((cells == 0).all(axis=1) | (cells == np.array(seen.shape) - 1).all(axis=1)).any(axis=1)
    normals, offsets, size = hull.equations[:, :3], hull.equations[:, 3], np.cbrt(hull.volume)

    def support(places: np.ndarray, tolerance: float) -> np.ndarray:
        return areas * ~is_face * np.exp(-(((places @ normals.T + offsets) / (tolerance * size)) ** 2))

    place = points[hull.vertices][support(points[hull.vertices], 3 * _ON_SIDE).sum(axis=1).argmax()]
    for tolerance in (3 * _ON_SIDE, 2 * _ON_SIDE, _ON_SIDE):
        weighted = normals.T * support(place, tolerance)
        ridge = 1e-4 * hull.area * np.eye(3)
        place = np.linalg.solve(weighted @ normals + ridge, ridge @ place - weighted @ offsets)
    if support(place, _ON_SIDE).sum() < max(_LEAST_SIDES * areas[~is_face].sum(), 0.1 * hull.area):
        return None
    middle = apply_affine(to_world, np.argwhere(seen).mean(axis=0))
    direction = (middle - place) / np.linalg.norm(middle - place)
    return Probe(place, direction, float(((points - place) @ direction).max()))


def probes_at_faces(grid: Grid) -> list[Probe]:
    """Give a probe at the middle of each of a volume's six faces, for a volume that shows no sector."""
    middle, extents = apply_affine(grid.affine, (np.array(grid.shape) - 1) / 2), grid.shape * grid.spacing
    directions = (grid.affine[:3, :3] / grid.spacing).T
    return [
        Probe(middle - sign * direction * extent / 2, sign * direction, float(extent))
        for direction, extent in zip(directions, extents, strict=True)
        for sign in (1, -1)
    ]


def grid_facing_probe(image: Volume) -> Grid:
    """Give the volume's own voxels in the order that has the probe at low z, and the brighter sides at low x and y.

    That order is the same however the volume was stored or turned by right angles. Without a sector it stays as it is.
    """
    grid = image.grid
    if (probe := find_probe(image)) is None:
        return grid
    along = probe.direction @ grid.affine[:3, :3] / grid.spacing
    depth = int(np.abs(along).argmax())
    columns = image.values[0].sum(axis=depth, dtype=np.uint32)
    across = [axis for axis in range(3) if axis != depth]
    sums = {axis: columns.sum(axis=1 - place, dtype=float) for place, axis in enumerate(across)}
    lean = {axis: np.average(np.linspace(-1, 1, len(own)), weights=own) for axis, own in sums.items()}
    order = [*sorted(across, key=lambda axis: -abs(lean[axis])), depth]
    matrix = np.zeros((4, 4))
    matrix[3, 3] = 1
    for new, old in enumerate(order):
        is_reversed = along[old] < 0 if old == depth else lean[old] > 0
        matrix[old, new], matrix[old, 3] = (-1, grid.shape[old] - 1) if is_reversed else (1, 0)
    return Grid(grid.affine @ matrix, tuple(grid.shape[old] for old in order))
