"""From the files and folders that a user names to a list of cases."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from pydicom.misc import is_dicom

from mce_monai.app.store import is_result_folder
from mce_monai.cases import Case
from mce_monai.datasets.volume_layouts import in_pairs, subject_and_phase
from mce_monai.errors import InputError
from mce_monai.io.dicom import patient_key
from mce_monai.io.names import CLIP_SUFFIXES, files_under, stem_of
from mce_monai.io.pictures import PICTURE_SUFFIXES, numbered_frames, seem_one_clip

logger = logging.getLogger(__name__)


def find_inputs(
    paths: Path | Sequence[Path] | None, output_dir: Path | None = None, frame_folders: str = "auto", once: bool = True
) -> list[Case]:
    """Give a case for each file that is named, and for each echo file and folder of frames in the folders named.

    Args:
        paths: files and folders.
        output_dir: a subfolder that is not searched. Results that lie anywhere else are passed over too.
        frame_folders: whether numbered pictures are one clip: `always`, `never`, or `auto` if they seem to be.
        once: whether a file that is named twice counts once.
    """
    if frame_folders not in ("auto", "always", "never"):
        raise InputError("frame_folders must be auto, always or never")
    found: list[tuple[Path, Path]] = []
    for path in [paths] if isinstance(paths, Path) else paths or []:
        files = list(_inputs_under(path, output_dir, frame_folders)) if path.is_dir() else []
        found += [(file, path) for file in files or [path]]
    return cases_of(list({file.resolve(): (file, top) for file, top in found}.values()) if once else found)


def cases_of(sources: Sequence[tuple[Path, Path]]) -> list[Case]:
    """Give the case of each source, whose `shown_source` is its path below the folder that it is paired with.

    The folders above that, which may name a patient, are shown only as far as two sources cannot be told apart.
    """
    places = [_absolute(source) for source, _ in sources]
    tops = [_absolute(top) for _, top in sources]
    depths = [
        len(own.relative_to(top).parts) if top in own.parents else 1 for own, top in zip(places, tops, strict=True)
    ]
    while True:
        shown, owners = [own.parts[-depth:] for own, depth in zip(places, depths, strict=True)], defaultdict(set)
        for parts, place in zip(shown, places, strict=True):
            owners[parts].add(place)
        if all(len(own) == 1 for own in owners.values()):
            return [
                case_of(own) | {"shown_source": "/".join(parts)} for (own, _), parts in zip(sources, shown, strict=True)
            ]
        depths = [depth + (len(owners[parts]) > 1) for depth, parts in zip(depths, shown, strict=True)]


def _absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))


def case_of(source: Path) -> Case:
    """Give the case of one file or folder of frames, named after it."""
    return {"image": source, "source": source, "name": stem_of(source.resolve() if source.is_dir() else source)}


def grouped_clips(cases: list[Case], biplane: bool = False, segmentation: Path | None = None) -> list[Case]:
    """Give 2D cases as one `pair` for `biplane`, and check that a `segmentation` has only one case to belong to."""
    if segmentation is not None and len(cases) > 1:
        raise InputError(f"a segmentation belongs to one input, not to {len(cases)}")
    return _as_pair(cases, "biplane takes two clips, A2C and A4C") if biplane else cases


def grouped_volumes(cases: list[Case], pair: bool = False) -> list[Case]:
    """Give 3D cases with ED and ES volumes in pairs: the only two for `pair`, or else those whose names say so."""
    if pair:
        return _as_pair(cases, "a pair is two volumes, ED and then ES")
    return in_pairs([case | _patient_and_phase(case) for case in cases])


def pair_doubts(sources: Sequence[Path]) -> list[str]:
    """Give the reason, if their headers hold one, why two inputs may not be of one heart."""
    return ["the two files name different patients"] * (len({*map(patient_key, sources)} - {None}) > 1)


def _as_pair(cases: list[Case], rule: str) -> list[Case]:
    if len(cases) not in (0, 2):
        raise InputError(f"{rule}, not {len(cases)}")
    return [case | {"pair": "given"} for case in cases]


def _patient_and_phase(case: Case) -> Case:
    if "source" in case:
        try:
            subject, phase = subject_and_phase(case["source"])
            return {"patient": str(case["source"].parent / subject), "phase": phase}
        except InputError as error:  # the volume itself can still be segmented
            logger.warning("%s; %s is not paired", error, case["name"])
    return {"patient": case["name"], "phase": None}


def _inputs_under(folder: Path, output_dir: Path | None, frame_folders: str) -> Iterator[Path]:
    skipped = None if output_dir is None else output_dir.resolve()

    def is_skipped(subfolder: Path) -> bool:
        return subfolder.resolve() == skipped or is_result_folder(subfolder.parent)

    for parent, group in groupby(filter(_is_echo, files_under(folder, is_skipped)), lambda file: file.parent):
        files = list(group)
        frames = list(numbered_frames(files).values())
        if is_result_folder(parent):  # version 0.1.0 could write a clip's result in among its frames
            files = frames = list(numbered_frames(file for file in files if file.name != "overlay.png").values())
        is_clip = bool(frames) and frame_folders != "never"
        if is_clip and (frame_folders == "always" or (len(frames) == len(files) and seem_one_clip(frames))):
            yield parent
            files = [file for file in files if file.suffix.lower() not in PICTURE_SUFFIXES]
        yield from files


def _is_echo(path: Path) -> bool:
    if path.name.lower().endswith(CLIP_SUFFIXES):
        return not stem_of(path).endswith("_gt")
    try:
        return path.name.upper() != "DICOMDIR" and path.is_file() and is_dicom(path)
    except OSError:
        return True  # so that it is reported as unreadable
