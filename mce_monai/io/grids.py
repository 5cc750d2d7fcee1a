"""NIfTI, MetaImage and NRRD files: an array on a grid, of any number of dimensions."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from mce_monai.errors import InputError

NIFTI_SUFFIXES = (".nii", ".nii.gz")
GRID_SUFFIXES = (*NIFTI_SUFFIXES, ".mhd", ".mha", ".nrrd", ".nhdr")

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])  # ITK, and so MetaImage and NRRD, count in LPS

_MM_PER_UNIT = {"mm": 1.0, "meter": 1000.0, "micron": 0.001}
_SECONDS_PER_UNIT = {"sec": 1.0, "msec": 0.001}
SMALLEST_SPACING_MM = 0.01


@dataclass
class GridFile:
    """An array with axes (x, y[, z[, t]]) and its RAS affine, both as stored."""

    values: np.ndarray
    affine: np.ndarray
    declared_mm_per_unit: float | None = None
    times_s: np.ndarray | None = None
    """When each step of the fourth axis was taken, if the file states that with its unit."""
    is_colour: bool = False
    """Whether the values have a further, last axis of red, green and blue."""
    segments: dict[str, tuple[int, int]] = field(default_factory=dict)
    """In a segmentation from 3D Slicer, each segment's layer along the fourth axis and its value there, by name."""

    @property
    def affine_mm(self) -> np.ndarray:
        """The affine, converted to millimetres."""
        return np.diag([self.mm_per_unit] * 3 + [1.0]) @ self.affine

    @property
    def spacing(self) -> np.ndarray:
        """The size of a voxel along each axis, in the file's own unit."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def mm_per_unit(self) -> float:
        """No echo has pixels under 10 micrometres, so such a spacing is in metres whatever the header says."""
        declared = self.declared_mm_per_unit or 1.0
        return 1000.0 if self.spacing[:2].max() * declared < SMALLEST_SPACING_MM else declared


def read_grid(path: Path, check_shape: Callable[[tuple[int, ...]], None]) -> GridFile:
    """Read a file. `check_shape` sees the header's shape first, and may refuse it."""
    grid = (_read_nifti if path.name.lower().endswith(NIFTI_SUFFIXES) else _read_itk)(path, check_shape)
    if not (np.isfinite(grid.affine).all() and np.cross(grid.affine[:3, 0], grid.affine[:3, 1]).any()):
        raise InputError("the header's spacing or orientation is not usable")
    return grid


def _read_nifti(path: Path, check_shape: Callable[[tuple[int, ...]], None]) -> GridFile:
    image = nib.load(path, mmap=False)
    assert isinstance(image, nib.Nifti1Image)
    check_shape(image.shape)
    space_unit, time_unit = image.header.get_xyzt_units()
    grid = GridFile(np.asanyarray(image.dataobj), image.affine, _MM_PER_UNIT.get(space_unit))
    step = float(image.header["pixdim"][4])
    if image.ndim == 4 and time_unit in _SECONDS_PER_UNIT and step > 0 and step != 1:  # 1 is what writers leave there
        grid.times_s = np.arange(image.shape[3]) * step * _SECONDS_PER_UNIT[time_unit]
    if grid.values.dtype.names:
        grid.values, grid.is_colour = structured_to_unstructured(grid.values)[..., :3], True
    return grid


def stored_affine(path: Path) -> np.ndarray:
    """Give the RAS affine of a MetaImage or NRRD file, in the file's own unit, from its header alone."""
    return _itk_affine(_itk_reader(path))


def _read_itk(path: Path, check_shape: Callable[[tuple[int, ...]], None]) -> GridFile:
    import SimpleITK as sitk

    try:
        reader = _itk_reader(path)
        header, size, count = _nrrd_header(path), reader.GetSize(), reader.GetNumberOfComponents()
        is_colour = count in (3, 4) and "list" not in header.get("kinds", ()) and "time" not in header.get("kinds", ())
        check_shape(size if count == 1 or is_colour else (*size, *[1] * (3 - len(size)), count))
        image = reader.Execute()
    except RuntimeError as error:
        raise InputError("the header is damaged, or the data file that it names is missing or cut short") from error
    values = sitk.GetArrayFromImage(image)
    values = values.T if count == 1 else np.moveaxis(values.T, 0, -1)
    if is_colour:
        return GridFile(values[..., :3], _itk_affine(reader), is_colour=True)
    values = values[:, :, None] if count > 1 and len(size) == 2 else values
    return GridFile(values, _itk_affine(reader), times_s=_sequence_times(header), segments=_segments(header))


def _nrrd_header(path: Path) -> dict[str, Any]:
    """ITK does not pass on what an axis stands for, nor its unit."""
    import nrrd

    return nrrd.read_header(str(path)) if path.suffix.lower() in (".nrrd", ".nhdr") else {}


def _sequence_times(header: dict[str, Any]) -> np.ndarray | None:
    """The index of a 3D Slicer sequence, if that is in seconds or milliseconds."""
    for axis, unit in enumerate(header.get("units", ())):
        with suppress(KeyError, ValueError):
            times = np.array(header[f"axis {axis} index values"].split(), float) * {"s": 1.0, "ms": 0.001}[unit]
            if len(times) == header["sizes"][axis] and (np.diff(times) > 0).all():
                return times - times[0]
    return None


def _segments(header: dict[str, Any]) -> dict[str, tuple[int, int]]:
    """Before layers were shared, each segment had its own, with the value 1."""
    numbers = [int(match[1]) for key in header if (match := re.fullmatch(r"Segment(\d+)_Name", key))]
    return {
        header[f"Segment{n}_Name"]: (
            int(header.get(f"Segment{n}_Layer", n)),
            int(header.get(f"Segment{n}_LabelValue", 1)),
        )
        for n in numbers
    }


def _itk_reader(path: Path) -> Any:
    import SimpleITK as sitk  # a large library that most runs do not need

    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def _itk_affine(reader: Any) -> np.ndarray:
    stored, spatial = reader.GetDimension(), min(reader.GetDimension(), 3)
    axes = np.reshape(reader.GetDirection(), (stored, stored)) * reader.GetSpacing()
    affine = np.eye(4)
    affine[:spatial, :spatial], affine[:spatial, 3] = axes[:spatial, :spatial], reader.GetOrigin()[:spatial]
    return LPS_TO_RAS @ affine
