"""Which files count as echo, what they are called, and in which order a folder gives them."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from natsort import natsorted

from mce_monai.io.grids import GRID_SUFFIXES
from mce_monai.io.pictures import PICTURE_SUFFIXES, VIDEO_SUFFIXES

CLIP_SUFFIXES = (".dcm", ".dicom", *GRID_SUFFIXES, *PICTURE_SUFFIXES, *VIDEO_SUFFIXES)


def stem_of(path: Path) -> str:
    """Give a file's name without a known suffix. DICOM files are often named by a dotted number, which stays whole."""
    suffix = max((s for s in CLIP_SUFFIXES if path.name.lower().endswith(s)), key=len, default="")
    return path.name[: len(path.name) - len(suffix)].lstrip(".") or "input"


def files_under(folder: Path, is_skipped: Callable[[Path], bool] = lambda _: False) -> Iterator[Path]:
    """Give every file below `folder` in natural order, except hidden ones and those in subfolders that are skipped.

    Links to folders are followed, but no folder is entered twice.
    """
    entered = set()
    for root, folders, names in os.walk(folder, followlinks=True):
        if (real := real_path(Path(root))) in entered:
            folders.clear()
            continue
        entered.add(real)
        folders[:] = natsorted(name for name in folders if not (name.startswith(".") or is_skipped(Path(root, name))))
        yield from (Path(root, name) for name in natsorted(names) if not name.startswith("."))


def real_path(path: Path) -> Path:
    """Give a path with its links followed. Unlike `Path.resolve`, this does not raise for a link to itself."""
    return Path(os.path.realpath(path))
