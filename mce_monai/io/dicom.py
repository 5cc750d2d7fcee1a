"""Ultrasound DICOM: the displayed picture, its region calibration (PS3.3 C.8.5.5) and its timing (C.7.6.5)."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pydicom
from PIL import Image
from pydicom import uid
from pydicom.encaps import generate_frames, parse_basic_offsets, parse_fragments
from pydicom.pixels import apply_color_lut, convert_color_space, iter_pixels, pixel_array
from pydicom.tag import Tag
from scipy.interpolate import make_interp_spline

from mce_monai.errors import InputError
from mce_monai.imaging.tints import find_tint, palette_levels
from mce_monai.io.clip import Clip, check_clip_size, sample_step, stack_frames
from mce_monai.io.dicom_header import holds_volumes, read_dataset
from mce_monai.io.pictures import read_video

NO_PANES = "the file names no panes to choose from; crop it to the one that you want"
_PLAIN_JPEG = ("YBR_FULL", "YBR_FULL_422", "MONOCHROME2")  # these mean in DICOM what they mean in any JPEG file
_FORMAT_2D = 1
_MOST_MISSING_FRAMES = 2
_DATA_TISSUE, _DATA_COLOUR_FLOW = 1, 2
_UNIT_CM = 3
_YBR_NOISE, _LEAST_BLACK = 10, 0.08
_EDGE_TOLERANCE = 2  # scanners disagree on whether a region's last pixel counts


def read_dicom(path: Path, pane: int | None = None, tint: str | None = None, most_frames: int | None = None) -> Clip:
    """Read a frame or cine. Everything outside its tissue region is blanked; `pane` picks one of several, from 1.

    `tint` names the colour map of a colour picture, which is otherwise recognised. With `most_frames`, only so
    many are decoded.
    """
    header = read_dataset(path, stop_before_pixels=True)
    if "Rows" not in header:
        raise InputError("the DICOM file holds no picture")
    if holds_volumes(header):
        raise InputError("this is a 3D echo volume; give it to segment3d")
    count, height, width = int(header.get("NumberOfFrames") or 1), header.Rows, header.Columns
    check_clip_size(count, height, width)
    region = _tissue_region(header, pane)
    clip, held = _decode(path, header, region, count, tint, most_frames)
    if held != count:
        clip.notes.append(f"the file holds {held} frames, although its header says {count}")
    times_s = _frame_times(header, max(count, held), clip.notes)
    clip.times_s = None if times_s is None else times_s[:held]
    if clip.times_s is not None and header.get("RWaveTimeVector") is not None:
        clip.r_waves_s = np.sort(np.atleast_1d(np.array(header.RWaveTimeVector, dtype=float))) / 1000
    if ratio := header.get("PixelAspectRatio"):
        if min(ratio) > 0:
            clip.aspect = float(ratio[0]) / float(ratio[1])
        else:
            clip.notes.append("the header's pixel aspect ratio is zero, and was passed over")

    if region is None:
        if spacing := header.get("PixelSpacing"):  # between rows, then between columns
            clip.spacing_mm = (float(spacing[1]), float(spacing[0]))
        return clip
    x0, y0, x1, y1 = _bounds(region)
    if x1 >= width + _EDGE_TOLERANCE or y1 >= height + _EDGE_TOLERANCE or x0 >= x1 or y0 >= y1:
        if pane is not None:
            raise InputError("the panes that the header names do not fit the picture, which was probably rescaled")
        clip.lacks_spacing(
            f"the tissue region ({x0}, {y0}) to ({x1}, {y1}) does not fit the "
            f"{width} x {height} picture, which was probably rescaled"
        )
        return clip
    clip.frames[:, :y0] = clip.frames[:, y1 + 1 :] = clip.frames[:, :, :x0] = clip.frames[:, :, x1 + 1 :] = 0
    if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _UNIT_CM:
        clip.spacing_mm = (10 * abs(region.get("PhysicalDeltaX") or 0), 10 * abs(region.get("PhysicalDeltaY") or 0))
    return clip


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


def _decode(
    path: Path,
    header: pydicom.Dataset,
    region: pydicom.Dataset | None,
    count: int,
    tint: str | None,
    most_frames: int | None,
) -> tuple[Clip, int]:
    """The clip, and the number of frames that the file really holds."""
    syntax = header.file_meta.TransferSyntaxUID
    if syntax in uid.MPEGTransferSyntaxes:
        stream = io.BytesIO(b"".join(generate_frames(read_dataset(path).PixelData, number_of_frames=1)))
        clip = read_video(stream, tint)
        if (
            clip.frames.shape[1:] != (header.Rows, header.Columns)
            or abs(len(clip.frames) - count) > _MOST_MISSING_FRAMES
        ):
            raise InputError("the video in the file has another size or length than its header says")
        return clip, len(clip.frames)
    # pydicom would prefer another plug-in for plain JPEG too, although Pillow is several times faster.
    source: dict[str, Any] = {"src": path, "decoding_plugin": "pillow" if syntax == uid.JPEGBaseline8Bit else ""}
    if syntax.is_deflated or header.preamble is None:  # neither can be read a frame at a time
        source["src"] = read_dataset(path)
    if syntax.is_compressed and 0 < count - (fragments := _fragment_count(path)) <= min(
        _MOST_MISSING_FRAMES, count / 10
    ):
        source["number_of_frames"] = count = fragments
    name, to_grey = _grey_conversion(partial(pixel_array, **source, index=count - 1), header, region, tint)
    is_grey = header.PhotometricInterpretation.startswith("MONOCHROME")
    white = 2 ** (header.BitsStored - header.PixelRepresentation) - 1 if is_grey else None
    wanted = range(0, count, sample_step(count, most_frames))
    if syntax == uid.JPEGBaseline8Bit and header.PhotometricInterpretation in _PLAIN_JPEG:
        with _pixel_data(path) as file:
            jpegs = islice(generate_frames(file, number_of_frames=count), 0, count, wanted.step)
            frames = stack_frames(jpegs, len(wanted), lambda jpeg: to_grey(_decoded_jpeg(jpeg, header)))
    else:
        frames = stack_frames(iter_pixels(**source, indices=wanted if wanted.step > 1 else None), len(wanted), to_grey)
    return Clip(frames, tint=name, white=white, count=count if wanted.step > 1 else None), count


def _decoded_jpeg(jpeg: bytes, header: pydicom.Dataset) -> np.ndarray:
    """pydicom decodes one frame at a time, and takes longer over YBR than Pillow takes over all of this."""
    with Image.open(io.BytesIO(jpeg), formats=["JPEG"]) as picture:
        if (*picture.size, len(picture.getbands())) != (header.Columns, header.Rows, header.SamplesPerPixel):
            raise InputError("a frame has another size than the file's header says")
        return np.asarray(picture)


@contextmanager
def _pixel_data(path: Path) -> Iterator[BinaryIO]:
    """The file, from the start of its compressed frames."""
    with path.open("rb") as file:
        pydicom.dcmread(file, stop_before_pixels=True, force=True)
        file.seek(12, io.SEEK_CUR)  # the tag, the type and the length of the pixel data
        yield file


def _fragment_count(path: Path) -> int:
    """A compressed frame takes at least one fragment, so a header that counts more frames than that is wrong."""
    with _pixel_data(path) as file:
        parse_basic_offsets(file)
        return parse_fragments(file)[0]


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
    if pane is not None and not panes:
        raise InputError(NO_PANES)
    if len(panes) <= 1 and pane in (None, 1):
        return tissue[panes[0]] if panes else None
    if pane is None or not 1 <= pane <= len(panes):
        listed = "; ".join(f"{n}: x {x0}-{x1}, y {y0}-{y1}" for n, (x0, y0, x1, y1) in enumerate(panes, start=1))
        raise InputError(f"the picture has {len(panes)} tissue panes ({listed}); choose one with the option pane")
    return tissue[panes[pane - 1]]


def _frame_times(header: pydicom.Dataset, count: int, notes: list[str]) -> np.ndarray | None:
    """Acquisition times. The display frame rate and the cine rate are playback speeds, so they are not used."""
    if count == 1:
        return None
    interval, steps = (
        float(header.get("FrameTime") or 0),
        np.array(header.get("FrameTimeVector") or [], float, ndmin=1)[1:],
    )
    if interval > 0 and (len(steps) == 0 or header.get("FrameIncrementPointer") == Tag("FrameTime")):
        return np.arange(count) * interval / 1000
    # A vector that does not fit still says that the frames are unevenly spaced.
    if len(steps) != count - 1 or steps.min() < 0 or np.mean(steps == 0) > 0.2:
        return None
    times, is_new = np.cumsum([0, *steps]) / 1000, np.append(True, steps > 0)
    if is_new.all():
        return times
    notes.append(f"{np.sum(~is_new)} frames have no time of their own, and were placed between their neighbours")
    return make_interp_spline(np.flatnonzero(is_new), times[is_new], k=1)(np.arange(count))
