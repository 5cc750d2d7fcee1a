"""The flash: a run of bright frames that destroys the bubbles in the wall."""

import numpy as np
from scipy import ndimage

from mce_monai.compiled import chunks, thread_map
from mce_monai.imaging.warp import warp
from mce_monai.shape.detection import Detection
from mce_monai.shape.landmarks import ENDOCARDIUM, EPICARDIUM

_LEAST_RISE = 22.0  # grey levels; the beat and the refill move the sector's mean by less from one frame to the next
_MOST_FRAMES = 40
_LEAST_FALL = 14.0  # grey levels of the wall, from one frame to the next
_BLOOD_FALL = 6.0  # the flash also darkens the blood a little


def flash_frames(frames: np.ndarray) -> np.ndarray:
    """Return a (T,) mask of the flash frames among (T, H, W) 8-bit frames that are zero outside the sector."""
    step = max(1, frames.shape[1] // 64)
    small = np.concatenate(thread_map(lambda part: frames[part, ::step, ::step].copy(), chunks(len(frames), 64)))
    if len(frames) < 4 or not (lit := np.count_nonzero(small.max(axis=0))):
        return np.zeros(len(frames), bool)
    brightness = small.reshape(len(small), -1).sum(axis=1, dtype=np.uint32) / lit
    # In a triggered clip the flash can be half of all frames, so the usual level is taken below the median.
    rise = brightness - np.percentile(brightness, 35)
    flash = np.zeros(len(frames), bool)
    for (run,) in ndimage.find_objects(ndimage.label(rise > max(_LEAST_RISE, 0.5 * rise.max()))[0]):
        # A flash is brief and ends abruptly, unlike a wave of contrast or a change of gain.
        after = brightness[run.stop : run.stop + 2]
        brief = run.stop - run.start <= _MOST_FRAMES and len(after) > 0
        flash[run] = brief and brightness[run][-2:].max() - after.min() > _LEAST_RISE
        if flash[run.start]:  # a change of depth also darkens the screen, but not most of the pixels that stay lit
            last, then = small[run][-2:].mean(axis=0), small[run.stop : run.stop + 2].mean(axis=0)
            flash[run] = np.median((last - then)[then > 0]) > _LEAST_RISE * 0.6 if then.any() else False
    return flash


def replenishments(flash: np.ndarray) -> list[range]:
    """Return, for each flash in a (T,) mask, the range of frames after it, up to the next flash or the clip's end.

    Example:
        >>> replenishments(np.array([0, 1, 1, 0, 0, 0], bool))
        [range(3, 6)]
    """
    return [range(run.start, run.stop) for (run,) in ndimage.find_objects(ndimage.label(~flash)[0]) if run.start > 0]


def unrecorded_flash_end(frames: np.ndarray, landmarks_px: np.ndarray) -> int | None:
    """Find a flash that left no bright frame, from the wall's sudden darkening against the cavity's base.

    Args:
        frames: the (T, H, W) grey levels.
        landmarks_px: their (T, 76, 2) landmarks.

    Returns:
        The first frame after it, or None if the wall never falls at once to the darkest that it gets.
    """
    inner, outer = landmarks_px[:, ENDOCARDIUM[3:-3]], landmarks_px[:, EPICARDIUM[4:-4]]
    nearest = np.linalg.norm(inner[0, :, None] - outer[0], axis=2).argmin(axis=1)
    wall = np.concatenate([inner + depth * (outer[:, nearest] - inner) for depth in (0.4, 0.5, 0.6)], axis=1)
    left, right = landmarks_px[:, 1:7], landmarks_px[:, 37:31:-1]
    blood = np.concatenate([left + share * (right - left) for share in (0.3, 0.4, 0.5, 0.6, 0.7)], axis=1)

    def mean_level(places: np.ndarray) -> np.ndarray:
        x, y = np.moveaxis(np.clip(np.rint(places), 0, np.array(frames.shape[:0:-1]) - 1).astype(int), -1, 0)
        levels = frames[np.arange(len(frames))[:, None], y, x]
        return levels.sum(axis=1, dtype=float) / np.maximum(np.count_nonzero(levels.any(axis=0)), 1)

    level = mean_level(wall)
    # A change of gain moves the wall and the blood alike.
    falls = np.minimum(-np.diff(level), -np.diff(level - mean_level(blood)) + _BLOOD_FALL)
    if len(frames) < 4 or falls.max() < _LEAST_FALL:
        return refill_start(level)  # a strong flash empties the cavity's base as well
    end = int(falls.argmax()) + 1
    return end if np.percentile(level[end:], 75) - level[end] > _LEAST_FALL / 2 else None


def wall_levels(frames: np.ndarray, found: Detection) -> np.ndarray:
    """Give the wall's (T,) mean grey levels in (T, H, W) frames, by the network's maps and without a contour."""
    height, width = found.maps.shape[2:]
    levels = warp(frames, found.map_to_picture, (width, height))
    # The power leaves out the wall's uncertain edge, into which the bright blood spills.
    weights = (found.maps[:, 1] / np.float32(255)) ** 4 * (levels > 0)
    return (levels * weights).sum(axis=(1, 2)) / np.maximum(weights.sum(axis=(1, 2)), 1e-6)


def refill_start(wall_level: np.ndarray) -> int | None:
    """Give the frame in which the wall's (T,) grey levels fall at once and then begin to recover, or None.

    After a change of gain they stay where they fell, and a bolus fades slowly. The frames may be a sample of a clip.

    Example:
        >>> refill_start(np.array([190, 191, 150, 165, 175, 181, 185, 186]))
        2
    """
    falls, reach = -np.diff(wall_level), max(3, len(wall_level) // 8)
    for start in (np.argsort(-falls)[: np.count_nonzero(falls >= _LEAST_FALL)] + 1).tolist():
        after = wall_level[start + 1 : start + 1 + reach]
        if len(after) >= 3 and np.median(after) - wall_level[start] > _LEAST_FALL / 2:
            return start
    return None
