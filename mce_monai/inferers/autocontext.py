"""Running an autocontext cascade."""

from typing import Any

import torch
from monai.inferers import Inferer

from mce_monai.errors import InputError
from mce_monai.networks.autocontext import AutocontextModel
from mce_monai.pipeline.volumes import VolumeMaps, autocontext_maps
from mce_monai.tensors import as_array, volume_like, volume_scan_of, with_meta


class AutocontextInferer(Inferer):
    """Runs an `AutocontextModel` on a batch of one picture or volume, (1, 1, X, Y[, Z]), which may end with time.

    Calling the model itself gives probabilities on the whole input. These cover only the last stage's grid, round the
    structure, which takes far less memory; their affine says where that is. Each class has one connected region.
    After a first stage of planes, `meta["stage_agreement"]` has each frame's Dice between that stage and the last.

    Args:
        stages: stop after this many; by default all run.
        temporal: let neighbouring frames share their context, and search for the structure only within the call's
            `bound`, the result for the end-diastolic volume of the same acquisition. Alone, a small cavity is easily
            missed.
    """

    def __init__(self, stages: int | None = None, temporal: bool = True) -> None:
        super().__init__()
        if not (stages is None or (isinstance(stages, int) and stages > 0)):
            raise InputError("the number of stages to run must be a whole number from 1")
        self.stages, self.temporal = stages, temporal

    def __call__(
        self, inputs: torch.Tensor, network: Any, *args: Any, bound: Any = None, **kwargs: Any
    ) -> torch.Tensor:
        if not isinstance(network, AutocontextModel):
            raise InputError(f"expected an AutocontextModel, not a {type(network).__name__}")
        if len(inputs) != 1:
            raise InputError(f"each result has its own grid, so a batch holds one item, not {tuple(inputs.shape)}")
        image = inputs[0]
        at_ed = None
        if bound is not None:
            found = volume_scan_of(bound, network.spatial_dims)
            at_ed = VolumeMaps(found.frames, found.file_grid)
        scan = volume_scan_of(image, network.spatial_dims, channels=1)
        maps = autocontext_maps(scan, network, self.stages, temporal=self.temporal, at_ed=at_ed)
        result = volume_like([frame.values for frame in maps.probabilities], image, maps.probabilities[0].affine)
        return with_meta(as_array(result)[None], result, stage_agreement=maps.stage_agreement)
