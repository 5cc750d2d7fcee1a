"""Read any supported 2D echo file into a `Clip`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from pydicom.misc import is_dicom

from mce_monai.errors import InputError, one_line
from mce_monai.imaging.intensity import grey_scale, to_grey_levels
from mce_monai.io.clip import MIN_SIDE, Clip, check_clip_size
from mce_monai.io.dicom import read_dicom
from mce_monai.io.grids import GRID_SUFFIXES, read_grid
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
from mce_monai.shape.atrium import ATRIUM
from mce_monai.shape.landmarks import CAVITY, WALL


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a decoding library raises about `path` into an `InputError`."""
    if not path.is_file():
        raise InputError("the folder holds no echo files" if path.is_dir() else "no such file")
    if path.stat().st_size == 0:
        raise InputError("the file is empty")
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = one_line(error).replace(str(path.absolute().parent / "_")[:-1], "")
        raise InputError(f"the file cannot be decoded ({cause})") from error


def read_clip(
    source: str | Path | np.ndarray, *, pane: int | None = None, tint: str | None = None, precise: bool = False
) -> Clip:
    """Read 2D echo as 8-bit grey frames.

    Args:
        source: a DICOM, NIfTI, MetaImage, NRRD, video or picture file, a folder of numbered pictures, or an array as
            pydicom gives it, which is copied.
        pane: which tissue pane of a DICOM with several to keep, from 1 at the left.
        tint: the Matplotlib map that a colour picture was drawn with. By default it is recognised.
        precise: give frames of more than 8 bits as float32 from 0 to 255, with their fractions.

    Raises:
        InputError: with the cause, for anything that cannot be read.
    """
    source = Path(source) if isinstance(source, str) else source
    clip = _read(source, pane, tint, indexed=False) if isinstance(source, Path) else clip_from_array(source, tint)
    scale = grey_scale(clip.frames, clip.white)
    clip.is_stretched = scale.is_guessed
    clip.frames = np.ascontiguousarray(to_grey_levels(clip.frames, scale, rounded=not precise))
    if clip.spacing_mm is None and not any(note.startswith("calibration") for note in clip.notes):
        clip.notes.append(
            f"calibration unknown: the {'file' if isinstance(source, Path) else 'array'} gives no pixel size"
        )
    return clip


def read_label_map(
    path: Path, *, cavity: int | str = CAVITY, wall: int | str = WALL, atrium: int | None = None
) -> Clip:
    """Read a label map, with the file's `cavity` and `wall` values as 1 and 2, and all else 0. A 0/255 mask is a wall.

    The value `atrium`, if it is given, becomes 3. For Labelme's JSON, `cavity` and `wall` name polygons.
    """
    if path.suffix.lower() == ".json":
        with reading(path):
            return read_labelme(path, cavity=cavity, wall=wall)
    if isinstance(cavity, str) or isinstance(wall, str):
        raise InputError("the labels of a label map are numbers, not names")
    clip = _read(path, None, None, indexed=True)
    stored = clip.frames
    if not (stored == wall).any():
        wall = 255
    clip.frames = np.ascontiguousarray((stored == cavity) * np.uint8(CAVITY) + (stored == wall) * np.uint8(WALL))
    if atrium is not None:
        clip.frames[stored == atrium] = ATRIUM
    return clip


def _read(path: Path, pane: int | None, tint: str | None, *, indexed: bool) -> Clip:
    frames = numbered_frames(path.iterdir()) if path.is_dir() else {}
    with reading(next(iter(frames.values()), path)):
        if frames:
            clip = read_frames(frames, tint)
        elif path.name.lower().endswith(VIDEO_SUFFIXES):
            with path.open("rb") as file:
                clip = read_video(file, tint)
        elif path.name.lower().endswith(GRID_SUFFIXES):
            clip = _read_grid_clip(path, _check_label_shape if indexed else _check_grid_shape)
        elif path.name.lower().endswith(PICTURE_SUFFIXES):
            clip = read_picture(path, tint, indexed=indexed)
        elif is_dicom(path):
            clip = read_dicom(path, pane, tint)
        else:
            raise InputError("not a DICOM, NIfTI, MetaImage, NRRD, AVI, MP4, PNG, JPEG or BMP file")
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


def _read_grid_clip(path: Path, check_shape: Callable[[tuple[int, ...]], None]) -> Clip:
    grid = read_grid(path, check_shape)
    frames = grid.values.T.reshape(-1, *grid.values.shape[1::-1])
    width, height = (float(f"{size:.6g}") for size in grid.spacing[:2] * grid.mm_per_unit)
    clip = Clip(frames, (width, height), affine=grid.affine_mm)
    if grid.interval_s is not None and grid.values.shape[3] > 1:
        clip.times_s = np.arange(len(frames)) * grid.interval_s
    return clip
