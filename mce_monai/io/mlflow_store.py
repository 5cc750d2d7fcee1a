"""The MLflow store inside an output folder: `mlruns.db`, with the runs' files in `mlartifacts/`."""

import logging
import os
import shlex
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

from filelock import FileLock

DATABASE, ARTIFACTS = "mlruns.db", "mlartifacts"
_MODEL_TRAINING = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens on its pages for chatbots


def store_uri(folder: Path) -> str:
    """Give the tracking URI of a folder's store."""
    from sqlalchemy import URL  # whether a space in the path must be quoted depends on its version

    return URL.create("sqlite", database=(folder.resolve() / DATABASE).as_posix()).render_as_string()


def ui_command(uri: str | None) -> str:
    """Give the shell command that opens MLflow's UI on a store or, for None, on the one that the environment names."""
    store = '"$MLFLOW_TRACKING_URI"' if uri is None else shlex.quote(uri)  # the variable may hold a password
    return f"{shlex.quote(sys.executable)} -m mlflow ui --backend-store-uri {store}"


def connect(uri: str) -> Any:
    """Give an `MlflowClient` that sends no telemetry. MLflow is slow to import, so that happens only here."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    from mlflow import MlflowClient

    logging.getLogger("mlflow").setLevel(logging.WARNING)
    return MlflowClient(uri)


def open_store(folder: Path) -> Any:
    """Give a client for a folder's store, which is created if need be. A store that was moved finds its files again."""
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".mlruns.lock"):  # two processes must not both create the tables
        client = connect(store_uri(folder))
        _point_to_own_artifacts(folder)
    return client


def experiment_id(client: Any, name: str, folder: Path | None) -> str:
    """Give the identifier of an experiment, which is created if need be, with its files in the store of `folder`.

    A deleted experiment keeps its name and takes no runs, and restoring it would bring all its runs back. So it stays
    deleted, and `name (2)` takes its place.
    """
    experiment, number = _experiment_named(client, name, folder), 1
    while experiment.lifecycle_stage == "deleted":
        number += 1
        experiment = _experiment_named(client, f"{name} ({number})", folder)
    return str(experiment.experiment_id)


def _experiment_named(client: Any, name: str, folder: Path | None) -> Any:
    from mlflow.exceptions import MlflowException

    if client.get_experiment_by_name(name) is None:
        artifacts = None if folder is None else (folder.resolve() / ARTIFACTS).as_uri()
        try:
            client.create_experiment(name, artifacts, _MODEL_TRAINING)
        except MlflowException:
            if client.get_experiment_by_name(name) is None:  # or else another process was quicker
                raise
    return client.get_experiment_by_name(name)


def _point_to_own_artifacts(folder: Path) -> None:
    """MLflow stores absolute locations, and has no call that changes them."""
    here, moved = (folder.resolve() / ARTIFACTS).as_uri(), f"file:%/{ARTIFACTS}"
    with closing(sqlite3.connect(folder / DATABASE)) as database, database:
        query = "SELECT DISTINCT artifact_location FROM experiments WHERE artifact_location LIKE ?"
        for (old,) in database.execute(query, [moved]).fetchall():
            if old != here:
                database.execute(
                    "UPDATE experiments SET artifact_location = ? WHERE artifact_location = ?", [here, old]
                )
                database.execute("UPDATE runs SET artifact_uri = replace(artifact_uri, ?, ?)", [old + "/", here + "/"])
