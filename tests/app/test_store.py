"""An output folder loses nothing, and shows nothing stale as current."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from phantoms import CINE, contents, load_nifti, read_csv, read_json, save_nifti
from PIL import Image

from mce_monai.app.derive import derive
from mce_monai.app.inputs import case_of
from mce_monai.io.reader import read_clip
from mce_monai.records.entries import Entry
from mce_monai.records.registry import Request
from mce_monai.records.store import Store

FRAMES = read_clip(CINE).frames
RECORD = {"status": "ok", "reasons": [], "frames": 1, "measures": {}, "input": "x", "settings": {}}


def picture(path, frame=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(FRAMES[frame]).save(path)
    return path


def names_in(folder):
    return [row["name"] for row in read_csv(folder / "summary.csv")]


def test_two_inputs_with_one_name_never_share_a_folder_even_across_runs(tmp_path):
    first, second, third = (
        Request(Entry.of(case_of(tmp_path / name)), {}) for name in ("a/x.png", "b/X.dcm", "c/x.png")
    )
    store = Store(tmp_path / "out")
    assert [case.name for case in store.reserve([first, second])] == ["x", "X-2"]
    assert [case.name for case in store.reserve([third, second, first])] == ["x-3", "X-2", "x"]


def test_two_commands_at_once_keep_both_results(tmp_path):
    sources = [picture(tmp_path / site / "IM0001.png", frame) for site, frame in (("a", 0), ("b", 10))]
    command = [sys.executable, "-m", "mce_monai", "segment", "--no-report", "-o", tmp_path / "out"]
    assert [process.wait() for process in [subprocess.Popen([*command, source]) for source in sources]] == [0, 0]
    rows = read_csv(tmp_path / "out" / "summary.csv")
    assert sorted(row["input"] for row in rows) == [str(source) for source in sources]
    assert len({load_nifti(tmp_path / "out" / row["name"] / f"{row['name']}_seg.nii.gz").sum() for row in rows}) == 2


def test_many_writers_that_race_for_one_name_all_keep_their_results(tmp_path):
    def write(number):
        store = Store(tmp_path)
        (case,) = store.reserve([Request(Entry.of(case_of(tmp_path / str(number) / "same.dcm")), {})])
        record = RECORD | {"source_id": case.source_id}
        store.put(case.name, record, lambda folder: (folder / "who.txt").write_text(str(number)))
        derive(store)

    with ThreadPoolExecutor(8) as writers:
        list(writers.map(write, range(24)))
    assert sorted(int((tmp_path / name / "who.txt").read_text()) for name in names_in(tmp_path)) == list(range(24))


@pytest.mark.parametrize("options", [[], ["--redo"]])
def test_an_edited_mask_survives_a_copy_of_the_folder_and_a_rerun(tmp_path, cli, options):
    source = picture(tmp_path / "scan.png")
    cli("segment", source, "-o", tmp_path / "first", "--no-report")
    save_nifti(tmp_path / "first" / "scan" / "scan_seg.nii.gz", np.full((4, 3), 2, np.uint8))
    shutil.copytree(tmp_path / "first", tmp_path / "copy", copy_function=shutil.copy)
    os.utime(tmp_path / "copy" / "scan" / "scan_seg.nii.gz", (0, 0))
    assert cli("segment", source, "-o", tmp_path / "copy", "--no-report", *options) == 0
    shapes = sorted(load_nifti(mask).shape for mask in tmp_path.glob("copy/*/*.nii.gz"))
    assert shapes == [(4, 3), (320, 240)][: 1 + len(options)]


def test_an_untouched_result_is_replaced_without_copies_and_other_files_stay(tmp_path, cli):
    cli("segment", source := picture(tmp_path / "scan.png"), "-o", tmp_path / "out")
    (tmp_path / "out" / "scan" / "notes.txt").write_text("mine")
    before = set(contents(tmp_path / "out"))
    picture(source, 12)
    assert cli("segment", source, "-o", tmp_path / "out") == 0
    assert set(contents(tmp_path / "out")) == before


def test_the_summary_and_the_index_describe_the_whole_folder(tmp_path, cli):
    sources = [picture(tmp_path / "in" / f"{name}.png") for name in "abc"]
    cli("segment", tmp_path / "in", "-o", tmp_path / "out", "--no-report")
    shutil.rmtree(tmp_path / "out" / "c")
    cli("segment", sources[1], "-o", tmp_path / "out", "--redo")
    assert names_in(tmp_path / "out") == ["a", "b"]
    index = (tmp_path / "out" / "index.html").read_text(encoding="utf-8")
    assert "a/overlay.png" in index and "b/report.html" in index


def test_a_project_that_was_moved_keeps_its_names_but_another_file_in_its_place_gets_its_own(tmp_path, cli):
    cli("segment", picture(tmp_path / "one" / "scan.png"), "-o", tmp_path / "one" / "out", "--no-report")
    for copy, frame, names in (("two", 0, ["scan"]), ("three", 9, ["scan", "scan-2"])):
        shutil.copytree(tmp_path / "one", tmp_path / copy)
        cli("segment", picture(tmp_path / copy / "scan.png", frame), "-o", tmp_path / copy / "out", "--no-report")
        assert names_in(tmp_path / copy / "out") == names


def test_no_file_of_an_earlier_success_passes_as_current(tmp_path, cli):
    arguments, folder = ("segment", picture(tmp_path / "scan.png"), "-o", tmp_path), tmp_path / "scan"
    assert (cli(*arguments), cli(*arguments, "--es-frames", 9), cli(*arguments, "--es-frames", 8)) == (0, 1, 1)
    assert sorted(path.name for path in folder.iterdir()) == ["overlay.png", "result.json", "superseded"]
    assert read_json(folder / "result.json")["files"] == ["overlay.png"]  # the failure's own picture
    assert (folder / "superseded" / "scan_seg.nii.gz").is_file()
    assert cli(*arguments, "--no-report") == 0
    assert {path.name for path in folder.iterdir()} == {"result.json", *read_json(folder / "result.json")["files"]}
    assert not list(folder.rglob("report*"))


@pytest.mark.parametrize("named", ["clips", "clips/x"])
def test_a_folder_of_frames_is_found_again_when_results_are_written_beside_it(tmp_path, cli, named):
    for number in range(3):
        picture(tmp_path / "clips" / "x" / f"frame{number}.png", number)
    for _ in range(2):
        assert cli("segment", tmp_path / named, "-o", tmp_path / named, "--no-report", "--redo") == 0
        assert [row["frames"] for row in read_csv(tmp_path / named / "summary.csv")] == ["3"]
    assert not (tmp_path / "clips" / "x" / "result.json").exists()


def test_a_study_never_replaces_its_own_table(tmp_path, cli, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    picture(tmp_path / "scan.png")
    (tmp_path / "study.csv").write_text(table := "subject,view,file\n1,A4C,scan.png\n")
    assert cli("study", "study.csv", "-o", ".") == 1
    assert "study.csv would be replaced" in capsys.readouterr().err
    assert (tmp_path / "study.csv").read_text() == table
    shutil.copy("study.csv", "other.csv")
    assert cli("study", "other.csv", "-o", ".") == 0
    assert [kept.read_text() for kept in tmp_path.glob("study_edited-*.csv")] == [table]


def test_a_study_without_a_report_withdraws_the_last_one_and_its_labels_outlive_a_rerun(tmp_path, cli):
    source, out = picture(tmp_path / "scan.png"), tmp_path / "out"
    (tmp_path / "a.csv").write_text("subject,view,file,model\n007,A4C,scan.png,\n008,A4C,scan.png,missing.pt\n")
    assert cli("study", tmp_path / "a.csv", "-o", out) == 1 and (out / "report.html").exists()
    assert cli("study", tmp_path / "a.csv", "-o", out, "--no-report") == 1 and not (out / "report.html").exists()
    cli("segment", source, "-o", out)
    assert [(row["subject"], row["status"]) for row in read_csv(out / "summary.csv")] == [
        ("007", "ok"),
        ("008", "failed"),
    ]
