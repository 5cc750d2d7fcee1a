"""Where an input lies, in forms that outlast a move of the results, or of the results and the inputs together."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mce_monai.io.names import real_path


class PlaceIds(NamedTuple):
    """Hashes of where an input lies."""

    source_id: str
    """Of its whole path."""
    place_id: str
    """Of the way to it from the results folder."""


def paths_to(path: Path, results_folder: Path) -> list[str]:
    """Give the way from the results folder to a file, and then its whole path. A link to the file keeps its name."""
    whole = real_path(path.parent) / path.name if path.name not in ("", "..") else real_path(path)
    with suppress(ValueError):  # on Windows, there is no way to another drive
        return [Path(os.path.relpath(whole, real_path(results_folder))).as_posix(), str(whole)]
    return [str(whole)]


def ids_of(path: Path, results_folder: Path) -> PlaceIds:
    """Give the hashes of where an input lies, with every link followed."""
    paths = paths_to(real_path(path), results_folder)
    return PlaceIds(hashed_path(paths[-1]), hashed_path(os.path.normpath(paths[0])))


def hashed_path(path: str) -> str:
    """Give a short hash of a path's text."""
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
