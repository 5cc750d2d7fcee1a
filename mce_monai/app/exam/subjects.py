"""Grouping an export's files into subjects and visits. Identifiers group them, and are written nowhere."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from itertools import count
from pathlib import Path
from typing import NamedTuple

from mce_monai.app.exam.sorting import Sorted
from mce_monai.io.dicom_header import Origin, stage_names
from mce_monai.io.identity import Whereabouts, patients_of, visits_of

_SAYS_NOTHING = re.compile(r"dicoms?|images?|data|exports?|us|echo", re.IGNORECASE)


@dataclass
class ExamFile:
    """One file of an export."""

    path: Path
    """Its whole path."""
    top: Path
    """The folder that was given to find it."""
    origin: Origin
    found: Sorted

    @property
    def is_apical(self) -> bool:
        """Whether it seems to show the ventricle from the apex."""
        return self.found.is_apical or bool(self.origin.view)


class Earlier(NamedTuple):
    """What a file's row said before this run."""

    subject: str
    visit: str
    typed: Collection[str] = ()
    """The columns whose cells are a person's."""


def labels_of(
    files: Sequence[ExamFile], earlier: Mapping[Path, Earlier], taken: Collection[str] = ()
) -> list[dict[str, str]]:
    """Give each file's `subject`, `visit` and `stage`.

    `patients_of` and `visits_of` say which files belong together. Visits are numbered in the order of their dates.
    A subject is named after its folder, or numbered if other subjects' hearts lie there too.

    Args:
        files: all files of the export.
        earlier: the subject and visit that files had in the last run, which they keep.
        taken: the subjects of other exports in the same table, whose names no new subject gets.
    """
    members = _grouped(files, patients_of)
    labels = {}
    for own, name in zip(members, _subject_names(members, earlier, taken), strict=True):
        visits = sorted(_grouped(own, visits_of), key=_start)
        known = _kept(visits, earlier, "visit")
        numbers = (str(number) for number in count(1) if str(number) not in known)
        for visit, kept in zip(visits, known, strict=True):
            label = kept or next(numbers)
            for file, stage in zip(visit, stage_names([file.origin for file in visit]), strict=True):
                labels[file.path] = {"subject": name, "visit": label, "stage": stage}
    return [labels[file.path] for file in files]


def _grouped(files: Sequence[ExamFile], numbers_of: Callable[[list[Whereabouts]], list[int]]) -> list[list[ExamFile]]:
    groups = defaultdict(list)
    numbers = numbers_of([file.origin.whereabouts(file.path.parent) for file in files])
    for file, number in zip(files, numbers, strict=True):
        groups[number].append(file)
    return list(groups.values())


def _start(visit: Sequence[ExamFile]) -> tuple[date, datetime]:
    return max((file.origin.study_date or date.min, file.origin.study_start or datetime.min) for file in visit)


def _subject_names(
    members: Sequence[Sequence[ExamFile]], earlier: Mapping[Path, Earlier], others: Collection[str]
) -> list[str]:
    folders = [_folder_name(own) for own in members]
    has_heart = [any(file.is_apical for file in own) for own in members]
    hearts = Counter(name.casefold() for name, is_heart in zip(folders, has_heart, strict=True) if is_heart)
    names = _kept(members, earlier, "subject")
    taken = {name.casefold() for name in (*names, *others)}
    for index in sorted((n for n, name in enumerate(names) if not name), key=lambda index: not has_heart[index]):
        folder = folders[index]
        plain = [folder] if hearts[folder.casefold()] <= has_heart[index] else []
        numbered = (f"{folder}-{number}" for number in count(1))
        names[index] = next(name for own in (plain, numbered) for name in own if name.casefold() not in taken)
        taken.add(names[index].casefold())
    return names


def _kept(groups: Sequence[Sequence[ExamFile]], earlier: Mapping[Path, Earlier], column: str) -> list[str]:
    """The subject or the visit that each group of files keeps from the last run, or "" for none.

    Only a person can give two groups one name. A typed name spreads to no file that has another from us.
    """
    names, claimed = [], set()
    for files in groups:
        rows = [earlier[file.path] for file in files if file.path in earlier]
        ours = _commonest([getattr(row, column) for row in rows if column not in row.typed])
        typed = _commonest([getattr(row, column) for row in rows if column in row.typed])
        if ours and ours != typed:
            names.append("" if ours in claimed else ours)
            claimed.add(ours)
        else:
            names.append(typed)
    return names


def _folder_name(files: Sequence[ExamFile]) -> str:
    """The path, below the input folder, of the folder that holds all these files; or else the input folder's name."""
    folder, top = Path(os.path.commonpath([file.path.parent for file in files])), files[0].top
    below = folder.relative_to(top).parts if top in folder.parents else ()
    return "/".join(part for part in below if not _SAYS_NOTHING.fullmatch(part)) or top.name or "subject"


def _commonest(names: Sequence[str]) -> str:
    counts = Counter(name for name in names if name)
    return counts.most_common(1)[0][0] if counts else ""
