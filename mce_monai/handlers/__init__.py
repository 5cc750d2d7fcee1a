"""Ignite handlers."""

from mce_monai.handlers.base import CaseWriter
from mce_monai.handlers.contours import ContourWriter, OverlayWriter
from mce_monai.handlers.metrics import CaseMetrics
from mce_monai.handlers.progress import Progress
from mce_monai.handlers.results import ResultWriter
from mce_monai.handlers.tracking import MLflowRun, MLflowStage

__all__ = [
    "CaseMetrics",
    "CaseWriter",
    "ContourWriter",
    "MLflowRun",
    "MLflowStage",
    "OverlayWriter",
    "Progress",
    "ResultWriter",
]
