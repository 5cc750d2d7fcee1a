"""Polygons from Labelme as a label map."""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mce_monai.errors import InputError
from mce_monai.imaging.polygons import fill_polygon
from mce_monai.io.clip import MIN_SIDE, Clip, check_clip_size
from mce_monai.io.files import read_json
from mce_monai.io.label_maps import class_named
from mce_monai.shape.landmarks import CAVITY, WALL

_MAX_POINTS = 20_000


def read_labelme(path: Path, *, cavity: int | str = CAVITY, wall: int | str = WALL) -> Clip:
    """Draw the polygons named `cavity` and `wall`, or by a usual name for them. A lone polygon is the wall.

    The cavity is drawn last, so the wall may be traced as a horseshoe or as the epicardium alone.
    """
    content = read_json(path, named=False)
    shapes, size = content.get("shapes"), (content.get("imageHeight"), content.get("imageWidth"))
    if not (isinstance(shapes, list) and all(isinstance(shape, dict) for shape in shapes)):
        raise InputError('not a Labelme file: it has no list of "shapes"')
    if not all(isinstance(side, int | float) and side % 1 == 0 for side in size):
        raise InputError("imageHeight and imageWidth must be whole numbers")
    height, width = (int(side or 0) for side in size)
    check_clip_size(1, height, width)
    names = [str(shape.get("label")).strip().casefold() for shape in shapes]
    classes = [class_named(name, cavity, wall) or WALL * (len(names) == 1) for name in names]
    if not any(classes):
        raise InputError(f"no shape is named as a wall; the names are {sorted(set(names))}, so set wall_label to one")
    label = np.zeros((height, width), np.uint8)
    for value in (WALL, CAVITY):
        for shape in (shape for shape, own in zip(shapes, classes, strict=True) if own == value):
            if shape.get("shape_type") == "mask":
                _draw_bitmap(label, shape, value)
            else:
                fill_polygon(label, _points(shape) - 0.5, value)  # Labelme counts from the first pixel's corner
    return Clip(label[None])


def _draw_bitmap(label: np.ndarray, shape: dict[str, Any], value: int) -> None:
    """A `mask` shape is a PNG whose first pixel lies at the shape's first point."""
    with Image.open(io.BytesIO(base64.b64decode(shape["mask"]))) as bitmap:
        check_clip_size(1, max(bitmap.height, MIN_SIDE), max(bitmap.width, MIN_SIDE))
        places = np.argwhere(np.array(bitmap.convert("I"))) + np.array(shape["points"][0], int)[::-1]
    label[*places[((places >= 0) & (places < label.shape)).all(axis=1)].T] = value


def _points(shape: dict[str, Any]) -> np.ndarray:
    try:
        points = np.array(shape.get("points"), dtype=float)
    except (ValueError, TypeError, OverflowError):
        points = np.zeros(0)
    is_line = points.ndim == 2 and points.shape[1] == 2 and 3 <= len(points) <= _MAX_POINTS
    if not (is_line and (np.abs(points) < 1e6).all() and shape.get("shape_type") in (None, "polygon", "linestrip")):
        raise InputError(f"the shape {shape.get('label')!r} must be a polygon of 3 to {_MAX_POINTS:,} (x, y) points")
    return points
