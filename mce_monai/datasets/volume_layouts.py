"""Annotated volumes in the CETUS, ACDC and Decathlon layouts."""

import re
from collections import defaultdict
from pathlib import Path

import nibabel as nib
import numpy as np

from mce_monai.cases import Case
from mce_monai.datasets.layouts import find_annotations, info_number, split_folder, standard_split
from mce_monai.errors import InputError
from mce_monai.io.files import read_json
from mce_monai.io.grids import GRID_SUFFIXES
from mce_monai.io.names import files_under, stem_of

_DECATHLON_SECTIONS = {"train": "training", "valid": "validation", "test": "test"}


def phase_frames(folder: Path, subject: str) -> dict[str, int]:
    """Read the ED and ES frame numbers, from 1, that ACDC's or CETUS's text file gives."""
    files = (folder / "Info.cfg", folder / "Info_3D.cfg", folder / f"{subject}_ED_ES_time.txt")
    return {phase: int(number) for file in files for phase in ("ED", "ES") if (number := info_number(file, phase))}


def subject_and_phase(path: Path) -> tuple[str, str | None]:
    """Read both from a name such as `X_ED`, or `X_frame12` with a text file beside it that says which frame is ED."""
    if match := re.fullmatch(r"(.*)[_-](ED|ES)", stem_of(path), re.IGNORECASE):
        return match[1], match[2].upper()
    if match := re.fullmatch(r"(.*)_frame(\d+)", stem_of(path)):
        return match[1], {n: phase for phase, n in phase_frames(path.parent, match[1]).items()}.get(int(match[2]))
    return stem_of(path), None


def in_pairs(cases: list[Case]) -> list[Case]:
    """Give the cases so that a patient's only ED and ES volumes share a `pair`, with ES directly after ED."""
    phases = defaultdict(list)
    for case in cases:
        phases[case["patient"], case["phase"]].append(case)
    ordered: list[Case] = []
    for case in cases:
        ed, es = (phases[case["patient"], phase] for phase in ("ED", "ES"))
        if not (case["phase"] and len(ed) == len(es) == 1):
            ordered.append(case)
        elif case["phase"] == "ED":
            ordered += [member | {"pair": case["patient"]} for member in ed + es]
    return ordered


def find_volume_annotations(dataset_dir: Path, split: str = "train", propagated_frames: int = 0) -> list[Case]:
    """Give the cases of a Decathlon `dataset.json`, of CETUS 2014 meshes, or of `NAME_gt.*` files (CETUS, ACDC).

    Up to `propagated_frames` more frames of each patient's beat are added, with the nearest labelled one as their
    `labelled_image`, for `PropagateLabeld`.
    """
    if (dataset_dir / "dataset.json").is_file():
        return in_pairs(_decathlon_cases(dataset_dir / "dataset.json", split))
    cases = _mesh_cases(split_folder(dataset_dir, split)) or find_annotations(dataset_dir, split)
    for case in cases:
        case["phase"] = case.get("phase") or subject_and_phase(case["image"])[1]
    # A labelled beat repeats its ED and ES volumes.
    with_phases = {case["patient"] for case in cases if case["phase"]}
    cases = [case for case in cases if not (case["patient"] in with_phases and case["name"].lower().endswith("_4d"))]
    patients = dict.fromkeys(case["patient"] for case in cases) if propagated_frames else {}
    return in_pairs(cases) + [
        c for p in patients for c in _other_frames([c for c in cases if c["patient"] == p], propagated_frames)
    ]


def decathlon_labels(dataset_dir: Path) -> dict[str, int]:
    """Read the name and value of each class but the background from a Decathlon data set."""
    labels = read_json(dataset_dir / "dataset.json").get("labels", {})
    found = {
        re.sub(r"\W+", "_", str(name)).lower(): int(value)
        for value, name in (labels.items() if isinstance(labels, dict) else ())
        if value.isdecimal() and int(value)
    }
    if not found:
        raise InputError(
            f'{dataset_dir / "dataset.json"}: expected "labels" such as {{"0": "background", "1": "spleen"}}'
        )
    return found


def _decathlon_cases(path: Path, split: str) -> list[Case]:
    section = _DECATHLON_SECTIONS.get(standard_split(split) or "", split)
    entries = read_json(path).get(section)
    if not (isinstance(entries, list) and entries) or not all(
        isinstance(entry, dict) and {"image", "label"} <= set(entry) for entry in entries
    ):
        raise InputError(f'{path}: expected a "{section}" list whose entries each have an "image" and a "label"')
    cases: list[Case] = []
    for entry in entries:
        image, label = (path.parent / str(entry[key]).replace("\\", "/") for key in ("image", "label"))
        patient, phase = subject_and_phase(image)
        cases.append(
            {
                "image": image,
                "label": label,
                "source": image,
                "name": stem_of(image),
                "patient": patient,
                "phase": phase,
            }
        )
    return cases


def _numbered_frames(folder: Path, subject: str) -> dict[int, Path]:
    files = (file for file in folder.iterdir() if file.name.lower().endswith(GRID_SUFFIXES))
    return {
        int(m[1]): file for file in files if (m := re.fullmatch(re.escape(subject) + r"_frame(\d+)", stem_of(file)))
    }


def _mesh_cases(root: Path) -> list[Case]:
    cases: list[Case] = []
    for mesh in files_under(root):
        if match := re.fullmatch(r"(.*)_(ED|ES)_truth\.vtk", mesh.name):
            subject, phase = match.groups()
            if (number := phase_frames(mesh.parent, subject).get(phase)) is None:
                raise InputError(f"{mesh}: {subject}_ED_ES_time.txt is missing or does not say which frame is {phase}")
            image = _numbered_frames(mesh.parent, subject).get(
                number, mesh.with_name(f"{subject}_frame{number:02d}.mhd")
            )
            cases.append(
                {
                    "image": image,
                    "label": mesh,
                    "source": image,
                    "name": f"{subject}_{phase}",
                    "patient": subject,
                    "phase": phase,
                }
            )
    return cases


def _other_frames(labelled: list[Case], count: int) -> list[Case]:
    folder, subject = labelled[0]["image"].parent, subject_and_phase(labelled[0]["image"])[0]
    phases = phase_frames(folder, subject)
    known = {phases[case["phase"]]: case for case in labelled if case["phase"] in phases}
    frames: dict[int, Case] = {number: {"image": file} for number, file in _numbered_frames(folder, subject).items()}
    if (beat := folder / f"{subject}_4d.nii.gz").is_file():
        frames = {index + 1: {"image": beat, "frame": index} for index in range(nib.load(beat).shape[3])}  # type: ignore[attr-defined]
    others = sorted(set(frames) - set(known)) if known else []
    cases: list[Case] = []
    for place in np.unique(((np.arange(count) + 0.5) * len(others) / count).astype(int)) if others else ():
        number = others[place]
        nearest = known[min(known, key=lambda n: abs(n - number))]
        cases.append(
            nearest
            | frames[number]
            | {"labelled_image": nearest["image"], "name": f"{subject}_frame{number:02d}", "phase": None}
        )
    return cases
