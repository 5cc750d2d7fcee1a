"""The files that `exam` has seen, each known by its content, with what was found in them and decided about them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Column, Table, insert, select, update

from mce_monai.clinical.findings import Row
from mce_monai.io.dicom_header import Origin
from mce_monai.io.digests import digest
from mce_monai.io.identity import Identity, Whereabouts
from mce_monai.io.names import real_path
from mce_monai.records import schema
from mce_monai.records.key import RecordsKey
from mce_monai.records.places import ids_of, paths_to
from mce_monai.records.transaction import Transaction

Cells = dict[str, str]
"""Some cells of a row of `clips.csv`, by their columns."""
KEPT = "kept take"
"""The decision that is implied when a person reads a chosen take. No column of a table can have this name."""
BY_A_PERSON = "decided by a person"
UNREAD = "?"
"""Begins the `content` of a clip that is known only from an earlier table, and whose file was not at hand."""


@dataclass
class Look:
    """What a quick look has found in one file. It holds nothing from the file's header but sizes and times."""

    view: str = ""
    """`A2C`, `A4C`, `unsure` or `other`; empty if the file could not be read."""
    fault: str = ""
    """Why it cannot be used, if it cannot."""
    frames: int = 0
    seconds: float | None = None
    is_calibrated: bool = False
    is_contrast: bool = False
    has_flash: bool = False
    is_mirrored: bool = False
    clarity: float = 0.0
    """How sure the network is of the wall, from 0 to 1."""
    pixels: str = ""
    """A hash of the frames that were looked at."""
    content: str = ""
    """A hash of the whole file."""
    thumbnail: str = ""
    """Its picture's path in the output folder."""

    @property
    def is_apical(self) -> bool:
        """Whether it looks like a view from the apex."""
        return self.view in ("A2C", "A4C", "unsure")


@dataclass(frozen=True)
class Header:
    """What may be stored of a file's `Origin`. What the file does not say is empty or None."""

    traits: list[str] = field(default_factory=lambda: [""] * len(Identity._fields))
    """The keyed hash of each trait of its `Identity`."""
    study: str = ""
    study_start: str = ""
    """Both are keyed hashes too."""
    day: int | None = None
    """The study's day, shifted."""
    taken_s: int | None = None
    """When the clip was taken, in seconds of the same shifted calendar."""
    key: str = ""
    """The name of the key. Values under different keys cannot be compared."""
    heart_rate_bpm: float | None = None
    body: Cells = field(default_factory=dict)
    """The patient's `sex`, `height_cm` and `weight_kg`."""
    stage: str = ""
    stage_number: int | None = None
    view: str = ""
    other_view: str = ""

    @classmethod
    def of(cls, origin: Origin, key: RecordsKey) -> "Header":
        """Give the header of a file under a folder's key."""
        taken_s = None
        if (taken := origin.acquired) is not None:
            taken_s = ((key.shifted(taken.date()) * 24 + taken.hour) * 60 + taken.minute) * 60 + taken.second
        sizes = {"height_cm": origin.height_cm, "weight_kg": origin.weight_kg}
        body = {name: f"{size:g}" for name, size in sizes.items() if size is not None}
        return cls(
            traits=[key.hashed(trait) for trait in origin.identity],
            study=key.hashed(origin.study),
            study_start=key.hashed(origin.study_start.isoformat() if origin.study_start else ""),
            day=None if origin.study_date is None else key.shifted(origin.study_date),
            taken_s=taken_s,
            key=key.name,
            heart_rate_bpm=origin.heart_rate_bpm,
            body=({"sex": origin.identity.sex.decode()} if origin.identity.sex else {}) | body,
            stage=origin.stage,
            stage_number=origin.stage_number,
            view=origin.view,
            other_view=origin.other_view,
        )

    @property
    def identity(self) -> Identity:
        """Its patient's hashed traits."""
        return Identity(*(trait.encode() for trait in self.traits))

    def whereabouts(self, folder: str) -> Whereabouts:
        """Give what decides the patient and the visit of its file, which lies in a `folder` of any unique name."""
        return Whereabouts(self.identity, folder, self.study.encode(), self.day, self.study_start)


class File(NamedTuple):
    """One place where a clip lies, or lay."""

    id: int
    paths: list[str]
    """The way to it from the results folder, and its whole path. Without the folder's key there are none."""
    shown: str
    is_gone: bool


class Decision(NamedTuple):
    """What a person has said about one cell of a clip's row. `schema.decisions` describes each field."""

    cell: str
    value: str | None
    replaced: str
    was_used: bool
    reader: str
    time: str
    made_in: str


