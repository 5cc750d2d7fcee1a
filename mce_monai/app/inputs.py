"""From the files and folders that a user names to a list of cases."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from mce_monai.cases import Case, units_of
from mce_monai.datasets.volume_layouts import in_pairs, subject_and_phase
from mce_monai.errors import InputError
from mce_monai.io.dicom_header import is_dicom, origin_of
from mce_monai.io.identity import in_conflict
from mce_monai.io.names import CLIP_SUFFIXES, files_under, real_path, stem_of
from mce_monai.io.pictures import PICTURE_SUFFIXES, numbered_frames, seem_one_clip
from mce_monai.pipeline.options import Options
from mce_monai.pipeline.other_models import MaskModel, OtherModel
from mce_monai.records.entries import Entry
from mce_monai.records.layout import SORTED, THUMBNAILS
from mce_monai.records.store import is_result_folder

Found = list[tuple[Path, Path]]
"""Paths, each with the one that was named to find it."""
_MOST_LISTED = 50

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
    found, others = search_inputs([paths] if isinstance(paths, Path) else paths or [], output_dir, frame_folders)
    if names := [file.relative_to(top).as_posix() for file, top in others if not _is_companion(file)]:
        more = f", and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
        logger.info("%d passed over as no echo files: %s%s", len(names), ", ".join(names[:_MOST_LISTED]), more)
    return cases_of(each_once(found) if once else found)


def each_once(found: Found) -> Found:
    """Give one entry for each file, however many names or links lead to it."""
    return list({real_path(file): (file, top) for file, top in found}.values())


def search_inputs(paths: Sequence[Path], output_dir: Path | None, frame_folders: str) -> tuple[Found, Found]:
    """Give the echo inputs that `find_inputs` takes, and the other files in their folders."""
    if frame_folders not in ("auto", "always", "never"):
        raise InputError("frame_folders must be auto, always or never")
    skipped = None if output_dir is None else real_path(output_dir)

    def is_skipped(subfolder: Path) -> bool:
        is_thumbnails = subfolder.name == THUMBNAILS and subfolder.with_name(SORTED).is_dir()  # of an exam
        return real_path(subfolder) == skipped or is_thumbnails or is_result_folder(subfolder.parent)

    found: Found = []
    others: Found = []
    for path in paths:
        is_echo = {file: _is_echo(file) for file in files_under(path, is_skipped)}
        inputs = list(_with_frame_folders([file for file in is_echo if is_echo[file]], frame_folders))
        found += [(source, path) for source in inputs or [path]]
        others += [(file, path) for file in is_echo if not (is_echo[file] or is_result_folder(file.parent))]
    return found, others


def _is_companion(file: Path) -> bool:
    """Whether a file is known to belong to an input, or to its folder."""
    return (
        stem_of(file).endswith("_gt")
        or file.suffix.lower() in (".raw", ".zraw")
        or file.name in ("DICOMDIR", "Thumbs.db")
    )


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


def find_cases(paths: Path | Sequence[Path] | None, options: Options, output_dir: Path | None = None) -> list[Case]:
    """Give the cases that a command with these `options` finds in `paths`, with those of a pair as neighbours."""
    cases = find_inputs(paths, output_dir, frame_folders_of(options), once=not options.biplane)
    if isinstance(options.masks, Path):  # they may lie among the inputs, and are none
        masks = MaskModel(options.masks)
        used = {real_path(own) for case in cases if (own := masks.file_for(case["source"])) is not None}
        cases = [case for case in cases if real_path(case["source"]) not in used] or cases
    return grouped(cases, options)


def frame_folders_of(options: Options) -> str:
    """Say whether numbered pictures are one clip under these options."""
    return "never" if options.command == "segment3d" else options.frame_folders


def grouped(cases: list[Case], options: Options) -> list[Case]:
    """Mark the cases that are a `pair`: the only two if the options say so, or volumes whose names say ED and ES."""
    if options.segmentation is not None and len(cases) > 1:
        raise InputError(f"a segmentation belongs to one input, not to {len(cases)}")
    if options.biplane:
        return _as_pair(cases, "biplane takes two clips, A2C and A4C")
    if options.pair:
        return _as_pair(cases, "a pair is two volumes, ED and then ES")
    return in_pairs([case | _patient_and_phase(case) for case in cases]) if options.command == "segment3d" else cases


def units_of_entries(cases: Sequence[Case], other_model: OtherModel | None = None) -> list[list[Entry]]:
    """Give cases as units of work, or raise `InputError` if two of them would get the same masks."""
    units = [[Entry.of(case) for case in unit] for unit in units_of(cases)]
    if isinstance(other_model, MaskModel):
        other_model.require_one_each([entry.path for unit in units for entry in unit])
    return units


def name_different_patients(sources: Sequence[Path]) -> bool:
    """Say whether the headers of some inputs speak against their being of one heart."""
    return in_conflict(*(origin_of(source).identity for source in sources))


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


def _with_frame_folders(echo_files: Sequence[Path], frame_folders: str) -> Iterator[Path]:
    for parent, group in groupby(echo_files, lambda file: file.parent):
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
        return path.name.upper() != "DICOMDIR" and (not path.exists() or (path.is_file() and is_dicom(path)))
    except OSError:
        return True  # so that it is reported as unreadable
