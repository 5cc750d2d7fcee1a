"""The model, the labels and the trainer of a 3D training, made from the keys of the 3D bundle's `train.json`."""

from collections.abc import Mapping, Sequence
from typing import Any

from monai.transforms import Compose

from mce_monai.app.evaluation_job import HandlerGroup
from mce_monai.app.training_job import TrainingJob
from mce_monai.datasets.checks import CheckedCases
from mce_monai.engines import AutocontextTrainer
from mce_monai.networks import AutocontextModel
from mce_monai.shipped import shipped_bundle
from mce_monai.transforms import LoadVolumed, LoadVolumeLabeld

_DERIVED_CLASS_COUNT = 2


def new_model(
    job: TrainingJob, labels: Mapping[str, int], outputs: Mapping[str, int], derive_classes: bool, **settings: Any
) -> AutocontextModel:
    """Give an untrained model with these `settings`. Its helpers are the derived classes, or else the other labels."""
    helpers = _DERIVED_CLASS_COUNT if derive_classes else len(labels) - len(outputs)
    trained_on = {"data": job.dataset_name, "labels": labels}
    return AutocontextModel(outputs=outputs, helpers=helpers, trained_on=trained_on, **settings)


def annotation_loader(labels: Mapping[str, int], outputs: Mapping[str, int]) -> Compose:
    """Give the transform that loads a label, with the `outputs` as its first classes, and any frame that it is from."""
    values: list[Any] = [labels.get(name) for name in {**outputs, **labels}]
    load_traced_frame: Any = LoadVolumed("labelled_image", frame_key=None, allow_missing_keys=True)
    load_label: Any = LoadVolumeLabeld("label", values=values)
    return Compose([load_traced_frame, load_label])


def cascade_handler(job: TrainingJob) -> HandlerGroup:
    """Give the handler that shows the stages' progress and logs them."""
    return job.handler("stage", "stages")


def cascade_trainer(
    job: TrainingJob,
    network: AutocontextModel,
    dataset: CheckedCases,
    augment: Compose,
    max_epochs: int,
    train_handlers: Sequence[Any],
) -> AutocontextTrainer:
    """Give the trainer of the first `max_epochs` stages, with the job's checkpoints and its `growth` and `forests`."""
    return AutocontextTrainer(
        network=network,
        dataset=dataset,
        augment=augment,
        growth=job.settings["growth"],
        seed=job.seed,
        work_dir=job.paths["output"],
        checkpoints=job.checkpoints,
        max_epochs=max_epochs,
        train_handlers=train_handlers,
        plane_start=shipped_bundle("myocardium_2d") / "models" / "bmode.pt",
        **job.settings["forests"],
    )
