"""Points on the wall, and the motion of its six segments. All places have the same unit along x and y."""

import numpy as np
from scipy import ndimage

from mce_monai.imaging.polygons import arc_lengths, nearest_on_line, outline_normals, points_along
from mce_monai.shape.landmarks import ENDO_APEX, ENDOCARDIUM, EPICARDIUM

PLACES = ("left basal", "left middle", "left apical", "right apical", "right middle", "right basal")
"""The segments from the picture's left. Each is a third of the endocardium from a hinge to the apex at end-diastole."""
SEGMENT_COUNT = len(PLACES)
STEPS_PER_SEGMENT = 6
POINT_COUNT = SEGMENT_COUNT * STEPS_PER_SEGMENT + 1
APEX = POINT_COUNT // 2
LAYERS = np.array([0.0, 0.5, 1.0])
"""The depths of the endocardium, the mid-wall and the epicardium."""


def wall_lines(landmarks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lay 37 lines across the wall of (..., 76, 2) landmarks, from the left hinge over the apex to the right hinge.

    Returns:
        Their (..., 37, 2) inner ends, which are evenly spaced on each side of the endocardium, and the (..., 37, 2)
        vectors from there to the epicardium.
    """
    endocardium = landmarks[..., ENDOCARDIUM, :]
    lengths = arc_lengths(endocardium)
    apex, whole = lengths[..., ENDO_APEX], lengths[..., -1]
    left, right = np.linspace(0, apex, APEX + 1, axis=-1), np.linspace(apex, whole, APEX + 1, axis=-1)
    inner = points_along(endocardium, np.concatenate([left, right[..., 1:]], axis=-1))
    # The first two stretches on each side are the wall's cut end, not its outside.
    thickness = np.linalg.norm(nearest_on_line(landmarks[..., EPICARDIUM[2:-2], :], inner) - inner, axis=-1)
    thickness = ndimage.gaussian_filter1d(thickness, 1.5, axis=-1, mode="nearest")
    return inner, outward_normals(inner) * thickness[..., None]


def outward_normals(inner: np.ndarray) -> np.ndarray:
    """Give the (..., 37, 2) unit vectors that point out of the cavity, smoothed so that neighbours do not cross."""
    normals = ndimage.gaussian_filter1d(outline_normals(inner, closed=False), 1.5, axis=-2, mode="nearest")
    return normals / np.maximum(np.linalg.norm(normals, axis=-1, keepdims=True), 1e-9)


def tangents_of(normals: np.ndarray) -> np.ndarray:
    """Turn (..., 2) outward normals into the directions along the wall, from the left hinge towards the right one."""
    return np.stack([-normals[..., 1], normals[..., 0]], axis=-1)


def segment_lengths(inner: np.ndarray) -> np.ndarray:
    """Give the (..., 6) lengths of the segments of (..., 37, 2) points."""
    return np.diff(arc_lengths(inner)[..., ::STEPS_PER_SEGMENT], axis=-1)


def segment_means(values: np.ndarray) -> np.ndarray:
    """Average (..., 37) values at the points over each segment, and give the (..., 6) means."""
    of_steps = (values[..., 1:] + values[..., :-1]) / 2
    return of_steps.reshape(*values.shape[:-1], SEGMENT_COUNT, STEPS_PER_SEGMENT).mean(axis=-1)


def strain_curves(inner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the change in length of (T, 37, 2) material points since their first frame, in percent.

    Returns:
        The (T,) strain of the whole line, and the (T, 6) strain of each segment. Shortening is negative.
    """
    lengths = segment_lengths(inner)
    return 100 * (lengths.sum(axis=1) / lengths[0].sum() - 1), 100 * (lengths / lengths[0] - 1)


def border_curves(inner: np.ndarray, across: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give what the borders alone show of each segment, from (T, 37, 2) `wall_lines`, against their first frame.

    Returns:
        The (T, 6) inward motion of the endocardium, in percent of the cavity's length, and the (T, 6) thickening of the
        wall, in percent.
    """
    cavity_length = np.linalg.norm(inner[0, APEX] - (inner[0, 0] + inner[0, -1]) / 2)
    inward = np.sum((inner[0] - inner) * outward_normals(inner[0]), axis=-1)
    thickness = segment_means(np.linalg.norm(across, axis=-1))
    return 100 * segment_means(inward) / cavity_length, 100 * (thickness / thickness[0] - 1)
