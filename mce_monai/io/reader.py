"""Read any supported 2D echo file into a `Clip`."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from mce_monai.errors import InputError, one_line
from mce_monai.imaging.intensity import grey_scale, to_grey_levels
from mce_monai.io.clip import MIN_SIDE, Clip, check_clip_size, sample_step
from mce_monai.io.dicom import NO_PANES, read_dicom
from mce_monai.io.dicom_header import is_dicom
from mce_monai.io.grids import GRID_SUFFIXES, read_grid
from mce_monai.io.label_maps import colour_numbers, from_segments, from_values
from mce_monai.io.labelme import read_labelme
from mce_monai.io.pictures import (
    PICTURE_SUFFIXES,
    VIDEO_SUFFIXES,
    clip_from_array,
    numbered_frames,
    read_frames,
    read_picture,
    read_video,
)
from mce_monai.shape.landmarks import CAVITY, WALL


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a decoding library raises about `path` into an `InputError`."""
    if not path.is_file():
        raise InputError(
            "the folder holds no echo files"
            if path.is_dir()
            else "the link leads to no file"
            if path.is_symlink()
            else "no such file"
        )
    if path.stat().st_size == 0:
        raise InputError("the file is empty")
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = one_line(error).replace(str(path.absolute().parent / "_")[:-1], "")
        cause = "it is damaged or cut short" if "<_io." in cause else cause
        raise InputError(f"the file cannot be decoded ({cause})") from error


def read_clip(
    source: str | Path | np.ndarray,
    *,
    pane: int | None = None,
    tint: str | None = None,
    precise: bool = False,
    most_frames: int | None = None,
) -> Clip:
    """Read 2D echo as 8-bit grey frames.

    Args:
        source: a DICOM, NIfTI, MetaImage, NRRD, video or picture file, a folder of numbered pictures, or an array as
            pydicom gives it, which is copied.
        pane: which tissue pane of a DICOM with several to keep, from 1 at the left.
        tint: the Matplotlib map that a colour picture was drawn with. By default it is recognised.
        precise: give frames of more than 8 bits as float32 from 0 to 255, with their fractions.
        most_frames: give only so many frames, evenly spread, which is far quicker for a DICOM.

    Raises:
        InputError: with the cause, for anything that cannot be read.
    """
    source = Path(source) if isinstance(source, str) else source
    if pane is not None and not (
        isinstance(source, Path) and (not source.exists() or (source.is_file() and is_dicom(source)))
    ):
        raise InputError(NO_PANES)
    clip = _read(source, pane, tint, most_frames) if isinstance(source, Path) else clip_from_array(source, tint)
    if (step := sample_step(len(clip.frames), most_frames)) > 1:
        clip.frames, clip.count = clip.frames[::step], len(clip.frames)
    scale = grey_scale(clip.frames, clip.white)
    clip.is_stretched = scale.is_guessed
    clip.frames = np.ascontiguousarray(to_grey_levels(clip.frames, scale, rounded=not precise))
    if clip.spacing_mm is None:
        clip.lacks_spacing(f"the {'file' if isinstance(source, Path) else 'array'} gives no pixel size")
    return clip


def read_label_map(
    path: Path, *, cavity: int | str = CAVITY, wall: int | str = WALL, atrium: int | None = None
) -> Clip:
    """Read a label map, with the file's `cavity` and `wall` values as 1 and 2, and all else 0.

    The value `atrium`, if it is given, becomes 3. For Labelme's JSON and 3D Slicer's segmentations, `cavity` and `wall`
    may be names. Where neither values nor names tell, as in a colour picture, the regions' shapes do.
    """
    if path.suffix.lower() == ".json":
        with reading(path):
            return read_labelme(path, cavity=cavity, wall=wall)
    clip = _read(path, None, None, indexed=True)
    if clip.segments:
        clip.frames, clip.segments = from_segments(clip.segments, cavity, wall), {}
    elif isinstance(cavity, str) or isinstance(wall, str):
        raise InputError("the labels of this label map are numbers, not names")
    else:
        clip.frames = np.ascontiguousarray(from_values(clip.frames, cavity, wall, atrium))
    return clip


def _read(
    path: Path, pane: int | None, tint: str | None, most_frames: int | None = None, *, indexed: bool = False
) -> Clip:
    frames = numbered_frames(path.iterdir()) if path.is_dir() else {}
    with reading(next(iter(frames.values()), path)):
        if frames:
            clip = read_frames(frames, tint, indexed=indexed)
        elif path.name.lower().endswith(VIDEO_SUFFIXES):
            with path.open("rb") as file:
                clip = read_video(file, tint, most_frames)
        elif path.name.lower().endswith(GRID_SUFFIXES):
            clip = _read_grid_clip(path, tint, indexed)
        elif path.name.lower().endswith(PICTURE_SUFFIXES):
            clip = read_picture(path, tint, indexed=indexed)
        elif is_dicom(path):
            clip = read_dicom(path, pane, tint, most_frames)
        else:
            raise InputError("not a DICOM, NIfTI, MetaImage, NRRD, video or picture file")
    # Converters write 1 x 1 when they know nothing.
    if clip.spacing_mm is not None and (min(clip.spacing_mm) <= 0 or np.allclose(clip.spacing_mm, 1)):
        clip.spacing_mm = None
    if clip.spacing_mm is not None:
        clip.aspect = clip.spacing_mm[1] / clip.spacing_mm[0]
    return clip


def _check_grid_shape(shape: tuple[int, ...]) -> None:
    if len(shape) < 2 or sum(size > 1 for size in shape[2:]) > 1:
        raise InputError(f"an array of shape {tuple(shape)} is not a 2D picture or clip")
    check_clip_size(int(np.prod(shape[2:], dtype=object)), shape[1], shape[0])


def _check_label_shape(shape: tuple[int, ...]) -> None:
    """A label map's axes may come in any order, so one that is too short for a side is taken for the frames."""
    _check_grid_shape(tuple(sorted(shape, key=lambda size: size < MIN_SIDE)))


def _read_grid_clip(path: Path, tint: str | None, indexed: bool) -> Clip:
    is_segmentation = path.name.lower().endswith(".seg.nrrd")  # whose fourth axis counts layers
    check = _check_label_shape if indexed else _check_grid_shape
    grid = read_grid(path, lambda shape: check(shape[:3] if is_segmentation and math.prod(shape[3:]) < 100 else shape))
    width, height = (float(f"{size:.6g}") for size in grid.spacing[:2] * grid.mm_per_unit)
    frames = grid.values.T.reshape(*[3] * grid.is_colour, -1, *grid.values.shape[1::-1])
    clip = Clip(frames, (width, height), affine=grid.affine_mm)
    if grid.is_colour and indexed:
        clip.frames = colour_numbers(np.moveaxis(frames, 0, -1))
    elif grid.is_colour:
        clip = replace(
            clip_from_array(np.moveaxis(frames, 0, -1), tint), spacing_mm=clip.spacing_mm, affine=clip.affine
        )
    elif grid.segments and indexed:
        layers = frames.reshape(-1, *(*grid.values.shape, 1)[2::-1])
        clip.segments = {name: layers[layer] == value for name, (layer, value) in grid.segments.items()}
    if grid.times_s is not None and len(grid.times_s) == len(clip.frames) > 1:
        clip.times_s = grid.times_s
    return clip
