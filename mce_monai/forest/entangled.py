"""Entangled forests: a tree's deeper tests may read the map that its own earlier levels give round the pixel.

The map is the last class's probability, taken at each of `Features.entangled_depths`.
"""

import threading
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from mce_monai.forest.features import Features
from mce_monai.forest.grower import Growth, grow_tree
from mce_monai.forest.predictor import Predictor
from mce_monai.forest.stack import fill_box_means
from mce_monai.forest.training import TrainingSet
from mce_monai.forest.trees import Trees
from mce_monai.imaging.intensity import to_bytes


def _with_room(features: Features, images: np.ndarray) -> np.ndarray:
    """Return (B, C, ...) images with an empty channel appended for each of the tree's own maps."""
    return np.pad(images, [(0, 0), (0, len(features.entangled_depths)), *[(0, 0)] * features.ndim])


class EntangledPredictor(Predictor):
    """Applies an entangled forest: each tree runs by itself, first to each entangled depth and then to the end.

    The arguments are those of `Predictor`.
    """

    def __init__(
        self, trees: Trees, features: Features, shape: Sequence[int], outlines: np.ndarray | None = None
    ) -> None:
        super().__init__(trees, features, shape, outlines)
        self.earlier = [Predictor(trees.pruned(d), features, shape, outlines) for d in features.entangled_depths]

    def __call__(self, images: np.ndarray, trees: Sequence[int] | None = None, step: int = 1) -> np.ndarray:
        """Return the (B, classes, ...) probabilities of (B, C, ...) 8-bit images, by all `trees` or the listed ones.

        The images hold only the input channels, without those of the tree's own maps.
        """
        channels, maps = _with_room(self.features, images), []
        for tree in range(len(self.trees.roots)) if trees is None else trees:
            for channel, predictor in enumerate(self.earlier, start=images.shape[1]):
                channels[:, channel] = to_bytes(255 * predictor(channels, [tree])[:, -1])
            maps.append(super().__call__(channels, [tree], step))
        return np.mean(maps, axis=0)


class EntangledSet(TrainingSet):
    """A `TrainingSet` that grows an entangled tree one block of levels at a time, for images of exactly one shape.

    Each tree writes its own maps into the stacks, so trees that are grown from several threads take turns.
    """

    def __init__(
        self, features: Features, classes: int, shape: Sequence[int], capacity: int, outlines: np.ndarray | None = None
    ) -> None:
        super().__init__(features, classes, shape, capacity, outlines)
        self.images = np.zeros((capacity, len(features.channels), *shape), np.uint8)
        self.outlines, self.turn = outlines, threading.Lock()

    def put(self, slot: int, channels: np.ndarray, label: np.ndarray, where: np.ndarray | None = None) -> None:
        """Store a (C, ...) 8-bit image of the input channels alone, and its label, as `TrainingSet.put` does."""
        self.images[slot] = _with_room(self.features, channels[None])[0]
        super().put(slot, self.images[slot], label, where)

    def grow(
        self, growth: Growth, seed: Sequence[int], *, fraction: float = 1.0, slots: Sequence[int] | None = None
    ) -> Trees:
        """Grow one entangled tree and return it. The arguments are those of `TrainingSet.grow`."""
        random, depths = np.random.default_rng(seed), self.features.entangled_depths
        addresses, labels = self.draw(random, fraction, slots)
        levels = [0, *(depth for depth in depths if depth < growth.max_depth), growth.max_depth]
        tree, leaves, drawn = None, np.zeros(len(labels), int), len(labels)
        input_count = len(self.features.channels) - len(depths)
        with self.turn:
            # Each block of levels sees one more channel: the map of the tree so far.
            for visible, (top, bottom) in enumerate(pairwise(levels), start=input_count):
                if tree is not None:
                    leaves = self._leaves(tree, addresses)
                    unfinished = np.flatnonzero(np.isin(leaves, tree.level(top)))
                    if len(unfinished) == 0:
                        break
                    unfinished = unfinished[np.argsort(leaves[unfinished], kind="stable")]
                    addresses, labels, leaves = addresses[unfinished], labels[unfinished], leaves[unfinished]
                    self._write_map(tree, visible - 1)
                ends, starts = np.unique(leaves, return_index=True)
                subtrees = grow_tree(
                    self.maps.reshape(-1),
                    addresses,
                    labels,
                    strides=self.strides,
                    classes=self.classes,
                    features=replace(self.features, channels=self.features.channels[:visible]),
                    growth=replace(growth, max_depth=bottom - top),
                    seed=int(random.integers(2**63)),
                    starts=starts,
                )
                subtrees.gains[:] *= len(labels) / drawn
                tree = subtrees if tree is None else tree.grafted(ends, subtrees)
        assert tree is not None
        return tree

    def _write_map(self, tree: Trees, channel: int) -> None:
        """Put the tree's probability of the last class into `channel` of every image, and rebuild the stacks."""
        predictor = Predictor(tree, self.features, self.shape, self.outlines)
        for channels, maps in zip(self.images, self.own_maps, strict=True):
            channels[channel] = to_bytes(255 * predictor(channels[None])[0, -1])
            fill_box_means(self.features, channels, maps)

    def _leaves(self, tree: Trees, addresses: np.ndarray) -> np.ndarray:
        """Return the leaf that each of the samples at (N,) `addresses` reaches."""
        offsets = tree.maps * self.strides[0] + tree.shifts @ self.strides[1:]
        own, pixels = tree.maps >= self.features.shared_count, addresses % self.strides[0]
        nodes = np.zeros(len(addresses), int)
        while (steps := tree.branches[nodes]).any():
            places = np.where(own[nodes], addresses[:, None], pixels[:, None]) + offsets[nodes]
            first, second = self.maps.reshape(-1)[places].astype(np.int16).T
            nodes += np.where(steps > 0, steps + (first - second > tree.thresholds[nodes]), 0)
        return nodes
