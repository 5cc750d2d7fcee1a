"""Telling whether a file's or a folder's name gives away what a header says about its patient."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import date
from functools import lru_cache
from itertools import product

from mce_monai.io.dicom_header import Origin

LEFT_OUT = "\N{HORIZONTAL ELLIPSIS}"
_LEAST_IDENTIFIER_LENGTH = 4  # a shorter one, such as P1, is no hospital's number, and would often match by chance
_LEAST_NUMBER_LENGTH = 5  # of a number within an identifier, which may be typed without its prefix
_LEAST_NAME_LENGTH = 3
_LEAST_NAME_LENGTH_IN_A_WORD = 5
_MONTHS = (
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
)


def names_patient(name: str, origins: Collection[Origin]) -> bool:
    """Say whether a name holds the identifier, a name, the birth date, the study's date or its UID of any origin.

    Example:
        >>> from mce_monai.io.identity import Identity
        >>> origins = [Origin(Identity(b"mrn030555", b"roe ann", b"19610403"))]
        >>> [names_patient(name, origins) for name in ("Roe_A", "03.04.1961", "3 Apr 61", "30555", "annual", "m03")]
        [True, True, True, True, False, False]
    """
    words, squeezed = set(re.findall(r"[^\W\d_]+", name.casefold())), _squeezed(name)
    for own_words, own_texts in {_marks_of(origin) for origin in origins}:
        if words & own_words or any(text in squeezed for text in own_texts):
            return True
    return False


def stand_in_name(content: str) -> str:
    """Give what a file whose name gives its patient away is called, after the hash of its `content`."""
    return f"clip-{content[-6:]}"


@lru_cache(maxsize=1024)
def _marks_of(origin: Origin) -> tuple[frozenset[str], frozenset[str]]:
    """The words that give a patient away if they stand alone, and the texts that do so anywhere in a name."""
    identifier, name, birth_date, _ = (trait.decode(errors="ignore") for trait in origin.identity)
    parts = re.findall(r"[^\W\d_]+", name)
    numbers = [_squeezed(text) for text in (identifier.partition("\\")[0], name, origin.study.decode(errors="ignore"))]
    texts = {text for text in numbers if len(text) >= _LEAST_IDENTIFIER_LENGTH}
    texts |= {part for part in parts if len(part) >= _LEAST_NAME_LENGTH_IN_A_WORD}
    texts |= {number for number in re.findall(r"[1-9]\d*", identifier) if len(number) >= _LEAST_NUMBER_LENGTH}
    days = [birth_date, *(f"{day:%Y%m%d}" for day in (origin.study_date, origin.acquired) if day is not None)]
    texts |= {spelling for day in days if len(day) == 8 for spelling in _spellings_of(day)}
    return frozenset(part for part in parts if len(part) >= _LEAST_NAME_LENGTH), frozenset(texts)


def _spellings_of(day: str) -> Iterator[str]:
    """The ways to write a `YYYYMMDD` without separators, with the month as a number or in English."""
    yield day
    with suppress(ValueError):
        known = date.fromisoformat(day)
        name = _MONTHS[known.month - 1]
        forms = [(day[4:6], day[6:]), *product((name[:3], name), (day[6:], str(known.day)))]
        for year, (month, number) in product((day[:4], day[2:4]), forms):
            yield from (year + month + number, number + month + year, month + number + year)


def _squeezed(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold())
