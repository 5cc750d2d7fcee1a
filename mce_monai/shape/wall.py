"""Places in and beside the wall, from (76, 2) landmarks that have the same unit along x and y."""

import numpy as np

from mce_monai.imaging.polygons import arc_lengths, nearest_on_line, points_along
from mce_monai.shape.landmarks import ENDO_APEX, ENDOCARDIUM, EPICARDIUM, base_of

PART_COUNT = 7
"""Parts of the wall, from the picture's left: basal, middle, apical, the cap, apical, middle, basal."""


def axis_coordinates(landmarks: np.ndarray, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Express the places `x`, `y` relative to the long axis of (76, 2) landmarks in the same unit.

    Returns:
        How far right of the axis each place lies, as seen with the apex up, and how far up it. Both are in cavity
        lengths from the middle of the base, so the endocardial apex is at (0, 1).
    """
    base = base_of(landmarks)
    axis = landmarks[ENDO_APEX] - base
    axis_x, axis_y = (axis / (axis @ axis)).tolist()  # plain floats keep float32 places in float32
    x, y = x - float(base[0]), y - float(base[1])
    return y * axis_x - x * axis_y, x * axis_x + y * axis_y


def wall_part(across: np.ndarray, up: np.ndarray) -> np.ndarray:
    """Return the part of the wall, from 0 to 6, at each place given in `axis_coordinates`.

    The basal, middle and apical levels are thirds of the long axis, and the cap lies beyond its tip.
    """
    level = np.clip(3 * up, 0, 3).astype(int)
    return np.where(across < 0, level, PART_COUNT - 1 - level)


def transmural_lines(landmarks: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Lay `count` lines across the wall of (..., 76, 2) landmarks, in order from the left hinge to the right.

    Returns:
        The lines' (..., `count`, 2) inner ends, evenly spaced on the endocardium and clear of the hinges, and their
        outer ends, each the nearest point of the epicardium.
    """
    endocardium = landmarks[..., ENDOCARDIUM, :]
    inner = points_along(endocardium, np.linspace(0.02, 0.98, count) * arc_lengths(endocardium)[..., -1:])
    # The first two stretches on each side are the wall's cut end, not its outside.
    return inner, nearest_on_line(landmarks[..., EPICARDIUM[2:-2], :], inner)


def thicknesses(landmarks: np.ndarray) -> np.ndarray:
    """Return the wall's (..., 22) thicknesses at evenly spaced places of (..., 76, 2) landmarks, in their unit."""
    inner, outer = transmural_lines(landmarks, 24)
    return np.linalg.norm(outer - inner, axis=-1)[..., 1:-1]


def thinned(landmarks: np.ndarray, share: float) -> np.ndarray:
    """Give (76, 2) landmarks whose wall has `share` of its thickness, and whose cavity is as it was."""
    endocardium = landmarks[ENDOCARDIUM]
    dense = points_along(endocardium, np.linspace(0, arc_lengths(endocardium)[-1], 400))
    nearest = dense[np.linalg.norm(landmarks[:, None] - dense, axis=2).argmin(axis=1)]
    result = nearest + share * (landmarks - nearest)
    result[ENDOCARDIUM] = endocardium
    return result
