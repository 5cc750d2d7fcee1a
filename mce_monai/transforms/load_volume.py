"""Reading volumes and their annotations, always in millimetres."""

from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np
import torch
from monai.config import KeysCollection, PathLike
from monai.data import MetaTensor
from monai.transforms import Transform

from mce_monai.errors import InputError
from mce_monai.io.grids import LPS_TO_RAS, GridFile
from mce_monai.io.meshes import is_in_ras, mask_from_mesh
from mce_monai.io.volumes import read_volume, volume_from_array
from mce_monai.tensors import with_meta
from mce_monai.transforms.base import DictionaryForm
from mce_monai.transforms.load import positive_numbers


def _tensor(values: np.ndarray, file: GridFile, name: str) -> MetaTensor:
    """(X, Y, Z, T) values on the grid of `file` as a tensor."""
    count = values.shape[3]
    return with_meta(
        (values[..., 0] if count == 1 else values)[None],
        None,
        affine=torch.tensor(file.affine_mm),
        original_affine=file.affine_mm,
        spatial_shape=np.array(values.shape[:3]),
        filename_or_obj=name,
        calibrated=not (file.declared_mm_per_unit is None and np.allclose(file.spacing, 1)),
        frame_times_s=file.times_s
        if file.times_s is not None and len(file.times_s) == count
        else np.full(count, np.nan),
        notes="the file's spacing is in metres; it was converted to millimetres" if file.mm_per_unit == 1000 else "",
    )


class LoadVolume(Transform):
    """Loads a file or an array as (1, X, Y, Z) or (1, X, Y, Z, T), with a RAS affine in millimetres.

    A spacing of 1 x 1 x 1 with no unit is not `calibrated`. A call's `frame` picks one volume of a sequence, from 0.

    Args:
        spacing_mm: the voxel size, one number or (x, y, z), in place of the file's. An array needs it.
    """

    def __init__(self, spacing_mm: float | Sequence[float] | None = None) -> None:
        self.spacing_mm = None if spacing_mm is None else positive_numbers("spacing_mm", spacing_mm, 3)

    def __call__(self, source: PathLike | np.ndarray, frame: int | None = None) -> MetaTensor:
        if not isinstance(source, np.ndarray):
            file, name = read_volume(Path(source), self.spacing_mm), str(source)
        elif self.spacing_mm is None:
            raise InputError("an array has no voxel size, and the forests need one: give spacing_mm")
        else:
            file, name = volume_from_array(source, self.spacing_mm), ""
        values = file.values if frame is None else file.values[..., [frame]]
        if values.dtype not in (np.uint8, np.int16):  # torch has few operations on wide unsigned or byte-swapped types
            values = values.astype(np.float32, copy=False)
        return _tensor(values, file, name)


class LoadVolumed(DictionaryForm):
    """The dictionary form of `LoadVolume`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        *,
        spacing_mm: float | Sequence[float] | None = None,
        frame_key: Hashable | None = "frame",
    ) -> None:
        super().__init__(LoadVolume(spacing_mm), keys, new_keys, allow_missing_keys, optional={"frame": frame_key})


class LoadVolumeLabel(Transform):
    """Loads a label map, or a CETUS `.vtk` surface, on the axes of `LoadVolume`.

    A surface is filled on the grid of the call's `source`, its image's file. It is expected in that file's unit and in
    ITK's (LPS) world, unless its title says `SPACE=RAS` as ours do. Reading it needs the package vtk.

    Args:
        values: the file's values to keep; all others become 0. With one value, a 0/255 mask is taken too.
        new_values: what they become; by default 1, 2, and so on.
    """

    def __init__(self, values: Sequence[int] = (1,), new_values: Sequence[int] | None = None) -> None:
        self.values, self.new_values = list(values), list(new_values or range(1, len(values) + 1))

    def __call__(self, path: PathLike, source: PathLike | None = None) -> MetaTensor:
        if Path(path).suffix.lower() == ".vtk":
            if source is None:
                raise InputError("a surface needs its image to become a mask")
            file = read_volume(Path(source))
            to_world = file.affine_mm if is_in_ras(Path(path)) else LPS_TO_RAS @ file.affine
            inside = mask_from_mesh(Path(path), np.linalg.inv(to_world), file.values.shape[:3])
            label = inside[..., None] * np.uint8(self.new_values[0])
        else:
            file = read_volume(Path(path))
            label = np.zeros_like(file.values, np.uint8)
            for value, new_value in zip(self.values, self.new_values, strict=True):
                label[file.values == value] = new_value
            if len(self.values) == 1 and not label.any():
                label[file.values == 255] = self.new_values[0]
        if not label.any():
            raise InputError(f"the annotation marks no voxel with {' or '.join(map(str, self.values))}")
        return _tensor(label, file, str(path))


class LoadVolumeLabeld(DictionaryForm):
    """The dictionary form of `LoadVolumeLabel`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        *,
        values: Sequence[int] = (1,),
        new_values: Sequence[int] | None = None,
        source_key: Hashable | None = "source",
    ) -> None:
        super().__init__(
            LoadVolumeLabel(values, new_values), keys, new_keys, allow_missing_keys, optional={"source": source_key}
        )
