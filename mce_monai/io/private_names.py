"""Telling whether a file's or a folder's name gives away what a header says about its patient."""

import re
from collections.abc import Collection
from functools import lru_cache

from mce_monai.io.dicom_header import Origin

LEFT_OUT = "\N{HORIZONTAL ELLIPSIS}"
_LEAST_IDENTIFIER_LENGTH = 4  # a shorter one, such as P1, is no hospital's number, and would often match by chance
_LEAST_NAME_LENGTH = 3
_LEAST_NAME_LENGTH_IN_A_WORD = 5


def names_patient(name: str, origins: Collection[Origin]) -> bool:
    """Say whether a name holds the identifier, a name, the birth date, the study's date or its UID of any origin.

    Example:
        >>> from mce_monai.io.identity import Identity
        >>> origins = [Origin(Identity(b"7", b"roe ann", b"19610423"))]
        >>> [names_patient(name, origins) for name in ("Roe_A", "23.04.1961", "annual", "case7")]
        [True, True, False, False]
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
    days = [birth_date, *(f"{day:%Y%m%d}" for day in (origin.study_date, origin.acquired) if day is not None)]
    for year, month, day in ((own[:4], own[4:6], own[6:]) for own in days if len(own) == 8):
        for own_year in (year, year[2:]):
            texts |= {own_year + month + day, day + month + own_year, month + day + own_year}
    return frozenset(part for part in parts if len(part) >= _LEAST_NAME_LENGTH), frozenset(texts)


def _squeezed(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold())
