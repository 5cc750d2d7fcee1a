"""Giving new clips their subjects and visits, beside the clips of earlier exams. Nothing is merged on a doubt.

A clip that has been placed is never moved again, except by a person.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime

from sqlalchemy import select

from mce_monai.app.exam import naming
from mce_monai.app.exam.naming import ExamFile
from mce_monai.app.study_rows import spelling_of
from mce_monai.io.identity import Whereabouts, in_conflict, patients_of, visits_of
from mce_monai.records import schema
from mce_monai.records.clips import Cells, Clip, Header, add_subject, add_visit, clips_of, clips_where, folder_key
from mce_monai.records.decisions import subject_names
from mce_monai.records.transaction import Transaction


@dataclass(eq=False)
class Place:
    """Where a new clip belongs."""

    visit_id: int
    subject: str
    follows: Cells
    """The names that people have given to its subject or its visit, in place of ours."""


@dataclass(eq=False)
class _Member:
    """A new file, or a clip of an earlier exam."""

    whereabouts: Whereabouts
    file: ExamFile | None = None
    clip: Clip | None = None


@dataclass(eq=False)
class _Visit:
    """New files of one visit, with the earlier clips of that visit and of its patient."""

    files: list[ExamFile]
    fellows: list[Clip]
    known: list[Clip] = field(default_factory=list)
    """The clips whose subject it joins. Without any it is a new subject's."""


def place_new(records: Transaction, files: Sequence[ExamFile]) -> dict[ExamFile, Place]:
    """Find or add the subject and the visit of each file whose content no exam has seen."""
    new = [_Member(Header.of(f.origin, records.key).whereabouts(folder_key(records, f.path)), file=f) for f in files]
    patients = [_visits_of(records, own) for own in _grouped([*_related(records, new), *new], patients_of)]
    patients = [visits for visits in patients if visits]
    visit_folders = {name for visits in patients for name in naming.differing_folders([own.files for own in visits])}
    strangers = [own for visits in patients if (own := [visit for visit in visits if not visit.known])]
    places = _add_subjects(records, strangers, visit_folders)
    for visit in (visit for visits in patients for visit in visits if visit.known):
        places |= dict.fromkeys(visit.files, _join(records, visit, visit_folders))
    return places


def _related(records: Transaction, new: Sequence[_Member]) -> list[_Member]:
    """The earlier clips that share anything with the new files."""
    places, columns = [member.whereabouts for member in new], schema.clips.c
    shared = (
        (columns.identifier, [own.identity.identifier.decode() for own in places]),
        (columns.patient_name, [own.identity.name.decode() for own in places]),
        (columns.study, [own.study.decode() for own in places]),
        (columns.folder, [own.folder for own in places]),
    )
    clips = {clip.id: clip for column, values in shared for clip in clips_where(records, column, values)}.values()
    # A folder that has lost one of its hearts may have been used again, for another patient.
    reused = {clip.folder for clip in clips if clip.look.is_apical and not _is_there(records, clip)}
    return [
        _Member(clip.header.whereabouts(f"once {clip.folder}" if clip.folder in reused else clip.folder), clip=clip)
        for clip in sorted(clips, key=lambda clip: clip.id)
    ]


def _is_there(records: Transaction, clip: Clip) -> bool:
    """Whether a clip still lies in the folder in which it was last seen. A copy elsewhere does not count."""
    places = (records.folder / path for file in clip.files for path in file.paths)
    return any(place.exists() and folder_key(records, place) == clip.folder for place in places)


def _grouped(members: Sequence[_Member], numbers_of: Callable[[list[Whereabouts]], list[int]]) -> list[list[_Member]]:
    groups = defaultdict(list)
    for member, number in zip(members, numbers_of([member.whereabouts for member in members]), strict=True):
        groups[number].append(member)
    return list(groups.values())


def _visits_of(records: Transaction, patient: Sequence[_Member]) -> list[_Visit]:
    """One patient's visits that have new files, in the order of their dates."""
    identities = [member.whereabouts.identity for member in patient if member.file is not None]
    earlier, visits = [member.clip for member in patient if member.clip is not None], []
    for members in _grouped(patient, visits_of) if identities else ():
        visit = _Visit([m.file for m in members if m.file is not None], [m.clip for m in members if m.clip is not None])
        known = visit.fellows or earlier
        # Where a person has parted a patient's clips, the headers cannot say which part a new one belongs to.
        if visit.files and len({clip.subject for clip in known}) == 1:
            others = clips_where(records, schema.visits.c.subject_id, [known[0].subject_id])
            traits = [clip.header.identity for clip in others if clip.header.key == records.key.name]
            visit.known = [] if any(in_conflict(own, *identities) for own in traits) else known
        visits += [visit] if visit.files else []
    return sorted(visits, key=_start)


def _start(visit: _Visit) -> tuple[date, datetime]:
    return max((own.origin.study_date or date.min, own.origin.study_start or datetime.min) for own in visit.files)


def _add_subjects(
    records: Transaction, subjects: Sequence[Sequence[_Visit]], visit_folders: Collection[str]
) -> dict[ExamFile, Place]:
    """A subject is named after its folder, and numbered if other subjects' hearts lie there too."""
    members = [[file for visit in visits for file in visit.files] for visits in subjects]
    wanted = [naming.subject_name([visit.files for visit in visits], visit_folders) for visits in subjects]
    has_heart = [any(file.is_apical for file in files) for files in members]
    hearts = Counter(spelling_of(name) for name, is_heart in zip(wanted, has_heart, strict=True) if is_heart)
    taken, places = set(map(spelling_of, subject_names(records))), dict[ExamFile, Place]()
    for index in sorted(range(len(subjects)), key=lambda index: not has_heart[index]):
        name = naming.free_name(wanted[index], taken, is_shared=hearts[spelling_of(wanted[index])] > has_heart[index])
        subject_id, visit_names = add_subject(records, name), set[str]()
        for visit in subjects[index]:
            label = naming.free_name(naming.visit_name(visit.files, visit_folders), visit_names)
            places |= dict.fromkeys(visit.files, Place(add_visit(records, subject_id, label), name, {}))
    return places


def _join(records: Transaction, visit: _Visit, visit_folders: Collection[str]) -> Place:
    """The place of a known subject's new files, in a known visit or a new one."""
    first = visit.known[0]
    follows = {"subject": first.subject} if first.subject != first.own_labels["subject"] else {}
    if visit.fellows and len({clip.visit for clip in visit.fellows}) == 1:
        follows |= {"visit": first.visit} if first.visit != first.own_labels["visit"] else {}
        return Place(first.visit_id, first.subject, follows)
    subject_ids = {first.subject_id, *(clip.subject_id for clip in clips_of(records, first.subject))}
    ours = records.rows_among(select(schema.visits.c.name), schema.visits.c.subject_id, subject_ids)
    taken = {spelling_of(row["name"]) for row in ours} | {
        spelling_of(c.visit) for c in clips_of(records, first.subject)
    }
    # Whichever of its folders its earlier visits did not lie in names this one.
    earlier = {name for clip in visit.known for file in clip.files for name in file.shown.split("/")}
    for subject in (first.subject, first.own_labels["subject"], re.sub(r"-\d+$", "", first.own_labels["subject"])):
        earlier |= set(subject.split("/"))
    own = {*naming.folders_of(visit.files), naming.top_of(visit.files)} - earlier - {""}
    label = naming.free_name(naming.visit_name(visit.files, {*visit_folders, *own}), taken)
    return Place(add_visit(records, first.subject_id, label), first.subject, follows)
