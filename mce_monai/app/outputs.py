"""The files of one result, beside its `result.json`."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from mce_monai.app.report.overlay import REFUSED_BLUR, draw_lines, draw_overlay
from mce_monai.app.report.slices import three_planes
from mce_monai.app.staging import MASK_SUFFIX
from mce_monai.cases import Case
from mce_monai.clinical.findings import rows_of
from mce_monai.clinical.function.areas import cavity_area
from mce_monai.io.dicom_header import is_dicom
from mce_monai.io.dicom_segmentation import write_dicom_segmentation
from mce_monai.io.files import write_csv, write_text
from mce_monai.io.masks import write_mask
from mce_monai.io.meshes import write_surface
from mce_monai.shape.landmarks import KEY_LANDMARKS, label_from_landmarks
from mce_monai.tensors import (
    affine_of,
    as_array,
    aspect_of,
    frames_of,
    is_calibrated,
    sector_of,
    volumes_of,
)
from mce_monai.volume.grid import Volume
from mce_monai.volume.surface import extract_surface

CONTOURS_VERSION = 1
_KEY_LANDMARK_NAMES = ("left_hinge", "endo_apex", "right_hinge", "epi_apex")


@dataclass(frozen=True)
class ResultFiles:
    """Writes a successful case's mask, tables and overlay picture, in 2D its contours, and whatever is asked for here.

    Args:
        report: write `report.html`.
        dicom_seg: for a DICOM input, write `NAME_seg.dcm`. It refers to its source, and so names the patient.
        surface: in 3D, write the first class's closed surface as `.vtk` and `.stl`; for a beat, those of ED and ES.
    """

    report: bool = True
    dicom_seg: bool = False
    surface: bool = True

    def write(self, folder: Path, case: Case) -> None:
        """Write the files into `folder`, but for the report, which shows the whole `Result`."""
        if "landmarks" in case:
            self._write_contours(folder, case)
        else:
            self._write_volume(folder, case)
        for name, columns in case["findings"].tables.items():
            write_csv(folder / f"{name}.csv", rows_of(columns))
        overlay_picture(case).save(folder / "overlay.png", compress_level=3)

    def _write_contours(self, folder: Path, case: Case) -> None:
        image, name, source = case["image"], case["name"], case.get("source")
        mask, calibrated = folder / f"{name}{MASK_SUFFIX}", is_calibrated(image)
        write_mask(mask, label_maps(case), image.shape[1:], affine_of(image), calibrated=calibrated, source=source)
        content = {
            "format_version": CONTOURS_VERSION,
            "key_landmarks": dict(zip(_KEY_LANDMARK_NAMES, KEY_LANDMARKS, strict=True)),
            "landmarks_px": as_array(case["landmarks"]).round(2).tolist(),
            "uncertainty_px": case["fit"].uncertainty_px.round(1).tolist(),
        }
        if outlines := atrium_outlines(case):
            content["atrium_px"] = {frame: outline.round(2).tolist() for frame, outline in outlines.items()}
        if "landmarks" in (automatic := case.get("automatic", {})):
            content["automatic_landmarks_px"] = as_array(automatic["landmarks"]).round(2).tolist()
        write_text(folder / "contours.json", json.dumps(content, separators=(",", ":")))
        if self.dicom_seg and source is not None and source.is_file() and is_dicom(source):
            write_dicom_segmentation(folder / f"{name}_seg.dcm", label_maps(case), source)

    def _write_volume(self, folder: Path, case: Case) -> None:
        mask, name, maps = case["pred"], case["name"], volumes_of(case["maps"])
        planes = (frame.values[0].T for frame in volumes_of(mask))
        path = folder / f"{name}{MASK_SUFFIX}"
        write_mask(path, planes, mask.shape[1:], affine_of(mask), calibrated=True, source=case.get("source"))
        for suffix, index in _key_frames(case).items() if self.surface else ():
            surface = extract_surface(Volume(maps[index].values[1:2], maps[index].affine))
            for extension in ("vtk", "stl"):
                write_surface(folder / f"{name}{suffix}_surface.{extension}", *surface)


def label_maps(case: Case) -> Iterator[np.ndarray]:
    """Draw a 2D case's (H, W) label maps one at a time, so that a long clip's mask need not be in memory."""
    shape = frames_of(case["image"]).shape[2:]
    return (label_from_landmarks(points, shape) for points in as_array(case["landmarks"]))


def atrium_outlines(case: Case) -> dict[int, np.ndarray]:
    """Give the left atrium's outline in each frame of a 2D case that has one."""
    outlines = as_array(case["atrium"]) if "atrium" in case else ()
    return {frame: outline for frame, outline in enumerate(outlines) if np.isfinite(outline).all()}


def overlay_picture(case: Case) -> Image.Image:
    """Draw the frames with the largest, the median and the smallest cavity, or three planes through a volume at ED."""
    image = case["image"]
    if "error" in case:
        # A refused picture may be a page of patient data, so it is blurred until print cannot be read.
        frames = frames_of(image)[:, 0]
        blurred = ndimage.gaussian_filter(frames[len(frames) // 2], REFUSED_BLUR * frames.shape[1])
        return draw_overlay(blurred[None], None, sector_of(image), aspect_of(image), [0])
    if "landmarks" not in case:
        index = next(iter(_key_frames(case).values()))
        return draw_lines(*three_planes([volumes_of(image)[index]], [volumes_of(case["pred"])[index]])[0])
    landmarks = as_array(case["landmarks"])
    by_size = np.argsort(-cavity_area(landmarks))
    atria = atrium_outlines(case)
    smallest = min(atria, key=lambda frame: cavity_area(landmarks[frame])) if atria else by_size[-1]
    shown = list(dict.fromkeys(map(int, [by_size[0], by_size[len(by_size) // 2], smallest])))
    return draw_overlay(frames_of(image)[:, 0], landmarks, sector_of(image), aspect_of(image), shown, atria)


def _key_frames(case: Case) -> dict[str, int]:
    """A suffix for file names, and its frame: ED and ES of a beat, or else the first."""
    measures = case["findings"].measures
    return {"_ED": measures["ed_frame"], "_ES": measures["es_frame"]} if "ed_frame" in measures else {"": 0}
