"""What users stored with a released version opens whole, and the programs of its docs run."""

import re
import shutil

import numpy as np
import pydicom
import pytest
import torch
from phantoms import ROOT, contents, dice, load_nifti, read_csv, read_json
from released.review_client import reviewing

import mce_monai
from mce_monai import Result
from mce_monai.networks import AutocontextModel, MyocardiumModel
from mce_monai.records import places

RELEASED = ROOT / "tests" / "released"


@pytest.fixture
def stored(tmp_path):
    shutil.unpack_archive(RELEASED / "0.1.0.zip", tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("bundle", "kind", "call", "name"),
    [("myocardium_2d", MyocardiumModel, "segment", "frame"), ("ventricle_3d", AutocontextModel, "segment3d", "volume")],
)
def test_a_model_keeps_every_tensor_and_gives_its_stored_result(stored, bundle, kind, call, name):
    path = stored / bundle / "model.pt"
    kind.load(path).save(stored / "again.pt")
    old, model = torch.load(path), kind.load(stored / "again.pt")
    assert all(torch.equal(model.state_dict()[key], value) for key, value in old.items() if torch.is_tensor(value))
    assert model.trained_on == old["_extra_state"]["trained_on"]
    now, then = (
        getattr(mce_monai, call)(stored / "inputs" / f"{name}.nii.gz", model=path),
        Result.load(stored / "results" / name),
    )
    assert dice(now.mask == 1, then.mask == 1) > 0.99
    assert now.status == then.status and now.measures.keys() >= then.measures.keys()


def test_every_result_opens_whole(stored):
    folders = [path.parent for path in stored.glob("results/*/result.json")]
    assert len(folders) == 4
    for folder in folders:
        result, record = Result.load(folder), read_json(folder / "result.json")
        assert all(getattr(result, key) == record[key] for key in ("status", "reasons", "measures", "details", "model"))
        assert {f"{name}.csv" for name in result.tables} == {path.name for path in folder.glob("*.csv")}
        assert (result.mask is None) == (folder.name == "broken") and result.name in result._repr_html_()
    clip = Result.load(stored / "results" / "simulated0003_A4C_rest")
    assert clip.landmarks.shape == (clip.frames, 76, 2) and clip.mask.shape == (clip.frames, 216, 256)
    assert len(clip.tables["perfusion"]["beta_per_s"]) == 7


def test_a_new_run_adds_to_an_old_folder_and_leaves_its_results_alone(stored, cli):
    before = {path: content for path, content in contents(stored / "results").items() if path.parent.name}
    assert cli("segment", shutil.copy(stored / "inputs" / "frame.nii.gz", stored), "-o", stored / "results") == 0
    rows = {row["name"]: row for row in read_csv(stored / "results" / "summary.csv")}
    assert set(rows) == {"frame", "broken", "volume", "simulated0003_A4C_rest", "frame-2"}
    assert rows["frame"]["input"] == "inputs/frame.nii.gz" and not list(stored.glob("results/*_edited*"))
    assert before.items() <= contents(stored / "results").items()


def test_a_rerun_keeps_an_old_mask_since_nothing_shows_whether_it_was_edited(stored, cli, monkeypatch):
    folder = stored / "results" / "frame"
    source_id = read_json(folder / "result.json")["source_id"]
    monkeypatch.setattr(places, "hashed_path", lambda _: source_id)  # as if the input lay where it did then
    mask = load_nifti(folder / "frame_seg.nii.gz")
    assert cli("segment", stored / "inputs" / "frame.nii.gz", "-o", folder.parent, "--no-report") == 0
    (kept,) = folder.glob("frame_seg_edited-*")
    np.testing.assert_array_equal(load_nifti(kept), mask)
    assert not (folder / "report.html").exists()


