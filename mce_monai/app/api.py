"""The product as three Python calls. Each runs the stages that the command runs, and writes nothing."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mce_monai.app.inputs import find_inputs, frame_folders_of, grouped, units_of_entries
from mce_monai.app.result import Result
from mce_monai.app.units import UnitAnalyser
from mce_monai.cases import Case
from mce_monai.errors import InputError
from mce_monai.pipeline.models import ClipModels
from mce_monai.pipeline.options import Options, plain_array
from mce_monai.pipeline.stages import ClipStages, Stages, VolumeStages

__all__ = ["Pipeline", "Result", "perfusion", "segment", "segment3d"]

Source = str | os.PathLike[str] | np.ndarray
"""A file, a folder of frames, or an array."""
Spacing = float | Sequence[float] | None
_ONLY_FOR_COMMANDS = ("input", "output_dir", "track", "redo")


class Pipeline:
    """Analyses one source after another with the same options, and loads its models only once.

    Args:
        command: `segment`, `perfusion` or `segment3d`.
        device: where our 2D network runs; by default on CUDA if there is one. All else runs on the CPU.
        options: that command's options, with underscores for hyphens; also `alpha` and `tree_depth` in 2D, and
            `stop_after_stage` and `temporal` in 3D, as the bundles have them.

    Raises:
        InputError: for an unknown option, a wrong value, or a model that cannot be read.
    """

    def __init__(self, command: str, *, device: str | torch.device | None = None, **options: Any) -> None:
        if refused := [key for key in _ONLY_FOR_COMMANDS if key in options]:
            raise InputError(f"{refused[0]} belongs to the command; a call writes nothing until Result.save")
        self.options = Options.of(command, **options)
        self._analyser = UnitAnalyser(_stages_on(_usable(device), self.options))

    def __call__(self, source: Source | Sequence[Source]) -> Result:
        """Give the result of one source, or of the two of a pair. An unusable source gives a failed result."""
        cases = self._cases_of(list(source) if isinstance(source, list | tuple) else [source])
        units = units_of_entries(grouped(cases, self.options), self._analyser.stages.other_model)
        if len(units) != 1:
            raise InputError(f"a call takes one input or one pair, not {len(cases)} inputs; the command takes many")
        *first, result = self._analyser.results(self._analyser.stamped(units[0]))
        result.partner = first[0] if first else None
        return result

    def _cases_of(self, sources: Sequence[Any]) -> list[Case]:
        cases: list[Case] = []
        for source in sources:
            if isinstance(source, str | os.PathLike):
                cases += find_inputs(Path(source), frame_folders=frame_folders_of(self.options))
            elif hasattr(source, "__array__"):
                cases.append({"image": plain_array(source), "name": "array"})
            else:
                raise InputError(f"a source is a path or an array, not a {type(source).__name__}")
        if len(cases) == 2 and cases[0]["name"] == cases[1]["name"]:
            cases[1]["name"] += "-2"
        return cases


def _usable(device: str | torch.device | None) -> torch.device | None:
    if device is None:
        return None
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError):  # which one depends on how torch was built
        raise InputError(f"device must be one that torch has here, such as 'cpu', not {device!r}") from None


def _stages_on(device: torch.device | None, options: Options) -> Stages:
    if options.command == "segment3d":
        return VolumeStages(options)
    return ClipStages(options, ClipModels.load(options, device))


def segment(
    source: Source | Sequence[Source], *, spacing_mm: Spacing = None, frame_rate: float | None = None, **options: Any
) -> Result:
    """Find the left ventricle in an apical 2D picture or clip, and measure its volumes and ejection fraction.

    Args:
        source: a file, a folder of frames, or an array as pydicom gives it: (rows, columns) or (frames, rows, columns),
            with a last axis of 3 for colour. With `biplane=True`, a list of one heart's A2C and A4C clips.
        spacing_mm: the size of a pixel, one number or (width, height), in place of the file's. Where it is unknown the
            result has no millimetres.
        frame_rate: frames per second, in place of the file's timing.
        options: the further options of `mce-monai segment`, with underscores for hyphens. `network` may also be a
            torch module, and `masks` and `segmentation` arrays with the source's axes.

    Returns:
        The result. A source that cannot be read, or that shows no ventricle, gives one whose status is `failed`.

    Raises:
        InputError: for an unknown option or a wrong value.

    Example:
        >>> import mce_monai, pydicom.examples
        >>> result = mce_monai.segment(pydicom.examples.ybr_color.pixel_array, frame_rate=30)
        >>> result.status, result.landmarks.shape, result.mask.shape
        ('ok', (30, 76, 2), (30, 240, 320))
    """
    return Pipeline("segment", spacing_mm=spacing_mm, frame_rate=frame_rate, **options)(source)


def perfusion(source: Source, *, view: str, dynamic_range_db: float | None = None, **options: Any) -> Result:
    """Do what `segment` does for a contrast clip with a flash, and measure the blood flow in each segment of the wall.

    Args:
        source: as for `segment`. An array also needs the option `frame_rate`.
        view: `A2C`, `A3C` or `A4C`.
        dynamic_range_db: what black to white spans, as set on the scanner; or give `grey_table` or `linear=True`.
        options: the further options of `mce-monai perfusion`, with underscores for hyphens.

    Returns:
        The result, whose table `perfusion` has a row for each segment.
    """
    return Pipeline("perfusion", view=view, dynamic_range_db=dynamic_range_db, **options)(source)


def segment3d(source: Source | Sequence[Source], *, spacing_mm: Spacing = None, **options: Any) -> Result:
    """Find the left ventricle's cavity in a 3D echo volume or a beat of them, and measure it.

    Args:
        source: a NIfTI, MetaImage or NRRD file, or an (x, y, z) or (x, y, z, t) array. With `pair=True`, a list of one
            heart's ED and ES volumes.
        spacing_mm: the size of a voxel, one number or three, in place of the file's. An array needs it.
        options: the further options of `mce-monai segment3d`, with underscores for hyphens.

    Returns:
        The result, whose `mask` has the source's axes.
    """
    return Pipeline("segment3d", spacing_mm=spacing_mm, **options)(source)
