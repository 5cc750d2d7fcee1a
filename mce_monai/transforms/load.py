"""Reading 2D echo. Unlike with `LoadImage`, a refused file is never retried with a reader that assumes 1 mm."""

from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np
from monai.config import KeysCollection, PathLike
from monai.data import MetaTensor
from monai.transforms import Transform

from mce_monai.clinical.edits import NO_EDITS, Edits
from mce_monai.errors import InputError
from mce_monai.io.reader import read_clip, read_label_map
from mce_monai.shape.landmarks import CAVITY, WALL
from mce_monai.tensors import tensor_from_clip
from mce_monai.transforms.base import DictionaryForm


def positive_numbers(name: str, value: object, count: int) -> np.ndarray:
    """Give the setting `name`, which is one number or `count` of them, as `count` positive numbers."""
    try:
        numbers = np.broadcast_to(np.array(value, dtype=float), count)
    except (ValueError, TypeError):
        numbers = np.array([np.nan])
    if not (np.isfinite(numbers) & (numbers > 0)).all():
        raise InputError(f"{name} must be a positive number" + (f", or {count} of them" if count > 1 else ""))
    return numbers


class LoadUltrasound(Transform):
    """Loads a picture as (1, X, Y) or a clip as (1, X, Y, T), in 8-bit grey.

    The source is a file, a folder of frames, or an array as pydicom gives it. The affine is in millimetres if
    `meta["calibrated"]` says so, and `meta["frame_times_s"]` is NaN where the times are unknown. A call's `edits`
    may set the pixel size and the flips.

    Args:
        spacing_mm: the pixel size, one number or (x, y), in place of the file's.
        frame_rate: frames per second, in place of the file's timing and of a call's `frame_rate`.
        pane: which tissue pane of a DICOM with several to keep, from 1 at the left.
        tint: the Matplotlib colour map that a colour picture was drawn with; by default it is recognised.
        mirrored, apex_down: how the display is flipped. The pixels stay as they are, and `meta["flips"]` records it.
        precise: give a file of more than 8 bits as float32 from 0 to 255, so that none of its precision is lost.
    """

    def __init__(
        self,
        spacing_mm: float | Sequence[float] | None = None,
        frame_rate: float | None = None,
        pane: int | None = None,
        tint: str | None = None,
        mirrored: bool = False,
        apex_down: bool = False,
        precise: bool = False,
    ) -> None:
        self.spacing_mm = None if spacing_mm is None else positive_numbers("spacing_mm", spacing_mm, 2)
        self.frame_rate = None if frame_rate is None else positive_numbers("frame_rate", frame_rate, 1)[0]
        self.precise = precise
        self.pane, self.tint, self.flips = pane, tint, np.where([mirrored, apex_down], -1.0, 1.0)

    def __call__(
        self, source: PathLike | np.ndarray, frame_rate: float | None = None, edits: Edits = NO_EDITS
    ) -> MetaTensor:
        is_array = isinstance(source, np.ndarray)
        clip = read_clip(
            source if isinstance(source, np.ndarray) else Path(source),
            pane=self.pane,
            tint=self.tint,
            precise=self.precise,
        )
        if edits.spacing_mm is not None or self.spacing_mm is not None:
            width, height = np.asarray(edits.spacing_mm or self.spacing_mm).tolist()
            clip.spacing_mm, clip.aspect = (width, height), height / width
            clip.notes = [note for note in clip.notes if not note.startswith("calibration")]
        if rate := self.frame_rate or frame_rate:
            numbers = np.arange(len(clip.frames)) if clip.frame_numbers is None else clip.frame_numbers
            clip.times_s = (numbers - numbers[0]) / rate
            clip.r_waves_s = None  # they are on the file's own clock
        image = tensor_from_clip(clip, "" if is_array else str(source))
        image.meta["flips"] = (
            self.flips if edits.mirrored is None else np.where([edits.mirrored, bool(edits.apex_down)], -1.0, 1.0)
        )
        return image


class LoadUltrasoundd(DictionaryForm):
    """The dictionary form of `LoadUltrasound`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        *,
        spacing_mm: float | Sequence[float] | None = None,
        frame_rate: float | None = None,
        pane: int | None = None,
        tint: str | None = None,
        mirrored: bool = False,
        apex_down: bool = False,
        precise: bool = False,
        frame_rate_key: Hashable | None = "frame_rate",
        edits_key: Hashable | None = "edits",
    ) -> None:
        transform = LoadUltrasound(spacing_mm, frame_rate, pane, tint, mirrored, apex_down, precise)
        super().__init__(
            transform, keys, new_keys, allow_missing_keys, optional={"frame_rate": frame_rate_key, "edits": edits_key}
        )


class LoadLabelMap(Transform):
    """Loads a label map or Labelme file as (1, X, Y) or (1, X, Y, T), with 1 for the cavity and 2 for the wall.

    It keeps the file's own axes and affine; `PlaceLabel` puts it on its picture.

    Args:
        cavity, wall: their values in the file, or the names of their polygons.
        atrium: the left atrium's value in a label map. If it is given, the atrium becomes 3.
    """

    def __init__(self, cavity: int | str = CAVITY, wall: int | str = WALL, atrium: int | None = None) -> None:
        self.cavity, self.wall, self.atrium = cavity, wall, atrium

    def __call__(self, path: PathLike) -> MetaTensor:
        return tensor_from_clip(
            read_label_map(Path(path), cavity=self.cavity, wall=self.wall, atrium=self.atrium), str(path)
        )


class LoadLabelMapd(DictionaryForm):
    """The dictionary form of `LoadLabelMap`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        *,
        cavity: int | str = CAVITY,
        wall: int | str = WALL,
        atrium: int | None = None,
    ) -> None:
        super().__init__(LoadLabelMap(cavity, wall, atrium), keys, new_keys, allow_missing_keys)
