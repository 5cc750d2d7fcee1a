"""Reading a folder through the server's addresses."""

import shutil

import numpy as np
import pydicom
import pytest
from phantoms import CINE, ROOT, contents, dice, load_nifti, read_csv, read_json, save_dicom

import mce_monai
from mce_monai import Result
from mce_monai.datasets.layouts import find_annotations
from mce_monai.io.reader import read_label_map
from mce_monai.records.entries import Entry
from mce_monai.records.registry import locate
from mce_monai.records.store import Store
from mce_monai.shape.landmarks import KEY_LANDMARKS
from mce_monai.shipped import shipped_bundle


def row_of(folder, name):
    return next(row for row in read_csv(folder / "summary.csv") if row["name"] == name)


def ends_of(folder):
    beats = Result.load(folder).tables["beats"]
    return beats["ed_frame"][0], beats["es_frame"][0]


def test_a_tracing_changes_every_frame_and_file_and_the_automatic_result_is_kept(results, serve):
    before, (_, es), client = Result.load(results / "cine"), ends_of(results / "cine"), serve(results)
    assert client.request("/cases/cine/load", {})[1]["notice"] is None
    screen = client.shrink("cine", es)
    client.desk.flush()
    after, (change,) = Result.load(results / "cine"), read_json(results / "cine" / "edits.json")["main"]["history"]
    assert after.measures["ef_percent"] == screen["row"]["ef_percent"] > before.measures["ef_percent"] + 2
    assert (np.abs(after.landmarks - before.landmarks).max(axis=(1, 2)) > 0.5).all() and ends_of(results / "cine")[
        1
    ] == es
    np.testing.assert_allclose(after.landmarks[es], change["after"]["tracings"][str(es)], atol=0.006)
    assert (change["reader"], change["before"]) == ("first", {"tracings": {str(es): None}})
    assert change["measures_before"]["ef_percent"] == before.measures["ef_percent"]
    assert after.automatic["measures"] == before.measures and (before.edits, before.automatic) == ([], None)
    assert read_json(results / "cine" / "contours.json")["automatic_landmarks_px"] == before.landmarks.tolist()
    assert after.edits == [row_of(results, "cine")["edits"]] == [f"contour traced in frame {es}"]
    assert after.edits[0] in (results / "cine" / "report.html").read_text(encoding="utf-8")
    steps = [client.edit("cine", kind)["row"]["ef_percent"] for kind in ("undo", "redo", "reset", "undo")]
    assert steps == [before.measures["ef_percent"], after.measures["ef_percent"]] * 2
    assert "nothing to redo" in [client.edit("cine", "redo"), client.edit("cine", "redo", 422)][1]["message"]


def test_marks_drops_and_the_view_reach_the_perfusion(results, serve):
    before, client = Result.load(results / "flash"), serve(results)
    systoles, flash_end = before.details["perfusion_es_frames"], before.measures["flash_end_frame"]
    client.edit("flash", "mark", phase="es", frame=systoles[2] + 1)
    client.edit("flash", "drop beat", frame=systoles[4] - 2)
    client.edit("flash", "mark", phase="flash", frame=flash_end + 1)
    client.edit("flash", "view", view="A2C")
    client.edit("flash", "drop segment", segment=10)
    client.desk.flush()
    after = Result.load(results / "flash")
    assert after.details["perfusion_es_frames"] == [*systoles[:2], systoles[2] + 1, systoles[3], *systoles[5:]]
    assert (
        after.measures["beats"] == before.measures["beats"] - 1 and after.measures["flash_end_frame"] == flash_end + 1
    )
    assert after.measures["heart_rate_bpm"] == before.measures["heart_rate_bpm"]
    assert after.tables["perfusion"]["segment"][:2] == [4, 10] and after.tables["perfusion"]["status"][1] == "dropped"
    assert "beat dropped" not in client.edit("flash", "drop beat", frame=systoles[4])["row"]["edits"]


