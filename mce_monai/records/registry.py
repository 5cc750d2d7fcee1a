"""Which input each subfolder of a results folder belongs to, and where that input lies."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import NamedTuple

from natsort import natsorted
from sqlalchemy import Column, RowMapping, insert, select, update

from mce_monai.clinical.edits import Edits
from mce_monai.clinical.findings import Row
from mce_monai.errors import InputError
from mce_monai.io.digests import digest
from mce_monai.records import schema
from mce_monai.records.entries import Entry
from mce_monai.records.layout import RESERVED_NAMES
from mce_monai.records.places import PlaceIds, ids_of, paths_to
from mce_monai.records.readings import EDITS_FILE, edits_digest, read_readings
from mce_monai.records.staging import finish_abandoned, stored_record
from mce_monai.records.transaction import Transaction

Uses = Mapping[str, Path | None]
"""The further files that an input is analysed with, such as its `model`, by the names of their options."""
_RESULTS = schema.results.c


class Request(NamedTuple):
    """An input that needs a name."""

    entry: Entry
    uses: Uses
    labels: Mapping[str, str] | None = None
    """Further columns of its row in the summary."""
    edits: Edits | None = None
    """If it has been analysed already, the edits that it follows."""
    name: str | None = None
    """The name that is its own, if that is known."""


def take_stock(records: Transaction) -> set[str]:
    """Mend what killed runs have left, register results that were copied in, and give every name that is taken."""
    present = [path.name for path in os.scandir(records.folder)]
    if os.access(records.folder, os.W_OK):
        finish_abandoned(records.folder, present)
    taken = set(records.values(select(_RESULTS.name)))
    for name in natsorted(name for name in set(present) - taken - set(RESERVED_NAMES) if not name.startswith(".")):
        path = records.folder / name
        if record := stored_record(path):
            columns = {"name": name, "source_id": record["source_id"], "input_digest": record.get("input_digest")}
            records.connection.execute(insert(schema.results), columns)
        if not path.is_dir() or any(path.iterdir()):
            taken.add(name)
    return taken | set(RESERVED_NAMES)


def reserve(records: Transaction, requests: Sequence[Request]) -> list[Entry]:
    """Give each entry the `name` of a subfolder that is its own, and its `source_id`.

    An input keeps the name that it had before. A name that belongs to another input, or to anything else in the folder,
    gets -2, -3, ... added.
    """
    taken = {name.casefold() for name in take_stock(records)}
    numbers: dict[str, Iterator[int]] = defaultdict(lambda: count(1))
    claims = [_Claim(records, request) for request in requests]
    _find_own_names(records, claims)
    reserved = []
    for claim in claims:
        request, name = claim.request, claim.name
        entry = request.entry
        while name is None:
            number = next(numbers[entry.name.casefold()])
            candidate = entry.name if number == 1 else f"{entry.name}-{number}"
            name = None if candidate.casefold() in taken else candidate
        if claim.name is None:
            taken.add(name.casefold())
            records.connection.execute(insert(schema.results), {"name": name, "source_id": claim.ids.source_id})
        reserved.append(replace(entry, name=name, source_id=claim.ids.source_id, is_reserved=True))
        locate(records, reserved[-1], request.uses)
        if request.labels is not None:
            set_labels(records, name, request.labels)
    return reserved


def locate(records: Transaction, entry: Entry, uses: Uses | None = None) -> None:
    """Note where the input of a reserved entry lies. Without `uses`, its further files stay as they were."""
    files = stored_paths(records, entry.name).get("files", {}) if uses is None else {}
    given = {"input": entry.path, **(uses or {})}
    files |= {role: paths_to(path, records.folder) for role, path in given.items() if path is not None}
    paths = records.key.sealed_json({"input": entry.listed_path or str(entry.path or ""), "files": files})
    _update(records, entry.name, _ids(records, entry)._asdict() | {"paths": paths})


def set_labels(records: Transaction, name: str, labels: Mapping[str, str]) -> None:
    """Give a result its subject, visit, stage and view in the summary."""
    if records.values(select(_RESULTS.labels).filter_by(name=name)) != [labels]:
        _update(records, name, {"labels": dict(labels)})


def stored_paths(records: Transaction, name: str) -> Row:
    """Give a result's `input` as the summary lists it, and the paths at which each of its `files` may lie."""
    found = records.values(select(_RESULTS.paths).filter_by(name=name))
    return records.key.unsealed_json(found[0] if found else None, {})


