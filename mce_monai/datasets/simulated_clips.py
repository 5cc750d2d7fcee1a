"""Writing simulated contrast echo as DICOM, with its true masks and perfusion."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate
from pydicom.tag import Tag

from mce_monai.cases import Case
from mce_monai.compiled import thread_map
from mce_monai.datasets.layouts import find_annotations
from mce_monai.errors import InputError
from mce_monai.io.files import replacing, write_json
from mce_monai.io.masks import write_mask
from mce_monai.io.reader import read_clip, read_label_map
from mce_monai.shape.landmarks import CAVITY, ENDO_APEX, label_from_landmarks, landmarks_from_label
from mce_monai.simulate.contrast import Sector, nominal_spacing
from mce_monai.simulate.flash_clip import Anatomy, FlashClip, Study
from mce_monai.simulate.screen import Screen

_MAX_FRAMES, _MAX_SIDE = 5000, 2000

# DICOM's attributes of type 2, which an ultrasound image must have even if they are empty.
_KNOWN_OR_EMPTY = (
    "PatientBirthDate",
    "PatientSex",
    "StudyDate",
    "StudyTime",
    "ReferringPhysicianName",
    "StudyID",
    "AccessionNumber",
    "SeriesNumber",
    "InstanceNumber",
    "PatientOrientation",
)


def write_simulated_clips(
    output_dir: Path,
    *,
    count: int = 1,
    seed: int = 0,
    size: Sequence[int] = (512, 432),
    anatomy: Path | None = None,
    tint: str | None = None,
    **options: Any,
) -> list[Path]:
    """Write `NAME.dcm`, `NAME_gt.nii.gz` and `NAME_truth.json` for `count` seeds from `seed` on, and list the clips.

    `size` is the screen's width and height, `anatomy` a folder of label maps to draw on in place of the built-in heart,
    and `tint` a Matplotlib colour map. `options` are the arguments of `Study`.
    """
    study = Study(**options)
    if not (
        study.frame_rate >= 5
        and 0 < study.refill_s * study.frame_rate <= _MAX_FRAMES
        and min(study.gamma, study.dynamic_range_db) > 0
    ):
        raise InputError(
            f"expected at least 5 frames a second, at most {_MAX_FRAMES} frames, and a positive gamma and dynamic range"
        )
    written = []
    for number, heart in hearts_by_seed(count, seed, size, anatomy, study.view):
        written.append(
            output_dir / f"simulated{number:04d}_{study.view.upper()}_{'stress' if study.stress else 'rest'}.dcm"
        )
        _write_clip(written[-1], FlashClip(heart, study, number), tint)
    return written


def hearts_by_seed(
    count: int, seed: int, size: Sequence[int], anatomy: Path | None, view: str
) -> Iterator[tuple[int, Anatomy]]:
    """Give `count` seeds from `seed` on, each with its heart.

    The hearts are those of the folder `anatomy` that suit the `view`, in turn. Without a folder they are built in, on a
    screen of `size` (width, height).
    """
    if not (count >= 1 and seed >= 0 and 64 <= min(size) <= max(size) <= _MAX_SIDE):
        raise InputError(f"expected a count from 1, a seed from 0, and sides from 64 to {_MAX_SIDE} pixels")
    cases = [] if anatomy is None else find_annotations(anatomy)
    wanted = "2" if view.upper() == "A2C" else "4"
    sources = [case for case in cases if case.get("phase") != "ES" and wanted in case.get("view", wanted)]
    if anatomy is not None and not sources:
        raise InputError(f"{anatomy}: no annotated frame suits the view {view}")
    for number in range(seed, seed + count):
        if sources:
            yield number, anatomy_of(sources[number % len(sources)], cases)
        else:
            yield number, Anatomy.built_in(number, (size[0], size[1]))


def anatomy_of(case: Case, cases: Sequence[Case] = ()) -> Anatomy:
    """Give the anatomy of a label map, with its own motion if it is a clip, or else that of its ES in `cases`.

    If its B-mode picture lies beside it, the sector and the clutter are taken from that.
    """
    has_picture = case["image"].is_file()
    clip = read_clip(case["image"]) if has_picture else read_label_map(case["label"])
    same = (case["patient"], case.get("view"), "ES")
    partners = [other for other in cases if (other["patient"], other.get("view"), other.get("phase")) == same]
    labels = np.concatenate([read_label_map(own["label"]).frames for own in [case, *partners[:1]]])
    areas = np.sum(labels == CAVITY, axis=(1, 2))
    step = 1 if areas.argmin() >= areas.argmax() else -1
    frames = range(areas.argmax(), areas.argmin() + step, step)
    ed, *systole = (landmarks_from_label(labels[frame], aspect=clip.aspect) for frame in frames)
    spacing = nominal_spacing(ed, clip.aspect) if clip.spacing_mm is None else np.array(clip.spacing_mm)
    picture = clip.frames[min(frames[0], len(clip.frames) - 1)]
    if has_picture:
        sector = Sector.of_picture(picture, spacing)
    else:
        sector = Sector((ed[ENDO_APEX, 0] * spacing[0], 0.0), (-0.75, 0.75), len(picture) * spacing[1])
    return Anatomy(
        ed * spacing,
        np.stack(systole) * spacing if systole else None,
        sector,
        picture.shape,
        spacing,
        picture if has_picture else None,
    )


def _write_clip(path: Path, clip: FlashClip, tint: str | None) -> None:
    shape, spacing, count = clip.anatomy.shape, clip.anatomy.spacing_mm, len(clip.times_s)
    screen = Screen(shape, spacing, tint)
    frames = thread_map(lambda index: as_jpeg(screen(clip.frame(index), index / count)), range(count))
    write_cine(path, frames, shape, spacing, clip.times_s, colour=tint is not None)
    write_truth(path, clip.anatomy, clip.landmarks_mm, clip.truth())


def write_truth(path: Path, anatomy: Anatomy, landmarks_mm: np.ndarray, truth: dict[str, Any]) -> None:
    """Write the masks of (T, 76, 2) landmarks, and the `truth` as JSON, beside the clip at `path`."""
    shape, spacing = anatomy.shape, anatomy.spacing_mm
    masks = (label_from_landmarks(points / spacing, shape) for points in landmarks_mm)
    affine, size = np.diag([*-spacing, 1, 1]), (*shape[::-1], len(landmarks_mm))
    write_mask(path.with_name(f"{path.stem}_gt.nii.gz"), masks, size, affine, calibrated=True)
    write_json(path.with_name(f"{path.stem}_truth.json"), truth)


def as_jpeg(picture: Image.Image, quality: int = 92) -> bytes:
    """Compress a frame as scanners do."""
    picture.save(stream := io.BytesIO(), "JPEG", quality=quality, subsampling="4:2:2")
    return stream.getvalue()


def write_cine(
    path: Path,
    frames: list[bytes],
    shape: tuple[int, ...],
    spacing_mm: np.ndarray,
    times_s: np.ndarray,
    *,
    colour: bool,
) -> None:
    """Write JPEG `frames` as an ultrasound DICOM whose one tissue region is the whole picture."""
    region = Dataset()
    region.RegionSpatialFormat = region.RegionDataType = 1  # 2D tissue
    region.RegionFlags = region.RegionLocationMinX0 = region.RegionLocationMinY0 = 0
    region.RegionLocationMaxY1, region.RegionLocationMaxX1 = (side - 1 for side in shape)
    region.PhysicalUnitsXDirection = region.PhysicalUnitsYDirection = 3  # cm
    region.PhysicalDeltaX, region.PhysicalDeltaY = (spacing_mm / 10).tolist()

    cine = Dataset()
    cine.file_meta = FileMetaDataset()
    cine.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    cine.SOPClassUID, cine.Modality = uid.UltrasoundMultiFrameImageStorage, "US"
    cine.StudyInstanceUID = uid.generate_uid(entropy_srcs=[path.stem.split("_")[0]])  # one for all of a subject's clips
    for keyword in _KNOWN_OR_EMPTY:
        setattr(cine, keyword, None)
    for keyword in ("SOPInstanceUID", "SeriesInstanceUID"):
        setattr(cine, keyword, uid.generate_uid(entropy_srcs=[keyword, path.name, frames[0].hex()]))
    cine.PatientName, cine.PatientID, cine.Manufacturer = "Simulated", path.stem.split("_")[0], "mce_monai simulator"
    cine.BodyPartExamined, cine.LossyImageCompressionMethod = "HEART", "ISO_10918_1"
    cine.ImageType, cine.LossyImageCompression = ["DERIVED", "SECONDARY"], "01"
    cine.SequenceOfUltrasoundRegions = [region]
    (cine.Rows, cine.Columns), cine.NumberOfFrames = shape, len(frames)
    cine.SamplesPerPixel, cine.PhotometricInterpretation = (3, "YBR_FULL_422") if colour else (1, "MONOCHROME2")
    if colour:
        cine.PlanarConfiguration = 0
    cine.BitsAllocated, cine.BitsStored, cine.HighBit, cine.PixelRepresentation = 8, 8, 7, 0
    steps_ms = np.round(1000 * np.diff(times_s, prepend=times_s[0]), 4)
    keyword, timing = (
        ("FrameTime", steps_ms[1]) if np.ptp(steps_ms[1:]) < 1e-3 else ("FrameTimeVector", steps_ms.tolist())
    )
    cine.FrameIncrementPointer = Tag(keyword)
    setattr(cine, keyword, timing)
    cine.PixelData = encapsulate(frames)
    with replacing(path) as partial:
        cine.save_as(partial, enforce_file_format=True)
