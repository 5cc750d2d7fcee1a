"""The layers that the pipelines' small networks share, and the faster form in which they run."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from typing import Any, Self

import torch
from llvmlite.binding import get_host_cpu_features
from torch import nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval


@cache
def has_fast_bfloat16(device_type: str) -> bool:
    """Say whether a device computes in bfloat16 itself. Elsewhere torch imitates it, which is far slower."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device_type == "cpu" and bool(get_host_cpu_features().get("avx512bf16"))


def convolution(inputs: int, outputs: int, *, size: int = 3, stride: int = 1) -> nn.Sequential:
    """Give a 2D convolution with its batch normalisation and ReLU."""
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)
    )


def standardised(pictures: torch.Tensor) -> torch.Tensor:
    """Give each channel of (B, C, H, W) grey levels a mean of 0 and, unless it is nearly flat, a deviation of 1."""
    return functional.layer_norm(pictures.float(), pictures.shape[2:], eps=1.0)


def copy_shared(own: torch.Tensor, theirs: torch.Tensor) -> None:
    """Overwrite as many leading channels of a layer's weights `own` as `theirs` has too."""
    shared = tuple(slice(min(sides)) for sides in zip(own.shape, theirs.shape, strict=True))
    own[shared] = theirs[shared]


class Foldable(nn.Module):
    """A network that keeps a copy of itself for inference, with each batch normalisation folded into its convolution.

    The copy is made again after `train`, `load_state_dict` or a move to another device. After changing weights in any
    other way, call `train()`.
    """

    def __init__(self) -> None:
        super().__init__()
        self._copies: dict[torch.device, Self] = {}

    def folded(self) -> Self:
        """Give the copy, which answers as this network does in evaluation mode, but for rounding."""
        device = next(self.parameters()).device
        if device not in self._copies:
            own = copy.deepcopy(self, {id(self._copies): {}}).eval().requires_grad_(False)
            for block in own.modules():
                if isinstance(block, nn.Sequential) and isinstance(block[1], nn.BatchNorm2d):
                    block[0] = fuse_conv_bn_eval(block[0], block.pop(1))  # type: ignore[type-var, arg-type]
            own.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
            if has_fast_bfloat16(device.type):
                own.halve_precision()
            self._copies[device] = own
        return self._copies[device]

    def halve_precision(self) -> None:
        """Turn the layers that can bear it into bfloat16; by default none."""

    def train(self, mode: bool = True) -> Self:
        if mode or self.training:
            self._copies = {}
        return super().train(mode)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._copies = {}
        super()._load_from_state_dict(*args, **kwargs)


class EncoderDecoder(Foldable):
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

    def halve_precision(self) -> None:
        for layers in (self.entries, self.encoders, self.reducers, self.decoders):
            layers.bfloat16()

    def levels(self, pictures: torch.Tensor) -> list[torch.Tensor]:
        """Give the decoded float32 features of (B, C, H, W) pictures, finest first.

        Training runs in bfloat16 where that is faster, which halves its time.
        """
        kind = pictures.device.type
        if not (self.training and has_fast_bfloat16(kind)):
            return self._levels(pictures)
        with torch.autocast(kind, torch.bfloat16):
            return self._levels(pictures)

    def _levels(self, pictures: torch.Tensor) -> list[torch.Tensor]:
        features, levels = pictures.to(next(self.entries.parameters()).dtype, memory_format=torch.channels_last), []
        for entry, encoder in zip(self.entries, self.encoders, strict=True):
            features = entry(features)
            features = features + encoder(features)
            levels.append(features)
        for level, (reducer, decoder) in reversed(list(enumerate(zip(self.reducers, self.decoders, strict=True)))):
            levels[level] = decoder(
                levels[level] + functional.interpolate(reducer(levels[level + 1]), scale_factor=2.0)
            )
        return [level.float() for level in levels]


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """Put a network into evaluation mode for a while."""
    was_training = network.training
    network.eval()
    try:
        yield
    finally:
        network.train(was_training)
