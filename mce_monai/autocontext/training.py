"""Training the stages one after another, within a memory budget.

Patients are dealt into folds, and each tree is grown without one of them. A volume's context for the next stage comes
from the trees that never saw it, so later stages meet context that is as wrong as it will be on new data.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from mce_monai.autocontext.long_axis import PlaneClassifier, segment_by_planes
from mce_monai.autocontext.regions import main_region
from mce_monai.autocontext.sampling import choose_samples, jittered
from mce_monai.autocontext.stage import Stage
from mce_monai.compiled import thread_map
from mce_monai.errors import InputError
from mce_monai.forest.features import Features
from mce_monai.forest.grower import Growth
from mce_monai.forest.training import TrainingSet
from mce_monai.forest.trees import Trees
from mce_monai.imaging.intensity import to_bytes
from mce_monai.volume.grid import Volume, resample
from mce_monai.volume.intensity import shell_contrast

LOST_DICE = 0.3
"""With a lower Dice, a stage has found something else than the structure."""

FoldPredictor = Callable[[np.ndarray, Sequence[int]], np.ndarray]
"""Gives (B, classes, ...) probabilities of (B, C, ...) channels, by the trees with the listed numbers."""


class VolumeCache(Protocol):
    """Keeps volumes under a kind and a number. A dictionary will do; a cache on disk keeps memory flat."""

    def __getitem__(self, key: tuple[str, int], /) -> Volume: ...
    def __setitem__(self, key: tuple[str, int], volume: Volume, /) -> None: ...


@dataclass(frozen=True)
class ForestSettings:
    """How each stage's forest is grown. `AutocontextTrainer` describes each setting."""

    trees: int = 12
    growth: Growth = field(default_factory=Growth)
    samples_per_class: int = 500
    bagging: float = 0.7
    keep_correct: float = 0.5
    folds: int = 3
    memory_gb: float = 4.0
    seed: int = 0

    def __post_init__(self) -> None:
        if not 1 <= self.folds <= self.trees:
            raise InputError("training needs at least one fold, and at least as many trees as folds")