def _update(records: Transaction, name: str, columns: Row) -> None:
    records.connection.execute(update(schema.results).filter_by(name=name), columns)
    records.mark("result", [name])


def _ids(records: Transaction, entry: Entry) -> PlaceIds:
    """An array lies nowhere, and is known by its content."""
    return (
        PlaceIds(entry.input_digest, entry.input_digest) if entry.path is None else ids_of(entry.path, records.folder)
    )


class _Claim:
    """A request while its earlier name is looked for."""

    def __init__(self, records: Transaction, request: Request) -> None:
        self.records, self.request = records, request
        self.ids = _ids(records, request.entry)
        self.name = request.name

    @cached_property
    def content(self) -> str:
        """The hash of its input. If that cannot be read, the run will fail on it and name the cause."""
        with suppress(OSError):
            return self.request.entry.input_digest or digest(self.request.entry.source)
        return ""

    def is_moved_from(self, result: RowMapping) -> bool:
        """Say whether it is the input of a result, and that result's paths lead to no other copy of it."""
        folder, path = self.records.folder, self.request.entry.path
        if path is None or stored_record(folder / result["name"]).get("input_digest") != self.content:
            return False
        if result["place_id"] == self.ids.place_id:
            return True
        earlier = self.records.key.unsealed_json(result["paths"], {}).get("files", {}).get("input", ())
        return not any((folder / own).exists() and digest(folder / own) == self.content for own in earlier)

    def may_replace(self, name: str) -> bool:
        """An exam's result, or one that a person has read, is replaced only by one of the same pixels and edits."""
        folder, entry, edits = self.records.folder / name, self.request.entry, self.request.edits
        owners = self.records.values(select(schema.clips.c.content).filter_by(result=name))
        if owners and self.content not in owners:
            return False
        if not (folder / EDITS_FILE).is_file():
            return True
        try:
            readings = read_readings(folder)
        except (InputError, OSError):  # the run will fail on it, and name the cause
            return True
        is_same = readings.input_digest in ("", self.content) or not self.content
        if edits is None:  # it has not run yet, and will get them
            return is_same or (entry.path is not None and not entry.path.exists())
        follows_them = edits_digest(readings.main.edits) in (None, edits_digest(edits))
        return is_same and readings.main.state == "open" and follows_them


def _find_own_names(records: Transaction, claims: Sequence[_Claim]) -> None:
    """Look for each input's result by where it lies. If the input or the results have moved, look by content."""
    claimed = {claim.name for claim in claims}
    claims = [claim for claim in claims if claim.name is None]

    def results_by(column: Column, values: Sequence[str]) -> dict[str, list[RowMapping]]:
        found = defaultdict(list)
        for result in records.rows_among(select(schema.results).order_by("id"), column, values):
            found[result[column.name]].append(result)
        return found

    def take_first(claim: _Claim, names: Iterator[str]) -> None:
        claim.name = next((name for name in names if name not in claimed and claim.may_replace(name)), None)
        claimed.add(claim.name)

    in_place = results_by(_RESULTS.source_id, [claim.ids.source_id for claim in claims])
    for claim in claims:
        take_first(claim, (result["name"] for result in in_place[claim.ids.source_id]))
    if not records.values(select(_RESULTS.id).limit(1)):
        return  # so that a first run does not read every input twice
    new = [claim for claim in claims if claim.name is None]
    alike = results_by(_RESULTS.input_digest, [claim.content for claim in new])
    for claim in new:
        nearest_first = sorted(alike[claim.content], key=lambda result: result["place_id"] != claim.ids.place_id)
        take_first(claim, (result["name"] for result in nearest_first if claim.is_moved_from(result)))
