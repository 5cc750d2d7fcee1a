"""What a DICOM file's header says about whose it is and how it was taken. None of its text may reach an output."""

import logging
import re
import warnings
from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from pathlib import Path
from typing import Any, NamedTuple

import pydicom
from pydicom import misc, uid

from mce_monai.io.identity import Identity, Whereabouts

_FIRST_GROUPS = (b"\x02\x00", b"\x08\x00")
# What scanners and anonymisers write in place of an identifier or a name, without its punctuation. A digit other than
# 0 makes a pseudonym, such as ANON001, which does name someone.
_NOBODY = re.compile(
    r"(anon(ym(ous|e|i[sz]ed|i[sz]er)?)?|deidentified|redacted|removed|hidden|unknown|unk|unnamed|none|null|empty|dummy"
    r"|default|test|not?|na|available|provided|specified|patient|pat|subject|first|last|name|id|0|x)*"
)
_PLACEHOLDER_DAYS = ("19000101", "19010101", "19700101")
_YEARS = range(1900, 2200)  # 00010101, 18581117 and 99991231 are placeholders too
BODY_LIMITS = {"height_cm": (30, 250), "weight_kg": (0.4, 400)}
_HEART_RATE_BPM = (20, 300)
# Words of `StageName`, and of the meanings in PS3.16's context group 12002. The first match counts.
_STAGES = {
    "recovery": "recov",
    "intermediate": r"\b(pre|before|sub)\W*(peak|max)|\binterm",
    "post": r"\b(post|after)",
    "rest": r"\b(rest|base|basal|before)|\bpre\W*($|ex|stress|dob|dose|drug|inf|test)",
    "low": r"\blow",
    "peak": "peak|max",
    "stress": "stress",
}
# The same for `ViewName` and context group 12226.
_VIEWS = {
    "A4C": r"\b(ap?4|4 ?ch|apical four)",
    "A2C": r"\b(ap?2|2 ?ch|apical two)",
    "A3C": r"\b(ap?3|3 ?ch|apl?ax|alax|apical (three|long))",
}
# Views that can pass for one of those, by name or by look, but are not made to show the whole left ventricle.
_OTHER_VIEWS = {
    "a view of the right ventricle": r"\brv|rv\b|right ventric",
    "a five-chamber view": r"\b(ap?5|5 ?ch|five)",
    "a view of an atrium": r"^(?=.*(zoom|focus)).*(\b[lr]a\b|atri)",
    "a subcostal view": r"subcost|subxi|\bsc\b",
}
_RIGHT_VENTRICLE_CODES = (b"130681", b"130682")  # of the scheme DCM; their meanings may be in another language
QLAB_DEPTH, QLAB_STEP_CM = 0x30011001, 0x30011003

# While it opens a file, pydicom quotes a malformed `SpecificCharacterSet` in a warning and in its log. That is silenced
# once and for all, since files are read in threads, where `warnings.catch_warnings` is not safe.
_QUOTES_CHARACTER_SET = re.compile("Unknown encoding|.*Specific Character Set")
warnings.filterwarnings("ignore", _QUOTES_CHARACTER_SET.pattern, module="pydicom")
logging.getLogger("pydicom").addFilter(lambda record: not _QUOTES_CHARACTER_SET.match(record.getMessage()))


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
    """Where a file comes from. What its header lacks, or fills with a placeholder, is empty or None.

    The identity, the study's UID and the dates serve only to compare files, and must never be written anywhere.
    """

    identity: Identity = Identity()
    """Its identifier includes the issuer, its birth date is `YYYYMMDD`, and its sex is `M` or `F`."""
    study: bytes = b""
    """The study's UID."""
    study_date: date | None = None
    study_start: datetime | None = None
    """The study's date and time, if it has both."""
    acquired: datetime | None = None
    """When this clip was taken, to the second, by the scanner's clock."""
    height_cm: float | None = None
    weight_kg: float | None = None
    heart_rate_bpm: float | None = None
    stage: str = ""
    """`rest`, `low`, `intermediate`, `peak`, `post`, `recovery` or `stress`, if the staged protocol's tags say."""
    stage_number: int | None = None
    """The stage's place in its protocol. Two stages with the same word can differ in it."""
    view: str = ""
    """`A2C`, `A3C` or `A4C`, if the header says."""
    other_view: str = ""
    """Our words for a stated view that is not one of the left ventricle, such as `a five-chamber view`."""

    def whereabouts(self, folder: Hashable) -> Whereabouts:
        """Give what decides the patient and the visit of a file of this origin that lies in `folder`."""
        return Whereabouts(self.identity, folder, self.study, self.study_date, self.study_start)


def origin_of(path: Path) -> Origin:
    """Give a file's origin, which is empty for all but a readable DICOM."""
    try:
        if not is_dicom(path):
            return Origin()
        header = read_dataset(path, stop_before_pixels=True)
    except Exception:  # reading its picture names the fault
        return Origin()
    study, study_day = _raw(header, "StudyInstanceUID"), _day(header, "StudyDate")
    stage_number = _raw(header, "StageNumber")
    other_view = _other_view(header)
    return Origin(
        identity=_identity(header),
        study=study if study.strip(b"0.") else b"",
        study_date=_date(study_day),
        study_start=_moment(study_day, _raw(header, "StudyTime")),
        acquired=_acquired(header),
        height_cm=_plausible(header, "PatientSize", BODY_LIMITS["height_cm"], scale=100),  # DICOM has metres
        weight_kg=_plausible(header, "PatientWeight", BODY_LIMITS["weight_kg"]),
        heart_rate_bpm=_plausible(header, "HeartRate", _HEART_RATE_BPM),
        stage=_matching(_STAGES, header, "Stage"),
        stage_number=int(stage_number) if re.fullmatch(rb"\+?0*\d\d?", stage_number) else None,
        view="" if other_view else _matching(_VIEWS, header, "View"),
        other_view=other_view,
    )


