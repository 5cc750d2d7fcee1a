"""Longitudinal strain of the endocardium, and the ejection fraction, from material points that follow the speckle."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mce_monai.clinical.findings import Findings
from mce_monai.clinical.function.discs import disc_volume, discs_in
from mce_monai.clinical.function.intervals import ends_of, with_intervals
from mce_monai.clinical.function.wall_curves import curve_table
from mce_monai.clinical.function.wall_scores import classes_of, score_index, scores_by_strain
from mce_monai.imaging.polygons import nearest_on_line
from mce_monai.motion.mesh import APEX, PLACES, segment_lengths, strain_curves, wall_lines
from mce_monai.motion.spans import Span
from mce_monai.motion.tracker import Tracks

# Half-widths over the tracker's expected errors that cover 95% of simulated hearts over the training patients.
_GLS_WIDTH, _SEGMENT_WIDTH = 3.6, 2.6
# Strains with larger expected errors are withheld: their intervals would reach beyond 7 and 10 points on each side.
_LARGEST_GLS_ERROR, _LARGEST_SEGMENT_ERROR = 2.0, 3.7
_LEAST_LIKENESS = 0.12  # pure noise has less, and may yet fit a segment by chance
_LEAST_BEAT = 0.5  # of the strongest beat's strain; less is a beat that the contours imagined
_LEAST_PEAK_PERCENT = -4.0  # a flatter curve has no peak to time


class _TrackedBeat(NamedTuple):
    """One beat from its tracked end-diastole on. Places have the same unit along x and y."""

    tracks: Tracks
    frames: np.ndarray
    """The (N,) indices in the clip."""
    strains: np.ndarray
    """(N, 7): the whole endocardium's, then each segment's."""
    es: int
    """The end-systole's place in `frames`."""
    tracked: np.ndarray
    """The (2, 37, 2) endocardium at end-diastole and end-systole."""
    contours: np.ndarray
    """The same by the contours alone."""


def measure_tracked_strain(
    tracks: Sequence[Tracks], landmarks: np.ndarray, spans: Sequence[Span], aspect: float, times_s: np.ndarray | None
) -> Findings:
    """Give the mean strains of some beats' `tracks`.

    `spans` are the beats' frames. `measure_wall_motion` describes the other arguments, and the result.
    """
    beats = [_tracked_beat(own, landmarks, span, aspect) for own, span in zip(tracks, spans, strict=True)]
    strongest = min(beat.strains[beat.es, 0] for beat in beats)
    beats = [beat for beat in beats if beat.strains[beat.es, 0] <= max(_LEAST_BEAT * strongest, strongest)]

    strains = np.mean([beat.strains[beat.es] for beat in beats], axis=0)
    # Clutter and a misplaced contour are alike in every beat, so more beats do not narrow an interval.
    errors = np.mean([beat.tracks.strain_errors for beat in beats], axis=0)
    is_given = np.append(errors[0] <= _LARGEST_GLS_ERROR, errors[1:] <= _LARGEST_SEGMENT_ERROR)
    likeness = float(np.mean([beat.tracks.likeness for beat in beats]))
    is_given &= likeness >= _LEAST_LIKENESS

    measures: dict[str, Any] = {"tracked_beats": len(beats), "speckle_likeness": likeness}
    if is_given[0]:
        measures |= with_intervals({"gls_percent": float(strains[0])}, {"gls_percent": _GLS_WIDTH * errors[0]})
        measures |= _against_contours(beats)

    low, high = ends_of("strain_percent")
    of_segments, half_widths = strains[1:], _SEGMENT_WIDTH * errors[1:]
    values = {"strain_percent": of_segments, low: of_segments - half_widths, high: of_segments + half_widths}
    columns: dict[str, Any] = {
        name: np.where(is_given[1:], own, np.nan) for name, own in (values | _peaks(beats, times_s)).items()
    }
    scores = scores_by_strain(columns["strain_percent"], columns[low], columns[high])
    measures |= score_index(scores)
    columns["wall_motion"] = classes_of(scores)
    columns["tracking_confidence"] = np.mean([beat.tracks.strain_confidence[1:] for beat in beats], axis=0)

    given_curves = [np.where(is_given, beat.strains, np.nan) for beat in beats]
    curves = curve_table("strain_percent", ("global", *PLACES), [beat.frames for beat in beats], given_curves)
    return Findings(measures, {"strain": columns, "wall_curves": curves}, {"tracks": [*map(_for_viewer, beats)]})


def _tracked_beat(tracks: Tracks, landmarks: np.ndarray, span: Span, aspect: float) -> _TrackedBeat:
    square = np.array([1.0, aspect])
    inner, es = tracks.points[tracks.ed :, 0] * square, tracks.es - tracks.ed
    contours, _ = wall_lines(landmarks[span.frames[[tracks.ed, tracks.es]]] * square)
    strains = np.column_stack(strain_curves(inner))
    return _TrackedBeat(tracks, span.frames[tracks.ed :], strains, es, inner[[0, es]], contours)


def _peaks(beats: Sequence[_TrackedBeat], times_s: np.ndarray | None) -> dict[str, np.ndarray]:
    """Each segment's greatest shortening, even after systole, and when it comes. Only a beat that runs on shows it."""
    whole = [beat for beat in beats if beat.frames[0] < beat.frames[beat.es] < beat.frames[-1]]
    if not whole:
        return {}
    peaks = np.mean([beat.strains[:, 1:].min(axis=0) for beat in whole], axis=0)
    places = [beat.strains[:, 1:].argmin(axis=0) for beat in whole]
    timings = {"time_to_peak_systoles": [own / beat.es for own, beat in zip(places, whole, strict=True)]}
    if times_s is not None:
        timings["time_to_peak_ms"] = [
            1000 * (times_s[beat.frames[own]] - times_s[beat.frames[0]])
            for own, beat in zip(places, whole, strict=True)
        ]
    has_peak = peaks <= _LEAST_PEAK_PERCENT
    return {"peak_strain_percent": peaks} | {
        name: np.where(has_peak, np.mean(own, axis=0), np.nan) for name, own in timings.items()
    }


def _against_contours(beats: Sequence[_TrackedBeat]) -> dict[str, float]:
    """The tracked ejection fraction, and how far the tracks differ from the contours in the same frames."""
    lines = np.array([[beat.tracked for beat in beats], [beat.contours for beat in beats]])
    discs = discs_in(lines, (lines[..., 0, :] + lines[..., -1, :]) / 2, lines[..., APEX, :])
    volumes, lengths = disc_volume(discs).mean(axis=1), segment_lengths(lines).sum(axis=-1).mean(axis=1)
    tracked_ef, contour_ef = 100 * (1 - volumes[:, 1] / volumes[:, 0])
    tracked_gls, contour_gls = 100 * (lengths[:, 1] / lengths[:, 0] - 1)
    tracked, contours = lines[:, :, 1]
    gaps = np.linalg.norm(nearest_on_line(contours, tracked) - tracked, axis=-1)
    return {
        "tracked_ef_percent": float(tracked_ef),
        "ef_disagreement_percent": float(tracked_ef - contour_ef),
        "gls_disagreement_percent": float(tracked_gls - contour_gls),
        "border_disagreement_percent": float(100 * gaps.mean() / discs.length[1, :, 0].mean()),
    }


def _for_viewer(beat: _TrackedBeat) -> dict[str, Any]:
    return {
        "frames": beat.frames,
        "es_frame": int(beat.frames[beat.es]),
        "points": beat.tracks.points[beat.tracks.ed :].round(1),
        "confidence": beat.tracks.confidence.round(2),
    }
