"""Loading every annotation before training starts, so that a bad one is named at once and not an hour in."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from tqdm import tqdm

from mce_monai.data.datalists import Case
from mce_monai.data.tensors import as_array, frames_of, with_meta
from mce_monai.errors import InputError, one_line

logger = logging.getLogger(__name__)


def load_checked(cases: Sequence[Case], transform: Callable[[Case], Any], skip_unusable: bool = False) -> list[Any]:
    """`transform` of each case. Every case that fails is named with its cause; then all stops, unless told to skip."""
    loaded, faults = [], []
    for case in tqdm(cases, desc="checking annotations", unit="case", leave=False, disable=None):
        try:
            loaded.append(transform(case))
        except Exception as error:
            faults.append(f"{case['source']} or its annotation: {one_line(error)}")
    for fault in faults:
        logger.error("%s", fault)
    if not loaded or (faults and not skip_unusable):
        raise InputError(
            f"{len(faults)} of {len(cases)} annotations are unusable; mend them, or set skip_unusable to true"
        )
    return loaded


def training_frames(cases: Sequence[Case]) -> list[Case]:
    """The `image` and `landmarks` of every frame of loaded cases, one frame an item."""
    frames = []
    for case in cases:
        image, landmarks = case["image"], case["landmarks"]
        pictures = frames_of(image).transpose(1, 3, 2, 0)
        for index, points in enumerate(as_array(landmarks)):
            frames.append(
                {"image": with_meta(pictures[..., index], image), "landmarks": with_meta(points[None], landmarks)}
            )
    return frames
