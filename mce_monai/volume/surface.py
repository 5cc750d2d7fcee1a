"""A closed surface from a probability map (Keraudren et al., section 3)."""

import numpy as np
from scipy import ndimage
from skimage.measure import marching_cubes

from mce_monai.volume.grid import Volume, apply_affine, resample

_MAX_VOXELS = 60_000_000  # an organ far larger than a ventricle gets a coarser surface


def extract_surface(
    probability: Volume, *, spacing_mm: float = 0.5, sigma_mm: float = 0.5
) -> tuple[np.ndarray, np.ndarray]:
    """Extract the closed surface at the 0.5 level of a probability map, after upsampling and smoothing it.

    Args:
        probability: a (1, X, Y, Z) map and its affine.
        spacing_mm: the voxel size to resample to. A very large structure gets a coarser one.
        sigma_mm: the standard deviation of the Gaussian that smooths the map.

    Returns:
        (V, 3) vertices in world millimetres, and (F, 3) indices of the corners of triangles that face outwards.
    """
    inside = probability.values[0] > 0.5
    part = probability.grid.around(inside, probability.grid, 3.0)
    spacing_mm = max(spacing_mm, (np.prod(part.shape * part.spacing) / _MAX_VOXELS) ** (1 / 3))
    fine = part.with_spacing([spacing_mm] * 3)
    smooth = ndimage.gaussian_filter(resample(probability, fine)[0], sigma_mm / spacing_mm, truncate=2.5)
    # Zeros all round close the surface where the volume cuts the ventricle off.
    vertices, faces, _, _ = marching_cubes(np.pad(smooth, 1), 0.5001)
    vertices = apply_affine(fine.affine, vertices - 1)
    return vertices, faces if enclosed_volume(vertices, faces) > 0 else faces[:, ::-1]


def enclosed_volume(vertices: np.ndarray, faces: np.ndarray) -> float:
    """Return the volume inside a closed surface of (V, 3) vertices and (F, 3) triangles, in the vertices' unit cubed.

    It is negative if the triangles face inwards.
    """
    a, b, c = vertices[faces.T]
    return float(np.sum(a * np.cross(b, c)) / 6)
