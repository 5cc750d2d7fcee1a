"""The 76 landmarks of Li et al. (section IV-A), from a label map and back to one.

They run once round the wall: from the left mitral hinge (0) up the endocardium to its apex (19), down to the right
hinge (38), out and up the epicardium to its apex (57) and back. Left and right are as seen with the apex up.
"""

import numpy as np
from scipy import ndimage
from skimage.measure import find_contours
from skimage.morphology import convex_hull_image

from mce_monai.compiled import chunks, thread_map
from mce_monai.errors import InputError
from mce_monai.imaging.polygons import arc_lengths, crosses_itself, fill_polygon, points_along, signed_area
from mce_monai.imaging.regions import largest_component

CAVITY, WALL = 1, 2
CLASS_NAMES = ("background", "cavity", "wall")
LANDMARK_COUNT = 76
LEFT_HINGE, ENDO_APEX, RIGHT_HINGE, EPI_APEX = KEY_LANDMARKS = (0, 19, 38, 57)
ENDOCARDIUM = np.arange(RIGHT_HINGE + 1)
EPICARDIUM = -ENDOCARDIUM % LANDMARK_COUNT  # from left to right, like the endocardium
MIRRORED = (RIGHT_HINGE - np.arange(LANDMARK_COUNT)) % LANDMARK_COUNT  # the order that a mirror image needs

_MARGIN = 3


def landmarks_from_label(label: np.ndarray, *, aspect: float = 1.0) -> np.ndarray:
    """Place the 76 landmarks on a label map.

    The base is where no wall covers the cavity, so the heart may lie at any angle.

    Args:
        label: an (H, W) map of `CAVITY` and `WALL`, or of the wall alone.
        aspect: a pixel's height over its width.

    Returns:
        (76, 2) landmarks (x, y) in pixels, evenly spaced between each hinge and apex.

    Raises:
        InputError: if the map has no wall or no cavity, or its wall is not that of an apical view.
    """
    if not (label == WALL).any():
        raise InputError(f"the label map has no wall (value {WALL})")
    window = ndimage.find_objects(((label == CAVITY) | (label == WALL)).astype(np.uint8))[0]
    padded_window = tuple(slice(span.start, span.stop + 2 * _MARGIN) for span in window)
    in_picture = np.pad(np.ones(label.shape, bool), _MARGIN)[padded_window]
    wall, cavity = (np.pad(label[window] == value, _MARGIN) for value in (WALL, CAVITY))
    if not cavity.any():
        cavity = ndimage.binary_opening(convex_hull_image(wall) & ~wall, iterations=2)
    if cavity.sum() < 16:
        raise InputError("the label map has no cavity, and its wall encloses none")
    cavity = ndimage.binary_fill_holes(largest_component(cavity))

    stretch = np.array([1.0, aspect])
    endocardium = _covered_arc(_contour(cavity), wall, in_picture) * stretch
    outer = _contour(largest_component(ndimage.binary_closing(cavity | wall) | cavity | wall)) * stretch
    left, right = (np.linalg.norm(outer - hinge, axis=1).argmin() for hinge in endocardium[[0, -1]])
    epicardium = np.roll(outer, -left, axis=0)[: (right - left) % len(outer) + 1]
    epicardium = np.concatenate([endocardium[:1], epicardium[1:-1], endocardium[-1:]])

    base = endocardium[[0, -1]].mean(axis=0)
    endo_apex = _apex_along(endocardium, base)
    axis = points_along(endocardium, np.array(endo_apex)) - base
    rays = epicardium - base
    epi_apex = arc_lengths(epicardium)[np.argmax(rays @ axis / (np.linalg.norm(rays, axis=1) + 1e-9))]

    landmarks = np.empty((LANDMARK_COUNT, 2))
    landmarks[EPICARDIUM], landmarks[ENDOCARDIUM] = _spaced(epicardium, epi_apex), _spaced(endocardium, endo_apex)
    return landmarks / stretch + [window[1].start - _MARGIN, window[0].start - _MARGIN]