class CascadeTraining:
    """The training volumes, and what the last trained stage found in each.

    Call `add` for every volume. Then, for each stage in turn, call `prepare`, `grow` and `predict`.

    Args:
        stages: the cascade.
        classes: the number of classes, with the background.
        outputs: how many of them, from class 1 on, are wanted; the others only give context.
        settings: how the forests are grown.
        cache: where the volumes are kept.
    """

    def __init__(
        self, stages: Sequence[Stage], classes: int, outputs: int, settings: ForestSettings, cache: VolumeCache
    ) -> None:
        self.stages, self.classes, self.outputs, self.settings, self.cache = stages, classes, outputs, settings, cache
        self.patients: list[str] = []
        self.dice: np.ndarray = np.zeros(0)
        self._contrasts: list[float] = []
        self._shapes: np.ndarray = np.zeros(0)

    def add(self, image: Volume, label: Volume, patient: str, *, is_augmented: bool = False) -> None:
        """Keep an 8-bit volume with its label map."""
        if not is_augmented:
            structure = label.values[0] == 1
            near = label.grid.window(label.grid.around(structure, label.grid, 10.0))
            self._contrasts.append(shell_contrast(image.values[0][near], structure[near], image.grid.spacing))
        self.cache["image", len(self.patients)], self.cache["label", len(self.patients)] = image, label
        self.patients.append(patient)

    def least_contrast(self) -> float:
        """Give the fifth percentile of how far the structure stands out; 0 if it is now darker and now brighter."""
        low, high = np.percentile(self._contrasts, [5, 95])
        return float(min(low, high, key=abs)) if low * high > 0 else 0.0

    def folds(self) -> np.ndarray:
        """Give each volume's fold. A patient's volumes share one."""
        names, numbers = np.unique(self.patients, return_inverse=True)
        return np.random.default_rng(self.settings.seed).permutation(len(names))[numbers] % self.settings.folds

    def prepare(self, index: int) -> None:
        """Build every volume's channels for the stage `index`, from its image and what the stage before found."""
        stage = self.stages[index]

        def build(number: int) -> tuple[int, ...]:
            image, earlier = self.cache["image", number], None
            if index > 0:
                stored = self.cache["found", number]
                earlier = Volume(stored.values * np.float32(1 / 255), stored.affine)
                if (random := np.random.default_rng([self.settings.seed, index, number, 1])).random() < stage.jitter:
                    earlier = jittered(earlier, stage.jitter_growth, random)
            grid = stage.grid(image.grid, [] if earlier is None else [earlier], self.outputs)
            self.cache["channels", number] = Volume(stage.channels(image, earlier, grid), grid.affine)
            self.cache["target", number] = Volume(
                resample(self.cache["label", number], grid, nearest=True), grid.affine
            )
            return grid.shape

        self._shapes = np.array(thread_map(build, range(len(self.patients))))

    def example(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Give a volume's (C, ...) channels and its label map, both on the grid of the prepared stage."""
        return self.cache["channels", number].values, self.cache["target", number].values[0]

    def grow(self, index: int, features: Features, map_trees: Callable[..., list[Any]] = thread_map) -> Trees:
        """Grow the prepared stage's forest. Past the memory budget, trees grow in rounds, each on other volumes.

        `map_trees` applies a function to a list, as `thread_map` does, and may share the work among processes.
        """
        settings, folds, useful = self.settings, self.folds(), self._useful_volumes(index)
        shape = self._shapes[useful].max(axis=0).tolist()
        room = min(len(useful), max(2, int(settings.memory_gb * 1e9 / TrainingSet.bytes_per_image(features, shape))))
        rounds = min(-(-len(useful) // room), settings.trees)
        order = np.random.default_rng([settings.seed, index]).permutation(useful)
        training_set, grown = TrainingSet(features, self.classes, shape, room), []

        def fill_slot(job: tuple[int, int]) -> None:
            slot, number = job
            channels, label = self.example(number)
            training_set.put(slot, channels, label, self._samples(index, number, features, channels, label))

        def grow_tree(job: tuple[int, np.ndarray]) -> Trees:
            tree, numbers = job
            other_folds = np.flatnonzero(folds[numbers] != tree % (folds.max() + 1)).tolist()
            seed = (settings.seed, index, tree)
            return training_set.grow(settings.growth, seed, fraction=settings.bagging, slots=other_folds or None)

        for turn, trees in enumerate(np.array_split(np.arange(settings.trees), rounds)):
            numbers = np.roll(order, -turn * len(useful) // rounds)[:room]
            thread_map(fill_slot, enumerate(numbers.tolist()))
            grown += map_trees(grow_tree, [(tree, numbers) for tree in trees.tolist()])
        return Trees.join(grown)

    def predict(self, index: int, predictor: FoldPredictor) -> np.ndarray:
        """Keep each volume's probabilities from the trees that never saw it, and give each one's first-class Dice."""
        folds = self.folds()

        def predict_volume(number: int) -> float:
            channels = self.cache["channels", number]
            found = predictor(channels.values[None], range(folds[number], self.settings.trees, folds.max() + 1))[0]
            found = self.stages[index].smoothed(found, channels.grid)
            self.cache["found", number] = Volume(to_bytes(255 * found), channels.affine)
            return _first_class_dice(Volume(found, channels.affine), self.cache["label", number])

        self.dice = np.array(thread_map(predict_volume, range(len(folds))))
        return self.dice

    def labelled(self, number: int) -> tuple[Volume, Volume]:
        """Give a volume and its label map, as they were added."""
        return self.cache["image", number], self.cache["label", number]

    def predict_by_planes(self, classify: PlaneClassifier) -> np.ndarray:
        """Do what `predict` does, for a first stage of planes. Where they find nothing, the Dice is 0."""
        stage = self.stages[0]

        def predict_volume(number: int) -> float:
            image, label = self.labelled(number)
            try:
                (found,) = segment_by_planes([image], classify, stage.planes, stage.spacing_mm)
            except InputError:
                found = Volume(np.zeros((self.classes, 1, 1, 1), np.float32), image.affine)
            self.cache["found", number] = Volume(to_bytes(255 * found.values), found.affine)
            return _first_class_dice(found, label)

        self.dice = np.array(thread_map(predict_volume, range(len(self.patients))))
        return self.dice

    def _useful_volumes(self, index: int) -> np.ndarray:
        """Round the wrong chamber there is nothing to learn but one volume's appearance, which trees then avoid."""
        near_only = index > 0 and self.stages[index].margin_mm is not None
        found = self.dice >= LOST_DICE
        return np.flatnonzero(found) if near_only and found.any() else np.arange(len(self.patients))

    def _samples(
        self, index: int, number: int, features: Features, channels: np.ndarray, label: np.ndarray
    ) -> np.ndarray:
        correct = features.context(channels).argmax(axis=0) == label if "context" in features.channels else None
        return choose_samples(
            label,
            features.band(channels),
            correct,
            np.random.default_rng([self.settings.seed, index, number]),
            per_class=self.settings.samples_per_class,
            classes=self.classes,
            balanced=self.stages[index].balanced,
            keep_correct=self.settings.keep_correct,
            background=self.stages[index].background_samples,
        )


def _first_class_dice(found: Volume, label: Volume) -> float:
    """The Dice of the main region, on the label map's own grid."""
    probability = found.values[1]
    region = main_region(probability)
    part = label.grid.around(region, found.grid, 0.0)
    predicted = resample(Volume((probability * ((probability <= 0.5) | region))[None], found.affine), part)[0] > 0.5
    truth = label.values[0] == 1
    return 2 * int(np.sum(predicted & truth[label.grid.window(part)])) / max(int(predicted.sum() + truth.sum()), 1)
