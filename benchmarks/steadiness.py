"""How far noise of one grey level moves the landmarks of lone frames whose result is `ok`."""

import argparse
from pathlib import Path

import numpy as np
from timing import real_cine

from mce_monai import Pipeline
from mce_monai.datasets.layouts import find_annotations
from mce_monai.io.reader import read_clip


def report(title: str, frames: list[np.ndarray]) -> None:
    pipeline, random, moves = Pipeline("segment"), np.random.default_rng(0), []
    for frame in frames:
        noisy = np.where(frame > 0, np.clip(frame + random.integers(-1, 2, frame.shape), 1, 255), 0).astype(np.uint8)
        if (result := pipeline(frame)).status == "ok":
            moves.append(np.linalg.norm(pipeline(noisy).landmarks - result.landmarks, axis=2).max())
    median, tail, most = np.percentile(moves, [50, 95, 100])
    print(
        f"{title}: a frame's largest move is {median:.2f} px at the median, {tail:.2f} at the 95th percentile and"
        f" {most:.2f} at most; {np.sum(np.greater(moves, 1))} of {len(moves)} are over a pixel"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("camus", type=Path)
    cases = find_annotations(parser.parse_args().camus, "valid")
    report("CAMUS", [read_clip(case["image"]).frames[0] for case in cases])
    report("pydicom's cine at 600 x 500", list(real_cine()))
