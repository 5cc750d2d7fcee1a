"""The flash: a run of bright frames that destroys the bubbles in the wall."""

import numpy as np
from scipy import ndimage

_LEAST_RISE = 22.0  # grey levels; the beat and the refill move the sector's mean by less from one frame to the next
_MOST_FRAMES = 40


def flash_frames(frames: np.ndarray) -> np.ndarray:
    """Return a (T,) mask of the flash frames among (T, H, W) 8-bit frames that are zero outside the sector."""
    step = max(1, frames.shape[1] // 64)
    small = frames[:, ::step, ::step]
    if len(frames) < 4 or not (sector := small.any(axis=0)).any():
        return np.zeros(len(frames), bool)
    brightness = small[:, sector].mean(axis=1)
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
