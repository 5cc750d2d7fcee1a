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
    """Applies a forest to images of one shape, for which it turns the tests into flat offsets once.

    Args:
        trees: the trained forest.
        features: the recipe that it was trained with.
        shape: the images' spatial shape, which need not be that of the training images.
        outlines: the outlines of the shape maps; see `shared_maps`.

    Raises:
        InputError: if there are no trees, or the stack is too large for 32-bit offsets.
    """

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

    def __call__(self, images: np.ndarray, trees: Sequence[int] | None = None, step: int = 1) -> np.ndarray:
        """Return the (B, classes, ...) float32 class probabilities of (B, C, ...) 8-bit images.

        `trees` lists the indices of the trees that vote; by default all do. Pixels outside `Features.band` keep the
        context's probabilities. Only every `step`th pixel along each axis is classified and returned.
        """
        if images.shape[2:] != self.shape:
            raise ValueError(f"expected images of shape {self.shape}, got {images.shape[2:]}")
        roots = self.trees.roots if trees is None else self.trees.roots[list(trees)]
        thinned = images[:, :, *[slice(None, None, step)] * len(self.shape)]
        out = np.zeros((len(images), self.trees.votes.shape[1], *thinned.shape[2:]), np.float32)
        addresses = addresses_of(self.features, self.shape, np.ix_(*(range(0, side, step) for side in self.shape)))
        addresses = addresses.astype(np.int32).reshape(-1)

        def predict_part(part: slice) -> None:
            stack = np.empty((len(self.features.map_groups), *self.shared.shape[1:]), np.uint8)
            stack[: len(self.shared)] = self.shared
            for channels, own, probabilities in zip(images[part], thinned[part], out[part], strict=True):
                fill_box_means(self.features, channels, stack[len(self.shared) :])
                self._predict(np.ascontiguousarray(own), roots, stack, addresses, probabilities)

        thread_map(predict_part, chunks(len(images)))
        return out

    def _predict(
        self, channels: np.ndarray, roots: np.ndarray, stack: np.ndarray, addresses: np.ndarray, out: np.ndarray
    ) -> None:
        band = np.flatnonzero(self.features.band(channels))
        if len(band) < channels[0].size:
            out[:] = self.features.context(channels)
        addresses, flat_stack, flat_out = addresses[band], stack.reshape(-1), out.reshape(len(out), -1)
        thread_map(
            lambda part: _walk(flat_stack, addresses[part], self.nodes, roots, self.trees.votes, band[part], flat_out),
            chunks(len(band), _PIXELS_PER_JOB if len(band) > 2 * _PIXELS_PER_JOB else None),
        )


@kernel
def _flatten(
    branches: np.ndarray, maps: np.ndarray, shifts: np.ndarray, thresholds: np.ndarray, strides: np.ndarray
) -> np.ndarray:
    """Pack the trees into 16 bytes a node for `_walk`.

    Args:
        branches: the (nodes,) distance to each node's first child, which is 0 in a leaf.
        maps: the (nodes, 2) maps of the two patches.
        shifts: their (nodes, 2, ndim) displacements, in pixels.
        thresholds: the (nodes,) thresholds.
        strides: the steps through the flat stack, from `strides_of`.

    Returns:
        A flat int32 array that holds each node's two offsets, threshold and first child. A leaf's test always fails and
        leads to the leaf itself.
    """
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
    stack: np.ndarray,
    addresses: np.ndarray,
    nodes: np.ndarray,
    roots: np.ndarray,
    votes: np.ndarray,
    pixels: np.ndarray,
    out: np.ndarray,
) -> None:
    """Walk pixels down every tree and write their class probabilities.

    `_LANES` pixels go down a tree together and without branching, so that their memory loads overlap.

    Args:
        stack: one image's flattened 8-bit stack.
        addresses: the (N,) places of the pixels in a padded map.
        nodes: the packed nodes, from `_flatten`.
        roots: the first node of each tree that votes.
        votes: the (nodes, classes) class shares, times 255.
        pixels: the (N,) places of the same pixels in the flattened, unpadded image.
        out: (classes, all pixels) probabilities, of which the columns `pixels` are written.
    """
    totals = np.zeros((len(addresses), votes.shape[1]), np.int32)
    current = np.empty(_LANES, np.uint32)
    for root in roots:
        for start in range(0, len(addresses), _LANES):
            lanes, sums = addresses[start : start + _LANES], totals[start : start + _LANES]
            current[:] = root
            moving = 1
            while moving:
                moving = 0
                for lane in range(len(lanes)):
                    node = np.uint32(4 * current[lane])
                    first = stack[np.uint32(lanes[lane] + nodes[node])]
                    second = stack[np.uint32(lanes[lane] + nodes[node + 1])]
                    following = np.uint32(nodes[node + 3] + (np.int32(first) - np.int32(second) > nodes[node + 2]))
                    moving |= following ^ current[lane]
                    current[lane] = following
            for lane in range(len(lanes)):
                for label in range(votes.shape[1]):
                    sums[lane, label] += votes[current[lane], label]
    for index in range(len(pixels)):
        share = np.float32(1 / max(totals[index].sum(), 1))
        for label in range(votes.shape[1]):
            out[label, pixels[index]] = totals[index, label] * share