@pytest.mark.parametrize(("page", "count"), [("reuse-0.1.0", 5), ("reuse-0.2.0", 7), ("python-0.2.0", 3)])
def test_the_released_examples_run(tmp_path, monkeypatch, page, count):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    examples = re.findall(r"```python\n(.*?)```", (RELEASED / f"{page}.txt").read_text(encoding="utf-8"), re.DOTALL)
    assert len(examples) == count
    exec("\n".join(examples), {})


# Version 0.2.0. released/make_0_2_0.py says what each result is.

COMMANDS_0_2 = {
    "segment inputs/bmode.dcm inputs/blind.dcm": ["bmode", "blind"],
    "segment inputs/given_frames.dcm --ed-frames 1 --es-frames 6": ["given_frames"],
    "segment inputs/a2c.dcm inputs/a4c.dcm --biplane": ["a2c", "a4c"],
    "perfusion inputs/flash.dcm --view A4C --grey-table inputs/grey.csv": ["flash"],
    "segment3d inputs/volume.nii.gz --no-surface": ["volume"],
    "segment inputs/broken.png": ["broken"],
    "segment inputs/dicom_seg.dcm --dicom-seg": ["dicom_seg"],
}
EXAM_0_2 = ["exam", "export", "-o", "exam", "--dynamic-range-db", 50, "--no-report"]


@pytest.fixture(scope="module")
def then(tmp_path_factory):
    """The archive of 0.2.0, which no test changes."""
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(RELEASED / "0.2.0.zip", folder)
    return folder


@pytest.fixture
def now(then, tmp_path, monkeypatch):
    """A copy of it, as the working folder."""
    monkeypatch.chdir(folder := shutil.copytree(then, tmp_path / "now"))
    return folder


def close_to(name, value):
    """What counts as the same value on a processor that rounds differently, and may lack bfloat16."""
    if isinstance(value, str):
        try:
            value = float(value)
        except ValueError:
            return without_figures(value)
    if not isinstance(value, float):
        return value
    if name.endswith("percent"):
        return pytest.approx(value, abs=0.7, rel=0.02)
    is_of_refill = any(word in name for word in ("beta", "flow", "blood_volume"))
    return pytest.approx(value, abs=0.005, rel=0.05 if is_of_refill else 0.03)


def without_figures(text):
    """The figures within a reason, such as a count of doubtful frames, move with the rounding too."""
    return re.sub(r"\b\d+(?=%| of )", "N", text)


def assert_same_values(found, stored):
    """Every stored value is found again. New ones may join them."""
    stored = {name: value for name, value in stored.items() if value not in ("", None)}
    expected = {name: close_to(name, value) for name, value in stored.items()}
    actual = {name: found.get(name) for name in stored}
    for name, value in actual.items():
        if isinstance(value, str):
            actual[name] = without_figures(value) if isinstance(expected[name], str) or not value else float(value)
    assert actual == expected


def assert_same_result(found, stored):
    assert (found.status, found.detected_view, found.edits) == (stored.status, stored.detected_view, stored.edits)
    assert [*map(without_figures, found.reasons)] == [*map(without_figures, stored.reasons)]
    assert_same_values(found.measures, stored.measures)
    for table, columns in (
        ("beats", ["ed_frame", "es_frame", "used", "ef_percent"]),
        ("perfusion", ["segment", "status", "beta_per_s", "relative_blood_volume", "flow_ml_per_min_per_g"]),
    ):
        for column in columns if table in stored.tables else ():
            assert found.tables[table][column] == [close_to(column, cell) for cell in stored.tables[table][column]]
    if stored.landmarks is not None:
        assert np.linalg.norm(found.landmarks - stored.landmarks, axis=2).mean() < 0.3
    if stored.mask is not None:
        assert dice(found.mask == 1, stored.mask == 1) > 0.98


def assert_same_table(found, stored):
    for found_row, stored_row in zip(read_csv(found), read_csv(stored), strict=True):
        # Until 0.3.0, the global strain was the contours'.
        stored_row.pop("global_strain_views", None)
        stored_row = {name.replace("global_strain", "global_contour_strain"): cell for name, cell in stored_row.items()}
        assert_same_values(found_row, stored_row)


