"""`edits.json`: what people have changed in one result, when, and whether they have signed it."""

import getpass
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from pydantic import Field

from mce_monai.clinical.edits import NO_EDITS, Checked, Edits, Patch
from mce_monai.clinical.measures import Use, measures_for
from mce_monai.errors import InputError
from mce_monai.io.digests import digest
from mce_monai.io.files import read_json, write_text

EDITS_FILE, EDITS_VERSION = "edits.json", 1
State = Literal["open", "signed", "rejected"]
Values = dict[str, float]


class ConflictError(InputError):
    """A reading is no longer as the person who wants to change it last saw it."""


class Change(Checked):
    """One entry of a reading's history."""

    reader: str
    time: str
    action: str
    """Such as `trace`, `undo`, `options` or `signed`."""
    before: Patch = Field(default_factory=dict)
    after: Patch = Field(default_factory=dict)
    measures_before: Values = Field(default_factory=dict)
    measures_after: Values = Field(default_factory=dict)
    """Those that the change has moved. All the signed ones come after `signed`, and before `reopened`."""
    comment: str = ""


class Reading(Checked):
    """The edits of one result, with their history."""

    state: State = "open"
    edits: Edits = NO_EDITS
    history: tuple[Change, ...] = ()
    undoable: tuple[int, ...] = ()
    redoable: tuple[int, ...] = ()
    """Places in the history, of which the last is the next to be undone or redone."""
    signed_measures: Values = Field(default_factory=dict)

    @property
    def revision(self) -> int:
        """A number that grows with every change."""
        return len(self.history)

    @property
    def was_edited(self) -> bool:
        """Whether its edits were ever changed, even if that has been undone."""
        return any(change.after for change in self.history)

    def verdict(self) -> dict[str, str]:
        """Give the `state` and, unless that is open, the `reader` who set it, the `time` and their `comment`."""
        last = {} if self.state == "open" else self.history[-1].model_dump(include={"reader", "time", "comment"})
        return {"state": self.state} | last

    def patch_for(self, action: Literal["undo", "redo"]) -> Patch:
        """Give the patch that undoes or redoes one step."""
        if not (steps := self.undoable if action == "undo" else self.redoable):
            raise InputError(f"there is nothing to {action}")
        return self.history[steps[-1]].before if action == "undo" else self.history[steps[-1]].after

    def edited(self, edits: Edits, reader: str, action: str, before: Values, after: Values) -> "Reading":
        """Give the reading with new `edits`, which have turned the measures `before` into those `after`."""
        self.require_open()
        moved = [name for name in before | after if before.get(name) != after.get(name)]
        change = Change(
            reader=reader,
            time=now(),
            action=action,
            before=edits.patch_to(self.edits),
            after=self.edits.patch_to(edits),
            measures_before={name: before[name] for name in moved if name in before},
            measures_after={name: after[name] for name in moved if name in after},
        )
        undoable, redoable = {
            "undo": (self.undoable[:-1], self.redoable + self.undoable[-1:]),
            "redo": (self.undoable + self.redoable[-1:], self.redoable[:-1]),
        }.get(action, ((*self.undoable, self.revision), ()))
        return Reading(edits=edits, history=(*self.history, change), undoable=undoable, redoable=redoable)

    def starting_from(self, edits: Edits, reader: str) -> "Reading":
        """Give the reading with the `edits` that a result of 0.1.0 was made with. Undo does not go back past them."""
        if edits == self.edits:
            return self
        return self.edited(edits, reader, "carried over from 0.1.0", {}, {}).model_copy(update={"undoable": ()})

    def judged(self, state: State, reader: str, measures: Values, comment: str = "") -> "Reading":
        """Give the reading as signed with these `measures`, as rejected, or as open again."""
        if state != "open":
            self.require_open()
        signed = measures if state == "signed" else {}
        change = Change(
            reader=reader,
            time=now(),
            action="reopened" if state == "open" else state,
            measures_before=self.signed_measures,
            measures_after=signed,
            comment=comment,
        )
        return self.model_copy(update={"state": state, "history": (*self.history, change), "signed_measures": signed})

    def require_open(self) -> None:
        """Raise `ConflictError` if the reading is signed or rejected."""
        if self.state != "open":
            raise ConflictError(f"this result is {self.state}; reopen it to change it")


class Readings(Checked):
    """The content of `edits.json`."""

    format_version: int = EDITS_VERSION
    input_digest: str = ""
    """The hash of the input that was read. Another input never gets these edits."""
    main: Reading = Reading()
    """The reading that the result follows."""
    blind: dict[str, Reading] = Field(default_factory=dict)
    """Each blind reader's own, which changes no result."""

    def of_reader(self, blind_reader: str | None) -> Reading:
        """Give a blind reader's reading or, for None, the main one."""
        return self.main if blind_reader is None else self.blind.get(blind_reader, Reading())


def read_readings(folder: Path) -> Readings:
    """Read the `edits.json` of a result's folder. Without that file there are no edits."""
    if not (path := folder / EDITS_FILE).is_file():
        return Readings()
    content = read_json(path)
    if isinstance(version := content.get("format_version"), int) and version > EDITS_VERSION:
        raise InputError(f"{path} was written by a newer mce_monai")
    try:
        return Readings.of(content)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def change_reading(
    folder: Path, input_digest: str, change: Callable[[Reading], Reading], blind_reader: str | None = None
) -> Reading:
    """Replace a stored reading by what `change` makes of it, while nobody else can, and give the new one."""
    with edits_lock(folder.parent):
        readings = read_readings(folder)
        new = change(readings.of_reader(blind_reader))
        part = {"main": new} if blind_reader is None else {"blind": readings.blind | {blind_reader: new}}
        content = readings.model_copy(update={"input_digest": input_digest or readings.input_digest, **part})
        write_text(folder / EDITS_FILE, content.model_dump_json() + "\n", durable=True)
    return new


def edits_lock(output_dir: Path) -> FileLock:
    """Give the lock on every `edits.json` of an output folder."""
    return FileLock(output_dir / ".edits.lock")


def edits_digest(edits: Edits) -> str | None:
    """Give the hash by which a result shows which edits it follows; None for none."""
    return digest(edits.model_dump(mode="json", exclude_defaults=True, exclude={"given"})) if edits.in_words() else None


def comparable_values(measures: Mapping[str, Any], tables: Mapping[str, Mapping[str, Any]]) -> Values:
    """Give a result's numeric measures, and each segment's beta and flow under names such as `beta_per_s/9`."""
    values, table = dict(measures), tables.get("perfusion", {})
    for name in measures_for(Use.OF_SEGMENTS):
        values |= {f"{name}/{s}": v for s, v in zip(table.get("segment", ()), table.get(name, ()), strict=False)}
    return {name: value for name, value in values.items() if isinstance(value, int | float)}


def login_name() -> str:
    """Give the name that stands in the record for a reader who has given none."""
    with suppress(OSError, KeyError):
        return getpass.getuser()
    return "unnamed"


def now() -> str:
    """Give the local time as the records state it."""
    return datetime.now().astimezone().isoformat(timespec="seconds")
