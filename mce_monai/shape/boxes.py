"""The oriented box round the wall (Li et al., section III-A) and the crop that it defines.

A box is (x, y, width, height, angle): its centre in pixels, its sides in pixel widths, and its clockwise turn from
apex-up in degrees. With non-square pixels it is a rectangle in the patient, not on the pixel grid; `aspect` is a
pixel's height over its width. A negative width mirrors the crop.
"""

import numpy as np

from mce_monai.errors import InputError
from mce_monai.imaging.polygons import polygon_mask
from mce_monai.imaging.regions import largest_component
from mce_monai.imaging.warp import affine, move_points
from mce_monai.shape.landmarks import ENDO_APEX, EPI_APEX, base_of

CORNERS = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])
_CLOSE_VIEW = 1.4  # box heights


def box_from_landmarks(landmarks: np.ndarray, *, aspect: float = 1.0) -> np.ndarray:
    """Return the (..., 5) boxes round (..., 76, 2) landmarks in pixels, with their height from base to apex."""
    points = landmarks * [1.0, aspect]
    axis = (points[..., ENDO_APEX, :] + points[..., EPI_APEX, :]) / 2 - base_of(points)
    return box_at_angle(landmarks, np.degrees(np.arctan2(axis[..., 0], -axis[..., 1])), aspect=aspect)


def box_at_angle(points: np.ndarray, angle_deg: np.ndarray, *, aspect: float = 1.0) -> np.ndarray:
    """Return the tightest (..., 5) boxes round (..., N, 2) points in pixels, at the (...) angles `angle_deg`.

    Example:
        >>> box_at_angle(np.array([[0, 0], [4, 10]]), np.array(0.0)).tolist()
        [2.0, 5.0, 4.0, 10.0, 0.0]
    """
    # As complex numbers, points turn by one multiplication.
    turn = np.exp(1j * np.radians(angle_deg))
    upright = (points[..., 0] + 1j * aspect * points[..., 1]) / turn[..., None]
    (left, top), (right, bottom) = ((end(upright.real, -1), end(upright.imag, -1)) for end in (np.min, np.max))
    centre = turn * (left + right + 1j * (top + bottom)) / 2
    sides = np.maximum([right - left, bottom - top], 1.0)
    return np.stack(np.broadcast_arrays(centre.real, centre.imag / aspect, *sides, angle_deg), axis=-1)


def box_matrix(box: np.ndarray, *, aspect: float = 1.0) -> np.ndarray:
    """Return the (..., 3, 3) matrices from the coordinates of (..., 5) boxes to pixels.

    Box coordinates run from -0.5 to 0.5 across each side, with the apex at negative y.
    """
    return affine(shift=box[..., :2], scale=(1, 1 / aspect)) @ affine(scale=box[..., 2:4], angle_deg=box[..., 4])


def move_boxes(boxes: np.ndarray, to_input: np.ndarray, *, aspect: float = 1.0) -> np.ndarray:
    """Carry boxes that were found in views back to the picture that the views were cut from.

    Args:
        boxes: (T, 5) boxes, each in the square pixels of its view.
        to_input: the (T, 3, 3) matrices from each view's pixels to the picture's.
        aspect: the height of one of the picture's pixels over its width.

    Returns:
        (T, 5) boxes in the picture's pixels.
    """
    across, down = -to_input[:, 0, 1], to_input[:, 1, 1] * aspect
    handedness = np.sign(np.linalg.det(to_input))  # -1 for a mirrored view
    centres = move_points(boxes[:, None, :2], to_input)[:, 0]
    sides = boxes[:, 2:4] * np.hypot(across, down)[:, None]
    angles = handedness * boxes[:, 4] + np.degrees(np.arctan2(across, down))
    return np.column_stack([centres, handedness * sides[:, 0], sides[:, 1], angles])


def box_in_crop(size: tuple[int, int], margin: float) -> np.ndarray:
    """Return the 3 x 3 matrix from box coordinates to the pixels of a crop of `size` (width, height).

    The box lies upright in the middle, with `margin` times its width and height to spare on every side.
    """
    return affine(shift=(np.array(size) - 1) / 2, scale=np.array(size) / (1 + 2 * margin))


def close_view(box: np.ndarray, size: int, *, aspect: float = 1.0) -> np.ndarray:
    """Return the (..., 3, 3) matrices from the pixels of a close view of each (..., 5) box to the picture's pixels.

    The view is a square of `size` pixels a side. It shows the ventricle upright, with some of the atrium.
    """
    side = _CLOSE_VIEW * np.abs(box[..., 2:4]).max(axis=-1, keepdims=True)
    square = box_matrix(np.concatenate([box[..., :2], side * np.sign(box[..., 2:4]), box[..., 4:]], -1), aspect=aspect)
    return square @ affine(shift=np.array([0, 0.05]) - (size - 1) / (2 * size), scale=1 / size)


def atrium_view(box: np.ndarray, size: int, *, aspect: float = 1.0) -> np.ndarray:
    """Return matrices like those of `close_view`, for a view that has the left atrium in its middle."""
    return close_view(box, size, aspect=aspect) @ affine(shift=(0.08 * size, 0.55 * size), scale=0.85)


def perturb_box(box: np.ndarray, spread: float, random: np.random.RandomState) -> np.ndarray:
    """Return (..., 5) boxes with normal errors added, in proportion to `spread`.

    At `spread` 1 the errors are those of table II of Li et al., taking each box to be 90 mm high.
    """
    errors = random.standard_normal(box.shape) * spread * [3.03, 2.38, 4.83, 5.15, 3.71]
    errors[..., :4] *= box[..., 3:4] / 90
    return box + errors


def box_from_map(probabilities: np.ndarray, mean_shape: np.ndarray, *, aspect: float = 1.0) -> np.ndarray:
    """Find the ventricle's box in a probability map, at the angle at which the mean shape best covers the wall.

    Args:
        probabilities: (2, H, W) maps of the cavity and the wall, or (1, H, W) of the wall alone.
        mean_shape: the shape model's (76, 2) mean, in box coordinates.
        aspect: a pixel's height over its width.

    Returns:
        The (5,) box, whose angle is a multiple of 5 degrees.

    Raises:
        InputError: if the maps show no ventricle.
    """
    points = np.argwhere(largest_component(probabilities.sum(axis=0) > 0.5))[:, ::-1]
    if len(points) < 3:
        raise InputError("the probability map shows no ventricle")
    boxes = box_at_angle(points[:: max(1, len(points) // 2000)], np.arange(-180.0, 180.0, 5.0), aspect=aspect)
    wall, scores = probabilities[-1], []
    for matrix in box_matrix(boxes, aspect=aspect):
        scores.append(np.sum(2 * wall[polygon_mask(move_points(mean_shape, matrix), wall.shape)] - 1))
    return boxes[np.argmax(scores)]