@dataclass(eq=False)
class Clip:
    """One content, wherever it lies. `schema.clips` describes the fields."""

    id: int
    content: str
    subject_id: int
    visit_id: int
    own_labels: Cells
    """The `subject` and `visit` that its header and its folder give it."""
    follows: Cells
    subject: str
    look: Look
    header: Header
    folder: str
    copy_of: str | None
    options: dict[str, Any]
    result: str | None
    files: list[File]
    """Those that are at hand come first. There are none if other content has taken the place of each."""
    history: list[Decision]

    @property
    def standing(self) -> dict[str, Decision]:
        """The last decision on each cell, unless that has left the cell to us again."""
        last = {decision.cell: decision for decision in self.history}
        return {cell: decision for cell, decision in last.items() if decision.value is not None}

    @property
    def decided(self) -> Cells:
        """The cells that are a person's."""
        return {cell: decision.value or "" for cell, decision in self.standing.items()}

    @property
    def labels(self) -> Cells:
        """The `subject` and `visit` that we propose."""
        return self.own_labels | self.follows

    @property
    def visit(self) -> str:
        """Its visit's name once decisions are applied."""
        return self.decided.get("visit", self.labels["visit"])

    @property
    def name(self) -> str:
        """What messages call it."""
        return self.files[0].shown.rpartition("/")[2] if self.files else self.result or "a replaced file"

    @property
    def is_at_hand(self) -> bool:
        """Whether one of its files was there when it was last looked for."""
        return bool(self.files and self.files[0].paths) and not self.files[0].is_gone


def clips_where(records: Transaction, column: Column, values: Iterable[Any]) -> list[Clip]:
    """Give the clips, in the order in which they were first seen, that have one of the `values` in a `column`.

    The column may be one of `schema.clips`, `schema.visits` or `schema.subjects`.
    """
    names = schema.subjects.c.name.label("own_subject"), schema.visits.c.name.label("own_visit")
    query = select(schema.clips, schema.visits.c.subject_id, *names)
    query = query.select_from(schema.clips.join(schema.visits).join(schema.subjects))
    rows = sorted(records.rows_among(query, column, values), key=lambda row: row["id"])
    ids, files, history = [row["id"] for row in rows], defaultdict(list), defaultdict(list)
    for row in records.rows_among(select(schema.files).order_by("is_gone", "id"), schema.files.c.clip_id, ids):
        paths = records.key.unsealed_json(row["paths"], [])
        files[row["clip_id"]].append(File(row["id"], paths, row["shown"], row["is_gone"]))
    for row in records.rows_among(select(schema.decisions).order_by("id"), schema.decisions.c.clip_id, ids):
        history[row["clip_id"]].append(Decision(*(row[name] for name in Decision._fields)))
    plain = ("id", "content", "subject_id", "visit_id", "follows", "subject", "folder", "copy_of")
    return [
        Clip(
            own_labels={"subject": row["own_subject"], "visit": row["own_visit"]},
            look=Look(**row["look"]),
            header=Header(**row["header"]),
            options=records.key.unsealed_json(row["options"], {}),
            result=row["result"],
            files=files[row["id"]],
            history=history[row["id"]],
            **{name: row[name] for name in plain},
        )
        for row in rows
    ]


def clips_of(records: Transaction, subject: str) -> list[Clip]:
    """Give the clips that belong to a subject once decisions are applied."""
    return clips_where(records, schema.clips.c.subject, [subject])


def seen_columns(records: Transaction, look: Look, header: Header, path: Path, options: dict[str, Any]) -> Row:
    """Give the columns of a clip that are renewed whenever it is seen: at `path`, by an exam with these `options`."""
    traits = dict(zip(Identity._fields, header.traits, strict=True))
    return {
        "look": asdict(look),
        "header": asdict(header),
        "identifier": traits["identifier"] or None,
        "patient_name": traits["name"] or None,
        "study": header.study or None,
        "folder": folder_key(records, path),
        "pixels": look.pixels or None,
        "options": records.key.sealed_json(options),
    }


def folder_key(records: Transaction, path: Path) -> str:
    """Give the keyed hash of the folder that holds a file."""
    return records.key.hashed(str(real_path(path.parent)))


def add_subject(records: Transaction, name: str) -> int:
    """Add a subject, and give its id."""
    return _added(records, schema.subjects, {"name": name})


def add_visit(records: Transaction, subject_id: int, name: str) -> int:
    """Add a visit of a subject, and give its id."""
    return _added(records, schema.visits, {"subject_id": subject_id, "name": name})


def add_clip(records: Transaction, **columns: Any) -> int:
    """Add a clip with these columns, and give its id."""
    records.mark("subject", [columns["subject"]])
    return _added(records, schema.clips, {"follows": {}} | columns)


def file_columns(records: Transaction, path: Path) -> Row:
    """Give the columns of `schema.files` that say where a file lies."""
    paths = records.key.sealed_json(paths_to(path, records.folder))
    return ids_of(path, records.folder)._asdict() | {"paths": paths, "is_gone": False}


def add_file(records: Transaction, clip_id: int, path: Path, shown: str) -> None:
    """Note a further place where a clip lies."""
    _added(records, schema.files, {"clip_id": clip_id, "shown": shown} | file_columns(records, path))


def _added(records: Transaction, table: Table, columns: Row) -> int:
    return records.connection.execute(insert(table), columns).lastrowid


def update_clip(records: Transaction, clip: Clip, **columns: Any) -> None:
    """Change some columns of a clip, and note that its subject's tables are stale."""
    records.connection.execute(update(schema.clips).filter_by(id=clip.id), columns)
    records.mark("subject", [clip.subject, columns.get("subject", clip.subject)])


def place_of(file: File, content: str, results_folder: Path) -> Path | None:
    """Give the path at which a file still has that `content`, if there is one."""
    places = (results_folder / path for path in file.paths)
    return next((place for place in places if place.exists() and digest(place) == content), None)
