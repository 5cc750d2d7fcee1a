"""The stages of 3D echo (Keraudren et al.): read, prepare, autocontext, mask and measures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from nibabel.orientations import inv_ornt_aff, io_orientation

from mce_monai.autocontext.assessment import assess_region
from mce_monai.clinical.findings import Findings
from mce_monai.clinical.function.intervals import IN_3D, with_intervals
from mce_monai.clinical.function.sizes import measure_volumes
from mce_monai.errors import InputError
from mce_monai.imaging.intensity import to_bytes
from mce_monai.io.grids import GridFile
from mce_monai.io.volumes import read_volume, volume_from_array
from mce_monai.networks.autocontext import AutocontextModel
from mce_monai.scans import VolumeScan
from mce_monai.volume.coverage import cavity_signs
from mce_monai.volume.denoise import non_local_means
from mce_monai.volume.grid import Grid, Volume, resample
from mce_monai.volume.intensity import standardize
from mce_monai.volume.masks import draw_mask


@dataclass(frozen=True)
class VolumeMaps:
    """What autocontext has found in T frames."""

    probabilities: list[Volume]
    """Each frame's (classes, X, Y, Z) probabilities, on a grid round the structure."""
    file_grid: Grid
    """The grid of the file that they were found in."""
    stage_agreement: np.ndarray | None = None
    """After a first stage of planes, each frame's Dice between that stage and the last."""


def load_volumes(
    source: Path | np.ndarray, spacing_mm: Sequence[float] | None = None, frame: int | None = None
) -> VolumeScan:
    """Read a file or an (x, y, z[, t]) array, or only one `frame` of it. `spacing_mm` replaces the file's."""
    spacing = None if spacing_mm is None else np.broadcast_to(np.array(spacing_mm, float), 3)
    if isinstance(source, Path):
        file = read_volume(source, spacing)
    elif spacing is None:
        raise InputError("an array has no voxel size, and the forests need one: give spacing_mm")
    else:
        file = volume_from_array(source, spacing)
    values = file.values if frame is None else file.values[..., [frame]]
    if values.dtype not in (np.uint8, np.int16):  # torch has few operations on wide unsigned or byte-swapped types
        values = values.astype(np.float32, copy=False)
    return scan_of_file(values, file, source if isinstance(source, Path) else None)


def scan_of_file(values: np.ndarray, file: GridFile, source: Path | None) -> VolumeScan:
    """Give (X, Y, Z, T) values on the grid of `file` as a scan, in millimetres."""
    has_times = file.times_s is not None and len(file.times_s) == values.shape[3]
    in_metres = ("the file's spacing is in metres; it was converted to millimetres",)
    return VolumeScan(
        [Volume(frame[None], file.affine_mm) for frame in np.moveaxis(values, 3, 0)],
        Grid(file.affine_mm, values.shape[:3]),
        is_in_mm=not (file.declared_mm_per_unit is None and np.allclose(file.spacing, 1)),
        times_s=file.times_s if has_times else None,
        source=source,
        notes=in_metres if file.mm_per_unit == 1000 else (),
    )


def prepare(scan: VolumeScan, model: AutocontextModel) -> VolumeScan:
    """Turn a scan's axes to RAS, scale it to 8 bits, and resample and denoise it as the model's training did."""
    frames = resampled(scan.frames, upright_grid(scan.frames[0].grid))
    levels = standardize(np.stack([frame.values[0] for frame in frames]))
    frames = [Volume(own[None], frames[0].affine) for own in levels]
    if (spacing_mm := model.settings["spacing_mm"]) is not None:
        frames = resampled(frames, frames[0].grid.with_spacing(spacing_mm))
    if strength := model.settings["denoise"]:
        frames = [denoised(frame, strength) for frame in frames]
    return replace(scan, frames=frames)


def upright_grid(grid: Grid) -> Grid:
    """Give the same voxels with their axes in the order and direction that are nearest to RAS."""
    orientation = io_orientation(grid.affine)
    shape = tuple(grid.shape[axis] for axis in np.argsort(orientation[:, 0]))
    return Grid(grid.affine @ inv_ornt_aff(orientation, grid.shape), shape)


