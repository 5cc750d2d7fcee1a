"""Strain and wall motion of one apical clip: from its speckle if that can be followed, or else from its borders."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from mce_monai.clinical.areas import cavity_area
from mce_monai.clinical.findings import Findings
from mce_monai.clinical.function.beats import Beat
from mce_monai.clinical.function.border_motion import measure_border_motion
from mce_monai.clinical.function.tracked_strain import measure_tracked_strain
from mce_monai.motion.memory import TrackMemory
from mce_monai.motion.mesh import PLACES, SEGMENT_COUNT
from mce_monai.motion.spans import Span, span_of_beat, without_repeats

SPECKLE, BORDERS = "speckle", "borders"
_LEAST_SYSTOLE_STEPS = 6  # in fewer, speckle moves too far from one frame to the next
_MOST_TRACKED_BEATS, _MOST_BORDER_BEATS = 3, 10


def measure_wall_motion(
    frames: np.ndarray,
    landmarks: np.ndarray,
    beats: Sequence[Beat],
    aspect: float = 1.0,
    segments: Sequence[int] = (),
    *,
    times_s: np.ndarray | None = None,
    unusable: np.ndarray | None = None,
    has_speckle: bool = True,
    memory: TrackMemory | None = None,
) -> Findings:
    """Measure the global longitudinal strain, and each segment's motion, over the first few regular beats.

    Args:
        frames: the clip's 8-bit (T, H, W) frames.
        landmarks: its (T, 76, 2) landmarks in pixels.
        beats: its beats.
        aspect: the height of a pixel over its width.
        segments: the seven AHA numbers of the view's wall, from the picture's left, if the view is known.
        times_s: the (T,) frame times in seconds, if known.
        unusable: a (T,) mask of frames that must not be followed, such as a flash or another depth.
        has_speckle: False for contrast echo, whose bubbles are new in every frame.
        memory: that of earlier calls for the same frames and aspect, to save time.

    Returns:
        Nothing without a usable beat. Otherwise the measures `wall_motion_method` and `wall_motion_score_index`, the
        table `strain` with a row for each of six segments, and the table `wall_curves` with their curves.

        With the method `speckle`, a segment has its end-systolic `strain_percent` with a 95% interval, its peak and a
        class, all of which are withheld where it cannot be tracked. If the wall as a whole can be, there are
        `gls_percent` with its interval, `tracked_ef_percent`, and their disagreement with the contours. The detail
        `tracks` has, for each beat, its `frames`, their (N, 3, 37, 2) `points` in pixels, and each one's `confidence`.

        With the method `borders` there is no strain. A segment has its inward motion, its thickening and a class.
    """
    area = cavity_area(landmarks)
    usable = area > 0 if unusable is None else (area > 0) & ~unusable
    clock = np.arange(len(frames)) if times_s is None else times_s
    found_spans = (span_of_beat(beat.ed, beat.es, area, clock, usable) for beat in beats if beat.regular)
    spans = list(islice(filter(None, found_spans), _MOST_BORDER_BEATS))
    if not spans:
        return Findings()

    trackable = _trackable(frames, spans) if has_speckle else []
    if trackable:
        tracks = (memory or TrackMemory()).tracks_of(frames, landmarks, trackable, aspect)
        method, found = SPECKLE, measure_tracked_strain(tracks, landmarks, trackable, aspect, times_s)
        if "gls_percent" not in found.measures:
            found.notes.append("no GLS: too little of the wall's speckle could be followed")
    else:
        method, found = BORDERS, measure_border_motion(landmarks * [1, aspect], spans)
        cause = "systole has too few frames to follow the speckle" if has_speckle else "contrast has no lasting speckle"
        found.notes.append(f"no strain, since {cause}; wall motion comes from the borders")
    columns: dict[str, Any] = {"place": PLACES}
    if segments:
        columns["segment"] = [*segments[:3], *segments[4:]]  # the apical cap has no strain of its own
    columns |= {"method": [method] * SEGMENT_COUNT, "strain_percent": np.full(SEGMENT_COUNT, np.nan)}
    return Findings({"wall_motion_method": method}, {"strain": columns}) + found


def _trackable(frames: np.ndarray, spans: Sequence[Span]) -> list[Span]:
    """The first few beats that have enough different frames in their systole for the speckle to be followed."""
    distinct = (without_repeats(span, frames) for span in spans)
    return list(islice((span for span in distinct if span.es - span.ed >= _LEAST_SYSTOLE_STEPS), _MOST_TRACKED_BEATS))
