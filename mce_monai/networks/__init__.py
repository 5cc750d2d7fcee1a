"""Torch modules: the box networks, the forest, and the models that hold them."""

from mce_monai.networks.autocontext import AutocontextModel
from mce_monai.networks.box import BoxNetwork, CaffeNet, DenseBoxNet
from mce_monai.networks.forest import RandomForest
from mce_monai.networks.myocardium import ModalityModels, MyocardiumModel, ShapePrior, load_myocardium_model
from mce_monai.networks.planes import PlaneNetwork
from mce_monai.networks.slices import SliceNetwork
from mce_monai.networks.stored import Resizable, StoredModel
from mce_monai.networks.unets import PlaneUNet, VolumeUNet
from mce_monai.networks.views import ViewModel

__all__ = [
    "AutocontextModel",
    "BoxNetwork",
    "CaffeNet",
    "DenseBoxNet",
    "ModalityModels",
    "MyocardiumModel",
    "PlaneNetwork",
    "PlaneUNet",
    "RandomForest",
    "Resizable",
    "ShapePrior",
    "SliceNetwork",
    "StoredModel",
    "ViewModel",
    "VolumeUNet",
    "load_myocardium_model",
]
