"""MONAI's own bundle tools, on the copies that `mce-monai init` makes."""

import numpy as np
import onnxruntime
import pytest
import torch
from monai import bundle
from monai.bundle import ConfigParser
from monai.networks import convert_to_onnx, copy_model_state
from phantoms import CINE, ROOT, config, monai_run, read_json
from PIL import Image

import mce_monai
from mce_monai.errors import InputError
from mce_monai.io.reader import read_clip
from mce_monai.networks import AutocontextModel, ModalityModels, MyocardiumModel

MODELS = ROOT / "bundles" / "myocardium_2d" / "models"
KINDS = {"myocardium_2d": ModalityModels, "ventricle_3d": AutocontextModel}


@pytest.fixture(scope="module", params=KINDS)
def copy(request, tmp_path_factory, cli):
    folder = tmp_path_factory.mktemp("copies") / request.param
    assert cli("init", request.param, folder) == 0
    return folder


def same_weights(first, second):
    return first.keys() == second.keys() and all(torch.equal(value, second[key]) for key, value in first.items())


@pytest.mark.parametrize("name", ["inference", "train"])
@pytest.mark.parametrize("side", [1, 48])
def test_verify_net_in_out(copy, name, side, monkeypatch):
    shapes, forward = [], KINDS[copy.name].forward
    monkeypatch.setattr(
        KINDS[copy.name], "forward", lambda *given: shapes.append((found := forward(*given)).shape) or found
    )
    configs = copy / "configs"
    bundle.verify_net_in_out("network_def", configs / "metadata.json", configs / f"{name}.json", device="cpu", any=side)
    assert set(shapes[0][2:]) == {side}


@pytest.mark.parametrize("workflow_type", ["train", "inference"])
def test_load_gives_the_shipped_model(copy, workflow_type):
    model = bundle.load(copy.name, bundle_dir=copy.parent, workflow_type=workflow_type, device="cpu")
    assert isinstance(model, KINDS[copy.name])
    assert same_weights(model.state_dict(), torch.load(copy / "models" / "model.pt"))


