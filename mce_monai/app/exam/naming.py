"""Naming new subjects and visits after their folders. A folder whose name gives a patient away is passed over."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path

from mce_monai.app.study_rows import spelling_of
from mce_monai.io.dicom_header import Origin
from mce_monai.records.clips import Look

NAMELESS = "subject"
_SAYS_NOTHING = re.compile(r"dicoms?|images?|data|exports?|us|echo", re.IGNORECASE)
_TIME = r"(d|w|wk|m|mo|y|yr|days?|weeks?|months?|years?)"
_IS_A_VISIT = re.compile(
    rf"base(line)?|screening|follow.?up.?\d*|fu.?\d*|(visit|v|t|tp|{_TIME}).?\d{{1,2}}|\d{{1,3}}.?{_TIME}",
    re.IGNORECASE,
)


@dataclass(eq=False)
class ExamFile:
    """One file of an export."""

    path: Path
    """Its whole path."""
    top: Path
    """The folder that was given to find it."""
    origin: Origin
    look: Look
    private_names: Collection[str] = ()
    """The names, among those of all files and folders of the export, that give a patient away."""

    @property
    def is_apical(self) -> bool:
        """Whether it seems to show the ventricle from the apex."""
        return self.look.is_apical or bool(self.origin.view)


def folders_of(files: Sequence[ExamFile]) -> list[str]:
    """Give the telling folders on the way to the one that holds all these files, from the input folder on."""
    hearts = [file for file in files if file.is_apical] or files
    folder, top = Path(os.path.commonpath([file.path.parent for file in hearts])), hearts[0].top
    below = folder.relative_to(top).parts if top in folder.parents else ()
    return [name for name in below if not _SAYS_NOTHING.fullmatch(name) and name not in hearts[0].private_names]


def top_of(files: Sequence[ExamFile]) -> str:
    """Give the name of the input folder of some files, unless they have several, or it gives a patient away."""
    names = {file.top.name for file in files} - {*files[0].private_names}
    return names.pop() if len({file.top for file in files}) == 1 and names else ""


def differing_folders(visits: Sequence[Sequence[ExamFile]]) -> set[str]:
    """Give the folders that tell one patient's visits apart, and that therefore name visits."""
    each = [{*folders_of(visit), top_of(visit)} for visit in visits]
    return set.union(*each) - set.intersection(*each) - {""}


def subject_name(visits: Sequence[Sequence[ExamFile]], visit_folders: Collection[str]) -> str:
    """Name a subject after the folders that all its visits share and that name no visit, or else the input folder."""
    first, *others = (folders_of(visit) for visit in visits)
    own = [name for name in first if all(name in other for other in others) and not _names_visit(name, visit_folders)]
    files = [file for visit in visits for file in visit]
    if own or any(name in files[0].private_names for name in files[0].path.relative_to(files[0].top).parts[:-1]):
        return "/".join(own) or NAMELESS
    top = top_of(files)
    return top if top and not _names_visit(top, visit_folders) else NAMELESS


def visit_name(files: Sequence[ExamFile], visit_folders: Collection[str]) -> str:
    """Name a visit after its folders, or give "" if none of them names a visit."""
    own = [name for name in folders_of(files) if _names_visit(name, visit_folders)]
    top = top_of(files)
    return "/".join(own) or (top if _names_visit(top, visit_folders) and not _SAYS_NOTHING.fullmatch(top) else "")


def _names_visit(folder: str, visit_folders: Collection[str]) -> bool:
    return folder in visit_folders or _IS_A_VISIT.fullmatch(folder) is not None


def free_name(wanted: str, taken: set[str], *, is_shared: bool = False) -> str:
    """Give a name that is like none of the `taken` ones, and add it to them.

    A name that is taken, or that `is_shared` with others who are being named, gets a number. So does an empty one.
    """
    numbered = (f"{wanted}-{number}" if wanted else str(number) for number in count(1))
    plain = [wanted] if wanted and not is_shared and wanted != NAMELESS else []
    name = next(name for name in chain(plain, numbered) if spelling_of(name) not in taken)
    taken.add(spelling_of(name))
    return name
