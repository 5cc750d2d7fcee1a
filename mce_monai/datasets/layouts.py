"""Finding annotated 2D cases in a folder, and whose they are."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from mce_monai.cases import Case
from mce_monai.clinical.views import VIEW_PATTERN, standard_view
from mce_monai.errors import InputError
from mce_monai.io.names import CLIP_SUFFIXES, files_under, stem_of

_PHASE_PATTERN = "ED|ES"
_KIND_OF_FILE_PATTERN = (  # as in images, imgs, labelsTr or ground_truth
    "(?:image|img|picture|frame|clip|video|scan|volume|label|mask|annotation|tracing|seg|segmentation)s?(?:Tr|Ts)?"
    "|gt|ground[ _-]?truth|data|raw|png|jpe?g|nifti|dicom"
)
_SPLIT_OF_SPELLING = {
    "train": "train",
    "training": "train",
    "valid": "valid",
    "val": "valid",
    "validation": "valid",
    "test": "test",
    "testing": "test",
}


def read_info(path: Path) -> dict[str, str]:
    """Read the `key: value` or `key = value` lines of a data set's text file, with keys in lower case."""
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines() if path.is_file() else []
    pairs = (re.split("[:=]", line, maxsplit=1) for line in lines)
    return {pair[0].strip().lower(): pair[1].strip() for pair in pairs if len(pair) == 2}


def info_number(path: Path, key: str) -> float | None:
    """Give the positive number that `read_info` finds under `key`, if any; `frame 12` counts as 12."""
    if (text := read_info(path).get(key.lower())) is None:
        return None
    number = re.fullmatch(r"(?:frame\s*)?(\d{1,9}(?:\.\d*)?)", text, re.IGNORECASE)
    if number is None or float(number[1]) <= 0:
        raise InputError(f"{path}: {key} is {text!r}, not a positive number such as 12 or 48.5")
    return float(number[1])


def standard_split(name: str) -> str | None:
    """Give `train`, `valid` or `test` for any usual spelling of it, such as `Val`, and None for any other name."""
    return _SPLIT_OF_SPELLING.get(name.lower())


def has_split(dataset_dir: Path, split: str) -> bool:
    """Say whether a data set has a subfolder for `split`, in any usual spelling."""
    return dataset_dir.is_dir() and bool(_folders_of_split(dataset_dir, split))


def split_folder(dataset_dir: Path, split: str) -> Path:
    """Give the subfolder that holds `split`. A data set that is not split serves whole, for `train` or for `valid`.

    Raises:
        InputError: if that split is missing, or if several folders could be meant.
    """
    if not dataset_dir.is_dir():
        raise InputError(f"{dataset_dir}: no such folder")
    folders = _folders_of_split(dataset_dir, split)
    if len(folders) > 1:
        names = " and ".join(f"{folder.name}/" for folder in folders)
        raise InputError(f"{dataset_dir}: {names} could each be the split {split}; give one of them as the data set")
    if folders:
        return folders[0]
    if others := _split_folders_below(dataset_dir):
        raise InputError(
            f"{dataset_dir}: no subfolder {split}/, though it is split ({', '.join(others[:4])}); "
            "give the folder that you mean as the data set"
        )
    if standard_split(split) not in ("train", "valid"):
        raise InputError(f"{dataset_dir}: no subfolder {split}/")
    return dataset_dir


def _folders_of_split(dataset_dir: Path, split: str) -> list[Path]:
    """The folder of that very name, or else all that spell it in another way."""
    if (dataset_dir / split).is_dir():
        return [dataset_dir / split]
    if (wanted := standard_split(split)) is None:
        return []
    return sorted(path for path in dataset_dir.iterdir() if path.is_dir() and standard_split(path.name) == wanted)


def _split_folders_below(dataset_dir: Path) -> list[str]:
    """The folders at any depth, such as `images/train/`, that are named as a split and hold pictures."""
    found = set()
    for file in files_under(dataset_dir):
        if file.name.lower().endswith(CLIP_SUFFIXES):
            parents = file.relative_to(dataset_dir).parents
            found |= {f"{folder.as_posix()}/" for folder in parents if standard_split(folder.name)}
    return sorted(found)