def landmarks_from_cavity(cavity: np.ndarray, guide: np.ndarray, *, aspect: float = 1.0) -> np.ndarray:
    """Place the 76 landmarks on the (H, W) mask of a cavity that was traced without its wall.

    Args:
        cavity: the mask.
        guide: (76, 2) landmarks of the same heart in pixels. They show where the base is, and lend their wall.
        aspect: a pixel's height over its width.

    Raises:
        InputError: if the mask is too small, or no wall can be laid round it.
    """
    if cavity.sum() < 16:
        raise InputError("the label map has no cavity")
    stretch = np.array([1.0, aspect])
    outline, guide = (_contour(np.pad(largest_component(cavity), 1)) - 1) * stretch, guide * stretch
    # In the guide's slanted coordinates the mitral plane is level, so the hinges are the two lowest corners.
    axes = np.stack([guide[RIGHT_HINGE] - guide[LEFT_HINGE], base_of(guide) - guide[ENDO_APEX]])
    across, down = np.linalg.solve((axes / np.linalg.norm(axes, axis=1, keepdims=True)).T, outline.T)
    left, right = (int(np.argmax(down + side * 0.7 * across)) for side in (-1, 1))
    line = np.roll(outline, -left, axis=0)[: (right - left) % len(outline) + 1]
    endocardium = _spaced(line, _apex_along(line, line[[0, -1]].mean(axis=0)))
    moves = endocardium - guide[ENDOCARDIUM]
    for smoothing in (1.5, 4.0):
        landmarks = np.empty((LANDMARK_COUNT, 2))
        landmarks[EPICARDIUM] = guide[EPICARDIUM] + ndimage.gaussian_filter1d(moves, smoothing, axis=0, mode="nearest")
        landmarks[ENDOCARDIUM] = endocardium
        if not crosses_itself(landmarks):
            return landmarks / stretch
    raise InputError("no wall can be laid round this cavity; trace the wall too")


def label_from_landmarks(landmarks: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Draw (..., 76, 2) landmarks in pixels as 8-bit maps of `CAVITY` and `WALL` with `shape` (height, width).

    NaN landmarks give an empty map.
    """
    outlines = landmarks.reshape(-1, *landmarks.shape[-2:])
    labels = np.zeros((len(outlines), *shape), np.uint8)

    def draw(part: slice) -> None:
        fill_polygon(fill_polygon(labels[part], outlines[part, ENDOCARDIUM], CAVITY), outlines[part], WALL)

    thread_map(draw, chunks(len(labels)))
    return labels.reshape(*landmarks.shape[:-2], *shape)


def base_of(landmarks: np.ndarray) -> np.ndarray:
    """Return the (..., 2) middle of the mitral plane, halfway between the hinges, of (..., 76, 2) landmarks."""
    return (landmarks[..., LEFT_HINGE, :] + landmarks[..., RIGHT_HINGE, :]) / 2


def cavity_length(landmarks: np.ndarray) -> np.ndarray:
    """Return the (...) distance from the middle of the mitral plane to the endocardial apex.

    The (..., 76, 2) landmarks must have the same unit along x and y, and the result is in that unit.
    """
    return np.linalg.norm(landmarks[..., ENDO_APEX, :] - base_of(landmarks), axis=-1)


def _spaced(line: np.ndarray, apex: float) -> np.ndarray:
    """Return 39 points that are evenly spaced between each end of `line` and the distance `apex` along it."""
    return points_along(line, np.interp(ENDOCARDIUM, KEY_LANDMARKS[:3], [0, apex, arc_lengths(line)[-1]]))


def _contour(mask: np.ndarray) -> np.ndarray:
    """Return the longest outline of `mask` as (x, y) points, clockwise on screen."""
    outline = max(find_contours(mask.astype(np.float32), 0.5, fully_connected="high"), key=len)[:-1, ::-1]
    outline = ndimage.gaussian_filter1d(outline, 1.0, axis=0, mode="wrap")  # takes the pixel staircase out of lengths
    return outline if signed_area(outline) > 0 else outline[::-1]


def _covered_arc(outline: np.ndarray, wall: np.ndarray, in_picture: np.ndarray) -> np.ndarray:
    """Return the cavity's `outline` without its opening, which is the longest stretch with no wall beside it."""
    pixels = tuple(np.rint(outline[:, ::-1]).astype(int).T)
    covered = ndimage.maximum_filter(wall, 3)[pixels]
    if covered.mean() < 0.4:
        raise InputError("the wall lines less than 40% of the cavity")
    if covered.mean() > 0.97:
        raise InputError("the wall closes round the cavity, so this is not an apical view")
    start = int(covered.argmax())
    gaps, count = ndimage.label(~np.roll(covered, -start))
    # Where the picture's edge cuts the apex off there is no wall either, so such stretches count for little.
    weights = np.roll(np.where(ndimage.minimum_filter(in_picture, 3)[pixels], 1.0, 0.05), -start)
    opening = np.flatnonzero(gaps == 1 + np.argmax(ndimage.sum_labels(weights, gaps, 1 + np.arange(count))))
    return np.roll(outline, -(start + opening[-1] + 1), axis=0)[: len(outline) - len(opening)]


def _apex_along(line: np.ndarray, base: np.ndarray) -> float:
    """Return how far along `line` its apex lies: amid the points farthest from the base, since a tip is round."""
    reach = np.linalg.norm(line - base, axis=1)
    return float(np.average(arc_lengths(line), weights=np.maximum(reach - 0.95 * reach.max(), 0)))
