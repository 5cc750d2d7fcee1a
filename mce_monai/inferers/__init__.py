"""MONAI inferers."""

from mce_monai.inferers.autocontext import AutocontextInferer
from mce_monai.inferers.forest import ForestInferer

__all__ = ["AutocontextInferer", "ForestInferer"]
