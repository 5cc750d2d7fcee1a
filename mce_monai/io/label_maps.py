"""Label maps as viewers and annotation tools save them: by value, by a segment's name, or by colour."""

from collections.abc import Mapping

import numpy as np
from skimage.morphology import convex_hull_image

from mce_monai.errors import InputError
from mce_monai.shape.atrium import ATRIUM
from mce_monai.shape.landmarks import CAVITY, WALL

_USUAL_NAMES = {
    WALL: ("wall", "myocardium", "myo", "epicardium", "epi", "lv wall", "lv myocardium", "left ventricle myocardium"),
    CAVITY: ("cavity", "lv", "endocardium", "endo", "lv cavity", "left ventricle", "blood pool"),
}
_MOST_REGIONS = 8
_HOLLOW = 0.7  # a wall fills less of its convex hull, and a cavity more


def class_named(name: str, cavity: int | str, wall: int | str) -> int:
    """Give `CAVITY` or `WALL` for a region with the given name for either, or with a usual one; else 0."""
    classes = {usual: value for value, names in _USUAL_NAMES.items() for usual in names}
    classes |= {_plain(str(cavity)): CAVITY, _plain(str(wall)): WALL}
    return classes.get(_plain(name), 0)


def _plain(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())


def from_segments(segments: Mapping[str, np.ndarray], cavity: int | str, wall: int | str) -> np.ndarray:
    """Give the label map of named (T, H, W) masks. If no name says what it is, their shapes must."""
    classes = {name: class_named(name, cavity, wall) for name in segments}
    if not any(classes.values()):
        return _by_shape(segments)
    label = np.zeros(next(iter(segments.values())).shape, np.uint8)
    for name in sorted(filter(classes.get, segments), key=lambda name: -classes[name]):  # a wall may be drawn filled
        label[segments[name]] = classes[name]
    return label


def from_values(stored: np.ndarray, cavity: int, wall: int, atrium: int | None) -> np.ndarray:
    """Give the label map of (T, H, W) values. If neither the `cavity`'s nor the `wall`'s is there, shapes decide."""
    if stored.dtype.kind == "f" and not np.array_equal(stored, stored.round()):
        raise InputError("it has values that are no whole numbers; save labels, without smoothing, not probabilities")
    is_cavity, is_wall = stored == cavity, stored == wall
    if not (is_cavity.any() or is_wall.any()):
        values = np.unique(stored)
        if len(values) > _MOST_REGIONS:
            raise InputError(f"it has {len(values)} values or colours; save a label map without smoothing or JPEG")
        return _by_shape({f"{value:g}": stored == value for value in values if value} or {"0": stored != 0})
    label = is_cavity * np.uint8(CAVITY) + (is_wall if is_wall.any() else stored == 255) * np.uint8(WALL)
    if atrium is not None:
        label[stored == atrium] = ATRIUM
    return label


def colour_numbers(picture: np.ndarray) -> np.ndarray:
    """Give each colour of an 8-bit (..., 3) picture a number: a grey its level, and any other one above 255."""
    packed = picture.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)
    return np.where(np.ptp(picture, axis=-1) == 0, picture[..., 0], 256 + packed)


def _by_shape(regions: Mapping[str, np.ndarray]) -> np.ndarray:
    """The wall is the one hollow region, and the cavity the one within it. A lone solid region is a cavity."""
    label = np.zeros(next(iter(regions.values())).shape, np.uint8)
    frame = int(np.sum([mask.any(axis=(1, 2)) for mask in regions.values()], axis=0).argmax())
    # Whatever fills the picture's corners is its background, whichever colour that has.
    shown = {
        name: own[frame]
        for name, own in regions.items()
        if own[frame].any() and own[frame][[0, -1]][:, [0, -1]].sum() < 3
    }
    hulls = {name: convex_hull_image(mask) for name, mask in shown.items()}
    walls = [name for name, mask in shown.items() if mask.sum() < _HOLLOW * hulls[name].sum()]
    cavities = [
        name for name in shown if name not in walls and (not walls or hulls[walls[0]][shown[name]].mean() > 0.5)
    ]
    if len(walls) > 1 or len(cavities) > 1:
        raise InputError(f"nothing says which of {', '.join(shown)} is the cavity and which the wall")
    for names, value in ((walls, WALL), (cavities, CAVITY)):
        for name in names:
            label[regions[name]] = value
    return label
