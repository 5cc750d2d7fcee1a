"""MONAI metrics, and summaries of an evaluation."""

from mce_monai.metrics.segmentation import Dice, Hausdorff, Jaccard, LabelMetric, MeanAbsoluteDistance, RegionSize
from mce_monai.metrics.summaries import biplane_agreement, curve_smoothness, discs_of_label, ejection_agreement

__all__ = [
    "Dice",
    "Hausdorff",
    "Jaccard",
    "LabelMetric",
    "MeanAbsoluteDistance",
    "RegionSize",
    "biplane_agreement",
    "curve_smoothness",
    "discs_of_label",
    "ejection_agreement",
]
