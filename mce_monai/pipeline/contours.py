"""The third stage: the shape model is fitted to the maps (Li et al., III-C and III-D)."""

from dataclasses import dataclass, replace

import numpy as np

from mce_monai.clinical.areas import cavity_area
from mce_monai.clinical.function.atrium import atrium_frames
from mce_monai.clinical.quality.second_opinion import SecondOpinion, second_opinion
from mce_monai.networks.myocardium import MyocardiumModel
from mce_monai.pipeline.maps import Maps, Search
from mce_monai.scans import Calibration, Scan
from mce_monai.shape.atrium import ATRIUM_POINTS
from mce_monai.shape.contours import FitQuality, FitSettings, fit_contours


@dataclass(frozen=True)
class Contours:
    """The ventricle's outline in T frames, with all that measuring it needs. What nobody has found is None."""

    landmarks: np.ndarray
    """The (T, 76, 2) points in the picture's pixels."""
    calibration: Calibration
    fit: FitQuality | None = None
    flash: np.ndarray | None = None
    """(T,) whether each frame belongs to a flash, and so has an interpolated contour."""
    magnification: np.ndarray | None = None
    """(T,) each frame's scale against the first."""
    pass_agreement: np.ndarray | float = 1.0
    atrium: np.ndarray | None = None
    """The left atrium's (T, 40, 2) outlines; NaN in frames where it was not looked for."""
    beat_curve: np.ndarray | None = None
    """(T,) the cavity's areas before a person's tracings, in which beats are found."""
    opinion: SecondOpinion | None = None
    """How our network sees the cavity, if these are another model's contours."""
    fit_before_opinion: FitQuality | None = None
    """Their `fit` to that model's maps alone. It says which frames are lost, so that our opinion moves no measure."""


def fit_shape(scan: Scan, search: Search, maps: Maps, model: MyocardiumModel, settings: FitSettings) -> Contours:
    """Fit the model's shape prior to each frame's maps, tie the frames together, and outline the atrium."""
    landmarks, fit = fit_contours(
        model.shape_prior.model,
        maps.crops,
        settings,
        aspect=scan.calibration.aspect,
        times_s=scan.calibration.times_s,
        skipped=search.flash,
        pieces=search.magnification,
        pass_agreement=maps.pass_agreement,
    )
    atrium = outline_atrium(scan, search, landmarks, model)
    return Contours(landmarks, scan.calibration, fit, search.flash, search.magnification, maps.pass_agreement, atrium)


def outline_atrium(scan: Scan, search: Search, landmarks: np.ndarray, model: MyocardiumModel) -> np.ndarray | None:
    """Give the left atrium's (T, 40, 2) outlines at the end-systoles of (T, 76, 2) landmarks, if the model draws it."""
    if not model.box_network.gives_atrium:
        return None
    chosen = atrium_frames(cavity_area(landmarks), scan.calibration.times_s)
    outlines = np.full((len(landmarks), ATRIUM_POINTS, 2), np.nan)
    boxes = search.detection.boxes[chosen]
    outlines[chosen] = model.box_network.find_atria(scan.frames[chosen], boxes, scan.calibration.aspect)
    return outlines


def with_second_opinion(contours: Contours, search: Search) -> Contours:
    """Give another model's contours with our network's opinion of them.

    A mask says nothing of its own doubt, so each border counts as no surer than our maps make it.
    """
    assert contours.fit is not None
    opinion = second_opinion(contours.landmarks, search.detection, contours.calibration.aspect)
    uncertainty = np.maximum(contours.fit.uncertainty_px, opinion.uncertainty_px * ~contours.fit.traced[:, None])
    fit = replace(contours.fit, uncertainty_px=uncertainty)
    return replace(contours, opinion=opinion, fit=fit, fit_before_opinion=contours.fit)
