"""The two kinds of 3D echo in DICOM whose voxels are public: QLAB's Cartesian export, and Enhanced US Volume."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pydicom

from mce_monai.errors import InputError
from mce_monai.io.dicom_header import QLAB_DEPTH, QLAB_STEP_CM, holds_volumes, read_dataset
from mce_monai.io.grids import LPS_TO_RAS, GridFile


def read_dicom_volumes(path: Path, check_shape: Callable[[tuple[int, ...]], None]) -> GridFile:
    """Read (X, Y, Z, T) values. `check_shape` sees the header's shape first, and may refuse it."""
    header = read_dataset(path, stop_before_pixels=True)
    if not holds_volumes(header):
        raise InputError(
            "this DICOM holds 2D frames, or 3D echo in its vendor's private format; export a Cartesian volume"
        )
    return (_qlab if QLAB_DEPTH in header else _enhanced)(path, header, check_shape)


def _qlab(path: Path, header: pydicom.Dataset, check_shape: Callable[[tuple[int, ...]], None]) -> GridFile:
    """Its frames are whole volumes, of plain 8-bit voxels with x fastest, and its steps are in centimetres."""

    def private(tag: int, stored_as: str) -> Any:
        value = header[tag].value  # without explicit types, pydicom leaves a private value as bytes
        return np.frombuffer(value, stored_as)[0] if isinstance(value, bytes) else value

    shape = (header.Columns, header.Rows, int(private(QLAB_DEPTH, "<u4")), int(header.get("NumberOfFrames") or 1))
    check_shape(shape)
    voxels = np.frombuffer(read_dataset(path).PixelData, np.uint8)
    if not 0 <= len(voxels) - np.prod(shape) <= 1:
        raise InputError(f"the file holds {len(voxels):,} bytes, which are no plain voxels of the shape {shape}")
    spacing_mm = 10 * np.array([header.PhysicalDeltaX, header.PhysicalDeltaY, private(QLAB_STEP_CM, "<f8")], float)
    interval_s = float(header.get("FrameTime") or 0) / 1000
    values = voxels[: np.prod(shape)].reshape(shape, order="F").copy(order="F")
    return GridFile(
        values,
        LPS_TO_RAS @ np.diag([*spacing_mm, 1]),
        1.0,
        np.arange(shape[3]) * interval_s if interval_s > 0 else None,
    )


def _enhanced(path: Path, header: pydicom.Dataset, check_shape: Callable[[tuple[int, ...]], None]) -> GridFile:
    """Its frames are slices, in any order, each with its place in the volume, its time and its kind of data."""
    check_shape((header.Columns, header.Rows, int(header.NumberOfFrames)))
    shared, frames = (header.get("SharedFunctionalGroupsSequence") or [{}])[0], header.PerFrameFunctionalGroupsSequence

    def of_frames(group: str, keyword: str) -> list[Any]:
        return [(frame.get(group) or shared.get(group) or [{}])[0].get(keyword) for frame in frames]

    tissue = np.flatnonzero(
        [kind in (None, "TISSUE_INTENSITY") for kind in of_frames("ImageDataTypeSequence", "DataType")]
    )
    places, spacings = (
        of_frames("PlanePositionVolumeSequence", "ImagePositionVolume"),
        of_frames("PixelMeasuresSequence", "PixelSpacing"),
    )
    if not len(tissue) or None in places or spacings[0] is None:
        raise InputError("the file does not say where its slices of tissue lie")
    offsets = of_frames("TemporalPositionSequence", "TemporalPositionTimeOffset")
    moments = (
        [index or 1 for index in of_frames("FrameContentSequence", "TemporalPositionIndex")]
        if None in offsets
        else offsets
    )
    times, time_numbers = np.unique(np.array(moments, float)[tissue], return_inverse=True)
    depths, depth_numbers = np.unique(np.array(places, float)[tissue, 2].round(4), return_inverse=True)
    order, steps = depth_numbers + len(depths) * time_numbers, np.diff(depths)
    if len(steps) < 1 or np.ptp(steps) > 0.02 * steps.mean() or sorted(order) != list(range(len(depths) * len(times))):
        raise InputError("the file's slices are not evenly spaced, or some are missing")
    values = (
        read_dataset(path).pixel_array[tissue[np.argsort(order)]].reshape(len(times), len(depths), header.Rows, -1).T
    )
    affine = np.diag([float(spacings[0][1]), float(spacings[0][0]), steps.mean(), 1])
    affine[:3, 3] = places[tissue[order.argmin()]]
    return GridFile(values, LPS_TO_RAS @ affine, 1.0, None if None in offsets else times - times[0])
