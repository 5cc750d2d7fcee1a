"""The store that owns an output folder. Several commands may write to one at the same time.

Each input has a subfolder, and its `result.json` says whose that is. `.store.json` holds what no result can: the names
that are reserved but not yet written, where the inputs lie, the summary's order and labels, the rows of the last
study, and the hashes of the files at the top.
"""

import hashlib
import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock
from natsort import natsorted

from mce_monai.clinical.edits import NO_EDITS, Edits
from mce_monai.clinical.findings import UNCODED, Row
from mce_monai.errors import InputError
from mce_monai.io.digests import digest, file_digest
from mce_monai.io.files import read_csv, read_json, write_csv, write_json, write_text
from mce_monai.io.mlflow_store import ARTIFACTS, DATABASE
from mce_monai.io.names import real_path
from mce_monai.pipeline.other_models import credit_of
from mce_monai.records.entries import Entry
from mce_monai.records.readings import EDITS_FILE, Reading, edits_digest, edits_lock, read_readings
from mce_monai.records.staging import (
    MASK_SUFFIX,
    RESULT_FILE,
    SUPERSEDED,
    Staging,
    commit,
    remove_abandoned,
    set_aside,
    stored_record,
    superseded_hashes,
)

STORE_VERSION = 1
SUMMARY, INDEX = "summary.csv", "index.html"
STUDY_FILES = ("study.csv", "segments.csv", "arteries.csv", "beats.csv", "strain.csv", "columns.html", "report.html")
CLIPS, CLIPS_PAGE, THUMBNAILS, SORTED = "clips.csv", "clips.html", "thumbnails", ".sorted"  # of an exam
LABELS = ("subject", "visit", "stage", "view")
_REGISTRY = ".store.json"
_RESERVED_NAMES = (SUMMARY, INDEX, *STUDY_FILES, "readers.csv", CLIPS, CLIPS_PAGE, THUMBNAILS, DATABASE, ARTIFACTS)
_PAGES = ("report.html", "overlay.png")

Uses = Mapping[str, Path | None]
"""The `model` and the `grey_table` that a command was given."""

logger = logging.getLogger(__name__)


def reading_of(folder: Path, blind_reader: str | None = None) -> Reading:
    """Give a reading of a result. A damaged one counts as empty here; a rerun or opening it names its fault."""
    with suppress(InputError, OSError):
        return read_readings(folder).of_reader(blind_reader)
    return Reading()


def summary_row(name: str, entry: Mapping[str, Any], record: Mapping[str, Any], reading: Reading) -> Row:
    """Give a result's row of the summary. A rejected result has no measures there, nor has one that lags its edits."""
    status, reasons, measures = record["status"], record["reasons"], record["measures"]
    codes = record.get("reason_codes", [UNCODED] * len(reasons))
    if record.get("edits_digest") != edits_digest(reading.edits):
        status, reasons, measures = "review", ["the latest edits are not applied yet; run `review` or the command"], {}
        codes = ["edits_not_applied"]
    row = entry.get("labels", {}) | {"name": name, "input": entry.get("input") or record["input"]}
    row |= {
        "status": status,
        "reasons": "; ".join(reasons),
        "reason_codes": "; ".join(codes),
        "frames": record["frames"],
    }
    row |= {"detected_view": record["detected_view"]} if record.get("detected_view") else {}
    row |= {"other_model": credit} if (credit := credit_of(record.get("model"))) else {}
    row |= {"edits": "; ".join(reading.edits.in_words()), "reading": reading.state}
    return row | {"reader": reading.verdict().get("reader", "")} | ({} if reading.state == "rejected" else measures)


def is_result_folder(folder: Path) -> bool:
    """Say whether a folder holds one input's result."""
    return bool(stored_record(folder))


def refuse_to_replace(inputs: Sequence[Path | None], outputs: Sequence[Path]) -> None:
    """Raise `InputError` if one of a job's `outputs` is the same file as one of its `inputs`."""
    for output in filter(Path.exists, outputs):
        for path in inputs:
            if path is not None and path.exists() and path.samefile(output):
                raise InputError(f"{path} would be replaced by the output of that name; choose another output folder")


