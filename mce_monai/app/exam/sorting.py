"""A quick look at each file, from a few of its frames: what it shows, and how well."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from mce_monai.app.report.overlay import REFUSED_BLUR, display_levels
from mce_monai.app.report.pictures import jpeg
from mce_monai.clinical.checks import RefusalError, reasons_for, refuse_unmeasurable
from mce_monai.clinical.perfusion.flash import flash_frames, refill_start, wall_levels
from mce_monai.clinical.quality.recognition import assess_view
from mce_monai.errors import InputError, one_line
from mce_monai.imaging.sector import outline_bounds
from mce_monai.imaging.warp import view_matrix, warp
from mce_monai.io.clip import Clip
from mce_monai.io.digests import digest
from mce_monai.io.files import replacing, write_json
from mce_monai.io.names import real_path
from mce_monai.io.reader import read_clip
from mce_monai.pipeline.maps import Search, find_ventricle
from mce_monai.pipeline.measures import view_findings
from mce_monai.pipeline.models import ClipModels
from mce_monai.pipeline.options import Options
from mce_monai.pipeline.reading import isolate_sector, recognize_view
from mce_monai.records.clips import Look
from mce_monai.records.layout import SORTED, THUMBNAILS
from mce_monai.scans import Scan
from mce_monai.shape.modality import modality_evidence
from mce_monai.version import __version__

_FRAMES, _FRAMES_TO_SEGMENT = 4, 2
_FLASH_STEP, _LEAST_FLASH_FRAMES = 4, 8  # a flash lasts five frames or more, unless the clip is triggered
_SHORTEST_REFILL_S = 3.0  # perfusion needs six beats
_THUMBNAIL = (160, 128)


class Sorter:
    """Sorts files, and keeps what it finds in `output_dir`, so that a rerun looks only at new or changed ones.

    It runs the pipeline's first stages on a sample of each file, under those `options` that say how to read and
    which of our models to use.
    """

    def __init__(self, output_dir: Path, options: Mapping[str, Any]) -> None:
        given = {name: options.get(name) for name in ("pane", "tint", "modality", "model")}
        if given["model"] is not None and given["model"].is_dir():  # its models each need the view that is sought
            given["model"] = None
        self.folder, self.options = output_dir, Options.of("segment", **given)
        self.models = ClipModels.load(self.options)

    def __call__(self, source: Path) -> Look:
        try:
            states = [own.stat() for own in (source, *(sorted(source.iterdir()) if source.is_dir() else ()))]
        except OSError as error:
            return Look(fault=one_line(error), content=digest(str(real_path(source))))
        # A copy can keep a file's size and its time of writing, but not the time of its last change of any kind.
        place = str(real_path(source)), [(state.st_size, state.st_mtime_ns, state.st_ctime_ns) for state in states]
        key = digest(__version__, self.models.weights.sha256, self.options.stored(), place)
        kept = self.folder / SORTED / f"{key}.json"
        with suppress(OSError, ValueError, TypeError):
            return Look(**json.loads(kept.read_bytes()))
        found = Look(content=digest(place))
        try:
            found.content = digest(source)
            self._look(source, found, f"{THUMBNAILS}/{found.content}.jpg")
        except RefusalError as error:  # its advice to give the view is for the other commands
            found.fault = str(error).partition(";")[0]
        except (InputError, OSError) as error:
            found.fault = one_line(error)
        write_json(kept, asdict(found))
        return found

    def _look(self, source: Path, found: Look, thumbnail: str) -> None:
        clip = self._sample(source, _FRAMES)
        found.frames, found.is_calibrated, found.pixels = (
            clip.count or len(clip.frames),
            clip.spacing_mm is not None,
            digest(clip.frames),
        )
        found.seconds = None if clip.times_s is None else round(float(clip.times_s[-1]), 2)
        found.view = "other"
        scan, recognition = recognize_view(isolate_sector(clip.as_scan(), in_place=True), self.models.views)
        found.view, found.thumbnail = recognition.view, thumbnail
        _write_thumbnail(scan, self.folder / thumbnail, is_apical=found.is_apical)
        refuse_unmeasurable(assess_view(recognition).signs)
        sample = replace(
            scan, levels=scan.levels[-_FRAMES_TO_SEGMENT:], calibration=replace(scan.calibration, times_s=None)
        )
        search = find_ventricle(sample, self.models.weights, self.options.modality)
        found.is_contrast, found.is_mirrored = _has_contrast(sample, search), recognition.flips[0] < 0
        wall = search.detection.maps[:, 1:2] / 255
        found.clarity = round(float(np.square(wall).sum() / max(wall.sum(), 1)), 3)
        if found.is_contrast and found.frames >= _LEAST_FLASH_FRAMES:
            found.has_flash = self._has_flash(source, found.frames, scan.frames[0] > 0)
        if found.view == "unsure":
            found.fault = "it is apical, but not clearly an A2C or an A4C"
        elif doubts := reasons_for(view_findings(sample, recognition, search).details.get("signs_as_a2c", {})):
            found.view, found.fault = "unsure", doubts[0]

    def _sample(self, source: Path, most_frames: int) -> Clip:
        return read_clip(source, most_frames=most_frames, pane=self.options.pane, tint=self.options.tint)

    def _has_flash(self, source: Path, count: int, sector: np.ndarray) -> bool:
        clip = self._sample(source, max(count // _FLASH_STEP, 60))
        if flash_frames(clip.frames[:, ::4, ::4] * sector[::4, ::4]).any():
            return True
        if clip.times_s is None or np.ptp(clip.times_s) < _SHORTEST_REFILL_S:
            return False
        # Some scanners do not store the bright frames, and then only the wall shows the flash.
        scan, _ = recognize_view(isolate_sector(clip.as_scan(), in_place=True), self.models.views)
        scan = replace(scan, calibration=replace(scan.calibration, times_s=None))
        found = find_ventricle(scan, self.models.weights, "contrast").detection
        return bool(found.maps.shape[1]) and refill_start(wall_levels(scan.frames, found)) is not None


def _has_contrast(scan: Scan, search: Search) -> bool:
    """A single model has not chosen a modality, but the cavity that it finds is brighter or darker than its wall."""
    if search.modality is None and search.detection.maps.shape[1]:
        return modality_evidence("contrast", scan.frames, search.detection) > 0
    return search.modality == "contrast"


def _write_thumbnail(scan: Scan, path: Path, *, is_apical: bool) -> None:
    to_input = view_matrix(outline_bounds(scan.outline), _THUMBNAIL, scan.calibration.aspect)
    picture = display_levels(scan.frames)[warp(scan.frames[-1:], to_input, _THUMBNAIL)[0]]
    if not is_apical:  # it may be a page of patient data
        picture = ndimage.gaussian_filter(picture, REFUSED_BLUR * scan.frames.shape[1] / to_input[1, 1])
    with replacing(path) as partial:
        partial.write_bytes(jpeg(picture))
