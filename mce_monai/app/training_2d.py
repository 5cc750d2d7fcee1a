"""The steps of a 2D training (Li et al., III-A to III-C), which the 2D bundle's `train.json` lists."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ignite.engine import Engine
from monai.data import DataLoader
from monai.handlers import LrScheduleHandler
from monai.transforms import Compose
from torch.optim import Optimizer
from torch.optim.lr_scheduler import OneCycleLR

from mce_monai.app.evaluation_job import HandlerGroup
from mce_monai.app.training import write_contact_sheet
from mce_monai.app.training_job import TrainingJob
from mce_monai.compiled import thread_count
from mce_monai.datasets.checks import CheckedCases
from mce_monai.datasets.layouts import find_annotations
from mce_monai.engines import BoxTrainer, ForestTrainer, SeededBatches, TrainingFrames
from mce_monai.engines.box import collate_views
from mce_monai.handlers import TimeBudget
from mce_monai.networks import MyocardiumModel
from mce_monai.ranks import rank, rank_count
from mce_monai.transforms import (
    IsolateSectord,
    LabelToAtriumd,
    LabelToLandmarksd,
    LoadLabelMapd,
    LoadUltrasoundd,
    ThinWalld,
)

_STEPS_PER_EPOCH = 100
_ATRIUM_VIEW_PROB = 0.22
_NAMES_IN_MODEL = {"shape_features": "shape_count", "shape_limit": "limit"}
_SPARE_SCHEDULE_STEPS = 20  # so that the last steps still have a learning rate
_FEATURE_SHAPE_LIMIT = 2  # standard deviations, as in the paper


def traced_frames(
    job: TrainingJob,
    cavity_label: int | str,
    wall_label: int | str,
    atrium_label: int | None,
    simulate_contrast: bool,
    skip_unusable: bool,
) -> TrainingFrames:
    """Give the frames of a job's training cases, with their sectors isolated and their tracings as landmarks.

    Args:
        job: has the cases. All are checked when the first frame is asked for.
        cavity_label, wall_label, atrium_label: the values or names in the label maps. The atrium may have none.
        simulate_contrast: make the walls as thin as contrast shows them.
        skip_unusable: go on without the cases that cannot be used.
    """
    prepare: list[Any] = [
        IsolateSectord("image"),
        LoadLabelMapd("label", cavity=cavity_label, wall=wall_label, atrium=atrium_label),
        LabelToLandmarksd("label", "landmarks"),
    ]
    if simulate_contrast:
        prepare.append(ThinWalld("landmarks"))
    if atrium_label is not None:
        prepare.append(LabelToAtriumd("label", "atrium"))
    load: Any = LoadUltrasoundd("image")
    training, held_out, test = job.cases["train"], job.cases["validation"], job.test_cases(find_annotations)
    return TrainingFrames(CheckedCases(training, load, Compose(prepare), held_out, test, skip_unusable))


def new_model(job: TrainingJob) -> MyocardiumModel:
    """Give an untrained model with the job's settings."""
    settings = job.settings
    features = {_NAMES_IN_MODEL.get(key, key): value for key, value in settings["features"].items()}
    features["reach"] = [features["reach"], features["reach"]]
    fit = {_NAMES_IN_MODEL.get(key, key): value for key, value in settings["fit"].items()}
    box_network, box_options = settings["box"]["box_network"], dict(settings["box"]["box_options"])
    if box_network == "dense":
        box_options["companion"] = settings["appearance"]["companion_prob"] > 0
        box_options["atrium"] = settings["tracings"]["atrium_label"] is not None
    return MyocardiumModel(
        box_network=box_network,
        box_options=box_options,
        second_pass=settings["geometry"]["close_prob"] > 0,
        features=features,
        fit=fit,
        trained_on={"data": job.dataset_name},
        **settings["crops"],
    )


def view_arguments(model: MyocardiumModel) -> dict[str, Any]:
    """Give those arguments of `RandViewd` that the model's box network decides."""
    network = model.box_network
    return {
        "keys": ["image", "landmarks", "atrium"],
        "allow_missing_keys": True,
        "size": network.view_size,
        "window_size": network.window_size,
        "atrium_prob": _ATRIUM_VIEW_PROB if network.gives_atrium else 0,
    }


def forest_trainer(
    job: TrainingJob,
    model: MyocardiumModel,
    dataset: Any,
    growth: Mapping[str, Any],
    trees: int,
    sample_fraction: float,
    forest_copies: int,
    memory_gb: float,
) -> ForestTrainer:
    """Give the trainer of the model's forest, which logs into the job's run. `ForestTrainer` explains the rest."""
    return ForestTrainer(
        network=model.forest,
        dataset=dataset,
        trees=trees,
        growth=growth,
        sample_fraction=sample_fraction,
        copies=forest_copies,
        memory_gb=memory_gb,
        seed=job.seed,
        train_handlers=[job.handler("forest", "forest")],
    )


