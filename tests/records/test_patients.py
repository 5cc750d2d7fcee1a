"""Whose clip is it, of which visit, and of which stage?"""

import shutil
from itertools import permutations

import pytest
from phantoms import read_csv
from records.stand_ins import Heart, in_app, named, rows_in, study_rows, type_in, write_visit

from mce_monai.app.patients.takes import Take, stages_among

WHOSE = ("subject", "visit")
NOBODY = {"PatientID": "NOID", "StudyInstanceUID": "1.2.3", "StudyDate": ""}


def test_a_returning_patient_is_known_in_a_later_exam_and_a_namesake_is_not(exam, tmp_path, out):
    write_visit(tmp_path / "mon/ann", 1, **named(1))
    write_visit(tmp_path / "tue/export", 1, visit=1, **named(1))
    write_visit(tmp_path / "wed/export", 2, **named(2) | {"PatientID": named(1)["PatientID"]})
    exam("mon")
    shutil.rmtree(tmp_path / "mon")
    exam("tue/export"), exam("wed/export")
    assert study_rows(out, *WHOSE, "days_from_first_visit") == [
        ("ann", "1", "0"),
        ("ann", "2", "90"),
        ("export", "1", "0"),
    ]


@pytest.mark.parametrize("layout", ["{subject}/{visit}", "{visit}/{subject}"])
@pytest.mark.parametrize("names", [("baseline", "m03", "m06"), ("spring", "summer", "autumn")])
def test_visits_keep_their_folders_names_and_count_their_days(exam, tmp_path, out, layout, names):
    attended = {"a": (0, 1, 2), "b": (0, 2), "c": (1,)}
    for patient, (subject, visits) in enumerate(attended.items()):
        for visit in visits:
            write_visit(
                tmp_path / "in" / layout.format(subject=subject, visit=names[visit]), patient, visit, **named(patient)
            )
    exam()
    assert sorted(study_rows(out, *WHOSE, "days_from_first_visit")) == sorted(
        (subject, names[visit], str(90 * (visit - visits[0])))
        for subject, visits in attended.items()
        for visit in visits
    )


def test_an_earlier_visit_that_arrives_later_becomes_the_first(exam, tmp_path, out):
    write_visit(tmp_path / "in/a/m03", 1, 1, **named(1))
    exam()
    write_visit(tmp_path / "late/baseline", 1, 0, **named(1))
    exam("late/baseline")
    assert study_rows(out, *WHOSE, "days_from_first_visit") == [("a", "baseline", "0"), ("a", "m03", "90")]


def test_files_with_a_study_each_are_one_visit_with_a_biplane_ef(exam, tmp_path, out):
    for view in (0, 1):
        Heart(1, view=view).write(tmp_path / f"in/{view}", StudyInstanceUID=f"1.2.{view}", StudyTime="1000", **named(1))
    exam()
    ((ef_percent,),) = study_rows(out, "biplane_ef_percent")
    assert float(ef_percent) > 0


@pytest.mark.parametrize("tags", [named, lambda _: NOBODY], ids=["named", "nameless"])
def test_another_patient_at_the_same_paths_inherits_nothing_and_displaces_nothing(exam, tmp_path, out, tags):
    write_visit(tmp_path / "in", 1, **tags(1))
    exam()
    type_in(out, "IM0", "IM1", subject="S1", stage="rest", height_cm="180", weight_kg="80", confirmed="yes")
    exam()
    in_app(out, "IM0", "signed")
    (first,) = read_csv(out / "study.csv")
    write_visit(tmp_path / "in", 2, **tags(2))
    for _ in range(2):
        exam()
        kept, new = read_csv(out / "study.csv")
        assert kept == first
        assert (new["subject"], new["stage"], new["height_cm"], new["a4c_clip"]) == ("in-1", "unstated", "", "IM1-2")
    assert [(row["file"], row["confirmed"]) for row in read_csv(out / "clips.csv")] == [
        ("", "yes"),
        ("", "yes"),
        ("../in/IM0", "no"),
        ("../in/IM1", "no"),
    ]


