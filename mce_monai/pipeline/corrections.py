"""The fourth stage: a person's tracings correct the contours."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mce_monai.clinical.areas import cavity_area
from mce_monai.clinical.edits import Edits
from mce_monai.clinical.function.given_frames import checked_frames
from mce_monai.compiled import thread_map
from mce_monai.errors import InputError
from mce_monai.io.digests import digest
from mce_monai.pipeline.contours import Contours
from mce_monai.pipeline.labels import labels_on, name_of
from mce_monai.shape.corrections import spread_tracings
from mce_monai.shape.landmarks import CAVITY, WALL, label_from_landmarks, landmarks_from_cavity, landmarks_from_label

_UNTOUCHED = 0.002  # of a frame's labelled pixels; rounding a stored contour changes fewer


@dataclass(frozen=True)
class Segmentation:
    """A label map that a person has drawn or corrected in a viewer. It may label any frames, and the cavity alone."""

    labels: Path | np.ndarray
    earlier_landmarks: np.ndarray | None = None
    """The (T, 76, 2) landmarks of a stored result, from whose mask it may have been made."""


def correct(contours: Contours, edits: Edits) -> Contours:
    """Give each traced frame its tracing, and let all others follow, though not across a change of scale.

    So that a traced ED or ES stays one, beats are still found in the model's curve, unless most frames were traced.
    """
    if not edits.tracings:
        return contours
    points, square = contours.landmarks, np.array([1, contours.calibration.aspect])
    frames = checked_frames("the tracings", list(edits.tracings), len(points))
    traced = np.array(list(edits.tracings.values()))
    tracings = dict(zip(frames, traced * square, strict=True))
    corrected = spread_tracings(points * square, tracings, contours.magnification) / square
    corrected[frames] = traced
    is_traced, fit = np.isin(np.arange(len(points)), frames), contours.fit
    if fit is not None:
        fit = replace(fit, traced=is_traced, uncertainty_px=fit.uncertainty_px * ~is_traced[:, None])
    beat_curve = cavity_area(points) if is_traced.mean() <= 0.5 else None
    return replace(contours, landmarks=corrected, fit=fit, beat_curve=beat_curve)


def take_in(segmentation: Segmentation, edits: Edits, contours: Contours, frame_shape: tuple[int, ...]) -> Edits:
    """Give `edits` with the tracings of a segmentation, unless they hold that label map's already.

    The map may be one that we wrote. A frame that shows the fitted, the corrected or the earlier contours is then no
    tracing, since nobody has touched it. `frame_shape` is the clip's (H, W).
    """
    before, own_digest = edits.given.get("segmentation", {}), digest(segmentation.labels)
    if before.get("digest") == own_digest:
        return edits
    ours = [correct(contours, edits).landmarks, contours.landmarks]
    if (earlier := segmentation.earlier_landmarks) is not None and earlier.shape == contours.landmarks.shape:
        ours.append(earlier)

    def tracing_in(frame: int) -> list[list[float]] | None:
        try:
            return _tracing(labels[frame], [points[frame] for points in ours], contours.calibration.aspect)
        except InputError as error:
            raise InputError(f"frame {frame}: {error}") from None

    try:
        labels = labels_on(segmentation.labels, contours.calibration, (len(contours.landmarks), *frame_shape))
        labelled = np.flatnonzero(labels.max(axis=(1, 2))).tolist()
        found = dict(zip(labelled, thread_map(tracing_in, labelled), strict=True))
    except InputError as error:
        raise InputError(f"segmentation {name_of(segmentation.labels)}: {error}") from None
    withdrawn = {frame: None for frame in before.get("frames", ()) if frame not in found}
    tracings = {frame: points for frame, points in found.items() if points is not None}
    frames = sorted({*before.get("frames", ()), *tracings} - set(withdrawn))
    given = edits.given | {"segmentation": {"digest": own_digest, "frames": frames}}
    return edits.patched({"tracings": withdrawn | tracings, "given": given})


def _tracing(label: np.ndarray, ours: list[np.ndarray], aspect: float) -> list[list[float]] | None:
    """One frame's landmarks, or None if its label map is a drawing of one of `ours`."""
    has_wall = (label == WALL).any()
    for drawn in (label_from_landmarks(points, label.shape) for points in ours):
        if np.count_nonzero(label != (drawn if has_wall else drawn == CAVITY)) <= _UNTOUCHED * np.count_nonzero(label):
            return None
    if has_wall:
        return landmarks_from_label(label, aspect=aspect).tolist()
    return landmarks_from_cavity(label == CAVITY, ours[0], aspect=aspect).tolist()
