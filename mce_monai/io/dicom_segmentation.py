"""A DICOM Segmentation that refers to its source. Unlike every other output, it names the source's patient."""

import copy
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np
import pydicom
from pydicom.datadict import dictionary_VR
from pydicom.tag import Tag
from pydicom.valuerep import validate_value

from mce_monai.errors import InputError
from mce_monai.io.dicom_header import read_dataset
from mce_monai.io.files import replacing
from mce_monai.shape.landmarks import CAVITY, WALL
from mce_monai.version import __version__

# The standard lets these be empty, and exporters often leave them out.
_COPIED = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "StudyID",
    "StudyDate",
    "StudyTime",
    "AccessionNumber",
)
_UTF_8 = "ISO_IR 192"  # it holds any patient's name
_REFERENCED = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")


def write_dicom_segmentation(
    path: Path, labels: Iterable[np.ndarray], source: Path, other_model: str | None = None
) -> None:
    """Write an (H, W) label map for each frame of the DICOM file `source`, as the segments 1 and 2.

    `other_model` names the model whose output they were fitted to, unless that is our own.
    """
    import highdicom  # a large library that most runs do not need
    from pydicom.sr.codedict import codes

    header = read_dataset(source, stop_before_pixels=True)
    if missing := [keyword for keyword in _REFERENCED if not header.get(keyword)]:
        raise InputError(f"a DICOM Segmentation cannot refer to a file that has no {missing[0]}")
    # highdicom quotes a value that it dislikes in its message, so it is shown none of the patient's.
    identity = {keyword: _conformant(keyword, str(header.get(keyword) or "")) for keyword in _COPIED}
    for keyword in _COPIED:
        setattr(header, keyword, "^" * (keyword == "PatientName"))
    header.decode()
    header.SpecificCharacterSet = _UTF_8
    header.setdefault("Modality", "US")
    # highdicom takes only one frame of a source that has no place in space, so it is shown the first as a still.
    source_class, header.SOPClassUID = header.SOPClassUID, pydicom.uid.UltrasoundImageStorage
    algorithm = highdicom.AlgorithmIdentificationSequence(
        "mce_monai" if other_model is None else "another model, fitted by mce_monai",
        codes.DCM.ArtificialIntelligence,
        __version__,
        parameters=None if other_model is None else {"model": other_model},
    )
    segments = [
        highdicom.seg.SegmentDescription(number, name, codes.SCT.AnatomicalStructure, code, "AUTOMATIC", algorithm)
        for number, name, code in (
            (CAVITY, "Left ventricular cavity", codes.SCT.LeftVentricle),
            (WALL, "Left ventricular myocardium", codes.SCT.LeftVentricleMyocardium),
        )
    ]
    segmentation = highdicom.seg.Segmentation(
        [header],
        np.zeros((header.Rows, header.Columns), np.uint8),
        "BINARY",
        segments,
        series_number=300,
        series_instance_uid=highdicom.UID(),
        sop_instance_uid=highdicom.UID(),
        instance_number=1,
        manufacturer="mce_monai",
        manufacturer_model_name="myocardium_2d",
        software_versions=__version__,
        device_serial_number="none",
        content_description="For research only",
        omit_empty_frames=False,
    )
    for element in segmentation.iterall():
        if element.keyword == "ReferencedSOPClassUID":
            element.value = source_class
    segmentation.SpecificCharacterSet = _UTF_8
    for keyword, value in identity.items():
        setattr(segmentation, keyword, value)
    segmentation.PatientOrientation = None  # required, if only as empty, of an image that has no place in space
    segmentation.PixelData = _packed_bits(labels)
    if (count := int(header.get("NumberOfFrames") or 1)) > 1:
        _repeat_frames(segmentation, count)
    with replacing(path) as partial:
        segmentation.save_as(partial)


def _conformant(keyword: str, value: str) -> str:
    """The value as the standard writes it, or nothing if it cannot be."""
    representation = dictionary_VR(keyword)
    value = re.sub({"DA": r"[-./]", "TM": ":"}[representation], "", value) if representation in ("DA", "TM") else value
    try:
        validate_value(representation, value, pydicom.config.RAISE)
    except ValueError:
        return ""
    return "" if keyword == "PatientSex" and value not in ("M", "F", "O") else value


def _packed_bits(labels: Iterable[np.ndarray]) -> bytes:
    """Each frame's segments in turn. Frames are not padded (PS3.5 8.1.1), but eight of them fill whole bytes."""
    waiting, data = iter(labels), bytearray()
    while batch := [[label == CAVITY, label == WALL] for label in islice(waiting, 8)]:
        data += np.packbits(batch, bitorder="little").data
    return bytes(data) + bytes(len(data) % 2)


def _repeat_frames(segmentation: pydicom.Dataset, count: int) -> None:
    """Describe the segments of `count` source frames as those of the first are, with time as a second dimension."""
    time = copy.deepcopy(segmentation.DimensionIndexSequence[0])
    time.DimensionIndexPointer, time.FunctionalGroupPointer = Tag("TemporalPositionIndex"), Tag("FrameContentSequence")
    time.DimensionDescriptionLabel = "Source frame"
    segmentation.DimensionIndexSequence = [segmentation.DimensionIndexSequence[0], time]
    frames = []
    for number in range(1, count + 1):
        for segment, groups in enumerate(copy.deepcopy(segmentation.PerFrameFunctionalGroupsSequence), start=1):
            groups.DerivationImageSequence[0].SourceImageSequence[0].ReferencedFrameNumber = number
            content = groups.FrameContentSequence[0]
            content.TemporalPositionIndex, content.DimensionIndexValues = number, [segment, number]
            frames.append(groups)
    segmentation.PerFrameFunctionalGroupsSequence, segmentation.NumberOfFrames = frames, len(frames)
