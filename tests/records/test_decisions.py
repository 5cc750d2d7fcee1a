"""What people decide lasts, reaches every table, and changes nothing else."""

import pytest
from phantoms import read_csv, read_json
from records.stand_ins import Heart, in_app, named, rows_in, study_rows, type_in, write_visit

from mce_monai.app.exam import command
from mce_monai.errors import InputError
from mce_monai.io.files import write_csv

CHOSEN = ("stage", "a2c_clip", "a4c_clip")


@pytest.fixture
def two_takes(exam, tmp_path):
    write_visit(tmp_path / "in/a", 1, takes=(0, 1), **named(1))
    exam()


@pytest.fixture
def with_flashes(exam, tmp_path, out):
    """A pair without a flash, and confirmed flash clips of the A4C at rest and at peak."""
    write_visit(tmp_path / "in/a", 1, is_staged=True, **named(1))
    for stage, name in enumerate(("rest", "peak")):
        Heart(1, stage=stage, has_flash=1).write(tmp_path / "in/a" / name, is_staged=True, **named(1))
    exam("in", "--dynamic-range-db", 50)
    for name in ("rest", "peak"):
        in_app(out, name, stage=name)


def test_a_confirmation_in_the_app_lasts_although_exam_was_sorting(two_takes, exam, out, monkeypatch):
    sort = command.sorted_files
    monkeypatch.setattr(command, "sorted_files", lambda *given: (sort(*given), in_app(out, "IM1", stage="rest"))[0])
    exam()
    assert [rows_in(out)["a/IM1"][cell] for cell in ("confirmed", "stage")] == ["yes", "rest"]


def test_a_table_that_was_open_meanwhile_undoes_nothing_when_it_is_saved(two_takes, exam, out):
    open_rows = read_csv(out / "clips.csv")
    in_app(out, "IM1", stage="rest")
    for arm in ("treated", "placebo"):
        open_rows[1]["arm"] = arm
        write_csv(out / "clips.csv", open_rows)
        exam()
        assert [rows_in(out)["a/IM1"][cell] for cell in ("confirmed", "stage", "arm")] == ["yes", "rest", arm]
    last = read_csv(out / "decisions.csv")[-1]
    assert [last[name] for name in ("cell", "value", "replaced", "made_in")] == [
        "arm",
        "placebo",
        "treated",
        "clips.csv",
    ]


def test_a_spreadsheet_that_respells_numbers_or_drops_the_tokens_decides_nothing(exam, tmp_path, out):
    write_visit(tmp_path / "in/007", 1, **named(1))
    exam()
    before = read_csv(out / "clips.csv")
    for change in ({"subject": "7", "seconds": "2"}, {"row_token": "", "use": "TRUE"}):
        write_csv(out / "clips.csv", [row | change for row in reversed(before)])
        exam()
        assert read_csv(out / "clips.csv") == before and not (out / "decisions.csv").exists()


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"use": "perhaps"}, "line 2: use must be yes or no"),
        ({"height_cm": "1.8"}, "line 2: height_cm must be"),
        ({"view": "", "confirmed": "yes"}, "line 2: the view is empty"),
        ({"subject": "A"}, "are the subjects"),
        ({"file": "../in/a/unknown"}, "no exam has seen"),
    ],
)
def test_a_wrong_cell_is_named_and_the_table_is_left_for_mending(two_takes, exam, out, capsys, cells, cause):
    type_in(out, "IM1", arm="treated")
    type_in(out, "IM0", **cells)
    typed = (out / "clips.csv").read_bytes()
    exam(status=1)
    assert cause in capsys.readouterr().err.splitlines()[-1]
    in_app(out, "IM1", "signed")
    assert (out / "clips.csv").read_bytes() == typed and not list(out.glob("clips_edited*"))
    assert [row["reading"] for row in read_csv(out / "summary.csv") if row["name"] == "IM1"] == ["signed"]


@pytest.mark.parametrize("signs_first", [False, True])
def test_confirming_one_clip_names_its_stage_and_no_take_that_lost_returns(two_takes, exam, out, signs_first):
    if signs_first:
        in_app(out, "IM0", "signed")
    in_app(out, "IM1", stage="rest")
    for _ in range(3):
        assert study_rows(out, *CHOSEN) == [("rest", "IM0", "IM1")]
        exam()