def test_a_copy_in_an_archive_does_not_make_a_reused_folder_the_earlier_patients(exam, tmp_path, out):
    write_visit(tmp_path / "in", 1, **NOBODY)
    shutil.copytree(tmp_path / "in", tmp_path / "archive")
    exam("archive"), exam()
    write_visit(tmp_path / "in", 2, **NOBODY)
    exam()
    assert study_rows(out, "subject", "a4c_ef_percent") == [("archive", "51.0"), ("in", "52.0")]


@pytest.mark.parametrize("moved", ["in", "out"])
def test_decisions_follow_their_clips_when_only_one_folder_moves(exam, tmp_path, out, moved):
    for patient in (1, 2):
        write_visit(tmp_path / "in" / f"p{patient}", patient, takes=(0, 1), **named(patient))
    exam()
    type_in(out, "p2/IM0", use="no", reason="foreshortened", arm="treated")
    exam()
    in_app(out, "IM1", "signed")
    before, results = read_csv(out / "study.csv"), sorted(out.glob("*/result.json"))
    (tmp_path / "far").mkdir()
    (tmp_path / moved).rename(tmp_path / "far" / "other name")
    inputs, out = ("far/other name", out) if moved == "in" else ("in", tmp_path / "far" / "other name")
    exam(inputs, into=out)
    assert read_csv(out / "study.csv") == before and len(list(out.glob("*/result.json"))) == len(results)
    rows = rows_in(out)
    assert len(read_csv(out / "clips.csv")) == 8 and all((out / row["file"]).is_file() for row in rows.values())
    assert [rows["p2/IM0"][cell] for cell in ("use", "reason", "arm")] == ["no", "foreshortened", "treated"]


def test_a_signed_result_of_segment_follows_its_input_too(stand_ins, cli, tmp_path, out):
    source = Heart(1).write(tmp_path / "in" / "a.dcm")
    assert cli("segment", source, "-o", out, "--no-report") == 0
    in_app(out, "a", "signed")
    copy = shutil.copy(source, tmp_path / "copy.dcm")
    assert cli("segment", copy, "-o", out, "--no-report") == 0
    assert cli("segment", source.rename(tmp_path / "moved.dcm"), "-o", out, "--no-report") == 0
    assert [(row["name"], row["reading"]) for row in read_csv(out / "summary.csv")] == [
        ("a", "signed"),
        ("copy", "open"),
    ]


def test_a_merge_takes_later_visits_along_until_it_is_undone(exam, tmp_path, out):
    write_visit(tmp_path / "in/a", 1, **named(1))
    write_visit(tmp_path / "in/b", 1, 1, **named(2))
    exam()
    type_in(out, "b/IM0", "b/IM1", subject="a")
    exam()
    assert {"different_days", "different_patients"} & {*study_rows(out, "reason_codes")[0][0].split("; ")}
    type_in(out, "b/IM0", "b/IM1", visit="later")
    write_visit(tmp_path / "new/m06", 1, 2, **named(2))
    exam("new")
    assert study_rows(out, *WHOSE, "status") == [("a", "1", "ok"), ("a", "later", "ok"), ("a", "m06", "ok")]
    type_in(out, "b/IM0", "b/IM1", subject="")
    exam()
    assert study_rows(out, *WHOSE) == [("a", "1"), ("b", "later"), ("b", "m06")]


def test_after_a_split_a_new_visit_joins_neither_part(exam, tmp_path, out):
    write_visit(tmp_path / "in/a/v1", 1, **named(1))
    write_visit(tmp_path / "in/a/v2", 2, 1, **named(1))
    exam()
    type_in(out, "v2/IM0", "v2/IM1", subject="twin")
    write_visit(tmp_path / "in/a/v3", 2, 2, **named(1))
    exam()
    assert study_rows(out, *WHOSE) == [("a", "v1"), ("twin", "v2"), ("a-1", "v3")]


