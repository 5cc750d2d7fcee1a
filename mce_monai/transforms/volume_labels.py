"""Making more of a few annotated volumes: extra classes, other frames, other poses."""

from collections.abc import Hashable, Sequence

import numpy as np
from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor
from monai.transforms import InvertibleTransform, RandomizableTransform, Transform
from monai.utils import TraceKeys

from mce_monai.errors import InputError
from mce_monai.imaging.intensity import to_bytes
from mce_monai.tensors import as_array, volume_like, volumes_of
from mce_monai.transforms.base import DictionaryForm, RandomJointForm
from mce_monai.transforms.grey_range import in_8_bits, in_range_of
from mce_monai.transforms.placement import PlaceLabel
from mce_monai.volume.classes import CAVITY, derive_classes
from mce_monai.volume.poses import posed, random_pose
from mce_monai.volume.registration import propagate_label


class DeriveClasses(Transform):
    """Adds a myocardium (2) and a mitral valve (3) to a label map of the cavity (1).

    Args:
        shell_mm: how thick the myocardium is drawn.
    """

    def __init__(self, shell_mm: float = 12.5) -> None:
        self.shell_mm = shell_mm

    def __call__(self, label: NdarrayOrTensor) -> MetaTensor:
        frames = [
            derive_classes(frame.values[0] == CAVITY, frame.grid.spacing, shell_mm=self.shell_mm)[None]
            for frame in volumes_of(label, channels=1)
        ]
        return volume_like(frames, label)


class DeriveClassesd(DictionaryForm):
    """The dictionary form of `DeriveClasses`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        *,
        shell_mm: float = 12.5,
    ) -> None:
        super().__init__(DeriveClasses(shell_mm), keys, new_keys, allow_missing_keys)


class PropagateLabel(Transform):
    """Carries a label map from the `labelled_image` that it was drawn on to `image`, by non-rigid registration.

    Without `labelled_image` it was drawn on `image` itself, and is only placed on that.
    """

    def __call__(
        self, label: NdarrayOrTensor, image: NdarrayOrTensor, labelled_image: NdarrayOrTensor | None = None
    ) -> MetaTensor:
        if labelled_image is None:
            return PlaceLabel(spatial_dims=3)(label, image)
        if labelled_image.shape != image.shape:
            raise InputError(
                f"two frames of a beat have the shapes {tuple(labelled_image.shape)} and {tuple(image.shape)}"
            )
        placed = PlaceLabel(spatial_dims=3)(label, labelled_image)
        drawn_on, classes, target = (volumes_of(part, channels=1)[0] for part in (labelled_image, placed, image))
        carried = propagate_label(drawn_on.values[0], classes.values[0], target.values[0], target.grid.spacing)
        return volume_like([carried[None]], image)


class PropagateLabeld(DictionaryForm):
    """The dictionary form of `PropagateLabel`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        *,
        image_key: Hashable = "image",
        labelled_image_key: Hashable | None = "labelled_image",
    ) -> None:
        super().__init__(
            PropagateLabel(),
            keys,
            new_keys,
            allow_missing_keys,
            required={"image": image_key},
            optional={"labelled_image": labelled_image_key},
        )


class RandRotateVolume(RandomizableTransform, InvertibleTransform):
    """Turns and zooms a volume and its label map about the label's middle, in millimetres, and varies the gamma.

    Both keep their grid and their type, and the volume keeps its range: from 0 to 255, or from 0 to 1. All frames of a
    sequence move alike. `inverse` undoes the movement, but not the gamma.

    Args:
        prob: how often anything is changed.
        rotate_deg: the largest turn about each axis. For thick slices give (0, 0, angle).
        zoom: the largest relative change of size, along the axes that the turns mix.
        shift_mm: the largest move along the same axes.
        gamma: the largest relative change of the grey curve's exponent.
    """

    def __init__(
        self,
        prob: float = 1.0,
        rotate_deg: float | Sequence[float] = 30.0,
        zoom: float = 0.0,
        shift_mm: float = 0.0,
        gamma: float = 0.0,
    ) -> None:
        super().__init__(prob)
        self.rotate_deg = np.broadcast_to(np.array(rotate_deg, dtype=float), 3)
        self.zoom, self.shift_mm, self.gamma = zoom, shift_mm, gamma

    def __call__(self, image: NdarrayOrTensor, label: NdarrayOrTensor) -> tuple[MetaTensor, MetaTensor]:
        self.randomize(None)
        images, labels = ([frame.values for frame in volumes_of(part, channels=1)] for part in (image, label))
        matrix = np.eye(4)
        if self._do_transform:
            centre, spacing = np.argwhere(labels[0][0]).mean(axis=0), volumes_of(image)[0].grid.spacing
            matrix = random_pose(
                centre, spacing, self.R, rotate_deg=self.rotate_deg, zoom=self.zoom, shift_mm=self.shift_mm
            )
            levels = to_bytes(255 * np.linspace(0, 1, 256) ** np.exp(self.R.uniform(-1, 1) * self.gamma))
            posed_levels = np.stack([levels[posed(values, matrix)] for values in in_8_bits(np.stack(images))])
            images = list(in_range_of(posed_levels, image))
            labels = [posed(values, matrix, nearest=True) for values in labels]
        moved = volume_like(images, image), volume_like(labels, label)
        for result, mode in zip(moved, ("bilinear", "nearest"), strict=True):
            self.push_transform(result, extra_info={"matrix": matrix, "mode": mode})
        return moved

    def inverse(self, data: MetaTensor) -> MetaTensor:
        undo = self.get_most_recent_transform(data)[TraceKeys.EXTRA_INFO]
        matrix, nearest = np.linalg.inv(as_array(undo["matrix"])), undo["mode"] == "nearest"
        restored = volume_like([posed(frame.values, matrix, nearest=nearest) for frame in volumes_of(data)], data)
        self.pop_transform(restored)
        return restored


class RandRotateVolumed(RandomJointForm):
    """The dictionary form of `RandRotateVolume`. Its two `keys` are the volume's and the label map's."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        *,
        prob: float = 1.0,
        rotate_deg: float | Sequence[float] = 30.0,
        zoom: float = 0.0,
        shift_mm: float = 0.0,
        gamma: float = 0.0,
    ) -> None:
        transform = RandRotateVolume(prob, rotate_deg, zoom, shift_mm, gamma)
        super().__init__(transform, keys, new_keys, allow_missing_keys)
