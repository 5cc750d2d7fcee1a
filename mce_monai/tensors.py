"""Between the array core and MONAI's tensors.

The core takes frames as (T, C, H, W), and MONAI has pictures as (C, X, Y) and clips as (C, X, Y, T). Both directions
are views, so a clip is never copied to change its axis order.

A tensor's affine is its only geometry, so it stays right through MONAI's own spatial transforms. Landmarks and boxes
carry the affine of the picture whose pixels they count in. docs/cases.md lists the other entries of `meta`.

MONAI takes seconds to import, so it is imported only when a `MetaTensor` is made. The networks use this module, and
the command runs them without ever making one.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from mce_monai.errors import InputError
from mce_monai.imaging.intensity import to_bytes
from mce_monai.imaging.warp import move_points
from mce_monai.io.clip import Clip
from mce_monai.io.grids import SMALLEST_SPACING_MM
from mce_monai.scans import Calibration, Scan, VolumeScan
from mce_monai.shape.detection import Geometry
from mce_monai.shape.landmarks import LANDMARK_COUNT
from mce_monai.volume.grid import Grid, Volume

if TYPE_CHECKING:
    from monai.config import NdarrayOrTensor
    from monai.data import MetaTensor

_PLANE = np.array([0, 1, 3])  # the rows and columns of a 4 x 4 affine that act on (x, y, 1)
_MOST_CHANNELS = 8  # no picture is this narrow, so a second axis this short shows that the first counts a batch


def as_array(data: Any) -> np.ndarray:
    """Give a tensor or anything like an array as a NumPy array: a view, where the device and the type allow one."""
    if not isinstance(data, torch.Tensor):
        return np.asarray(data)
    tensor = torch.Tensor.as_subclass(data, torch.Tensor).detach().cpu()
    return (tensor.float() if tensor.dtype in (torch.bfloat16, torch.float16) else tensor).numpy()


def as_grey_levels(data: Any) -> np.ndarray:
    """Give values of any type as 8-bit grey levels.

    Values count from 0 to 255. Fractions that all lie between 0 and 1, as after `ScaleIntensity`, are shares of 255.

    Raises:
        InputError: for values beyond that range, as after `NormalizeIntensity`.
    """
    values = as_array(data)
    if values.dtype == np.uint8:
        return values
    low, high = float(values.min()), float(values.max())
    if not -0.5 <= low <= high <= 255.5:
        raise InputError(f"expected grey levels from 0 to 255 or from 0 to 1, not from {low:.3g} to {high:.3g}")
    return to_bytes(255 * values if high <= 1 and (values % 1).any() else values)


def meta_of(data: Any) -> dict[str, Any]:
    """Give a `MetaTensor`'s metadata, or nothing for a plain array."""
    return data.meta if _has_meta(data) else {}


def _has_meta(data: Any) -> bool:
    return isinstance(data, torch.Tensor) and hasattr(data, "meta")


def is_placed(data: Any) -> bool:
    """Say whether a tensor knows where it lies. A network's plain output does not, even after a MONAI transform."""
    return _has_meta(data) and ("original_affine" in data.meta or not np.array_equal(affine_of(data), np.eye(4)))


def with_meta(array: np.ndarray, like: Any, **meta: Any) -> MetaTensor:
    """Give `array` as a tensor with the device, metadata and history of `like`. A `meta` of None removes that entry."""
    from monai.data import MetaTensor

    tensor = torch.from_numpy(array).to(like.device if isinstance(like, torch.Tensor) else "cpu")
    entries = {name: value for name, value in (meta_of(like) | meta).items() if value is not None}
    history = list(like.applied_operations) if _has_meta(like) else []
    return MetaTensor(tensor, meta=entries or None, applied_operations=history)


def points_like(array: np.ndarray, picture: Any) -> MetaTensor:
    """Give landmarks or boxes, which count in the pixels of `picture`'s first frame, as a tensor with its geometry."""
    points = with_meta(array, picture, frame_motion=None, calibrated=is_calibrated(picture))
    points.applied_operations = []
    return points


