"""The one item of a bundle's `train.json` that knows its files, its MLflow run, its checkpoints and its folds."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from monai.bundle import ConfigParser

from mce_monai.app.tracking import TrackingKeys
from mce_monai.app.training import Validation, cross_validate
from mce_monai.cases import Case
from mce_monai.datasets.layouts import has_split
from mce_monai.engines import Checkpoints
from mce_monai.handlers import MLflowRun, RunDescription
from mce_monai.io.digests import digest, digest_of_annotations
from mce_monai.networks import StoredModel
from mce_monai.records.store import refuse_to_replace
from mce_monai.workflows.invocation import PATH_KEYS, Invocation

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
        dataset_name: what the run calls the data set.
        tracking: whether the run is logged, and under which names.
        parent_run: in a fold of a cross-validation, the run of the whole.
        starting_model: the model that fine-tuning starts from.
    """

    invocation: Invocation
    paths: TrainingPaths
    cases: Mapping[str, Sequence[Case]]
    dataset_name: object
    tracking: TrackingKeys
    parent_run: MLflowRun | None = None
    starting_model: StoredModel | None = None

    def __post_init__(self) -> None:
        start = None if self.starting_model is None else self.starting_model.describe()
        self.tracker = MLflowRun(
            self.paths["output"],
            self.tracking["experiment_name"],
            self.tracking["run_name"],
            self.invocation.settings | _method_settings(),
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

    def test_cases(self, find: Callable[[Path, str], list[Case]]) -> list[Case]:
        """Give the cases that `find` finds in the data set's `valid/`; none if it has no such folder."""
        dataset = self.paths["dataset"]
        return find(dataset, "valid") if dataset is not None and has_split(dataset, "valid") else []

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

    def steps(self, training_steps: Sequence[Step], folds: int | None, seed: int) -> list[Step]:
        """Give all that the config runs: its checks, and then the training or a cross-validation in so many `folds`."""

        def spare_starting_model() -> None:
            refuse_to_replace([self.paths.get("model")], [self.folder / "model.pt"])

        def train_folds() -> None:
            assert folds is not None
            cross_validate(self.invocation, self._all_cases, folds, seed, self.folder, self.tracker)

        require = self.invocation.requirement(dataset_dir=self.cases["train"], output_dir=self.paths["output"])
        work = training_steps if folds is None else [train_folds]
        return [require, spare_starting_model, self.tracker.start, *work]

    def finish(self) -> None:
        """Close the run with the model and its scores, and remove the checkpoints."""
        names = ("model.pt", "metrics.json", "bland_altman.png")
        self.tracker.finish(artifacts=[self.folder / name for name in names])
        self.checkpoints.clear()


def _method_settings() -> dict[str, Any]:
    """The values of the keys that a `train.json` lists before `process_group`, without the paths.

    They must be logged under a plain `ConfigWorkflow` too, where the invocation is unknown. MONAI hands an item only
    its own arguments, so the parser that is building the job is looked up among the callers.
    """
    callers = (call.frame.f_locals.get("self") for call in inspect.stack(context=0))
    parser = next((caller for caller in callers if isinstance(caller, ConfigParser)), None)
    if parser is None:
        return {}
    keys = takewhile(lambda key: key != "process_group", parser.get())
    shown = [key for key in keys if key not in {parser.meta_key, "imports", *PATH_KEYS}]
    return {key: parser.ref_resolver.get_resolved_content(key) for key in shown}