def test_a_known_length_sets_the_scale_and_a_declared_display_is_followed(results, serve):
    before, client = Result.load(results / "cine"), serve(results)
    client.edit("cine", "scale", points=[[10, 10], [40, 50]], length_mm=45)
    client.desk.flush()
    assert Result.load(results / "cine").measures["edv_ml"] == pytest.approx(0.9**3 * before.measures["edv_ml"], 1e-3)
    assert client.edit("cine", "display", mirrored=True, apex_down=False)["display"]["mirrored"]


def test_a_ventricle_can_be_drawn_where_none_was_found(tmp_path, cli, serve, results):
    frame = pydicom.dcmread(CINE).pixel_array[0, ..., 0]
    source = save_dicom(tmp_path / "turned.dcm", np.ascontiguousarray(frame.T))
    assert cli("segment", source, "-o", tmp_path / "out") == 1
    client, corners = serve(tmp_path / "out"), Result.load(results / "cine").landmarks[0, KEY_LANDMARKS[:3], ::-1]
    assert "cannot be signed" in client.judge("turned", "signed", 422)["message"]
    screen = client.edit("turned", "draw", frame=0, points=corners.tolist())
    drawn = np.array(screen["viewer"]["contours"]["0"]["points"])
    np.testing.assert_allclose(drawn[list(KEY_LANDMARKS[:3])], corners[::-1], atol=0.02)
    client.judge("turned", "signed")
    result = Result.load(tmp_path / "out" / "turned")
    assert dice(result.mask.T == 1, Result.load(results / "cine").mask[0] == 1) > 0.8
    assert result.automatic["status"] == "failed" and (tmp_path / "out" / "turned" / "report.html").exists()


def test_a_wrong_edit_is_refused_and_leaves_no_trace(results, serve):
    client = serve(results)
    points = client.screen("cine")["viewer"]["contours"]["0"]["points"]
    for kind, action, cause in [
        ("trace", {"frame": 0, "points": [points[50], *points[1:]]}, "crosses itself"),
        ("trace", {"frame": 30, "points": points}, "0 to 29"),
        ("trace", {"frame": 0, "points": points[1:]}, "76"),
        ("mark", {"phase": "es", "frame": 99}, "0 to 29"),
        ("mark", {"phase": "flash", "frame": 3}, "only a perfusion result"),
        ("scale", {"points": [[0, 0], [50, 0]], "length_mm": -1}, "greater than 0"),
        ("draw", {"frame": 0, "points": [[0, 0], [1, 1], [2, 2]]}, "hinge"),
    ]:
        assert cause in client.edit("cine", kind, 422, **action)["message"]
    assert not (results / "cine" / "edits.json").exists()


def test_reruns_and_new_weights_keep_the_edits_and_a_signed_result_stays(results, serve, cli, capsys):
    client, (_, es), folder = serve(results), ends_of(results / "cine"), results / "cine"
    traced = client.shrink("cine", es)["viewer"]["contours"][str(es)]["points"]
    client.desk.flush()
    rerun = ["segment", results.parent / "in" / "cine.dcm", "-o", results, "--spacing-mm", 1, "--model"]
    weights = shipped_bundle("myocardium_2d") / "models"
    assert cli(*rerun, weights / "bmode.pt", "--temporal-weight", 0) == 0
    result = Result.load(folder)
    assert result.model["file"] == "bmode.pt" and result.landmarks[es].tolist() == traced
    client.judge("cine", "signed")
    client.desk.flush()
    signed = contents(folder)
    assert (row_of(results, "cine")["reading"], row_of(results, "cine")["reader"]) == ("signed", "first")
    assert "Signed by first" in (folder / "report.html").read_text(encoding="utf-8")
    assert "reopen" in client.edit("cine", "reset", 409)["message"]
    assert cli(*rerun, weights / "contrast.pt", "--redo") == 0 and "cine is signed" in "".join(capsys.readouterr())
    assert mce_monai.segment(rerun[1]).save(results).name == "cine-2"
    assert Result.load(folder).reading["state"] == "signed" and contents(folder) == signed
    save_dicom(rerun[1], pydicom.dcmread(CINE).pixel_array[0, ..., 0])
    assert cli(*rerun, weights / "bmode.pt") == 0
    assert contents(folder) == signed and Result.load(results / "cine-2").edits == []
    client.judge("cine", "open")
    client.judge("cine", "rejected")
    client.desk.flush()
    assert (row_of(results, "cine")["reading"], row_of(results, "cine")["ef_percent"]) == ("rejected", "")


