"""The 2D B-mode network, as the first stage of 3D autocontext."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from mce_monai.compiled import chunks, thread_map
from mce_monai.networks.box import BoxNetwork, Targets, one_thread_per_operation, soft_dice
from mce_monai.networks.layers import EncoderDecoder, copy_shared, standardised

_WIDTHS = (16, 32, 64, 96, 128)
_PLANES_PER_BATCH = 2


class PlaneNetwork(EncoderDecoder):
    """Classifies planes through a ventricle's long axis. It has the layers of `DenseBoxNet`, so it can start as one.

    Args:
        classes: the number of classes, of which the first three are the background, the cavity and the wall.
    """

    def __init__(self, classes: int) -> None:
        super().__init__(1, _WIDTHS)
        self.classes = nn.Conv2d(_WIDTHS[0], classes, 1)

    def forward(self, planes: torch.Tensor) -> torch.Tensor:
        """Give the (B, classes, H / 2, W / 2) logits of (B, H, W) planes of grey levels."""
        return self.classes(self.levels(standardised(planes[:, None]))[0])

    def loss(self, output: torch.Tensor, targets: Targets) -> torch.Tensor:
        """Give the training loss of `forward`'s output against the (B, H, W) target `label`."""
        truth = functional.one_hot(targets["label"].long(), output.shape[1]).movedim(-1, 1)
        shares = functional.avg_pool2d(truth.float(), 2)
        overlap = soft_dice(output.softmax(dim=1)[:, 1:2], shares[:, 1:2])
        return 2 * functional.cross_entropy(output, shares) + 1 - overlap.mean()

    def start_from(self, other: BoxNetwork) -> None:
        """Take a `DenseBoxNet`'s weights, as far as this network has the same."""
        theirs, state = other.state_dict(), self.state_dict()
        for name, own in state.items():
            copy_shared(own, theirs[name])
        self.load_state_dict(state)

    def predict(self, planes: np.ndarray) -> np.ndarray:
        """Give the (N, classes, H / 2, W / 2) probabilities of (N, H, W) 8-bit planes."""
        network, device = self.folded(), self.classes.weight.device

        def classify(part: slice) -> np.ndarray:
            with torch.inference_mode():
                return network(torch.from_numpy(planes[part]).to(device)).contiguous().softmax(dim=1).cpu().numpy()

        with one_thread_per_operation():
            size = _PLANES_PER_BATCH if device.type == "cpu" else len(planes)
            return np.concatenate(thread_map(classify, chunks(len(planes), size)))