def _checked(image: NdarrayOrTensor, spatial_dims: int, channels: int | None) -> np.ndarray:
    """The array of one picture or volume, or of one sequence of them, with time as a last axis in either case."""
    array = as_array(image)
    has_time = array.ndim == spatial_dims + 2
    is_batch = has_time and array.shape[1] <= _MOST_CHANNELS
    if is_batch or not (has_time or array.ndim == spatial_dims + 1) or channels not in (None, len(array)):
        axes = ", ".join([str(channels or "C"), *"XYZ"[:spatial_dims]])
        raise InputError(f"expected the shape ({axes}) or ({axes}, T), without a batch axis, not {array.shape}")
    return array if has_time else array[..., None]


def frames_of(image: NdarrayOrTensor, channels: int | None = None) -> np.ndarray:
    """Give the (T, C, H, W) frames of a picture or clip, which must have `channels` channels if that is given."""
    return _checked(image, 2, channels).transpose(3, 0, 2, 1)


def grey_frames_of(image: NdarrayOrTensor) -> np.ndarray:
    """Give the (T, H, W) 8-bit frames of a one-channel picture or clip."""
    return as_grey_levels(frames_of(image, channels=1)[:, 0])


def precise_frames_of(image: NdarrayOrTensor) -> np.ndarray:
    """Give what `grey_frames_of` gives, but with the fractions that floats may have."""
    frames = frames_of(image, channels=1)[:, 0]
    return (
        frames
        if frames.dtype.kind == "f" and 1 < frames.max() <= 255.5 and frames.min() >= 0
        else as_grey_levels(frames)
    )


def image_like(frames: np.ndarray, like: NdarrayOrTensor, **meta: Any) -> MetaTensor:
    """Give (T, C, H, W) frames as a picture or as a clip, whichever `like` is, with its metadata."""
    array = frames.transpose(1, 3, 2, 0)
    return with_meta(array[..., 0] if like.ndim == 3 else array, like, **meta)


def sequence_of(image: NdarrayOrTensor, spatial_dims: int = 3, channels: int | None = None) -> np.ndarray:
    """Give (C, X, Y, Z) or (C, X, Y, Z, T) as (T, C, X, Y, Z), with `channels` channels if that is given."""
    return np.moveaxis(_checked(image, spatial_dims, channels), -1, 0)


def volumes_of(image: NdarrayOrTensor, spatial_dims: int = 3, channels: int | None = None) -> list[Volume]:
    """Give each frame of (C, X, Y, Z) or (C, X, Y, Z, T), with its affine."""
    affine = affine_of(image, spatial_dims)
    return [Volume(frame, affine) for frame in sequence_of(image, spatial_dims, channels)]


def volume_like(
    frames: Sequence[np.ndarray] | np.ndarray, like: NdarrayOrTensor, affine: np.ndarray | None = None
) -> MetaTensor:
    """Give (C, ...) frames as one volume or as a sequence, whichever `like` is, perhaps with a new `affine`."""
    array = frames[0] if like.ndim == frames[0].ndim else np.moveaxis(np.asarray(frames), 0, -1)
    return with_meta(array, like, **({} if affine is None else {"affine": torch.tensor(_affine_for(3, affine))}))


def batch_like(items: Sequence[NdarrayOrTensor], batch: torch.Tensor) -> torch.Tensor:
    """Stack results that lie on the grids of a batch's items, with that batch's device and any metadata."""
    stacked = with_meta(np.stack([as_array(item) for item in items]), batch)
    stacked.is_batch = getattr(batch, "is_batch", False)
    return stacked if _has_meta(batch) else stacked.as_tensor()


def landmarks_of(landmarks: NdarrayOrTensor) -> np.ndarray:
    """Give (T, 76, 2) landmarks as an array, and refuse any other shape."""
    points = as_array(landmarks)
    if points.shape[1:] != (LANDMARK_COUNT, 2):
        raise InputError(f"expected landmarks of shape (T, {LANDMARK_COUNT}, 2), not {points.shape}")
    return points


def tensor_from_clip(clip: Clip, source: str = "") -> MetaTensor:
    """Give a clip as (1, X, Y, T), or a single frame as (1, X, Y). `source` is the name of its file."""
    return tensor_from_scan(replace(clip.as_scan(), source=Path(source) if source else None))


def tensor_from_scan(scan: Scan) -> MetaTensor:
    """Give a scan that has just been loaded as (1, X, Y, T), or a single frame as (1, X, Y)."""
    count, array, calibration = len(scan.levels), scan.levels.T[None], scan.calibration
    r_waves_s = [] if calibration.r_waves_s is None else calibration.r_waves_s.tolist()
    return with_meta(
        array[..., 0] if count == 1 else array,
        None,
        **_loaded_meta(calibration.affine, array.shape[1:], calibration.is_in_mm, calibration.times_s, count, scan),
        r_waves_s=json.dumps(r_waves_s),  # arrays of different lengths cannot be collated
        flips=np.array(scan.flips),
        tint=scan.tint,
        is_stretched=scan.is_stretched,
    )


