"""Running trained stages one after another."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest

import numpy as np

from mce_monai.autocontext.stage import Stage
from mce_monai.compiled import thread_map
from mce_monai.volume.grid import Grid, Volume, resample

Classifier = Callable[[np.ndarray], np.ndarray]
"""A function that takes (C, ...) 8-bit channels and returns (classes, ...) probabilities."""


def run_stages(
    frames: Sequence[Volume],
    stages: Sequence[Stage],
    classifiers: Sequence[Classifier],
    *,
    outputs: int = 1,
    temporal: bool = True,
    bound: Volume | None = None,
    on_planes: list[Volume] | None = None,
) -> list[Volume]:
    """Run the stages in order on every frame, each on what the one before found.

    Args:
        frames: each frame's (1, X, Y[, Z]) 8-bit image, all on one grid.
        stages: the stages, each of which runs `Stage.repeats` times.
        classifiers: each stage's trained classifier.
        outputs: how many classes after the background decide where the next stage's grid lies.
        temporal: give each frame, as its context, the median of its own and its two neighbours' probabilities, so that
            one frame cannot wander off to another chamber. Every stage still sees only the frame's own image.
        bound: the probabilities of a frame in which class 1 is at its largest. In stages that have a `margin_mm`, the
            context of that class is kept below them.
        on_planes: what `segment_by_planes` found, as the first stage's context. Its frames are tied together already.

    Returns:
        Each frame's (classes, ...) probabilities after the last stage, all on that stage's grid.
    """
    found = on_planes or []
    passes = [pair for pair in zip(stages, classifiers, strict=True) for _ in range(pair[0].repeats)]
    for stage, classify in passes:
        if temporal and len(found) > 2 and on_planes is None:
            medians = _temporal_medians(found)
            found = [found[0], *medians[1:-1], found[-1]] if stage is stages[-1] else medians
        if bound is not None and stage.margin_mm is not None:
            found = [_bounded(frame, bound) for frame in found]
        grid = stage.grid(frames[0].grid, found, outputs)
        found = thread_map(partial(_run_stage, stage, classify, grid), zip_longest(frames, found))
    return found


def _temporal_medians(found: Sequence[Volume]) -> list[Volume]:
    """Return each frame's median with its two neighbours. The first and last frames take that of the nearest three."""
    medians = []
    for index in range(len(found)):
        middle = min(max(index, 1), len(found) - 2)
        three = found[middle - 1 : middle + 2]
        medians.append(Volume(np.median([frame.values for frame in three], axis=0), three[0].affine))
    return medians


def _bounded(found: Volume, bound: Volume) -> Volume:
    """Return the probabilities `found`, with whatever class 1 has above `bound` given to the background."""
    values = found.values.copy()
    excess = np.maximum(values[1] - resample(Volume(bound.values[1:2], bound.affine), found.grid)[0], 0)
    values[0], values[1] = values[0] + excess, values[1] - excess
    return Volume(values, found.affine)


def _run_stage(stage: Stage, classify: Classifier, grid: Grid, job: tuple[Volume, Volume | None]) -> Volume:
    return Volume(stage.smoothed(classify(stage.channels(*job, grid)), grid), grid.affine)
