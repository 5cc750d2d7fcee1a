"""Telling runs apart, comparing them, fine-tuning, cross-validation, and what an evaluation writes."""

import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from phantoms import ROOT, camus_like, config, load_nifti, read_csv, read_json, runs_in
from PIL import Image
from scipy import stats

from mce_monai.app.workflow import run_config
from mce_monai.datasets.layouts import find_annotations, patients_of
from mce_monai.datasets.splits import split_by_patient
from mce_monai.errors import InputError
from mce_monai.io.mlflow_store import connect, store_uri
from mce_monai.metrics.summaries import paired_change

TRAIN, EVALUATE = config("myocardium_2d", "train"), config("myocardium_2d", "evaluate")
MODELS = ROOT / "bundles" / "myocardium_2d" / "models"
SMALL = {"crop_size": [24, 32], "reach": 4, "trees": 2, "candidates": 10, "workers": 0, "contact_sheet": False}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return camus_like(tmp_path_factory.mktemp("secret_cohort"), 4)


@pytest.fixture(scope="module")
def evaluations(data, tmp_path_factory):
    """Four runs in the folder `a b`, and one more in `other`."""
    root = tmp_path_factory.mktemp("evaluations")
    fewer = find_annotations(data)[:2]
    for keys in ({"model": MODELS / "contrast.pt"}, {"cases": fewer}, {"cases": fewer}, {"tree_depth": 8}):
        run_config(EVALUATE, dataset_dir=data, output_dir=root / "a b", dataset_name="phantoms", **keys)
    run_config(EVALUATE, dataset_dir=data, output_dir=root / "other", alpha=300)
    return root


def test_runs_are_told_apart_and_record_their_model_and_data_but_no_path_or_patient(evaluations):
    runs = runs_in(evaluations / "a b")
    names = [run.info.run_name for run in runs]
    assert len(set(names)) == 4 and "contrast.pt" in names[0] and names[3].endswith(": tree_depth=8")
    assert all(name.startswith("evaluate ") and " on phantoms " in name for name in names)
    assert len({run.data.tags["model_sha256"] for run in runs}) == 2
    datasets = [run.inputs.dataset_inputs[0].dataset for run in runs]
    assert datasets[0].digest == datasets[3].digest != datasets[1].digest and '"patients": 4' in datasets[0].profile
    logged = [evaluations / "a b" / "mlruns.db", *(evaluations / "a b").glob("mlartifacts/*/artifacts/*")]
    assert not any(text in path.read_bytes() for path in logged for text in (b"secret_cohort", b"patient0"))
    assert sorted(path.name for path in evaluations.iterdir()) == ["a b", "other"]


def test_the_runs_of_a_moved_folder_keep_their_files_and_new_ones_stay_with_them(evaluations, data, tmp_path):
    shutil.copytree(evaluations / "other", moved := tmp_path / "moved here")
    before = set((evaluations / "other").rglob("*"))
    run_config(EVALUATE, cases=find_annotations(data)[:1], output_dir=moved)
    assert set((evaluations / "other").rglob("*")) == before
    for run in runs_in(moved):
        assert run.info.artifact_uri.startswith(moved.as_uri())
        assert "metrics.json" in [file.path for file in connect(store_uri(moved)).list_artifacts(run.info.run_id)]


def test_runs_of_several_folders_are_gathered_once(evaluations, tmp_path, cli):
    for _ in range(2):
        assert cli("compare", evaluations, "-o", tmp_path) == 0
    rows, originals = (
        read_csv(tmp_path / "comparison.csv"),
        runs_in(evaluations / "a b") + runs_in(evaluations / "other"),
    )
    assert [float(row["alpha"]) for row in rows] == [1000] * 4 + [300]
    for copy, original in zip(runs_in(tmp_path), originals, strict=True):
        assert (copy.data.metrics, copy.data.params) == (original.data.metrics, original.data.params)
        assert (copy.info.status, len(copy.inputs.dataset_inputs)) == ("FINISHED", 1)
    assert len(list(tmp_path.glob("mlartifacts/*/artifacts/metrics.json"))) == 5
    assert cli("compare", evaluations) == cli("compare", tmp_path / "nothing") == 1


def test_an_evaluation_writes_each_patients_ef_and_its_pictures(evaluations):
    folder = evaluations / "other"
    patients = read_csv(folder / "patients.csv")
    measured, reference = ([float(row[f"{side}a4c_ef_percent"]) for row in patients] for side in ("", "reference_"))
    np.testing.assert_allclose(reference, [55] * 4, atol=4)
    assert read_json(folder / "metrics.json")["a4c_ef_percent"]["bias"] == pytest.approx(
        np.mean(measured) - np.mean(reference), abs=1e-3
    )
    for name in ("bland_altman.png", "worst_cases.png"):
        with Image.open(folder / name) as picture:
            assert len(np.unique(np.asarray(picture))) > 100


