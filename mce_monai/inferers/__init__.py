"""MONAI inferers."""

from mce_monai.inferers.forest import ForestInferer

__all__ = ["ForestInferer"]