def clips_in(folder):
    return {row["file"].removeprefix("../export/"): row for row in read_csv(folder / "clips.csv")}


def test_every_result_of_0_2_opens_whole(then):
    folders = [path.parent for path in then.glob("*/*/result.json")]
    assert len(folders) == 19
    for folder in folders:
        result, record = Result.load(folder), read_json(folder / "result.json")
        for key in ("status", "reasons", "notes", "measures", "details", "model", "edits", "automatic"):
            assert getattr(result, key) == record[key], (folder.name, key)
        assert result.settings.items() >= record["settings"].items()
        assert result.reading.items() >= record["reading"].items() and result.name in result._repr_html_()
        for table in folder.glob("*.csv"):
            rows = read_csv(table)
            columns = result.tables[table.stem].copy()
            if table.stem == "strain":
                assert columns.pop("method") == ["strips"] * 6
            assert {name: len(cells) for name, cells in columns.items()} == dict.fromkeys(rows[0], len(rows))
        if folder.name == "broken":
            assert (result.status, result.mask) == ("failed", None)
            continue
        mask = load_nifti(folder / f"{folder.name}_seg.nii.gz")
        np.testing.assert_array_equal(result.mask, mask if folder.name == "volume" else mask.T.squeeze())
        if folder.name != "volume":
            assert result.landmarks.tolist() == read_json(folder / "contours.json")["landmarks_px"]
    signed, rejected = (Result.load(then / "results" / name) for name in ("signed", "rejected"))
    assert signed.edits == ["contour traced in frame 1", "ES moved to frame 8"]
    assert [signed.reading[key] for key in ("state", "reader", "comment")] == ["signed", "first", "traced at ED"]
    assert (rejected.reading["state"], rejected.reading["comment"]) == ("rejected", "foreshortened")


@pytest.mark.parametrize(("command", "names"), COMMANDS_0_2.items(), ids=[names[-1] for names in COMMANDS_0_2.values()])
def test_the_commands_give_the_results_of_0_2_again(then, now, cli, command, names):
    assert cli(*command.split(), "-o", "again", "--no-report") == (1 if names == ["broken"] else 0)
    for name in names:
        assert_same_result(Result.load(now / "again" / name), Result.load(then / "results" / name))
    if names == ["dicom_seg"]:
        found, stored = (next(top.glob("dicom_seg/*_seg.dcm")) for top in (now / "again", then / "results"))
        assert dice(pydicom.dcmread(found).pixel_array > 0, pydicom.dcmread(stored).pixel_array > 0) > 0.97


def test_the_python_calls_give_the_results_of_0_2_again(then):
    pair = mce_monai.segment([then / "inputs" / "a2c.dcm", then / "inputs" / "a4c.dcm"], biplane=True)
    assert_same_result(pair, Result.load(then / "results" / "a4c"))
    assert_same_result(pair.partner, Result.load(then / "results" / "a2c"))
    flash = mce_monai.perfusion(then / "inputs" / "triggered_rest.dcm", view="A4C", dynamic_range_db=50)
    assert_same_result(flash, Result.load(then / "study" / "triggered_rest"))
    assert_same_result(mce_monai.segment3d(then / "inputs" / "volume.nii.gz"), Result.load(then / "results" / "volume"))


def test_a_rerun_leaves_signed_and_rejected_results_of_0_2_alone_and_keeps_the_edits_of_others(then, now, cli):
    inputs = [f"inputs/{name}.dcm" for name in ("signed", "rejected", "given_frames", "blind")]
    assert cli("segment", *inputs, "-o", "results", "--redo", "--no-report") == 0
    for name in ("signed", "rejected"):
        assert contents(now / "results" / name) == contents(then / "results" / name)
    for name in ("given_frames", "blind"):
        assert_same_result(Result.load(now / "results" / name), Result.load(then / "results" / name))
    assert_same_table(now / "results" / "summary.csv", then / "results" / "summary.csv")