def tensor_from_volumes(scan: VolumeScan) -> MetaTensor:
    """Give volumes that have just been loaded as (1, X, Y, Z, T), or a single one as (1, X, Y, Z)."""
    values = [frame.values for frame in scan.frames]
    meta = _loaded_meta(*scan.file_grid, scan.is_in_mm, scan.times_s, len(values), scan)
    return with_meta(values[0] if len(values) == 1 else np.moveaxis(np.stack(values), 0, -1), None, **meta)


def _loaded_meta(
    affine: np.ndarray,
    shape: tuple[int, ...],
    is_in_mm: bool,
    times_s: np.ndarray | None,
    count: int,
    scan: Scan | VolumeScan,
) -> dict[str, Any]:
    return {
        "affine": torch.tensor(affine),
        "original_affine": affine,
        "spatial_shape": np.array(shape),
        "filename_or_obj": str(scan.source or ""),
        "calibrated": is_in_mm,
        "frame_times_s": np.full(count, np.nan) if times_s is None else times_s,  # None cannot be collated
        "notes": "\n".join(scan.notes),
    }


def scan_of(image: NdarrayOrTensor) -> Scan:
    """Give a one-channel picture or clip as the pipeline's stages take it. The pixels are shared where they can be."""
    levels, geometry, meta = precise_frames_of(image), geometry_of(image), meta_of(image)
    return Scan(
        levels,
        calibration_of(image, len(levels)),
        geometry.flips,
        geometry.sector,
        _source_of(image),
        meta.get("tint", "none"),
        bool(meta.get("is_stretched")),
        bool(meta.get("is_compressed")),
        tuple(meta.get("notes", "").splitlines()),
    )


def volume_scan_of(image: NdarrayOrTensor, spatial_dims: int = 3, channels: int | None = None) -> VolumeScan:
    """Give (C, X, Y, Z) or (C, X, Y, Z, T) as the pipeline's stages take it, with the grid that it was loaded on."""
    frames, meta = volumes_of(image, spatial_dims, channels), meta_of(image)
    grid = frames[0].grid
    if "original_affine" in meta:
        grid = Grid(as_array(meta["original_affine"]), tuple(as_array(meta["spatial_shape"]).ravel().tolist()[:3]))
    times_s, notes = frame_times_of(image, len(frames)), tuple(meta.get("notes", "").splitlines())
    return VolumeScan(frames, grid, is_calibrated(image), times_s, _source_of(image), notes)


def _source_of(image: Any) -> Path | None:
    name = meta_of(image).get("filename_or_obj")
    return Path(name) if isinstance(name, str | Path) and name else None


def calibration_of(data: Any, count: int) -> Calibration:
    """Give the place and the times of a clip of `count` frames, or of the clip that some landmarks were found in."""
    return Calibration(affine_of(data), is_calibrated(data), frame_times_of(data, count), r_waves_of(data))


def affine_of(image: Any, spatial_dims: int = 3) -> np.ndarray:
    """Give the affine for the first `spatial_dims` axes, or the identity for a plain array."""
    if not _has_meta(image):
        return np.eye(spatial_dims + 1)
    affine = as_array(image.meta.get("affine", np.eye(4)))
    affine = affine[0] if affine.ndim == 3 else affine
    return affine.astype(float) if len(affine) == spatial_dims + 1 else _affine_for(spatial_dims, affine)


def _affine_for(spatial_dims: int, affine: np.ndarray) -> np.ndarray:
    from monai.data.utils import to_affine_nd

    return to_affine_nd(spatial_dims, affine)


def _pixel_steps(image: Any) -> np.ndarray:
    """The world vectors of one step along x and along y, as the columns of a 3 x 2 matrix."""
    return affine_of(image)[:3, :2]


