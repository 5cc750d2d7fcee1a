"""Ultrasound DICOM: the displayed picture, its region calibration (PS3.3 C.8.5.5) and its timing (C.7.6.5)."""

import io
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import generate_frames
from pydicom.pixels import apply_color_lut, convert_color_space, get_decoder, iter_pixels, pixel_array

from mce_monai.errors import InputError
from mce_monai.imaging.tints import find_tint, palette_levels
from mce_monai.io.clip import Clip, check_clip_size, stack_frames
from mce_monai.io.pictures import read_video

_FORMAT_2D = 1
_DATA_TISSUE, _DATA_COLOUR_FLOW = 1, 2
_UNIT_CM = 3
_YBR_NOISE, _LEAST_BLACK = 10, 0.08
_EDGE_TOLERANCE = 2  # scanners disagree on whether a region's last pixel counts


def read_dicom(path: Path, pane: int | None = None, tint: str | None = None) -> Clip:
    """Read a frame or cine. Everything outside its tissue region is blanked; `pane` picks one of several, from 1.

    `tint` names the colour map of a colour picture, which is otherwise recognised.
    """
    header = pydicom.dcmread(path, stop_before_pixels=True)
    if "Rows" not in header:
        raise InputError("the DICOM file holds no picture")
    count, height, width = int(header.get("NumberOfFrames") or 1), header.Rows, header.Columns
    check_clip_size(count, height, width)
    region = _tissue_region(header, pane)
    clip = _decode(path, header, region, count, tint)
    clip.times_s = _frame_times(header, count)
    if clip.times_s is not None and header.get("RWaveTimeVector") is not None:
        clip.r_waves_s = np.sort(np.atleast_1d(np.array(header.RWaveTimeVector, dtype=float))) / 1000
    if ratio := header.get("PixelAspectRatio"):
        clip.aspect = float(ratio[0]) / float(ratio[1])

    if region is None:
        if spacing := header.get("PixelSpacing"):  # between rows, then between columns
            clip.spacing_mm = (float(spacing[1]), float(spacing[0]))
        return clip
    x0, y0, x1, y1 = _bounds(region)
    if x1 >= width + _EDGE_TOLERANCE or y1 >= height + _EDGE_TOLERANCE or x0 >= x1 or y0 >= y1:
        clip.notes.append(
            f"calibration unknown: the tissue region ({x0}, {y0}) to ({x1}, {y1}) does not fit the "
            f"{width} x {height} picture, which was probably rescaled"
        )
        return clip
    clip.frames[:, :y0] = clip.frames[:, y1 + 1 :] = clip.frames[:, :, :x0] = clip.frames[:, :, x1 + 1 :] = 0
    if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _UNIT_CM:
        clip.spacing_mm = (10 * abs(region.get("PhysicalDeltaX") or 0), 10 * abs(region.get("PhysicalDeltaY") or 0))
    return clip


def patient_key(path: Path) -> str | None:
    """Give what tells a DICOM file's patient from others, if it names one. It must never be written anywhere."""
    with suppress(Exception):
        header = pydicom.dcmread(path, specific_tags=["PatientID", "PatientName"])
        return str(header.get("PatientID") or header.get("PatientName") or "").strip().casefold() or None
    return None


def _grey_conversion(
    last_frame: Callable[[], np.ndarray], header: pydicom.Dataset, region: pydicom.Dataset | None, tint: str | None
) -> tuple[str, Callable[[np.ndarray], np.ndarray]]:
    """The tint's name, and how a decoded frame becomes grey. pydicom has already turned YBR into RGB."""
    if header.PhotometricInterpretation == "MONOCHROME2":
        return "none", lambda frame: frame
    if header.PhotometricInterpretation == "MONOCHROME1":
        return "none", lambda frame: 2 ** (header.BitsStored - header.PixelRepresentation) - 1 - frame
    sample = last_frame()
    if region is not None:
        x0, y0, x1, y1 = _bounds(region)
        sample = sample[y0:y1, x0:x1]
    if header.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(np.arange(2**header.BitsStored, dtype=np.uint16), header)[:, :3]
        name, levels = palette_levels((colours >> 8 if colours.max() > 255 else colours).astype(np.uint8), sample)
        return name, levels.take

    def eight_bit(frame: np.ndarray) -> np.ndarray:
        return frame if frame.dtype == np.uint8 else (frame >> max(header.BitsStored - 8, 0)).astype(np.uint8)

    # Black in YBR is (0, 128, 128). Some exports keep those numbers and call them RGB.
    if np.mean(np.abs(eight_bit(sample) - np.array([0, 128, 128])).max(axis=2) < _YBR_NOISE) > _LEAST_BLACK:
        found = find_tint(convert_color_space(eight_bit(sample), "YBR_FULL", "RGB"), tint)
        return found.name, lambda frame: found.grey(convert_color_space(eight_bit(frame), "YBR_FULL", "RGB"))
    found = find_tint(eight_bit(sample), tint)
    return found.name, lambda frame: found.grey(eight_bit(frame))