def test_to_name_the_stage_of_a_take_that_lost_names_no_other(two_takes, exam, out):
    type_in(out, "IM3", stage="peak", use="yes")
    exam()
    assert study_rows(out, *CHOSEN) == [("unstated", "IM0", "IM1"), ("peak", "", "IM3")]


def test_signing_changes_no_choice(with_flashes, out):
    before = study_rows(out, *CHOSEN, "biplane_ef_percent")
    for name in ("rest", "peak", "IM1"):
        in_app(out, name, "signed")
        assert study_rows(out, *CHOSEN, "biplane_ef_percent") == before


def test_a_better_take_displaces_an_unread_one_but_not_a_signed_one(exam, tmp_path, out):
    write_visit(tmp_path / "in", 1, takes=(1,), **named(1))
    exam()
    in_app(out, "IM0", "signed")
    for view in (0, 1):
        Heart(1, view=view).write(tmp_path / f"in/better{view}", **named(1))
    exam()
    assert study_rows(out, "a2c_clip", "a4c_clip") == [("IM0", "better1")]


def test_the_next_take_steps_in_for_a_rejected_one_and_the_row_says_so(two_takes, out):
    in_app(out, "IM1", "rejected", "foreshortened")
    ((clip, notes),) = study_rows(out, "a4c_clip", "notes")
    assert clip == "IM3" and "IM1 was rejected by its reader" in notes
    assert "rejected by its reader: foreshortened" in (out / "index.html").read_text(encoding="utf-8")
    in_app(out, "IM1", "open")
    ((clip, notes),) = study_rows(out, "a4c_clip", "notes")
    assert clip == "IM1" and "rejected" not in notes


def test_a_signature_that_is_refused_decides_nothing(exam, tmp_path, out):
    write_visit(tmp_path / "in", 1, **named(1))
    exam()
    in_app(out, "IM1", "rejected")
    with pytest.raises(InputError, match="reopen it"):
        in_app(out, "IM1", "signed")
    exam()
    assert not (out / "decisions.csv").exists()


def test_a_reserve_that_a_rejection_has_taken_away_says_why(with_flashes, out):
    def has_reserve():
        return any(row.get("beta_reserve") for row in read_csv(out / "segments.csv"))

    assert has_reserve()
    in_app(out, "rest", "rejected")
    assert not has_reserve()
    assert study_rows(out, "reasons") == [
        ("rest: rejected by its reader",),
        ("no reserve: rest: rejected by its reader",),
    ]


def test_a_pair_whose_holder_is_signed_still_loses_its_ef_in_the_summary(stand_ins, cli, tmp_path, out):
    write_visit(tmp_path / "in", 1, **named(1))
    assert cli("segment", tmp_path / "in", "--biplane", "-o", out, "--no-report") == 0
    in_app(out, "IM1", "signed")
    assert read_csv(out / "summary.csv")[1]["biplane_ef_percent"]
    in_app(out, "IM0", "rejected")
    holder = read_csv(out / "summary.csv")[1]
    assert (holder.get("biplane_ef_percent", ""), holder["reason_codes"]) == ("", "rejected") and holder["ef_percent"]


def test_segment_on_a_member_leaves_no_table_stale(stand_ins, cli, tmp_path, out):
    write_visit(tmp_path, 1, **named(1))
    (tmp_path / "t.csv").write_text("subject,view,file,spacing_mm\n1,A2C,IM0,0.308333333\n1,A4C,IM1,1\n")
    assert cli("study", tmp_path / "t.csv", "-o", out, "--no-report") == 0
    assert study_rows(out, "status") == [("ok",)]
    assert cli("segment", tmp_path / "IM1", "-o", out, "--no-report", "--spacing-mm", 0.5) == 0
    assert study_rows(out, "a4c_edv_ml", "reason_codes") == [
        (read_csv(out / "summary.csv")[1]["edv_ml"], "other_options")
    ]


