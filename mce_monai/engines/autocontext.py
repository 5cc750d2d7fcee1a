"""Training an autocontext cascade on an Ignite engine, so that handlers, progress bars and MLflow see it."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from monai.config import PathLike
from monai.engines import Trainer
from monai.handlers import LrScheduleHandler
from tqdm import tqdm

from mce_monai.autocontext.long_axis import plane_batch, training_fans
from mce_monai.autocontext.training import LOST_DICE, CascadeTraining, ForestSettings
from mce_monai.autocontext.windows import window_batches
from mce_monai.cases import Case
from mce_monai.compiled import thread_map, thread_stream
from mce_monai.engines.box import BoxTrainer
from mce_monai.engines.checkpoints import Checkpoints
from mce_monai.errors import InputError
from mce_monai.forest.grower import Growth
from mce_monai.io.cache import DiskCache
from mce_monai.networks import AutocontextModel, MyocardiumModel, PlaneNetwork, RandomForest, SliceNetwork
from mce_monai.networks.box import one_thread_per_operation
from mce_monai.ranks import rank, rank_map
from mce_monai.tensors import volume_like, volumes_of
from mce_monai.volume.grid import Volume, resample
from mce_monai.volume.probe import grid_facing_probe

_NETWORK_LEARNING_RATE, _FINE_TUNING_RATE = 0.006, 0.002


class AutocontextTrainer(Trainer):
    """Trains one stage of an `AutocontextModel` in each epoch.

    After each, `state.metrics` holds its `dice`, the share of volumes in which it `lost` the structure, and each kind
    of test's importance. That Dice comes from trees that never saw the volume. A network stage has no folds: its Dice
    is on volumes that it saw, and the next stage relies on its `jitter`.

    Args:
        network: the model to fill. Its `trained_on` gets the numbers of patients and volumes.
        dataset: cases with a `patient`, an 8-bit `image` and its `label`. It is iterated over once.
        augment: makes another case of one. Every volume is used once as it is, and `copies` times through this.
        trees, growth: the number of trees in each stage, and the arguments of `Growth`.
        samples_per_class: how many voxels are drawn from each volume. Each tree takes the share `bagging` of them.
        keep_correct: the share of correctly classified voxels that a balanced stage may draw.
        folds: how many groups the patients are dealt into. 1 takes the context from trees that saw the volume, as the
            paper does.
        memory_gb: the most that the feature maps may take. Past it, trees grow in rounds, each on other volumes.
        seed: all that the random choices depend on.
        work_dir: where volumes wait on disk; by default in the system's temporary folder.
        checkpoints: keeps each stage's trees.
        plane_start: the 2D model whose network a first stage of planes starts as.
    """

    def __init__(
        self,
        network: AutocontextModel,
        dataset: Iterable[Case],
        augment: Callable[[Case], Case] | None = None,
        copies: int = 0,
        trees: int = 12,
        growth: Mapping[str, int] | None = None,
        samples_per_class: int = 500,
        bagging: float = 0.7,
        keep_correct: float = 0.5,
        folds: int = 3,
        memory_gb: float = 4.0,
        seed: int = 0,
        work_dir: Path | None = None,
        checkpoints: Checkpoints | None = None,
        max_epochs: int | None = None,
        train_handlers: Sequence | None = None,
        plane_start: PathLike | None = None,
    ) -> None:
        if not network.stages:
            raise InputError("training needs at least one stage")
        super().__init__("cpu", max_epochs or len(network.stages), ["grow", "predict"], decollate=False)
        self.network, self.dataset, self.augment, self.copies = network, dataset, augment, copies
        self.settings = ForestSettings(
            trees, Growth(**(growth or {})), samples_per_class, bagging, keep_correct, folds, memory_gb, seed
        )
        self.work_dir, self.checkpoints = work_dir, checkpoints or Checkpoints(None, str)
        self.plane_start = plane_start
        self.add_event_handler(Events.STARTED, self._load_volumes)
        self.add_event_handler(Events.COMPLETED, lambda: self.cache.clear())
        self._register_handlers(train_handlers or [])

    def _load_volumes(self) -> None:
        network, dims, volumes = self.network, self.network.spatial_dims, 0
        self.cache = DiskCache(None if self.work_dir is None else self.work_dir / f".training-{rank()}")
        self.training = CascadeTraining(network.stages, network.classes, network.outputs, self.settings, self.cache)
        for case in self.dataset:
            volumes += 1
            for image, label in zip(volumes_of(case["image"], dims), volumes_of(case["label"], dims), strict=True):
                if network.faces_probe:
                    grid = grid_facing_probe(image)
                    image, label = (Volume(resample(own, grid, nearest=True), grid.affine) for own in (image, label))
                self.training.add(image, label, case["patient"])
                single: Case = {
                    "image": volume_like([image.values], image.values, image.affine),
                    "label": volume_like([label.values], label.values, label.affine),
                }
                for copy in map(self.augment, [single] * self.copies) if self.augment else ():
                    moved_image, moved_label = volumes_of(copy["image"], dims)[0], volumes_of(copy["label"], dims)[0]
                    self.training.add(moved_image, moved_label, case["patient"], is_augmented=True)
        network.least_contrast = torch.tensor(self.training.least_contrast(), dtype=torch.float32)
        network.trained_on |= {"patients": len(set(self.training.patients)), "volumes": volumes}

    def _iteration(self, engine: Any, batchdata: Any) -> dict[str, float]:
        index = self.state.epoch - 1
        classifier = self.network.forests[index]
        assert isinstance(classifier, RandomForest | SliceNetwork | PlaneNetwork)
        if batchdata == "grow":
            if not isinstance(classifier, PlaneNetwork):
                self.training.prepare(index)
            self.checkpoints.stage(f"stage-{index + 1}", classifier, lambda: self._train(index, classifier))
            return {}
        if isinstance(classifier, PlaneNetwork):
            with one_thread_per_operation():
                dice = self.training.predict_by_planes(classifier.predict)
        else:
            dice = self.training.predict(index, classifier.predict)
        self.state.metrics = {"dice": float(dice.mean()), "lost": float(np.mean(dice < LOST_DICE))}
        if isinstance(classifier, RandomForest):
            self.state.metrics |= classifier.statistics()
        return {"dice": float(dice.mean())}

    def _train(self, index: int, classifier: RandomForest | SliceNetwork | PlaneNetwork) -> None:
        if isinstance(classifier, RandomForest):
            classifier.set_trees(self.training.grow(index, classifier.features, rank_map))
            return
        steps, rate = self.network.stages[index].network_steps, _NETWORK_LEARNING_RATE
        if isinstance(classifier, PlaneNetwork) and self.plane_start is not None:
            classifier.start_from(MyocardiumModel.load(self.plane_start).box_network)
            rate = _FINE_TUNING_RATE
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        optimizer = torch.optim.AdamW(classifier.to(device).parameters(), rate, weight_decay=0.05, fused=True)
        schedule: Any = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, steps + 20, pct_start=0.1)
        random = np.random.default_rng([self.settings.seed, rank()])
        windows = (
            self._plane_batches()
            if isinstance(classifier, PlaneNetwork)
            else window_batches(self.training.example, len(self.training.patients), random)
        )
        batches = (
            {"image": torch.from_numpy(stacks), "label": {"label": torch.from_numpy(labels)}}
            for stacks, labels in tqdm(windows, "network", steps, leave=False, disable=True if rank() else None)
        )
        handlers = [LrScheduleHandler(schedule, print_lr=False, epoch_level=False)]
        with closing(windows):  # which ends any threads that cut batches ahead
            BoxTrainer(device, 1, batches, classifier, optimizer, train_handlers=handlers, epoch_length=steps).run()

    def _plane_batches(self) -> Generator[tuple[np.ndarray, np.ndarray], None, None]:
        """Each batch has its own seed, so that threads can cut several at once."""
        labelled, seed = self.training.labelled, [self.settings.seed, rank()]
        fans = thread_map(lambda number: training_fans(*labelled(number)), range(len(self.training.patients)))
        randoms = (np.random.default_rng([*seed, step]) for step in count())
        yield from thread_stream(lambda random: plane_batch(labelled, fans, random), randoms)
