"""What a reader's verdict does to one result, and to the other of its pair."""

import shutil
from contextlib import chdir

import pytest
from phantoms import ROOT, contents, read_json

from mce_monai import Result


@pytest.fixture
def folder(tmp_path):
    """The inputs and the results of version 0.2.0, among which `a4c` holds the measures of its pair with `a2c`."""
    shutil.unpack_archive(ROOT / "tests" / "released" / "0.2.0.zip", tmp_path)
    with chdir(tmp_path):
        yield tmp_path


@pytest.fixture
def app(folder, serve):
    return lambda name: serve(folder / name)


def judge(client, name, state):
    screen = client.judge(name, state)
    client.desk.flush()
    return screen


def of_pair(result):
    return {name: value for name, value in result.measures.items() if name.startswith("biplane_")}


def test_reopening_keeps_the_signed_numbers_in_the_history_and_shows_them(folder, app):
    client, edits = app("results"), folder / "results" / "signed" / "edits.json"
    first = read_json(edits)["main"]["signed_measures"]
    judge(client, "signed", "open")
    client.edit("signed", "reset")
    judge(client, "signed", "signed")
    second = read_json(edits)["main"]["signed_measures"]
    numbers = judge(client, "signed", "open")["numbers"]
    reopenings = [change for change in read_json(edits)["main"]["history"] if change["action"] == "reopened"]
    assert [change["measures_before"] for change in reopenings] == [first, second] and first != second
    assert read_json(edits)["format_version"] == 1
    shown = [line for line in numbers.splitlines() if "it was signed with" in line]
    for line, signed in zip(shown, (second, first), strict=True):
        assert f"{signed['ef_percent']:.1f}" in line


@pytest.mark.parametrize("order", [("a2c", "a4c"), ("a4c", "a2c")])
def test_the_partner_of_a_signed_clip_runs_and_follows_its_stored_numbers(folder, app, cli, order):
    out, pair = folder / "out", ["segment", *(f"inputs/{name}.dcm" for name in order), "--biplane", "-o"]
    assert cli("segment", "inputs/a2c.dcm", "-o", out, "--ed-frames", 0, "--es-frames", 2) == 0
    client = app("out")
    judge(client, "a2c", "signed")
    signed = contents(out / "a2c")
    assert cli(*pair, out) == 0 and contents(out / "a2c") == signed
    holder, automatic = Result.load(out / "a4c"), Result.load(folder / "results" / "a4c")
    assert holder.measures["paired_with"] == "a2c"
    assert abs(holder.measures["biplane_ef_percent"] - automatic.measures["biplane_ef_percent"]) > 2
    written = (out / "a4c" / "result.json").stat().st_mtime_ns
    assert cli(*pair, out) == 0 and (out / "a4c" / "result.json").stat().st_mtime_ns == written

    judge(client, "a2c", "open")
    client.edit("a2c", "reset")
    client.desk.flush()
    ef_percent = Result.load(out / "a4c").measures["biplane_ef_percent"]
    assert ef_percent == pytest.approx(automatic.measures["biplane_ef_percent"], abs=0.7)


def test_a_result_that_was_signed_with_its_pairs_measures_keeps_its_partner(folder, app, cli):
    judge(app("results"), "a4c", "signed")
    before = [contents(folder / "results" / name) for name in ("a2c", "a4c")]
    assert cli("segment", "inputs/a4c.dcm", "inputs/a2c.dcm", "--biplane", "-o", "results", "--redo") == 0
    assert [contents(folder / "results" / name) for name in ("a2c", "a4c")] == before


@pytest.mark.parametrize(("rejected", "other"), [("a2c", "a4c"), ("a4c", "a2c")])
def test_the_other_of_a_pair_names_a_rejection_until_it_is_taken_back(folder, app, cli, rejected, other):
    client, own = app("results"), folder / "results" / other
    before = Result.load(own)

    def assert_names_rejection():
        result, screen = Result.load(own), client.screen(other)
        assert not of_pair(result) and (result.status, result.reason_codes.count("rejected")) == ("review", 1)
        for page in (screen["heading"] + screen["numbers"], (own / "report.html").read_text(encoding="utf-8")):
            assert f"{rejected}: rejected by its reader" in page and "Biplane EF" not in page

    def assert_as_before(tolerance):
        result = Result.load(own)
        assert result.status == before.status and len(result.reasons) == len(before.reasons)
        assert {name: result.measures[name] for name in of_pair(before)} == pytest.approx(of_pair(before), tolerance)

    (folder / "inputs").rename(folder / "away")
    judge(client, rejected, "rejected")
    assert_names_rejection()
    judge(client, rejected, "open")
    assert_as_before(1e-3)

    (folder / "away").rename(folder / "inputs")
    judge(client, rejected, "rejected")
    assert cli("segment", "inputs/a2c.dcm", "inputs/a4c.dcm", "--biplane", "-o", "results", "--redo") == 0
    assert_names_rejection()
    client.edit(other, "mark", phase="es", frame=2, expect=200 if other == "a4c" else 409)
    client.desk.flush()
    assert_names_rejection()
    judge(client, rejected, "open")
    client.edit(other, "reset")
    client.desk.flush()
    assert_as_before(0.03)


def test_a_signed_holder_learns_of_a_rejection_when_it_is_reopened(folder, app):
    client, holder = app("results"), folder / "results" / "a4c"
    judge(client, "a4c", "signed")
    signed = contents(holder)
    judge(client, "a2c", "rejected")
    assert contents(holder) == signed
    assert "a2c: rejected" in str(judge(client, "a4c", "open")) and not of_pair(Result.load(holder))


@pytest.mark.parametrize("signed", ["ED", "ES"])
def test_a_signed_volume_counts_in_its_pair_and_a_rejected_one_does_not(folder, app, cli, heart, signed):
    files = {phase: heart / f"simulated2000_{phase}.nii.gz" for phase in ("ED", "ES")}
    results = {phase: folder / "out" / f"simulated2000_{phase}" for phase in files}
    options, holder = ["-o", "out", "--no-surface", "--no-report"], results["ES" if signed == "ED" else "ED"]
    assert cli("segment3d", files[signed], *options) == 0
    client = app("out")
    judge(client, results[signed].name, "signed")
    before = contents(results[signed])
    assert cli("segment3d", *files.values(), "--pair", *options) == 0 and contents(results[signed]) == before
    ed_ml, es_ml = (Result.load(own).measures["cavity_volume_ml"] for own in results.values())
    ef_percent = pytest.approx(100 * (1 - es_ml / ed_ml), 1e-3)
    assert Result.load(holder).measures["ef_percent"] == ef_percent and es_ml < ed_ml
    for state in ("open", "rejected"):
        judge(client, results[signed].name, state)
    assert "rejected" in Result.load(holder).reason_codes and "ef_percent" not in Result.load(holder).measures
    judge(client, results[signed].name, "open")
    assert Result.load(holder).measures["ef_percent"] == ef_percent