@pytest.mark.parametrize(("name", "kind"), [("train", "train"), ("inference", "infer"), ("evaluate", "infer")])
def test_create_workflow_needs_no_key_and_writes_nothing(copy, name, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workflow = bundle.create_workflow(config_file=str(copy / "configs" / f"{name}.json"), workflow_type=kind)
    assert workflow.check_properties() == [] and isinstance(workflow.network_def, KINDS[copy.name])
    assert workflow.bundle_root == str(copy) and not list(tmp_path.iterdir())


def test_every_item_resolves_under_a_plain_parser(copy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in set((copy / "configs").glob("*.json")) - {copy / "configs" / "metadata.json"}:
        parser = ConfigParser()
        parser.read_config(path)
        parser["bundle_root"] = str(copy)
        if path.stem == "perfusion":
            parser.update({"view": "A4C", "linear": True})
        items = {
            key: parser.get_parsed_content(key) for key in parser.get() if key not in ("initialize", "run", "finalize")
        }
        assert all(map(callable, items["steps"])) and not list(tmp_path.iterdir())


def test_the_three_parts_of_inference_give_our_mask_without_an_engine(copy, heart, tmp_path):
    """This is how MONAI Label runs a bundle."""
    Image.fromarray(read_clip(CINE).frames[0]).save(tmp_path / "frame.png")
    is_plane = copy.name == "myocardium_2d"
    source = tmp_path / "frame.png" if is_plane else heart / "simulated2000_ED.nii.gz"
    parser = ConfigParser()
    parser.read_config(copy / "configs" / "inference.json")
    parser["bundle_root"] = str(copy)
    parser.network_def.load_state_dict(torch.load(copy / "models" / "model.pt"), strict=False)
    case = parser.preprocessing({"image": str(source)})
    mask = parser.postprocessing(case | {"pred": parser.inferer(case["image"][None], parser.network_def)[0]})["pred"]
    expected = mce_monai.segment(source).mask.T[..., None] if is_plane else mce_monai.segment3d(source).mask
    np.testing.assert_array_equal(mask[0], expected)


def test_the_2d_model_file_holds_the_two_that_training_starts_from():
    both = ModalityModels.load(MODELS / "model.pt")
    for name in ("bmode", "contrast"):
        assert same_weights(both[name].state_dict(), MyocardiumModel.load(MODELS / f"{name}.pt").state_dict())


def test_monais_partial_loading_cannot_mix_two_models_unnoticed():
    bmode, contrast = (MyocardiumModel.load(MODELS / f"{name}.pt") for name in ("bmode", "contrast"))
    with pytest.raises(InputError, match="damaged"):
        copy_model_state(bmode, contrast.state_dict())


def test_the_2d_network_exports_to_onnx():
    network, views = MyocardiumModel.load(MODELS / "bmode.pt").box_network, torch.zeros(1, 1, 128, 128)
    views[0, 0] = torch.from_numpy(
        read_clip(CINE).frames[0, 20:, 50:270][::2, ::2].repeat(2, 0).repeat(2, 1)[:128, :128]
    )
    exported = convert_to_onnx(network, [views], input_names=["views"], output_names=["landmarks", "logits"])
    found = onnxruntime.InferenceSession(exported.SerializeToString()).run(None, {"views": views.numpy()})
    for own, expected in zip(found, network(views), strict=True):
        np.testing.assert_allclose(own, expected.detach(), atol=1e-2)


def test_a_stage_that_is_changed_in_the_inference_is_changed_in_the_other_configs(tmp_path, cli):
    cli("init", "myocardium_2d", tmp_path)
    inference = tmp_path / "configs" / "inference.json"
    inference.write_text(inference.read_text().replace('"$@options.tree_depth"', "3"))
    for name, keys in {"evaluate": {}, "perfusion": {"view": "A4C", "linear": True}}.items():
        parser = ConfigParser()
        parser.read_config(tmp_path / "configs" / f"{name}.json")
        parser.update(keys)
        assert parser.evaluator.inferer.tree_depth == 3


@pytest.mark.parametrize("name", KINDS)
def test_a_training_records_each_of_its_settings_under_a_plain_workflow_too(name):
    content = read_json(config(name, "train"))
    keys = list(content)
    expected = {key: content[key] for key in keys[1 : keys.index("process_group")]} | {"trees": 5}
    workflow = bundle.ConfigWorkflow(str(config(name, "train")), workflow_type="train", trees="$2 + 3")
    assert workflow.parser.get_parsed_content("tracker").settings == {
        key: value for key, value in expected.items() if key not in ("dataset_dir", "output_dir", "model")
    }


@pytest.mark.parametrize("name", KINDS)
def test_an_overlay_of_an_evaluation_finds_the_model_under_paths(name):
    model = config(name, "evaluate").parents[1] / "models" / "model.pt"
    parser = ConfigParser()
    parser.read_config(config(name, "evaluate"))
    parser.update({"model": str(model), "own_model": "@paths::model"})
    assert parser.own_model == model


def test_a_pipeline_keeps_to_its_device_and_stores_none(monkeypatch, tmp_path):
    frame = read_clip(CINE).frames[0]
    usual = mce_monai.segment(frame, report=False)
    with monkeypatch.context() as patched:
        patched.setattr(torch.cuda, "is_available", lambda: True)
        pipeline = mce_monai.Pipeline("segment", device="cpu", report=False)
    on_cpu = pipeline(frame)
    assert on_cpu.settings == usual.settings and "device" not in on_cpu.settings
    first, second = (
        read_json(own.save(tmp_path / name) / "result.json") for name, own in [("a", usual), ("b", on_cpu)]
    )
    assert first["fingerprint"] == second["fingerprint"]
    with pytest.raises(InputError, match="device must be"):
        mce_monai.Pipeline("segment", device="gpu")


@pytest.mark.parametrize(
    ("arguments", "line"),
    [
        (["--trees", "many"], "error: trees must be a whole number, not 'many'"),
        (["--trees=0"], "error: a forest needs at least one tree and one copy of each picture"),
    ],
)
def test_a_wrong_value_gets_one_line_before_anything_is_trained(tmp_path, arguments, line):
    done = monai_run(config("myocardium_2d", "train"), "--output_dir", tmp_path / "out", *arguments)
    assert (done.returncode, done.stderr.strip(), (tmp_path / "out").exists()) == (1, line, False)
