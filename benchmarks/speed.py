"""Speed and memory, as ratios to peers in the same run. Run it on an idle machine: `make bench`."""

import argparse
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numba
import numpy as np
import pydicom
import torch
from skimage.graph import MCP_Geometric
from skimage.restoration import denoise_nl_means
from sklearn.ensemble import RandomForestClassifier
from timing import after_loading, command, dynunet_seconds, forward_seconds, real_cine, save_cine, seconds

from mce_monai.compiled import thread_count
from mce_monai.datasets.simulated_clips import write_simulated_clips
from mce_monai.datasets.simulated_volumes import write_simulated_volumes
from mce_monai.forest.grower import Growth
from mce_monai.forest.training import TrainingSet
from mce_monai.io.clip import Clip
from mce_monai.networks.unets import light_unet
from mce_monai.tensors import as_array, tensor_from_clip, with_meta
from mce_monai.transforms import CropToBox, DetectBox, EqualizeHistogram, FitShape, LandmarksToLabel, LoadVolume
from mce_monai.volume.denoise import non_local_means
from mce_monai.volume.geodesic import geodesic_distance


def report(what: str, ours: float, peer_name: str, peer: float) -> None:
    print(f"| {what} | {1000 * ours:,.1f} ms | {peer_name} | {1000 * peer:,.0f} ms | {peer / ours:.2f}x |", flush=True)


def peers(dims: int) -> float:
    """Print each peer's forward pass, and return that of the `DynUNet` in float32."""
    peer, light, side = dynunet_seconds(dims), light_unet(dims, 3), 256 if dims == 2 else 160
    report(f"Light {dims}D U-Net, {side}^{dims}", forward_seconds(light, dims, side), f"{dims}D DynUNet", peer)
    if torch.ops.mkldnn._is_mkldnn_bf16_supported():  # on other processors one such pass takes minutes
        report(
            f"Light {dims}D U-Net in bfloat16",
            forward_seconds(light, dims, side, bfloat16=True),
            f"{dims}D DynUNet",
            peer,
        )
        report(f"{dims}D DynUNet in bfloat16", dynunet_seconds(dims, bfloat16=True), f"{dims}D DynUNet", peer)
    return peer


def frames_2d(folder: Path) -> None:
    peer = peers(2)
    segment, models = after_loading("myocardium_2d")
    cine, model = real_cine(), models["bmode"]

    def masks(frames: np.ndarray) -> dict[str, Any]:
        return segment(tensor_from_clip(Clip(frames.copy(), (0.48, 0.48), times_s=np.arange(len(frames)) / 50)))

    for count, repeats in ((30, 5), (300, 1), (1, 15)):
        frames = np.tile(cine, (10, 1, 1))[:count]
        report(
            f"600 x 500, {count} frames, array to masks, a frame",
            seconds(lambda f=frames: masks(f), repeats) / count,
            "2D DynUNet",
            peer,
        )
    fit, lone = FitShape(model.shape_prior), masks(cine[:1])
    report("One shape fit", seconds(lambda: fit(lone["maps"], box=lone["box"]), 30), "2D DynUNet", peer)
    case = masks(cine)
    box, maps = DetectBox(model.box_network, second_pass=True)(case["image"])
    crop = torch.cat([EqualizeHistogram()(CropToBox()(case["image"], box)), CropToBox()(maps, box)])
    crops = np.tile(np.moveaxis(as_array(crop), -1, 0), (4, 1, 1, 1))
    threaded = seconds(lambda: model.forest.predict(crops), 9)
    with patch.object(numba.config, "NUMBA_NUM_THREADS", 1):
        report("The forest on 120 crops", threaded, "on one thread", seconds(lambda: model.forest.predict(crops), 9))
    command_line(folder, cine, peer)
    grow_against_scikit_learn(model.forest.features, as_array(model.forest.outlines), case | {"crop": crop})


def command_line(folder: Path, cine: np.ndarray, peer: float) -> None:
    def segment(count: int, repeats: int) -> float:
        path = save_cine(folder / f"{count}.dcm", np.tile(cine, (10, 1, 1))[:count])
        return seconds(lambda: command("segment", path, "-o", folder / "out", "--redo"), repeats)

    lone, importing = (
        segment(1, 3),
        seconds(lambda: subprocess.run([sys.executable, "-c", "import monai"], check=True), 3),
    )
    report("One frame by command", lone, "importing MONAI", importing)
    report("Each further frame of 300, with every output", (segment(300, 1) - lone) / 299, "2D DynUNet", peer)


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
        peers(3),
        after_loading("ventricle_3d"),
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
    (path,) = write_simulated_clips(
        folder, seed=3000, size=(800, 600), frame_rate=30, refill_s=13.87, tint="afmhot", effects=[]
    )
    count = int(pydicom.dcmread(path, stop_before_pixels=True).NumberOfFrames)
    arguments = ("perfusion", path, "-o", folder / "out", "--view", "A4C", "--dynamic-range-db", 50)
    elapsed, gigabytes = command(*arguments)
    job = f"Perfusion of a {count}-frame 800 x 600 colour DICOM, command to report; {gigabytes:.2f} GB"
    report(job, elapsed, "playing it", count / 30)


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
