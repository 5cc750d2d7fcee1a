"""Growing one tree by information gain, with thresholds from histograms."""

from dataclasses import dataclass

import numpy as np

from mce_monai.compiled import kernel
from mce_monai.errors import InputError
from mce_monai.forest.features import TEST_KINDS, Features
from mce_monai.forest.trees import Trees

_BINS = 32
_FIRST, _FIRST_COUNT, _SECOND, _SECOND_COUNT = range(4)


@dataclass(frozen=True)
class Growth:
    """When to split a node, and how hard to search."""

    max_depth: int = 24
    min_samples: int = 20
    """A node with fewer samples is a leaf."""
    candidates: int = 100
    """Random tests tried at each node."""
    scored_samples: int = 1000
    """Candidates are scored on at most this many of a node's samples."""

    def __post_init__(self) -> None:
        if min(self.max_depth, self.min_samples, self.candidates, self.scored_samples) < 1:
            raise InputError("a tree's depth, samples and candidates must be at least 1")


def grow_tree(
    stacks: np.ndarray,
    addresses: np.ndarray,
    labels: np.ndarray,
    *,
    features: Features,
    strides: np.ndarray,
    classes: int,
    growth: Growth,
    seed: int,
    starts: np.ndarray | None = None,
) -> Trees:
    """One tree on the samples at `addresses` or, with `starts`, one on each run of them that begins there.

    `stacks` holds the shared maps and then every image's own maps, flattened. A sample's address is its place in a
    map plus the size of the own maps of all images before its own.
    """
    kinds = np.zeros((len(TEST_KINDS), 4), np.int64)
    for row, groups in zip(kinds, TEST_KINDS.values(), strict=True):
        row[:] = [n for g in groups for n in (np.argmax(features.map_groups == g), np.sum(features.map_groups == g))]
    odds = np.cumsum([features.tests[kind] if kind in features.kinds else 0.0 for kind in TEST_KINDS], dtype=float)
    bounds = np.append(0 if starts is None else starts, len(addresses)).astype(np.int64)
    nodes = _grow(
        stacks, addresses.astype(np.int64), labels.astype(np.uint8), bounds, classes, strides, features.shared_count,
        kinds, odds / odds[-1], np.array(features.reach), float(features.near_bias), features.thresholds,
        growth.max_depth, growth.min_samples, growth.candidates, growth.scored_samples, np.array([seed], np.uint64),
    )  # fmt: skip
    return Trees(np.arange(len(bounds) - 1, dtype=np.int32), *nodes)


