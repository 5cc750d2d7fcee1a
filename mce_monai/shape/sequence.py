"""Fitting the shape model to a clip by equation 4 of Li et al., to the letter."""

import numpy as np

from mce_monai.shape.fit import Fit, ShapeFitter


def fit_sequence(
    fitter: ShapeFitter, probabilities: np.ndarray, temporal_weight: float, skipped: np.ndarray
) -> list[Fit]:
    """Fit each frame in turn, with a pull towards the shape of the frame before it.

    Shapes are compared before their pose, each in its own crop.

    Args:
        fitter: the fitter for maps of this size.
        probabilities: (T, C, H, W) maps, each as `ShapeFitter.fit` takes them.
        temporal_weight: beta in equation 4.
        skipped: a (T,) mask of frames that are tied to neither neighbour.

    Returns:
        Each frame's fit, in the pixels of its own map.
    """
    fits = [fitter.fit(probabilities[0])]
    for maps, is_loose in zip(probabilities[1:], skipped[:-1] | skipped[1:], strict=True):
        before, weight = fits[-1], 0 if is_loose else temporal_weight
        fits.append(fitter.fit(maps, start=before.parameters, anchor=before.unposed, temporal_weight=weight))
    return fits
