"""The one item of a bundle's `train.json` that knows its files, its MLflow run, its checkpoints and its folds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from mce_monai.app.evaluation_job import HandlerGroup
from mce_monai.app.tracking import TrackingKeys
from mce_monai.app.training import Validation, cross_validate
from mce_monai.cases import Case
from mce_monai.datasets.checks import CheckedCases
from mce_monai.datasets.layouts import has_split
from mce_monai.engines import Checkpoints
from mce_monai.handlers import MLflowRun, MLflowStage, Progress, RunDescription
from mce_monai.io.digests import digest, digest_of_annotations
from mce_monai.networks import StoredModel
from mce_monai.records.store import refuse_to_replace
from mce_monai.workflows.invocation import Invocation

Step = Callable[[], object]


class TrainingPaths(TypedDict):
    """The `paths` of a `train.json`. One that was not given is None."""

    bundle: Path
    dataset: Path | None
    output: Path | None
    model: NotRequired[Path | None]


@dataclass
class TrainingJob:
    """All that surrounds the steps of a training. Making one writes nothing.

    Args:
        invocation: how the config was started.
        paths: the bundle, the data set, the output folder and the file of any starting model.
        cases: the `train` and the `validation` cases.
        settings: the values of the method's keys, in named groups. The run logs them all, also where the invocation is
            unknown. The group `data` has `dataset_name`, `cross_validation` and `seed`.
        tracking: whether the run is logged, and under which names.
        parent_run: in a fold of a cross-validation, the run of the whole.
        starting_model: the model that fine-tuning starts from.
    """

    invocation: Invocation
    paths: TrainingPaths
    cases: Mapping[str, Sequence[Case]]
    settings: Mapping[str, Mapping[str, Any]]
    tracking: TrackingKeys
    parent_run: MLflowRun | None = None
    starting_model: StoredModel | None = None

    def __post_init__(self) -> None:
        self.dataset_name, self.seed = self.settings["data"]["dataset_name"], self.settings["data"]["seed"]
        values = {key: value for group in self.settings.values() for key, value in group.items()}
        start = None if self.starting_model is None else self.starting_model.describe()
        self.tracker = MLflowRun(
            self.paths["output"],
            self.tracking["experiment_name"],
            self.tracking["run_name"],
            self.invocation.settings | values,
            self.invocation.is_tracked(self.tracking["track"]),
            RunDescription("train", start, str(self.dataset_name), self._all_cases, self.invocation.changes()),
            self.parent_run,
        )

    @property
    def folder(self) -> Path:
        """The output folder, which the first of `steps` has asked for."""
        assert self.paths["output"] is not None
        return self.paths["output"]

    @property
    def _all_cases(self) -> list[Case]:
        return [*self.cases["train"], *self.cases["validation"]]

    @cached_property
    def checkpoints(self) -> Checkpoints:
        """The finished stages. None are kept if the invocation is unknown, since its settings could have changed."""

        def fingerprint() -> str:
            annotations = digest_of_annotations(self.cases["train"])
            return digest(self.invocation.deciding_settings(), annotations, self.paths.get("model"))

        is_kept = self.paths["output"] is not None and self.invocation.is_known
        return Checkpoints(self.folder / ".stages" if is_kept else None, fingerprint)

    def checked_cases(
        self, find: Callable[[Path, str], list[Case]], load_image: Any, prepare: Any, skip_unusable: bool
    ) -> CheckedCases:
        """Give the training cases, checked against the held-out ones and those that `find` finds in `valid/`."""
        return CheckedCases(
            self.cases["train"],
            load_image,
            prepare,
            test=[*self.cases["validation"], *self.test_cases(find)],
            skip_unusable=skip_unusable,
        )

    def test_cases(self, find: Callable[[Path, str], list[Case]]) -> list[Case]:
        """Give the cases that `find` finds in the data set's `valid/`; none if it has no such folder."""
        dataset = self.paths["dataset"]
        return find(dataset, "valid") if dataset is not None and has_split(dataset, "valid") else []

    def handler(self, stage: str, title: str) -> HandlerGroup:
        """Give the handler that shows a trainer's progress under `title`, and logs it in the run as `stage`."""
        return HandlerGroup([Progress(title), MLflowStage(self.tracker, stage)])

    def network(self, new_model: StoredModel, load: Callable[[Path], StoredModel]) -> StoredModel:
        """Give the `network_def` of MONAI's tools: the new model or, without training cases, the bundle's own."""
        return new_model if self.cases["train"] else load(self.paths["bundle"] / "models" / "model.pt")

    def saving(self, model: StoredModel) -> Step:
        """Give the step that writes `model` as `model.pt`."""
        return lambda: model.save(self.folder / "model.pt")

    def validation(self, *, is_scored: bool = True, **keys: Any) -> Validation:
        """Give the scoring of `model.pt` by the bundle's `evaluate.json`, with these further `keys`.

        It takes the held-out cases that were traced by a person, and not those with a label from another frame.
        """
        traced = [case for case in self.cases["validation"] if "labelled_image" not in case]
        config, folder = self.paths["bundle"] / "configs" / "evaluate.json", self.paths["output"] or Path()
        return Validation(config, traced if is_scored else [], folder, self.tracker, self.paths.get("model"), keys=keys)

    def steps(self, training_steps: Sequence[Step]) -> list[Step]:
        """Give all that the config runs: its checks, and then the training or its cross-validation."""
        folds = self.settings["data"]["cross_validation"]

        def spare_starting_model() -> None:
            refuse_to_replace([self.paths.get("model")], [self.folder / "model.pt"])

        def train_folds() -> None:
            cross_validate(self.invocation, self._all_cases, folds, self.seed, self.folder, self.tracker)

        require = self.invocation.requirement(dataset_dir=self.cases["train"], output_dir=self.paths["output"])
        work = training_steps if folds is None else [train_folds]
        return [require, spare_starting_model, self.tracker.start, *work]

    def finish(self) -> None:
        """Close the run with the model and its scores, and remove the checkpoints."""
        names = ("model.pt", "metrics.json", "bland_altman.png")
        self.tracker.finish(artifacts=[self.folder / name for name in names])
        self.checkpoints.clear()
