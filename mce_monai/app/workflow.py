"""Running a bundle's config from Python."""

from mce_monai.workflows.running import run_config

__all__ = ["run_config"]
