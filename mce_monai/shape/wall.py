"""Places in and beside the wall, from (76, 2) landmarks in square units."""

import numpy as np

from mce_monai.imaging.polygons import arc_lengths, points_along
from mce_monai.shape.landmarks import ENDO_APEX, ENDOCARDIUM, EPICARDIUM, base_of

PART_COUNT = 7
"""Parts of the wall, from the picture's left: basal, middle, apical, the cap, apical, middle, basal."""


def axis_coordinates(landmarks: np.ndarray, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far right of the long axis points lie, and how far up it, in cavity lengths from the middle of the base."""
    base = base_of(landmarks)
    axis = landmarks[ENDO_APEX] - base
    (ax, ay), x, y = (axis / (axis @ axis)).tolist(), x - float(base[0]), y - float(base[1])
    return y * ax - x * ay, x * ax + y * ay


def wall_part(across: np.ndarray, up: np.ndarray) -> np.ndarray:
    """The part, 0 to 6, at `axis_coordinates`: levels are thirds of the long axis, and the cap lies beyond its tip."""
    level = np.clip(3 * up, 0, 3).astype(int)
    return np.where(across < 0, level, PART_COUNT - 1 - level)


def wall_rungs(landmarks: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """`count` even points on the endocardium, clear of the hinges, and the nearest point of the epicardium to each."""
    endocardium = landmarks[ENDOCARDIUM]
    inner = points_along(endocardium, np.linspace(0.02, 0.98, count) * arc_lengths(endocardium)[-1])
    # The first two stretches on each side are the wall's cut end, not its outside.
    epicardium = landmarks[EPICARDIUM[2:-2]]
    starts, edges = epicardium[:-1], np.diff(epicardium, axis=0)
    along = np.einsum("pec,ec->pe", inner[:, None] - starts, edges) / np.maximum((edges**2).sum(axis=1), 1e-12)
    feet = starts + np.clip(along, 0, 1)[..., None] * edges
    return inner, feet[np.arange(count), ((feet - inner[:, None]) ** 2).sum(axis=2).argmin(axis=1)]
