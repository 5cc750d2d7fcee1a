"""The contrast weights on contrast simulated over annotated B-mode frames, and how often `auto` chooses rightly."""

import argparse
from pathlib import Path

import numpy as np
from timing import after_loading

from mce_monai.datasets.layouts import find_annotations
from mce_monai.datasets.splits import split_by_patient
from mce_monai.metrics import Dice
from mce_monai.tensors import geometry_of, grey_frames_of
from mce_monai.transforms import (
    IsolateSector,
    LabelToLandmarks,
    LandmarksToLabel,
    LoadLabelMap,
    LoadUltrasound,
    RandContrast,
    ThinWall,
)

KINDS = {
    "refilled": {"wall_db": (-16.0, -8.0), "swirl_prob": 0},
    "just after the flash": {"wall_db": (-32.0, -26.0), "swirl_prob": 0},
    "with a swirling cavity": {"wall_db": (-30.0, -14.0), "swirl_prob": 1},
}


def measure(cases: list[dict], seed: int) -> None:
    segment, models = after_loading("myocardium_2d", modality="contrast")
    loaded = [(LoadUltrasound()(case["image"]), LoadLabelMap()(case["label"])) for case in cases]

    def chosen(image: object) -> str:
        isolated = IsolateSector()(image)
        return models.choose(grey_frames_of(isolated), geometry_of(isolated))

    print("| frames | n | failed | cavity Dice | wall Dice | auto is right |\n| --- | --- | --- | --- | --- | --- |")
    print(f"| real B-mode | {len(loaded)} | | | | {np.mean([chosen(image) == 'bmode' for image, _ in loaded]):.1%} |")
    for number, (name, options) in enumerate(KINDS.items()):
        simulate, dice, right, failed = RandContrast(**options).set_random_state(seed + number), Dice(), [], 0
        for image, traced in loaded:
            landmarks = ThinWall()(LabelToLandmarks()(traced))
            contrast, label = simulate(image, landmarks), LandmarksToLabel()(landmarks, image)
            right.append(chosen(contrast) == "contrast")
            case = segment(contrast)
            mask, failed = 0 * label if "error" in case else case["pred"][..., 0], failed + ("error" in case)
            dice(mask[None], label[None])
        cavity, wall = dice.aggregate()
        print(f"| simulated, {name} | {len(loaded)} | {failed} | {cavity:.3f} | {wall:.3f} | {np.mean(right):.1%} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset_dir", type=Path, help="CAMUS, with train/ and valid/")
    parser.add_argument(
        "--held-out", action="store_true", help="use the training patients that training held out, for tuning"
    )
    parser.add_argument("--seed", type=int, default=1000)
    options = parser.parse_args()
    found = find_annotations(options.dataset_dir, "train" if options.held_out else "valid")
    measure(split_by_patient(found, 0.1)["validation"] if options.held_out else found, options.seed)
