"""Networks that find the ventricle's oriented box in a view of the whole sector.

They take (B, 1, H, W) grey levels from 0 to 255, in picture order, and answer in that view's pixels.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from mce_monai.networks.layers import EncoderDecoder, copy_shared, evaluating, standardised
from mce_monai.shape.boxes import box_from_landmarks
from mce_monai.shape.detection import Detection, Geometry, Locator, detect_boxes, find_atria
from mce_monai.shape.landmarks import CAVITY, CLASS_NAMES, LANDMARK_COUNT

Targets = dict[str, torch.Tensor]

_CPU_BATCH, _GPU_BATCH = 8, 64
_LEAST_AREA = 12  # pixels of a map; keeps the logarithm finite where a view shows no cavity


@contextmanager
def one_thread_per_operation() -> Iterator[None]:
    """Keep torch's own threads out: small networks gain more from a batch per thread, and sums keep one order."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class BoxNetwork(nn.Module):
    """The base class of networks that find the ventricle's box. A subclass gives `forward`, `locate` and `loss`."""

    view_size: tuple[int, int]
    """Width and height of the view that `locate` takes."""
    window_size: tuple[int, int]
    """Width and height of the part of a view that `forward` takes."""
    gives_maps = False
    takes_companion = False
    """Whether a view may have a second channel, which shows the same heart at the other end of its beat."""
    gives_atrium = False
    """Whether the class maps of `locate` have a fourth channel, for the left atrium."""

    def locate(self, views: torch.Tensor) -> tuple[np.ndarray, np.ndarray | None]:
        """Give the (B, 5) boxes of (B, 1, H, W) views and, if the network has them, (B, 3, h, w) class maps."""
        raise NotImplementedError

    def loss(self, output: object, targets: Targets) -> torch.Tensor:
        """Give the training loss of `forward`'s output against the targets of `BoxTargets`."""
        raise NotImplementedError

    def start_from(self, other: "BoxNetwork") -> None:
        """Take the weights of another network of this kind and size."""
        self.load_state_dict(other.state_dict())

    def detect(
        self,
        frames: np.ndarray,
        geometry: Geometry,
        second_pass: bool = False,
        given_boxes: np.ndarray | None = None,
        skipped: np.ndarray | None = None,
        pieces: np.ndarray | None = None,
        times_s: np.ndarray | None = None,
        first_pass: Detection | None = None,
    ) -> Detection:
        """Run `detect_boxes` on (T, H, W) 8-bit frames with this network, on whichever device it is.

        The maps of the result are those of the cavity and the wall.
        """
        with self._locator() as locate:
            found = detect_boxes(
                frames,
                geometry,
                locate,
                self.view_size,
                second_pass=second_pass and self.gives_maps,
                given_boxes=given_boxes,
                batch_size=_CPU_BATCH if next(self.parameters()).device.type == "cpu" else _GPU_BATCH,
                with_companion=self.takes_companion,
                skipped=skipped,
                pieces=pieces,
                times_s=times_s,
                first_pass=first_pass,
            )
        return found._replace(maps=found.maps[:, :2])

    def find_atria(self, frames: np.ndarray, boxes: np.ndarray, aspect: float) -> np.ndarray:
        """Run `find_atria` on (T, H, W) 8-bit frames and their ventricles' boxes. The network must give the atrium."""
        with self._locator() as locate:
            return find_atria(frames, boxes, aspect, locate, self.view_size[0])

    @contextmanager
    def _locator(self) -> Iterator[Locator]:
        device = next(self.parameters()).device

        def locate(views: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
            with torch.inference_mode():
                return self.locate(torch.from_numpy(views).to(device))

        with one_thread_per_operation(), evaluating(self) if self.training else nullcontext():
            yield locate


class DenseBoxNet(EncoderDecoder, BoxNetwork):
    """A small encoder and decoder that gives a heat map for each landmark, and class maps at half resolution.

    Each landmark is its heat map's centre of mass and the box is drawn round them, so no mask has to be interpreted.

    Args:
        size: the side of the square view that it takes.
        widths: the number of channels at each level.
        companion: also take a second channel, with the same heart at the other end of its beat. What moves between the
            two is wall, and what stays is clutter. Without that channel it sees no movement. Its loss then also
            counts the error of the EF.
        atrium: also give a map of the left atrium.
    """

    gives_maps = True

    def __init__(
        self,
        size: int = 128,
        widths: Sequence[int] = (16, 32, 64, 96, 128),
        companion: bool = False,
        atrium: bool = False,
    ) -> None:
        super().__init__(1 + companion, widths)
        self.takes_companion, self.gives_atrium = companion, atrium
        self.view_size = self.window_size = (size, size)
        self.classes = nn.Conv2d(widths[0], len(CLASS_NAMES) + atrium, 1)
        self.heat_maps = nn.Conv2d(widths[1], LANDMARK_COUNT, 1)

    def forward(self, views: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Give the (B, 76, 2) landmarks and the (B, classes, H / 2, W / 2) logits of (B, 1 or 2, H, W) views."""
        normalised = standardised(views)
        if self.takes_companion:
            normalised = torch.cat([normalised[:, :1], normalised[:, -1:] - normalised[:, :1]], dim=1)
        levels = self.levels(normalised)
        logits = self.heat_maps(levels[1])
        centres = 4 * torch.arange(logits.shape[-1], device=views.device) + 1.5
        grid = torch.stack(torch.meshgrid(centres, centres, indexing="xy"), dim=2).flatten(0, 1)
        shares = logits.movedim(1, -1).flatten(1, 2).softmax(dim=1)  # in the order that the logits are stored in
        return (grid.T @ shares).mT, self.classes(levels[0])

    def locate(self, views: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
        landmarks, logits = self.folded()(views)
        logits = logits.contiguous()
        maps = torch.cat([logits[:, : len(CLASS_NAMES)].softmax(dim=1), logits[:, len(CLASS_NAMES) :].sigmoid()], dim=1)
        return box_from_landmarks(landmarks.double().cpu().numpy()), maps.cpu().numpy()

    def loss(self, output: object, targets: Targets) -> torch.Tensor:
        assert isinstance(output, tuple)
        landmarks, logits, atrium = output[0], output[1][:, : len(CLASS_NAMES)], output[1][:, len(CLASS_NAMES) :]
        present, size, wanted = targets["present"].float(), self.view_size[0], targets["landmarks"]
        # A landmark just beyond the view has no heat map cell, and the nearest edge is the best answer.
        errors = functional.smooth_l1_loss(landmarks, wanted.clamp(0, size - 1), reduction="none")
        errors = errors * ((wanted - size / 2).abs() < 0.6 * size).all(dim=2, keepdim=True)
        label = targets["label"]
        shares = functional.avg_pool2d(torch.cat([label == c for c in range(len(CLASS_NAMES))], dim=1).float(), 2)
        per_view = 1 - soft_dice(logits.softmax(dim=1)[:, 1:], shares[:, 1:]) + (8 / size) * errors.mean((1, 2))
        total = 2 * functional.cross_entropy(logits, shares) + (per_view * present).mean()
        if self.takes_companion:
            total = total + _ejection_error(logits, shares, targets["pairs_with_next"] * present)
        if self.gives_atrium:
            truth = functional.avg_pool2d(targets["atrium"].float(), 2)
            entropy = functional.binary_cross_entropy_with_logits(atrium, truth, reduction="none").mean((1, 2, 3))
            per_view = 2 * entropy + 0.3 * (1 - soft_dice(atrium.sigmoid(), truth)) * present
            total = total + (per_view * targets["has_atrium"]).mean()
        return total

    def start_from(self, other: BoxNetwork) -> None:
        """Take another's weights. A companion channel that it lacks starts at zero, and an atrium map as it is here."""
        state = self.state_dict()
        for name, theirs in other.state_dict().items():
            if name == "entries.0.0.weight":
                state[name].zero_()
            copy_shared(state[name], theirs)
        self.load_state_dict(state)


def _ejection_error(logits: torch.Tensor, shares: torch.Tensor, pairs_with_next: torch.Tensor) -> torch.Tensor:
    """How differently the cavity's area errs at the two ends of a beat. A shared error leaves the EF right."""
    found, true = (maps[:, CAVITY].sum((1, 2)) + _LEAST_AREA for maps in (logits.softmax(dim=1), shares))
    errors, weights = torch.log(found / true), pairs_with_next[:-1]
    differences = functional.smooth_l1_loss(errors[:-1], errors[1:], beta=0.05, reduction="none")
    return (differences * weights).sum() / weights.sum().clamp(min=1)


def soft_dice(maps: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """Give the (B,) soft Dice of (B, C, H, W) maps, as a mean over their channels."""
    return ((2 * (maps * truth).sum((2, 3)) + 1) / ((maps * maps + truth * truth).sum((2, 3)) + 1)).mean(dim=1)


class CaffeNet(BoxNetwork):
    """Table I of Li et al.: box regression on 227-pixel crops, with the mean over 55 crops at test time.

    `width` scales the number of kernels and units; the paper's network has width 1.
    """

    view_size = (358, 256)
    window_size = (227, 227)

    def __init__(self, width: float = 1.0) -> None:
        super().__init__()
        c1, c2, c3, units = (2 * max(1, round(count * width / 2)) for count in (96, 256, 384, 4096))
        pool, norm, relu = nn.MaxPool2d(3, 2), nn.LocalResponseNorm(5), nn.ReLU(inplace=True)
        self.layers = nn.Sequential(
            *(nn.Conv2d(1, c1, 11, stride=4), relu, pool, norm),
            *(nn.Conv2d(c1, c2, 5, padding=2, groups=2), relu, pool, norm),
            *(nn.Conv2d(c2, c3, 3, padding=1), relu),
            *(nn.Conv2d(c3, c3, 3, padding=1, groups=2), relu),
            *(nn.Conv2d(c3, c2, 3, padding=1, groups=2), relu, pool, nn.Flatten()),
            *(nn.Linear(36 * c2, units), relu, nn.Dropout()),
            *(nn.Linear(units, units), relu, nn.Dropout()),
            nn.Linear(units, 5),
        )
        for layer in self.layers:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.normal_(layer.weight, std=0.01)
                nn.init.zeros_(layer.bias)  # type: ignore[arg-type]

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        """Give the (B, 5) boxes of (B, 1, 227, 227) windows, in their pixels."""
        windows = windows.float()
        output = self.layers(windows - windows.mean((2, 3), keepdim=True))
        return output.new_tensor([113, 113, 80, 120, 0]) + 32 * output  # a typical box, so that training starts near

    def locate(self, views: torch.Tensor) -> tuple[np.ndarray, None]:
        side = self.window_size[0]
        xs, ys = (
            np.linspace(0, size - side, n).round().astype(int) for size, n in zip(self.view_size, (11, 5), strict=True)
        )
        corners = [(x, y) for y in ys for x in xs]
        boxes = np.stack(
            [
                self(torch.stack([view[:, y : y + side, x : x + side] for x, y in corners])).cpu().numpy()
                for view in views
            ]
        ).astype(float)
        boxes[..., :2] += corners
        boxes[..., 2:4] = np.maximum(boxes[..., 2:4], 1.0)
        return boxes.mean(axis=1), None

    def loss(self, output: object, targets: Targets) -> torch.Tensor:
        assert isinstance(output, torch.Tensor)
        return (((output - targets["box"]) / 32).square().sum(dim=1) / 2 * targets["present"]).mean()