@kernel
def _uniform(state: np.ndarray) -> float:
    """SplitMix64. The state is explicit so that a tree depends on its seed alone."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    z = state[0]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@kernel
def _draw_tests(
    state: np.ndarray, kinds: np.ndarray, odds: np.ndarray, reach: np.ndarray, scales: np.ndarray, shared_count: int,
    strides: np.ndarray, kind: np.ndarray, maps: np.ndarray, shifts: np.ndarray, offsets: np.ndarray,
) -> None:  # fmt: skip
    """Fill `kind`, `maps`, `shifts` and the flat `offsets` with random tests."""
    for test in range(len(kind)):
        draw, row = _uniform(state), 0
        for bound in odds:
            row += draw >= bound
        kind[test] = row
        for patch in range(2):
            count = kinds[row, _FIRST_COUNT + 2 * patch]
            index = kinds[row, _FIRST + 2 * patch] + int(_uniform(state) * count)
            scale = scales[int(_uniform(state) * len(scales))] if index >= shared_count else 0.0
            maps[test, patch], offset = index, index * strides[0]
            for axis in range(len(reach)):
                shift = int(np.floor((2 * _uniform(state) - 1) * (reach[axis] + 0.49) * scale + 0.5))
                shifts[test, patch, axis] = shift
                offset += shift * strides[1 + axis]
            offsets[patch, test] = offset


@kernel
def _response(stacks: np.ndarray, address: int, pixel: int, first: int, second: int, own_start: int) -> int:
    """A test's left-hand side. Shared maps are read at the bare `pixel`, own maps at the sample's `address`."""
    a = stacks[np.uint64(first + (address if first >= own_start else pixel))]
    b = stacks[np.uint64(second + address if second >= own_start else 0)]
    return int(np.int16(a) - np.int16(b))


@kernel
def _best_split(
    values: np.ndarray, labels: np.ndarray, classes: int, x_log_x: np.ndarray, histograms: np.ndarray
) -> tuple[int, int, float]:
    """The column of (samples, tests) `values` and its threshold with the most information gain, and the gain a
    sample.
    """
    count, tests = values.shape
    bins = _BINS if count >= 200 else _BINS // 2 if count >= 60 else _BINS // 4
    low, high = values[0].copy(), values[0].copy()
    totals = np.zeros(classes, np.int32)
    for sample in range(count):
        totals[labels[sample]] += 1
        for test in range(tests):
            low[test], high[test] = min(low[test], values[sample, test]), max(high[test], values[sample, test])
    scale = ((bins << 16) // (high - low + 1)).astype(np.int32)
    histograms[:, :bins] = 0
    for sample in range(count):
        histogram = histograms[labels[sample]]
        for test in range(tests):
            histogram[np.uint32(((values[sample, test] - low[test]) * scale[test]) >> 16), test] += 1

    parent = x_log_x[count]
    for total in totals:
        parent -= x_log_x[total]
    best, best_test, best_bin = parent - 1e-3, -1, 0
    left, entropy = np.empty(tests, np.uint32), np.empty(tests, np.float32)
    for last in range(bins - 1):
        left[:], entropy[:] = 0, 0
        for label in range(classes):
            if totals[label]:
                below, above = histograms[label, last], histograms[label, last + 1]
                for test in range(tests):
                    left[test] += below[test]
                    above[test] += below[test]
                    entropy[test] -= x_log_x[below[test]] + x_log_x[np.uint32(totals[label] - below[test])]
        for test in range(tests):
            children = entropy[test] + x_log_x[left[test]] + x_log_x[np.uint32(count - left[test])]
            if children < best:
                best, best_test, best_bin = children, test, last
    if best_test < 0:
        return -1, 0, 0.0
    return best_test, low[best_test] + (((best_bin + 1) << 16) - 1) // scale[best_test], (parent - best) / count


@kernel
def _grow(
    stacks: np.ndarray, addresses: np.ndarray, labels: np.ndarray, bounds: np.ndarray, classes: int,
    strides: np.ndarray, shared_count: int, kinds: np.ndarray, odds: np.ndarray, reach: np.ndarray, near_bias: float,
    learn_thresholds: bool, max_depth: int, min_samples: int, candidates: int, scored_samples: int, state: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:  # fmt: skip
    """Depth first, so that the pixels of a small subtree stay in the cache. Reorders `addresses` and `labels`."""
    # Shared maps are never displaced, and an own map by less than half its size, so the offset tells them apart.
    total, own_start = len(addresses), shared_count * strides[0] - strides[0] // 2
    capacity = 2 * total + 1  # pages that stay untouched cost nothing
    branches, thresholds = np.empty(capacity, np.int32), np.empty(capacity, np.int16)
    maps, shifts = np.empty((capacity, 2), np.int16), np.empty((capacity, 2, len(reach)), np.int8)
    votes, gains = np.empty((capacity, classes), np.uint8), np.zeros((1, len(kinds)), np.float32)

    test_kind, test_maps = np.empty(candidates, np.int64), np.empty((candidates, 2), np.int16)
    test_shifts, offsets = np.empty((candidates, 2, len(reach)), np.int8), np.empty((2, candidates), np.int64)
    values, scored_labels = np.empty((scored_samples, candidates), np.int16), np.empty(scored_samples, np.uint8)
    histograms = np.empty((classes, _BINS, candidates), np.uint32)
    x_log_x = (np.arange(scored_samples + 1) * np.log2(np.maximum(np.arange(scored_samples + 1), 1))).astype(np.float32)
    scales = ((np.arange(256) + 1) / 256) ** near_bias
    spare_addresses, spare_labels = np.empty_like(addresses), np.empty_like(labels)
    counts = np.empty(classes, np.int64)

    node_count = len(bounds) - 1
    pending = [(root, bounds[root], bounds[root + 1], 0) for root in range(node_count)]
    while pending:
        node, start, stop, depth = pending.pop()
        size = stop - start
        counts[:] = 0
        for sample in range(start, stop):
            counts[labels[sample]] += 1
        branches[node], thresholds[node], maps[node], shifts[node] = 0, 0, 0, 0
        for label in range(classes):
            votes[node, label] = int(255 * counts[label] / size + 0.5)
        if depth >= max_depth or size < min_samples or votes[node].max() == 255:
            continue

        _draw_tests(
            state, kinds, odds, reach, scales, shared_count, strides, test_kind, test_maps, test_shifts, offsets
        )
        scored = min(size, scored_samples)
        for row in range(scored):
            sample = start + row if scored == size else start + int((row + _uniform(state)) * size / scored)
            address, scored_labels[row] = addresses[sample], labels[sample]
            pixel = address % strides[0]
            for test in range(candidates):
                values[row, test] = _response(stacks, address, pixel, offsets[0, test], offsets[1, test], own_start)
        if not learn_thresholds:
            values[:scored] = values[:scored] > 0
        test, threshold, gain = _best_split(values[:scored], scored_labels, classes, x_log_x, histograms)
        if test < 0:
            continue

        # A stable partition keeps each image's samples together.
        middle, moved, first, second = start, 0, offsets[0, test], offsets[1, test]
        for sample in range(start, stop):
            address, label = addresses[sample], labels[sample]
            pixel = address % strides[0] if first < own_start else 0
            yes = _response(stacks, address, pixel, first, second, own_start) > threshold
            addresses[middle], labels[middle], spare_addresses[moved], spare_labels[moved] = (
                address,
                label,
                address,
                label,
            )
            middle, moved = middle + 1 - yes, moved + yes
        for sample in range(moved):
            addresses[middle + sample], labels[middle + sample] = spare_addresses[sample], spare_labels[sample]

        branches[node], thresholds[node] = node_count - node, threshold
        maps[node], shifts[node] = test_maps[test], test_shifts[test]
        gains[0, test_kind[test]] += gain * size / total
        pending.append((node_count + 1, middle, stop, depth + 1))
        pending.append((node_count, start, middle, depth + 1))
        node_count += 2
    n = node_count
    return branches[:n].copy(), maps[:n].copy(), shifts[:n].copy(), thresholds[:n].copy(), votes[:n].copy(), gains
