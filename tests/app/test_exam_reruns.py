"""What a person types into `clips.csv` lasts. These tests use nothing but the command line and the table."""

import random
import shutil

import pydicom
import pytest
from phantoms import read_csv, save_dicom

from mce_monai.datasets.simulated_clips import write_simulated_clips
from mce_monai.io.files import write_csv


@pytest.fixture(scope="module")
def first_run(tmp_path_factory, cli):
    """Two patients, each with two takes of a simulated A4C. The take `a` is long enough to be chosen."""
    top = tmp_path_factory.mktemp("reruns")
    (path,) = write_simulated_clips(
        top / "simulated", seed=3, view="A4C", size=(320, 270), frame_rate=18, refill_s=4, effects=[]
    )
    clip = pydicom.dcmread(path)
    for number in (1, 2):
        (folder := top / "in" / f"p{number}").mkdir(parents=True)
        tags = {"PatientID": f"P{number}", "StudyInstanceUID": f"1.2.{number}", "FrameTime": 1000 / 18}
        for take, count in (("a", 20), ("b", 7)):
            frames = clip.pixel_array[-count - number : -number]
            save_dicom(folder / f"{take}{number}", frames, regions=clip.SequenceOfUltrasoundRegions, **tags)
    assert cli("exam", top / "in", "-o", top / "out", "--sort-only") == 0
    return top


@pytest.fixture
def out(first_run, tmp_path):
    return shutil.copytree(first_run, tmp_path / "copy") / "out"


def rows_in(out):
    return {row["file"].rpartition("/")[2]: row for row in read_csv(out / "clips.csv")}


def type_in(out, name, **cells):
    rows = rows_in(out)
    rows[name] |= cells
    write_csv(out / "clips.csv", rows.values())


def used(out):
    return {name for name, row in rows_in(out).items() if row["use"] == "yes"}


def test_an_exclusion_and_its_reason_last_until_the_cell_is_emptied(out, cli):
    assert used(out) == {"a1", "a2"}
    type_in(out, "a1", use="no", reason="foreshortened")
    for _ in range(4):
        assert cli("exam", out.parent / "in", "-o", out, "--sort-only") == 0
        assert (used(out), rows_in(out)["a1"]["reason"]) == ({"b1", "a2"}, "foreshortened")
    type_in(out, "a1", use="", reason="")
    assert cli("exam", out.parent / "in", "-o", out, "--sort-only") == 0
    assert used(out) == {"a1", "a2"}


@pytest.mark.parametrize("column", ["subject", "visit"])
@pytest.mark.parametrize(("moved", "other"), [("a1", "b1"), ("b1", "a1")])
def test_a_file_that_a_person_parts_from_another_does_not_take_it_along(out, cli, column, moved, other):
    before = rows_in(out)[other][column]
    type_in(out, moved, **{column: "elsewhere"})
    for _ in range(3):
        assert cli("exam", out.parent / "in", "-o", out, "--sort-only") == 0
        assert [rows_in(out)[name][column] for name in (moved, other)] == ["elsewhere", before]


def test_two_subjects_that_a_person_merges_stay_one_and_new_files_follow(out, cli):
    for name in ("a1", "b1"):
        type_in(out, name, subject="p2", visit="earlier")
    shutil.copy(out.parent / "in/p1/b1", out.parent / "in/p1/c1")
    for _ in range(3):
        assert cli("exam", out.parent / "in", "-o", out, "--sort-only") == 0
        assert {row["subject"] for row in rows_in(out).values()} == {"p2"}
        assert rows_in(out)["c1"]["visit"] == "earlier"


@pytest.mark.parametrize("seed", range(2))
def test_every_typed_cell_lasts_through_any_reruns(out, cli, seed):
    chance, typed = random.Random(seed), {}
    choices = {
        "use": ["yes", "no"],
        "subject": ["p1", "p2", "x"],
        "visit": ["1", "m03"],
        "stage": ["rest", "peak", ""],
        "view": ["A4C", "A2C"],
        "flash": ["yes", "no"],
        "confirmed": ["yes", "no"],
        "age": ["41", "42", ""],
    }
    for _ in range(20):
        name, column = chance.choice(sorted(rows_in(out))), chance.choice(["use", "use", *choices])
        value = chance.choice(choices[column])
        if rows_in(out)[name].get(column, "") != value:
            type_in(out, name, **{column: value})
            typed[name, column] = value
        given = chance.choice(["in", "in", "in/p1", "in/p2"])
        status = cli("exam", out.parent / given, "-o", out, "--sort-only")
        assert given != "in" or status == (0 if used(out) else 1)
        assert {(name, column): rows_in(out)[name].get(column, "") for name, column in typed} == typed
