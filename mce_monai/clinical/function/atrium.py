"""The left atrium's size at end-systole, when it is largest."""

from collections.abc import Sequence

import numpy as np

from mce_monai.clinical.findings import Findings
from mce_monai.clinical.function.discs import Discs, disc_volume, discs_in, mean_discs
from mce_monai.clinical.quality.coverage import unseen_share
from mce_monai.imaging.polygons import signed_area, signed_distance
from mce_monai.shape.cycle import end_systoles
from mce_monai.shape.landmarks import base_of, cavity_length

_MOST_BEATS = 10
_NEAR_ES = 2  # frames
_MOST_UNSEEN, _WALL_SEEN = 0.2, 0.015  # of the outline; in lengths of the ventricle
_ROOF_SHARE, _ROOF_SEEN = 0.35, 0.02  # likewise


def atrium_frames(area: np.ndarray, times_s: np.ndarray | None) -> np.ndarray:
    """Choose the frames in which to outline the atrium: of up to two both, and else up to ten end-systoles."""
    if len(area) <= 2:
        return np.arange(len(area))
    systoles = end_systoles(area, times_s)[:_MOST_BEATS]
    return systoles if len(systoles) else np.array([area.argmin()])


def measure_atrium(outlines: np.ndarray, landmarks: np.ndarray, es_frames: Sequence[int], fan: np.ndarray) -> Findings:
    """Measure the atrium's area and its single-plane volume by discs, as the mean over some beats.

    Args:
        outlines: its (T, 40, 2) outlines in millimetres, which are NaN in frames that have none.
        landmarks: the ventricle's (T, 76, 2) landmarks in millimetres.
        es_frames: the beats' ES frames. Each takes the nearest outline, if that is at most two frames away.
        fan: the (N, 2) outline of what was scanned, in millimetres.

    Returns:
        The measures, and the `atrium_discs` that `biplane` takes; or a note, if the atrium is not whole in the picture.
    """
    drawn = np.flatnonzero(np.isfinite(outlines).all(axis=(1, 2)))
    nearest = [
        drawn[np.abs(drawn - es).argmin()] for es in es_frames if len(drawn) and np.abs(drawn - es).min() <= _NEAR_ES
    ]
    whole = [frame for frame in nearest if _is_whole(outlines[frame], landmarks[frame], fan)]
    if not whole:
        cause = "it is not whole in the picture" if nearest else "none was outlined at ES"
        return Findings(notes=[f"no size of the left atrium: {cause}"] if es_frames else [])
    discs = Discs(*map(np.array, zip(*map(_discs_of, outlines[whole], base_of(landmarks[whole])), strict=True)))
    area_mm2, volume_ml = np.abs(signed_area(outlines[whole])).mean(), disc_volume(discs).mean()
    return Findings(
        {"atrium_area_mm2": area_mm2, "atrium_volume_ml": volume_ml}, details={"atrium_discs": mean_discs(discs)}
    )


def _is_whole(outline: np.ndarray, landmarks: np.ndarray, fan: np.ndarray) -> bool:
    """Where the sector cuts the atrium off, the network draws a roof just inside the edge."""
    length, reach = cavity_length(landmarks), np.linalg.norm(outline - base_of(landmarks), axis=1)
    roof = outline[reach >= np.quantile(reach, 1 - _ROOF_SHARE)]
    has_roof = signed_distance(fan, *roof.T).min() >= _ROOF_SEEN * length
    return bool(has_roof and unseen_share(outline, fan, _WALL_SEEN * length) <= _MOST_UNSEEN)


def _discs_of(outline: np.ndarray, mitral_middle: np.ndarray) -> Discs:
    """The long axis runs from the middle of the mitral plane through the atrium's own middle, to its roof."""
    direction = outline.mean(axis=0) - mitral_middle
    direction = direction / np.linalg.norm(direction)
    depths = (outline - mitral_middle) @ direction
    return discs_in(outline, mitral_middle + max(depths.min(), 0) * direction, mitral_middle + depths.max() * direction)