def stage_names(origins: Sequence[Origin]) -> list[str]:
    """Name the stage of each of one visit's files. A word that several stages have gets their numbers: `stress 2`."""
    numbers = defaultdict(set)
    for origin in origins:
        if origin.stage_number is not None:
            numbers[origin.stage].add(origin.stage_number)
    names = []
    for origin in origins:
        is_word_enough = origin.stage_number is None or (origin.stage and len(numbers[origin.stage]) == 1)
        names.append(origin.stage if is_word_enough else f"{origin.stage or 'stage'} {origin.stage_number}")
    return names


def _identity(header: pydicom.Dataset) -> Identity:
    identifier, issuer = _text(header, "PatientID"), _text(header, "IssuerOfPatientID")
    if _names_nobody(identifier):
        identifier = ""
    elif not _names_nobody(issuer):
        identifier += f"\\{issuer}"  # no value can hold a backslash, which parts values in DICOM
    # A name may be repeated in other scripts, each after a `=`. Its parts are separated by `^`, or often by spaces.
    spellings = [" ".join(re.sub("[,^]", " ", text).split()) for text in _text(header, "PatientName").split("=")]
    name = next((spelling for spelling in spellings if not _names_nobody(spelling)), "")
    sex = _raw(header, "PatientSex").upper()[:1]
    return Identity(
        identifier.encode(errors="surrogateescape"),
        name.encode(errors="surrogateescape"),
        _day(header, "PatientBirthDate").encode(),
        sex if sex in (b"M", b"F") else b"",  # `O`, for other, is also what is written where nobody entered one
    )


def _names_nobody(text: str) -> bool:
    return text.isascii() and _NOBODY.fullmatch(re.sub(r"[\W_]", "", text)) is not None


def _text(header: pydicom.Dataset, keyword: str) -> str:
    """A value in lower case. Latin-1 and UTF-8 are read as letters; other bytes are kept, and so still compare."""
    is_latin_1 = "latin_1" in header.original_character_set
    return _raw(header, keyword).decode("latin-1" if is_latin_1 else "utf-8", "surrogateescape").casefold()


def _day(header: pydicom.Dataset, keyword: str) -> str:
    """A date's digits, `YYYYMMDD` if it is whole, or "" for a placeholder. Old files part them with dots."""
    digits = re.sub(rb"\D", b"", _raw(header, keyword))[:8].decode()
    return digits if digits and int(digits[:4]) in _YEARS and digits not in _PLACEHOLDER_DAYS else ""


def _date(day: str) -> date | None:
    with suppress(ValueError):
        return date.fromisoformat(day)
    return None


def _moment(day: str, clock: bytes) -> datetime | None:
    """Join a day and a time, `HHMMSS.FFFFFF`, whose later parts may be missing. Exactly midnight is a placeholder."""
    digits = re.split(rb"[^\d:]", clock)[0].replace(b":", b"").decode()
    if digits.strip("0") and (known_day := _date(day)):
        with suppress(ValueError):
            return datetime.combine(known_day, time.fromisoformat(digits))
    return None


def _acquired(header: pydicom.Dataset) -> datetime | None:
    return (
        _moment(_day(header, "AcquisitionDateTime"), _raw(header, "AcquisitionDateTime")[8:])
        or _moment(_day(header, "AcquisitionDate"), _raw(header, "AcquisitionTime"))
        or _moment(_day(header, "ContentDate"), _raw(header, "ContentTime"))
    )


def _plausible(header: pydicom.Dataset, keyword: str, limits: tuple[float, float], scale: float = 1) -> float | None:
    with suppress(ValueError):
        value = round(float(_raw(header, keyword)) * scale, 2)
        if limits[0] <= value <= limits[1]:
            return value
    return None


def _raw(dataset: pydicom.Dataset, keyword: str) -> bytes:
    """The stored bytes, since pydicom quotes a malformed value in a warning as soon as it decodes it."""
    element = dataset.get_item(keyword)
    return element.value.strip(b" \0") if element is not None and isinstance(element.value, bytes) else b""


def _codes(header: pydicom.Dataset, kind: str) -> list[pydicom.Dataset]:
    with suppress(Exception):  # a damaged sequence must not cost the file its patient
        return [code for code in header.get(f"{kind}CodeSequence") or () if isinstance(code, pydicom.Dataset)]
    return []


def _other_view(header: pydicom.Dataset) -> str:
    for code in _codes(header, "View"):
        if _raw(code, "CodingSchemeDesignator") == b"DCM" and _raw(code, "CodeValue") in _RIGHT_VENTRICLE_CODES:
            return "a view of the right ventricle"
    return _matching(_OTHER_VIEWS, header, "View")


def _matching(patterns: dict[str, str], header: pydicom.Dataset, kind: str) -> str:
    texts = [*(_raw(code, "CodeMeaning") for code in _codes(header, kind)), _raw(header, f"{kind}Name")]
    words = [text.decode("ascii", "replace").lower().replace("_", " ") for text in texts]
    return next((name for text in words for name, pattern in patterns.items() if re.search(pattern, text)), "")
