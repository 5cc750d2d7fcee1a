"""Left-ventricle segmentation and measurement in echocardiography, as a MONAI extension."""

__version__ = "0.1.0"