def test_two_tabs_cannot_overwrite_each_other_nor_sign_what_they_have_not_seen(results, serve, cli):
    first, second = serve(results), serve(results, "second")
    seen = second.screen("cine")
    first.edit("cine", "view", view="A4C")
    late = {"revision": seen["revision"], "action": {"kind": "view", "view": "A2C"}}
    assert second.request("/cases/cine/edits", late)[0] == 409 and second.screen("cine")["display"]["view"] == "A4C"
    first.desk.flush()
    second.desk.flush()
    seen = first.screen("cine")
    assert cli("segment", results.parent / "in" / "cine.dcm", "-o", results, "--spacing-mm", 1.1) == 0
    verdict = {"revision": seen["revision"], "stamp": seen["stamp"], "state": "signed"}
    assert first.request("/cases/cine/verdict", verdict)[0] == 409


def test_a_missing_input_is_named_and_only_that_file_is_taken_for_it(analysed, results, serve):
    folder = shutil.move(results, results.parents[1] / "elsewhere")
    with Store(folder).transaction() as records:
        locate(records, Entry(folder / "gone" / "cine.dcm", "cine"))
    client = serve(folder)
    assert client.request("/cases/cine/pictures")[1]["frames"].keys() == set(map(str, range(30)))
    assert client.request("/cases/cine/load", {})[1]["is_missing"]
    assert client.request("/cases/cine/input", {"path": str(results.parent / "in" / "flash.dcm")})[0] == 422
    assert client.request("/cases/cine/input", {"path": str(results.parent)})[0] == 200
    assert client.edit("cine", "view", view="A4C")["revision"] == 1


def test_an_edit_of_one_view_reaches_its_pair_and_its_study(tmp_path, cli, serve):
    frames = pydicom.dcmread(CINE).pixel_array[..., 0]
    files = [save_dicom(tmp_path / f"{n}.dcm", np.ascontiguousarray(frames[:, :, k:])) for n, k in (("a", 0), ("b", 9))]
    (tmp_path / "table.csv").write_text("subject,view,file\ns,A2C,a.dcm\ns,A4C,b.dcm\n")
    assert cli("segment", *files, "--biplane", "-o", tmp_path / "pair") == 0
    assert cli("study", tmp_path / "table.csv", "-o", tmp_path / "study") == 0
    for folder, table in ((tmp_path / "pair", "summary.csv"), (tmp_path / "study", "study.csv")):
        before, client = float(read_csv(folder / table)[-1]["biplane_ef_percent"]), serve(folder)
        client.shrink("a", ends_of(folder / "a")[1], 0.8)
        client.desk.flush()
        assert float(read_csv(folder / table)[-1]["biplane_ef_percent"]) > before + 1
    client = serve(tmp_path / "pair")
    client.judge("b", "signed")
    assert "reopen it first" in client.edit("a", "undo", 409)["message"]


