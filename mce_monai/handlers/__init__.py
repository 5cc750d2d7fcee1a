"""Ignite handlers."""

from mce_monai.handlers.base import CaseWriter
from mce_monai.handlers.biplane import BiplanePair
from mce_monai.handlers.budget import TimeBudget
from mce_monai.handlers.contours import ContourWriter, DicomSegmentationWriter, OverlayWriter
from mce_monai.handlers.metrics import CaseMetrics
from mce_monai.handlers.progress import Progress
from mce_monai.handlers.report import ReportWriter
from mce_monai.handlers.results import ResultWriter
from mce_monai.handlers.tracking import MLflowRun, MLflowStage
from mce_monai.handlers.volumes import MaskWriter, PairedIndices, SliceWriter, SurfaceWriter

__all__ = [
    "BiplanePair",
    "CaseMetrics",
    "CaseWriter",
    "ContourWriter",
    "DicomSegmentationWriter",
    "MLflowRun",
    "MLflowStage",
    "MaskWriter",
    "OverlayWriter",
    "PairedIndices",
    "Progress",
    "ReportWriter",
    "ResultWriter",
    "SliceWriter",
    "SurfaceWriter",
    "TimeBudget",
]
