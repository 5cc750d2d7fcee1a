"""Every public transform, reader, writer and job, on a usual input and on one ten times as large."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from monai.transforms import Compose
from timing import command, dynunet_seconds, parts_of, real_cine, save_cine, seconds

import mce_monai
from mce_monai import transforms as t
from mce_monai.app.workflow import run_config
from mce_monai.datasets.simulated_clips import write_simulated_clips
from mce_monai.datasets.simulated_volumes import write_simulated_volumes
from mce_monai.io.reader import read_clip
from mce_monai.networks import MyocardiumModel
from mce_monai.shipped import bundle_config, shipped_bundle

Timings = Iterator[tuple[str, float]]


def timed(job: Callable[[], object]) -> float:
    """A quick job is run again, and so without its first run's compilation."""
    first = seconds(job, 0)
    return first if first > 1.5 else seconds(job, 0 if first > 0.1 else 3)


def stages(transforms: list[Any], case: dict[str, Any]) -> Timings:
    """Time dictionary transforms one after another, and leave their results in `case`."""
    for stage in transforms:
        elapsed, result = timed(partial(stage, case)), stage(case)
        case.clear()
        case.update(result)
        if type(stage).__module__.startswith("mce_monai"):
            yield f"`{type(stage).__name__[:-1]}`", elapsed


def whole_bundle(bundle: str, subcommand: str, path: Path, case: dict[str, Any]) -> Timings:
    output = path.parent / "out"
    parts = parts_of(bundle, input=path, output_dir=output)
    case |= parts.evaluator.dataset.data[0]
    yield from stages(parts.preprocessing.transforms, case)
    infer = partial(parts.inferer, case["image"][None], parts.network_def)
    yield f"`{type(parts.inferer).__name__}`", timed(infer)
    case["pred"] = infer()[0]
    yield from stages(parts.postprocessing.flatten().transforms, case)
    yield "`Result.save`", timed(partial(parts.make_result(case).save, output))
    yield f"`mce_monai.{subcommand}`", timed(partial(getattr(mce_monai, subcommand), path))
    config = bundle_config(bundle, "inference.json")
    yield "the bundle", seconds(partial(run_config, config, input=path, output_dir=output, redo=True), 0)
    yield "the command", command(subcommand, path, "-o", output, "--redo")[0]


def clips(folder: Path, scale: int) -> Timings:
    """30 and 300 frames of 600 x 500."""
    path, case = save_cine(folder / "clip.dcm", real_cine(), scale), {}
    yield "`read_clip`", timed(partial(read_clip, path))
    yield from whole_bundle("myocardium_2d", "segment", path, case)
    case["label"] = mask = folder / "out" / "clip" / "clip_seg.nii.gz"
    more = [
        t.LoadLabelMapd("label"),
        t.PlaceLabeld("label"),
        t.LabelToLandmarksd("label", "traced"),
        t.LandmarksToBoxd("traced", "box"),
    ]
    model = MyocardiumModel.load(shipped_bundle("myocardium_2d") / "models" / "bmode.pt")
    more += [
        t.ThinWalld("traced", "other"),
        t.LabelToAtriumd("label", "other"),
        t.RandPerturbBoxd("box"),
        t.SectorBoxd("image", "box"),
        t.FindFlashd("image", "flash"),
        t.CompressPowerd("image", "other"),
    ]
    more += [t.DetectBoxd("image", network=model.box_network, second_pass=True), t.CropToBoxd("image", "crop")]
    more += [
        t.EqualizeHistogramd("crop"),
        t.FitShaped("maps", "other", prior=model.shape_prior),
        t.RestoreMapsd("maps", "other"),
    ]
    yield from stages(
        [*more, t.LandmarksToLabeld("traced", "mask"), t.ApplySegmentationd("landmarks", path=mask)], case
    )
    mask.rename(folder / "clip_gt.nii.gz")
    keys = {"dataset_dir": folder, "output_dir": folder / "out", "track": False}
    yield "evaluation", seconds(partial(run_config, bundle_config("myocardium_2d", "evaluate.json"), **keys), 0)
    keys |= {"box_steps": 2 * scale, "trees": 2, "workers": 0, "forest_copies": 1}
    yield (
        "training, a pass and two trees",
        seconds(partial(run_config, bundle_config("myocardium_2d", "train.json"), **keys), 0),
    )


