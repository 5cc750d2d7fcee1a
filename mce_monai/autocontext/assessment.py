"""The signs of whether autocontext has found its structure.

Later stages can draw a ventricle from context alone, so the region must also stand out from its surroundings as those
in training did.
"""

from collections.abc import Sequence

import numpy as np

from mce_monai.clinical.findings import Findings
from mce_monai.volume.grid import Volume, resample
from mce_monai.volume.intensity import shell_contrast


def assess_region(
    probabilities: Sequence[Volume],
    images: Sequence[Volume],
    least_contrast: float,
    *,
    is_expected: bool = False,
    agreement: np.ndarray | None = None,
) -> Findings:
    """Compare the first class of each frame's probabilities with that frame's image.

    Args:
        probabilities: each frame's (classes, ...) probabilities, with the background first.
        images: each frame's 8-bit image, on any parallel grid.
        least_contrast: a low `shell_contrast` among the training volumes; 0 turns that check off.
        is_expected: the structure was found in another volume of this heart, so a faint one only asks for review.
        agreement: each frame's Dice between the planes of the first stage and the last forest, if there were planes.
    """
    regions = [frame.values[1] > 0.5 for frame in probabilities]
    if empty := sum(not region.any() for region in regions):
        return Findings(signs={"empty_frames": empty})
    contrasts, confidences = [], []
    for frame, image, region in zip(probabilities, images, regions, strict=True):
        contrasts.append(shell_contrast(resample(image, frame.grid)[0], region, frame.grid.spacing))
        confidences.append(float(frame.values[1][region].mean()))
    standing_out = np.median(contrasts) / least_contrast if least_contrast else 1.0
    findings = Findings({"quality": np.mean(confidences), "contrast": np.median(contrasts)})
    findings.signs = {"relative_contrast": standing_out, "median_confidence": np.median(confidences)}
    if not is_expected:
        findings.signs["unexpected_contrast"] = standing_out
    if agreement is None:
        findings.signs["forests_confidence"] = min(confidences)
        return findings
    findings.tables["frames"] = {"stage_agreement": agreement}
    findings.signs |= {"confidence_after_planes": min(confidences), "stage_agreement": agreement.min()}
    if not is_expected:
        findings.signs["unexpected_agreement"] = np.median(agreement)
    return findings
