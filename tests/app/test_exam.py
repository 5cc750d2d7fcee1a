"""From an exported folder to a study."""

import shutil
import subprocess
import sys

import numpy as np
import pydicom
import pytest
from phantoms import CINE, contents, read_csv, region, save_dicom

from mce_monai import Result
from mce_monai.app.exam import sorting
from mce_monai.app.review.desk import Desk
from mce_monai.app.review.open_case import stamp_of
from mce_monai.datasets.simulated_clips import write_simulated_clips
from mce_monai.io.files import write_csv

FRAMES = pydicom.dcmread(CINE).pixel_array[..., 0]
MARKS = {"PatientName": "ZQXMARK", "PatientID": "QX77193", "PatientBirthDate": "1961-04-23", "StudyDate": "2019.07.31"}
pytestmark = pytest.mark.filterwarnings("ignore:Invalid value")


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """One patient's folder: simulated A2C and A4C clips, a flash clip, and files of no use."""
    folder, scratch = tmp_path_factory.mktemp("export") / "p1", tmp_path_factory.mktemp("simulated")
    folder.mkdir()
    tags = MARKS | {"StudyInstanceUID": "1.2.3.98765432", "FrameTime": 1000 / 18}
    for number, view in enumerate(("A2C", "A4C")):
        (path,) = write_simulated_clips(
            scratch, seed=3, view=view, size=(320, 270), frame_rate=18, refill_s=8, effects=[]
        )
        clip = pydicom.dcmread(path)
        frames, regions = clip.pixel_array, clip.SequenceOfUltrasoundRegions
        save_dicom(folder / f"IM{number}", frames[-45:], regions=regions, **tags)
    save_dicom(folder / "IM2", frames, regions=regions, **tags)
    save_dicom(folder / "IM3", frames[-7:], regions=regions, **tags)
    save_dicom(folder / "IM4", frames[-1], regions=regions, **tags)
    save_dicom(folder / "IM5", np.ascontiguousarray(FRAMES.swapaxes(1, 2)), **tags)
    save_dicom(folder / "IM6", FRAMES, regions=[region(0, 0, 99, 99, data_type=2)], **tags)
    shutil.copy(folder / "IM0", folder / "IM7")
    (folder / "IM8").write_bytes((folder / "IM1").read_bytes()[:9000])
    (folder / "report.pdf").write_text("x")
    return folder.parent


@pytest.fixture(scope="module")
def first_run(export, tmp_path_factory, cli):
    top = tmp_path_factory.mktemp("exam")
    assert cli("exam", shutil.copytree(export, top / "in"), "-o", top / "out", "--dynamic-range-db", 50) == 0
    return top


@pytest.fixture
def out(first_run, tmp_path):
    return shutil.copytree(first_run, tmp_path / "copy") / "out"


def rows_in(folder):
    return {row["file"].rpartition("/")[2]: row for row in read_csv(folder / "clips.csv")}


def test_every_file_is_accounted_for_and_the_pair_is_that_of_a_table_written_by_hand(out, cli):
    rows = rows_in(out)
    assert {name: row["view"] for name, row in rows.items() if row["use"] == "yes"} == {
        "IM0": "A2C",
        "IM1": "A4C",
        "IM2": "A4C",
    }
    causes = {"IM2": "confirm", "IM3": "too short", "IM4": "a still", "IM5": "no apical view", "IM6": "Doppler"}
    causes |= {"IM7": "the same clip as IM0", "IM8": "cannot be decoded", "report.pdf": "not an echo file"}
    assert len(rows) == 10 and all(cause in rows[name]["reason"] for name, cause in causes.items())
    assert len(list(out.glob("thumbnails/*.jpg"))) == 6  # the copy shares one
    assert (out / "clips.html").read_text(encoding="utf-8").count("<img") == 7
    (out.parent / "table.csv").write_text("subject,view,file\np1,A2C,in/p1/IM0\np1,A4C,in/p1/IM1\n")
    assert cli("study", out.parent / "table.csv", "-o", out.parent / "by_hand", "--no-report") == 0
    (found,), (expected,) = (read_csv(folder / "study.csv") for folder in (out, out.parent / "by_hand"))
    assert (found["subject"], found["stage"], found["biplane_ef_percent"]) == (
        "p1",
        "unstated",
        expected["biplane_ef_percent"],
    )
    assert "waits for its view and stage" in found["notes"] and "segment" not in read_csv(out / "strain.csv")[0]


