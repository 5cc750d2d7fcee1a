"""The store that owns an output folder. Several commands may write to one at the same time.

Each input has a subfolder, and its `result.json` says whose that is. `records.db` holds what no result can.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import select

from mce_monai.clinical.edits import NO_EDITS, Edits
from mce_monai.clinical.findings import Row
from mce_monai.errors import InputError
from mce_monai.io.digests import file_digest
from mce_monai.io.files import write_json, write_text
from mce_monai.records import registry, schema
from mce_monai.records.database import Database
from mce_monai.records.earlier_folders import remove_replaced, take_over
from mce_monai.records.entries import Entry
from mce_monai.records.readings import EDITS_FILE, Reading, edits_digest, edits_lock, read_readings
from mce_monai.records.registry import Request
from mce_monai.records.staging import (
    MASK_SUFFIX,
    RESULT_FILE,
    SUPERSEDED,
    Staging,
    is_staging,
    stored_record,
    superseded_hashes,
)

logger = logging.getLogger(__name__)


def reading_of(folder: Path, blind_reader: str | None = None) -> Reading:
    """Give a reading of a result. A damaged one counts as empty here; a rerun or opening it names its fault."""
    with suppress(InputError, OSError):
        return read_readings(folder).of_reader(blind_reader)
    return Reading()


def is_result_folder(folder: Path) -> bool:
    """Say whether a folder holds one input's result."""
    return bool(stored_record(folder))


def require_results(folder: Path) -> None:
    """Raise `InputError` unless a folder holds results, or what a killed run has left of some."""
    if not (folder.is_dir() and any(stored_record(own) or is_staging(own.name) for own in folder.iterdir())):
        raise InputError(f"{folder} holds no results; give the folder that a command wrote with -o")


def refuse_to_replace(inputs: Sequence[Path | None], outputs: Sequence[Path]) -> None:
    """Raise `InputError` if one of a job's `outputs` is the same file as one of its `inputs`."""
    for output in filter(Path.exists, outputs):
        for path in inputs:
            if path is not None and path.exists() and path.samefile(output):
                raise InputError(f"{path} would be replaced by the output of that name; choose another output folder")


class Store(Database):
    """The results in the output folder `folder`, which is created when the first names are reserved."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, take_over, remove_replaced)

    def reserve(self, requests: Sequence[Request]) -> list[Entry]:
        """Give each request's entry with the name of a subfolder that is its own."""
        self.require_writable()
        self.folder.mkdir(parents=True, exist_ok=True)
        with self.transaction() as records:
            return registry.reserve(records, requests)

    def require_writable(self) -> None:
        """Raise `InputError` if the folder is read-only."""
        if self.is_read_only:
            raise InputError(f"{self.folder} is read-only")

    def files_of(self, name: str) -> dict[str, list[Path]]:
        """Give the places where a result's `input`, and whatever else it `Uses`, may lie."""
        with self.transaction() as records:
            paths = registry.stored_paths(records, name)
        typed = {"input": [Path(paths["input"]), self.folder.parent / paths["input"]]} if paths.get("input") else {}
        return typed | {role: [self.folder / path for path in own] for role, own in paths.get("files", {}).items()}

    def labels(self) -> dict[str, Row]:
        """Give each result's subject, visit, stage and view, if it has any, by its name and in the summary's order."""
        with self.transaction() as records:
            registry.take_stock(records)
            rows = records.rows(select(schema.results.c.name, schema.results.c.labels).order_by("id"))
        return {row["name"]: row["labels"] or {} for row in rows}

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
                staging.commit(folder, earlier, failed=failed)
        finally:
            with self.lock():  # or another command could take it for abandoned, and find it half removed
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
