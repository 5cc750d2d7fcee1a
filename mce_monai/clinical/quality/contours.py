"""The signs of whether the contours of a 2D clip can be trusted."""

import numpy as np

from mce_monai.clinical.findings import Findings
from mce_monai.shape.contours import FitQuality
from mce_monai.shape.landmarks import cavity_length
from mce_monai.shape.quality import quality_score, relative_uncertainty
from mce_monai.shape.wall import thicknesses

DOUBTFUL_QUALITY = 0.7
_LOST = 0.6


def assess_contours(
    landmarks: np.ndarray,
    fit: FitQuality,
    *,
    pass_agreement: np.ndarray | float = 1.0,
    pixel_width_mm: float | None = None,
    doubtful_below: float = DOUBTFUL_QUALITY,
) -> Findings:
    """Give each frame a quality from 0 to 1, and take the signs of the whole clip.

    Args:
        landmarks: (T, 76, 2) landmarks in pixel widths, along both axes.
        fit: how well they fit.
        pass_agreement: how well the box network's two passes agree in each frame.
        pixel_width_mm: the width of a pixel, if it is known.
        doubtful_below: a frame of lower quality is doubtful.
    """
    uncertainty = fit.uncertainty_px.mean(axis=1)
    quality = quality_score(
        misfit=1 - fit.agreement,
        pass_disagreement=1 - np.asarray(pass_agreement),
        prior_distance=fit.prior_distance,
        uncertainty=relative_uncertainty(landmarks, fit.uncertainty_px),
        jump=fit.jump,
    )
    quality = np.where(fit.traced, 1.0, quality)
    doubtful = (quality < doubtful_below) | _has_collapsed_wall(landmarks)
    columns = {
        "frame": np.arange(len(landmarks)),
        "quality": quality,
        "doubtful": doubtful,
        "fit_agreement": fit.agreement,
        "uncertainty_px": uncertainty,
    }
    findings = Findings({"quality": np.median(quality)}, {"frames": columns})
    findings.signs = {"doubtful_share": doubtful.mean(), "doubtful_frames": doubtful.sum(), "frames": len(doubtful)}
    if not fit.traced.any():
        findings.signs["fit_agreement"] = np.median(fit.agreement)
    else:
        columns["traced"] = fit.traced
        rest = "" if fit.traced.all() else ", and the others follow them"
        findings.notes.append(f"{fit.traced.sum()} of {len(landmarks)} frames were traced by a person{rest}")
    if pixel_width_mm is not None:
        columns["uncertainty_mm"] = uncertainty * pixel_width_mm
        findings.signs["length_mm"] = np.median(cavity_length(landmarks)) * pixel_width_mm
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
