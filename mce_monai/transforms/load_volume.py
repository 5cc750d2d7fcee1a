"""Reading volumes and their annotations, always in millimetres."""

from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np
from monai.config import KeysCollection, PathLike
from monai.data import MetaTensor
from monai.transforms import Transform

from mce_monai.errors import InputError
from mce_monai.io.grids import LPS_TO_RAS
from mce_monai.io.meshes import is_in_ras, mask_from_mesh
from mce_monai.io.volumes import read_volume
from mce_monai.pipeline.options import Options
from mce_monai.pipeline.volumes import load_volumes, scan_of_file
from mce_monai.tensors import tensor_from_volumes
from mce_monai.transforms.base import DictionaryForm


class LoadVolume(Transform):
    """Loads a file or an array as (1, X, Y, Z) or (1, X, Y, Z, T), with a RAS affine in millimetres.

    A spacing of 1 x 1 x 1 with no unit is not `calibrated`. A call's `frame` picks one volume of a sequence, from 0.

    Args:
        spacing_mm: the voxel size, one number or (x, y, z), in place of the file's. An array needs it.
    """

    def __init__(self, spacing_mm: float | Sequence[float] | None = None) -> None:
        self.spacing_mm = Options.of("segment3d", spacing_mm=spacing_mm).spacing_mm

    def __call__(self, source: PathLike | np.ndarray, frame: int | None = None) -> MetaTensor:
        source = source if isinstance(source, np.ndarray) else Path(source)
        return tensor_from_volumes(load_volumes(source, self.spacing_mm, frame))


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
        return tensor_from_volumes(scan_of_file(label, file, Path(path)))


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
