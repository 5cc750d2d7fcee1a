"""Finding the ventricle's box in each frame with a network (Li et al., section III-A).

The network runs in up to two passes. The first sees the whole sector, and the second a close view of the box that the
first one found. Both see the usual display, with the apex up, whatever the scanner showed. In a clip, a box that strays
from the others is replaced before the second pass, which may also see the other end of each frame's beat.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mce_monai.compiled import chunks, thread_map
from mce_monai.errors import InputError
from mce_monai.imaging.fan import fit_fan
from mce_monai.imaging.intensity import blended, product_sums, soft_dice, to_bytes
from mce_monai.imaging.sector import outline_bounds
from mce_monai.imaging.warp import affine, move_points, view_matrix, warp
from mce_monai.shape.atrium import atrium_outline
from mce_monai.shape.boxes import atrium_view, box_matrix, close_view, move_boxes
from mce_monai.shape.crops import warp_channels
from mce_monai.shape.tracking import companions, strays, usual_boxes

_LEAST_SECTOR_WIDTH = 1.2  # as a multiple of its depth
_FIRST_PASS_SHARE = 0.35
_FIRST_PASS_INTERVAL_S, _ALIKE = 0.07, 0.9  # a wall moves by about a pixel of the maps in that time; a soft Dice
_ASTRAY_AGREEMENT = 0.8  # the passes cannot be compared, and the frame was hard enough to mislead one
_COMPANION_SIZE = (256, 256)
_ATRIA_AT_ONCE = 5
_SECTOR_IN_BOX_HEIGHTS = np.array([-0.95, -0.6, 0.85, 1.0])  # where a sector usually lies round the box's centre

Locator = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray | None]]
"""Takes (B, 1 or 2, H, W) 8-bit views. Gives (B, 5) boxes and, if it can, (B, classes, h, w) probabilities."""


class Geometry(NamedTuple):
    """How the scanner laid a picture out."""

    aspect: float = 1.0
    """The height of a pixel over its width."""
    flips: tuple[float, float] = (1.0, 1.0)
    """The signs of x and y against the usual display: -1 for a mirrored one, and for one with the apex down."""
    sector: np.ndarray | None = None
    """The outline of the sector's echoes as (N, 2) pixels, if it has been found."""

    def fan(self, shape: tuple[int, ...]) -> np.ndarray:
        """Give the (N, 2) outline of what was scanned in a picture of `shape` (H, W), or of all of it."""
        if self.sector is None:
            return np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * shape[::-1] - 0.5
        outline = np.ascontiguousarray(self.sector * [1, self.flips[1]], float)
        return _fan_round(outline.tobytes(), tuple(shape), self.aspect) * [1, self.flips[1]]


@lru_cache(maxsize=16)
def _fan_round(outline: bytes, shape: tuple[int, ...], aspect: float) -> np.ndarray:
    """Several stages ask for the same picture's fan."""
    return fit_fan(np.frombuffer(outline).reshape(-1, 2), shape, aspect)


class Detection(NamedTuple):
    """What the network found in T frames."""

    boxes: np.ndarray
    """(T, 5) boxes in the picture's pixels. A mirrored display gives negative widths."""
    maps: np.ndarray
    """(T, C, h, w) 8-bit probabilities of cavity, wall and perhaps atrium. A network without maps gives no channels."""
    map_to_picture: np.ndarray
    """(T, 3, 3) matrices from the maps' pixels to the picture's."""
    agreement: np.ndarray
    """(T,) soft Dice between the maps of the two passes; 1 after a single pass, and 0 where the second one strays."""


def checked_box(box: Sequence[float]) -> np.ndarray:
    """Give a user's (x, y, width, height, angle) as an array, or raise `InputError`."""
    numbers = np.array(box)
    if not (
        numbers.shape == (5,) and numbers.dtype.kind in "if" and np.isfinite(numbers).all() and min(numbers[2:4]) > 0
    ):
        raise InputError("a box is five numbers: x, y, width, height (both positive) and angle in degrees")
    return numbers.astype(float)


def displayed_boxes(boxes: np.ndarray, geometry: Geometry, count: int) -> np.ndarray:
    """Give one box, or one for each frame, as (count, 5) boxes whose width is negative on a mirrored display."""
    return np.broadcast_to(boxes, (count, 5)) * [1, 1, np.prod(geometry.flips), 1, 1]


