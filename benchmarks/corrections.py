"""How far one or two traced frames correct the others, on clips in which every frame is annotated."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from function_accuracy import dice

import mce_monai
from mce_monai.datasets.layouts import find_annotations
from mce_monai.io.masks import write_mask
from mce_monai.io.reader import read_label_map
from mce_monai.shape.landmarks import CAVITY, WALL

TRACED = {"nothing": (), "ED": (0,), "ED and ES": (0, 1), "the cavity at ED and ES": (0, 1)}


def scores(case: dict, kind: str, folder: Path) -> list[float]:
    """The mean Dice of the cavity and of the wall, over the frames that were not traced."""
    annotation = read_label_map(case["label"])
    labels, options = annotation.frames, {"frame_rate": case["frame_rate"]}
    ends = sorted((0, len(labels) - 1), key=lambda frame: -np.sum(labels[frame] == CAVITY))
    is_traced = np.isin(np.arange(len(labels)), [ends[end] for end in TRACED[kind]])
    if is_traced.any():
        given = (labels == CAVITY if "cavity" in kind else labels) * is_traced[:, None, None]
        options["segmentation"] = folder / "traced.nii.gz"
        write_mask(options["segmentation"], given, labels.T.shape, np.eye(4), calibrated=True, source=case["image"])
    mask = mce_monai.segment(case["image"], **options).mask
    pairs = list(zip(mask[~is_traced], labels[~is_traced], strict=True))
    return [np.mean([dice(found == value, true == value) for found, true in pairs]) for value in (CAVITY, WALL)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset_dir", type=Path, help="CAMUS, with sequences/")
    cases = find_annotations(parser.parse_args().dataset_dir, "sequences")
    print("| traced | cavity Dice | wall Dice | in the worst clip |\n| --- | --- | --- | --- |")
    with TemporaryDirectory() as folder:
        for kind in TRACED:
            cavity, wall = np.array([scores(case, kind, Path(folder)) for case in cases]).T
            print(f"| {kind} | {cavity.mean():.3f} | {wall.mean():.3f} | {wall.min():.3f} |", flush=True)
