"""Several processes under `torchrun`. With one process, every function here does nothing special."""

import atexit
import gc
import os
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import TypeVar

from torch import cuda, distributed

from mce_monai.compiled import thread_map
from mce_monai.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_PATIENCE = timedelta(days=7)  # one rank's share of a cohort may take far longer than another's


def join(backend: str | None) -> None:
    """Join `torchrun`'s process group, unless this process has joined one."""
    launched = int(os.environ.get("WORLD_SIZE", 1)) > 1
    if launched and not distributed.is_initialized():
        if backend is None:
            raise InputError("under torchrun, add the overlay multi_process.json, or every process does all the work")
        distributed.init_process_group(backend, timeout=_PATIENCE)
        if cuda.is_available():
            cuda.set_device(int(os.environ["LOCAL_RANK"]) % cuda.device_count())
        atexit.register(_leave)


def _leave() -> None:
    # Gloo's threads need the GIL to free their last tensors, and abort the process if Python is already shutting down.
    # `DistributedDataParallel` can keep the group alive, so destroying it need not wait for them.
    time.sleep(1)
    gc.collect()
    distributed.destroy_process_group()


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def rank_count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def gathered(items: Sequence[Item]) -> list[Item]:
    """Every rank's `items`, rank after rank. It waits for all ranks."""
    if rank_count() == 1:
        return list(items)
    parts: list[Sequence[Item]] = [()] * rank_count()
    distributed.all_gather_object(parts, items)
    return [item for part in parts for item in part]


def rank_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`thread_map` with the items dealt out to the ranks. Each gets all results, in order."""
    own = range(rank(), len(items), rank_count())
    results = dict(gathered(list(zip(own, thread_map(function, (items[index] for index in own)), strict=True))))
    return [results[index] for index in range(len(items))]


def on_first_rank(action: Callable[[], object]) -> None:
    """Let rank 0 do something, such as writing a file, while the others wait."""
    if rank() == 0:
        action()
    gathered([])
