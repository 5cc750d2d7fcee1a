import subprocess
import sys

import pytest
from ignite.engine import Engine
from mlflow import MlflowClient
from phantoms import bmode, read_csv, save_nifti, ventricle
from phantoms import runs_in as runs_of_folder

from mce_monai.handlers import MLflowRun, MLflowStage
from mce_monai.io.mlflow_store import connect, store_uri


def runs_in(uri):
    client = MlflowClient(uri)
    return client.search_runs(
        [client.get_experiment_by_name("mce_monai").experiment_id], order_by=["attributes.start_time ASC"]
    )


def test_stages_share_one_run_and_a_failed_run_is_closed_and_never_adopted(tmp_path):
    broken, engine = MLflowRun(tmp_path), Engine(lambda *_: 1 / 0)
    broken.attach(engine)
    with pytest.raises(ZeroDivisionError):
        engine.run([0])
    run = MLflowRun(tmp_path, settings={"trees": 3, "stages": list(range(500))})
    for name in ("box", "forest"):
        MLflowStage(run, name).attach(engine := Engine(lambda _, batch: {"loss": batch}))
        engine.run([1, 3])
    run.finish()
    failed, finished = runs_in(run.uri)
    assert (failed.info.status, finished.info.status) == ("FAILED", "FINISHED")
    assert (finished.data.metrics["box/loss"], finished.data.metrics["forest/loss"], finished.data.params) == (
        2,
        2,
        {"trees": "3"},
    )


def test_the_users_store_is_respected_and_an_exit_between_stages_fails_the_run(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{tmp_path}/mine.db")
    script = "from mce_monai.handlers import MLflowRun; MLflowRun('out').start(); raise ValueError"
    assert (
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=False).returncode == 1
    )
    assert [run.info.status for run in runs_in(uri)] == ["FAILED"]
    assert not (tmp_path / "out" / "mlruns.db").exists()


def delete_experiment_of_last_run(folder):
    connect(store_uri(folder)).delete_experiment(runs_of_folder(folder)[-1].info.experiment_id)


def test_tracking_goes_on_after_its_experiment_was_deleted_and_the_deleted_runs_stay_so(tmp_path, cli):
    frame, out = save_nifti(tmp_path / "frame.nii.gz", bmode(ventricle(4))[0].T), tmp_path / "out"
    for runs_since_deletion in (1, 2, 1):
        for _ in range(runs_since_deletion):
            assert cli("segment", frame, "-o", out, "--track", "--redo", "--no-report") == 0
        runs = runs_of_folder(out)
        assert [run.info.status for run in runs] == ["FINISHED"] * runs_since_deletion
        assert len({run.info.experiment_id for run in runs}) == 1
        assert (out / "mlartifacts" / runs[-1].info.run_id / "artifacts" / "config.json").is_file()
        delete_experiment_of_last_run(out)


def test_runs_are_gathered_again_after_their_experiment_was_deleted(tmp_path, cli):
    run = MLflowRun(tmp_path / "source", run_name="only")
    run.start()
    run.finish()
    for _ in range(2):
        assert cli("compare", tmp_path / "source", "-o", tmp_path / "all") == 0
        assert [row["run"] for row in read_csv(tmp_path / "all" / "comparison.csv")] == ["only"]
        delete_experiment_of_last_run(tmp_path / "all")
    assert cli("compare", tmp_path / "all") == 0
    assert read_csv(tmp_path / "all" / "comparison.csv") == []