class Store:
    """The results in the output folder `folder`, which is created when the first names are reserved."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def reserve(
        self,
        cases: Sequence[Entry],
        labels: Sequence[Mapping[str, str]] = (),
        uses: Sequence[Uses] = (),
        edits: Sequence[Edits] = (),
    ) -> tuple[Entry, ...]:
        """Give the entries with the `name` of a subfolder that is theirs alone, and with their `source_id`.

        An input keeps the name that it had before. A name that belongs to another input, or to anything else in the
        folder, gets -2, -3, ... added. `labels` are further columns of each one's row in the summary, and `uses` the
        further files that it is analysed with. If they have been analysed already, `edits` are those that they follow.
        """
        self.folder.mkdir(parents=True, exist_ok=True)
        with self._registry() as registry:
            remove_abandoned(self.folder)
            entries, reserved = registry["results"], []
            present = [path.name for path in self.folder.iterdir() if not path.is_dir() or any(path.iterdir())]
            taken = {name.casefold() for name in (*_RESERVED_NAMES, *entries, *present)}
            numbers: dict[str, Iterator[int]] = defaultdict(lambda: count(1))
            names = self._own_names(cases, entries, edits)
            for index, (case, name) in enumerate(zip(cases, names, strict=True)):
                stem = case.name
                while name is None:
                    candidate = stem if (number := next(numbers[stem.casefold()])) == 1 else f"{stem}-{number}"
                    name = None if candidate.casefold() in taken else candidate
                taken.add(name.casefold())
                entry = entries.setdefault(name, {})
                entry |= {"source_id": _source_id(case), "place_id": self._place_id(case)}
                entry |= {"input": str(case.path or ""), **({"labels": labels[index]} if labels else {})}
                entry["files"] = self._places({"input": case.path, **(uses[index] if uses else {})})
                reserved.append(replace(case, name=name, source_id=entry["source_id"]))
        return tuple(reserved)

    def _own_names(
        self, cases: Sequence[Entry], entries: Mapping[str, Any], edits: Sequence[Edits]
    ) -> list[str | None]:
        """The name that each case had before, if any. An input that moved along with the folder is known by content."""
        by_source, by_place = defaultdict(list), defaultdict(list)
        for name, entry in entries.items():
            by_source[entry["source_id"]].append(name)
        names: list[str | None] = []
        followed: Sequence[Edits | None] = [*edits] or [None] * len(cases)
        for case, its_edits in zip(cases, followed, strict=True):
            own = by_source[_source_id(case)]
            free = (own.pop(n) for n, name in enumerate(own) if self._may_replace(name, case, its_edits))
            names.append(next(free, None))
        for name in (name for unclaimed in by_source.values() for name in unclaimed):
            by_place[entries[name].get("place_id")].append(name)
        for index, case in enumerate(cases):
            if names[index] is None and case.path and (own := by_place[self._place_id(case)]):
                same = stored_record(self.folder / own[0]).get("input_digest") == digest(case.path)
                names[index] = own.pop(0) if same and self._may_replace(own[0], case, followed[index]) else None
        return names

    def _may_replace(self, name: str, case: Entry, edits: Edits | None) -> bool:
        """A result that a person has read is replaced only by one of the same pixels that follows their edits."""
        if not (self.folder / name / EDITS_FILE).is_file():
            return True
        try:
            readings = read_readings(self.folder / name)
            is_same = readings.input_digest in ("", case.input_digest or digest(case.source))
        except (InputError, OSError):  # the run will fail on it, and name the cause
            return True
        if edits is None:  # it has not run yet, and will get them
            return is_same or (case.path is not None and not case.path.exists())
        return (
            is_same
            and readings.main.state == "open"
            and edits_digest(readings.main.edits) in (None, edits_digest(edits))
        )

    def _places(self, files: Uses) -> dict[str, list[str]]:
        """Each file's path from this folder, in case the two are moved together, and its whole path."""
        places = {role: [str(real_path(path))] for role, path in files.items() if path is not None}
        for paths in places.values():
            with suppress(ValueError):
                paths.insert(0, os.path.relpath(paths[0], self.folder.resolve()))
        return places

    def files_of(self, name: str) -> dict[str, list[Path]]:
        """Give the places where a result's `input`, and whatever else it `Uses`, may lie."""
        entry = self.entries().get(name, {})
        typed = {"input": [Path(entry["input"]), self.folder.parent / entry["input"]]} if entry.get("input") else {}
        return typed | {role: [self.folder / path for path in paths] for role, paths in entry.get("files", {}).items()}

    def relocate(self, name: str, source: Path) -> None:
        """Note that a result's input now lies at `source`."""
        with self._registry() as registry:
            entry = registry["results"][name]
            entry |= {"input": str(source), "source_id": _source_id(Entry(source, name))}
            entry |= {"place_id": self._place_id(Entry(source, name))}
            entry["files"] = entry.get("files", {}) | self._places({"input": source})

    def entries(self) -> dict[str, dict[str, Any]]:
        """Give what the registry holds on each name, in the summary's order."""
        return dict(self._read_registry()["results"])

    def study(self) -> dict[str, Any] | None:
        """Give what `set_study` was last given."""
        return self._read_registry().get("study")

    def set_study(self, study: Mapping[str, Any]) -> None:
        """Keep the rows of a study, so that its tables can be written again after an edit."""
        with self._registry() as registry:
            registry["study"] = study

    def _place_id(self, case: Entry) -> str:
        """A hash of the way from this folder to the input. On Windows, there is none to another drive."""
        with suppress(ValueError):
            if case.path is not None:
                return _hashed(os.path.relpath(real_path(case.path), self.folder.resolve()))
        return _source_id(case)

    def holds(self, name: str, fingerprint: str, edits: Edits = NO_EDITS) -> bool:
        """Say whether `name` has a successful and whole result with that fingerprint and those edits."""
        folder = self.folder / name
        record = stored_record(folder)
        if record.get("fingerprint") != fingerprint or record["status"] == "failed":
            return False
        if record.get("edits_digest") != edits_digest(edits):
            return False
        if not all((folder / file).is_file() for file in record["files"]):
            return False
        for mask in (file for file in record["files"] if file.endswith(MASK_SUFFIX)):
            if file_digest(folder / mask) != record["sha256"][mask]:
                logger.warning(
                    "%s was edited after it was measured; the measures are not those of the edit", folder / mask
                )
        return True

    def put(self, name: str, record: Mapping[str, Any], write_files: Callable[[Path], None]) -> Path:
        """Store a result under a reserved name, and give its folder. All its files arrive together, or none does.

        A result that is signed or rejected stays as it is.

        Args:
            name: the subfolder.
            record: the content of `result.json`, which also gets the list of files and their hashes.
            write_files: writes the other files into the folder that it is given.
        """
        folder, failed = self.folder / name, record["status"] == "failed"
        with self.lock():
            staging = Staging(self.folder)
        try:
            write_files(staging.files)
            hashes = {file.name: file_digest(file) for file in sorted(staging.files.iterdir())}
            content = {**record, "files": list(hashes), "sha256": hashes}
            with self.lock(), edits_lock(self.folder) if (folder / EDITS_FILE).is_file() else nullcontext():
                if (earlier := stored_record(folder)) and (state := reading_of(folder).state) != "open":
                    logger.warning("%s was %s meanwhile, so it stays as it is", name, state)
                    return folder
                if failed and (kept := superseded_hashes(folder, earlier)):
                    content[SUPERSEDED] = kept
                write_json(staging.files / RESULT_FILE, content)
                commit(staging.files, folder, earlier, failed=failed)
        finally:
            staging.remove()
        return folder

    def amend(self, name: str, changes: Mapping[str, Any], report: str | None) -> None:
        """Change entries of a stored `result.json` and, if it has a report, replace that by `report`."""
        folder = self.folder / name
        with self.lock():
            record = stored_record(folder) | dict(changes)
            if report is not None and "report.html" in record["files"]:
                write_text(folder / "report.html", report)
                if "sha256" in record:
                    record["sha256"]["report.html"] = file_digest(folder / "report.html")
            write_json(folder / RESULT_FILE, record)

    def write_summary(self, index_page: Callable[[list[Row]], str]) -> list[Row]:
        """Write `summary.csv` and `index.html` for every result in the folder, and give the summary's rows."""
        with self._registry() as registry:
            rows, shown = [], []
            for name, entry in registry["results"].items():
                if record := stored_record(self.folder / name):
                    rows.append(summary_row(name, entry, record, reading_of(self.folder / name)))
                    link = next((page for page in _PAGES if page in record["files"]), "")
                    source = record.get("source", record["input"])
                    shown.append(rows[-1] | {"link": link, "source": source, "date": record.get("analysed_on", "")})
            self._replace(registry, SUMMARY, lambda path: write_csv(path, rows))
            self._replace(registry, INDEX, lambda path: write_text(path, index_page(shown)))
        return rows

    def replace_file(self, name: str, write: Callable[[Path], None] | None) -> None:
        """Let `write` replace a file at the top of the folder, or with None remove it. A changed one is kept aside."""
        with self._registry() as registry:
            self._replace(registry, name, write)

    def _replace(self, registry: dict[str, Any], name: str, write: Callable[[Path], None] | None) -> None:
        path = self.folder / name
        is_ours = path.is_file() and file_digest(path) == registry["files"].pop(name, None)
        if write is None:
            if is_ours:
                path.unlink()
            return
        if path.is_file() and not is_ours:
            set_aside(path)
        write(path)
        registry["files"][name] = file_digest(path)

    def lock(self) -> FileLock:
        """Give the lock under which no result of the folder is half replaced."""
        return FileLock(self.folder / ".store.lock")

    @contextmanager
    def _registry(self) -> Iterator[dict[str, Any]]:
        """Lock the folder and give its registry, which is written back afterwards."""
        with self.lock():
            yield (registry := self._read_registry())
            write_json(self.folder / _REGISTRY, registry)

    def _read_registry(self) -> dict[str, Any]:
        path = self.folder / _REGISTRY
        registry = read_json(path) if path.is_file() else self._first_registry()
        if registry.get("format_version", 0) > STORE_VERSION:
            raise InputError(f"{self.folder} was written by a newer mce_monai")
        # Results that were copied in count too.
        for folder in natsorted(own for own in self.folder.iterdir() if own.name not in registry["results"]):
            if record := stored_record(folder):
                registry["results"][folder.name] = {"source_id": record["source_id"]}
        return registry

    def _first_registry(self) -> dict[str, Any]:
        """Version 0.1.0 kept no registry. Its summary has the inputs' paths and a study's labels."""
        registry: dict[str, Any] = {"format_version": STORE_VERSION, "results": {}, "files": {}}
        with suppress(OSError, ValueError, KeyError):
            for row in read_csv(self.folder / SUMMARY, ("name", "input", *LABELS)):
                registry["results"][row["name"]] = {
                    "source_id": stored_record(self.folder / row["name"])["source_id"],
                    "input": row["input"],
                    "labels": {label: row.get(label, "") for label in LABELS if "subject" in row},
                }
            ours = [self.folder / name for name in (INDEX, SUMMARY)] if registry["results"] else []
            registry["files"] = {file.name: file_digest(file) for file in ours if file.is_file()}
        return registry


def _source_id(case: Entry) -> str:
    """A hash of where the input lies or, for an array, of its content."""
    return case.input_digest if case.path is None else _hashed(real_path(case.path))


def _hashed(path: Path | str) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
