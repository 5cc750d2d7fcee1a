"""The files of one result that hold its arrays and tables, beside its `result.json`."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mce_monai.clinical.findings import rows_of
from mce_monai.errors import InputError
from mce_monai.io.dicom_header import is_dicom
from mce_monai.io.dicom_segmentation import write_dicom_segmentation
from mce_monai.io.files import plain, write_csv, write_text
from mce_monai.io.masks import write_mask
from mce_monai.io.meshes import write_surface
from mce_monai.pipeline.contours import Contours
from mce_monai.pipeline.maps import OtherMaps
from mce_monai.pipeline.other_models import StoredMaps, credit_of
from mce_monai.pipeline.outcome import Outcome, Segmented3D
from mce_monai.records.staging import MASK_SUFFIX
from mce_monai.scans import Scan
from mce_monai.shape.landmarks import KEY_LANDMARKS, label_from_landmarks
from mce_monai.volume.grid import Volume
from mce_monai.volume.surface import extract_surface

CONTOURS_VERSION = 1
MAPS_FILE, MAPS_VERSION = "model_maps.npz", 1
_KEY_LANDMARK_NAMES = ("left_hinge", "endo_apex", "right_hinge", "epi_apex")


def write_outputs(folder: Path, name: str, outcome: Outcome, settings: Mapping[str, Any]) -> None:
    """Write an outcome's mask, tables and contours, and those further files that its `settings` ask for."""
    if outcome.scan is not None and outcome.contours is not None:
        _write_contours(folder, name, outcome.scan, outcome.contours, outcome)
        source = outcome.scan.source
        if settings.get("dicom_seg") and source is not None and source.is_file() and is_dicom(source):
            labels = label_maps(outcome.scan, outcome.contours)
            write_dicom_segmentation(folder / f"{name}_seg.dcm", labels, source, credit_of(outcome.model))
    if outcome.volumes is not None:
        surfaces = key_frames(outcome.findings.measures) if settings.get("surface") else {}
        _write_volumes(folder, name, outcome.volumes, surfaces)
    for table, columns in outcome.findings.tables.items():
        write_csv(folder / f"{table}.csv", rows_of(columns))
    of_model = outcome.automatic or outcome
    if of_model.other_maps is not None:
        described = json.dumps(of_model.model)
        np.savez_compressed(
            folder / MAPS_FILE, format_version=MAPS_VERSION, model=described, **of_model.other_maps._asdict()
        )


def read_stored_maps(folder: Path, described: dict[str, Any]) -> StoredMaps:
    """Give the other model's output that a result's folder holds. If it gave none, it is the model so `described`."""
    if not (path := folder / MAPS_FILE).is_file():
        return StoredMaps(None, described)
    with np.load(path) as stored:
        if stored["format_version"] > MAPS_VERSION:
            raise InputError(f"{path} was written by a newer mce_monai")
        maps = OtherMaps(stored["levels"], stored["boxes"], bool(stored["has_our_wall"]))
        return StoredMaps(maps, json.loads(str(stored["model"])))


def _write_contours(folder: Path, name: str, scan: Scan, contours: Contours, outcome: Outcome) -> None:
    assert contours.fit is not None
    count, height, width = scan.levels.shape
    write_mask(
        folder / f"{name}{MASK_SUFFIX}",
        label_maps(scan, contours),
        (width, height, count) if count > 1 else (width, height),
        scan.calibration.affine,
        calibrated=scan.calibration.is_in_mm,
        source=scan.source,
    )
    content = {
        "format_version": CONTOURS_VERSION,
        "key_landmarks": dict(zip(_KEY_LANDMARK_NAMES, KEY_LANDMARKS, strict=True)),
        "landmarks_px": contours.landmarks.round(2).tolist(),
        "uncertainty_px": contours.fit.uncertainty_px.round(1).tolist(),
    }
    if outlines := atrium_outlines(contours):
        content["atrium_px"] = {frame: outline.round(2).tolist() for frame, outline in outlines.items()}
    if "tracks" in outcome.findings.details:
        content["tracks"] = plain(outcome.findings.details["tracks"])
    if (automatic := outcome.automatic) is not None and automatic.contours is not None:
        content["automatic_landmarks_px"] = automatic.contours.landmarks.round(2).tolist()
    write_text(folder / "contours.json", json.dumps(content, separators=(",", ":")))


def _write_volumes(folder: Path, name: str, volumes: Segmented3D, surfaces: Mapping[str, int]) -> None:
    (affine, shape), count = volumes.scan.file_grid, len(volumes.masks)
    planes, path = (mask[0].T for mask in volumes.masks), folder / f"{name}{MASK_SUFFIX}"
    write_mask(
        path, planes, (*shape, count) if count > 1 else shape, affine, calibrated=True, source=volumes.scan.source
    )
    for suffix, index in surfaces.items():
        maps = volumes.maps.probabilities[index]
        surface = extract_surface(Volume(maps.values[1:2], maps.affine))
        for extension in ("vtk", "stl"):
            write_surface(folder / f"{name}{suffix}_surface.{extension}", *surface)


def label_maps(scan: Scan, contours: Contours) -> Iterator[np.ndarray]:
    """Draw a clip's (H, W) label maps one at a time, so that a long clip's mask need not be in memory."""
    return (label_from_landmarks(points, scan.levels.shape[1:]) for points in contours.landmarks)


def atrium_outlines(contours: Contours | None) -> dict[int, np.ndarray]:
    """Give the left atrium's outline in each frame that has one."""
    outlines = () if contours is None or contours.atrium is None else contours.atrium
    return {frame: outline for frame, outline in enumerate(outlines) if np.isfinite(outline).all()}


def key_frames(measures: Mapping[str, Any]) -> dict[str, int]:
    """Give a 3D result's ED and ES frames by the suffix of their files' names, or else its first frame."""
    return {"_ED": measures["ed_frame"], "_ES": measures["es_frame"]} if "ed_frame" in measures else {"": 0}
