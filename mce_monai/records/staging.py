"""Replacing one result's files together, so that its folder never holds half of a result and no one's work is lost.

A file is ours to replace only while it has the hash that `result.json` lists for it. The store's lock must be held for
every function here.
"""

import json
import logging
import shutil
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from filelock import FileLock, Timeout

from mce_monai.io.digests import file_digest
from mce_monai.io.files import read_json, write_json

RESULT_FILE = "result.json"
SUPERSEDED = "superseded"
MASK_SUFFIX = "_seg.nii.gz"
_STAGING_PREFIX, _PLAN, _CLEARED = ".partial-result-", "plan.json", "cleared"
# A failed result of version 0.1.0 lists none of the files that an earlier success left beside it.
_UNLISTED_FILES = (
    "report.html",
    "overlay.png",
    "contours.json",
    "frames.csv",
    "beats.csv",
    "perfusion.csv",
    "perfusion_points.csv",
)

logger = logging.getLogger(__name__)


def stored_record(folder: Path) -> dict[str, Any]:
    """Give the content of a folder's `result.json`, or nothing if it has none of ours that can be read."""
    with suppress(OSError, ValueError, TypeError):
        if "source_id" in (record := dict(json.loads((folder / RESULT_FILE).read_bytes()))):
            return record
    return {}


def measured_with(record: Mapping[str, Any]) -> str | None:
    """Give the name of the other of its pair, if this `result.json` is the one for the pair's measures."""
    return record.get("first_of_pair") or record.get("measures", {}).get("paired_with")


class Staging:
    """A hidden folder in which a result's `files` wait. Its own lock shows that its writer is still alive."""

    def __init__(self, output_dir: Path) -> None:
        self.root = Path(mkdtemp(prefix=_STAGING_PREFIX, dir=output_dir))
        self.lock = FileLock(self.root / "lock")
        self.lock.acquire()
        self.files = self.root / "files"
        self.files.mkdir()

    def commit(self, folder: Path, earlier: Mapping[str, Any], *, failed: bool) -> None:
        """Move the files into `folder`, whose `result.json` held `earlier`.

        While they move the folder has no `result.json`, so nothing takes it for whole. The earlier result's files go
        or, if the new one has `failed`, wait in `superseded/` for the next success. Files that someone changed are
        renamed. If this is cut off, `finish_abandoned` does the rest.
        """
        if not folder.exists():
            self.files.rename(folder)
            return
        write_json(self.root / _PLAN, {"name": folder.name, "earlier": earlier, "failed": failed})
        _carry_out(self.root)

    def remove(self) -> None:
        """Remove the folder with whatever is still in it, unless a commit has begun and could not end."""
        self.lock.release()
        if not _is_half_committed(self.root):
            shutil.rmtree(self.root, ignore_errors=True)


def is_staging(name: str) -> bool:
    """Say whether this is the name of a folder in which a result's files wait."""
    return name.startswith(_STAGING_PREFIX)


def finish_abandoned(output_dir: Path, names: Iterable[str]) -> None:
    """Finish the commits that killed runs had begun, and remove what else they had staged.

    `names` are those of all that lies in `output_dir`.
    """
    for root in (output_dir / name for name in names if is_staging(name)):
        try:
            with FileLock(root / "lock", timeout=0):
                pass
        except Timeout:
            continue
        if _is_half_committed(root):
            _carry_out(root)
        shutil.rmtree(root, ignore_errors=True)


def _is_half_committed(root: Path) -> bool:
    """Whether a staging folder's result has yet to arrive in a folder that has already given up its last one."""
    if not ((root / _PLAN).is_file() and (root / "files" / RESULT_FILE).is_file()):
        return False
    folder = root.parent / Path(read_json(root / _PLAN)["name"]).name
    return folder.is_dir() and not (folder / RESULT_FILE).exists()


def _carry_out(root: Path) -> None:
    """Each of the two halves can be repeated, but the first would take the second's files for somebody's edits."""
    plan, staged = read_json(root / _PLAN), root / "files"
    folder = root.parent / Path(plan["name"]).name
    if not (root / _CLEARED).exists():
        _clear(folder, staged, plan["earlier"], failed=plan["failed"])
        (root / _CLEARED).touch()
    for file in sorted(staged.iterdir(), key=lambda file: file.name == RESULT_FILE):
        if (target := folder / file.name).exists() and not _same_bytes(target, file):
            set_aside(target)
        file.replace(target)


def _clear(folder: Path, staged: Path, earlier: Mapping[str, Any], *, failed: bool) -> None:
    unchanged, edited = _earlier_files(folder, earlier)
    (folder / RESULT_FILE).unlink(missing_ok=True)
    for file in edited:
        # A corrected mask that a failed run was given is still needed under its name for the next try.
        if not (failed and file.name.endswith(MASK_SUFFIX)) and not _same_bytes(file, staged / file.name):
            set_aside(file)
    for file in unchanged:
        if failed:
            (folder / SUPERSEDED).mkdir(exist_ok=True)
            file.replace(folder / SUPERSEDED / file.name)
        else:
            file.unlink()
    if not failed:
        _remove_superseded(folder, earlier)


def superseded_hashes(folder: Path, earlier: Mapping[str, Any]) -> dict[str, str]:
    """Give the hashes of the files that will be in `superseded/` once a failed result has replaced `earlier`."""
    unchanged, _ = _earlier_files(folder, earlier)
    return dict(earlier.get(SUPERSEDED, {})) | {file.name: file_digest(file) for file in unchanged}


def set_aside(file: Path) -> None:
    """Rename someone's file to `NAME_edited-DATE`, so that a new one can have its name."""
    suffix = ".nii.gz" if file.name.endswith(".nii.gz") else file.suffix
    stem = f"{file.name.removesuffix(suffix)}_edited-{time.strftime('%Y%m%d-%H%M%S')}"
    names = (file.with_name(f"{stem}{f'-{number}' if number > 1 else ''}{suffix}") for number in count(1))
    kept = file.rename(next(name for name in names if not name.exists()))
    logger.warning("%s is not as it was written; it is kept as %s", file, kept.name)


def _earlier_files(folder: Path, earlier: Mapping[str, Any]) -> tuple[list[Path], list[Path]]:
    """The earlier result's files that are as they were written, and those that someone has or may have changed."""
    hashes = earlier.get("sha256")
    names = [*earlier.get("files", []), *(_UNLISTED_FILES if earlier and hashes is None else ())]
    unchanged: list[Path] = []
    edited: list[Path] = []
    for file in filter(Path.is_file, dict.fromkeys(folder / Path(name).name for name in names)):
        is_ours = not file.name.endswith(MASK_SUFFIX) if hashes is None else file_digest(file) == hashes.get(file.name)
        (unchanged if is_ours else edited).append(file)
    return unchanged, edited


def _remove_superseded(folder: Path, earlier: Mapping[str, Any]) -> None:
    for name, expected in earlier.get(SUPERSEDED, {}).items():
        if (file := folder / SUPERSEDED / Path(name).name).is_file() and file_digest(file) == expected:
            file.unlink()
    if (folder / SUPERSEDED).is_dir() and not any((folder / SUPERSEDED).iterdir()):
        (folder / SUPERSEDED).rmdir()


def _same_bytes(first: Path, second: Path) -> bool:
    return first.is_file() and second.is_file() and file_digest(first) == file_digest(second)