def is_calibrated(image: Any) -> bool:
    """Say whether a tensor's affine is in millimetres.

    Our loaders say so in `meta["calibrated"]`. Any other tensor counts as calibrated if its pixel size, before any
    transform changed it, was plausible and not the 1 x 1 that is written when nothing is known.
    """
    meta = meta_of(image)
    if "calibrated" in meta:
        return bool(as_array(meta["calibrated"]).all())
    if "original_affine" in meta:
        spacing = np.linalg.norm(as_array(meta["original_affine"])[..., :-1, :2], axis=-2)
    elif _has_meta(image) and not image.applied_operations:
        spacing = np.linalg.norm(_pixel_steps(image), axis=0)
    else:
        return False
    return bool(spacing.min() >= SMALLEST_SPACING_MM and not np.allclose(spacing, 1))


def spacing_mm_of(image: Any, spatial_dims: int = 2) -> np.ndarray | None:
    """Give the size of a pixel along each spatial axis, or None for a tensor that is not calibrated."""
    return np.linalg.norm(affine_of(image)[:3, :spatial_dims], axis=0) if is_calibrated(image) else None


def aspect_of(image: Any) -> float:
    """Give the height of a pixel over its width."""
    return Calibration(affine_of(image), is_in_mm=False).aspect


def frame_times_of(image: Any, count: int) -> np.ndarray | None:
    """Give the times of `count` frames in seconds, or None if they are unknown or a transform changed the frames."""
    times = as_array(meta_of(image).get("frame_times_s", np.nan))
    return times if times.shape == (count,) and np.isfinite(times).all() else None


def r_waves_of(image: Any) -> np.ndarray | None:
    """Give when a clip's ECG had its R waves, in seconds, or None if its file does not say."""
    times = json.loads(meta_of(image).get("r_waves_s", "[]"))
    return np.array(times) if times else None


def plane_to_world(matrices: np.ndarray) -> np.ndarray:
    """Extend (..., 3, 3) matrices on (x, y, 1) to (..., 4, 4) ones that leave z alone."""
    extended = np.broadcast_to(np.eye(4), (*matrices.shape[:-2], 4, 4)).copy()
    extended[..., _PLANE[:, None], _PLANE] = matrices
    return extended


def frame_affines(image: Any) -> np.ndarray:
    """Give the (T, 4, 4) affines of a crop that follows a moving box, or the one (1, 4, 4) affine of anything else."""
    return as_array(meta_of(image).get("frame_motion", np.eye(4)[None])) @ affine_of(image)


def pixel_matrices(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Give the (..., 3, 3) matrices from the pixels of the (..., 4, 4) affines `source` to those of `target`."""
    return np.round(np.linalg.solve(target, source)[..., _PLANE[:, None], _PLANE], 12)


def points_on(points: NdarrayOrTensor, image: Any) -> np.ndarray:
    """Give (T, N, 2) points in the pixels of `image`. Points that do not know their place count in them already."""
    if not (is_placed(points) and _has_meta(image)):
        return as_array(points)
    return move_points(as_array(points), pixel_matrices(affine_of(points), frame_affines(image)))


def placed_like(frames: np.ndarray, like: NdarrayOrTensor, affines: np.ndarray) -> MetaTensor:
    """Give (T, C, H, W) frames with the metadata of `like`, each at the place of one of the (T, 4, 4) `affines`."""
    motion = None if (affines == affines[0]).all() else affines @ np.linalg.inv(affines[0])
    affine = torch.tensor(affines[0])
    return image_like(frames, like, affine=affine, frame_motion=motion, calibrated=is_calibrated(like))


def outline_in_world(outline: np.ndarray, image: Any) -> np.ndarray:
    """Give (N, 2) pixels of `image` as (N, 3) world points, which no later resampling changes."""
    return outline @ _pixel_steps(image).T + affine_of(image)[:3, 3]


def geometry_of(image: Any) -> Geometry:
    """Give the pixel shape, display flips and sector of a picture or clip."""
    meta, sector = meta_of(image), None
    if "sector_outline" in meta:
        from_origin = as_array(meta["sector_outline"]) - affine_of(image)[:3, 3]
        sector = np.round(from_origin @ np.linalg.pinv(_pixel_steps(image)).T, 9)
    flip_x, flip_y = as_array(meta.get("flips", (1.0, 1.0))).tolist()
    return Geometry(aspect_of(image), (flip_x, flip_y), sector)


def sector_of(image: NdarrayOrTensor) -> np.ndarray:
    """Give the (N, 2) outline in pixels that `IsolateSector` found, or else the picture's own edge."""
    outline = geometry_of(image).sector
    return np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * image.shape[1:3] - 0.5 if outline is None else outline
