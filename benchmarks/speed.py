"""Speed and memory, as ratios to peers in the same run. Run it on an idle machine: `make bench`."""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import starmap
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numba
import numpy as np
import pydicom
import torch
from motion import Heart, seconds_a_frame
from skimage.graph import MCP_Geometric
from skimage.restoration import denoise_nl_means
from sklearn.ensemble import RandomForestClassifier
from timing import (
    COMMAND,
    after_loading,
    command,
    dynunet_seconds,
    forward_seconds,
    gigabytes_in,
    real_cine,
    save_cine,
    seconds,
)

from mce_monai import Pipeline
from mce_monai.clinical.function.beats import Beat
from mce_monai.compiled import thread_count
from mce_monai.datasets.simulated_clips import write_simulated_clips
from mce_monai.datasets.simulated_volumes import write_simulated_volumes
from mce_monai.forest.grower import Growth
from mce_monai.forest.training import TrainingSet
from mce_monai.io.clip import Clip
from mce_monai.networks.layers import has_fast_bfloat16
from mce_monai.networks.unets import light_unet
from mce_monai.tensors import as_array, tensor_from_clip, with_meta
from mce_monai.transforms import CropToBox, DetectBox, EqualizeHistogram, LandmarksToLabel, LoadVolume
from mce_monai.volume.denoise import non_local_means
from mce_monai.volume.geodesic import geodesic_distance

_ROUNDS = 10


def report(what: str, ours: float, peer_name: str, peer: float) -> None:
    print(f"| {what} | {1000 * ours:,.1f} ms | {peer_name} | {1000 * peer:,.1f} ms | {peer / ours:.2f}x |", flush=True)


def other_peers(dims: int, peer: float) -> None:
    """Print the other peers' forward passes against `peer`, that of the light U-Net in float32."""
    light, side, name = light_unet(dims, 3), 256 if dims == 2 else 160, f"light {dims}D U-Net"
    if has_fast_bfloat16("cpu"):  # on other processors one such pass takes minutes
        report(f"The {name} in bfloat16", forward_seconds(light, dims, side, bfloat16=True), name, peer)
    report(f"{dims}D `DynUNet` of nnU-Net's size", dynunet_seconds(dims), name, peer)


def frames_2d(folder: Path) -> None:
    segment, models = after_loading("myocardium_2d")
    cine, model = real_cine(), models["bmode"]

    def masks(frames: np.ndarray) -> dict[str, Any]:
        return segment(tensor_from_clip(Clip(frames, (0.48, 0.48), times_s=np.arange(len(frames)) / 50)))

    def per_frame(count: int, repeats: int) -> float:
        frames = np.tile(cine, (10, 1, 1))[:count]
        return seconds(lambda: masks(frames.copy()), repeats) / count

    # Such short jobs can take twice as long for seconds on end, so they take turns, and each keeps its best round.
    light, repeats = light_unet(2, 3), {300: 1, 30: 5, 1: 15}
    rounds = [[forward_seconds(light, 2, 256), *starmap(per_frame, repeats.items())] for _ in range(_ROUNDS)]
    peer, *ours = np.min(rounds, axis=0)
    other_peers(2, peer)
    for count, own in zip(repeats, ours, strict=True):
        report(f"600 x 500, array to masks and measures, a frame of {count}", own, "light 2D U-Net", peer)
    unshared("900 frames, array to masks", partial(masks, np.tile(cine, (30, 1, 1))))
    case = masks(cine.copy())
    box, maps = DetectBox(model.box_network, second_pass=True)(case["image"])
    crop = torch.cat([EqualizeHistogram()(CropToBox()(case["image"], box)), CropToBox()(maps, box)])
    command_line(folder, cine, peer)
    grow_against_scikit_learn(model.forest.features, as_array(model.forest.outlines), case | {"crop": crop})


def unshared(what: str, job: Callable[[], object]) -> None:
    """Print the share of a job's one-thread time that lies outside every thread pool, and the gain from all threads.

    Inside a pool, threads may still wait for Python's lock or for memory. That shows only in the gain.
    """
    in_pools = []

    class TimedPool(ThreadPoolExecutor):
        def __enter__(self) -> Any:
            in_pools.append(-time.perf_counter())
            return super().__enter__()

        def __exit__(self, *error: Any) -> None:
            super().__exit__(*error)
            in_pools[-1] += time.perf_counter()

    with patch.object(numba.config, "NUMBA_NUM_THREADS", 1):
        alone = seconds(job, 3)
    together = seconds(job, 3)
    with patch("mce_monai.compiled.ThreadPoolExecutor", TimedPool):
        outside = seconds(job, 0) - sum(in_pools)
    report(f"{what}; {outside / alone:.1%} is outside the thread pools", together, "on one thread", alone)