@dataclass
class BoxSchedule:
    """How long a network trains, on which batches, and at what learning rate.

    Args:
        box_steps: how many batches it sees. Above 100, they are rounded up to whole epochs of 100.
        box_cpu_s: stop after this much processor time instead, if that comes first.
        one_cycle: let the learning rate rise to the optimizer's and then fall; else it stays as it is.
        batch_size: the pictures in a batch, over all ranks.
        workers: the processes that prepare them; by default one a thread.
    """

    box_steps: int
    box_cpu_s: float | None
    one_cycle: bool
    batch_size: int
    workers: int | None

    @property
    def epoch_length(self) -> int:
        """The steps in an epoch, after each of which the loss is logged."""
        return max(min(self.box_steps, _STEPS_PER_EPOCH), 1)

    @property
    def epochs(self) -> int:
        """How many epochs there are."""
        return math.ceil(self.box_steps / self.epoch_length)

    def loader(self, dataset: Any, seed: int) -> DataLoader:
        """Give this rank's share of each batch, the same for any number of `workers`."""
        own_size = math.ceil(self.batch_size / rank_count())
        batches: Any = SeededBatches(dataset, own_size, self.box_steps + _STEPS_PER_EPOCH, seed + rank())
        workers = thread_count() if self.workers is None else self.workers
        return DataLoader(batches, num_workers=workers, batch_size=None, collate_fn=collate_views)


@dataclass
class ScheduleHandler:
    """Keeps a trainer to the time and the learning rates of its `schedule`."""

    schedule: BoxSchedule
    optimizer: Optimizer

    def attach(self, engine: Engine) -> None:
        schedule, optimizer = self.schedule, self.optimizer
        if schedule.box_cpu_s is not None:
            TimeBudget(schedule.box_cpu_s, optimizer if schedule.one_cycle else None).attach(engine)
        elif schedule.one_cycle:
            steps = schedule.epochs * schedule.epoch_length + _SPARE_SCHEDULE_STEPS
            rates: Any = OneCycleLR(optimizer, optimizer.defaults["lr"], steps, pct_start=0.1)
            LrScheduleHandler(rates, print_lr=False, epoch_level=False).attach(engine)


def box_handler(job: TrainingJob, schedule: BoxSchedule, optimizer: Optimizer) -> HandlerGroup:
    """Give the handler that keeps the box network's trainer to its `schedule`, shows its progress and logs it."""
    return HandlerGroup([ScheduleHandler(schedule, optimizer), job.handler("box", "box network")])


@dataclass
class MyocardiumTraining:
    """Fills the three parts of a new model, each in a step of its own.

    Args:
        job: has the starting model, and keeps the network and the forest for a run that is cut off.
        model: the model to fill.
        frames: the traced frames.
        box_trainer, forest_trainer: train its box network, and grow its forest.
        forest_preprocessing: the random transforms of the forest's pictures.
        shape_modes, shape_variance: the shape model has at most so many modes, and no more than explain this share.
        contact_sheet: write `landmarks.jpg`.
    """

    job: TrainingJob
    model: MyocardiumModel
    frames: TrainingFrames
    box_trainer: BoxTrainer
    forest_trainer: ForestTrainer
    forest_preprocessing: Compose
    shape_modes: int
    shape_variance: float
    contact_sheet: bool

    def check_tracings(self) -> None:
        """Load all tracings, record their number in the model, and draw the most unusual ones."""
        self.model.trained_on.update(self.frames.counts())
        if self.contact_sheet:
            write_contact_sheet(self.frames, self.job.folder / "landmarks.jpg")

    def learn_shape_model(self) -> None:
        """Find the mean shape and its modes (equation 1)."""
        landmarks = [frame["landmarks"] for frame in self.frames]
        self.model.shape_prior.learn(landmarks, self.shape_modes, self.shape_variance)

    def train_box_network(self) -> None:
        """Train the box network, from that of the starting model if there is one."""
        if isinstance(self.job.starting_model, MyocardiumModel):
            self.model.start_from(self.job.starting_model)
        self.job.checkpoints.stage("network", self.model.box_network, self.box_trainer.run)

    def grow_forest(self) -> None:
        """Draw the shapes that its tests may use (equation 2), and grow the forest behind the box network."""
        self.forest_preprocessing.set_random_state(self.job.seed)
        self.model.draw_shape_features(min(self.model.fit_settings.limit, _FEATURE_SHAPE_LIMIT), self.job.seed)
        self.job.checkpoints.stage("forest", self.model.forest, self.forest_trainer.run)
