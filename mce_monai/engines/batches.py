"""Training batches that are the same whichever worker process makes them."""

from typing import Any

import numpy as np
from monai.transforms import Randomizable
from torch.utils.data import Dataset


class SeededBatches(Dataset):
    """Gives lists of random items of a data set, for a `DataLoader` whose `batch_size` is None.

    MONAI seeds each worker, so its batches depend on how many workers there are. Here each batch has its own seed.

    Args:
        dataset: has a length. It, or its `transform`, may be `Randomizable`.
        size, count: how many items a batch has, and how many batches there are.
        seed: decides them all.
    """

    def __init__(self, dataset: Any, size: int, count: int, seed: int = 0) -> None:
        self.dataset, self.size, self.count, self.seed = dataset, size, count, seed

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> list[Any]:
        random = np.random.default_rng([self.seed, index])
        for part in (self.dataset, getattr(self.dataset, "transform", None)):
            if isinstance(part, Randomizable):
                part.set_random_state(int(random.integers(2**31)))
        return [self.dataset[number] for number in random.integers(len(self.dataset), size=self.size).tolist()]
