"""Following one ventricle through a clip, from the boxes that a network finds in each frame by itself."""

import numpy as np
from scipy import ndimage

from mce_monai.shape.clip_model import bridged, frames_of_pieces
from mce_monai.shape.cycle import beat_frames

_WINDOW = 61  # frames over which a heart stays in about one place
_FURTHEST_MOVE, _LARGEST_RATIO, _LARGEST_TURN_DEG = 0.22, 1.4, 22.0  # the move is in box heights


def strays(boxes: np.ndarray, usual: np.ndarray, aspect: float = 1.0) -> np.ndarray:
    """Say for each of (T, 5) boxes whether it lies further from its `usual` one than a beat could take it."""
    moves = np.linalg.norm((boxes[:, :2] - usual[:, :2]) * [1, aspect], axis=1) / usual[:, 3]
    ratios = np.abs(np.log(boxes[:, 2:4] / usual[:, 2:4])).max(axis=1)
    turns = np.abs(boxes[:, 4] - usual[:, 4])
    return (moves > _FURTHEST_MOVE) | (ratios > np.log(_LARGEST_RATIO)) | (turns > _LARGEST_TURN_DEG)


def usual_boxes(boxes: np.ndarray, sureness: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    """Give for each of (T, 5) boxes where the ventricle lies in the frames round it.

    That is a running median, which follows a drift but not a visit to another chamber. The less sure third of the
    frames has no say, and neither has another one of the (T,) `pieces`.
    """
    usual = boxes.copy()
    for frames in frames_of_pieces(pieces):
        if len(frames) >= 5:
            sure = frames[sureness[frames] >= np.percentile(sureness[frames], 33)]
            medians = ndimage.median_filter(boxes[sure], (min(_WINDOW, 2 * len(sure) - 1), 1), mode="reflect")
            usual[frames] = np.stack([np.interp(frames, sure, column) for column in medians.T], axis=1)
    return usual


def companions(area: np.ndarray, unusable: np.ndarray, pieces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Choose what each frame is shown beside: the other end of its own beat.

    Args:
        area: the cavity's (T,) areas.
        unusable: a (T,) mask of frames whose area means nothing.
        pieces: (T,) numbers that change wherever the picture jumps.

    Returns:
        The (T, 2) indices of each frame's ED and ES frame, and the (T,) share of the ES one. That is 1 at ED and 0 at
        ES, and moves evenly in between, so that the contours take no step in mid-beat.
    """
    ends, shares = np.zeros((len(area), 2), int), np.zeros(len(area))
    for piece in frames_of_pieces(pieces):
        curve = bridged(area[piece], unusable[piece])
        length = beat_frames(curve, None)
        smooth = ndimage.gaussian_filter1d(curve, 0.03 * length, mode="nearest")
        for beat in np.array_split(np.arange(len(piece)), max(int(len(piece) / max(length, 6)), 1)):
            clear = beat if unusable[piece[beat]].all() else beat[~unusable[piece[beat]]]
            ed, es = clear[smooth[clear].argmax()], clear[smooth[clear].argmin()]
            ends[piece[beat]] = piece[[ed, es]]
            shares[piece[beat]] = np.clip((smooth[beat] - smooth[es]) / max(smooth[ed] - smooth[es], 1e-9), 0, 1)
    return ends, shares
