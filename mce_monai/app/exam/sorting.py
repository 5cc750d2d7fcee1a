"""A quick look at each file, from a few of its frames: what it shows, and how well."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from mce_monai import __version__
from mce_monai.app.bundles import shipped_bundle
from mce_monai.app.report.overlay import REFUSED_BLUR, display_levels
from mce_monai.app.report.pictures import jpeg
from mce_monai.app.store import SORTED, THUMBNAILS
from mce_monai.clinical.perfusion.flash import flash_frames
from mce_monai.clinical.quality.recognition import Recognition, assess_view
from mce_monai.errors import InputError, one_line
from mce_monai.imaging.sector import outline_bounds
from mce_monai.imaging.warp import view_matrix, warp
from mce_monai.io.digests import digest
from mce_monai.io.files import replacing, write_json
from mce_monai.io.names import real_path
from mce_monai.io.reader import read_clip
from mce_monai.networks import ModalityModels, ViewModel
from mce_monai.shape.outflow import DOUBTFUL, outflow_evidence
from mce_monai.tensors import aspect_of, geometry_of, grey_frames_of, sector_of, tensor_from_clip
from mce_monai.transforms import IsolateSector, RecognizeView

_FRAMES, _FRAMES_TO_SEGMENT = 4, 2
_FLASH_STEP, _LEAST_FLASH_FRAMES = 4, 8  # a flash lasts five frames or more, unless the clip is triggered
_CLEAR_A2C = 0.85
_THUMBNAIL = (160, 128)


@dataclass
class Sorted:
    """What a quick look has found in one file. It holds nothing from the file's header but sizes and times."""

    view: str = ""
    """`A2C`, `A4C`, `unsure` or `other`; empty if the file could not be read."""
    fault: str = ""
    """Why it cannot be used, if it cannot."""
    frames: int = 0
    seconds: float | None = None
    is_calibrated: bool = False
    is_contrast: bool = False
    has_flash: bool = False
    is_mirrored: bool = False
    clarity: float = 0.0
    """How sure the network is of the wall, from 0 to 1."""
    pixels: str = ""
    """A hash of the frames that were looked at."""
    thumbnail: str = ""
    """Its picture's path in the output folder."""

    @property
    def is_apical(self) -> bool:
        """Whether it looks like a view from the apex."""
        return self.view in ("A2C", "A4C", "unsure")


class Sorter:
    """Sorts files, and keeps what it finds in `output_dir`, so that a rerun looks only at new or changed ones.

    Of the `options`, it follows `pane` and `tint`.
    """

    def __init__(self, output_dir: Path, options: Mapping[str, Any]) -> None:
        models = shipped_bundle("myocardium_2d") / "models"
        self.recognize, self.models = (
            RecognizeView(ViewModel.load(models / "views.pt")),
            ModalityModels.load(models / "model.pt"),
        )
        self.folder = output_dir
        self.options: dict[str, Any] = {name: options.get(name) for name in ("pane", "tint")}

    def __call__(self, source: Path) -> Sorted:
        try:
            state = source.stat()
        except OSError as error:
            return Sorted(fault=one_line(error))
        key = digest(
            __version__, self.models.sha256, self.options, str(real_path(source)), state.st_size, state.st_mtime_ns
        )
        kept = self.folder / SORTED / f"{key}.json"
        with suppress(OSError, ValueError, TypeError):
            return Sorted(**json.loads(kept.read_bytes()))
        found = Sorted()
        try:
            self._look(source, found, f"{THUMBNAILS}/{key}.jpg")
        except InputError as error:
            found.fault = one_line(error)
        write_json(kept, asdict(found))
        return found

    def _look(self, source: Path, found: Sorted, thumbnail: str) -> None:
        clip = read_clip(source, most_frames=_FRAMES, **self.options)
        found.frames, found.is_calibrated, found.pixels = (
            clip.count or len(clip.frames),
            clip.spacing_mm is not None,
            digest(clip.frames),
        )
        found.seconds = None if clip.times_s is None else round(float(clip.times_s[-1]), 2)
        found.view = "other"
        image, recognition = self.recognize(IsolateSector(in_place=True)(tensor_from_clip(clip)))
        frames, found.view, found.thumbnail = grey_frames_of(image), recognition.view, thumbnail
        self._write_thumbnail(image, self.folder / thumbnail, is_apical=found.is_apical)
        try:
            assess_view(recognition)
        except InputError as error:
            raise InputError(str(error).partition(";")[0]) from None
        geometry, sample = geometry_of(image), frames[-_FRAMES_TO_SEGMENT:]
        modality, detection = self.models.surer_pass(sample, geometry)
        wall = detection.maps[:, 1] / 255
        found.is_contrast, found.is_mirrored = modality == "contrast", recognition.flips[0] < 0
        found.clarity = round(float(np.square(wall).sum() / max(wall.sum(), 1)), 3)
        if found.is_contrast and found.frames >= _LEAST_FLASH_FRAMES:
            found.has_flash = self._has_flash(source, found.frames, frames[0] > 0)
        if found.view == "unsure":
            found.fault = "it is apical, but not clearly an A2C or an A4C"
        elif found.view == "A2C" and (
            doubt := _a2c_doubt(recognition, outflow_evidence(sample, detection, geometry.aspect))
        ):
            found.view, found.fault = "unsure", doubt

    def _has_flash(self, source: Path, count: int, sector: np.ndarray) -> bool:
        clip = read_clip(source, most_frames=max(count // _FLASH_STEP, 60), **self.options)
        return bool(flash_frames(clip.frames[:, ::4, ::4] * sector[::4, ::4]).any())

    @staticmethod
    def _write_thumbnail(image: Any, path: Path, *, is_apical: bool) -> None:
        frames = grey_frames_of(image)
        to_input = view_matrix(outline_bounds(sector_of(image)), _THUMBNAIL, aspect_of(image))
        picture = display_levels(frames)[warp(frames[-1:], to_input, _THUMBNAIL)[0]]
        # Any other picture may be a page of patient data.
        picture = (
            picture if is_apical else ndimage.gaussian_filter(picture, REFUSED_BLUR * frames.shape[1] / to_input[1, 1])
        )
        with replacing(path) as partial:
            partial.write_bytes(jpeg(picture))


def _a2c_doubt(recognition: Recognition, outflow: float) -> str:
    if outflow > DOUBTFUL:
        return "it may be an A3C, since an outflow tract seems to lie beside the atrium"
    return "it is not clearly an A2C, and may be an A3C" if recognition.of_view("A2C") < _CLEAR_A2C else ""
