"""The one way to compile a kernel and the one way to run work on several threads.

Kernels that call each other must share a file: numba's cache does not notice a change in another one.
"""

import multiprocessing
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar, cast

import numba
from threadpoolctl import ThreadpoolController

Function = TypeVar("Function", bound=Callable[..., Any])
Item = TypeVar("Item")
Result = TypeVar("Result")

SMALL_INPUT_BYTES = 50_000_000
"""Up to this size, about 150 frames of 600 x 500, the next input is worked on while the last is written."""
_POOL_NAME = "mce_monai"


def kernel(function: Function) -> Function:
    """Compile `function` with numba to run without the GIL, and cache it on disk wherever numba may write.

    A kernel checks no index, and a division by zero gives infinity or NaN, as in NumPy, instead of raising.
    """
    try:
        return cast(Function, numba.njit(function, nogil=True, error_model="numpy", cache=True))
    except RuntimeError:  # no writable cache folder
        return cast(Function, numba.njit(function, nogil=True, error_model="numpy"))


def thread_count() -> int:
    """Return how many threads the caller may use.

    That is `NUMBA_NUM_THREADS` (by default every core), divided among the ranks of a distributed run on one host.
    Inside a worker process, or a thread of `thread_map`, it is 1.
    """
    in_worker = multiprocessing.parent_process() is not None or threading.current_thread().name.startswith(_POOL_NAME)
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return 1 if in_worker else max(numba.config.NUMBA_NUM_THREADS // ranks, 1)  # type: ignore[attr-defined]


def without_blas_threads() -> AbstractContextManager[object]:
    """Keep NumPy's and SciPy's own threads out. After each small product they spin, and take a core from ours."""
    return _thread_libraries().limit(limits=1, user_api="blas")


@cache
def _thread_libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # the controller knows only the libraries that are loaded

    return ThreadpoolController()


def thread_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Apply `function` to each item on up to `thread_count()` threads, and return the results in the items' order.

    The pool lives for one call, so a forked process never inherits it.
    """
    work = list(items)
    threads = min(thread_count(), len(work))
    if threads <= 1:
        return [function(item) for item in work]
    with ThreadPoolExecutor(threads, thread_name_prefix=_POOL_NAME) as pool:
        return list(pool.map(function, work))


def thread_stream(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Do what `thread_map` does, but take items and give results as it goes, so that only a few are in memory."""
    if (threads := thread_count()) == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads, thread_name_prefix=_POOL_NAME) as pool:
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def one_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], leaves_room: Callable[[Result], bool]
) -> Generator[Result, None, None]:
    """Give `function`'s result for each item in turn, and work on the next item while the caller uses this result.

    No two calls overlap, and each may use all threads. After a result for which `leaves_room` is false, the next item
    waits until it is asked for, so that two large results are never in memory together.
    """
    waiting, running = deque(items), None
    with ThreadPoolExecutor(1) as pool:
        while waiting or running:
            results = [running.result() if running else function(waiting.popleft())]
            goes_ahead = waiting and thread_count() > 1 and leaves_room(results[0])
            running = pool.submit(function, waiting.popleft()) if goes_ahead else None
            yield results.pop()  # a name of its own would keep the result alive


def chunks(count: int, size: int | None = None, *, most: int | None = None) -> list[slice]:
    """Return slices that cover `range(count)`, with at most `size` items each or, by default, one for each thread.

    With `most`, each thread gets as many slices of equal size as it takes to keep them that small.

    Example:
        >>> chunks(5, 3)
        [slice(0, 3, None), slice(3, 5, None)]
    """
    if size is None:
        threads = thread_count()
        size = max(1, -(-count // (threads * max(1, -(-count // (threads * (most or count or 1)))))))
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
