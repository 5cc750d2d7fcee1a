"""Finding the ventricle's box in each frame with a network (Li et al., section III-A).

The network runs in up to two passes. The first sees the whole sector, and the second a close view of the box that the
first one found. Both see the usual display, with the apex up, whatever the scanner showed. In a clip, a box that strays
from the others is replaced before the second pass, which may also see the other end of each frame's beat.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mce_monai.compiled import chunks, thread_map
from mce_monai.errors import InputError
from mce_monai.imaging.fan import fit_fan
from mce_monai.imaging.intensity import to_bytes
from mce_monai.imaging.sector import outline_bounds
from mce_monai.imaging.warp import affine, move_points, view_matrix, warp
from mce_monai.shape.atrium import atrium_outline
from mce_monai.shape.boxes import atrium_view, box_matrix, close_view, move_boxes
from mce_monai.shape.crops import warp_channels
from mce_monai.shape.tracking import companions, strays, usual_boxes

_LEAST_SECTOR_WIDTH = 1.2  # as a multiple of its depth
_FIRST_PASS_SHARE = 0.35
_ASTRAY_AGREEMENT = 0.8  # the passes cannot be compared, and the frame was hard enough to mislead one
_COMPANION_SIZE = (256, 256)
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
        upright = np.array([1, self.flips[1]])
        return fit_fan(self.sector * upright, shape, self.aspect) * upright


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
) -> Detection:
    """Find the box of every frame.

    Args:
        frames: (T, H, W) 8-bit frames.
        geometry: their layout.
        locate: the network.
        view_size: the width and height of the views that the network takes.
        second_pass: run the network again on a close view of each box, and mix the two passes' maps.
        given_boxes: (T, 5) boxes that replace the network's. It then sees only their surroundings.
        batch_size: how many frames the network gets at once. Batches run side by side on threads.
        with_companion: give the second pass a second channel, with the other end of each frame's beat.
        skipped: marks frames, such as those of a flash, that have no say in where the ventricle is.
        pieces: (T,) numbers that change wherever the picture jumps.
    """
    count, aspect = len(frames), geometry.aspect
    skipped = np.zeros(count, bool) if skipped is None else skipped
    pieces = np.zeros(count) if pieces is None else pieces

    def run_pass(views: np.ndarray, companion: Callable[[slice], np.ndarray] | None = None) -> Detection:
        def run_batch(part: slice) -> Detection:
            channels = [warp(frames[part], views[part], view_size), *([companion(part)] if companion else [])]
            found = _located(locate, np.stack(channels, axis=1), views[part], aspect)
            return found if given_boxes is None else found._replace(boxes=given_boxes[part])

        return Detection(*map(np.concatenate, zip(*thread_map(run_batch, chunks(count, batch_size)), strict=True)))

    if given_boxes is None:
        first = run_pass(np.broadcast_to(sector_view(frames.shape[1:], geometry, view_size), (count, 3, 3)))
    else:
        first = run_pass(np.stack([_view_round(box, aspect, view_size) for box in given_boxes]))
    if not second_pass:
        return first
    cavity = first.maps[:, 0].astype(np.float32)
    area = cavity.sum(axis=(1, 2))
    usual = usual_boxes(first.boxes, np.square(cavity).sum(axis=(1, 2)) / (area + 255) * ~skipped, pieces)
    is_astray = strays(first.boxes, usual, aspect)
    views, companion = close_view(np.where(is_astray[:, None], usual, first.boxes), view_size[0], aspect=aspect), None
    if with_companion and count > 1:
        companion = _companion_views(frames, geometry, views, view_size, *companions(area, is_astray | skipped, pieces))
    second = _mixed(first, run_pass(views, companion), is_astray)
    is_lost = strays(second.boxes, usual, aspect) & (count >= 5)
    return second._replace(boxes=np.where(is_lost[:, None], usual, second.boxes), agreement=second.agreement * ~is_lost)


def find_atria(frames: np.ndarray, boxes: np.ndarray, aspect: float, locate: Locator, size: int) -> np.ndarray:
    """Give the left atrium's (T, 40, 2) outlines in the pixels of (T, H, W) frames, from a view below each box.

    An outline is NaN where the network, whose fourth class must be the atrium, finds none.
    """
    views = atrium_view(boxes, size, aspect=aspect)
    found = _located(locate, warp(frames, views, (size, size))[:, None], views, aspect)
    return move_points(np.stack([atrium_outline(maps[2] / 255) for maps in found.maps]), found.map_to_picture)


def _located(locate: Locator, channels: np.ndarray, views: np.ndarray, aspect: float) -> Detection:
    """What the network finds in (B, C, H, W) channels, which the matrices `views` take to the picture."""
    boxes, probabilities = locate(channels)
    maps = np.zeros((len(boxes), 0, 1, 1), np.uint8) if probabilities is None else to_bytes(255 * probabilities[:, 1:])
    step = channels.shape[-1] / maps.shape[-1]
    to_picture = views @ affine(shift=(step - 1) / 2, scale=step)
    return Detection(move_boxes(boxes, views, aspect=aspect), maps, to_picture, np.ones(len(boxes)))


def _companion_views(
    frames: np.ndarray,
    geometry: Geometry,
    views: np.ndarray,
    size: tuple[int, int],
    ends: np.ndarray,
    shares: np.ndarray,
) -> Callable[[slice], np.ndarray]:
    """A function that gives some frames' companions. Each ED and ES frame is shrunk once, since many frames use it."""
    to_picture = sector_view(frames.shape[1:], geometry, _COMPANION_SIZE)
    used, places = np.unique(ends, return_inverse=True)
    shrunk, places = warp(frames[used], to_picture, _COMPANION_SIZE), places.reshape(ends.shape)

    def companion(part: slice) -> np.ndarray:
        ed, es = shrunk[places[part, 0]].astype(np.float32), shrunk[places[part, 1]]
        blend = to_bytes(ed + shares[part, None, None].astype(np.float32) * (es - ed))
        return warp(blend, np.linalg.inv(to_picture) @ views[part], size)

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
    wide = warp_channels(first.maps[:, :2], second_to_first, second.maps.shape[:1:-1]).astype(np.float32)
    close = second.maps[:, :2].astype(np.float32)
    agreement = 2 * (wide * close).sum(axis=(1, 2, 3)) / ((wide * wide + close * close).sum(axis=(1, 2, 3)) + 255**2)
    share = np.float32(_FIRST_PASS_SHARE) * ~is_astray[:, None, None, None]
    return second._replace(
        maps=to_bytes(close + share * (wide - close)), agreement=np.where(is_astray, _ASTRAY_AGREEMENT, agreement)
    )
