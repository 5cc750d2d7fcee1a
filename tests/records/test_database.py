"""The database itself: its revisions, its loss, and the faults of the disk that it lies on."""

import errno
import os
import re
import shutil
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from phantoms import ROOT, read_csv, read_json
from records.stand_ins import in_app, named, rows_in, study_rows, type_in, write_visit
from records.test_any_sequence import in_child, wait_for
from sqlalchemy import create_engine

from mce_monai.app import shares
from mce_monai.app.derive import derive
from mce_monai.app.review.desk import Desk
from mce_monai.errors import InputError
from mce_monai.io.files import write_csv, write_json
from mce_monai.records import database, schema
from mce_monai.records.layout import DERIVED_FILES
from mce_monai.records.store import Store
from mce_monai.records.studies import Study, set_study


def every_file(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def decided(exam, tmp_path, out):
    write_visit(tmp_path / "in/a", 1, takes=(0, 1), **named(1))
    exam()
    type_in(out, "IM0", use="no", reason="foreshortened")
    type_in(out, "IM1", arm="treated")
    exam()
    in_app(out, "IM1", stage="rest")
    in_app(out, "IM2", "signed")


@pytest.fixture
def released(tmp_path):
    """The exam that release 0.2.0 wrote, beside its export."""
    with zipfile.ZipFile(ROOT / "tests/released/0.2.0.zip") as archive:
        archive.extractall(tmp_path, [name for name in archive.namelist() if name.startswith(("exam/", "export/"))])
    return tmp_path / "exam"


def test_the_revisions_build_the_tables_that_a_new_folder_gets(tmp_path):
    with closing(sqlite3.connect(tmp_path / "records.db")) as empty:
        empty.execute("CREATE TABLE alembic_version (version_num VARCHAR(32) NOT NULL PRIMARY KEY)")
    assert Store(tmp_path).labels() == {}
    with create_engine(f"sqlite:///{tmp_path / 'records.db'}").connect() as connection:
        context = MigrationContext.configure(connection)
        assert (context.get_current_revision(), compare_metadata(context, schema.metadata)) == (schema.REVISION, [])


def test_the_database_of_a_later_release_is_refused_and_left_alone(decided, out):
    with closing(sqlite3.connect(out / "records.db")) as stored, stored:
        stored.execute("UPDATE alembic_version SET version_num = 'later'")
    before = every_file(out)
    with pytest.raises(InputError, match="written by a newer"):
        derive(Store(out))
    assert every_file(out) == before


@pytest.mark.parametrize("damage", [lambda _: b"", lambda old: old[: len(old) // 3], lambda old: b"x" * len(old)])
def test_a_damaged_database_gives_one_line_and_changes_nothing(decided, exam, out, capsys, damage):
    (out / "records.db").write_bytes(damage((out / "records.db").read_bytes()))
    before = every_file(out)
    capsys.readouterr()
    exam(status=1)
    (line,) = capsys.readouterr().err.splitlines()
    assert "records.db is damaged" in line and every_file(out) == before


@pytest.mark.parametrize("lost", ["records.db", "records.key"])
def test_without_its_database_or_its_key_a_folder_says_so_and_keeps_its_results_and_cells(
    decided, exam, cli, out, capsys, lost
):
    assert cli("sign", out, "a") == 0
    columns = "subject", "visit", "stage", "a2c_clip", "a4c_clip", "biplane_ef_percent", "arm"
    before, results, signed = study_rows(out, *columns), every_file(out / "IM2"), (out / "signed.csv").read_bytes()
    (out / lost).unlink()
    capsys.readouterr()
    exam(), exam()
    assert capsys.readouterr().err.count(f"{lost} is missing") == 1
    assert (study_rows(out, *columns), every_file(out / "IM2")) == (before, results)
    assert (rows_in(out)["a/IM0"]["reason"], rows_in(out)["a/IM1"]["confirmed"]) == ("foreshortened", "yes")
    (kept,) = out.rglob("signed.csv")
    assert (kept.parent == out) == (lost == "records.key") and not list(out.glob("*_edited-*"))
    assert kept.read_bytes() == signed and len(read_csv(out / "summary.csv")) == 4


def test_tables_that_were_deleted_or_changed_come_back_and_the_change_is_kept_aside(decided, out):
    tables = {name: (out / name).read_bytes() for name in DERIVED_FILES if (out / name).exists()}
    for name in tables:
        (out / name).unlink()
    (out / "study.csv").write_text("mine")
    derive(Store(out))
    assert {name: (out / name).read_bytes() for name in tables} == tables
    assert [kept.read_text() for kept in out.glob("study_edited-*.csv")] == ["mine"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="a kill needs a child process")
@pytest.mark.parametrize("action", ["reject", "redo"])
def test_the_next_start_mends_a_kill_at_any_moment(stand_ins, cli, tmp_path, out, action):
    write_visit(tmp_path / "in", 1, **named(1))
    arguments, done = ("exam", tmp_path / "in", "-o", out, "--no-report"), tmp_path / "done"
    assert cli(*arguments) == 0
    act = (lambda: in_app(out, "IM1", "rejected")) if action == "reject" else (lambda: cli(*arguments, "--redo"))
    for moment in range(0, 200, 3):
        wait_for(in_child(lambda: (act(), done.touch()), moment))
        desk = Desk(out, "next")
        desk.catch_up()
        states = {row["name"]: row["reading"] for row in desk.worklist()}
        assert states.keys() == {"IM0", "IM1"} and not list(out.rglob("*_edited-*"))
        assert study_rows(out, "a4c_clip") == [("" if states["IM1"] == "rejected" else "IM1",)]
        if done.exists():
            break
        if states["IM1"] == "rejected":
            in_app(out, "IM1", "open")
    assert done.exists() and moment > 10


@pytest.mark.parametrize("folder", ["out", "released"])
def test_a_read_only_folder_can_be_looked_at_and_refuses_changes(decided, request, monkeypatch, folder):
    folder = request.getfixturevalue(folder)
    for lock in folder.glob(".*.lock"):
        lock.unlink()
    before, access = every_file(folder), os.access
    monkeypatch.setattr(
        os, "access", lambda path, mode: access(path, mode) and not (mode == os.W_OK and Path(path) == folder)
    )
    desk = Desk(folder, "first")
    desk.catch_up()
    assert (
        len(desk.worklist()) == 4 and desk.case("IM1").stored()[1].measures and desk.exam_row("IM1")["stage"] == "rest"
    )
    with pytest.raises(InputError, match="read-only"):
        in_app(folder, "IM0", "signed")
    desk.close()
    assert every_file(folder) == before


def test_stopping_the_app_on_a_full_disk_gives_one_line_and_loses_no_verdict(decided, out, monkeypatch, caplog):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patched:
        patched.setattr(Path, "write_bytes", full)
        in_app(out, "IM1", "signed")
    assert [record.message for record in caplog.records if record.levelname == "ERROR"] == [
        "every edit is kept, but the tables lag behind: No space left on device"
    ]
    Desk(out, "next").catch_up()
    assert study_rows(out, "reading") == [("signed",)]


def typed_cells(folder):
    columns = "subject", "visit", "stage", "view", "use", "confirmed", "height_cm", "weight_kg", "arm"
    return {file: [row[column] for column in columns] for file, row in rows_in(folder).items()}


@pytest.mark.parametrize("export_is_there", [True, False])
def test_a_released_exam_migrates_with_every_cell_and_signature(released, cli, export_is_there):
    rows = read_csv(released / "clips.csv")
    rows[3] |= {"arm": "never analysed"}
    write_csv(released / "clips.csv", rows)
    cells, signed = typed_cells(released), every_file(released / "IM1")
    wide = study_rows(released, "subject", "stage", "biplane_ef_percent", "lad_beta_per_s", "arm", "status")
    export = released.with_name("export")
    if not export_is_there:
        export = export.rename(released.with_name("moved"))
    derive(Store(released))
    assert (typed_cells(released), every_file(released / "IM1")) == (cells, signed)
    assert study_rows(released, "subject", "stage", "biplane_ef_percent", "lad_beta_per_s", "arm", "status") == wide
    assert read_json(released / ".store.json") == {"format_version": 2} and not list(released.glob("*_edited-*"))
    assert cli("exam", export, "-o", released, "--sort-only") == 0
    assert typed_cells(released) == cells and len(read_csv(released / "clips.csv")) == len(cells)


def test_patients_whom_the_release_merged_are_parted_but_a_persons_merge_stays(released):
    before = read_csv(released / "clips.csv")
    for name, subjects in (("export", ["export", "export-2"]), ("p1", ["p1"])):
        copy = shutil.copytree(released, released.with_name(f"as {name}"))
        rows = [row | {"subject": name, "visit": row["file"].split("/")[2]} for row in before]
        write_csv(copy / "clips.csv", rows)
        write_json(copy / ".sorted/proposed.json", {row["file"]: row for row in rows})
        derive(Store(copy))
        assert sorted({row["subject"] for row in read_csv(copy / "clips.csv")}) == subjects


@pytest.mark.parametrize("fault", ["a wrong cell", "a damaged file", "a full disk"])
def test_a_migration_that_fails_leaves_the_folder_untouched(released, monkeypatch, fault):
    if fault == "a wrong cell":
        type_in(released, "p2/IM1", use="perhaps")
    elif fault == "a damaged file":
        write_json(released / ".store.json", {"format_version": 1, "results": []})
    else:
        monkeypatch.setattr(database.os, "fsync", lambda _: (_ for _ in ()).throw(OSError(errno.ENOSPC, "full")))
    before = every_file(released)
    with pytest.raises((InputError, OSError)):
        Store(released).labels()
    assert every_file(released) == before


def test_a_long_report_has_pages_that_link_to_each_other_and_go_once_they_are_empty(exam, tmp_path, out, monkeypatch):
    monkeypatch.setattr(shares, "_CLIPS_ON_A_PAGE", 2)

    def pages():
        with Store(out).transaction() as records:
            set_study(records, Study("exam", has_report=True))
        derive(Store(out))
        texts = {page.name: page.read_text(encoding="utf-8") for page in out.glob("report*.html")}
        return {
            name: (re.findall(r"<h2>(\w+)", text), re.findall(r'"(report.*?)"', text)) for name, text in texts.items()
        }

    for patient in (1, 2):
        write_visit(tmp_path / "in" / f"p{patient}", patient, **named(patient))
        exam()
    assert pages() == {"report.html": (["p1"], ["report-2.html"]), "report-2.html": (["p2"], ["report.html"])}
    type_in(out, "p2/IM0", "p2/IM1", subject="p1", visit="2")
    assert pages() == {"report.html": (["p1", "p1"], [])}
