"""Each stage as a function and as a transform, and each job, on a usual input and on one ten times as large."""

import argparse
import logging
from collections.abc import Callable, Generator, Iterator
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
from mce_monai.inferers import MyocardiumInferer
from mce_monai.io.reader import read_clip
from mce_monai.networks import MyocardiumModel
from mce_monai.pipeline.contours import fit_shape
from mce_monai.pipeline.maps import find_ventricle, forest_maps, model_for
from mce_monai.pipeline.measures import measure_clip
from mce_monai.pipeline.options import Options
from mce_monai.pipeline.reading import read
from mce_monai.pipeline.stages import ClipStages, VolumeStages
from mce_monai.pipeline.volumes import autocontext_maps, draw_masks, load_volumes, measure_scan, prepare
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


def called(function: Callable[..., Any], *arguments: Any) -> Generator[tuple[str, float], None, Any]:
    """Time one function of the pipeline, and return its result."""
    yield f"`{function.__name__}`", timed(partial(function, *arguments))
    return function(*arguments)


def clip_functions(path: Path) -> Timings:
    own = ClipStages(options := Options.of("segment"))
    scan, recognition = yield from called(read, path, options, own.models.views)
    search = yield from called(find_ventricle, scan, own.weights)
    maps = yield from called(forest_maps, scan, search, own.weights)
    model = model_for(own.weights, search.modality)
    contours = yield from called(fit_shape, scan, search, maps, model, own.fit_settings)
    yield from called(measure_clip, scan, recognition, search, contours, options)


def volume_functions(path: Path) -> Timings:
    model = VolumeStages(Options.of("segment3d")).weights
    scan = yield from called(load_volumes, path)
    scan = yield from called(prepare, scan, model)
    maps = yield from called(autocontext_maps, scan, model)
    masks = yield from called(draw_masks, maps, [1])
    yield from called(measure_scan, scan, maps, masks, model)


def segmented(source: Any, **keys: Any) -> dict[str, Any]:
    """The case that the 2D bundle's inference makes of a file or an array."""
    return parts_of("myocardium_2d", **keys).evaluator.process_case({"image": source})


def whole_bundle(bundle: str, subcommand: str, path: Path, case: dict[str, Any]) -> Timings:
    """Each of a bundle's transforms, and then the whole job as a Python call, as the bundle and as the command."""
    output = path.parent / "out"
    parts = parts_of(bundle, input=path, output_dir=output)
    case["image"] = path
    yield from stages(parts.preprocessing.flatten().transforms, case)
    found = {"search": case["search"]} if "search" in case else {}
    infer = partial(parts.inferer, case["image"][None], parts.network_def, **found)
    yield f"`{type(parts.inferer).__name__}`", timed(infer)
    case["pred"] = infer()[0]
    yield from stages(parts.postprocessing.flatten().transforms, case)
    yield "`Result.save`", timed(partial(getattr(mce_monai, subcommand)(path).save, output))
    yield f"`mce_monai.{subcommand}`", timed(partial(getattr(mce_monai, subcommand), path))
    config = bundle_config(bundle, "inference.json")
    yield "the bundle", seconds(partial(run_config, config, input=path, output_dir=output, redo=True), 0)
    yield "the command", command(subcommand, path, "-o", output, "--redo")[0]


def clips(folder: Path, scale: int) -> Timings:
    """30 and 300 frames of 600 x 500."""
    path, case = save_cine(folder / "clip.dcm", real_cine(), scale), {}
    yield "`read_clip`", timed(partial(read_clip, path))
    yield from clip_functions(path)
    yield from whole_bundle("myocardium_2d", "segment", path, case)
    weights = parts_of("myocardium_2d").network_def
    yield "`MyocardiumInferer`", timed(partial(MyocardiumInferer(), case["image"][None], weights))
    single_measures = [
        t.AssessViewd("recognition"),
        t.AssessFitd("landmarks"),
        t.AssessCoveraged("landmarks"),
        t.MeasureFunctiond("landmarks"),
        t.MeasureAtriumd("atrium"),
        t.MeasureStraind("landmarks"),
        t.MeasureAreasd("landmarks"),
        t.MeasureBiplaned("findings"),
    ]
    yield from stages(single_measures, case | {"partner_findings": case["findings"]})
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
    case = segmented(next(folder.glob("*.dcm")), modality="contrast")
    yield from stages([t.MeasurePerfusiond("image", "perfusion", view="A4C", dynamic_range_db=50)], case)


def pictures(folder: Path, scale: int) -> Timings:
    """One frame of 300 x 250 and of 948 x 790."""
    size = (round(300 * scale**0.5), round(250 * scale**0.5))
    case = segmented(real_cine(size)[0])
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
    yield from volume_functions(path)
    yield from whole_bundle("ventricle_3d", "segment3d", path, case)
    single_measures = [
        t.MeasureVolumesd("pred", classes={"cavity": 1}),
        t.AssessVolumed("maps"),
        t.MeasureEjectiond("findings"),
    ]
    yield from stages(single_measures, case | {"partner_findings": case["findings"]})
    case |= {"label": path.with_name(path.name.replace("_ED", "_ED_gt")), "labelled_image": case["image"]}
    more = [t.LoadVolumeLabeld("label"), t.PropagateLabeld("label", "other"), t.DeriveClassesd("label", "other")]
    more += [t.DenoiseNonLocalMeansd("image", "other"), t.GeodesicDistanced("label", "other")]
    yield from stages([*more, t.RandRotateVolumed(["image", "label"], ["other", "another"])], case)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=int, default=10, help="how many times as large the second input is")
    scale = parser.parse_args().scale
    logging.disable(logging.INFO)
    peer, timed_names = dynunet_seconds(2), set()
    print(f"A pass of the 2D DynUNet takes {1000 * peer:.0f} ms.")
    for part in (clips, flash_clips, pictures, volumes):
        with TemporaryDirectory() as first, TemporaryDirectory() as second:
            small, large = dict(part(Path(first), 1)), dict(part(Path(second), scale))
        print(
            f"\n| {part.__doc__.rstrip('.')} | usual (ms) | in passes | {scale} times (ms) | growth |\n"
            + "| --- " * 5
            + "|"
        )
        for name, elapsed in small.items():
            cells = f"{1000 * elapsed:,.1f} | {elapsed / peer:.2f} | {1000 * large[name]:,.0f}"
            print(f"| {name} | {cells} | {large[name] / elapsed:.1f}x |", flush=True)
        timed_names |= set(small)
    if missing := [name for name in t.__all__ if name + "d" in t.__all__ and f"`{name}`" not in timed_names]:
        raise SystemExit(f"not timed: {', '.join(missing)}")
