"""`mce-monai reproduce`."""

import logging
import threading
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from mce_monai.cases import Case
from mce_monai.compiled import thread_count
from mce_monai.datasets.layouts import find_annotations, has_split
from mce_monai.datasets.splits import split_by_patient
from mce_monai.datasets.volume_layouts import find_volume_annotations
from mce_monai.errors import InputError
from mce_monai.handlers.tracking import MLflowRun
from mce_monai.metrics.summaries import grouped
from mce_monai.reproduce.keraudren2014 import Keraudren2014, simulated_hearts
from mce_monai.reproduce.lab import Lab
from mce_monai.reproduce.li2018 import Li2018, Runs
from mce_monai.reproduce.report import write_report
from mce_monai.reproduce.runs import EXPERIMENT, track
from mce_monai.reproduce.sizes import FULL, QUICK, Size
from mce_monai.reproduce.tuning import Tuner

_MAX_DEFAULT_PROCESSES = 4  # each may take 4 GB
_LEAST_PATIENTS = 2

logger = logging.getLogger(__name__)


def reproduce(
    dataset_dir: Path,
    output_dir: Path,
    *,
    quick: bool = False,
    volumes_dir: Path | None = None,
    processes: int | None = None,
    distance_views: Collection[str] = ("A4C",),
    size: Size | None = None,
) -> Path:
    """Run every experiment that has not been run into `output_dir`, track each variant, and return the report.

    The 3D experiments use `volumes_dir`, or else simulated hearts. Single frames are measured in millimetres only in
    the `distance_views`.
    """
    size, output_dir = size or (QUICK if quick else FULL), output_dir.resolve()
    if processes is not None and processes < 1:
        raise InputError("processes must be at least 1")
    frames = _training_and_test(dataset_dir.resolve(), find_annotations)
    clips = find_annotations(dataset_dir.resolve() / "sequences") if (dataset_dir / "sequences").is_dir() else []
    _refuse_shared_patients(frames["training"], clips)
    volumes = None if volumes_dir is None else _training_and_test(volumes_dir.resolve(), find_volume_annotations)

    lab = Lab(output_dir / "jobs", processes or min(thread_count(), _MAX_DEFAULT_PROCESSES))
    tuner, tracking, runs = Tuner(lab), threading.Lock(), Runs()

    def conduct(experiment: Callable[[], Runs]) -> None:
        for name, run in experiment().items():
            with tracking:
                track(name, run, output_dir)
                runs[name] = run

    try:
        plane = Li2018(lab, tuner, size, **frames, clips=clips, distance_views=distance_views)
        volumes = volumes or _training_and_test(simulated_hearts(lab, size), find_volume_annotations)
        space = Keraudren2014(lab, tuner, size, **volumes)
        lab.each(conduct, [*plane.experiments(), *space.experiments()])
    finally:
        lab.close()

    kind = "simulated hearts" if volumes_dir is None else "patients"
    data = {
        "size": size.name,
        "2D training": f"{_count(plane.training)}; the shared box network saw {max(plane.curve)} patients",
        "2D test": f"{_count(plane.test)}; millimetres in {', '.join(distance_views)} only",
        "clips": _count(plane.clips),
        "3D": f"{_count(space.training, kind)} for training, {_count(space.test, kind)} for the test",
    }
    curve = {count: "" if count == max(plane.curve) else f"-{count}" for count in plane.curve}
    report = write_report(output_dir, runs, data=data, curve=curve, trials=tuner.trials)
    logger.info("%d runs; report: %s", len(runs), report)
    MLflowRun(output_dir, EXPERIMENT).announce()
    return report


def _training_and_test(folder: Path, find: Callable[[Path, str], list[Case]]) -> dict[str, list[Case]]:
    """The subfolders `train` and `valid` or, as in the 2D paper, two thirds and one third of the patients."""
    if has_split(folder, "train") and has_split(folder, "valid"):
        training, test = find(folder, "train"), find(folder, "valid")
        _refuse_shared_patients(training, test)
    else:
        training, test = split_by_patient(find(folder, "train"), 1 / 3).values()
    if min(len(grouped(cases, "patient")) for cases in (training, test)) < _LEAST_PATIENTS:
        raise InputError(f"{folder}: training and the test each need at least {_LEAST_PATIENTS} patients")
    return {"training": training, "test": test}


def _refuse_shared_patients(training: Sequence[Case], test: Sequence[Case]) -> None:
    if shared := sorted(set(grouped(training, "patient")) & set(grouped(test, "patient"))):
        raise InputError(f"the patient {shared[0]} is in both the training and the test data")


def _count(cases: Sequence[Case], kind: str = "patients") -> str:
    return f"{len(cases)} files of {len(grouped(cases, 'patient'))} {kind}"
