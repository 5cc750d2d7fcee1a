"""Judging whether autocontext has found its structure.

Later stages can draw a ventricle from context alone, so the region must also stand out from its surroundings as those
in training did.
"""

from collections.abc import Sequence

import numpy as np

from mce_monai.clinical.findings import Findings
from mce_monai.errors import InputError
from mce_monai.volume.grid import Volume, resample
from mce_monai.volume.intensity import shell_contrast

_LEAST_CONFIDENCE, _UNSURE = 0.85, 0.8  # mean probabilities within the region
_LEAST_AFTER_PLANES = 0.87  # below it, a third of the volumes of held-out patients had a Dice under 0.8
_LEAST_AGREEMENT = 0.9
_FAINT, _ABSENT = 0.8, 0.4  # as multiples of the least contrast in training


def assess_region(
    probabilities: Sequence[Volume],
    images: Sequence[Volume],
    least_contrast: float,
    *,
    is_expected: bool = False,
    agreement: np.ndarray | None = None,
) -> Findings:
    """Judge the first class of each frame's probabilities against that frame's image.

    Args:
        probabilities: each frame's (classes, ...) probabilities, with the background first.
        images: each frame's 8-bit image, on any parallel grid.
        least_contrast: a low `shell_contrast` among the training volumes; 0 turns that check off.
        is_expected: the structure was found in another volume of this heart, so a faint one only asks for review.
        agreement: each frame's Dice between the planes of the first stage and the last forest, if there were planes.

    Raises:
        InputError: if no region was found, or if it is too faint to be the structure.
    """
    contrasts, confidences = [], []
    for frame, image in zip(probabilities, images, strict=True):
        if not (region := frame.values[1] > 0.5).any():
            raise InputError("nothing like the trained structure was found")
        contrasts.append(shell_contrast(resample(image, frame.grid)[0], region, frame.grid.spacing))
        confidences.append(float(frame.values[1][region].mean()))
    standing_out = np.median(contrasts) / least_contrast if least_contrast else 1.0
    is_unsure = np.median(confidences) < _UNSURE
    if not is_expected and is_unsure and agreement is not None and np.median(agreement) < _LEAST_AGREEMENT:
        raise InputError("no left ventricle was found; the planes and the forests agree on none")
    if not is_expected and standing_out < (_FAINT if is_unsure else _ABSENT):
        raise InputError(
            "nothing like the trained structure was found: the best region does not stand out from its surroundings"
        )
    findings = Findings({"quality": np.mean(confidences), "contrast": np.median(contrasts)})
    if standing_out < _FAINT:
        findings.reasons.append("the region stands out less than those in training did")
    if min(confidences) < (_LEAST_CONFIDENCE if agreement is None else _LEAST_AFTER_PLANES):
        findings.reasons.append("the forests are unsure of the region")
    if agreement is not None:
        findings.tables["frames"] = {"stage_agreement": agreement}
        if agreement.min() < _LEAST_AGREEMENT:
            findings.reasons.append(f"the planes and the forests disagree, down to a Dice of {agreement.min():.2f}")
    return findings
