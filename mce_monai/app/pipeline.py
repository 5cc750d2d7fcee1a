"""A bundle's pipeline, built once with its options. The Python calls, the command and `study` all go through it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mce_monai.app.bundles import bundle_config
from mce_monai.app.inputs import find_inputs, grouped_clips, grouped_volumes
from mce_monai.app.invocation import Invocation
from mce_monai.app.result import Result
from mce_monai.app.workflow import built, invocation_of, run_invocation
from mce_monai.cases import Case, units_of
from mce_monai.errors import InputError

Source = str | os.PathLike[str] | np.ndarray
"""A file, a folder of frames, or an array."""

_CONFIGS = {
    "segment": ("myocardium_2d", "inference.json"),
    "perfusion": ("myocardium_2d", "perfusion.json"),
    "segment3d": ("ventricle_3d", "inference.json"),
}
_ONLY_FOR_COMMANDS = ("input", "output_dir", "track", "redo")


class Pipeline:
    """Analyses one source after another with the same options, and loads its model only once.

    Args:
        command: `segment`, `perfusion` or `segment3d`.
        options: that command's options, with underscores for hyphens, and any other key of its bundle's config.

    Raises:
        InputError: for an unknown option, a wrong value, or a model that cannot be read.
    """

    def __init__(self, command: str, **options: Any) -> None:
        if command not in _CONFIGS:
            raise InputError(f"the command must be one of {', '.join(_CONFIGS)}")
        if refused := [key for key in _ONLY_FOR_COMMANDS if key in options]:
            raise InputError(f"{refused[0]} belongs to the command; a call writes nothing until Result.save")
        self.command, self.options = command, {key: value for key, value in options.items() if value is not None}
        if command == "perfusion" and "view" not in self.options:
            raise InputError("perfusion needs a view: A2C, A3C or A4C")
        keys = self.options | (
            {} if command == "segment3d" else {"draw_mask": False}
        )  # `Result.mask` draws it if asked
        invocation = _invocation(command, keys)
        invocation.check(strict=True)
        parser = invocation.parser()
        self.evaluator, self.make_result = built(parser, "evaluator"), built(parser, "make_result")
        self.uses = built(parser, "uses")

    def __call__(self, source: Source | Sequence[Source]) -> Result:
        """Give the result of one source, or of the two of a pair. An unusable source gives a failed result."""
        result = None
        unit = self.evaluator.prepare_unit(
            self._unit_of(list(source) if isinstance(source, list | tuple) else [source])
        )
        for entry, case in zip(unit, self.evaluator.process(unit), strict=True):
            partner, result = result, self.make_result(case)
            result.uses = self.uses
            result.partner, result.array_shape = partner, getattr(entry["image"], "shape", None)
        assert result is not None
        return result

    def _unit_of(self, sources: Sequence[Any]) -> list[Case]:
        cases: list[Case] = []
        frame_folders = "never" if self.command == "segment3d" else self.options.get("frame_folders", "auto")
        for source in sources:
            if isinstance(source, str | os.PathLike):
                cases += find_inputs(Path(source), frame_folders=frame_folders)
            elif hasattr(source, "__array__"):
                cases.append({"image": np.asarray(source), "name": "array"})
            else:
                raise InputError(f"a source is a path or an array, not a {type(source).__name__}")
        if len(cases) == 2 and cases[0]["name"] == cases[1]["name"]:
            cases[1]["name"] += "-2"
        if self.command == "segment3d":
            units = units_of(grouped_volumes(cases, self.options.get("pair", False)))
        else:
            units = units_of(grouped_clips(cases, self.options.get("biplane", False), self.options.get("segmentation")))
        if len(units) != 1:
            raise InputError(f"a call takes one input or one pair, not {len(cases)} inputs; the command takes many")
        return units[0]


def run_command(command: str, **options: Any) -> None:
    """Run a command's pipeline over its `input`, and save each `Result` in its `output_dir`."""
    run_invocation(_invocation(command, options))


def _invocation(command: str, options: dict[str, Any]) -> Invocation:
    # In the 3D bundle, `spacing_mm` is the grid that a training resamples to, and its overlays set it.
    renamed = {"spacing_mm": "voxel_mm"} if command == "segment3d" else {}
    keys = {renamed.get(key, key): value for key, value in options.items()}
    return invocation_of(bundle_config(*_CONFIGS[command]), keys)
