"""The MLflow run of a job over many inputs."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypedDict

from mce_monai.app.jobs import Job
from mce_monai.networks.stored import StoredModel
from mce_monai.pipeline.models import settled
from mce_monai.pipeline.options import FILE_OPTIONS, Options
from mce_monai.pipeline.other_models import OtherModel
from mce_monai.shipped import bundle_for


class TrackingKeys(TypedDict):
    """The keys of a config that say whether a run is logged, and under which names."""

    track: bool
    experiment_name: str
    run_name: str | None


@contextmanager
def tracked(
    job: Job,
    *,
    is_enabled: bool,
    experiment: str | None = None,
    run_name: str | None = None,
    config: Mapping[str, Any] | None = None,
    overlays: Sequence[str] = (),
) -> Iterator[None]:
    """Log a job as one run, which fails if the job or any of its inputs does. No input's name is logged.

    Args:
        job: what runs inside the block.
        is_enabled: if false, nothing is logged and MLflow is not imported.
        experiment, run_name: the names in MLflow; by default the bundle's, and one that describes the job.
        config, overlays: the settings of a bundle's config, and the names of its overlays.
    """
    if not is_enabled:
        yield
        return
    from mce_monai.handlers import MLflowRun, RunDescription  # these bring Ignite and MONAI with them

    stages, options = job.analyser.stages, job.analyser.options
    usual = Options.model_fields
    chosen = [(name, value) for name, value in logged_options(options).items() if value != usual[name].default]
    changes = [*overlays, *(f"{name}={value}" for name, value in chosen if name != "command")]
    description = RunDescription(options.command, described(stages.other_model or stages.weights), changes=changes)
    settings, experiment = (
        {**(config or {}), **logged_options(settled(options, stages.weights))},
        experiment or bundle_for(options.command),
    )
    run = MLflowRun(job.store.folder, experiment, run_name, settings, description=description)
    run.start()
    started, status = time.perf_counter(), "FAILED"
    try:
        yield
        run.log_metrics({"duration_s": time.perf_counter() - started})
        status = "FAILED" if job.failed else "FINISHED"
    finally:
        run.finish(status)


def logged_options(options: Options) -> dict[str, Any]:
    """Give the options without their files, whose names may name a patient."""
    return {name: value for name, value in options.stored().items() if name not in FILE_OPTIONS}


def described(model: StoredModel | OtherModel) -> dict[str, Any]:
    """Describe the model whose work a run's results are."""
    return model.describe() if isinstance(model, StoredModel) else model.describe_whole()
