"""Training a `SliceNetwork` on random windows of volumes."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from monai.handlers import LrScheduleHandler
from tqdm import tqdm

from mce_monai.engines.box import BoxTrainer
from mce_monai.imaging.intensity import to_bytes
from mce_monai.networks.slices import SliceNetwork, with_neighbours
from mce_monai.ranks import rank

_VOLUMES, _WINDOWS, _SIDE = 8, 2, 96
_NEAR_SHARE = 0.8
_LEARNING_RATE = 0.006

Example = Callable[[int], tuple[np.ndarray, np.ndarray]]
"""A volume's (C, X, Y, Z) channels and (X, Y, Z) label map."""


def train_slice_network(network: SliceNetwork, example: Example, count: int, *, steps: int, seed: int) -> None:
    """Train on the volumes numbered below `count`, on the GPU if there is one."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    optimizer = torch.optim.AdamW(network.to(device).parameters(), _LEARNING_RATE, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, steps + 20, pct_start=0.1)
    batches = _batches(example, count, np.random.default_rng([seed, rank()]))
    batches = iter(tqdm(batches, "network", steps, leave=False, disable=True if rank() else None))
    handlers = [LrScheduleHandler(schedule, print_lr=False, epoch_level=False)]  # type: ignore[arg-type]
    BoxTrainer(device, 1, batches, network, optimizer, train_handlers=handlers, epoch_length=steps).run()


def _batches(example: Example, count: int, random: np.random.Generator) -> Iterator[dict[str, Any]]:
    while True:
        volumes = [example(volume) for volume in random.integers(count, size=_VOLUMES).tolist()]
        stacks, labels = zip(*(_window(*volume, random) for _ in range(_WINDOWS) for volume in volumes), strict=True)
        yield {"image": torch.from_numpy(np.stack(stacks)), "label": {"label": torch.from_numpy(np.stack(labels))}}


def _window(channels: np.ndarray, label: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Mostly near the first class, turned or mirrored, with other grey levels."""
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
