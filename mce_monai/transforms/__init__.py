"""MONAI transforms. Each has an array form and a dictionary form whose name ends in `d`."""

from mce_monai.transforms.augment import (
    BoxTargetsd,
    RandNoVentricle,
    RandNoVentricled,
    RandPerturbBox,
    RandPerturbBoxd,
    RandScanner,
    RandScannerd,
    RandView,
    RandViewd,
)
from mce_monai.transforms.crop import CropToBox, CropToBoxd, DetectBox, DetectBoxd
from mce_monai.transforms.fit import FitShape, FitShaped
from mce_monai.transforms.intensity import EqualizeHistogram, EqualizeHistogramd, IsolateSector, IsolateSectord
from mce_monai.transforms.landmarks import (
    LabelToLandmarks,
    LabelToLandmarksd,
    LandmarksToBox,
    LandmarksToBoxd,
    LandmarksToLabel,
    LandmarksToLabeld,
)
from mce_monai.transforms.load import LoadLabelMap, LoadLabelMapd, LoadUltrasound, LoadUltrasoundd
from mce_monai.transforms.measure import AssessFit, AssessFitd, MeasureAreas, MeasureAreasd

__all__ = [
    "AssessFit",
    "AssessFitd",
    "BoxTargetsd",
    "CropToBox",
    "CropToBoxd",
    "DetectBox",
    "DetectBoxd",
    "EqualizeHistogram",
    "EqualizeHistogramd",
    "FitShape",
    "FitShaped",
    "IsolateSector",
    "IsolateSectord",
    "LabelToLandmarks",
    "LabelToLandmarksd",
    "LandmarksToBox",
    "LandmarksToBoxd",
    "LandmarksToLabel",
    "LandmarksToLabeld",
    "LoadLabelMap",
    "LoadLabelMapd",
    "LoadUltrasound",
    "LoadUltrasoundd",
    "MeasureAreas",
    "MeasureAreasd",
    "RandNoVentricle",
    "RandNoVentricled",
    "RandPerturbBox",
    "RandPerturbBoxd",
    "RandScanner",
    "RandScannerd",
    "RandView",
    "RandViewd",
]
