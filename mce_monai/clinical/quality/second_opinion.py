"""Our own network as a second opinion on another model's contours."""

from typing import NamedTuple

import numpy as np

from mce_monai.clinical.areas import cavity_area
from mce_monai.clinical.findings import Findings
from mce_monai.imaging.warp import move_points
from mce_monai.shape.cycle import is_beating, is_triggered
from mce_monai.shape.detection import Detection
from mce_monai.shape.landmarks import CAVITY, MIRRORED, label_from_landmarks
from mce_monai.shape.quality import border_uncertainty

_WORST_PERCENT = 10
_LEAST_FRAMES = 5


class SecondOpinion(NamedTuple):
    """How our network sees the cavity in T frames."""

    dice: np.ndarray
    """(T,) its Dice with the contour's cavity."""
    area_px: np.ndarray
    """(T,) its area in the picture's pixels."""
    uncertainty_px: np.ndarray
    """(T, 76) how far its borders lie from the contour's landmarks, in pixel widths."""


def second_opinion(landmarks: np.ndarray, detection: Detection, aspect: float) -> SecondOpinion:
    """Compare (T, 76, 2) landmarks, in pixels of the given `aspect`, with the maps of our network's `detection`."""
    in_maps = move_points(landmarks, np.linalg.inv(detection.map_to_picture))
    to_picture = detection.map_to_picture[:, :2, :2]
    ours = detection.maps[:, 0] > 127
    theirs = label_from_landmarks(in_maps, ours.shape[1:]) == CAVITY
    our_area, shared = ours.sum(axis=(1, 2)), (ours & theirs).sum(axis=(1, 2))
    # Their cavity may reach beyond our maps, and what lies there counts against the overlap.
    their_area = np.maximum(theirs.sum(axis=(1, 2)), cavity_area(in_maps))
    # Landmarks run from the picture's left, but our maps show a mirrored display righted.
    order = MIRRORED if np.linalg.det(to_picture[0]) < 0 else slice(None)
    errors_in_maps = border_uncertainty(detection.maps * np.float32(1 / 255), in_maps[:, order])[:, order]
    errors = errors_in_maps @ to_picture.swapaxes(1, 2)
    return SecondOpinion(
        2 * shared / np.maximum(our_area + their_area, 1),
        detection.maps[:, 0].sum(axis=(1, 2)) / 255 * np.abs(np.linalg.det(to_picture)),
        np.linalg.norm(errors * [1, aspect], axis=2),
    )


def assess_second_opinion(
    opinion: SecondOpinion, landmarks: np.ndarray, is_judged: np.ndarray, times_s: np.ndarray | None
) -> Findings:
    """Give the signs of whether (T, 76, 2) landmarks fit their picture, over the frames in the mask `is_judged`."""
    findings = Findings(tables={"frames": {"second_opinion_dice": opinion.dice}})
    if not is_judged.any():
        return findings
    dice, ours, theirs = opinion.dice[is_judged], opinion.area_px[is_judged], cavity_area(landmarks[is_judged])
    findings.measures["second_opinion_dice"] = np.median(dice)
    findings.signs["second_opinion_dice"] = np.percentile(dice, _WORST_PERCENT)
    # Where the heart does not beat, as in a triggered clip, both curves are noise and need not agree.
    is_beat_seen = is_beating(ours) and not is_triggered(times_s)
    if len(ours) >= _LEAST_FRAMES and is_beat_seen:
        findings.signs["second_opinion_correlation"] = _concordance(ours / ours.mean(), theirs / theirs.mean())
    return findings


def _concordance(first: np.ndarray, second: np.ndarray) -> float:
    """Lin's correlation of two curves with one mean. Unlike Pearson's, it also falls if one of them swings less."""
    covariance = np.cov(first, second)
    return float(2 * covariance[0, 1] / np.trace(covariance))
