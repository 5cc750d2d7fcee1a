"""What a DICOM file's header says about whose it is and how it was taken. None of its text leaves this module."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pydicom
from pydicom import misc, uid

_FIRST_GROUPS = (b"\x02\x00", b"\x08\x00")
_NOBODY = re.compile(rb"(anon\w*|unknown|none|removed|[0\W_]*)", re.IGNORECASE)
# Words of `StageName`, and of the meanings in PS3.16's context group 12002. The first match counts.
_STAGES = {
    "recovery": "recov",
    "rest": r"rest|base|\bpre|before",
    "low": "low",
    "peak": "peak|max",
    "post": "post|after",
    "stress": "stress",
}
# The same for `ViewName` and context group 12226.
_VIEWS = {
    "A4C": r"\b(ap?4|4 ?ch|apical four)",
    "A2C": r"\b(ap?2|2 ?ch|apical two)",
    "A3C": r"\b(ap?3|3 ?ch|apl?ax|alax|apical (three|long))",
}
QLAB_DEPTH, QLAB_STEP_CM = 0x30011001, 0x30011003


def is_dicom(path: Path) -> bool:
    """Say whether a file is DICOM, with its preamble or, as old exports are, without."""
    with path.open("rb") as file:
        start = file.read(4)
    return (start[:2] in _FIRST_GROUPS and start[3:] == b"\0") or misc.is_dicom(path)


def read_dataset(path: Path, **options: Any) -> pydicom.Dataset:
    """Read a file as `pydicom.dcmread` does. One without a preamble gets the transfer syntax that it is written in."""
    dataset = pydicom.dcmread(path, force=True, **options)
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
    return dataset


def holds_volumes(header: pydicom.Dataset) -> bool:
    """Say whether a header is that of an Enhanced US Volume, or of a Cartesian export from Philips QLAB."""
    return QLAB_DEPTH in header or header.get("SOPClassUID") == uid.EnhancedUSVolumeStorage


class Origin(NamedTuple):
    """Where a file comes from. Its bytes serve only to compare files, and must never be written anywhere."""

    patient: bytes = b""
    study: bytes = b""
    time: bytes = b""
    stage: str = ""
    """`rest`, `low`, `peak`, `post`, `recovery`, `stress` or `stage N`, if the staged protocol's tags say."""
    view: str = ""
    """`A2C`, `A3C` or `A4C`, likewise."""


def origin_of(path: Path) -> Origin:
    """Give a file's origin, which is empty for all but a readable DICOM."""
    with suppress(Exception):  # reading its picture names the fault
        if is_dicom(path):
            header = read_dataset(path, stop_before_pixels=True)
            names = (_raw(header, keyword).lower() for keyword in ("PatientID", "PatientName"))
            number = _raw(header, "StageNumber")
            return Origin(
                next((name for name in names if not _NOBODY.fullmatch(name.rstrip(b"^"))), b""),
                _raw(header, "StudyInstanceUID"),
                re.sub(rb"\D", b"", _raw(header, "StudyDate") + _raw(header, "StudyTime")),
                _matching(_STAGES, header, "Stage")
                or (f"stage {int(number)}" if re.fullmatch(rb"\d\d?", number) else ""),
                _matching(_VIEWS, header, "View"),
            )
    return Origin()


def _raw(dataset: pydicom.Dataset, keyword: str) -> bytes:
    """The stored bytes, since pydicom quotes a malformed value in a warning as soon as it decodes it."""
    element = dataset.get_item(keyword)
    return b"" if element is None else bytes(element.value or b"").strip(b" \0")


def _matching(patterns: dict[str, str], header: pydicom.Dataset, kind: str) -> str:
    texts = [
        *(_raw(code, "CodeMeaning") for code in header.get(f"{kind}CodeSequence") or ()),
        _raw(header, f"{kind}Name"),
    ]
    words = [text.decode("ascii", "replace").lower().replace("_", " ") for text in texts]
    return next((name for text in words for name, pattern in patterns.items() if re.search(pattern, text)), "")
