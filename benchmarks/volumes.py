"""The 3D bundle on synthetic volumes: turned from CAMUS's valid patients, and from the simulator."""

import argparse
from pathlib import Path

import nibabel as nib
import numpy as np
from function_accuracy import dice
from scipy.spatial.transform import Rotation

from mce_monai import Pipeline, Result
from mce_monai.clinical.function.intervals import IN_3D
from mce_monai.datasets.simulated_volumes import write_simulated_volumes


def hearts(folder: Path, camus: Path) -> dict[str, list[Path]]:
    turned = {"anatomy": camus / "valid", "count": 50, "seed": 1000, "frames": 2, "size": 128}
    for name, options in {
        "plain": turned | {"plain": True},
        "bent": turned,
        "simulated": {"count": 20, "seed": 9000},
    }.items():
        if not (folder / name).is_dir():
            write_simulated_volumes(folder / name, **options)
    return {name: sorted((folder / name).iterdir()) for name in ("plain", "bent", "simulated")}


def scored(pipeline: Pipeline, heart: Path, *parts: str) -> tuple[Result, np.ndarray, np.ndarray]:
    """The result of a volume, or of the second of a pair, its mask and the true one."""
    result = pipeline([heart / f"{heart.name}_{part}.nii.gz" for part in parts])
    truth = np.asarray(nib.load(heart / f"{heart.name}_{parts[-1]}_gt.nii.gz").dataobj) > 0
    return result, np.zeros_like(truth) if result.mask is None else result.mask > 0, truth


def ends_of_beat(pipeline: Pipeline, name: str, own: list[Path], *, lone: bool = False) -> None:
    rows = []
    for heart in own:
        found = [scored(pipeline, heart, *parts) for parts in (["ED"], ["ES"] if lone else ["ED", "ES"])]
        rows.append(
            [[dice(mask, truth), result.status == "ok", mask.sum(), truth.sum()] for result, mask, truth in found]
        )
    scores, is_ok, *volumes = np.moveaxis(np.array(rows, float), 2, 0)
    found, true = (100 * (1 - size[:, 1] / np.maximum(size[:, 0], 1)).clip(0, 1) for size in volumes)
    errors = np.column_stack([np.log(volumes[1] / np.maximum(volumes[0], 1)), true - found])
    covered = np.mean(np.abs(errors) <= [IN_3D[key] for key in ("edv_ml", "esv_ml", "ef_percent")], axis=0)
    print(
        f"| {name} | {scores[:, 0].mean():.3f}, {scores[:, 1].mean():.3f} | {np.percentile(scores, 5):.2f} "
        f"| {np.abs(found - true).mean():.1f} | {np.corrcoef(found, true)[0, 1]:.2f} "
        f"| {is_ok.mean():.0%} | {np.mean(is_ok * (scores < 0.8)):.0%} "
        f"| {', '.join(f'{own:.0%}' for own in covered)} |",
        flush=True,
    )


def whole_beats(pipeline: Pipeline, own: list[Path]) -> None:
    beats = [
        (result.status, mask.sum(axis=(0, 1, 2)) / truth.sum(axis=(0, 1, 2)) - 1)
        for result, mask, truth in (scored(pipeline, heart, "4d") for heart in own)
    ]
    errors = np.abs([error for _, error in beats])
    print(
        f"whole beats: a frame's volume is off by {np.median(errors):.1%} at the median "
        f"and {errors.max():.1%} at most; "
        f"{np.mean(errors <= 0.08):.1%} of the frames are within 8%; "
        f"{sum(s == 'ok' for s, _ in beats)} of {len(beats)} ok"
    )


def orientations(model: Path | None, own: list[Path]) -> None:
    """Each volume's voxels are turned all 24 ways under an unchanged affine, and each mask is turned back."""
    least = []
    for heart in own:
        image = nib.load(heart / f"{heart.name}_ED.nii.gz")
        pipeline, masks = Pipeline("segment3d", model=model, spacing_mm=float(image.affine[0, 0])), []
        for turn in Rotation.create_group("O").as_matrix().round():
            order, flips = np.abs(turn).argmax(axis=1), np.flatnonzero(turn.sum(axis=1) < 0)
            mask = pipeline(np.flip(np.asarray(image.dataobj).transpose(order), flips)).mask
            masks.append(
                np.zeros(image.shape, bool) if mask is None else np.flip(mask, flips).transpose(np.argsort(order)) > 0
            )
        least.append(min(dice(masks[0], mask) for mask in masks))
    print(f"24 orientations of {len(own)} volumes: the masks agree at a Dice of {min(least):.3f} or more")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("camus", type=Path)
    parser.add_argument("folder", type=Path, help="where the volumes are kept")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--stages", type=int, help="stop after so many")
    parser.add_argument("--lone", action="store_true", help="segment each ES volume without its ED partner")
    parser.add_argument("--quick", action="store_true", help="leave out the whole beats and the orientations")
    options = parser.parse_args()
    sets, pipeline = (
        hearts(options.folder, options.camus),
        Pipeline("segment3d", model=options.model, stop_after_stage=options.stages),
    )
    print(
        "| volumes | Dice at ED, ES | 5th percentile | EF error | EF r | ok | ok below 0.8 | covered |\n"
        + "| --- " * 8
        + "|"
    )
    for name, own in sets.items():
        ends_of_beat(pipeline, name, own, lone=options.lone)
    if not options.quick:
        whole_beats(pipeline, sets["simulated"])
        orientations(options.model, [own[0] for own in sets.values()])
