"""Classifying the pixels of images of one shape."""

from collections.abc import Sequence

import numpy as np

from mce_monai.compiled import chunks, kernel, thread_map
from mce_monai.errors import InputError
from mce_monai.forest.features import Features
from mce_monai.forest.stack import addresses_of, fill_box_means, shared_maps, strides_of
from mce_monai.forest.trees import Trees

_LANES = 32
_PIXELS_PER_JOB = 8192


class Predictor:
    """A forest whose tests have been turned into flat offsets for images of `shape`."""

    def __init__(
        self, trees: Trees, features: Features, shape: Sequence[int], outlines: np.ndarray | None = None
    ) -> None:
        if len(trees.roots) == 0:
            raise InputError("the forest has no trees: train it, or load weights")
        self.trees, self.features, self.shape = trees, features, tuple(shape)
        strides = strides_of(features, shape)
        if strides[0] * len(features.map_groups) >= 2**31:
            raise InputError(f"an image of shape {self.shape} is too large for the forest; crop or resample it")
        self.shared = shared_maps(features, shape, np.zeros(0) if outlines is None else outlines)
        self.nodes = _flatten(trees.branches, trees.maps, trees.shifts, trees.thresholds, strides)

    def __call__(self, images: np.ndarray, trees: Sequence[int] | None = None) -> np.ndarray:
        """(B, classes, ...) float32 probabilities of (B, C, ...) 8-bit images, by all trees or the listed ones."""
        if images.shape[2:] != self.shape:
            raise ValueError(f"expected images of shape {self.shape}, got {images.shape[2:]}")
        roots = self.trees.roots if trees is None else self.trees.roots[list(trees)]
        out = np.zeros((len(images), self.trees.votes.shape[1], *self.shape), np.float32)

        def predict_part(part: slice) -> None:
            stack = np.empty((len(self.features.map_groups), *self.shared.shape[1:]), np.uint8)
            stack[: len(self.shared)] = self.shared
            for channels, probabilities in zip(images[part], out[part], strict=True):
                self._predict(np.ascontiguousarray(channels), roots, stack, probabilities)

        thread_map(predict_part, chunks(len(images)))
        return out

    def _predict(self, channels: np.ndarray, roots: np.ndarray, stack: np.ndarray, out: np.ndarray) -> None:
        fill_box_means(self.features, channels, stack[len(self.shared) :])
        band = np.flatnonzero(self.features.band(channels))
        if len(band) < channels[0].size:
            out[:] = self.features.context(channels)
        addresses = addresses_of(self.features, self.shape, np.unravel_index(band, self.shape)).astype(np.int32)
        flat_stack, flat_out = stack.reshape(-1), out.reshape(len(out), -1)
        thread_map(
            lambda part: _walk(flat_stack, addresses[part], self.nodes, roots, self.trees.votes, band[part], flat_out),
            chunks(len(band), _PIXELS_PER_JOB if len(band) > 2 * _PIXELS_PER_JOB else None),
        )


@kernel
def _flatten(
    branches: np.ndarray, maps: np.ndarray, shifts: np.ndarray, thresholds: np.ndarray, strides: np.ndarray
) -> np.ndarray:
    """16 bytes a node: two offsets, the threshold and the first child. A leaf's test fails and leads to itself."""
    nodes = np.empty((len(branches), 4), np.int32)
    for node in range(len(branches)):
        for patch in range(2):
            offset = maps[node, patch] * strides[0]
            for axis in range(shifts.shape[2]):
                offset += shifts[node, patch, axis] * strides[1 + axis]
            nodes[node, patch] = offset
        nodes[node, 2] = thresholds[node] if branches[node] else 255
        nodes[node, 3] = node + branches[node]
    return nodes.reshape(-1)


@kernel
def _walk(
    stack: np.ndarray, addresses: np.ndarray, nodes: np.ndarray, roots: np.ndarray, votes: np.ndarray,
    pixels: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """Walk `_LANES` pixels down a tree together and without branches, so that their loads overlap."""
    totals = np.zeros((len(addresses), votes.shape[1]), np.int32)
    at = np.empty(_LANES, np.uint32)
    for root in roots:
        for start in range(0, len(addresses), _LANES):
            lanes, sums = addresses[start : start + _LANES], totals[start : start + _LANES]
            at[:] = root
            moving = 1
            while moving:
                moving = 0
                for lane in range(len(lanes)):
                    node = np.uint32(4 * at[lane])
                    a = stack[np.uint32(lanes[lane] + nodes[node])]
                    b = stack[np.uint32(lanes[lane] + nodes[node + 1])]
                    following = np.uint32(nodes[node + 3] + (np.int32(a) - np.int32(b) > nodes[node + 2]))
                    moving |= following ^ at[lane]
                    at[lane] = following
            for lane in range(len(lanes)):
                for label in range(votes.shape[1]):
                    sums[lane, label] += votes[at[lane], label]
    for index in range(len(pixels)):
        share = np.float32(1 / max(totals[index].sum(), 1))
        for label in range(votes.shape[1]):
            out[label, pixels[index]] = totals[index, label] * share