def test_blind_readers_see_nothing_of_each_other_and_one_table_compares_them(results, serve, cli):
    readers = {"a": (serve(results, "a", blind=True), 0.9), "b": (serve(results, "b", blind=True), 0.95)}
    before, signed = contents(results), {}
    for name in ("cine", "flash"):
        automatic = Result.load(results / name).measures["ef_percent"]
        for reader, (client, share) in readers.items():
            listed = next(row for row in client.request("/worklist")[1] if row["name"] == name)
            assert (listed["reading"], listed["edits"], listed["ef_percent"]) == ("open", "", automatic)
            assert client.screen(name)["row"]["ef_percent"] == automatic
            client.shrink(name, ends_of(results / name)[1], share)
            signed[reader, name] = client.judge(name, "signed")["row"]["ef_percent"]
    assert before.items() <= contents(results).items() and client.request("/readers")[0] == 422
    assert cli("agreement", results) == 0
    rows = {(r["first"], r["second"]): r for r in read_csv(results / "readers.csv") if r["measure"] == "ef_percent"}
    assert list(rows) == [("a", "b"), ("a", "the model"), ("b", "the model")]
    bias = np.mean([signed["a", name] - signed["b", name] for name in ("cine", "flash")])
    assert float(rows["a", "b"]["bias"]) == pytest.approx(bias, 1e-4) and bias > 0
    assert b"<td>the model</td>" in serve(results).request("/readers")[1]


def test_signed_results_become_a_training_set(results, serve, cli, tmp_path):
    assert cli("export", results, "-o", tmp_path / "set") == 1 and not (tmp_path / "set").exists()
    client, (ed, es) = serve(results), ends_of(results / "cine")
    client.shrink("cine", es)
    client.judge("cine", "signed")
    assert cli("export", results, "-o", tmp_path / "set") == 0
    cases = {case["phase"]: case for case in find_annotations(tmp_path / "set")}
    for phase, frame in (("ED", ed), ("ES", es)):
        assert (
            dice(read_label_map(cases[phase]["label"]).frames[0] == 2, Result.load(results / "cine").mask[frame] == 2)
            > 0.998
        )
        assert load_nifti(cases[phase]["image"]).shape == (320, 240)
    labels = {int(row["frame"]): row["label"] for row in read_csv(tmp_path / "set" / "frames.csv")}
    assert labels == {ed: "model-labelled and accepted", es: "traced"}


def test_the_results_of_the_first_release_can_be_read_signed_and_corrected(tmp_path, serve):
    shutil.unpack_archive(ROOT / "tests" / "released" / "0.1.0.zip", tmp_path)
    client, folder = serve(tmp_path / "results"), tmp_path / "results"
    assert [row["status"] for row in client.request("/worklist")[1]][:1] == ["failed"]
    for name in ("volume", "simulated0003_A4C_rest"):
        before = Result.load(folder / name)
        client.judge(name, "signed")
        assert (Result.load(folder / name).measures, Result.load(folder / name).reading["state"]) == (
            before.measures,
            "signed",
        )
    assert "Today's weights" in client.request("/cases/frame/load", {})[1]["notice"]
    assert client.shrink("frame", 0)["row"]["edits"] == "contour traced in frame 0"


def test_only_the_apps_own_page_is_answered_and_only_about_results(results, serve):
    client, edit = serve(results), {"revision": 0, "action": {"kind": "view", "view": "A4C"}}
    for path, body in (
        ("/", None),
        ("/static/app.js", None),
        ("/cases/cine/pictures", None),
        ("/cases/cine/edits", edit),
    ):
        for wrong in ({"query": ""}, {"query": "token=wr%C3%B6ng"}, {"Host": "rebound.invalid"}, {"Origin": "null"}):
            assert client.request(path, body, **wrong)[0] == 403
    assert client.request("/cases/cine/edits", edit | {"padding": "x" * 100_000})[0] == 403
    assert not (results / "cine" / "edits.json").exists()
    shutil.copytree(results / "cine", results.parent / "outside")
    for path in ("/cases/..", "/cases/..%2Foutside", "/cases/%00", "/static/..%2Fserver.py", "/summary.csv", "/docs"):
        assert client.request(path)[0] == 404