def test_each_exam_keeps_its_own_options_and_study_runs_the_exams_table(exam, cli, tmp_path, out):
    for patient, range_db in ((1, 50), (2, 60)):
        Heart(patient, has_flash=1).write(tmp_path / f"p{patient}" / f"flash{patient}", **named(patient))
        exam(f"p{patient}", "--dynamic-range-db", range_db)
    type_in(out, "flash1", "flash2", confirmed="yes")
    assert cli("study", out / "clips.csv", "-o", out, "--no-report") == 0
    assert [read_json(out / f"flash{n}/result.json")["settings"]["dynamic_range_db"] for n in (1, 2)] == [50, 60]


def test_only_a_flash_clip_takes_a_dynamic_range(two_takes, out):
    with pytest.raises(InputError, match="only a flash clip"):
        in_app(out, "IM1", stage="rest", dynamic_range_db="50")


def test_a_signed_visit_stays_when_a_later_change_makes_a_new_version(two_takes, exam, cli, out, capsys):
    state = "visit_version", "visit_state", "visit_signed_by", "a4c_ef_percent"
    assert study_rows(out, *state) == [("1", "unsigned", "", "51.0")]
    assert cli("sign", out, "a", "--reader", "first") == 0
    in_app(out, "IM1", "signed")
    exam("in", "--redo")
    assert study_rows(out, *state) == [("1", "signed", "first", "51.0")]
    assert cli("sign", out, "a") == 1 and "already signed" in capsys.readouterr().err
    type_in(out, "IM1", use="no")
    assert cli("sign", out, "a") == 1 and "look at study.csv again" in capsys.readouterr().err
    assert study_rows(out, *state) == [("2", "unsigned", "", "53.0")]
    assert cli("sign", out, "a", "1", "--reader", "second") == 0
    signed = [(row["visit_version"], row["is_current"], row["a4c_ef_percent"]) for row in read_csv(out / "signed.csv")]
    assert signed == [("1", "no", "51.0"), ("2", "yes", "53.0")]


def test_a_visit_that_waits_for_an_analysis_cannot_be_signed(two_takes, exam, cli, tmp_path, out, capsys):
    write_visit(tmp_path / "in/b", 2, **named(2))
    exam("in", "--sort-only")
    assert study_rows(out, "subject", "status")[1] == ("b", "review")
    for arguments, cause in (
        (["b"], "no result yet"),
        (["c"], "no subject 'c'"),
        (["a", "9"], "name one of the visits"),
    ):
        assert cli("sign", out, *arguments) == 1 and cause in capsys.readouterr().err


def test_a_rerun_that_forgets_the_grey_curve_keeps_the_perfusion_and_the_signature(
    with_flashes, exam, cli, out, capsys
):
    assert cli("sign", out, "a") == 0
    segments = read_csv(out / "segments.csv")
    exam()
    assert read_csv(out / "segments.csv") == segments and "peak ok; signed" in capsys.readouterr().err
    exam("in", "--dynamic-range-db", 60)
    assert read_json(out / "peak/result.json")["settings"]["dynamic_range_db"] == 60


def test_a_flash_clip_that_is_confirmed_after_its_file_has_gone_holds_its_visit_back(exam, cli, tmp_path, out, capsys):
    Heart(1, has_flash=1).write(tmp_path / "in/IM0", **named(1))
    exam("in", "--dynamic-range-db", 50)
    type_in(out, "IM0", confirmed="yes")
    write_visit(tmp_path / "in", 2, **named(2))
    exam()
    assert study_rows(out, "status", "reason_codes")[0] == ("review", "not_analysed")
    assert "subject in, visit 1: rest review" in capsys.readouterr().err
    assert cli("sign", out, "in") == 1 and "give its file to the command again" in capsys.readouterr().err


def test_to_delete_a_column_decides_nothing_but_to_empty_it_does(two_takes, exam, out):
    type_in(out, "IM0", arm="treated")
    exam()
    rows = read_csv(out / "clips.csv")
    write_csv(out / "clips.csv", [{name: cell for name, cell in row.items() if name != "arm"} for row in rows])
    exam()
    assert study_rows(out, "arm") == [("treated",)]
    type_in(out, "IM0", arm="")
    exam()
    assert study_rows(out, "arm") == [("",)]
