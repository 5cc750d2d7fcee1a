"""Whatever people and machines do to a folder of exams, in whatever order, it mixes and loses nothing.

For a long run, set `RECORDS_EPISODES` to the number of sequences, and `RECORDS_SEED`.
"""

import os
import shutil
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from phantoms import read_csv, read_json
from records.stand_ins import STAGES, Heart, named, stand_in_models, write_visit
from sqlalchemy import Engine, event, select

from mce_monai.app.derive import derive
from mce_monai.app.exam.command import run_exam
from mce_monai.app.review.actions import SetDisplay
from mce_monai.app.review.desk import Desk
from mce_monai.app.review.open_case import stamp_of
from mce_monai.app.signing import sign_visit_of
from mce_monai.errors import InputError
from mce_monai.io.digests import digest
from mce_monai.io.files import write_csv
from mce_monai.records import schema
from mce_monai.records.derived import file_state
from mce_monai.records.layout import DERIVED_FILES
from mce_monai.records.store import Store

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="a kill needs a child process")
STEPS = Counter()
ANY = st.integers(0, 999).map(lambda number: number * 919 % 1000)  # Hypothesis favours small numbers
NOBODY = {"PatientID": "NOID", "PatientName": "NAME^NONE", "StudyInstanceUID": "1.2.3", "StudyDate": ""}
PATIENTS = [
    named(0) | {"is_staged": True},
    named(1),
    named(2) | {"PatientID": named(1)["PatientID"]},  # another person under the same identifier
    named(3) | {"is_timed": False},  # only the heart rates tell these stages apart
    NOBODY,
    NOBODY,
]
FOLDERS = ("mon/export", "tue/export", "ZQXMARKB_19610423")
MARKS = (b"zqxmark", b"qx7719", b"19610423", b"1.2.9870", b"201907", b"2019-07")


def one_of(items, number):
    return items[number % len(items)]


def in_child(action, killed_at=None):
    """Start an action in a process of its own, which dies at once before its `killed_at`-th change to the disk."""
    if child := os.fork():
        return child
    changes, code = count(), 0

    def count_change(*_):
        if next(changes) == killed_at:
            os._exit(0)

    sys.addaudithook(lambda name, _: count_change() if name in ("os.rename", "os.remove", "os.mkdir") else None)
    event.listen(Engine, "commit", count_change)
    try:
        with suppress(InputError):
            action()
    except BaseException:
        traceback.print_exc()
        code = 1
    os._exit(code)


def wait_for(*children):
    assert [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children] == [0] * len(children)


