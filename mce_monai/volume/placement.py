"""Placing a label map on its image, by where each of them lies in the world.

Many echo files state no place: DICOM cines and pictures have none, and converters write a plain diagonal affine with
either sign. Such an affine is called blank here, and says only how large a pixel is.
"""

import numpy as np
from scipy import ndimage

from mce_monai.errors import InputError
from mce_monai.volume.grid import Grid, Volume

_HALF_TURN = np.diag([-1.0, -1.0, 1.0, 1.0])  # between the two usual blank affines, ITK's and NIfTI's


def place_label(
    label: Volume, grid: Grid, *, label_in_mm: bool = True, grid_in_mm: bool = True, has_frames: bool = False
) -> np.ndarray:
    """Give a label map's values on an image's grid.

    A label map that covers the image's own voxels is only reordered, whatever its axis order and direction. One that
    was cropped or resampled is placed by its affine, without interpolation.

    Args:
        label: (C, X, Y, Z) values with a 4 x 4 affine. In a clip Z counts frames, and a picture has Z = 1.
        grid: the image's 4 x 4 affine and (X, Y, Z) shape.
        label_in_mm, grid_in_mm: whether each affine is in millimetres. A label map is resampled only if both are,
            though a cropped one may count in a clip's pixels.
        has_frames: whether Z counts frames, which are never resampled.

    Raises:
        InputError: if the label map does not lie on the image.
    """
    same_shape = label.grid.shape == grid.shape
    if same_shape and not label_in_mm and _is_blank(label.affine):
        return label.values
    places = [grid, Grid(_HALF_TURN @ grid.affine, grid.shape)] if _is_blank(grid.affine) else [grid]
    for place in places:
        if (reordered := _reordered(label, place)) is not None:
            return reordered
    same_directions = np.allclose(_directions(label.affine), _directions(grid.affine), atol=1e-3)
    if same_shape and (_is_blank(label.affine) or (_is_blank(grid.affine) and same_directions)):
        return label.values  # one of the two lost its origin on the way
    if has_frames and not label_in_mm:  # a viewer that could not read the pixel size has counted in pixels
        places = [
            Grid(own.affine @ np.diag([*1 / own.spacing[:2], 1, 1]), own.shape)
            for own in places
            if _is_blank(own.affine)
        ]
    for place in (
        places if (label_in_mm and grid_in_mm) or (has_frames and not (label_in_mm or _is_blank(label.affine))) else ()
    ):
        if (not has_frames or _names_its_frames(label, place)) and (resampled := _resampled(label, place)) is not None:
            return resampled
    raise InputError(
        f"the label map, of shape {label.grid.shape}, does not lie on its image, of shape {grid.shape}: "
        "they differ in size, origin or direction"
    )


def _directions(affine: np.ndarray) -> np.ndarray:
    return affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)


def _is_blank(affine: np.ndarray) -> bool:
    return np.allclose(np.abs(_directions(affine)), np.eye(3), atol=1e-3) and np.allclose(affine[:3, 3], 0)


def _label_to_grid(label: Volume, grid: Grid) -> np.ndarray:
    """The 4 x 4 matrix between their voxel indices."""
    matrix = np.linalg.solve(grid.affine, label.affine)
    if grid.shape[2] == 1:  # a picture has no thickness, so the height at which a file puts it does not count
        matrix[2, 3] = 0
    return matrix


def _reordered(label: Volume, grid: Grid) -> np.ndarray | None:
    """The values with their axes swapped and reversed, if that gives the grid's shape and first voxel."""
    matrix = _label_to_grid(label, grid)
    steps = matrix[:3, :3]
    sources = np.abs(steps).argmax(axis=1)
    if np.count_nonzero(np.abs(steps) > 1e-3 * np.abs(steps).max(axis=0)) != 3:
        return None
    if tuple(label.grid.shape[axis] for axis in sources) != grid.shape:
        return None
    reversed_axes = np.flatnonzero(steps[np.arange(3), sources] < 0)
    first_voxel = np.array([0, 0, 0, 1])
    first_voxel[sources[reversed_axes]] = np.array(grid.shape)[reversed_axes] - 1
    if np.abs((matrix @ first_voxel)[:3]).max() > 0.1:
        return None
    return np.flip(label.values.transpose(0, *(sources + 1)), tuple(reversed_axes + 1))


def _names_its_frames(label: Volume, grid: Grid) -> bool:
    """Whether each frame is one of the clip's. A part at the clip's very corner may have lost its place."""
    matrix = _label_to_grid(label, grid)
    to_frame, is_cropped = matrix[2], matrix[:2, 3].min() > 0.5
    axis = np.abs(to_frame[:3]).argmax()
    count, clip_count = label.grid.shape[axis], grid.shape[2]
    if clip_count == 1:
        return count == 1
    return bool(
        np.isclose(abs(to_frame[axis]), 1, atol=1e-3) and (count == clip_count or to_frame[3] > 0.5 or is_cropped)
    )


def _resampled(label: Volume, grid: Grid) -> np.ndarray | None:
    """The values at the grid's voxels, if all that is labelled lies within the grid."""
    matrix = _label_to_grid(label, grid)
    for extent in ndimage.find_objects(label.values.any(axis=0).view(np.uint8)):
        ends = [(axis.start, axis.stop - 1) for axis in extent]
        corners = np.stack(np.meshgrid(*ends, [1], indexing="ij")).reshape(4, -1)
        placed = (matrix @ corners)[:3].T
        if (placed < -1).any() or (placed > grid.shape).any():
            return None
    to_label = np.linalg.inv(matrix)
    options = {"output_shape": grid.shape, "order": 0, "mode": "grid-constant"}
    return np.stack([ndimage.affine_transform(channel, to_label, **options) for channel in label.values])
