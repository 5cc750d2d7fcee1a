"""Time a decision, and a further exam, in a folder of 10,000 clips beside the same in an empty one.

    python benchmarks/records.py [--visits N] [--folder DIR]

One simulated visit is analysed: an A2C and an A4C, a second A4C, and an A4C with a flash at rest and under stress.
The large folder holds that visit's results again and again, under other hashes, with two visits to each subject.
"""

import argparse
import json
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import median

import pydicom
from sqlalchemy import insert

from mce_monai.app.derive import derive
from mce_monai.app.exam.command import run_exam
from mce_monai.app.patients.deciding import confirm
from mce_monai.datasets.simulated_clips import write_simulated_clips
from mce_monai.io.files import read_csv
from mce_monai.records import clips, schema
from mce_monai.records.decisions import append_decisions
from mce_monai.records.staging import RESULT_FILE, stored_record
from mce_monai.records.store import Store

REPEATS = 5


def write_exam(folder: Path, sources: dict[str, Path], patient: int) -> Path:
    """Write one visit's five clips. Each patient's start and end at other frames, so that none is a copy."""
    folder.mkdir(parents=True)
    cuts = {"a2c": ("A2C", 45), "a4c": ("A4C", 45), "again": ("A4C", 40), "rest": ("A4C", 0), "stress": ("stress", 0)}
    for name, (source, length) in cuts.items():
        clip = pydicom.dcmread(sources[source])
        clip.set_pixel_data(clip.pixel_array[patient : -1 - patient][-length:], "MONOCHROME2", 8)
        clip.PatientID, clip.PatientName, clip.StudyInstanceUID = f"ID{patient}", "", f"1.2.{patient}"
        clip.StageName = "STRESS" if name == "stress" else "REST"
        clip.save_as(folder / name)
    return folder


def fill(store: Store, model_store: Store, visits: int) -> None:
    """Add copies of the one visit of `model_store`, until `store` has so many."""
    with model_store.transaction() as records:
        originals = clips.clips_of(records, "p0")
    with store.transaction() as records:
        subject_id = 0
        for number in range(1, visits):
            subject = f"s{(number - 1) // 2}"
            subject_id = clips.add_subject(records, subject) if number % 2 else subject_id
            visit_id = clips.add_visit(records, subject_id, str(2 - number % 2))
            for clip in originals:
                content, name = f"{number:08x}{clip.content[:8]}", clip.result and f"{clip.result}-{number}"
                path = store.folder.parent / "copies" / str(number) / clip.name
                header = replace(clip.header, traits=[records.key.hashed(subject), "", "", ""], study=content)
                seen = clips.seen_columns(records, replace(clip.look, pixels=content), header, path, clip.options)
                clip_id = clips.add_clip(
                    records, content=content, visit_id=visit_id, subject=subject, result=name, **seen
                )
                clips.add_file(records, clip_id, path, clip.name)
                (copy,) = clips.clips_where(records, schema.clips.c.id, [clip_id])
                append_decisions(records, copy, clip.decided, before={}, was_used=True, reader="", made_in="review")
                if clip.result and name:
                    copy_result(model_store.folder / clip.result, store.folder / name, content)
                    records.connection.execute(insert(schema.results), {"name": name, "source_id": content})
        records.unmark("analysis", records.marked("analysis"))


def copy_result(source: Path, target: Path, content: str) -> None:
    target.mkdir()
    for table in source.glob("*.csv"):
        os.link(table, target / table.name)
    (target / RESULT_FILE).write_text(json.dumps(stored_record(source) | {"input_digest": content}))


def time_decision(store: Store, name: str, stage: str) -> tuple[float, float, float]:
    """Give the seconds until a confirmation is saved, until `study.csv` has it, and until every table has."""
    table, shown = store.folder / "study.csv", list[float]()
    before = table.stat().st_ino

    def watch() -> None:
        while table.stat().st_ino == before:
            time.sleep(0.002)
        shown.append(time.perf_counter())

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    start = time.perf_counter()
    with store.transaction() as records:
        confirm(records, name, {"stage": stage}, "reader")
    saved = time.perf_counter()
    derive(store)
    done = time.perf_counter()
    watcher.join(1)
    assert any(row["stage"] == stage for row in read_csv(table))
    return saved - start, shown[0] - start, done - start


def time_exam(export: Path, output_dir: Path, *, as_command: bool) -> float:
    start = time.perf_counter()
    if as_command:
        command = [sys.executable, "-m", "mce_monai", "exam", export, "-o", output_dir]
        subprocess.run(command, check=True, capture_output=True)
    else:
        run_exam([export], output_dir)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--visits", type=int, default=2000)
    parser.add_argument("--folder", type=Path, help="keeps the large folder, and uses it again if it is there")
    given = parser.parse_args()
    logging.disable(logging.INFO)
    with tempfile.TemporaryDirectory() as scratch:
        top = given.folder or Path(scratch)
        how = {"seed": 3, "size": (320, 270), "frame_rate": 18, "refill_s": 8, "effects": []}
        kinds = {"A2C": {"view": "A2C"}, "A4C": {"view": "A4C"}, "stress": {"view": "A4C", "stress": True}}
        sources = {name: write_simulated_clips(Path(scratch), **how, **own)[0] for name, own in kinds.items()}
        small, large = Store(top / "small"), Store(top / "large")
        if not large.folder.exists():
            run_exam([write_exam(top / "p0", sources, 0)], small.folder, dynamic_range_db=50)
            with small.transaction() as records:
                for name in ("rest", "stress"):
                    confirm(records, name, {}, "reader")
            run_exam([top / "p0"], small.folder, dynamic_range_db=50)
            shutil.copytree(small.folder, large.folder)
            fill(large, small, given.visits)
            start = time.perf_counter()
            derive(large)
            print(f"deriving all from nothing: {time.perf_counter() - start:.0f} s")
        derive(large)
        print(f"{len(read_csv(large.folder / 'clips.csv'))} clips; medians of {REPEATS}, with the worst")
        for store in (small, large):
            times = zip(*(time_decision(store, "a2c", f"stage {time.time_ns()}") for _ in range(REPEATS)), strict=True)
            saved, shown, done = (f"{1000 * median(own):.0f} ({1000 * max(own):.0f}) ms" for own in times)
            print(f"{store.folder.name}: a decision is saved in {saved}, in its row in {shown}, everywhere in {done}")
        patients = (n for n in range(1, 99) if not (top / f"p{n}").exists())
        for as_command in (True, False):
            exports = [write_exam(top / f"p{number}", sources, number) for number in islice(patients, 3)]
            in_empty, in_large = (
                median(
                    time_exam(own, folder or Path(scratch) / "empty" / own.name, as_command=as_command)
                    for own in exports
                )
                for folder in (None, large.folder)
            )
            assert not any("the same clip" in row["reason"] for row in read_csv(large.folder / "clips.csv")), (
                "less work"
            )
            way = "as a command" if as_command else "in a running program"
            print(f"one exam {way}: {in_large:.2f} s, {in_large / in_empty:.2f} times that in an empty folder")


if __name__ == "__main__":
    main()
