"""Reading 2D echo. Unlike with `LoadImage`, a refused file is never retried with a reader that assumes 1 mm."""

from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np
from monai.config import KeysCollection, PathLike
from monai.data import MetaTensor
from monai.transforms import Transform

from mce_monai.clinical.edits import NO_EDITS, Edits
from mce_monai.io.reader import read_label_map
from mce_monai.pipeline.options import Options
from mce_monai.pipeline.reading import flips_of, load_scan
from mce_monai.shape.landmarks import CAVITY, WALL
from mce_monai.tensors import tensor_from_clip, tensor_from_scan
from mce_monai.transforms.base import DictionaryForm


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
        self.options = Options.of("segment", spacing_mm=spacing_mm, frame_rate=frame_rate, pane=pane, tint=tint)
        self.flips, self.precise = flips_of(mirrored, apex_down), precise

    def __call__(
        self, source: PathLike | np.ndarray, frame_rate: float | None = None, edits: Edits = NO_EDITS
    ) -> MetaTensor:
        scan = load_scan(
            source if isinstance(source, np.ndarray) else Path(source),
            spacing_mm=self.options.spacing_mm,
            frame_rate=self.options.frame_rate or frame_rate,
            pane=self.options.pane,
            tint=self.options.tint,
            flips=self.flips,
            precise=self.precise,
            edits=edits,
        )
        return tensor_from_scan(scan)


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
