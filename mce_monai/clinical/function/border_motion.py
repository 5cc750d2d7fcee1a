"""Wall motion from the contours alone, for clips without speckle to follow."""

from collections.abc import Sequence

import numpy as np

from mce_monai.clinical.findings import Findings
from mce_monai.clinical.function.intervals import ends_of
from mce_monai.clinical.function.wall_curves import curve_table
from mce_monai.clinical.function.wall_scores import border_contraction, classes_of, score_index, scores_by_borders
from mce_monai.motion.mesh import PLACES, border_curves, wall_lines
from mce_monai.motion.spans import Span

# Half-widths that cover 95% of the errors on simulated contrast over the training hearts, in points.
_HALF_WIDTHS = {"inward_motion_percent": 2.4, "thickening_percent": 43.0}
# How far the true contraction lies below and above the measured one there. The contours mostly see too little of it.
_CONTRACTION_BELOW, _CONTRACTION_ABOVE = 20.0, 80.0


def measure_border_motion(landmarks: np.ndarray, spans: Sequence[Span]) -> Findings:
    """Give each segment's inward motion, thickening and class, as the median over some beats.

    Args:
        landmarks: the clip's (T, 76, 2) landmarks, with the same unit along x and y.
        spans: the beats' frames.

    Returns:
        The score index, columns of the table `strain`, and the table `wall_curves` with the inward motion in each frame
        of those beats.
    """
    at_es, inward_curves = [], []
    for span in spans:
        inward, thickening = border_curves(*wall_lines(landmarks[span.frames[span.ed :]]))
        at_es.append([inward[span.es - span.ed], thickening[span.es - span.ed]])
        inward_curves.append(inward)
    inward, thickening = np.median(at_es, axis=0)
    columns: dict[str, np.ndarray] = {}
    for (name, half_width), values in zip(_HALF_WIDTHS.items(), (inward, thickening), strict=True):
        low, high = ends_of(name)
        columns |= {name: values, low: values - half_width, high: values + half_width}
    contraction = border_contraction(inward, thickening)
    ends = contraction - _CONTRACTION_BELOW, contraction + _CONTRACTION_ABOVE
    names = ("border_contraction_percent", *ends_of("border_contraction_percent"))
    scores = scores_by_borders(contraction, *ends)
    of_segments = columns | dict(zip(names, (contraction, *ends), strict=True)) | {"wall_motion": classes_of(scores)}
    curves = curve_table("inward_motion_percent", PLACES, [span.frames[span.ed :] for span in spans], inward_curves)
    return Findings(score_index(scores), {"strain": of_segments, "wall_curves": curves})
