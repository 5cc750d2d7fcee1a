"""One MLflow run across all the engines of a job."""

import atexit
import logging
import math
import os
import re
import shlex
import sys
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any

from ignite.engine import Engine, Events
from monai.utils import path_to_sqlite_uri

from mce_monai.ranks import rank

_MODEL_TRAINING = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens on its pages for chatbots

logger = logging.getLogger(__name__)


class MLflowRun:
    """Owns a new run from its first use until `finish`. An error, or an exit before that, closes it as failed.

    Attach it to a single engine directly, when a failed input also fails the run, or
    give each of several engines an `MLflowStage`.

    Args:
        output_dir: holds `mlruns.db` and `mlartifacts/`, unless `MLFLOW_TRACKING_URI` names another store.
        experiment, run_name: the names in MLflow.
        settings: logged whole as `config.json`; its short values also become parameters. Leave paths out of it.
        enabled: if false, nothing is logged and MLflow is not imported. Only rank 0 logs.
    """

    def __init__(
        self,
        output_dir: Path,
        experiment: str = "mce_monai",
        run_name: str | None = None,
        settings: Mapping[str, Any] | None = None,
        enabled: bool = True,
    ) -> None:
        self.output_dir, self.experiment, self.run_name = Path(output_dir).resolve(), experiment, run_name
        self.settings, self.enabled = dict(settings or {}), enabled and rank() == 0
        self.own_store = not os.environ.get("MLFLOW_TRACKING_URI")
        self.uri = (
            path_to_sqlite_uri(self.output_dir / "mlruns.db") if self.own_store else os.environ["MLFLOW_TRACKING_URI"]
        )
        self.run_id: str | None = None

    @cached_property
    def client(self) -> Any:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        from mlflow import MlflowClient

        logging.getLogger("mlflow").setLevel(logging.WARNING)
        self.output_dir.mkdir(parents=True, exist_ok=True)
        return MlflowClient(self.uri)

    def start(self) -> None:
        """Open the run, unless it is open."""
        if not self.enabled or self.run_id is not None:
            return
        if experiment := self.client.get_experiment_by_name(self.experiment):
            experiment_id = experiment.experiment_id
        else:
            artifacts = (self.output_dir / "mlartifacts").as_uri() if self.own_store else None
            experiment_id = self.client.create_experiment(self.experiment, artifacts, _MODEL_TRAINING)
        self.run_id = self.client.create_run(experiment_id, run_name=self.run_name).info.run_id
        atexit.register(self.finish, "FAILED")
        from mlflow.entities import Param

        values = {key: str(value) for key, value in self.settings.items()}
        params = [
            Param(key, text)
            for key, text in values.items()
            if len(text) <= 250 and not re.search("[@$]|_target_", text)
        ]
        self.client.log_batch(self.run_id, params=params)
        self.client.log_dict(self.run_id, self.settings, "config.json")

    def log_metrics(self, metrics: Mapping[str, Any], step: int = 0) -> None:
        """Log the finite numbers among `metrics`."""
        if not self.enabled:
            return
        self.start()
        from mlflow.entities import Metric

        now = round(time.time() * 1000)
        numbers = {
            key: float(value) for key, value in metrics.items() if isinstance(value, Real) and math.isfinite(value)
        }
        self.client.log_batch(
            self.run_id, [Metric(re.sub(r"[^\w\-./ ]", "_", k), v, now, step) for k, v in numbers.items()]
        )

    def finish(self, status: str = "FINISHED", artifacts: Sequence[Path] = (), announce: bool = True) -> None:
        """Log those `artifacts` that exist, close the run, and say how to look at it."""
        if self.run_id is None:
            return
        for path in filter(Path.is_file, artifacts):
            self.client.log_artifact(self.run_id, str(path))
        self.client.set_terminated(self.run_id, status)
        atexit.unregister(self.finish)
        self.run_id = None
        if announce:
            self.announce()

    def announce(self) -> None:
        """Log how to look at the run."""
        store = shlex.quote(self.uri) if self.own_store else '"$MLFLOW_TRACKING_URI"'  # which may hold a password
        if self.uri.startswith("http"):
            logger.info("The run is in the experiment %s on your MLflow server.", self.experiment)
        else:
            logger.info("To see the run: %s -m mlflow ui --backend-store-uri %s", shlex.quote(sys.executable), store)

    def attach(self, engine: Engine) -> None:
        MLflowStage(self, "").attach(engine)
        engine.add_event_handler(
            Events.COMPLETED, lambda: self.finish("FAILED" if getattr(engine, "failed", 0) else "FINISHED")
        )


class MLflowStage:
    """Logs one engine into a run: after each epoch its `state.metrics` and mean `loss`, and at the end its duration."""

    def __init__(self, run: MLflowRun, name: str) -> None:
        self.run, self.prefix = run, f"{name}/" if name else ""
        self.losses: list[float] = []
        self.started = 0.0

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._note_loss)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._log_epoch)
        engine.add_event_handler(Events.COMPLETED, self._log_duration)
        engine.add_event_handler(Events.EXCEPTION_RAISED, self._fail)

    def _start(self) -> None:
        self.run.start()
        self.started = time.monotonic()

    def _note_loss(self, engine: Engine) -> None:
        output = engine.state.output
        first = output[0] if isinstance(output, list) else output
        if isinstance(first, Mapping) and "loss" in first:
            self.losses.append(float(first["loss"]))

    def _log_epoch(self, engine: Engine) -> None:
        metrics = engine.state.metrics | ({"loss": sum(self.losses) / len(self.losses)} if self.losses else {})
        self.run.log_metrics({self.prefix + name: value for name, value in metrics.items()}, engine.state.epoch)
        self.losses = []

    def _log_duration(self) -> None:
        self.run.log_metrics({f"{self.prefix}duration_s": time.monotonic() - self.started})

    def _fail(self, engine: Engine, error: BaseException) -> None:
        self.run.finish("KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED")
        raise error
