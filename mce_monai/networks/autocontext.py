"""The forests of an autocontext cascade, as one module and one file."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from mce_monai.autocontext.cascade import run_stages
from mce_monai.autocontext.long_axis import NoVentricleError, segment_by_planes
from mce_monai.autocontext.regions import first_class_overlap, one_region_each
from mce_monai.autocontext.stage import Stage
from mce_monai.errors import InputError
from mce_monai.networks.forest import RandomForest
from mce_monai.networks.planes import PlaneNetwork
from mce_monai.networks.slices import SliceNetwork
from mce_monai.networks.stored import StoredModel
from mce_monai.tensors import as_grey_levels, batch_like, volume_like, volumes_of
from mce_monai.volume.grid import Volume, resample
from mce_monai.volume.masks import probabilities_on
from mce_monai.volume.probe import grid_facing_probe


class AutocontextModel(StoredModel):
    """An autocontext cascade: a forest for each stage, of which the first may be a network instead.

    Called on (B, 1, X, Y[, Z]) grey levels, which may end with time, it gives class probabilities on the same grid.
    Voxel sizes come from a `MetaTensor`'s affine, and are 1 mm in a plain tensor.

    Args:
        stages: the arguments of each `Stage`. Their `spacing_mm` decides between 2D and 3D.
        outputs: the name and mask value of each class that is wanted. They are classes 1, 2, ... of the forests.
        helpers: how many more classes there are, which only give context.
        spacing_mm, denoise: the preprocessing that the forests were trained behind.
        faces_probe: turn each echo volume's axes so that its probe is at low z, in training and afterwards.
        trained_on: what the training data were, in plain values. Results repeat it.
    """

    format_name = "autocontext"
    least_contrast: torch.Tensor
    """For `AssessVolume`; set by training."""

    def __init__(
        self,
        stages: Sequence[Mapping[str, Any]] = (),
        outputs: Mapping[str, int] | None = None,
        helpers: int = 0,
        spacing_mm: float | Sequence[float] | None = None,
        denoise: float | None = None,
        trained_on: dict[str, Any] | None = None,
        faces_probe: bool = False,
    ) -> None:
        settings = {
            "stages": [dict(stage) for stage in stages],
            "outputs": dict(outputs or {"cavity": 1}),
            "helpers": helpers,
            "spacing_mm": spacing_mm,
            "denoise": denoise,
            "faces_probe": faces_probe,
        }
        super().__init__(settings, trained_on)
        self.register_buffer("least_contrast", torch.zeros(()))

    def build(self) -> None:
        try:
            self.stages = [Stage(**stage) for stage in self.settings["stages"]]
        except TypeError as error:
            raise InputError(f"a stage's settings are wrong: {error}") from None
        if any(
            (stage.network_steps or stage.planes)
            and (index or stage.tests or len(stage.spacing_mm) != 3 or not stage.network_steps)
            for index, stage in enumerate(self.stages)
        ):
            raise InputError("only the first stage of a 3D model can be a network, which takes steps and no tests")
        self.outputs = len(self.settings["outputs"])
        self.classes = 1 + self.outputs + self.settings["helpers"]
        self.forests = nn.ModuleList(
            self._classifier(stage, first=index == 0) for index, stage in enumerate(self.stages)
        )

    def _classifier(self, stage: Stage, *, first: bool) -> nn.Module:
        if stage.planes:
            return PlaneNetwork(self.classes)
        if stage.network_steps:
            return SliceNetwork(1 + bool(stage.flatten_mm), self.classes)
        return RandomForest(stage.features(self.classes, first=first), self.classes)

    @property
    def faces_probe(self) -> bool:
        """Whether the model takes echo volumes in any direction. One of version 0.1.0 does not."""
        return bool(self.settings.get("faces_probe"))

    @property
    def spatial_dims(self) -> int:
        """Whether the model takes pictures (2) or volumes (3)."""
        if not self.stages:
            raise InputError("the model has no stages")
        return len(self.stages[0].spacing_mm)

    def run(
        self,
        image: np.ndarray | torch.Tensor,
        stages: int | None = None,
        *,
        temporal: bool = True,
        bound: Volume | None = None,
    ) -> list[Volume]:
        """Give each frame's probabilities on the last stage's grid, for one image without a batch axis.

        Only the first `stages` run, if that is given. `run_stages` describes `temporal` and `bound`.
        """
        frames = volumes_of(image, self.spatial_dims, channels=1)
        return self.run_on_frames(frames, stages, temporal=temporal, bound=bound)[0]

    def run_on_frames(
        self, frames: Sequence[Volume], stages: int | None = None, *, temporal: bool = True, bound: Volume | None = None
    ) -> tuple[list[Volume], np.ndarray | None]:
        """Give what `run` gives and, after a first stage of planes, each frame's Dice between that and the last one."""
        frames = [Volume(as_grey_levels(frame.values), frame.affine) for frame in frames]
        if self.faces_probe:
            grid = grid_facing_probe(frames[0])
            frames = [Volume(resample(frame, grid), grid.affine) for frame in frames]
        first, classifiers, on_planes = self.stages[0], list(self.forests), None
        if isinstance(classifiers[0], PlaneNetwork):
            on_planes = segment_by_planes(
                frames, classifiers[0].predict, first.planes, first.spacing_mm, temporal=temporal, largest=bound
            )
            bound = None  # the forests need none, and a heart may move between ED and ES
        rest = slice(on_planes is not None, stages)
        forests = [partial(_classify, forest) for forest in classifiers[rest]]
        found = run_stages(
            frames,
            self.stages[rest],
            forests,
            outputs=self.outputs,
            temporal=temporal,
            bound=bound,
            on_planes=on_planes,
        )
        found = [Volume(one_region_each(frame.values), frame.affine) for frame in found]
        return found, None if on_planes is None else np.array([*map(first_class_overlap, found, on_planes)])

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        results = []
        for image in images:
            frames = volumes_of(image, self.spatial_dims)
            try:
                maps = [probabilities_on(frame, frames[0].grid) for frame in self.run(image)]
            except NoVentricleError:  # as a network, it answers that all is background
                maps = [np.zeros((self.classes, *frame.grid.shape), np.float32) for frame in frames]
                for own in maps:
                    own[0] = 1
            results.append(volume_like(maps, image))
        return batch_like(results, images)


def _classify(forest: Any, channels: np.ndarray) -> np.ndarray:
    return forest.predict(channels[None])[0]
