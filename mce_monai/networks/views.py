"""The network that tells what a 2D picture shows."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from mce_monai.clinical.views import PICTURE_KINDS, mirror_of
from mce_monai.compiled import chunks, thread_map
from mce_monai.networks.box import Targets, one_thread_per_operation
from mce_monai.networks.layers import Foldable, convolution, standardised
from mce_monai.networks.stored import StoredModel

_MIRRORED_ORDER = [PICTURE_KINDS.index(mirror_of(kind)) for kind in PICTURE_KINDS]
_VIEWS_AT_ONCE = 3


class ViewModel(StoredModel, Foldable):
    """Gives the logits of `PICTURE_KINDS` for (B, 1, size, size) views of a whole sector, in picture order.

    Args:
        size: the side of a view, a multiple of 32.
        widths: the number of channels at each of five levels.
        trained_on: what the training data were, in plain values.
    """

    format_name = "view"

    def __init__(
        self, size: int = 96, widths: Sequence[int] = (16, 32, 48, 80, 112), trained_on: dict[str, Any] | None = None
    ) -> None:
        super().__init__({"size": size, "widths": list(widths)}, trained_on)

    def build(self) -> None:
        widths = self.settings["widths"]
        self.entries = nn.ModuleList(convolution(a, b, stride=2) for a, b in pairwise([1, *widths]))
        self.blocks = nn.ModuleList(convolution(width, width) for width in widths[1:])
        self.head = nn.Linear(widths[-1], len(PICTURE_KINDS))

    def forward(self, views: torch.Tensor) -> torch.Tensor:
        features = standardised(views).contiguous(memory_format=torch.channels_last)
        features = self.entries[0](features)
        for entry, block in zip(self.entries[1:], self.blocks, strict=True):
            features = entry(features)
            features = features + block(features)
        return self.head(features.mean(dim=(2, 3)))

    def loss(self, output: torch.Tensor, targets: Targets) -> torch.Tensor:
        """Give the training loss of `forward`'s output against the (B, kinds) target `shares`."""
        return functional.cross_entropy(output, targets["shares"], label_smoothing=0.02)

    def probabilities(self, views: np.ndarray) -> np.ndarray:
        """Give the (T, kinds) probabilities of (T, size, size) views, each judged along with its mirror image."""
        network = self.folded()

        @torch.inference_mode()
        def judge(part: slice) -> np.ndarray:
            batch = torch.from_numpy(views[part, None].copy()).to(self.head.weight.device)
            own, mirrored = network(torch.cat([batch, batch.flip(3)])).chunk(2)
            return ((own + mirrored[:, _MIRRORED_ORDER]) / 2).softmax(dim=1).cpu().numpy()

        with one_thread_per_operation():
            return np.concatenate(thread_map(judge, chunks(len(views), _VIEWS_AT_ONCE)))