def test_no_marked_value_reaches_a_file_or_a_message(export, out, cli, capfd, recwarn):
    assert cli("exam", export, "-o", out.parent / "again", "--sort-only") == 0
    written = [*contents(out).values(), *contents(out.parent / "again").values(), "".join(capfd.readouterr()).encode()]
    written.append(str([warning.message for warning in recwarn]).encode())
    marks = [*MARKS.values(), "98765432", "19610423", "20190731", "qx77193"]
    assert [mark for mark in marks if any(mark.encode() in content for content in written)] == []


def test_a_rerun_keeps_what_a_person_changed_and_looks_at_no_file_again(out, cli, monkeypatch):
    assert cli("exam", out.parent / "in", "-o", out, "--sort-only") == 0
    rows = rows_in(out)
    rows["IM2"] |= {"stage": "rest", "confirmed": "yes", "height_cm": "1.8E+02", "weight_kg": "80", "age": "41"}
    for name in ("IM0", "IM1"):
        rows[name]["stage"] = "rest"
    rows["IM3"]["use"] = "no"
    write_csv(out / "clips.csv", rows.values())
    monkeypatch.setattr(sorting, "read_clip", None)
    for _ in range(2):
        assert cli("exam", out.parent / "in", "-o", out, "--dynamic-range-db", 50) == 0
        assert [rows_in(out)[name][key] for name, key in (("IM2", "age"), ("IM0", "stage"))] == ["41", "rest"]
    wide = next(row for row in read_csv(out / "study.csv") if row["stage"] == "rest")
    for name in ("biplane_edv_ml", "biplane_esv_high_ml", "biplane_mass_g"):
        assert float(wide[f"{name}_per_m2"]) == pytest.approx(float(wide[name]) / 2, 1e-4)
    for name, unit in (("heart_rate", "bpm"), ("global_contour_strain", "percent"), ("lad_beta", "per_s")):
        low, value, high = (float(wide[f"{name}_{end}{unit}"]) for end in ("low_", "", "high_"))
        assert low < value < high
    assert (wide["age"], wide["a4c_clip"], wide["lad_status"]) == ("41", "IM1", "ok")
    assert (out / "columns.html").read_text(encoding="utf-8").count("Carried over") == 1


def test_a_click_confirms_a_flash_clip_and_signing_reaches_the_table(out):
    desk = Desk(out, "first")
    desk.confirm("IM2", {"view": "A4C", "stage": "stress"})
    assert rows_in(out)["IM2"]["confirmed"] == "yes" and Result.load(out / "IM2").measures["segments_analysed"] >= 4
    for name in ("IM0", "IM1"):
        case = desk.case(name)
        desk.judge(name, "signed", 0, stamp_of(case.stored()[1]), "")
    desk.flush()
    assert {row["stage"]: row["reading"] for row in read_csv(out / "study.csv")} == {
        "unstated": "signed",
        "stress": "open",
    }


def test_two_ranks_write_the_tables_that_one_writes(out):
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--nproc-per-node",
        "2",
        "-m",
        "mce_monai",
    ]
    subprocess.run([*command, "exam", out.parent / "in", "-o", out.parent / "two"], check=True, timeout=300)
    assert all(read_csv(out / name) == read_csv(out.parent / "two" / name) for name in ("clips.csv", "study.csv"))


def test_two_patients_never_make_a_pair_unnoticed_and_the_better_of_two_rows_counts(export, tmp_path, cli):
    other = pydicom.dcmread(export / "p1" / "IM1")
    other.PatientID = "another"
    other.save_as(tmp_path / "other")
    rows = [("A2C", export / "p1" / "IM0"), ("A4C", tmp_path / "other"), ("A4C", export / "p1" / "IM3")]
    write_csv(tmp_path / "a.csv", [{"subject": "s", "view": view, "file": file} for view, file in rows])
    assert cli("study", tmp_path / "a.csv", "-o", tmp_path / "out", "--no-report") == 0
    (row,) = read_csv(tmp_path / "out" / "study.csv")
    assert (row["biplane_status"], row["a4c_clip"]) == ("review", "other") and "IM3 is left out" in row["notes"]
    assert cli("segment", rows[0][1], rows[1][1], "--biplane", "-o", tmp_path / "pair", "--no-report") == 0
    assert "different patients" in row["reasons"] and "different patients" in str(
        Result.load(tmp_path / "pair" / "other").reasons
    )


def test_a_simulated_a3c_is_not_used_as_an_a2c(tmp_path, cli):
    write_simulated_clips(tmp_path / "in", seed=3, view="A3C", size=(320, 270), frame_rate=10, refill_s=2, effects=[])
    assert cli("exam", tmp_path / "in", "-o", tmp_path / "out", "--sort-only") == 1
    assert [row["detected_view"] for row in rows_in(tmp_path / "out").values() if row["frames"]] == ["unsure"]


