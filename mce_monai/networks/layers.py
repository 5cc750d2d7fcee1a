"""The small encoder and decoder that the 2D and the 3D pipeline's networks share."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional


def convolution(inputs: int, outputs: int, *, size: int = 3, stride: int = 1) -> nn.Sequential:
    """Give a 2D convolution with its batch normalisation and ReLU."""
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)
    )


class EncoderDecoder(nn.Module):
    """Every level halves the picture, the first one too: full resolution is what makes a U-Net slow on a CPU."""

    def __init__(self, channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.entries = nn.ModuleList(
            convolution(a, b, size=3 if level else 5, stride=2)
            for level, (a, b) in enumerate(pairwise([channels, *widths]))
        )
        self.encoders = nn.ModuleList(convolution(width, width) for width in widths)
        self.reducers = nn.ModuleList(nn.Conv2d(b, a, 1, bias=False) for a, b in pairwise(widths))
        self.decoders = nn.ModuleList(convolution(width, width) for width in widths[:-1])

    def levels(self, pictures: torch.Tensor) -> list[torch.Tensor]:
        """Give the decoded features of (B, C, H, W) pictures, finest first."""
        features, levels = pictures.contiguous(memory_format=torch.channels_last), []
        for entry, encoder in zip(self.entries, self.encoders, strict=True):
            features = entry(features)
            features = features + encoder(features)
            levels.append(features)
        for level in reversed(range(len(self.decoders))):
            coarse = functional.interpolate(self.reducers[level](levels[level + 1]), scale_factor=2.0)
            levels[level] = self.decoders[level](levels[level] + coarse)
        return levels
