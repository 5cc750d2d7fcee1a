"""MONAI inferers. Each is called with a batch and a network, and changes neither."""

from mce_monai.inferers.autocontext import AutocontextInferer
from mce_monai.inferers.forest import ForestInferer
from mce_monai.inferers.myocardium import MyocardiumInferer, VentricleInferer

__all__ = ["AutocontextInferer", "ForestInferer", "MyocardiumInferer", "VentricleInferer"]
