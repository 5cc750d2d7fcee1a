import shutil

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.bundle import ConfigWorkflow
from phantoms import (
    CINE,
    ROOT,
    bmode,
    camus_like,
    config,
    dice,
    load_nifti,
    monai_run,
    read_csv,
    read_json,
    runs_in,
    save_nifti,
    ventricle,
)

from mce_monai.app.workflow import run_config
from mce_monai.errors import InputError
from mce_monai.networks import MyocardiumModel, ViewModel
from mce_monai.transforms import LabelToLandmarks, LandmarksToBox, LoadLabelMap

TRAIN, EVALUATE, INFERENCE = (config("myocardium_2d", name) for name in ("train", "evaluate", "inference"))
TINY = {
    "box_options": {"size": 64, "widths": [8, 12, 16, 16]},
    "box_steps": 100,
    "batch_size": 8,
    "learning_rate": 0.02,
    "scanner_prob": 0.2,
    "crop_size": [48, 64],
    "reach": 6,
    "trees": 2,
    "candidates": 20,
    "min_samples": 30,
    "held_out": 0.2,
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return camus_like(tmp_path_factory.mktemp("secret_cohort"))


def test_train_evaluate_and_infer_through_monai_from_any_folder(data, tmp_path):
    options = [text for key, value in TINY.items() for text in (f"--{key}", repr(value))]
    done = monai_run(
        TRAIN, "--dataset_dir", data, "--output_dir", "trained", "--tracking", "mlflow", *options, cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert "mlflow ui --backend-store-uri sqlite:///" in done.stderr
    (run,) = runs_in(tmp_path / "trained")
    assert (run.info.status, run.data.params["trees"]) == ("FINISHED", "2")
    assert {"box/loss", "forest/nodes", "forest/importance/context_mean", "evaluation/wall_dice/mean"} <= set(
        run.data.metrics
    )
    artifacts = [path for path in (tmp_path / "trained" / "mlartifacts").rglob("*") if path.is_file()]
    assert {path.name for path in artifacts} == {"config.json", "metrics.json", "model.pt"}
    assert not any(b"secret_cohort" in path.read_bytes() for path in [*artifacts, tmp_path / "trained" / "mlruns.db"])

    model = ["--model", "trained/model.pt"]
    done = monai_run(
        EVALUATE, "--dataset_dir", data, "--output_dir", "scores", "--track", "False", *model, cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert read_json(tmp_path / "scores" / "metrics.json")["wall_dice"]["mean"] > 0.8
    assert len(read_csv(tmp_path / "scores" / "cases.csv")) == 12

    picture, label = bmode(ventricle(77))
    source = save_nifti(
        tmp_path / "scan#2.nii.gz", picture.T, np.array([[0, -1.25, 0, 5], [1, 0, 0, 6], [0, 0, 1, 7], [0, 0, 0, 1]])
    )
    done = monai_run(INFERENCE, "--input", '"scan#2.nii.gz"', "--output_dir", "out", *model, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    mask = tmp_path / "out" / "scan#2" / "scan#2_seg.nii.gz"
    np.testing.assert_array_equal(nib.load(mask).affine, nib.load(source).affine)
    assert dice(load_nifti(mask) == 1, label.T == 1) > 0.85
    assert not (tmp_path / "out" / "mlruns.db").exists()


def test_a_mistyped_key_gets_one_line_and_nothing_runs(tmp_path):
    done = monai_run(INFERENCE, "--input", "a.png", "--output_dir", tmp_path / "out", "--modle", "x.pt")
    assert (done.returncode, done.stderr.strip()) == (1, "error: unknown key 'modle'; did you mean 'model'?")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"input": "a.png"}, "needs --output_dir"),
        ({"output_dir": 202401}, "not a path"),
        ({"output_dir": ("a", "b")}, "not a path"),
        ({"output_dir": "x"}, "needs --input"),
    ],
)
def test_missing_keys_and_paths_that_were_parsed_are_named(keys, cause):
    with pytest.raises(InputError, match=cause):
        run_config(INFERENCE, **keys)


def test_a_seed_gives_the_same_model_on_any_number_of_threads(data, tmp_path, threads):
    before = torch.get_num_threads()
    for count in (1, 3):
        threads(count)
        torch.set_num_threads(count)
        run_config(
            TRAIN,
            dataset_dir=data,
            output_dir=tmp_path / str(count),
            track=False,
            **TINY | {"box_steps": 6, "held_out": 0},
        )
    torch.set_num_threads(before)
    assert (tmp_path / "1" / "model.pt").read_bytes() == (tmp_path / "3" / "model.pt").read_bytes()