def detect_boxes(
    frames: np.ndarray,
    geometry: Geometry,
    locate: Locator,
    view_size: tuple[int, int],
    *,
    second_pass: bool = False,
    given_boxes: np.ndarray | None = None,
    batch_size: int = 4,
    with_companion: bool = False,
    skipped: np.ndarray | None = None,
    pieces: np.ndarray | None = None,
    times_s: np.ndarray | None = None,
    first_pass: Detection | None = None,
) -> Detection:
    """Find the box of every frame.

    Args:
        frames: (T, H, W) 8-bit frames.
        geometry: their layout.
        locate: the network.
        view_size: the width and height of the views that the network takes.
        second_pass: run the network again on a close view of each box, and mix the two passes' maps.
        given_boxes: (T, 5) boxes that replace the network's. It then sees only their surroundings.
        batch_size: how many frames the network gets at most at once. Batches run side by side on threads.
        with_companion: give the second pass a second channel, with the other end of each frame's beat.
        skipped: marks frames, such as those of a flash, that have no say in where the ventricle is.
        pieces: (T,) numbers that change wherever the picture jumps.
        times_s: the (T,) frame times. If they are known and there is a second pass, the first sees only about 15 frames
            a second.
        first_pass: what this network's first pass found in these frames, if it has run already.
    """
    count, aspect = len(frames), geometry.aspect
    skipped = np.zeros(count, bool) if skipped is None else skipped
    pieces = np.zeros(count) if pieces is None else pieces

    def run_pass(
        numbers: np.ndarray, views: np.ndarray, companion: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> Detection:
        def run_batch(part: slice) -> tuple[np.ndarray, np.ndarray]:
            own = numbers[part]
            channels = [warp(frames[own], views[own], view_size), *([companion(own)] if companion else [])]
            return _located(locate, np.stack(channels, axis=1))

        found = _in_picture(*_in_batches(run_batch, len(numbers), batch_size), views[numbers], view_size[0], aspect)
        return found if given_boxes is None else found._replace(boxes=given_boxes[numbers])

    every = np.arange(count)
    if given_boxes is not None:
        first = run_pass(every, np.stack([_view_round(box, aspect, view_size) for box in given_boxes]))
    elif first_pass is not None:
        first = first_pass
    else:
        whole = np.broadcast_to(sector_view(frames.shape[1:], geometry, view_size), (count, 3, 3))
        first = _now_and_then(lambda numbers: run_pass(numbers, whole), count, times_s if second_pass else None)
    if not second_pass:
        return first
    area, squares = (product_sums(first.maps[:, 0], own) for own in (np.ones_like(first.maps[:, 0]), first.maps[:, 0]))
    usual = usual_boxes(first.boxes, squares / (area + 255) * ~skipped, pieces)
    is_astray = strays(first.boxes, usual, aspect)
    views, companion = close_view(np.where(is_astray[:, None], usual, first.boxes), view_size[0], aspect=aspect), None
    if with_companion and count > 1:
        companion = _companion_views(frames, geometry, views, view_size, *companions(area, is_astray | skipped, pieces))
    second = _mixed(first, run_pass(every, views, companion), is_astray)
    is_lost = strays(second.boxes, usual, aspect) & (count >= 5)
    return second._replace(boxes=np.where(is_lost[:, None], usual, second.boxes), agreement=second.agreement * ~is_lost)


def _now_and_then(run_pass: Callable[[np.ndarray], Detection], count: int, times_s: np.ndarray | None) -> Detection:
    """A pass whose view is the same in all frames. It leaves out those that lie between two close, like ones."""
    every = np.arange(count)
    intervals = np.ones(1) if times_s is None or count < 2 else np.diff(times_s)
    step = int(_FIRST_PASS_INTERVAL_S / max(np.median(intervals), 1e-3))
    if step < 2:
        return run_pass(every)
    seen = np.union1d(
        every[::step], [0, count - 1, *(np.flatnonzero(intervals > _FIRST_PASS_INTERVAL_S)[:, None] + [0, 1]).flat]
    )
    found = run_pass(seen)
    before = np.minimum(np.searchsorted(seen, every, side="right"), len(seen) - 1) - 1
    shares = ((every - seen[before]) / np.diff(seen)[before]).astype(np.float32)
    boxes = found.boxes[before] + shares[:, None] * np.diff(found.boxes, axis=0)[before]
    maps = blended(found.maps[before], found.maps[before + 1], shares)
    is_jump = (soft_dice(found.maps[:-1], found.maps[1:]) < _ALIKE) | strays(found.boxes[:-1], found.boxes[1:])
    if len(doubtful := np.flatnonzero(is_jump[before] & (shares % 1 > 0))):
        boxes[doubtful], maps[doubtful], *_ = run_pass(doubtful)
    return Detection(boxes, maps, found.map_to_picture[before], np.ones(count))


def find_atria(frames: np.ndarray, boxes: np.ndarray, aspect: float, locate: Locator, size: int) -> np.ndarray:
    """Give the left atrium's (T, 40, 2) outlines in the pixels of (T, H, W) frames, from a view below each box.

    An outline is NaN where the network, whose fourth class must be the atrium, finds none.
    """
    views = atrium_view(boxes, size, aspect=aspect)

    def run_batch(part: slice) -> tuple[np.ndarray, np.ndarray]:
        return _located(locate, warp(frames[part], views[part], (size, size))[:, None])

    found = _in_picture(*_in_batches(run_batch, len(frames), _ATRIA_AT_ONCE), views, size, aspect)
    return move_points(np.stack([atrium_outline(maps[2] / 255) for maps in found.maps]), found.map_to_picture)


def _in_batches(
    run_batch: Callable[[slice], tuple[np.ndarray, np.ndarray]], count: int, batch_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """The boxes and maps of `count` views, from batches that run side by side."""
    # Even batches suit two threads. They never depend on the number of threads, so neither does the rounding.
    parts = chunks(count, math.ceil(count / (2 * math.ceil(count / (2 * batch_size)))))
    boxes, maps = zip(*thread_map(run_batch, parts), strict=True)
    return np.concatenate(boxes), np.concatenate(maps)


def _located(locate: Locator, channels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The boxes and 8-bit maps that the network finds in (B, C, H, W) channels."""
    boxes, probabilities = locate(channels)
    return boxes, np.zeros((len(boxes), 0, 1, 1), np.uint8) if probabilities is None else to_bytes(
        255 * probabilities[:, 1:]
    )


def _in_picture(boxes: np.ndarray, maps: np.ndarray, views: np.ndarray, width: int, aspect: float) -> Detection:
    """What was found in views of that `width`, which the matrices `views` take to the picture."""
    step = width / maps.shape[-1]
    to_picture = views @ affine(shift=(step - 1) / 2, scale=step)
    return Detection(move_boxes(boxes, views, aspect=aspect), maps, to_picture, np.ones(len(boxes)))


def _companion_views(
    frames: np.ndarray,
    geometry: Geometry,
    views: np.ndarray,
    size: tuple[int, int],
    ends: np.ndarray,
    shares: np.ndarray,
) -> Callable[[np.ndarray], np.ndarray]:
    """A function that gives some frames' companions. Each ED and ES frame is shrunk once, since many frames use it."""
    to_picture = sector_view(frames.shape[1:], geometry, _COMPANION_SIZE)
    used, places = np.unique(ends, return_inverse=True)
    shrunk, places = warp(frames[used], to_picture, _COMPANION_SIZE), places.reshape(ends.shape)

    to_shrunk = np.linalg.inv(to_picture) @ views

    def companion(numbers: np.ndarray) -> np.ndarray:
        return warp(
            blended(shrunk[places[numbers, 0]], shrunk[places[numbers, 1]], shares[numbers]), to_shrunk[numbers], size
        )

    return companion


def sector_view(shape: tuple[int, ...], geometry: Geometry, size: tuple[int, int]) -> np.ndarray:
    """Give the matrix from a view of the whole sector, in the usual display, to the pixels of a picture of `shape`."""
    if geometry.sector is None:
        bounds = np.array([0, 0, shape[1], shape[0]]) - 0.5
    else:  # the sides of a dark sector go unseen, and that must not enlarge the heart
        bounds = outline_bounds(geometry.fan(shape))
        width, depth = bounds[2] - bounds[0], (bounds[3] - bounds[1]) * geometry.aspect
        bounds += max(_LEAST_SECTOR_WIDTH * depth - width, 0) * np.array([-0.5, 0, 0.5, 0])
    flips = np.array(geometry.flips)
    return view_matrix(bounds, size, geometry.aspect) @ affine(shift=(np.array(size) - 1) * (flips < 0), scale=flips)


def _view_round(box: np.ndarray, aspect: float, size: tuple[int, int]) -> np.ndarray:
    """The matrix from a view of a usual sector round `box` to the picture."""
    upright = box_matrix(np.array([*box[:2], np.sign(box[2]), 1, box[4]]), aspect=aspect)
    return upright @ view_matrix(_SECTOR_IN_BOX_HEIGHTS * box[3], size)


def _mixed(first: Detection, second: Detection, is_astray: np.ndarray) -> Detection:
    """The second pass's cavity and wall, with the first one's maps mixed in unless that went astray."""
    second_to_first = np.linalg.inv(first.map_to_picture) @ second.map_to_picture
    maps, agreement = np.empty_like(second.maps[:, :2]), np.empty(len(is_astray))

    def mix(part: slice) -> None:
        wide = warp_channels(first.maps[part, :2], second_to_first[part], second.maps.shape[:1:-1])
        maps[part] = blended(second.maps[part, :2], wide, _FIRST_PASS_SHARE * ~is_astray[part])
        agreement[part] = soft_dice(second.maps[part, :2], wide)

    thread_map(mix, chunks(len(maps), most=64))
    return second._replace(maps=maps, agreement=np.where(is_astray, _ASTRAY_AGREEMENT, agreement))
