"""The table `wall_curves`, which has a row for each beat, frame and place."""

from collections.abc import Sequence

import numpy as np


def curve_table(
    name: str, places: Sequence[str], frames: Sequence[np.ndarray], curves: Sequence[np.ndarray]
) -> dict[str, np.ndarray]:
    """Give the columns for the measure `name`, from each beat's (N,) `frames` and its (N, places) `curves`."""
    beats = np.repeat(np.arange(len(frames)), [len(own) for own in frames])
    return {
        "beat": beats.repeat(len(places)),
        "frame": np.concatenate(frames).repeat(len(places)),
        "place": np.tile(places, len(beats)),
        name: np.concatenate(curves).ravel(),
    }
