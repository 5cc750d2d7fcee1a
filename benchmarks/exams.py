"""Exams assembled from real and simulated files under meaningless names, which `mce-monai exam` gets with no table."""

import argparse
import shutil
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pydicom
from PIL import Image
from timing import command

from mce_monai.app.commands import run_command
from mce_monai.app.exam.command import run_exam
from mce_monai.app.study import run_study
from mce_monai.datasets.layouts import find_annotations
from mce_monai.datasets.simulated_clips import as_jpeg, write_cine, write_simulated_clips
from mce_monai.errors import InputError
from mce_monai.io.files import read_csv, write_csv
from mce_monai.io.reader import read_clip
from mce_monai.metrics.summaries import grouped

RATE_HZ = 20


def beating(cases: list) -> tuple[np.ndarray, np.ndarray]:
    """Two beats, from a half beat played there and back, or from a fade between an ED and an ES frame."""
    clips = [read_clip(case["image"]) for case in sorted(cases, key=lambda case: case.get("phase", ""))]
    frames = np.concatenate([clip.frames for clip in clips]).astype(np.float32)
    places = (1 - np.cos(2 * np.pi * (np.arange(36) / 17 - 0.15))) / 2 * (len(frames) - 1)
    low = np.minimum(places.astype(int), len(frames) - 2)
    mixed = frames[low] + (places - low).astype(np.float32)[:, None, None] * (frames[low + 1] - frames[low])
    return mixed.round().astype(np.uint8), np.array(clips[0].spacing_mm)


class Exam:
    """Writes one patient's files under random names."""

    def __init__(self, folder: Path, number: int) -> None:
        self.folder, self.number, self.random = folder, number, np.random.default_rng(number)
        folder.mkdir(parents=True)

    def new_path(self, suffix: str = "") -> Path:
        return self.folder / f"IM{self.random.integers(10**8):08d}{suffix}"

    def add_frames(self, frames: np.ndarray, spacing_mm: np.ndarray) -> Path:
        pictures, path = [as_jpeg(Image.fromarray(frame)) for frame in frames], self.new_path()
        write_cine(path, pictures, frames.shape[1:], spacing_mm, np.arange(max(len(frames), 2)) / RATE_HZ, colour=False)
        return self.own(path, path)

    def own(self, source: Path, path: Path) -> Path:
        dataset = pydicom.dcmread(source)
        dataset.PatientID, dataset.StudyInstanceUID = f"P{self.number}", f"1.2.3.{self.number + 1}"
        for keyword in ("PatientName", "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime"):
            setattr(dataset, keyword, "")  # the source's own would tell it apart from the exam's other files
        dataset.save_as(path)
        return path


def assemble(data: Path, folder: Path, count: int) -> list[dict]:
    """Write the exams, and give the table that a person would write for their A2C and A4C."""
    sequences, valid = (grouped(find_annotations(data / "camus", split), "patient") for split in ("sequences", "valid"))
    patients = [own for own in (*sequences.values(), *valid.values()) if len(grouped(own, "view")) == 2][:count]
    others, table = sorted((data / "other_scanners").glob("*.mp4")), []
    for number, cases in enumerate(patients):
        exam = Exam(folder / "in" / f"exam{number:02d}", number)
        for view, own in grouped(cases, "view").items():
            frames, spacing = beating(own)
            table.append({"subject": exam.folder.name, "view": view, "file": exam.add_frames(frames, spacing)})
            exam.add_frames(frames[3:4], spacing)
            exam.add_frames(frames[4:11], spacing)
        for path in exam.random.choice(others, 4, replace=False):
            shutil.copy(path, exam.new_path(".mp4"))
        for path in (data / "dicom").glob("*.dcm"):
            exam.own(path, exam.new_path())
        options = {"view": ("A4C", "A2C", "A3C")[number % 3], "size": (320, 270), "frame_rate": 12, "refill_s": 4}
        (flash,) = write_simulated_clips(folder / "simulated", seed=4000 + number, **options)
        exam.own(flash, exam.folder / f"{exam.new_path().name}{number % 3}F")
    return table


