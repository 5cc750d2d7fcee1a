"""What the speed benchmarks share: clocks, peers and inputs."""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pydicom.examples
import torch
from monai.bundle import ConfigParser
from monai.networks.nets import DynUNet
from monai.transforms import Compose
from PIL import Image

from mce_monai.datasets.simulated_clips import as_jpeg, write_cine
from mce_monai.imaging.warp import view_matrix, warp
from mce_monai.io.reader import read_clip
from mce_monai.shipped import bundle_config
from mce_monai.workflows.running import invocation_of

# A child's ru_maxrss starts from its parent's, so the peak is read from Linux's own record instead.
_WITH_STATUS = "code = main(); print(open('/proc/self/status').read()); raise SystemExit(code)"
COMMAND = [sys.executable, "-c", f"from mce_monai.app.cli import main; {_WITH_STATUS}"]


def seconds(job: Callable[[], object], repeats: int = 5) -> float:
    """The median of `repeats` runs after one to warm up; with 0, that one run."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:] or times))


def command(*arguments: object, expect: int = 0, **options: Any) -> tuple[float, float]:
    """The seconds and peak gigabytes of an `mce-monai` command in a process of its own."""
    start = time.perf_counter()
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, check=False, **options)
    if done.returncode != expect or "VmHWM" not in done.stdout:
        raise RuntimeError(done.stderr)
    return time.perf_counter() - start, gigabytes_in(done.stdout, "VmHWM")


def gigabytes_in(status: str, field: str) -> float:
    """A field of Linux's record of a process, which has none once the process has ended."""
    return int(status.split(f"{field}:")[1].split()[0]) * 1024 / 1e9 if field in status else 0.0


def forward_seconds(network: torch.nn.Module, dims: int, side: int, *, bfloat16: bool = False) -> float:
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
        return seconds(lambda: network.eval()(torch.zeros(1, 1, *[side] * dims)), 31 if dims == 2 else 3)


def dynunet_seconds(dims: int) -> float:
    """A forward pass of a network of nnU-Net's size."""
    filters, side = ([32, 64, 128, 256, 512, 512, 512], 256) if dims == 2 else ([32, 64, 128, 256, 320], 128)
    levels = len(filters)
    network = DynUNet(dims, 1, 3, [3] * levels, [1] + [2] * (levels - 1), [2] * (levels - 1), filters)
    return forward_seconds(network, dims, side)


def parts_of(bundle: str, **keys: Any) -> ConfigParser:
    """The items of a bundle's inference, as attributes."""
    return invocation_of(bundle_config(bundle, "inference.json"), keys).parser()


def after_loading(bundle: str, **keys: Any) -> tuple[Callable[[Any], dict[str, Any]], Any]:
    """The bundle's inference from a loaded image on, with its measures and its mask as `pred`, and its model."""
    parts = parts_of(bundle, **keys)
    evaluator = parts.evaluator
    evaluator.dataset.transform = Compose(parts.preprocessing.flatten().transforms[1:])
    return lambda image: evaluator.process([{"image": image}])[0], parts.network_def


def real_cine(size: tuple[int, int] = (600, 500)) -> np.ndarray:
    """pydicom's 30 apical frames, enlarged."""
    return warp(read_clip(pydicom.examples.get_path("ybr_color")).frames, view_matrix((20, 0, 300, 240), size), size)


def save_cine(path: Path, frames: np.ndarray, repeats: int = 1) -> Path:
    """As colour JPEG DICOM at 30 frames a second, with the frames played `repeats` times."""
    jpegs, shape = [as_jpeg(Image.fromarray(frame).convert("RGB")) for frame in frames] * repeats, frames.shape[1:]
    write_cine(path, jpegs, shape, np.full(2, 245 / shape[0]), np.arange(max(len(jpegs), 2)) / 30, colour=True)
    return path
