import subprocess
import sys

import pytest
from ignite.engine import Engine
from mlflow import MlflowClient

from mce_monai.handlers import MLflowRun, MLflowStage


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