def compare(folder: Path, table: list[dict]) -> None:
    write_csv(folder / "by_hand.csv", table)
    for job in (
        lambda: run_exam([folder / "in"], folder / "out", report=False),
        lambda: run_study(folder / "by_hand.csv", folder / "by_hand", {"report": False}),
    ):
        try:
            job()
        except InputError as error:
            print(error)
    found, expected = (
        {row["subject"]: row for row in read_csv(folder / own / "study.csv")} for own in ("out", "by_hand")
    )
    keys = ("a2c_clip", "a4c_clip", "biplane_ef_percent")
    is_right = {
        name: all(found.get(name, {}).get(key) == row.get(key) for key in keys) for name, row in expected.items()
    }
    wrong_and_ok = [name for name, row in found.items() if not is_right.get(name) and row.get("biplane_status") == "ok"]
    print(
        f"the right pair and the same EF: {sum(is_right.values())} of {len(is_right)};"
        f" a wrong pair under ok: {len(wrong_and_ok)}"
    )
    rows = read_csv(folder / "out" / "clips.csv")
    print(
        f"files: {sum(path.is_file() for path in (folder / 'in').rglob('*'))};"
        f" rows with a reason: {sum('reason' in row for row in rows)}"
    )
    for number, view in enumerate(("A4C", "A2C", "A3C")):
        own = [row for row in rows if row["file"].endswith(f"{number}F")]
        print(f"simulated {view}:", [(row.get("detected_view"), row.get("flash")) for row in own])


def speed(folder: Path) -> None:
    """Sorting 60 files against segmenting them, both in this process once it has started."""
    (sixty := folder / "sixty").mkdir()
    for path in sorted(folder.glob("in/*/*"))[:60]:
        shutil.copy(path, sixty)
    jobs = {
        "sorting": lambda: run_exam([sixty], folder / "sorted", sort_only=True),
        "segment": lambda: run_command("segment", input=[sixty], output_dir=folder / "segmented"),
    }
    seconds = {}
    for name, job in jobs.items():
        start = time.perf_counter()
        with suppress(InputError):  # some of the files are meant to fail
            job()
        seconds[name] = time.perf_counter() - start
    print(
        f"60 files: sorting {seconds['sorting']:.1f} s, segment {seconds['segment']:.1f} s:"
        f" {seconds['sorting'] / seconds['segment']:.0%}"
    )


def memory(folder: Path, data: Path) -> None:
    """Exams of an A2C, an A4C and a still, which differ by a little noise."""
    cases = next(iter(grouped(find_annotations(data / "camus", "valid"), "patient").values()))
    views = [(frames[::2, ::3, ::3], 3 * spacing) for frames, spacing in map(beating, grouped(cases, "view").values())]
    for count in (20, 200):
        for number in range(count):
            exam = Exam(folder / f"many{count}" / f"exam{number}", number)
            for frames, spacing in (*views, (views[0][0][:1], views[0][1])):
                exam.add_frames(
                    frames - (exam.random.random(frames.shape) < 0.1) * (frames > 9).astype(np.uint8), spacing
                )
        seconds, gigabytes = command("exam", folder / f"many{count}", "-o", folder / f"many{count}_out", "--no-report")
        print(f"{count} exams: {seconds:.0f} s, {gigabytes:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds camus/, other_scanners/ and dicom/")
    parser.add_argument("folder", type=Path, help="a new folder for the exams and their results")
    parser.add_argument("--memory", action="store_true", help="instead, compare the peak memory of 20 and 200 exams")
    parser.add_argument("--count", type=int, default=20, help="of exams")
    options = parser.parse_args()
    if options.memory:
        memory(options.folder, options.data)
    else:
        compare(options.folder, assemble(options.data, options.folder.absolute(), options.count))
        speed(options.folder)
