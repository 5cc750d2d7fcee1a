"""The forest engine as a torch module."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from mce_monai.errors import InputError
from mce_monai.forest.entangled import EntangledPredictor
from mce_monai.forest.features import Features
from mce_monai.forest.predictor import Predictor
from mce_monai.forest.trees import Trees
from mce_monai.networks.stored import Resizable, packed, unpacked
from mce_monai.tensors import as_array, as_grey_levels


class RandomForest(Resizable):
    """Maps (B, C, X, Y[, Z]) channels to (B, classes, X, Y[, Z]) probabilities, on the CPU and without gradients.

    Channels of any type are rounded to 8 bits: they count from 0 to 255, or from 0 to 1 if all are such fractions. The
    forest starts without trees, and refuses to predict until `ForestTrainer` or `load_state_dict` has given it some.

    Args:
        features: the channels that it takes and the tests that it may make, or the arguments of `Features`.
        classes: the number of classes, with the background.
    """

    outlines: torch.Tensor
    """(N, M, 2) shapes, in pixels, whose distance maps the shape-model tests read."""

    def __init__(self, features: Features | dict[str, Any], classes: int) -> None:
        super().__init__()
        self.features = features if isinstance(features, Features) else Features(**features)
        self.classes = classes
        self.register_buffer("outlines", torch.zeros(0, 0, 2))
        for name, array in Trees.empty(self.features.ndim, classes)._asdict().items():
            self.register_buffer(name, torch.from_numpy(array))
        self._predictor: Predictor | None = None

    @property
    def trees(self) -> Trees:
        """The trees as arrays."""
        return Trees(*(as_array(getattr(self, name)) for name in Trees._fields))

    def set_trees(self, trees: Trees) -> None:
        """Take newly grown trees."""
        for name, array in trees._asdict().items():
            setattr(self, name, torch.from_numpy(array))
        self.validate()

    def pruned(self, depth: int | None) -> "RandomForest":
        """Give the forest that stopping at `depth` would have grown, or this one for None."""
        if depth is None:
            return self
        forest = RandomForest(self.features, self.classes)
        forest.outlines = self.outlines
        forest.set_trees(self.trees.pruned(depth))
        return forest

    def statistics(self) -> dict[str, float]:
        """Give the number of `nodes`, and each kind of test's share of the information gain as `importance/KIND`."""
        trees = self.trees
        return {"nodes": len(trees.branches)} | {f"importance/{k}": share for k, share in trees.importance().items()}

    def validate(self) -> None:
        self._predictor = None
        trees = self.trees
        trees.validate(self.features, self.classes)
        shaped = self.outlines.ndim == 3 and self.outlines.shape[2] == 2 and bool(self.outlines.isfinite().all())
        if not shaped or (len(trees.roots) > 0 and len(self.outlines) != self.features.shape_count):
            raise InputError("the forest is damaged: its outlines do not match its shape-model tests")

    def predict(self, images: np.ndarray, trees: Sequence[int] | None = None, step: int = 1) -> np.ndarray:
        """Do what `forward` does, on an 8-bit array, with all trees or the listed ones, at every `step`th pixel."""
        predictor = self._predictor
        if predictor is None or predictor.shape != images.shape[2:]:
            kind = EntangledPredictor if self.features.entangled_depths else Predictor
            predictor = self._predictor = kind(self.trees, self.features, images.shape[2:], as_array(self.outlines))
        return predictor(images, trees, step)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(self.predict(as_grey_levels(images))).to(images.device)

    def get_extra_state(self) -> torch.Tensor:
        return packed({"features": asdict(self.features), "classes": self.classes})

    def set_extra_state(self, state: torch.Tensor | dict[str, Any]) -> None:
        stored = unpacked(state)
        self.features, self.classes = Features(**stored["features"]), int(stored["classes"])
