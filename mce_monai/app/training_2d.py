"""The steps of a 2D training (Li et al., III-A to III-C), which the 2D bundle's `train.json` lists."""

import math
from dataclasses import dataclass
from typing import Any

from ignite.engine import Engine
from monai.data import DataLoader
from monai.handlers import LrScheduleHandler
from monai.transforms import Compose
from torch.optim import Optimizer
from torch.optim.lr_scheduler import OneCycleLR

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
_SPARE_SCHEDULE_STEPS = 20  # so that the last steps still have a learning rate
_FEATURE_SHAPE_LIMIT = 2  # standard deviations, as in the paper


def traced_frames(
    job: TrainingJob, cavity: int | str, wall: int | str, atrium: int | None, thin_walls: bool, skip_unusable: bool
) -> TrainingFrames:
    """Give the frames of a job's training cases, with their sectors isolated and their tracings as landmarks.

    Args:
        job: has the cases. All are checked when the first frame is asked for.
        cavity, wall, atrium: the values or names in the label maps. Without the last, frames have no atrium.
        thin_walls: make the walls as thin as contrast shows them.
        skip_unusable: go on without the cases that cannot be used.
    """
    prepare: list[Any] = [
        IsolateSectord("image"),
        LoadLabelMapd("label", cavity=cavity, wall=wall, atrium=atrium),
        LabelToLandmarksd("label", "landmarks"),
    ]
    if thin_walls:
        prepare.append(ThinWalld("landmarks"))
    if atrium is not None:
        prepare.append(LabelToAtriumd("label", "atrium"))
    load: Any = LoadUltrasoundd("image")
    training, held_out, test = job.cases["train"], job.cases["validation"], job.test_cases(find_annotations)
    return TrainingFrames(CheckedCases(training, load, Compose(prepare), held_out, test, skip_unusable))


@dataclass
class BoxSchedule:
    """How long a network trains, on which batches, and at what learning rate.

    Args:
        steps: how many batches it sees. Above 100, they are rounded up to whole epochs of 100.
        cpu_s: stop after this much processor time instead, if that comes first.
        one_cycle: let the learning rate rise to the optimizer's and then fall; else it stays as it is.
    """

    steps: int
    cpu_s: float | None = None
    one_cycle: bool = True

    @property
    def epoch_length(self) -> int:
        """The steps in an epoch, after each of which the loss is logged."""
        return max(min(self.steps, _STEPS_PER_EPOCH), 1)

    @property
    def epochs(self) -> int:
        """How many epochs there are."""
        return math.ceil(self.steps / self.epoch_length)

    def loader(self, dataset: Any, batch_size: int, workers: int | None, seed: int) -> DataLoader:
        """Give this rank's share of each batch, the same for any number of `workers`; by default one a thread."""
        own_size = math.ceil(batch_size / rank_count())
        batches: Any = SeededBatches(dataset, own_size, self.steps + _STEPS_PER_EPOCH, seed + rank())
        workers = thread_count() if workers is None else workers
        return DataLoader(batches, num_workers=workers, batch_size=None, collate_fn=collate_views)


@dataclass
class ScheduleHandler:
    """Keeps a trainer to the time and the learning rates of its `schedule`."""

    schedule: BoxSchedule
    optimizer: Optimizer

    def attach(self, engine: Engine) -> None:
        schedule, optimizer = self.schedule, self.optimizer
        if schedule.cpu_s is not None:
            TimeBudget(schedule.cpu_s, optimizer if schedule.one_cycle else None).attach(engine)
        elif schedule.one_cycle:
            steps = schedule.epochs * schedule.epoch_length + _SPARE_SCHEDULE_STEPS
            rates: Any = OneCycleLR(optimizer, optimizer.defaults["lr"], steps, pct_start=0.1)
            LrScheduleHandler(rates, print_lr=False, epoch_level=False).attach(engine)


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
        seed: decides the forest's pictures and its random shapes.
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
    seed: int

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
        self.forest_preprocessing.set_random_state(self.seed)
        self.model.draw_shape_features(min(self.model.fit_settings.limit, _FEATURE_SHAPE_LIMIT), self.seed)
        self.job.checkpoints.stage("forest", self.model.forest, self.forest_trainer.run)