def test_an_annotation_with_a_reversed_axis_scores_as_the_plain_one(tmp_path):
    scores = []
    for _ in range(2):
        run_config(
            EVALUATE,
            dataset_dir=tmp_path / "data" if scores else camus_like(tmp_path / "data", 1),
            output_dir=tmp_path,
            track=False,
        )
        scores.append(read_csv(tmp_path / "cases.csv"))
        for path in tmp_path.glob("data/*/*_gt.nii.gz"):
            label = nib.Nifti1Image(load_nifti(path)[..., None], nib.load(path).affine)
            nib.save(label.as_reoriented([[1, -1], [0, 1], [2, 1]]), path)
    assert scores[0] == scores[1] and float(scores[0][0]["cavity_dice"]) > 0.8


def test_fine_tuning_that_harms_says_so(data, tmp_path, capsys):
    keys = {"model": MODELS / "bmode.pt", "held_out": 0.75, "box_steps": 4, "learning_rate": 1.0, "one_cycle": False}
    run_config(TRAIN, dataset_dir=data, output_dir=tmp_path, **SMALL, **keys)
    verdict = read_json(tmp_path / "fine_tuning.json")
    assert (verdict["verdict"], verdict["patients"]) == ("worse", 3)
    assert verdict["before"] == pytest.approx(
        read_json(tmp_path / "starting_model" / "metrics.json")["wall_dice"]["mean"]
    )
    assert "Fine-tuning made the model worse" in capsys.readouterr().err
    (run,) = runs_in(tmp_path)
    assert run.data.tags["fine_tuning"] == "worse" and " from bmode.pt " in run.info.run_name
    assert run.data.metrics["starting_model/wall_dice/mean"] > run.data.metrics["evaluation/wall_dice/mean"]
    with pytest.raises(InputError, match="would be replaced"):
        run_config(TRAIN, dataset_dir=data, output_dir=tmp_path, model=tmp_path / "model.pt")


def test_the_interval_of_a_change_is_that_of_a_paired_t_test_over_patients():
    before, after = np.random.default_rng(0).random((2, 6))
    rows = [
        [{"patient": n, "dice": value} for n, value in enumerate(side) for _ in range(3)] for side in (before, after)
    ]
    change = paired_change(*rows, "dice")
    assert (change["low"], change["high"]) == pytest.approx(stats.ttest_rel(after, before).confidence_interval())


def test_cross_validation_holds_each_patient_out_once_in_child_runs(data, tmp_path):
    run_config(
        TRAIN,
        dataset_dir=data,
        output_dir=tmp_path,
        model=MODELS / "bmode.pt",
        box_steps=0,
        cross_validation=2,
        **SMALL,
    )
    rows = read_csv(tmp_path / "cases.csv")
    assert (
        len({row["case"] for row in rows}) == len(rows) == 8
        and len({(row["patient"], row["fold"]) for row in rows}) == 4
    )
    parent, *children = runs_in(tmp_path)
    assert [(run.info.run_name, run.data.tags["mlflow.parentRunId"]) for run in children] == [
        (f"fold {number} of 2", parent.info.run_id) for number in (1, 2)
    ]
    assert {run.info.status for run in (parent, *children)} == {"FINISHED"}
    means = [run.data.metrics["evaluation/wall_dice/mean"] for run in children]
    assert parent.data.metrics["evaluation/folds/wall_dice/sd"] == pytest.approx(np.std(means, ddof=1))
    assert parent.data.metrics["evaluation/n"] == 8 and not list(tmp_path.glob("fold-*/mlruns.db"))


def test_tracings_in_a_folder_for_each_view_belong_to_one_patient(tmp_path):
    for place in ("p1/A2C", "p1/A4C", "p2/A2C", "p2/A4C"):
        (tmp_path / place).mkdir(parents=True)
        for name in ("scan_ED.png", "scan_ED_gt.png"):
            (tmp_path / place / name).touch()
    cases = find_annotations(tmp_path)
    assert len({case["name"] for case in cases}) == 4
    for part in split_by_patient(cases, 0.5).values():
        assert (len({case["patient"] for case in part}), [case["view"] for case in part]) == (1, ["A2C", "A4C"])


@pytest.mark.parametrize(
    ("places", "patients"),
    [
        (["p1/rest/a", "p1/stress/a", "p2/rest/a"], ["p1", "p1", "p2"]),
        (["export/p1/a", "export/p2/4CH/a"], ["p1", "p2"]),
        (["A2C/p1_ED", "A4C/p1_ED", "A4C/p2_ED"], ["p1", "p1", "p2"]),
        (["north/p1/p1_ED", "north/p2/p2_ED", "south/p1/p1_ED"], ["north/p1", "north/p2", "south/p1"]),
    ],
)
def test_patients_are_told_from_folders_and_names(places, patients):
    assert patients_of([*map(Path, places)]) == patients