@pytest.mark.parametrize("is_timed", [True, False])
def test_takes_that_differ_are_stages_apart_until_they_are_named(exam, tmp_path, out, is_timed):
    write_visit(tmp_path / "in", 1, stages=(1, 0), is_timed=is_timed, **named(1))
    exam()
    columns = "stage", "a2c_clip", "a4c_clip"
    assert sorted(study_rows(out, *columns)) == [("unstated 1", "IM2", "IM3"), ("unstated 2", "IM0", "IM1")]
    in_app(out, "IM1", stage="peak")
    assert sorted(study_rows(out, *columns)) == [("peak", "IM0", "IM1"), ("unstated 1", "IM2", "IM3")]


@pytest.mark.parametrize(("alike", "apart"), [((0, 300), (0, 301)), ((None, 60, 72), (None, 60, 72.1))])
def test_each_limit_on_time_and_rate_parts_takes(alike, apart):
    def stages(values):
        unknown, numbers = values[:-2], values[-2:]
        return stages_among([Take("A4C", *unknown, number) for number in numbers])

    assert (stages(alike), stages(apart)) == ([0, 0], [0, 1])


def test_an_ef_parts_takes_and_a_view_that_fits_both_stages_joins_neither():
    assert stages_among([Take("A4C", ef_percent=ef) for ef in (50, 65)]) == [0, 0]
    takes = [Take("A4C", ef_percent=50), Take("A4C", ef_percent=65.5), Take("A2C", ef_percent=58)]
    assert all(len(set(stages_among(order))) == 3 for order in permutations(takes))


def test_sex_height_and_weight_come_from_the_header_unless_the_table_gives_them(exam, tmp_path, out):
    write_visit(tmp_path / "in", 1, PatientSex="F", PatientSize="1.8", PatientWeight="80", **named(1))
    columns = "sex", "height_cm", "weight_kg", "body_surface_m2"
    exam()
    assert study_rows(out, *columns) == [("F", "180", "80", "2.0")]
    type_in(out, "IM0", weight_kg="45")
    exam()
    assert study_rows(out, *columns) == [("F", "180", "45", "1.5")]


def test_a_path_that_names_its_patient_is_written_to_clips_csv_alone(exam, cli, tmp_path, out):
    folder = tmp_path / "QX77191 export" / "Zqxmarkb_23.04.1961" / "2019-07-14"
    write_visit(folder, 1, **named(1))
    Heart(1, take=1).write(folder / "QX77191_4ch.dcm", **named(1))
    (folder / "zqxmarkb.pdf").write_text("a letter")
    exam("QX77191 export")
    type_in(out, "4ch.dcm", use="yes")
    exam("QX77191 export")
    assert cli("sign", out, "subject-1") == 0 and study_rows(out, *WHOSE) == [("subject-1", "1")]
    marks = (b"zqxmark", b"qx7719", b"19610423", b"23.04.1961", b"20190714", b"2019-07-14", b"1.2.9870")
    files = {path: path.read_bytes() + bytes(path.relative_to(out)) for path in out.rglob("*") if path.is_file()}
    assert [path.name for path, content in files.items() if any(m in content.lower() for m in marks)] == ["clips.csv"]
    assert str(Heart(1).day.toordinal()).encode() not in files[out / "records.db"]


def test_a_folder_that_every_export_goes_through_names_no_visit(exam, tmp_path, out):
    for patient, visit in ((1, 0), (2, 0), (2, 1)):
        write_visit(tmp_path / "scanner", patient, visit, **named(patient))
        exam("scanner")
    assert study_rows(out, *WHOSE) == [("scanner", "1"), ("scanner-1", "1"), ("scanner-1", "2")]