def test_the_app_shows_every_result_of_0_2_and_goes_on_editing(then, now):
    stored = {path.parent.name: Result.load(path.parent) for path in then.glob("results/*/result.json")}
    with reviewing(now / "results", "third") as client:
        states = {row["name"]: row["reading"] for row in client.request("/worklist")}
        assert states == {name: result.reading["state"] for name, result in stored.items()}
        for name, result in stored.items():
            row = client.screen(name)["row"]
            assert (row["status"], row["ef_percent"]) == (result.status, result.measures.get("ef_percent"))
        client.edit("signed", "reset", expect=409)
        client.judge("signed", "open")
        undone, redone = (client.edit("signed", kind)["row"] for kind in ("undo", "redo"))
        assert (undone["edits"], redone["edits"]) == ("contour traced in frame 1", "; ".join(stored["signed"].edits))
        traced = client.trace_narrower("given_frames", 6)
        client.judge("given_frames", "signed")
        client.trace_narrower("a2c", stored["a2c"].tables["beats"]["es_frame"][0])
        client.edit("flash", "drop segment", segment=9)
    signed, given, second, flash = (
        Result.load(now / "results" / name) for name in ("signed", "given_frames", "a4c", "flash")
    )
    assert_same_result(signed, stored["signed"])
    assert (given.reading["reader"], given.tables["beats"]["ed_frame"]) == ("third", [1])
    np.testing.assert_allclose(given.landmarks[6], traced, atol=0.01)
    assert given.measures["ef_percent"] > stored["given_frames"].measures["ef_percent"] + 2
    assert second.measures["biplane_ef_percent"] > stored["a4c"].measures["biplane_ef_percent"] + 1
    assert flash.tables["perfusion"]["status"][:2] == ["ok", "dropped"]
    first_beta_per_s = stored["flash"].tables["perfusion"]["beta_per_s"][0]  # which needs the grey table
    assert flash.tables["perfusion"]["beta_per_s"][0] == close_to("beta_per_s", first_beta_per_s)


def test_a_blind_reader_of_0_2_finds_their_own_reading_and_no_other(then, now):
    signed = read_json(then / "results" / "blind" / "edits.json")["blind"]["second"]["signed_measures"]
    with reviewing(now / "results", "second", "--blind") as client:
        rows = {row["name"]: row for row in client.request("/worklist")}
    assert (rows["blind"]["reading"], rows["blind"]["ef_percent"]) == ("signed", signed["ef_percent"])
    assert signed["ef_percent"] > Result.load(now / "results" / "blind").measures["ef_percent"] + 2
    assert (rows["signed"]["reading"], rows["signed"]["edits"]) == ("open", "")


def test_an_exam_of_0_2_keeps_its_typed_cells_and_its_signed_clip_and_gives_its_tables_again(then, now, cli):
    assert cli(*EXAM_0_2, "--redo") == 0
    found, stored = clips_in(now / "exam"), clips_in(then / "exam")
    assert found.keys() == stored.keys()
    for file, row in stored.items():
        for column in ("subject", "visit", "stage", "view", "confirmed", "height_cm", "weight_kg", "arm"):
            assert found[file][column] == row[column], (file, column)
        assert found[file]["use"] == row["use"], file
    assert contents(now / "exam" / "IM1") == contents(then / "exam" / "IM1")
    for name in ("IM0", "IM2", "IM1-2"):
        assert_same_result(Result.load(now / "exam" / name), Result.load(then / "exam" / name))
    assert_same_table(now / "exam" / "study.csv", then / "exam" / "study.csv")
    assert [path for path, content in contents(now / "exam").items() if b"MARKED" in content] == []


