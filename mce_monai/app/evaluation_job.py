"""The items of a bundle's `evaluate.json` that score its cases, and that know its files and its MLflow run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ignite.engine import Engine

from mce_monai import metrics as scores
from mce_monai.app.evaluation import EvaluationFiles
from mce_monai.app.tracking import TrackingKeys, described, logged_options
from mce_monai.cases import Case
from mce_monai.handlers import CaseMetrics, MLflowRun, MLflowStage, Progress, RunDescription
from mce_monai.metrics.patients import Indices
from mce_monai.networks import StoredModel
from mce_monai.pipeline.models import settled
from mce_monai.pipeline.options import Options
from mce_monai.pipeline.other_models import OtherModel
from mce_monai.transforms import LoadLabelMapd, LoadVolumeLabeld
from mce_monai.workflows.invocation import Invocation


@dataclass
class HandlerGroup:
    """Several Ignite handlers as one, which are attached in their order."""

    handlers: Sequence[Any]

    def attach(self, engine: Engine) -> None:
        for handler in self.handlers:
            handler.attach(engine)


def plane_metrics(cavity: int | str, wall: int | str, classes: Mapping[str, int], outline: Any) -> CaseMetrics:
    """Score 2D `classes` against label maps with these values or names. `outline` is as in `CaseScorer`."""
    load_label: Any = LoadLabelMapd("label", cavity=cavity, wall=wall)
    scorer = scores.CaseScorer(load_label, classes, optional_classes=["cavity", "wall"], outline=outline)
    return CaseMetrics(scorer, summaries=[scores.curve_smoothness, scores.biplane_agreement])


def volume_metrics(labels: Mapping[str, int], classes: Mapping[str, int]) -> CaseMetrics:
    """Score a 3D model's `classes` against label maps in which they have the values of `labels`."""
    values: list[Any] = [labels.get(name) for name in classes]
    load_label: Any = LoadVolumeLabeld("label", values=values, new_values=list(classes.values()))
    scorer = scores.CaseScorer(load_label, classes, spatial_dims=3)
    return CaseMetrics(scorer, summaries=[scores.ejection_agreement])


@dataclass
class EvaluationJob:
    """All that surrounds the evaluator. Making one writes nothing.

    Args:
        invocation: how the config was started.
        options: the options of the pipeline that is scored.
        weights: our model; None for a baseline that needs none.
        cases: the annotated cases.
        metrics: the handler that scores them.
        indices: gives a patient's clinical measures.
        output_dir: gets the files, and the MLflow store.
        figures: whether the pictures are drawn.
        dataset_name: what the run calls the data set.
        tracking: whether the run is logged, and under which names.
        other_model: anyone else's model, if it is the one that is scored.
    """

    invocation: Invocation
    options: Options
    weights: StoredModel | None
    cases: Sequence[Case]
    metrics: CaseMetrics
    indices: Indices
    output_dir: Path
    figures: bool
    dataset_name: object
    tracking: TrackingKeys
    other_model: OtherModel | None = None

    def __post_init__(self) -> None:
        self.files = EvaluationFiles(self.output_dir, self.metrics, self.indices, self.figures)

    @cached_property
    def tracker(self) -> MLflowRun:
        """The evaluation's own run."""
        model = self.other_model or self.weights
        about = None if model is None else described(model)
        return MLflowRun(
            self.output_dir,
            self.tracking["experiment_name"],
            self.tracking["run_name"],
            self.invocation.settings | logged_options(settled(self.options, self.weights)),
            self.invocation.is_tracked(self.tracking["track"]),
            RunDescription("evaluate", about, str(self.dataset_name), self.cases, self.invocation.changes()),
        )

    def handler(self, run: MLflowRun, stage: str) -> HandlerGroup:
        """Give the handler that scores, writes the files, and logs as `stage` in `run`, which may be a training's."""
        return HandlerGroup([Progress("evaluating"), self.metrics, self.files, MLflowStage(run, stage)])

    def check(self) -> None:
        """Raise `InputError` if there are no cases or no output folder."""
        self.invocation.requirement(dataset_dir=self.cases, output_dir=self.output_dir)()

    def finish(self) -> None:
        """Close the evaluation's own run with its scores."""
        self.tracker.finish(artifacts=[self.output_dir / "metrics.json", self.output_dir / "bland_altman.png"])
