"""A 2D echo picture or clip as every reader returns it, and the limits on its size."""

import math
import shutil
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeVar

import numpy as np

from mce_monai.compiled import thread_stream
from mce_monai.errors import InputError
from mce_monai.scans import Calibration, Scan

Item = TypeVar("Item")

MAX_FRAME_PIXELS = 4096 * 4096
MAX_FRAMES = 20_000
MAX_CLIP_PIXELS = 4_000_000_000
MIN_SIDE = 16
_MOST_BYTES_IN_MEMORY = 600_000_000


@dataclass
class Clip:
    """(T, H, W) frames with what the file really says about them. What it does not say is None."""

    frames: np.ndarray
    spacing_mm: tuple[float, float] | None = None
    """Width and height of a pixel."""
    aspect: float = 1.0
    """Height of a pixel over its width, which can be known when its size is not."""
    times_s: np.ndarray | None = None
    affine: np.ndarray | None = None
    """The file's own voxel-to-world matrix, in the RAS convention and in millimetres."""
    tint: str = "none"
    """The name of the `Tint` that was taken out of the frames."""
    notes: list[str] = field(default_factory=list)
    calibration_note: str | None = None
    """The one of the notes that says why the pixel size is unknown."""
    r_waves_s: np.ndarray | None = None
    """When the ECG had its R waves, from the first frame on."""
    frame_numbers: np.ndarray | None = None
    """Each frame's place in an even sequence, where names or time stamps can show that some were left out."""
    white: float | None = None
    """The stored value that stands for white, if the file states it."""
    is_stretched: bool = False
    """Whether the brightest pixel had to be taken for white."""
    count: int | None = None
    """How many frames the file holds, if only a sample was read. Its `times_s` are still those of all."""
    segments: dict[str, np.ndarray] = field(default_factory=dict)
    """In a segmentation that names them, each segment's (T, H, W) mask."""

    def lacks_spacing(self, cause: str) -> None:
        """Note why the pixel size is unknown, unless that has been noted."""
        if self.calibration_note is None:
            self.calibration_note = f"calibration unknown: {cause}"
            self.notes.append(self.calibration_note)

    def set_spacing(self, width_mm: float, height_mm: float) -> None:
        """Take a pixel size that a person has given, in place of the file's."""
        self.spacing_mm, self.aspect = (width_mm, height_mm), height_mm / width_mm
        self.notes = [note for note in self.notes if note != self.calibration_note]

    def as_scan(self) -> Scan:
        """Give the clip as the pipeline's stages take it."""
        calibration = Calibration(self.world_affine(), self.spacing_mm is not None, self.times_s, self.r_waves_s)
        return Scan(self.frames, calibration, tint=self.tint, is_stretched=self.is_stretched, notes=tuple(self.notes))

    def world_affine(self) -> np.ndarray:
        """Give the 4 x 4 affine, whose pixels have `spacing_mm`, or the width 1 where that is unknown.

        A file that states no place lies where ITK, and so 3D Slicer, would put it.
        """
        affine = np.diag([-1.0, -1.0, 1.0, 1.0]) if self.affine is None else self.affine.copy()
        affine[:3, :2] *= np.divide(self.spacing_mm or (1.0, self.aspect), np.linalg.norm(affine[:3, :2], axis=0))
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        if abs(normal @ affine[:3, 2]) < 1e-9:  # a 2D header may leave the third axis empty
            affine[:3, 2] = normal / np.linalg.norm(normal)
        return affine


def check_clip_size(frames: int, height: int, width: int) -> None:
    """Refuse a size that a header claims, before anything is decoded."""
    if min(height, width) < MIN_SIDE or frames < 1:
        raise InputError(f"{frames} frames of {width} x {height} pixels are too small to show a heart")
    if height * width > MAX_FRAME_PIXELS or frames > MAX_FRAMES or frames * height * width > MAX_CLIP_PIXELS:
        raise InputError(
            f"{frames} frames of {width} x {height} pixels are past the limits "
            f"({MAX_FRAME_PIXELS:,} pixels a frame, {MAX_FRAMES:,} frames, {MAX_CLIP_PIXELS:,} pixels in all)"
        )


def sample_step(count: int, most_frames: int | None) -> int:
    """Give the step by which at most `most_frames` of `count` frames are taken; 1 if all are wanted."""
    return 1 if most_frames is None else -(-count // most_frames)


def stack_frames(items: Iterable[Item], count: int, to_grey: Callable[[Item], np.ndarray]) -> np.ndarray:
    """Stack `to_grey` of `count` items as (T, H, W), a few at a time, so that no colour clip is in memory whole."""
    waiting, frames, done = iter(items), np.empty(0), 0
    for item in islice(waiting, 1):
        first = to_grey(item)
        frames, done = _room_for((count, *first.shape), first.dtype), 1
        frames[0] = first

    def store(numbered: tuple[int, Item]) -> int:
        frames[numbered[0] : numbered[0] + 1] = to_grey(numbered[1])
        return 1

    done += sum(thread_stream(store, enumerate(waiting, start=1)))
    if done != count:
        raise InputError(f"the file holds {done} frames but its header says {count}")
    return frames


def _room_for(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A very long clip lies in a temporary file without a name, so that it takes only the memory that is to spare."""
    size = math.prod(shape) * dtype.itemsize
    if not _MOST_BYTES_IN_MEMORY < size < shutil.disk_usage(tempfile.gettempdir()).free / 2:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))
