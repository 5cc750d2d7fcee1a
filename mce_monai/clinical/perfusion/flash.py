"""The flash: a run of bright frames that destroys the bubbles in the wall."""

import numpy as np
from scipy import ndimage

from mce_monai.compiled import chunks, thread_map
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
        return None
    end = int(falls.argmax()) + 1
    return end if np.percentile(level[end:], 75) - level[end] > _LEAST_FALL / 2 else None