def resampled(frames: Sequence[Volume], grid: Grid, *, nearest: bool = False) -> list[Volume]:
    """Give each frame on another `grid`, whose axes are parallel to theirs."""
    return [Volume(resample(frame, grid, nearest=nearest), grid.affine) for frame in frames]


def denoised(frame: Volume, strength: float) -> Volume:
    """Reduce speckle by non-local means of a `strength` in grey levels. 8 bits stay 8 bits; all else is float32."""
    values = np.stack([non_local_means(channel, strength=strength) for channel in frame.values])
    return Volume(to_bytes(values) if frame.values.dtype == np.uint8 else values, frame.affine)


def autocontext_maps(
    scan: VolumeScan,
    model: AutocontextModel,
    stages: int | None = None,
    *,
    temporal: bool = True,
    at_ed: VolumeMaps | None = None,
) -> VolumeMaps:
    """Run the cascade on a prepared scan.

    Args:
        scan: the 8-bit frames.
        model: the cascade.
        stages: stop after this many; by default all run.
        temporal: let neighbouring frames share their context, and use `at_ed`.
        at_ed: the result for the same heart's ED volume. If both files have one grid, it guides the search.
    """
    bound = None
    if temporal and at_ed is not None and _is_same_grid(at_ed.file_grid, scan.file_grid):
        bound = at_ed.probabilities[0]
    probabilities, agreement = model.run_on_frames(scan.frames, stages, temporal=temporal, bound=bound)
    return VolumeMaps(probabilities, scan.file_grid, agreement)


def _is_same_grid(first: Grid, second: Grid) -> bool:
    return first.shape == second.shape and np.allclose(first.affine, second.affine, atol=1e-3)


def draw_masks(maps: VolumeMaps, values: Sequence[int]) -> np.ndarray:
    """Give the (T, 1, X, Y, Z) label maps on the file's grid. Class n becomes `values[n - 1]`, and any further 0."""
    masks = np.zeros((len(maps.probabilities), 1, *maps.file_grid.shape), np.uint8)
    for mask, frame in zip(masks, maps.probabilities, strict=True):
        draw_mask(mask, frame, maps.file_grid, values)
    return masks


def measure_scan(
    scan: VolumeScan, maps: VolumeMaps, masks: np.ndarray, model: AutocontextModel, *, is_expected: bool = False
) -> Findings:
    """Take every measure and sign of a segmented scan. It `is_expected` if its pair's ED volume shows the structure."""
    findings = size_findings(masks, scan.file_grid.affine, model.settings["outputs"], scan.times_s, scan.is_in_mm)
    if model.faces_probe:
        findings.measures = with_intervals(findings.measures, IN_3D)
        findings.details["half_widths"] = IN_3D
    least_contrast = float(model.least_contrast)
    return findings + region_findings(scan, maps, least_contrast, is_echo=model.faces_probe, is_expected=is_expected)


def size_findings(
    masks: np.ndarray, affine: np.ndarray, classes: Mapping[str, int], times_s: np.ndarray | None, is_in_mm: bool
) -> Findings:
    """Measure each class's volume in (T, 1, X, Y, Z) label maps and, in a sequence with a `cavity`, its beats."""
    findings = measure_volumes(list(masks), classes, abs(np.linalg.det(affine)) / 1000, times_s)
    return findings + Findings(signs={"is_uncalibrated": not is_in_mm})


def region_findings(
    scan: VolumeScan, maps: VolumeMaps, least_contrast: float, *, is_echo: bool, is_expected: bool
) -> Findings:
    """Give what `assess_region` gives and, in echo, the signs of whether the ventricle is whole and of a usual size."""
    frames = maps.probabilities
    findings = assess_region(
        frames, scan.frames, least_contrast, is_expected=is_expected, agreement=maps.stage_agreement
    )
    if not is_echo or "empty_frames" in findings.signs:
        return findings
    largest = int(np.argmax([frame.values[1].sum() for frame in frames]))
    signs = cavity_signs(frames[largest], scan.frames[largest])
    return findings + Findings({"unseen_border_percent": 100 * signs["surface_unseen"]}, signs=signs)
