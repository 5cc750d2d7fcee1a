"""MONAI's light U-Net, fitted into each bundle as today's peer."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from mce_monai.autocontext.regions import one_region_each
from mce_monai.networks.box import BoxNetwork, Targets
from mce_monai.networks.stored import StoredModel
from mce_monai.shape.boxes import box_at_angle
from mce_monai.shape.landmarks import CLASS_NAMES

_CHANNELS = (16, 32, 64, 128, 256)


def light_unet(dims: int, classes: int, channels: Sequence[int] = _CHANNELS, norm: str = "instance") -> nn.Module:
    """Give MONAI's residual U-Net for one input channel in `dims` dimensions, at its usual light size by default."""
    from monai.networks.nets import UNet  # MONAI takes seconds to import, and only the baselines need it

    return UNet(dims, 1, classes, channels, [2] * (len(channels) - 1), num_res_units=2, norm=norm)


class PlaneUNet(BoxNetwork):
    """A light U-Net that gives class maps of a whole view.

    It takes a box network's place, and so gets the same data and augmentation.
    """

    gives_maps = True

    def __init__(self, size: int = 128, channels: Sequence[int] = _CHANNELS, norm: str = "batch") -> None:
        super().__init__()
        self.view_size = self.window_size = (size, size)
        self.unet = light_unet(2, len(CLASS_NAMES), channels, norm)

    def forward(self, views: torch.Tensor) -> torch.Tensor:
        return self.unet(functional.instance_norm(views.float(), eps=1.0).contiguous(memory_format=torch.channels_last))

    def locate(self, views: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
        """The boxes are upright, round whatever is not background."""
        maps = self(views).softmax(dim=1).cpu().numpy()
        found = (np.argwhere(background <= max(0.5, background.min()))[:, ::-1] for background in maps[:, 0])
        return np.stack([box_at_angle(points, np.array(0.0)) for points in found]), maps

    def loss(self, output: object, targets: Targets) -> torch.Tensor:
        from monai.losses import DiceCELoss

        return DiceCELoss(to_onehot_y=True, softmax=True, batch=True)(output, targets["label"])


class VolumeUNet(StoredModel):
    """A light U-Net for (B, 1, X, Y, Z) 8-bit volumes of any size.

    It gives logits in training, and otherwise probabilities in which each class has one region.

    Args:
        outputs, spacing_mm, denoise, trained_on: as for `AutocontextModel`.
        channels: of each level.
    """

    format_name = "unet_3d"

    def __init__(
        self,
        outputs: Mapping[str, int] | None = None,
        spacing_mm: float | Sequence[float] | None = None,
        denoise: float | None = None,
        channels: Sequence[int] = _CHANNELS,
        trained_on: dict[str, Any] | None = None,
    ) -> None:
        settings = {"outputs": dict(outputs or {"cavity": 1}), "spacing_mm": spacing_mm, "denoise": denoise}
        super().__init__(settings | {"channels": list(channels)}, trained_on)

    def build(self) -> None:
        self.unet = light_unet(3, 1 + len(self.settings["outputs"]), self.settings["channels"])

    def forward(self, volumes: torch.Tensor) -> torch.Tensor:
        step, shape = 2 ** (len(self.settings["channels"]) - 1), volumes.shape[2:]
        pads = [pad for size in reversed(shape) for pad in (0, max(-size % step, 2 * step - size))]
        logits = self.unet(functional.pad(volumes.float() / 128, pads))[..., *map(slice, shape)]
        if self.training:
            return logits
        return torch.from_numpy(np.stack([one_region_each(maps) for maps in logits.softmax(dim=1).cpu().numpy()]))
