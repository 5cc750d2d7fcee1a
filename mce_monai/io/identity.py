"""Deciding which files are one patient's, and which are one visit's. On any doubt, files are kept apart.

Values are only ever compared for equality, so everything here works just as well on keyed hashes of them.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from scipy.cluster.hierarchy import DisjointSet


class Identity(NamedTuple):
    """What a file says about its patient. A trait is empty where the file has none, or only a placeholder."""

    identifier: bytes = b""
    name: bytes = b""
    birth_date: bytes = b""
    sex: bytes = b""

    @property
    def names_someone(self) -> bool:
        """Whether it has an identifier or a name."""
        return bool(self.identifier or self.name)


class Whereabouts(NamedTuple):
    """Whose a file says it is, where it lies, and of which study it is. What is not known is empty."""

    identity: Identity
    folder: Hashable
    study: bytes = b""
    """The study's UID."""
    study_day: Hashable = None
    study_start: Hashable = None
    """The study's date and time together."""


# Any one of these sets of traits picks out a person. A name alone does not, since people share names.
# Those with the identifier and a second trait matter where an identifier turns out to be shared.
_TELLING_TRAITS = (("identifier",), ("identifier", "name"), ("identifier", "birth_date"), ("name", "birth_date"))


def in_conflict(*identities: Identity) -> bool:
    """Say whether any two of the identities speak against each other, by giving one trait different values."""
    return any(len(set(values) - {b""}) > 1 for values in zip(*identities, strict=True))


def show_one_patient(first: Identity, second: Identity) -> bool:
    """Say whether two identities share an identifier, or a name and a birth date, and are not in conflict.

    This is not transitive: an identity with few traits can match two that are in conflict. `patients_of` allows for it.
    """
    return not in_conflict(first, second) and any(
        _values(first, traits) is not None and _values(first, traits) == _values(second, traits)
        for traits in _TELLING_TRAITS
    )


def numbered_apart(identities: Iterable[Identity]) -> list[int]:
    """Number identities from 1, so that no two in conflict share a number. One without any trait gets 0."""
    groups: list[list[Identity]] = []
    numbers = []
    for identity in identities:
        if not any(identity):
            numbers.append(0)
            continue
        place = next((place for place, group in enumerate(groups) if not in_conflict(identity, *group)), len(groups))
        if place == len(groups):
            groups.append([])
        groups[place].append(identity)
        numbers.append(place + 1)
    return numbers


def patients_of(files: Sequence[Whereabouts]) -> list[int]:
    """Give each file a number that it shares with the other files of its patient, and with no others.

    Files are joined on one kind of evidence after another. Evidence that would put two files in conflict together
    joins none of the files that it touches, so a file with few traits cannot bridge two patients. Which files belong
    together does not depend on their order.
    """
    patients = list(range(len(files)))

    def join_on(keys: Sequence[Hashable]) -> list[int]:
        return _joined(patients, keys, lambda places: not in_conflict(*(files[place].identity for place in places)))

    # Files that say exactly the same of someone, in the same study and folder.
    patients = join_on([file if file.identity.names_someone else None for file in files])
    for traits in _TELLING_TRAITS:
        patients = join_on([_values(file.identity, traits) for file in files])
    # A name counts within a study, and a study counts within a folder: an anonymiser may give everyone one UID.
    patients = join_on([(file.identity.name, _study_key(file)) if file.identity.name else None for file in files])
    patients = join_on([(file.folder, _study_key(file)) if file.study else None for file in files])
    # A file with nothing to go by, such as a video, belongs to its folder's patient unless the folder has several.
    is_loose = [not (file.study or file.identity.names_someone) for file in files]
    residents = defaultdict(set)
    for file, patient, loose in zip(files, patients, is_loose, strict=True):
        if not loose:
            residents[file.folder].add(patient)
    return join_on([(file.folder,) if len(residents[file.folder]) <= 1 else None for file in files])


def visits_of(files: Sequence[Whereabouts]) -> list[int]:
    """Give each of one patient's files a number that it shares with the other files of its visit.

    A visit is a study on one day, or else a folder on one day. Studies that start at the same moment are one visit if
    they share a folder, or have one file each. A file without a study or a date joins its folder's only other visit.
    """
    visits = _joined(range(len(files)), [_study_key(file) for file in files])
    visits = _joined(visits, [(file.study_start, file.folder) if file.study_start else None for file in files])
    sizes = Counter(file.study for file in files)
    visits = _joined(visits, [file.study_start if sizes[file.study] == 1 else None for file in files])
    stated = defaultdict(set)
    for file, visit in zip(files, visits, strict=True):
        if file.study or file.study_day:
            stated[file.folder].add(visit)
    return _joined(visits, [(file.folder,) if len(stated[file.folder]) == 1 else None for file in files])


def _values(identity: Identity, traits: Sequence[str]) -> tuple[bytes, ...] | None:
    """The values of these traits, or None if one of them is not known."""
    values = tuple(getattr(identity, trait) for trait in traits)
    return values if all(values) else None


def _study_key(file: Whereabouts) -> Hashable:
    return file.study or file.folder, file.study_day


def _joined(
    groups: Sequence[int], keys: Sequence[Hashable], may_join: Callable[[list[int]], bool] | None = None
) -> list[int]:
    """Give each file's group, once groups whose files share a key are joined. An empty key is shared with nobody.

    `may_join` gets the places of all the files that would end up in one group. If it refuses, they stay as they were.
    """
    linked, group_with_key = DisjointSet(groups), dict[Hashable, int]()
    for group, key in zip(groups, keys, strict=True):
        if key:
            linked.merge(group, group_with_key.setdefault(key, group))
    members = defaultdict(list)
    for place, group in enumerate(groups):
        members[linked[group]].append(place)
    allowed = {root for root, places in members.items() if may_join is None or may_join(places)}
    return [linked[group] if linked[group] in allowed else group for group in groups]