class Folder(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.top = Path(tempfile.mkdtemp())
        self.inputs, self.out = self.top / "in", self.top / "out"
        self.hearts, self.numbers = {}, count()
        self.decided = {}  # by content and cell
        self.signed_visits, self.signed_clips = [], {}
        self.open_table = self.rebuilt_from = None

    def teardown(self):
        for path in (own for own in self.out.rglob("*") if own.is_file() and own.name != "clips.csv"):
            assert not [mark for mark in MARKS if mark in path.read_bytes().lower()], path
        assert not list(self.out.rglob("*_edited-*")), "one of our own files was taken for a person's"
        shutil.rmtree(self.top)

    # What the folder says

    def table(self, name):
        return read_csv(self.out / name) if (self.out / name).is_file() else []

    def contents_of(self, rows):
        with Store(self.out).transaction() as records:
            query = select(schema.written_rows.c.token, schema.clips.c.content).join(schema.clips)
            known = dict(records.connection.execute(query).tuples().all())
        return [known[row["row_token"]] for row in rows]

    def results(self):
        return [row["name"] for row in self.table("summary.csv")]

    def heart_of(self, result):
        return Heart(**read_json(self.out / result / "result.json")["details"]["heart"])

    # Actions, each of which may also be killed or run beside another

    def exam_action(self, number, how):
        folders = [self.inputs / name for name in FOLDERS if (self.inputs / name).is_dir()]
        inputs = [self.inputs] if number % 4 == 0 else [one_of(folders, number)]
        return lambda: run_exam(inputs, self.out, sort_only=how == "sort", report=False, redo=how == "redo")

    def app_action(self, number, kind):
        """Give the action, and a function that notes what it has decided once it is known to have succeeded."""
        name = one_of(self.results(), number)
        heart, content = self.heart_of(name), read_json(self.out / name / "result.json")["input_digest"]
        cells = {"stage": STAGES[heart.stage], "use": "yes", "confirmed": "yes"}

        def act():
            desk = Desk(self.out, "reader")
            case = desk.case(name)
            try:
                if kind == "confirm":
                    desk.confirm(name, {"stage": cells["stage"]})
                elif kind == "edit":
                    action = SetDisplay(kind="display", mirrored=not case.reading().edits.mirrored, apex_down=False)
                    desk.edit(name, action, case.reading().revision)
                else:
                    desk.judge(name, kind, case.reading().revision, stamp_of(case.shown(case.reading())), "")
            finally:
                desk.close()

        def note(is_certain):
            if kind == "confirm":
                for cell, value in cells.items():
                    self.decided[content, cell] = {value} if is_certain else self.either(content, cell, value)
            if kind == "open":
                self.signed_clips.pop(name, None)
            if kind == "signed" and is_certain:
                self.signed_clips[name] = read_json(self.out / name / "result.json")["measures"]

        return act, note

    def either(self, content, cell, value):
        return {*self.decided[content, cell], value} if self.decided.get((content, cell)) else None

    def start_again(self):
        with suppress(InputError):  # there may be no result yet
            desk = Desk(self.out, "reader")
            desk.catch_up()
            desk.close()
        if self.out.is_dir():
            derive(Store(self.out))

    # Rules

    @initialize(patient=ANY, shape=ANY)
    def first_exam(self, patient, shape):
        self.export(patient, 0, 0, shape)
        self.exam(1, "run")

    @rule(patient=ANY, visit=st.integers(0, 1), folder=ANY, shape=ANY)
    def export(self, patient, visit, folder, shape):
        """The folder may hold another patient's export, whose files then give way to files of the same names."""
        patient %= len(PATIENTS)
        folder = self.inputs / one_of(FOLDERS[: 3 if patient == 1 else 2], folder)
        shutil.rmtree(folder, ignore_errors=True)
        stages, takes = one_of([((0,), (0,)), ((0, 1), (0,)), ((0,), (0, 1))], shape)
        hearts = write_visit(folder, patient, visit, stages, takes, **PATIENTS[patient])
        self.hearts |= {digest(folder / name): heart for name, heart in hearts.items()}
        STEPS["export"] += 1

    @rule(number=ANY, how=st.sampled_from(["run", "run", "sort", "redo"]))
    def exam(self, number, how):
        with suppress(InputError):  # every clip may have been excluded
            self.exam_action(number, how)()
        STEPS["exam"] += 1

    @rule(number=ANY, cell=st.sampled_from(["use", "stage", "confirmed", "arm", "subject", "visit"]), choice=ANY)
    def type_a_cell(self, number, cell, choice):
        """People type the truth. The table may have been open in their spreadsheet through any number of steps."""
        rows = self.open_table or self.table("clips.csv")
        clips = self.contents_of(rows)
        heart = self.hearts[own := one_of(clips, number)]
        cells = {
            "use": {"use": one_of(["no", "yes", ""], choice)},
            "stage": {"stage": STAGES[heart.stage]},
            "confirmed": {"confirmed": "yes", "stage": STAGES[heart.stage]},
            "arm": {"arm": one_of(["treated", "=placebo", ""], choice)},
            "subject": {"subject": f"person {heart.patient}{'ab'[choice % 2]}"},
            "visit": {"visit": f"month {3 * heart.visit}"},
        }[cell]
        if cell in ("subject", "visit"):  # a whole visit is merged or split
            rows, clips = (rows := self.table("clips.csv")), self.contents_of(rows)
        first_rows = dict(reversed(list(zip(clips, rows, strict=True))))
        for content, row in first_rows.items():
            if content == own or (cell in ("subject", "visit") and self.hearts[content][:2] == heart[:2]):
                changed = {name: value for name, value in cells.items() if row.get(name, "") != value}
                row |= cells
                pinned = {name: row[name] for name in ("use", "stage")} if "confirmed" in changed else {}
                for name, value in (pinned | changed).items():
                    self.decided[content, name] = {value} if value or name == "arm" else None
        write_csv(self.out / "clips.csv", rows)
        self.open_table = rows if choice % 3 else None
        derive(Store(self.out))
        STEPS["typed cell"] += 1

    @precondition(results)
    @rule(number=ANY, kind=st.sampled_from(["confirm", "edit", "signed", "rejected", "open"]))
    def use_the_app(self, number, kind):
        act, note = self.app_action(number, kind)
        with suppress(InputError):  # it may be signed, or its input gone
            act()
            note(is_certain=True)
            STEPS[f"app: {kind}"] += 1
        STEPS["app"] += 1

    @precondition(lambda self: self.table("study.csv"))
    @rule(number=ANY)
    def sign_a_visit(self, number):
        chosen = one_of(self.table("study.csv"), number)
        shown = [row for row in self.table("study.csv") if _visit_of(row) == _visit_of(chosen)]
        with suppress(InputError):
            sign_visit_of(self.out, chosen["subject"], chosen["visit"], "reader")
            self.signed_visits += [_numbers(row) for row in shown]
            STEPS["signed visit"] += 1
        STEPS["signing"] += 1

    @rule(what=st.sampled_from(["inputs", "results", "both", "a file"]), number=ANY)
    def move(self, what, number):
        elsewhere = self.top / f"place{next(self.numbers)}"
        elsewhere.mkdir()
        if what in ("inputs", "both"):
            self.inputs = self.inputs.rename(elsewhere / "in")
        if what in ("results", "both"):
            self.out = self.out.rename(elsewhere / "out")
        if what == "a file":
            file = one_of(sorted(path for path in self.inputs.rglob("*") if path.is_file()), number)
            file.rename(file.with_name(f"renamed{next(self.numbers)}"))
        STEPS["move"] += 1

    @rule(number=ANY, kind=st.sampled_from(["run", "redo", "confirm", "edit", "signed", "rejected"]), at=ANY)
    def kill(self, number, kind, at):
        results = self.results()
        if kind in ("run", "redo") or not results:
            wait_for(in_child(self.exam_action(number, kind), at % 90))
        else:
            act, note = self.app_action(number, kind)
            wait_for(in_child(act, at % 30))
            note(is_certain=False)
        self.start_again()
        assert set(results) <= set(self.results())
        STEPS["kill"] += 1

    @precondition(results)
    @rule(first=ANY, second=ANY, kind=st.sampled_from(["exam", "confirm", "rejected", "edit"]))
    def two_writers(self, first, second, kind):
        act, note = (self.exam_action(second, "run"), None) if kind == "exam" else self.app_action(second, kind)
        succeeded = self.top / f"succeeded{next(self.numbers)}"
        wait_for(in_child(self.exam_action(first, "redo")), in_child(lambda: (act(), succeeded.touch())))
        if note is not None:
            note(is_certain=succeeded.exists())
        if kind == "edit":  # the exam may have written over the edited result, which the app mends as it starts
            self.start_again()
        STEPS["two writers"] += 1

    # Invariants

    @invariant()
    def no_decision_is_lost(self):
        rows = self.table("clips.csv")
        first_rows = dict(reversed(list(zip(self.contents_of(rows), rows, strict=True))))
        for (content, cell), values in self.decided.items():
            if values and (content in first_rows or values != {""}):
                assert first_rows[content].get(cell, "").lstrip("'") in values, (self.hearts[content], cell)

    @invariant()
    def no_row_holds_two_patients_or_two_stages(self):
        rows = self.table("clips.csv")
        hearts = [self.hearts[content] for content in self.contents_of(rows)]
        patients = {(row["subject"], heart.patient) for row, heart in zip(rows, hearts, strict=True)}
        assert len(patients) == len(dict(patients))
        unheard = {heart[:2] for row, heart in zip(rows, hearts, strict=True) if not row["result_folder"]}
        for row in self.table("study.csv"):
            used = [self.heart_of(row[name]) for name in ("a2c_clip", "a4c_clip") if row.get(name)]
            assert len({heart[:2] for heart in used}) <= 1
            # Without times, a take that was never analysed cannot show that there are two stages.
            if used and (PATIENTS[used[0].patient].get("is_timed", True) or used[0][:2] not in unheard):
                assert len({heart.stage for heart in used}) == 1
                assert row["stage"] not in STAGES or row["stage"] == STAGES[used[0].stage]

    @invariant()
    def no_signed_number_has_changed(self):
        frozen = [_numbers(row) for row in self.table("signed.csv")]
        assert sorted(map(sorted, frozen)) == sorted(map(sorted, self.signed_visits))
        assert all(_numbers(row) in frozen for row in self.table("study.csv") if row["visit_state"] == "signed")
        for name, measures in self.signed_clips.items():
            assert read_json(self.out / name / "result.json")["measures"] == measures

    @invariant()
    def the_tables_equal_a_rebuild_from_nothing(self):
        def tables():
            return {name: (self.out / name).read_bytes() for name in DERIVED_FILES if (self.out / name).exists()}

        def states():
            return {path: file_state(path) for path in self.out.rglob("*.*") if path.suffix != ".lock"}

        STEPS["steps"] += 1
        if states() == self.rebuilt_from:  # no file has changed since the last rebuild
            return
        before = tables()
        for name in before:
            (self.out / name).unlink()
        derive(Store(self.out), from_nothing=True)
        assert tables() == before
        self.rebuilt_from = states()


def _visit_of(row):
    return row["subject"], row["visit"]


def _numbers(row):
    signing = ("is_current", "visit_state", "visit_signed_by", "visit_signed_at", "visit_comment")
    wording = ("reading", "reasons", "notes", "edits")
    return {(name, cell) for name, cell in row.items() if cell and name not in (*signing, *wording)}


def test_nothing_is_mixed_or_lost_in_any_sequence():
    how = settings(
        max_examples=int(os.environ.get("RECORDS_EPISODES", 5)),
        stateful_step_count=25,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    with stand_in_models():
        run_state_machine_as_test(seed(int(os.environ.get("RECORDS_SEED", 0)))(Folder), settings=how)
    print(dict(STEPS))
    assert STEPS["steps"] > 50
