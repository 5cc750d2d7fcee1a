"""Random windows of volumes' slices, on which a network is trained as the first stage."""

from collections.abc import Callable, Generator, Sequence

import numpy as np

from mce_monai.imaging.intensity import to_bytes

_VOLUMES_PER_BATCH, _WINDOWS_PER_VOLUME, _SIDE = 8, 2, 96
_NEAR_SHARE = 0.8

Example = Callable[[int], tuple[np.ndarray, np.ndarray]]
"""Gives the (C, X, Y, Z) 8-bit channels and the (X, Y, Z) label map of the volume with that number."""


def with_neighbours(channels: np.ndarray, slices: Sequence[int] | np.ndarray) -> np.ndarray:
    """Stack each of N `slices` of a (C, X, Y, Z) volume with the one before and after it, as (N, 3 C, X, Y).

    Beyond the volume's ends the neighbour is zero.
    """
    around = np.add.outer(slices, [-1, 0, 1])
    stack = channels[..., np.clip(around, 0, channels.shape[-1] - 1)] * ((around >= 0) & (around < channels.shape[-1]))
    return stack.transpose(3, 4, 0, 1, 2).reshape(len(around), -1, *channels.shape[1:3])


def window_batches(
    example: Example, count: int, random: np.random.Generator
) -> Generator[tuple[np.ndarray, np.ndarray], None, None]:
    """Give, without end, (16, 3 C, 96, 96) stacks and their (16, 96, 96) labels from the first `count` volumes."""
    while True:
        volumes = [example(number) for number in random.integers(count, size=_VOLUMES_PER_BATCH).tolist()]
        windows = [_window(*volume, random) for _ in range(_WINDOWS_PER_VOLUME) for volume in volumes]
        yield np.stack([stack for stack, _ in windows]), np.stack([label for _, label in windows])


def _window(channels: np.ndarray, label: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A window that mostly lies near the first class, turned or mirrored, and with other grey levels."""
    centre, found = random.integers(label.shape), np.nonzero(label.any(axis=2, where=label == 1))
    if random.random() < _NEAR_SHARE and len(found[0]):
        centre[:2] = np.mean(found, axis=1) + random.uniform(-0.3, 0.3, 2) * _SIDE
    low = np.clip(centre[:2] - _SIDE // 2, 0, np.maximum(np.array(label.shape[:2]) - _SIDE, 0))
    near = tuple(slice(start, start + _SIDE) for start in low)
    levels = to_bytes(255 * random.uniform(0.7, 1.3) * np.linspace(0, 1, 256) ** np.exp(random.uniform(-0.3, 0.3)))
    both = np.concatenate([levels[with_neighbours(channels[:, *near], centre[2:])[0]], label[None, *near, centre[2]]])
    both = np.pad(both, [(0, 0), *((0, _SIDE - size) for size in both.shape[1:])])
    both = np.rot90(both[:, :: random.choice([1, -1])], int(random.integers(4)), (1, 2))
    return both[:-1], both[-1]
