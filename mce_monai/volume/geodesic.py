"""Geodesic distance (Keraudren et al., equation 1) by raster sweeps."""

import itertools
from collections.abc import Sequence

import numpy as np

from mce_monai.compiled import kernel


def geodesic_distance(
    image: np.ndarray,
    seeds: np.ndarray,
    *,
    spacing_mm: Sequence[float] | None = None,
    weight: float = 100.0,
    sweeps: int = 3,
) -> np.ndarray:
    """The cost of the cheapest path from a seed to each voxel of a 2D or 3D `image`, as float32.

    A step to one of the 8 or 26 neighbours costs sqrt(length^2 + (weight * change of intensity)^2). `seeds` is a mask.
    Each of the `sweeps` runs forwards and backwards; the result is never below the exact one, and nears it with more.
    """
    if image.ndim not in (2, 3) or seeds.shape != image.shape:
        raise ValueError(f"expected a 2D or 3D image and seeds of its shape, got {image.shape} and {seeds.shape}")
    spacing = np.ones(image.ndim) if spacing_mm is None else np.asarray(spacing_mm, dtype=float)
    order = np.argsort(image.shape, kind="stable")  # rows along the longest axis suit vector instructions
    lead = (None,) * (3 - image.ndim)
    steps = np.array(list(itertools.product((-1, 0, 1), repeat=3))) * np.append([1.0] * len(lead), spacing[order])
    levels = np.ascontiguousarray(image.transpose(order)[lead], dtype=np.float32) * np.float32(weight)
    distance = np.full(levels.shape, np.inf, np.float32)
    distance[seeds.transpose(order)[lead].astype(bool)] = 0
    _sweep(levels, (steps**2).sum(axis=1).astype(np.float32).reshape(3, 3, 3), sweeps, distance)
    return distance[(0,) * len(lead)].transpose(np.argsort(order))


@kernel
def _relax(row: np.ndarray, levels: np.ndarray, other: np.ndarray, other_levels: np.ndarray, squared: float) -> None:
    for k in range(len(row)):
        change = levels[k] - other_levels[k]
        row[k] = min(row[k], other[k] + np.sqrt(squared + change * change))


@kernel
def _sweep(levels: np.ndarray, squared: np.ndarray, sweeps: int, distance: np.ndarray) -> None:
    ni, nj, nk = levels.shape
    costs = np.empty(nk, np.float32)
    for sweep in range(2 * sweeps):
        way = 1 if sweep % 2 == 0 else -1
        for i in range(ni) if way == 1 else range(ni - 1, -1, -1):
            for j in range(nj) if way == 1 else range(nj - 1, -1, -1):
                row, own = distance[i, j], levels[i, j]
                for di, dj in ((-way, -1), (-way, 0), (-way, 1), (0, -way)):
                    if 0 <= i + di < ni and 0 <= j + dj < nj:
                        other, theirs, lengths = (
                            distance[i + di, j + dj],
                            levels[i + di, j + dj],
                            squared[di + 1, dj + 1],
                        )
                        _relax(row, own, other, theirs, lengths[1])
                        _relax(row[1:], own[1:], other, theirs, lengths[0])
                        _relax(row[:-1], own, other[1:], theirs[1:], lengths[2])
                following = own[1:]
                for k in range(nk - 1):
                    change = own[k] - following[k]
                    costs[k] = np.sqrt(squared[1, 1, 0] + change * change)
                best = row[0] if way == 1 else row[nk - 1]
                for step in range(nk - 1):
                    to = np.uint32(step + 1 if way == 1 else nk - 2 - step)
                    best = min(row[to], best + costs[np.uint32(step) if way == 1 else to])
                    row[to] = best
