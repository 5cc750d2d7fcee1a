"""A variant's scores, and its run in MLflow."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from mce_monai.clinical.findings import Row
from mce_monai.clinical.views import standard_view
from mce_monai.handlers.tracking import MLflowRun
from mce_monai.io.digests import digest
from mce_monai.io.files import read_csv, write_csv
from mce_monai.io.mlflow_store import experiment_id
from mce_monai.metrics.patients import ejection_agreement
from mce_monai.metrics.summaries import by_patient, describe, flattened, grouped
from mce_monai.reproduce.lab import Done

EXPERIMENT = "papers"
_LOGGED = ("failed", "/mean", "/sd", "/r", "/bias")  # more would bury these in a comparison; the table has the rest
_TEXT_COLUMNS = ("case", "patient", "view", "phase", "status", "reasons")


@dataclass
class Run:
    """One variant: a row for each frame or volume that it was tested on."""

    rows: list[Row]
    jobs: Sequence[Done]
    """The trainings and evaluations behind it."""
    earlier: dict[int, list[Row]] = field(default_factory=dict)
    """Its rows at smaller depths, or after fewer iterations."""
    step: int = 0
    """The depth or iteration of `rows`."""
    extra: dict[int, dict[str, float]] = field(default_factory=dict)
    """Further metrics, by step."""

    @property
    def steps(self) -> dict[int, list[Row]]:
        return self.earlier | {self.step: self.rows}

    @property
    def training_cpu_s(self) -> float:
        return sum(job.cpu_s for job in self.jobs if job.model.is_file())


def read_rows(job: Done, distance_views: Collection[str] | None = None) -> list[Row]:
    """An evaluation's `cases.csv`. Frames of views other than the `distance_views` keep no millimetres."""
    rows = read_csv(job.folder / "cases.csv", _TEXT_COLUMNS)
    return [
        {name: value for name, value in row.items() if "_mm" not in name}
        if distance_views is not None and "view" in row and standard_view(row["view"]) not in distance_views
        else row
        for row in rows
    ]


def mean_of(rows: Sequence[Row], metric: str) -> float:
    """The mean over patients; NaN if none has the metric."""
    return float(np.mean(list(by_patient(rows, metric).values()) or np.nan))


def track(name: str, run: Run, output_dir: Path) -> None:
    """Give `run` its one MLflow run, unless it has it. An outdated or unfinished run of that name is deleted."""
    settings: dict[str, Any] = {}
    for job in run.jobs:
        stage = "training" if job.model.is_file() else "evaluation"
        settings |= {f"{stage}.{key}": value for key, value in job.recipe.items()}
    own = digest([job.fingerprint for job in run.jobs], run.rows)
    tracker = MLflowRun(output_dir, EXPERIMENT, name, settings | {"fingerprint": own})
    experiment = experiment_id(tracker.client, EXPERIMENT, tracker.output_dir if tracker.own_store else None)
    for old in tracker.client.search_runs([experiment], f"attributes.run_name = '{name}'"):
        if old.info.status == "FINISHED" and old.data.params.get("fingerprint") == own:
            return
        tracker.client.delete_run(old.info.run_id)
    for step, rows in run.steps.items():
        summary = flattened(describe(rows) | ejection_agreement(rows))
        tracker.log_metrics({k: v for k, v in summary if k.endswith(_LOGGED)} | run.extra.get(step, {}), step)
    tracker.log_metrics({"training_cpu_s": run.training_cpu_s})
    with TemporaryDirectory() as scratch:
        write_csv(table := Path(scratch, "cases.csv"), _unnamed(run.rows))
        tracker.finish(artifacts=[table], announce=False)


def _unnamed(rows: Sequence[Row]) -> list[Row]:
    """Numbers in place of the names of cases and patients, the same in every run on the same cases."""
    numbers = {
        key: {name: number for number, name in enumerate(sorted(grouped(rows, key)), 1)} for key in ("case", "patient")
    }
    return [{k: numbers[k][v] if k in numbers else v for k, v in row.items() if k != "reasons"} for row in rows]
