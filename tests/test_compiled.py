import importlib
import os
import pkgutil
import subprocess
import sys
import threading
import weakref

import numba
import numpy as np
import pytest

import mce_monai
from mce_monai.compiled import chunks, kernel, one_ahead, thread_count, thread_map, thread_stream


def test_results_keep_their_order_and_no_thread_outlives_the_call(threads):
    threads(3)
    before = threading.active_count()
    assert thread_map(lambda x: x * x, range(50)) == [x * x for x in range(50)]
    assert threading.active_count() == before


def test_work_inside_a_worker_starts_no_more_threads(threads):
    threads(3)
    assert thread_count() == 3
    assert thread_map(lambda _: thread_count(), range(4)) == [1] * 4


@pytest.mark.parametrize(("count", "size"), [(0, None), (1, None), (7, 3), (9, 3), (5, None)])
def test_chunks_cover_everything_once(count, size):
    assert [index for part in chunks(count, size) for index in range(count)[part]] == list(range(count))


def test_a_kernel_compiles_where_nothing_can_be_cached(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])

    def total(values):
        return values.sum()

    with pytest.raises(RuntimeError):
        numba.njit(total, cache=True)
    assert kernel(total)(np.arange(4)) == 6


def test_kernels_are_cached_between_runs(tmp_path):
    script = (
        "import numpy as np; from mce_monai.imaging import intensity as i;"
        "i.equalize(np.ones((1, 4, 4), np.uint8)); print(sum(i._equalize.stats.cache_hits.values()))"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    hits = [
        subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).strip() for _ in range(2)
    ]
    assert hits == ["0", "1"]


def test_kernels_call_only_kernels_of_their_own_file():
    modules = [importlib.import_module(info.name) for info in pkgutil.walk_packages(mce_monai.__path__, "mce_monai.")]
    kernels = [value for module in modules for value in vars(module).values() if numba.extending.is_jitted(value)]
    assert len(kernels) > 15
    for function in (found.py_func for found in kernels):
        callees = filter(numba.extending.is_jitted, map(function.__globals__.get, function.__code__.co_names))
        assert {callee.__module__ for callee in callees} <= {function.__module__}


@pytest.mark.parametrize("count", [1, 3])
def test_a_stream_keeps_its_order_and_reads_only_a_little_ahead(threads, count):
    threads(count)
    items = iter(range(100))
    stream = thread_stream(lambda item: -item, items)
    assert [next(stream) for _ in range(5)] == [0, -1, -2, -3, -4] and next(items) <= 5 + 2 * count


def test_the_next_item_is_worked_on_only_after_a_result_that_leaves_room(threads):
    threads(2)
    begun = [threading.Event() for _ in range(4)]

    def work(item):
        begun[item].set()
        return item

    stream = one_ahead(work, range(4), leaves_room=lambda result: result != 1)
    assert next(stream) == 0 and begun[1].wait(30)
    assert next(stream) == 1 and not begun[2].wait(0.1)
    assert list(stream) == [2, 3]


def test_working_ahead_keeps_no_result_and_raises_in_turn(threads):
    threads(2)
    stream = one_ahead(lambda size: np.ones(size), [5, 1, -1], leaves_room=lambda result: len(result) == 1)
    first = weakref.ref(next(stream))
    assert first() is None
    assert len(next(stream)) == 1
    with pytest.raises(ValueError, match="negative"):
        next(stream)


def test_chunks_of_a_limited_size_share_the_work_evenly(threads):
    threads(2)
    assert [part.stop - part.start for part in chunks(70, most=32)] == [18, 18, 18, 16]
    assert chunks(0, most=32) == []
