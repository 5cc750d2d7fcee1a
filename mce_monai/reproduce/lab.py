"""Running many trainings and evaluations, each on one core and each only once."""

import json
import logging
import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from mce_monai.errors import InputError, one_line
from mce_monai.io.digests import digest
from mce_monai.io.files import write_json
from mce_monai.shipped import bundle_config, shipped_overlays
from mce_monai.version import __version__

Item = TypeVar("Item")
Result = TypeVar("Result")

_RECORD = "job.json"

logger = logging.getLogger(__name__)


class Done(NamedTuple):
    """A finished job."""

    folder: Path
    fingerprint: str
    cpu_s: float
    recipe: dict[str, Any]
    """Its overlays and plain keys, without data or paths."""

    @property
    def model(self) -> Path:
        return self.folder / "model.pt"


class Lab:
    """Runs jobs in `processes` processes. A job is repeated only if the version, its configs, keys or files differ.

    `run` waits for its job, so an experiment reads as a plain program; `each` lets several wait at once.
    """

    def __init__(self, folder: Path, processes: int) -> None:
        self.folder, self.lock = folder, threading.Lock()
        self.pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), _prepare_process)
        self.jobs: dict[str, Future[Done]] = {}

    def run(self, name: str, bundle: str, config: str, overlays: Sequence[str] = (), **keys: Any) -> Done:
        """Run a bundle's `config` into the subfolder `name`. Asking for one name again gives the same job."""
        paths = [bundle_config(bundle, f"{config}.json")]
        paths += [shipped_overlays() / f"{overlay}.json" for overlay in overlays]
        plain = {key: value for key, value in keys.items() if key != "cases" and not isinstance(value, Path)}
        return self.call(name, _run_config, (paths, keys), [paths, keys], {"overlays": list(overlays), **plain})

    def call(
        self, name: str, function: Callable[..., object], arguments: tuple, inputs: object, recipe: dict[str, Any]
    ) -> Done:
        """Run `function(folder, *arguments)`, unless it has finished before with the same `inputs`."""
        done = Done(self.folder / name, digest(__version__, inputs), 0.0, recipe)
        with suppress(OSError, ValueError, KeyError):
            record = json.loads((done.folder / _RECORD).read_bytes())
            if record["fingerprint"] == done.fingerprint:
                return done._replace(cpu_s=record["cpu_s"])
        with self.lock:
            if first := name not in self.jobs:
                self.jobs[name] = self.pool.submit(_run_job, done, function, arguments)
        done = self.jobs[name].result()
        if first:
            logger.info("%s: %.0f s", name, done.cpu_s)
        return done

    def each(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """`function` of every item, all at once. A failure is raised once the others have ended."""
        work = list(items)
        with ThreadPoolExecutor(max(len(work), 1)) as threads:
            try:
                return list(threads.map(function, work))
            except KeyboardInterrupt:
                self.close()
                raise

    def close(self) -> None:
        self.pool.shutdown(cancel_futures=True)


def _prepare_process() -> None:
    def end_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    os.environ["ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"] = "1"
    import torch

    import mce_monai.workflows.running  # noqa: F401  so that no job is charged for the imports

    torch.set_num_threads(1)


def _run_job(done: Done, function: Callable[..., object], arguments: tuple) -> Done:
    done.folder.mkdir(parents=True, exist_ok=True)
    (done.folder / _RECORD).unlink(missing_ok=True)
    started, log_file = time.process_time(), done.folder / "log.txt"
    with log_file.open("w", encoding="utf-8", buffering=1) as log, redirect_stderr(log), redirect_stdout(log):
        try:
            function(done.folder, *arguments)
        except Exception as error:
            logging.getLogger(__name__).exception("the job failed")
            raise InputError(f"{done.folder.name}: {one_line(error, with_path=True)}; see {log_file}") from None
    done = done._replace(cpu_s=round(time.process_time() - started, 1))
    write_json(done.folder / _RECORD, {"fingerprint": done.fingerprint, "cpu_s": done.cpu_s, **done.recipe})
    return done


def _run_config(folder: Path, paths: list[Path], keys: dict[str, Any]) -> None:
    from mce_monai.workflows.running import run_config

    run_config(paths, output_dir=folder, track=False, **keys)