def write_pair(export, folder, later=0, **tags):
    """Write the export's A2C and A4C with other tags. They start at the folder's last digit, so none is a copy."""
    folder.mkdir(parents=True)
    for name in ("IM0", "IM1"):
        clip = pydicom.dcmread(export / "p1" / name)
        frames = clip.pixel_array[int(folder.name[-1]) + later :][:20]
        save_dicom(folder / name, frames, regions=clip.SequenceOfUltrasoundRegions, FrameTime=1000 / 18, **tags)


NOBODY = {"PatientID": "NOID", "PatientName": "NAME^NONE"}
ONE = {"PatientID": "7", "PatientName": "ROE^ANN", "PatientBirthDate": "19610423", "PatientSex": "F"}


@pytest.mark.parametrize(
    ("first", "second", "subjects"),
    [
        (NOBODY, NOBODY, 2),
        (NOBODY | {"StudyInstanceUID": "1.2.3"}, NOBODY | {"StudyInstanceUID": "1.2.3"}, 2),
        ({"PatientID": "ANON0001", "PatientName": "ANON^X"}, {"PatientID": "ANON0002", "PatientName": "ANON^X"}, 2),
        ({"PatientID": "ANON001", "StudyInstanceUID": "1.2"}, {"PatientID": "ANON002", "StudyInstanceUID": "1.2"}, 2),
        (ONE, ONE | {"PatientName": "POE^EVE"}, 2),
        (ONE, ONE | {"PatientBirthDate": "19610424"}, 2),
        (ONE, ONE | {"PatientSex": "M"}, 2),
        (ONE, ONE | {"PatientName": "Roe^Ann^^"}, 1),
    ],
)
def test_two_folders_are_one_subject_only_beyond_doubt(export, tmp_path, cli, first, second, subjects):
    for number, tags in enumerate((first, second), start=1):
        write_pair(export, tmp_path / "in" / f"case{number}", **({"StudyInstanceUID": f"1.2.{number}"} | tags))
    assert cli("exam", tmp_path / "in", "-o", tmp_path / "out", "--sort-only") == 0
    rows = read_csv(tmp_path / "out" / "clips.csv")
    expected = [("case1", "1"), ("case2", "1")] if subjects == 2 else [("in", "case1"), ("in", "case2")]
    assert [(row["subject"], row["visit"]) for row in rows] == sorted(2 * expected)
    assert all(row["use"] == "yes" for row in rows)


def test_two_exports_in_folders_of_one_name_are_two_subjects(export, tmp_path, cli):
    for number, day in enumerate(("mon", "tue")):
        write_pair(export, tmp_path / day / "export1", number, PatientID=f"P{number + 1}")
        assert cli("exam", tmp_path / day / "export1", "-o", tmp_path / "out", "--sort-only") == 0
    assert [row["subject"] for row in read_csv(tmp_path / "out" / "clips.csv")] == 2 * ["export1"] + 2 * ["export1-1"]


def test_two_pseudonyms_are_no_biplane_pair(export, tmp_path, cli):
    for number in (1, 2):
        write_pair(export, tmp_path / f"case{number}", PatientID=f"ANON00{number}")
    pair = tmp_path / "case1" / "IM0", tmp_path / "case2" / "IM1"
    assert cli("segment", *pair, "--biplane", "-o", tmp_path / "out", "--no-report") == 0
    result = Result.load(tmp_path / "out" / "IM1")
    assert result.status == "review" and "different patients" in str(result.reasons)


def test_stages_of_one_word_are_parted_and_a_view_of_the_right_ventricle_is_not_used(export, tmp_path, cli):
    study = {"PatientID": "P1", "StudyInstanceUID": "1.2.3", "StageName": "STRESS"}
    write_pair(export, tmp_path / "in" / "s2", StageNumber=2, **study)
    write_pair(export, tmp_path / "in" / "s3", StageNumber=3, **study)
    write_pair(export, tmp_path / "in" / "s4", StageNumber=4, ViewName="A4C RV FOCUSED", **study)
    assert cli("exam", tmp_path / "in", "-o", tmp_path / "out", "--sort-only") == 0
    rows = read_csv(tmp_path / "out" / "clips.csv")
    assert [row["stage"] for row in rows if row["use"] == "yes"] == 2 * ["stress 2"] + 2 * ["stress 3"]
    assert (rows[-1]["view"], rows[-1]["reason"]) == ("", "its header calls it a view of the right ventricle")
