"""Ignite engines for training and for running a pipeline over cases."""

from mce_monai.engines.autocontext import AutocontextTrainer
from mce_monai.engines.batches import SeededBatches
from mce_monai.engines.box import BoxTrainer
from mce_monai.engines.cases import CaseEvaluator
from mce_monai.engines.checkpoints import Checkpoints
from mce_monai.engines.forest import ForestTrainer
from mce_monai.engines.frames import TrainingFrames
from mce_monai.engines.view_examples import ViewExamples

__all__ = [
    "AutocontextTrainer",
    "BoxTrainer",
    "CaseEvaluator",
    "Checkpoints",
    "ForestTrainer",
    "SeededBatches",
    "TrainingFrames",
    "ViewExamples",
]