def _decode(path: Path, header: pydicom.Dataset, region: pydicom.Dataset | None, count: int, tint: str | None) -> Clip:
    syntax = header.file_meta.TransferSyntaxUID
    if syntax in uid.MPEGTransferSyntaxes:
        clip = read_video(
            io.BytesIO(b"".join(generate_frames(pydicom.dcmread(path).PixelData, number_of_frames=1))), tint
        )
        if clip.frames.shape != (count, header.Rows, header.Columns):
            raise InputError("the video in the file has another size or length than its header says")
        return clip
    if syntax.is_compressed and not get_decoder(syntax).is_available:
        raise InputError(f"to decode {syntax.name}, install pylibjpeg-libjpeg, which is under the GPL")
    # pydicom would prefer that plug-in for plain JPEG too, although Pillow is several times faster.
    source: dict[str, Any] = {"src": path, "decoding_plugin": "pillow" if syntax == uid.JPEGBaseline8Bit else ""}
    if syntax.is_deflated:  # which cannot be read a frame at a time
        source["src"] = pydicom.dcmread(path)
    name, to_grey = _grey_conversion(partial(pixel_array, **source, index=count - 1), header, region, tint)
    is_grey = header.PhotometricInterpretation.startswith("MONOCHROME")
    white = 2 ** (header.BitsStored - header.PixelRepresentation) - 1 if is_grey else None
    return Clip(stack_frames(iter_pixels(**source), count, to_grey), tint=name, white=white)


def _bounds(region: pydicom.Dataset) -> tuple[int, int, int, int]:
    return (
        region.RegionLocationMinX0,
        region.RegionLocationMinY0,
        region.RegionLocationMaxX1,
        region.RegionLocationMaxY1,
    )


def _tissue_region(header: pydicom.Dataset, pane: int | None) -> pydicom.Dataset | None:
    regions = [r for r in header.get("SequenceOfUltrasoundRegions") or [] if r.get("RegionSpatialFormat") == _FORMAT_2D]
    if any(region.get("RegionDataType") == _DATA_COLOUR_FLOW for region in regions):
        raise InputError("this is a colour Doppler picture; export the plain 2D view")
    tissue = {_bounds(region): region for region in regions if region.get("RegionDataType") == _DATA_TISSUE}
    panes = sorted(tissue)
    if len(panes) <= 1:
        return tissue[panes[0]] if panes else None
    if pane is None or not 1 <= pane <= len(panes):
        listed = "; ".join(f"{n}: x {x0}-{x1}, y {y0}-{y1}" for n, (x0, y0, x1, y1) in enumerate(panes, start=1))
        raise InputError(f"the picture has {len(panes)} tissue panes ({listed}); choose one with the option pane")
    return tissue[panes[pane - 1]]


def _frame_times(header: pydicom.Dataset, count: int) -> np.ndarray | None:
    """Acquisition times. The display frame rate and the cine rate are playback speeds, so they are not used."""
    if count == 1:
        return None
    vector = np.atleast_1d(np.array(header.get("FrameTimeVector") or [], dtype=float))
    if len(vector) == count and (vector[1:] > 0).all():
        return (np.cumsum(vector) - vector[0]) / 1000
    interval = float(header.get("FrameTime") or 0)
    # A vector that does not fit still says that the frames are unevenly spaced.
    return np.arange(count) * interval / 1000 if interval > 0 and len(vector) == 0 else None
