"""Turning the signed results of a folder into a data set that training and evaluation read."""

import logging
import shutil
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from mce_monai.app.result import Result
from mce_monai.app.review.sources import edits_in_force, entry_of, is_input_provable
from mce_monai.clinical.edits import Edits
from mce_monai.clinical.findings import Row, rows_of
from mce_monai.errors import InputError, one_line
from mce_monai.io.dicom_header import origin_of
from mce_monai.io.files import write_csv
from mce_monai.io.masks import write_mask
from mce_monai.pipeline.other_models import credit_of
from mce_monai.pipeline.reading import isolate_sector, load_scan
from mce_monai.records.readings import EDITS_FILE, read_readings
from mce_monai.records.staging import stored_record
from mce_monai.records.store import Store
from mce_monai.shape.landmarks import label_from_landmarks

logger = logging.getLogger(__name__)


def export_signed(folder: Path, output_dir: Path) -> int:
    """Write the traced frames of each signed 2D result, and the ED and ES of its first beat, and give their number.

    Frames are written as the usual display has them, with all but the sector blanked, in a numbered folder for each
    patient. `frames.csv` says where each came from, and whether it was traced or is the model's and was accepted.
    """
    if output_dir.exists() and any(output_dir.iterdir()):
        raise InputError(f"{output_dir} is not empty")
    store = Store(folder)
    rows: list[Row] = []
    patients: dict[str | bytes, int] = {}
    output_dir.parent.mkdir(parents=True, exist_ok=True)
    staging = Path(mkdtemp(prefix=".partial-", dir=output_dir.parent)) / "set"
    try:
        for name, labels in store.labels().items():
            if not (stored_record(folder / name) and (folder / name / EDITS_FILE).is_file()):
                continue
            reading, result = read_readings(folder / name).main, Result.load(folder / name)
            if reading.state != "signed" or result.command == "segment3d":
                continue
            try:
                if not is_input_provable(store, result):
                    raise InputError("its overlay.png is gone, and nothing else shows which file version 0.1.0 read")
                source = entry_of(store, result).path
            except InputError as error:
                logger.warning("%s is left out: %s", name, one_line(error))
                continue
            assert source is not None
            # Where nothing says whose a clip is, one folder counts as one patient, so that no split parts a patient.
            identity = origin_of(source).identity
            named = labels.get("subject") or identity.identifier or identity.name
            whose = named or result.source.rpartition("/")[0]
            patient = f"patient{patients.setdefault(whose or name, len(patients) + 1):04d}"
            edits = edits_in_force(result, reading)
            rows += _write_frames(staging / patient, f"{patient}_{len(rows):04d}", source, result, edits)
        if not rows:
            raise InputError(f"{folder} has no signed 2D result whose input is at hand")
        write_csv(staging / "frames.csv", rows)
        output_dir.mkdir(exist_ok=True)
        for part in staging.iterdir():
            part.rename(output_dir / part.name)
    finally:
        shutil.rmtree(staging.parent, ignore_errors=True)
    return len(rows)


def _write_frames(folder: Path, stem: str, source: Path, result: Result, edits: Edits) -> list[Row]:
    assert result.landmarks is not None
    settings, display = result.settings, result.details.get("display", result.settings)
    loaded = load_scan(source, spacing_mm=result.spacing_mm, pane=settings.get("pane"), tint=settings.get("tint"))
    scan = isolate_sector(loaded, in_place=True)
    affine, is_in_mm = scan.calibration.affine, scan.calibration.is_in_mm
    beat = next((beat for beat in rows_of(result.tables.get("beats", {})) if beat["used"]), {})
    phases = {beat[f"{phase.lower()}_frame"]: phase for phase in ("ED", "ES") if beat}
    upright = np.s_[:: -1 if display["apex_down"] else 1, :: -1 if display["mirrored"] else 1]
    view, rows = display.get("view") or (result.detected_view if result.detected_view in ("A2C", "A4C") else None), []
    for frame in sorted({*phases, *edits.tracings}) or [0]:
        name = "_".join(filter(None, [stem, view, phases.get(frame, f"frame{frame}")]))
        picture = scan.frames[frame]
        for suffix, plane in (("", picture), ("_gt", label_from_landmarks(result.landmarks[frame], picture.shape))):
            path, shape = folder / f"{name}{suffix}.nii.gz", picture.shape[::-1]
            write_mask(path, [plane[upright]], shape, affine, calibrated=is_in_mm, is_label=bool(suffix))
        label = "traced" if frame in edits.tracings else "model-labelled and accepted"
        rows.append({"file": f"{folder.name}/{name}.nii.gz", "result": result.name, "frame": frame, "label": label})
        if credit := credit_of(result.model):
            rows[-1]["other_model"] = credit
    return rows
