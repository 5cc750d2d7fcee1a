"""Preparing volumes, (C, X, Y, Z) or (C, X, Y, Z, T), for the forests."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor
from monai.transforms import InvertibleTransform, Transform
from monai.utils import TraceKeys

from mce_monai.errors import InputError
from mce_monai.pipeline.volumes import denoised, upright_grid
from mce_monai.tensors import affine_of, as_array, is_calibrated, sequence_of, volume_like, volumes_of, with_meta
from mce_monai.transforms.base import DictionaryForm, InvertibleForm
from mce_monai.volume.geodesic import geodesic_distance
from mce_monai.volume.grid import Grid, resample
from mce_monai.volume.intensity import standardize


class ResampleVolume(InvertibleTransform):
    """Turns the axes to the order and direction nearest to RAS, so that a volume's array is the same however stored.

    `inverse` puts anything with this transform's history back on the earlier grid.

    Args:
        spacing_mm: also resample to this voxel size, one number or one for each axis.
        nearest: copy values and do not interpolate them, as a label map needs.
    """

    def __init__(self, spacing_mm: float | Sequence[float] | None = None, nearest: bool = False) -> None:
        self.spacing_mm, self.nearest = spacing_mm, nearest

    def __call__(self, image: NdarrayOrTensor) -> MetaTensor:
        affine, shape = volumes_of(image)[0].grid
        grid = upright_grid(Grid(affine, shape))
        result = _resampled(
            image, grid if self.spacing_mm is None else grid.with_spacing(self.spacing_mm), self.nearest
        )
        undo = {"affine": affine, "mode": "nearest" if self.nearest else "bilinear"}  # `Invertd` may change the mode
        self.push_transform(result, orig_size=shape, extra_info=undo)
        return result

    def inverse(self, data: MetaTensor) -> MetaTensor:
        record = self.get_most_recent_transform(data)
        undo, shape = record[TraceKeys.EXTRA_INFO], tuple(int(size) for size in record[TraceKeys.ORIG_SIZE])
        restored = _resampled(data, Grid(as_array(undo["affine"]), shape), undo["mode"] == "nearest")
        self.pop_transform(restored)
        return restored


def _resampled(image: NdarrayOrTensor, grid: Grid, nearest: bool) -> MetaTensor:
    result = volume_like([resample(frame, grid, nearest=nearest) for frame in volumes_of(image)], image, grid.affine)
    result.meta["calibrated"] = is_calibrated(image)
    return result


class ResampleVolumed(InvertibleForm):
    """The dictionary form of `ResampleVolume`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        *,
        spacing_mm: float | Sequence[float] | None = None,
        nearest: bool = False,
    ) -> None:
        super().__init__(ResampleVolume(spacing_mm, nearest), keys, new_keys, allow_missing_keys)


class StandardizeIntensity(Transform):
    """Scales one channel to 8 bits, with zero outside the sector even where the file has another constant there."""

    def __call__(self, image: NdarrayOrTensor) -> MetaTensor:
        return volume_like(standardize(sequence_of(image, channels=1)[:, 0])[:, None], image)


class StandardizeIntensityd(DictionaryForm):
    """The dictionary form of `StandardizeIntensity`."""

    def __init__(
        self, keys: KeysCollection, new_keys: KeysCollection | None = None, allow_missing_keys: bool = False
    ) -> None:
        super().__init__(StandardizeIntensity(), keys, new_keys, allow_missing_keys)


class DenoiseNonLocalMeans(Transform):
    """Reduces speckle by averaging voxels whose 3^3 patches are alike, within a 7^3 window.

    8-bit volumes stay 8-bit, and others become float32.

    Args:
        strength: in the image's grey levels. Patches that differ by about that much count as alike.
    """

    def __init__(self, strength: float = 25.0) -> None:
        self.strength = strength

    def __call__(self, image: NdarrayOrTensor) -> MetaTensor:
        return volume_like([denoised(frame, self.strength).values for frame in volumes_of(image)], image)


class DenoiseNonLocalMeansd(DictionaryForm):
    """The dictionary form of `DenoiseNonLocalMeans`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        *,
        strength: float = 25.0,
    ) -> None:
        super().__init__(DenoiseNonLocalMeans(strength), keys, new_keys, allow_missing_keys)


class GeodesicDistance(Transform):
    """Gives, for each channel of the mask `seeds`, the distance from it through a one-channel 2D or 3D `image`.

    Lengths come from the image's affine (Keraudren et al., equation 1).

    Args:
        weight: how many of the affine's units a change of intensity by 1 counts as.
        sweeps: how often the image is passed through in each direction.
    """

    def __init__(self, weight: float = 100.0, sweeps: int = 3) -> None:
        self.weight, self.sweeps = weight, sweeps

    def __call__(self, seeds: NdarrayOrTensor, image: NdarrayOrTensor) -> MetaTensor:
        picture, masks = as_array(image), as_array(seeds)
        if (
            len(picture) != 1
            or picture.ndim not in (3, 4)
            or picture.shape[1] == 1
            or masks.shape[1:] != picture.shape[1:]
        ):
            raise InputError(
                "expected an image (1, X, Y[, Z]) and seeds (C, X, Y[, Z]) of the same size, without a batch axis, "
                f"not {picture.shape} and {masks.shape}"
            )
        spacing = Grid(affine_of(image, picture.ndim - 1), picture.shape[1:]).spacing.tolist()
        options: dict[str, Any] = {"spacing_mm": spacing, "weight": self.weight, "sweeps": self.sweeps}
        return with_meta(np.stack([geodesic_distance(picture[0], mask, **options) for mask in masks]), image)


class GeodesicDistanced(DictionaryForm):
    """The dictionary form of `GeodesicDistance`. Its `keys` are the seeds'."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        *,
        weight: float = 100.0,
        sweeps: int = 3,
        image_key: Hashable = "image",
    ) -> None:
        super().__init__(
            GeodesicDistance(weight, sweeps), keys, new_keys, allow_missing_keys, required={"image": image_key}
        )
