"""Label maps that come with an input: a person's tracings, or another model's masks."""

from pathlib import Path

import numpy as np

from mce_monai.errors import InputError
from mce_monai.io.label_maps import from_values
from mce_monai.io.reader import read_label_map
from mce_monai.scans import Calibration
from mce_monai.shape.landmarks import CAVITY, WALL
from mce_monai.volume.grid import Grid, Volume
from mce_monai.volume.placement import place_label


def labels_on(source: Path | np.ndarray, calibration: Calibration, shape: tuple[int, ...]) -> np.ndarray:
    """Give a label map's (T, H, W) frames, with 1 for the cavity and 2 for the wall, on the grid of a clip.

    Args:
        source: a file, which is placed by its affine, or an array with the clip's own axes.
        calibration: the clip's.
        shape: the clip's (T, H, W).

    Raises:
        InputError: if the label map cannot be read, does not lie on the clip, or labels nothing.
    """
    if isinstance(source, np.ndarray):
        if source.shape not in (shape, shape[1:] if shape[0] == 1 else shape) or source.dtype.kind not in "buif":
            raise InputError(f"expected numbers of the shape {shape}, not {source.dtype} of {source.shape}")
        labels = from_values(source.reshape(shape), CAVITY, WALL, None)
    else:
        stored = read_label_map(source)
        placed = place_label(
            Volume(stored.frames.T[None], stored.world_affine()),
            Grid(calibration.affine, shape[::-1]),
            label_in_mm=stored.spacing_mm is not None,
            grid_in_mm=calibration.is_in_mm,
            has_frames=True,
        )
        labels = placed[0].T
    if not labels.any():
        raise InputError("it labels nothing as 1 (cavity) or 2 (wall)")
    return labels


def name_of(source: Path | np.ndarray) -> str:
    """Give what messages and results call a label map."""
    return source.absolute().name if isinstance(source, Path) else "array"