@pytest.mark.parametrize(
    ("overlay", "keys"),
    [
        ("li2018", {"box_options": {"width": 0.02}, "crop_size": [52, 60], "shape_features": 8}),
        ("contrast", {"box_options": TINY["box_options"]}),
        ("camus", {"box_options": TINY["box_options"]}),
    ],
)
def test_each_overlay_trains_a_model_that_runs(data, tmp_path, overlay, keys):
    small = {"box_steps": 2, "batch_size": 2, "trees": 2, "candidates": 10, "reach": 6, "held_out": 0, "track": False}
    names = [overlay, "variants/boxes_manual"] if overlay == "li2018" else [overlay]
    run_config(
        [TRAIN, *(ROOT / "configs" / f"{name}.json" for name in names)],
        dataset_dir=data,
        output_dir=tmp_path,
        **small | keys,
    )
    assert MyocardiumModel.load(tmp_path / "model.pt").forest.classes == (2 if overlay == "li2018" else 3)
    if overlay == "li2018":
        label = LoadLabelMap()(data / "patient0" / "patient0_4CH_ED_gt.nii.gz")
        box = LandmarksToBox()(LabelToLandmarks()(label))[0].tolist()
        run_config(
            INFERENCE,
            input=data / "patient0" / "patient0_4CH_ED.nii.gz",
            output_dir=tmp_path,
            model=tmp_path / "model.pt",
            box=box,
        )
        assert dice(load_nifti(next(tmp_path.glob("*/*_seg.nii.gz"))) == 2, label.numpy()[0] == 2) > 0.85


def test_the_view_overlay_trains_a_network_on_tracings_and_further_clips(data, tmp_path):
    (clips := tmp_path / "clips").mkdir()
    for name in ("one_a4c", "one_plax", "two_psax"):
        shutil.copy(CINE, clips / f"{name}.dcm")
    keys = {"box_steps": 2, "batch_size": 4, "workers": 0, "track": False, "clips_dir": clips, "left_out": ["two"]}
    run_config([TRAIN, ROOT / "configs" / "views.json"], dataset_dir=data, output_dir=tmp_path / "out", **keys)
    model = ViewModel.load(tmp_path / "out" / "model.pt")
    assert model.trained_on["clips"] == 2
    assert model.probabilities(np.zeros((1, *[model.settings["size"]] * 2), np.uint8)).sum() == pytest.approx(1)


def test_every_unusable_annotation_is_named_before_training_starts(tmp_path, capsys):
    data = camus_like(tmp_path / "data", 2)
    (data / "patient0" / "patient0_4CH_ED.nii.gz").unlink()
    save_nifti(data / "patient1" / "patient1_4CH_ES_gt.nii.gz", np.zeros((170, 120), np.uint8))
    with pytest.raises(InputError, match="2 of 4 annotations are unusable"):
        run_config(TRAIN, dataset_dir=data, output_dir=tmp_path, held_out=0, track=False)
    first, second = capsys.readouterr().err.strip().splitlines()
    assert "patient0_4CH_ED" in first and "no such file" in first
    assert "patient1_4CH_ES" in second and "no wall" in second


def test_a_failed_case_is_scored_as_an_empty_mask(tmp_path):
    data = camus_like(tmp_path / "data", 1)
    (data / "patient0" / "patient0_4CH_ES.nii.gz").write_text("broken")
    run_config(EVALUATE, dataset_dir=data, output_dir=tmp_path, track=False, modality="bmode")
    metrics = read_json(tmp_path / "metrics.json")
    assert (metrics["n"], metrics["failed"], metrics["wall_dice"]["n"], metrics["wall_dice"]["min"]) == (2, 1, 2, 0)
    assert metrics["wall_hausdorff_mm"]["max"] > 200


def test_a_picture_that_is_refused_after_its_maps_were_made_scores_nothing(tmp_path):
    data = camus_like(tmp_path / "data", 1)
    picture = data / "patient0" / "patient0_4CH_ES.nii.gz"
    save_nifti(picture, np.random.default_rng(0).integers(1, 255, nib.load(picture).shape).astype(np.uint8))
    run_config(EVALUATE, dataset_dir=data, output_dir=tmp_path, track=False, modality="bmode")
    metrics = read_json(tmp_path / "metrics.json")
    assert (metrics["n"], metrics["failed"], metrics["wall_dice"]["min"]) == (2, 1, 0)


@pytest.mark.parametrize("bundle", ["myocardium_2d", "ventricle_3d"])
@pytest.mark.parametrize(("name", "kind"), [("train", "train"), ("inference", "infer")])
def test_the_bundles_have_monais_standard_properties(data, tmp_path, bundle, name, kind):
    workflow = ConfigWorkflow(str(config(bundle, name)), workflow_type=kind, dataset_dir=data, output_dir=tmp_path)
    workflow.initialize()
    assert workflow.check_properties() == []


def test_inference_tracks_only_on_request_and_then_once(tmp_path):
    (broken := tmp_path / "broken.png").write_text("x")
    with pytest.raises(InputError, match="1 of 1 inputs failed"):
        run_config(INFERENCE, input=[broken], output_dir=str(tmp_path), tracking="mlflow")
    assert len(runs_in(tmp_path)) == 1


def test_a_tracing_of_the_wall_alone_scores_no_cavity(tmp_path):
    for path in camus_like(tmp_path / "data", 1).glob("*/*_gt.nii.gz"):
        save_nifti(path, np.uint8(255) * (load_nifti(path) == 2))
    run_config(EVALUATE, dataset_dir=tmp_path / "data", output_dir=tmp_path, track=False, modality="bmode")
    metrics = read_json(tmp_path / "metrics.json")
    assert metrics["wall_dice"]["n"] == 2 and not [name for name in metrics if name.startswith("cavity")]
