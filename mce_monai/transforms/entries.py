"""From the tensors of a case to the typed values that the pipeline's stages take."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from monai.config import NdarrayOrTensor

from mce_monai.pipeline.contours import Contours
from mce_monai.shape.contours import FitQuality
from mce_monai.tensors import as_array, calibration_of, landmarks_of, points_on

CONTOUR_ENTRIES = ("fit", "flash", "magnification", "pass_agreement", "atrium", "beat_curve")
"""The entries of a case that `contours_of` takes beside the landmarks, under the same names."""


def contours_of(
    landmarks: NdarrayOrTensor,
    image: NdarrayOrTensor | None = None,
    *,
    fit: FitQuality | None = None,
    flash: NdarrayOrTensor | None = None,
    magnification: NdarrayOrTensor | None = None,
    pass_agreement: NdarrayOrTensor | float = 1.0,
    atrium: NdarrayOrTensor | None = None,
    beat_curve: NdarrayOrTensor | None = None,
) -> Contours:
    """Give (T, 76, 2) landmarks as `Contours`: in the pixels of `image` if that is given, and else in their own."""
    landmarks_of(landmarks)
    grid = landmarks if image is None else image
    points = as_array(landmarks) if image is None else points_on(landmarks, image)
    return Contours(
        points,
        calibration_of(grid, len(points)),
        fit,
        optional_array(flash),
        optional_array(magnification),
        as_array(pass_agreement),
        None if atrium is None else points_on(atrium, grid),
        optional_array(beat_curve),
    )


def contours_in(case: Mapping[Any, Any], landmarks_key: Hashable = "landmarks") -> Contours:
    """Give the contours of a case that has an `image`, with all of `CONTOUR_ENTRIES` that it has."""
    return contours_of(case[landmarks_key], case["image"], **{key: case[key] for key in CONTOUR_ENTRIES if key in case})


def optional_array(values: NdarrayOrTensor | None) -> np.ndarray | None:
    """Give a tensor as an array, and None as it is."""
    return None if values is None else as_array(values)