def command_line(folder: Path, cine: np.ndarray, peer: float) -> None:
    def segment(count: int, repeats: int) -> float:
        path = save_cine(folder / f"{count}.dcm", cine[:count], max(count // 30, 1))
        return seconds(lambda: command("segment", path, "-o", folder / "out", "--redo"), repeats)

    lone, importing = (
        segment(1, 3),
        seconds(lambda: subprocess.run([sys.executable, "-c", "import monai"], check=True), 3),
    )
    report("One frame by command", lone, "importing MONAI", importing)
    report(
        "Each further frame of 1,500 by command, with every output",
        (segment(1500, 3) - lone) / 1499,
        "light 2D U-Net",
        peer,
    )


def grow_against_scikit_learn(features: Any, outlines: np.ndarray, case: dict[str, Any]) -> None:
    """Both grow one full-depth tree, on one thread, on the same pixels of the cine's crops with its fitted labels."""
    crops = np.moveaxis(as_array(case["crop"]), -1, 0)
    labels = np.moveaxis(as_array(LandmarksToLabel()(case["landmarks"], case["crop"]))[0], -1, 0)
    data = TrainingSet(features, 3, crops.shape[2:], len(crops), outlines)
    for slot, (crop, label) in enumerate(zip(crops, labels, strict=True)):
        data.put(slot, crop, label, np.ones(label.shape, bool))
    ours = seconds(lambda: data.grow(Growth(max_depth=64, min_samples=2, candidates=100), (0,)), 1)
    random, (reach, _), (width, height) = np.random.default_rng(0), features.reach, crops.shape[2:]
    patches = zip(
        random.integers(data.own_maps.shape[1], size=24), *random.integers(2 * reach + 1, size=(2, 24)), strict=True
    )
    table = np.stack([data.own_maps[:, m, x : x + width, y : y + height].ravel() for m, x, y in patches], axis=1)
    peer = seconds(lambda: RandomForestClassifier(3, random_state=0).fit(table, labels.ravel()), 0) / 3
    report(f"A tree on {labels.size:,} samples, 100 candidates", ours, "scikit-learn, 24 features", peer)


def volumes(folder: Path) -> None:
    write_simulated_volumes(folder, seed=3000, frames=2)
    path = folder / "simulated3000" / "simulated3000_ED.nii.gz"
    peer = forward_seconds(light_unet(3, 3), 3, 160)
    other_peers(3, peer)
    (segment, _), image = after_loading("ventricle_3d"), LoadVolume()(path)
    report(
        "160^3 volume, array to mask",
        seconds(lambda: segment(with_meta(as_array(image), image))),
        "light 3D U-Net",
        peer,
    )
    elapsed, gigabytes = command("segment3d", path, "-o", folder / "out")
    report(f"The same by command, with every output; {gigabytes:.2f} GB", elapsed, "light 3D U-Net", peer)

    volume = as_array(image)[0].astype(np.float32, order="C") / 255
    peer = seconds(lambda: denoise_nl_means(volume, patch_size=3, patch_distance=3, h=0.1), 0)
    report("Non-local means, 160^3", seconds(lambda: non_local_means(volume, strength=0.1), 3), "scikit-image", peer)
    seeds = np.zeros(volume.shape, bool)
    seeds[80, 80, 80] = True
    costs = np.hypot(1, 100 * np.linalg.norm(np.gradient(volume), axis=0))
    peer = seconds(lambda: MCP_Geometric(costs).find_costs([(80, 80, 80)]), 0)
    report("Geodesic map, 160^3", seconds(lambda: geodesic_distance(volume, seeds), 3), "scikit-image", peer)


def perfusion(folder: Path) -> None:
    (path,) = write_simulated_clips(
        folder, seed=3000, size=(800, 600), frame_rate=30, refill_s=13.87, tint="afmhot", effects=[]
    )
    count = int(pydicom.dcmread(path, stop_before_pixels=True).NumberOfFrames)
    arguments = ("perfusion", path, "-o", folder / "out", "--view", "A4C", "--dynamic-range-db", 50)
    _, gigabytes = command(*arguments)
    elapsed = seconds(lambda: command(*arguments, "--redo"), 3)
    start_up = seconds(lambda: command(*arguments[:1], folder / "missing.dcm", *arguments[2:], expect=1), 3)
    job = f"Perfusion of a {count}-frame 800 x 600 colour DICOM by command, beyond start-up; {gigabytes:.2f} GB"
    report(job, elapsed - start_up, "playing it", count / 30)


def tracking(folder: Path) -> None:
    """All of a beat's wall motion, against plain flow one way in the same crop; both on one thread."""
    result = Pipeline("segment", spacing_mm=0.48, frame_rate=30)(frames := np.tile(real_cine(), (2, 1, 1)))
    beat = Beat(result.tables["beats"]["ed_frame"][0], result.tables["beats"]["es_frame"][0])
    heart = Heart(frames, np.array([0.48, 0.48]), np.arange(len(frames)) / 30, result.landmarks, [beat], {})
    ours, peer = seconds_a_frame(heart)
    report("Tracking a 600 x 500 clip, a frame, in processor time", ours, "OpenCV's Farnebäck flow", peer)


def long_clip(folder: Path) -> None:
    """Pages of the clip's temporary file count as resident, although the system may take them back at any time."""
    path, own, start = save_cine(folder / "long.dcm", real_cine((800, 600)), 150), [], time.perf_counter()
    with subprocess.Popen(
        [*COMMAND, "segment", path, "-o", folder / "out"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as run:
        while run.poll() is None:
            own.append(gigabytes_in(Path(f"/proc/{run.pid}/status").read_text(), "RssAnon"))
            time.sleep(0.02)
        elapsed, resident = time.perf_counter() - start, gigabytes_in(run.communicate()[0], "VmHWM")
    report(
        f"4,500 such frames by `segment`; {max(own):.2f} GB, or {resident:.2f} GB with its temporary file",
        elapsed,
        "playing it",
        150,
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (frames_2d, tracking, volumes, perfusion, long_clip)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    print(
        f"{thread_count()} threads\n\n| job | time | peer | its time | peer / ours |\n| --- | --- | --- | --- | --- |"
    )
    for name in parser.parse_args().only:
        with TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