def test_the_app_goes_on_editing_an_exam_of_0_2(then, now):
    with reviewing(now / "exam", "third") as client:
        client.trace_narrower("IM0", Result.load(now / "exam" / "IM0").tables["beats"]["es_frame"][0])
        client.request("/cases/IM1-2/confirmation", {"view": "A4C", "stage": "peak"})
    (first, second), (stored, _) = (read_csv(top / "exam" / "study.csv") for top in (now, then))
    assert float(first["biplane_ef_percent"]) > float(stored["biplane_ef_percent"]) + 1
    assert (first["arm"], first["body_surface_m2"]) == ("treated", stored["body_surface_m2"])
    assert (second["subject"], second["stage"]) == ("renamed", "peak")
    assert contents(now / "exam" / "IM1") == contents(then / "exam" / "IM1")


def test_a_study_of_0_2_gives_its_tables_again(then, now, cli):
    assert cli("study", "table.csv", "-o", "study", "--redo", "--no-report") == 0
    for table in ("summary", "study", "segments", "arteries", "beats"):
        assert_same_table(now / "study" / f"{table}.csv", then / "study" / f"{table}.csv")


# Version 0.1.0, with a person's corrections. released/make_0_1_0_given.py says what each result is.


@pytest.fixture
def first(now):
    """Those results, beside their inputs."""
    shutil.unpack_archive(RELEASED / "0.1.0-given.zip", now)
    return now / "first"


def locate(client, *names):
    """That version noted where the inputs lie only for a folder's last run."""
    for name in names:
        client.request(f"/cases/{name}/input", {"path": "inputs"})


def test_the_tracing_the_frames_and_the_grey_table_of_0_1_carry_over(first):
    before = {name: Result.load(first / name) for name in ("signed", "flash")}
    with reviewing(first, "third") as client:
        assert client.screen("signed")["row"]["edits"] == "contour traced in frame 1"
        for name in ("signed", "given_frames", "bmode"):
            locate(client, name)
            client.edit(name, "view", view="A4C")
        assert client.edit("signed", "undo")["can_undo"] is False
        message = client.edit("flash", "drop segment", segment=9, expect=422)["message"]
        assert "did not store this result's grey table" in message and "grey_table.csv" in message
        shutil.copy("inputs/grey.csv", first / "flash" / "grey_table.csv")
        client.edit("flash", "drop segment", segment=9)
    traced, given, plain, flash = (Result.load(first / name) for name in ("signed", "given_frames", "bmode", "flash"))
    assert traced.edits == ["contour traced in frame 1"] and plain.edits == ["view set to A4C"]
    np.testing.assert_allclose(traced.landmarks[1], before["signed"].landmarks[1], atol=0.01)
    assert (given.tables["beats"]["ed_frame"], given.tables["beats"]["es_frame"]) == ([3], [5])
    assert flash.edits == ["segment 9 dropped"]
    assert flash.details["perfusion_settings"] == before["flash"].details["perfusion_settings"]


@pytest.mark.parametrize("is_replaced_first", [False, True])
def test_export_refuses_a_result_of_0_1_whose_input_was_replaced(first, now, cli, is_replaced_first):
    source = now / "inputs" / "signed.dcm"
    original, other = source.read_bytes(), (now / "inputs" / "rejected.dcm").read_bytes()
    with reviewing(first, "third") as client:
        locate(client, "signed", "bmode")
        source.write_bytes(other if is_replaced_first else original)
        client.judge("signed", "signed")
        client.judge("bmode", "signed")  # it has no overlay, so nothing proves its input
    source.write_bytes(other)
    assert cli("export", first, "-o", "set") == 1 and not (now / "set").exists()
    source.write_bytes(original)
    assert cli("export", first, "-o", "set") == 0
    rows = read_csv(now / "set" / "frames.csv")
    assert {row["result"] for row in rows} == {"signed"}
    assert [row["frame"] for row in rows if row["label"] == "traced"] == ["1"]