def find_annotations(dataset_dir: Path, split: str = "train", view: str | None = None) -> list[Case]:
    """Give a case for each picture `NAME.*` that has a label map `NAME_gt.*` or Labelme's `NAME.json` beside it.

    A patient's `*_sequence` clips count only if it has no single frames, since those are taken from them.

    Args:
        dataset_dir: the data set. `patients_of` says how its folders and names tell patients apart.
        split: which subfolder to read, as `split_folder` finds it.
        view: keep only cases whose name or folder gives this view.
    """
    root = split_folder(dataset_dir, split)
    found = list(files_under(root))
    files = {(f.parent, stem_of(f)): f for f in found if f.name.lower().endswith(CLIP_SUFFIXES)}
    labels = {(f.parent, f.stem): f for f in found if f.suffix.lower() == ".json" and (f.parent, f.stem) in files}
    labels |= {(folder, stem.removesuffix("_gt")): f for (folder, stem), f in files.items() if stem.endswith("_gt")}
    if not labels:
        raise InputError(
            f"{root}: no annotations; expected pictures such as NAME.png with NAME_gt.png or NAME.json beside them"
        )
    places, uses = [folder.relative_to(root) / name for folder, name in labels], Counter(name for _, name in labels)
    cases = []
    for ((folder, name), label), place, patient in zip(labels.items(), places, patients_of(places), strict=True):
        image = files.get((folder, name), label.with_name(label.name.replace(f"{name}_gt", name)))
        unique_name = name if uses[name] == 1 else place.as_posix()
        case: Case = {"image": image, "label": label, "source": image, "name": unique_name, "patient": patient}
        if own_view := _named(VIEW_PATTERN, place):
            case["view"] = own_view
        if phase := _named(_PHASE_PATTERN, place):
            case["phase"] = phase
        if name.endswith("sequence") and own_view:
            case["frame_rate"] = info_number(folder / f"Info_{own_view}.cfg", "FrameRate")
        if view is None or (own_view and standard_view(view) == standard_view(own_view)):
            cases.append(case)
    if not cases:
        raise InputError(f"{root}: no annotation has _{view} in its name")
    with_frames = {case["patient"] for case in cases if not case["name"].endswith("sequence")}
    return [case for case in cases if not (case["name"].endswith("sequence") and case["patient"] in with_frames)]


def patients_of(places: Sequence[Path]) -> list[str]:
    """Name the patient of each file, from its path within a data set.

    The patient is the top folder, whatever lies below it. Folders that only name a view, a phase or a kind of file,
    such as `images`, do not count, nor does one that holds all the others. A lower folder is the patient if the
    file's name begins with it, and a file in no folder that counts belongs to its name up to the first underscore.

    Example:
        >>> patients_of([Path(place) for place in ("p2/A2C/a", "p2/visit/b", "site/p3/p3_ED", "A4C/p4_ED")])
        ['p2', 'p2', 'site/p3', 'p4']
    """
    generic = re.compile(f"{VIEW_PATTERN}|{_PHASE_PATTERN}|{_KIND_OF_FILE_PATTERN}", re.IGNORECASE)
    folders = [[part for part in place.parent.parts if not generic.fullmatch(part)] for place in places]
    while all(len(parts) > 1 and parts[0] == folders[0][0] for parts in folders) and folders:
        folders = [parts[1:] for parts in folders]
    patients = []
    for place, parts in zip(places, folders, strict=True):
        prefix = re.split(f"_|-(?:{_PHASE_PATTERN})$", place.name)[0]
        depth = parts.index(prefix) + 1 if prefix in parts else 1
        patients.append("/".join(parts[:depth]) or prefix)
    return patients


def _named(pattern: str, place: Path) -> str | None:
    """The part of a file's name after an underscore, or else the folder, that matches `pattern`."""
    if match := re.search(f"_({pattern})(?:_|$)", place.name):
        return match[1]
    return next((part.upper() for part in place.parent.parts if re.fullmatch(pattern, part, re.IGNORECASE)), None)
