"""What users stored with a released version opens whole, and the programs of its docs run."""

import re
import shutil

import numpy as np
import pytest
import torch
from phantoms import ROOT, contents, dice, load_nifti, read_csv, read_json

import mce_monai
from mce_monai import Result
from mce_monai.app import store
from mce_monai.networks import AutocontextModel, MyocardiumModel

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
    monkeypatch.setattr(store, "_source_id", lambda _: read_json(stored / "id.json")["source_id"])
    shutil.copy(folder / "result.json", stored / "id.json")
    mask = load_nifti(folder / "frame_seg.nii.gz")
    assert cli("segment", stored / "inputs" / "frame.nii.gz", "-o", folder.parent, "--no-report") == 0
    (kept,) = folder.glob("frame_seg_edited-*")
    np.testing.assert_array_equal(load_nifti(kept), mask)
    assert not (folder / "report.html").exists()


def test_the_released_examples_of_reuse_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    examples = re.findall(r"```python\n(.*?)```", (RELEASED / "reuse-0.1.0.txt").read_text(encoding="utf-8"), re.DOTALL)
    assert len(examples) == 5
    exec("\n".join(examples), {})