def flash_clips(folder: Path, scale: int) -> Timings:
    """8 and 80 seconds of refill at 10 frames a second, 256 x 216."""
    simulate = partial(write_simulated_clips, folder, seed=3000, size=(256, 216), frame_rate=10, refill_s=8 * scale)
    yield "`write_simulated_clips`", seconds(simulate, 0)
    case = mce_monai.segment(next(folder.glob("*.dcm")), modality="contrast").case
    yield from stages([t.MeasurePerfusiond("image", "perfusion", view="A4C", dynamic_range_db=50)], case)


def pictures(folder: Path, scale: int) -> Timings:
    """One frame of 300 x 250 and of 948 x 790."""
    size = (round(300 * scale**0.5), round(250 * scale**0.5))
    case = mce_monai.segment(real_cine(size)[0]).case
    augment = [t.RandContrastd("image", "other"), t.RandScannerd("image", "other", prob=1)]
    case |= {"companion": case["image"], "companion_landmarks": case["landmarks"]}
    augment += [
        t.RandOtherHeartd("image", "other", prob=1),
        t.RandCompaniond(["image", "landmarks"], ["other", "another"], prob=1),
    ]
    augment += [t.RandBendd(["image", "landmarks"], ["other", "another"], prob=1)]
    augment += [t.RandNoVentricled("image", "other", prob=1), t.RandViewd(["image", "landmarks"], size=(128, 128))]
    yield from stages([*Compose(augment).set_random_state(0).transforms, t.BoxTargetsd(["image", "landmarks"])], case)


def volumes(folder: Path, scale: int) -> Timings:
    """One heart at 100^3 and at 215^3."""
    simulate = partial(write_simulated_volumes, folder, seed=3000, frames=2, size=round(100 * scale ** (1 / 3)))
    yield "`write_simulated_volumes`", seconds(simulate, 0)
    path, case = next(folder.glob("*/*_ED.nii.gz")), {}
    yield from whole_bundle("ventricle_3d", "segment3d", path, case)
    case |= {"label": path.with_name(path.name.replace("_ED", "_ED_gt")), "labelled_image": case["image"]}
    more = [t.LoadVolumeLabeld("label"), t.PropagateLabeld("label", "other"), t.DeriveClassesd("label", "other")]
    more += [t.DenoiseNonLocalMeansd("image", "other"), t.GeodesicDistanced("label", "other")]
    yield from stages([*more, t.RandRotateVolumed(["image", "label"], ["other", "another"])], case)


if __name__ == "__main__":
    logging.disable(logging.INFO)
    peer, timed_names = dynunet_seconds(2), set()
    print(f"A pass of the 2D DynUNet takes {1000 * peer:.0f} ms.")
    for part in (clips, flash_clips, pictures, volumes):
        with TemporaryDirectory() as first, TemporaryDirectory() as second:
            small, large = dict(part(Path(first), 1)), dict(part(Path(second), 10))
        print(
            f"\n| {part.__doc__.rstrip('.')} | usual (ms) | in passes | ten times (ms) | growth |\n"
            + "| --- " * 5
            + "|"
        )
        for name, elapsed in small.items():
            cells = f"{1000 * elapsed:,.1f} | {elapsed / peer:.2f} | {1000 * large[name]:,.0f}"
            print(f"| {name} | {cells} | {large[name] / elapsed:.1f}x |", flush=True)
        timed_names |= set(small)
    if missing := [name for name in t.__all__ if name + "d" in t.__all__ and f"`{name}`" not in timed_names]:
        raise SystemExit(f"not timed: {', '.join(missing)}")
