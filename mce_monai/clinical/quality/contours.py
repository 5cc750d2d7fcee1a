"""Judging whether the contours of a 2D clip can be trusted."""

import numpy as np

from mce_monai.clinical.findings import Findings
from mce_monai.errors import InputError
from mce_monai.shape.contours import FitQuality
from mce_monai.shape.landmarks import cavity_length
from mce_monai.shape.quality import quality_score, relative_uncertainty
from mce_monai.shape.wall import thicknesses

_PLAUSIBLE_LENGTH_MM = (20, 140)  # from a newborn's ventricle to a grossly dilated one
_DOUBTFUL_SHARE, _LOST = 0.1, 0.6


def assess_contours(
    landmarks: np.ndarray,
    fit: FitQuality,
    *,
    pass_agreement: np.ndarray | float = 1.0,
    pixel_width_mm: float | None = None,
    review_below: float = 0.7,
    fail_below: float = 0.5,
) -> Findings:
    """Give each frame a quality from 0 to 1, and name the reasons to review the clip.

    Args:
        landmarks: (T, 76, 2) landmarks in pixel widths, along both axes.
        fit: how well they fit.
        pass_agreement: how well the box network's two passes agree in each frame.
        pixel_width_mm: the width of a pixel, if it is known.
        review_below: a frame of lower quality is doubtful, and a tenth of the frames being so asks for review.
        fail_below: the least agreement between the median frame's contour and its probability maps.

    Raises:
        InputError: if the agreement is lower than that, which means that there is no ventricle.
    """
    if np.median(fit.agreement) < fail_below and not fit.traced.any():
        raise InputError("no left ventricle was found; is it an apical view, and is the apex up?")
    uncertainty = fit.uncertainty_px.mean(axis=1)
    quality = quality_score(
        misfit=1 - fit.agreement,
        pass_disagreement=1 - np.asarray(pass_agreement),
        prior_distance=fit.prior_distance,
        uncertainty=relative_uncertainty(landmarks, fit.uncertainty_px),
        jump=fit.jump,
    )
    quality = np.where(fit.traced, 1.0, quality)
    doubtful = (quality < review_below) | _has_collapsed_wall(landmarks)
    columns = {
        "frame": np.arange(len(landmarks)),
        "quality": quality,
        "doubtful": doubtful,
        "fit_agreement": fit.agreement,
        "uncertainty_px": uncertainty,
    }
    findings = Findings({"quality": np.median(quality)}, {"frames": columns})
    if fit.traced.any():
        columns["traced"] = fit.traced
        rest = "" if fit.traced.all() else ", and the others follow them"
        findings.notes.append(f"{fit.traced.sum()} of {len(landmarks)} frames were traced by a person{rest}")
    if doubtful.mean() >= _DOUBTFUL_SHARE:
        findings.reasons.append(f"the contour is doubtful in {doubtful.sum()} of {len(doubtful)} frames")
    if pixel_width_mm is not None:
        columns["uncertainty_mm"] = uncertainty * pixel_width_mm
        length_mm = np.median(cavity_length(landmarks)) * pixel_width_mm
        if not _PLAUSIBLE_LENGTH_MM[0] <= length_mm <= _PLAUSIBLE_LENGTH_MM[1]:
            findings.reasons.append(f"the ventricle would be {length_mm:.0f} mm long; check the calibration")
    return findings


def lost_frames(landmarks: np.ndarray, fit: FitQuality) -> np.ndarray:
    """Give the (T,) mask of frames whose contour is no more than a guess from the rest of the clip.

    The (T, 76, 2) landmarks are in pixel widths. In a clip that is mostly such frames, none stands out.
    """
    uncertainty = relative_uncertainty(landmarks, fit.uncertainty_px)
    is_lost = (quality_score(misfit=1 - fit.agreement, uncertainty=uncertainty, jump=fit.jump) < _LOST) & ~fit.traced
    return is_lost & (is_lost.mean() < 0.5)


def _has_collapsed_wall(landmarks: np.ndarray) -> np.ndarray:
    """Where a map shows no wall, the fit agrees with it best by making the wall very thin."""
    across = thicknesses(landmarks)
    return across.min(axis=1) < 0.3 * np.median(across, axis=1)
