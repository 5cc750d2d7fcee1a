"""Reading 3D and 4D files."""

import math
from pathlib import Path

import numpy as np

from mce_monai.errors import InputError
from mce_monai.io.dicom_header import is_dicom
from mce_monai.io.dicom_volumes import read_dicom_volumes
from mce_monai.io.grids import GRID_SUFFIXES, GridFile, read_grid
from mce_monai.io.reader import reading

MAX_FRAME_VOXELS = 300_000_000
MAX_VOXELS = 2_000_000_000
MAX_EXTENT_MM = 2000


def read_volume(path: Path, spacing_mm: np.ndarray | None = None) -> GridFile:
    """Read a file's (X, Y, Z, T) values, with T = 1 for a single volume, and its affine as it is stored.

    With `spacing_mm`, the voxels get that size instead.
    """
    with reading(path):
        if path.name.lower().endswith(GRID_SUFFIXES):
            grid = read_grid(path, _check_shape)
        elif is_dicom(path):
            grid = read_dicom_volumes(path, _check_shape)
        else:
            raise InputError("not a NIfTI, MetaImage, NRRD or DICOM file")
    if grid.is_colour:
        raise InputError("the volume is in colour; export grey levels")
    if spacing_mm is not None and grid.spacing.all():
        grid.affine, grid.declared_mm_per_unit = grid.affine_mm, 1.0
        grid.affine[:3, :3] *= spacing_mm / grid.spacing
    return _checked(grid)


def volume_from_array(array: np.ndarray, spacing_mm: np.ndarray) -> GridFile:
    """Take (X, Y, Z) or (X, Y, Z, T) values, whose axes run along the world's, as `read_volume` takes a file."""
    if array.dtype.kind not in "uif":
        raise InputError(f"expected an array of numbers, not of {array.dtype}")
    _check_shape(array.shape)
    return _checked(GridFile(array.copy(), np.diag([*spacing_mm, 1.0]), declared_mm_per_unit=1.0))


def _checked(grid: GridFile) -> GridFile:
    grid.values = grid.values.reshape(*grid.values.shape[:3], -1, order="A") if grid.values.ndim != 4 else grid.values
    if abs(np.linalg.det(grid.affine[:3, :3])) <= 1e-3 * grid.spacing.prod():
        raise InputError("the header's spacing or orientation is not usable")
    if (extent := np.max(grid.values.shape[:3] * grid.spacing) * grid.mm_per_unit) > MAX_EXTENT_MM:
        raise InputError(
            f"the volume would be {extent:.0f} mm across, past the limit of {MAX_EXTENT_MM}; check its spacing"
        )
    return grid


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) < 3 or min(shape[:3]) < 2 or sum(size > 1 for size in shape[3:]) > 1:
        raise InputError(f"an array of shape {tuple(shape)} is not a 3D volume or a sequence of them")
    if math.prod(shape[:3]) > MAX_FRAME_VOXELS or math.prod(shape) > MAX_VOXELS:
        raise InputError(
            f"shape {tuple(shape)} is past the limits ({MAX_FRAME_VOXELS:,} voxels a frame, {MAX_VOXELS:,} in all)"
        )
