import json

import nibabel as nib
import numpy as np
import pytest
from mlflow import MlflowClient
from phantoms import ROOT, config, dice, load_nifti, monai_run, read_csv, read_json, save_nifti
from scipy import ndimage
from vtkmodules.vtkFiltersCore import vtkMassProperties
from vtkmodules.vtkIOGeometry import vtkSTLReader
from vtkmodules.vtkIOLegacy import vtkPolyDataReader

from mce_monai.app.workflow import run_config
from mce_monai.networks import AutocontextModel

TRAIN, EVALUATE = config("ventricle_3d", "train"), config("ventricle_3d", "evaluate")
TINY = {"trees": 3, "candidates": 20, "min_samples": 6, "samples_per_class": 300, "copies": 1, "held_out": 0}


def test_train_and_evaluate_through_monai_with_propagated_labels(tmp_path, cli):
    cli("simulate", "volume", "-o", tmp_path / "data", "--count", 3, "--size", 48, "--frames", 4)
    keys = TINY | {"propagated_frames": 1, "folds": 1}  # with three hearts, context out of fold is mere noise
    options = [text for key, value in keys.items() for text in (f"--{key}", value)]
    done = monai_run(TRAIN, "--dataset_dir", "data", "--output_dir", "trained", *options, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert AutocontextModel.load(tmp_path / "trained" / "model.pt").trained_on["volumes"] == 9
    assert not [path for path in (tmp_path / "trained").glob(".*") if path.is_dir()]
    client = MlflowClient(f"sqlite:///{tmp_path}/trained/mlruns.db")
    (run,) = client.search_runs([client.get_experiment_by_name("ventricle_3d").experiment_id])
    assert [point.step for point in client.get_metric_history(run.info.run_id, "stage/dice")] == [1, 2, 3, 4, 5]
    assert run.data.metrics["stage/importance/ellipsoid"] > 0

    done = monai_run(
        EVALUATE,
        "--dataset_dir",
        "data",
        "--output_dir",
        "scores",
        "--model",
        "trained/model.pt",
        "--track",
        "False",
        cwd=tmp_path,
    )
    assert done.returncode == 0, done.stderr
    metrics = read_json(tmp_path / "scores" / "metrics.json")
    assert metrics["by_phase"]["ED"]["cavity_dice"]["mean"] > 0.75
    assert metrics["indices"]["ef_percent"]["n"] == 3


@pytest.mark.parametrize("overlay", ["acdc", "decathlon", "keraudren2014", "simulated_3d"])
def test_each_overlay_trains_and_evaluates(tmp_path, overlay):
    value, entries = 3 if overlay == "acdc" else 1, []
    for seed in range(3):
        distance = np.linalg.norm((np.indices((28, 26, 20)).T - [13 + seed, 13, 10]) * [1.5, 1.5, 2], axis=-1).T
        label = np.select([distance < 8, distance < 12], [value, 2]).astype(np.uint8)
        image = np.select([distance < 8, distance < 12], [900, 200], 450) + np.random.default_rng(seed).normal(
            0, 30, label.shape
        )
        for suffix, array in (("", image), ("_gt", label)):
            save_nifti(tmp_path / "data" / f"p{seed}" / f"p{seed}_ED{suffix}.nii.gz", array, np.diag([1.5, 1.5, 2, 1]))
        entries.append({"image": f"p{seed}/p{seed}_ED.nii.gz", "label": f"p{seed}/p{seed}_ED_gt.nii.gz"})
    if overlay == "decathlon":
        content = {
            "labels": {"0": "background", "1": "core", "2": "rim"},
            "training": entries,
            "validation": entries[:1],
        }
        (tmp_path / "data" / "dataset.json").write_text(json.dumps(content))
    path, common = (
        ROOT / "configs" / f"{overlay}.json",
        {"dataset_dir": tmp_path / "data", "output_dir": tmp_path, "track": False},
    )
    run_config(
        [TRAIN, path], **common, **TINY | ({"trees": 6, "candidates": 100} if overlay == "keraudren2014" else {})
    )
    run_config([EVALUATE, path], **common, model=tmp_path / "model.pt")
    assert read_json(tmp_path / "metrics.json")["rim_dice" if overlay == "decathlon" else "cavity_dice"]["min"] > 0.6


def test_every_overlay_is_tested():
    names = {path.stem for path in (ROOT / "configs").glob("*.json")}
    assert names == {
        "acdc",
        "decathlon",
        "keraudren2014",
        "simulated_3d",
        "li2018",
        "contrast",
        "camus",
        "views",
        "multi_process",
        "acdc_network",
        "echo_3d",
        "mixed_hearts",
    }


def test_a_beat_and_a_pair_give_the_indices_a_surface_and_say_that_the_weights_are_simulated(heart, tmp_path, cli):
    assert cli("segment3d", heart, "-o", tmp_path) == 0
    truth = load_nifti(heart / "simulated2000_4d_gt.nii.gz") > 0
    volumes = truth.sum(axis=(0, 1, 2)) * 1.25**3 / 1000
    assert dice(load_nifti(tmp_path / "simulated2000_4d" / "simulated2000_4d_seg.nii.gz") == 1, truth) > 0.88
    for name in ("4d", "ES"):
        result = read_json(tmp_path / f"simulated2000_{name}" / "result.json")
        assert result["measures"]["edv_ml"] == pytest.approx(volumes.max(), rel=0.15)
        assert result["measures"]["ef_percent"] == pytest.approx(100 * np.ptp(volumes) / volumes.max(), abs=7)
        assert "never seen real 3D echo" in result["model"]["trained_on"]["data"]
    assert len(read_csv(tmp_path / "simulated2000_4d" / "frames.csv")) == 10
    for reader, suffix in ((vtkSTLReader(), "stl"), (vtkPolyDataReader(), "vtk")):
        reader.SetFileName(str(tmp_path / "simulated2000_ES" / f"simulated2000_ES_surface.{suffix}"))
        (reader >> (mass := vtkMassProperties())).update()
        assert mass.GetVolume() / 1000 == pytest.approx(result["measures"]["esv_ml"], rel=0.02)


def test_metres_and_swapped_or_reversed_axes_give_the_same_ventricle_in_the_world(heart, tmp_path, cli):
    plain = nib.load(heart / "simulated2000_ED.nii.gz")
    turned = plain.as_reoriented([[2, -1], [0, 1], [1, -1]])
    volume = np.asarray(plain.dataobj)
    save_nifti(tmp_path / "in" / "plain.nii", volume, plain.affine)
    save_nifti(tmp_path / "in" / "turned.nii", np.asarray(turned.dataobj), turned.affine)
    save_nifti(
        tmp_path / "in" / "metres.nii",
        np.where(volume == 0, 300, volume.astype(np.int16)),
        np.diag([1e-3] * 3 + [1]) @ plain.affine,
    )
    assert cli("segment3d", tmp_path / "in", "-o", tmp_path / "out", "--no-surface", "--no-report") == 0
    masks = {name: nib.load(tmp_path / "out" / name / f"{name}_seg.nii.gz") for name in ("plain", "turned", "metres")}
    for name, mask in masks.items():
        np.testing.assert_array_equal(mask.affine, nib.load(tmp_path / "in" / f"{name}.nii").affine)
        assert dice(nib.as_closest_canonical(mask).get_fdata() > 0, masks["plain"].get_fdata() > 0) > 0.995
    assert np.ptp([float(row["cavity_volume_ml"]) for row in read_csv(tmp_path / "out" / "summary.csv")]) < 0.5


def test_a_volume_with_no_heart_gets_no_millilitres(heart, tmp_path, cli):
    sector, random = load_nifti(heart / "simulated2000_ED.nii.gz") > 0, np.random.default_rng(0)
    noise = random.integers(1, 255, sector.shape).astype(np.uint8)
    blotches = np.clip(110 + 1500 * ndimage.gaussian_filter(random.standard_normal(sector.shape), 5), 1, 255)
    volumes = {
        "blank": 0 * noise,
        "noise": noise,
        "speckle": noise * sector,
        "blotches": blotches * (0.5 + noise / 255) * sector,
    }
    for name, volume in volumes.items():
        save_nifti(tmp_path / "in" / f"{name}.nii", volume, np.diag([1.25] * 3 + [1]))
    assert cli("segment3d", tmp_path / "in", "-o", tmp_path / "out") == 1
    rows = read_csv(tmp_path / "out" / "summary.csv")
    assert [row["status"] for row in rows] == ["failed"] * 4
    assert "cavity_volume_ml" not in rows[0]


def test_an_es_volume_that_shows_nothing_is_not_ok_although_its_ed_volume_is(heart, tmp_path, cli):
    sector = load_nifti(heart / "simulated2000_ED.nii.gz") > 0
    speckle = np.random.default_rng(0).integers(1, 255, sector.shape).astype(np.uint8) * sector
    es = save_nifti(tmp_path / "speckle.nii", speckle, np.diag([1.25] * 3 + [1]))
    cli("segment3d", heart / "simulated2000_ED.nii.gz", es, "--pair", "--no-surface", "-o", tmp_path / "out")
    assert [row["status"] == "ok" for row in read_csv(tmp_path / "out" / "summary.csv")] == [True, False]


def test_a_volume_that_is_refused_after_its_maps_were_made_scores_nothing(tmp_path):
    noise = np.random.default_rng(0).integers(1, 255, (64, 64, 64)).astype(np.uint8)
    for suffix, array in (("", noise), ("_gt", np.pad(np.ones((24, 24, 24), np.uint8), 20))):
        save_nifti(tmp_path / "data" / "p1" / f"p1_ED{suffix}.nii.gz", array, np.diag([2.5, 2.5, 2.5, 1]))
    run_config(EVALUATE, dataset_dir=tmp_path / "data", output_dir=tmp_path, track=False)
    metrics = read_json(tmp_path / "metrics.json")
    assert (metrics["n"], metrics["failed"], metrics["cavity_dice"]["min"]) == (1, 1, 0)
