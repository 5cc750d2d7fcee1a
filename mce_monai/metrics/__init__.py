"""MONAI metrics, and summaries of an evaluation."""

from mce_monai.metrics.segmentation import Dice, Hausdorff, Jaccard, LabelMetric, MeanAbsoluteDistance, RegionSize
from mce_monai.metrics.summaries import curve_smoothness

__all__ = ["Dice", "Hausdorff", "Jaccard", "LabelMetric", "MeanAbsoluteDistance", "RegionSize", "curve_smoothness"]
