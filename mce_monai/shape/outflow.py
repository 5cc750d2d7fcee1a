"""Looking for the outflow tract, which is what sets an A3C apart from an A2C.

Below the base of an A2C lies one chamber, the atrium. In an A3C the aorta runs beside it: a channel of blood between
two walls, on the side of the septum. Under contrast the right ventricle also shines beyond that septum.
"""

import numpy as np
from scipy import ndimage

from mce_monai.imaging.warp import affine, warp
from mce_monai.shape.boxes import box_matrix
from mce_monai.shape.detection import Detection

_ACROSS, _BELOW = np.linspace(-0.6, 0.9, 61), np.linspace(0.53, 0.73, 9)  # in box coordinates
_USUAL_RISE = 0.1  # of the way from the wall's brightness to the blood's
_SLANTS = (-0.4, 0.0, 0.5, 1.0)
_DIVIDERS, _WIDTHS, _ATRIUM = slice(20, 33), (10, 13, 16), 8  # in steps of `_ACROSS`


def outflow_evidence(frames: np.ndarray, detection: Detection, aspect: float) -> float:
    """Say how clearly (T, H, W) frames show an outflow tract: up to 1, with none at about 0 or less.

    It is how much more like the wall the two sides of a channel look than the channel and the atrium beside it.
    """
    views = warp(frames, detection.map_to_picture, detection.maps.shape[:1:-1]).astype(float)
    blood, wall = (
        np.average(views, weights=(maps > 200) * (views > 0) + 1e-9) for maps in detection.maps.swapaxes(0, 1)[:2]
    )
    if abs(wall - blood) < 8:
        return 0.0
    steps = np.diff(_ACROSS)[0], np.diff(_BELOW)[0]
    evidence = [_right_ventricle(frames, detection, aspect) / (blood - wall) - _USUAL_RISE] if blood > wall else []
    for slant in _SLANTS:
        to_box = affine(shift=(_ACROSS[0], _BELOW[0]), scale=steps)
        to_box[0, 1] = slant * steps[1]
        strips = warp(frames, box_matrix(detection.boxes, aspect=aspect) @ to_box, (len(_ACROSS), len(_BELOW)))
        profile = ndimage.gaussian_filter1d(
            np.clip((strips.mean(axis=(0, 1)) - blood) / (wall - blood), -0.2, 1.2), 0.7
        )
        for divider in range(_DIVIDERS.start, _DIVIDERS.stop):
            atrium = profile[divider - _ATRIUM : divider - 2].mean()
            for width in _WIDTHS:
                channel = profile[divider + 3 : divider + width - 2].mean()
                evidence.append(min(profile[divider], profile[divider + width]) - max(atrium, channel))
    return float(max(evidence))


def _right_ventricle(frames: np.ndarray, detection: Detection, aspect: float) -> float:
    """By how many grey levels the picture brightens again beyond the right wall's middle and base."""
    to_box = affine(shift=(0.3, -0.05), scale=(0.03, 0.04))
    rows = warp(frames, box_matrix(detection.boxes, aspect=aspect) @ to_box, (15, 9)).mean(axis=0)
    rows = ndimage.gaussian_filter(rows, 1.0)
    return float(np.median((rows - np.minimum.accumulate(rows, axis=1)).max(axis=1)))
