"""Speed and memory, as ratios to peers in the same run. Run it on an idle machine: `make bench`."""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pydicom.examples
import torch
from monai.bundle import ConfigWorkflow
from monai.networks.nets import DynUNet
from monai.transforms import Compose
from skimage.graph import MCP_Geometric
from skimage.restoration import denoise_nl_means
from sklearn.ensemble import RandomForestClassifier

from mce_monai.cli import bundle_config
from mce_monai.compiled import thread_count
from mce_monai.data.clip import Clip
from mce_monai.data.reader import read_clip
from mce_monai.data.simulated_clips import write_simulated_clips
from mce_monai.data.simulated_volumes import write_simulated_volumes
from mce_monai.data.tensors import as_array, tensor_from_clip, with_meta
from mce_monai.forest.grower import Growth
from mce_monai.forest.training import TrainingSet
from mce_monai.imaging.warp import view_matrix, warp
from mce_monai.transforms import FitShape, LandmarksToLabel, LoadVolume
from mce_monai.volume.denoise import non_local_means
from mce_monai.volume.geodesic import geodesic_distance


def seconds(job: Callable[[], object], repeats: int = 5) -> float:
    """The median of `repeats` runs after one to warm up; with 0, that one run."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:] or times))


def report(what: str, ours: float, peer_name: str, peer: float) -> None:
    print(f"| {what} | {1000 * ours:,.1f} ms | {peer_name} | {1000 * peer:,.0f} ms | {peer / ours:.1f}x |", flush=True)


def dynunet_seconds(dims: int, filters: list[int], side: int) -> float:
    """A forward pass of a network of nnU-Net's size, in float32."""
    levels = len(filters)
    network = DynUNet(dims, 1, 3, [3] * levels, [1] + [2] * (levels - 1), [2] * (levels - 1), filters).eval()
    with torch.inference_mode():
        return seconds(lambda: network(torch.zeros(1, 1, *[side] * dims)), 9 if dims == 2 else 1)


def pipeline(bundle: str) -> tuple[Callable[[Any], dict[str, Any]], Any]:
    """The bundle's inference from a loaded image on, with its measures, and its model."""
    workflow = ConfigWorkflow(
        str(bundle_config(bundle, "inference.json")), workflow_type="infer", input=Path("x"), output_dir=Path()
    )
    workflow.initialize()
    after_loading = Compose(workflow.preprocessing.transforms[1:])
    return lambda image: workflow.evaluator.process(after_loading({"image": image})), workflow.network_def


def command(*arguments: object) -> tuple[float, float]:
    """The seconds and peak gigabytes of an `mce-monai` command in a process of its own."""
    # A child's ru_maxrss starts from its parent's, so the peak is read from Linux's own record instead.
    script = "from mce_monai.cli import main; assert not main(); print(open('/proc/self/status').read())"
    start = time.perf_counter()
    status = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True, check=True
    ).stdout
    return time.perf_counter() - start, int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def frames_2d(folder: Path) -> None:
    peer = dynunet_seconds(2, [32, 64, 128, 256, 512, 512, 512], 256)
    segment, model = pipeline("myocardium_2d")
    cine = warp(
        read_clip(pydicom.examples.get_path("ybr_color")).frames, view_matrix((20, 0, 300, 240), (600, 500)), (600, 500)
    )

    def masks(frames: np.ndarray) -> dict[str, Any]:
        case = segment(tensor_from_clip(Clip(frames.copy(), (0.48, 0.48), times_s=np.arange(len(frames)) / 50)))
        return case | {"mask": LandmarksToLabel()(case["landmarks"], case["image"])}

    for count, repeats in ((30, 5), (300, 1), (1, 15)):
        frames = np.tile(cine, (10, 1, 1))[:count]
        report(
            f"600 x 500, {count} frames, array to masks, a frame",
            seconds(lambda f=frames: masks(f), repeats) / count,
            "2D DynUNet",
            peer,
        )
    fit, probabilities = FitShape(model.shape_prior), masks(cine[:1])["pred"]
    report("One shape fit", seconds(lambda: fit(probabilities), 30), "2D DynUNet", peer)
    grow_against_scikit_learn(model.forest.features, as_array(model.forest.outlines), masks(cine))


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
    peer, (segment, _), image = (
        dynunet_seconds(3, [32, 64, 128, 256, 320], 128),
        pipeline("ventricle_3d"),
        LoadVolume()(path),
    )
    report(
        "160^3 volume, array to mask", seconds(lambda: segment(with_meta(as_array(image), image))), "3D DynUNet", peer
    )
    elapsed, gigabytes = command("segment3d", path, "-o", folder / "out")
    report(f"The same by command, with every output; {gigabytes:.2f} GB", elapsed, "3D DynUNet", peer)

    volume = as_array(image)[0].astype(np.float32, order="C") / 255
    peer = seconds(lambda: denoise_nl_means(volume, patch_size=3, patch_distance=3, h=0.1), 0)
    report("Non-local means, 160^3", seconds(lambda: non_local_means(volume, strength=0.1), 3), "scikit-image", peer)
    seeds = np.zeros(volume.shape, bool)
    seeds[80, 80, 80] = True
    costs = np.hypot(1, 100 * np.linalg.norm(np.gradient(volume), axis=0))
    peer = seconds(lambda: MCP_Geometric(costs).find_costs([(80, 80, 80)]), 0)
    report("Geodesic map, 160^3", seconds(lambda: geodesic_distance(volume, seeds), 3), "scikit-image", peer)


def perfusion(folder: Path) -> None:
    (path,) = write_simulated_clips(folder, seed=3000, size=(800, 600), frame_rate=30, refill_s=13.6, tint="afmhot")
    count = int(pydicom.dcmread(path, stop_before_pixels=True).NumberOfFrames)
    arguments = ("perfusion", path, "-o", folder / "out", "--view", "A4C", "--dynamic-range-db", 50)
    command(*arguments)
    for name, more in (("report", ()), ("tables, no report", ("--no-report",))):
        elapsed, gigabytes = command(*arguments, *more)
        report(
            f"{count}-frame 800 x 600 colour DICOM, command to {name}; {gigabytes:.2f} GB",
            elapsed,
            "playing it",
            count / 30,
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (frames_2d, volumes, perfusion)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    print(
        f"{thread_count()} threads\n\n| job | time | peer | its time | peer / ours |\n| --- | --- | --- | --- | --- |"
    )
    for name in parser.parse_args().only:
        with TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
