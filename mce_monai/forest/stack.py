"""Building the padded 8-bit maps that tests read."""

from collections.abc import Sequence

import numpy as np

from mce_monai.compiled import kernel, thread_map
from mce_monai.forest.features import Features
from mce_monai.imaging.intensity import to_bytes
from mce_monai.imaging.polygons import signed_distance


def shared_maps(features: Features, shape: Sequence[int], outlines: np.ndarray) -> np.ndarray:
    """The maps that do not depend on the image: zeros, coordinates, and the distance to each of (N, M, 2) outlines."""
    maps = np.zeros((features.shared_count, *features.padded(shape)), np.uint8)
    inner = maps[:, *(slice(reach, reach + size) for reach, size in zip(features.reach, shape, strict=True))]
    for axis, index in enumerate(np.indices(shape, sparse=True)):
        inner[1 + axis] = index * 256 // shape[axis]
    levels_per_pixel = 384 / max(shape)  # saturates a third of the picture away from the outline
    for target, outline in zip(inner[1 + features.ndim :], outlines, strict=True):
        target[:] = to_bytes(128 + levels_per_pixel * signed_distance(outline, *np.indices(shape)))
    return maps


def fill_box_means(features: Features, channels: np.ndarray, out: np.ndarray) -> None:
    """Write each of (C, ...) 8-bit channels' box means into `out`, with their edges repeated across the padding."""
    if channels.dtype != np.uint8 or channels.shape[0] != len(features.channels) or channels.ndim != features.ndim + 1:
        raise ValueError(
            f"the forest takes {len(features.channels)} 8-bit channels in {features.ndim}D, "
            f"not {channels.dtype} of shape {channels.shape}"
        )
    lead = (None,) * (3 - features.ndim)  # a picture is a volume of one slice
    reach = np.array([0] * len(lead) + list(features.reach))
    starts = np.cumsum([0, *(len(features.box_sizes[group]) for group in features.channels)])

    def fill(index: int) -> None:
        sizes = np.array([[1] * len(lead) + list(size) for size in features.box_sizes[features.channels[index]]])
        target = out[starts[index] : starts[index + 1]]
        _box_means(np.ascontiguousarray(channels[index][lead]), sizes, reach, target[:, *lead])

    if features.ndim == 3:
        thread_map(fill, range(len(channels)))
    else:  # starting threads takes longer than a crop does
        for index in range(len(channels)):
            fill(index)


def strides_of(features: Features, shape: Sequence[int]) -> np.ndarray:
    """Steps through a flattened stack: to the next map, then along each axis."""
    return np.cumprod([1, *features.padded(shape)[::-1]])[::-1].astype(np.int64)


def addresses_of(features: Features, shape: Sequence[int], pixels: tuple[np.ndarray, ...]) -> np.ndarray:
    """Where the `pixels` (an index array per axis) of an image lie in a flattened map for images of `shape`."""
    steps = strides_of(features, shape)[1:]
    first = np.array(steps @ features.reach)
    return sum((index * step for index, step in zip(pixels, steps, strict=True)), first)


@kernel
def _box_means(volume: np.ndarray, sizes: np.ndarray, reach: np.ndarray, out: np.ndarray) -> None:
    """Means over the part of each box that lies inside `volume`. `out` may be larger than the padded volume."""
    ni, nj, nk = volume.shape
    # Sums may wrap round in 32 bits; their differences are still right.
    sums = np.zeros((ni + 1, nj + 1, nk + 1) if sizes.max() > 1 else (0, 0, 0), np.int32)
    for i in range(len(sums) - 1):
        for j in range(nj):
            running = np.int32(0)
            for k in range(nk):
                running += volume[i, j, k]
                sums[i + 1, j + 1, k + 1] = running + sums[i + 1, j, k + 1] + sums[i, j + 1, k + 1] - sums[i, j, k + 1]
    for index in range(len(sizes)):
        si, sj, sk = sizes[index]
        target, strip, shares = out[index], np.zeros(nk + sk, np.int32), np.empty(nk, np.float32)
        for k in range(nk):
            shares[k] = 1 / (min(k - sk // 2 + sk, nk) - max(k - sk // 2, 0))
        inside, ahead = strip[sk // 2 :], strip[sk:]
        for i in range(ni):
            i0, i1 = max(i - si // 2, 0), min(i - si // 2 + si, ni)
            for j in range(nj):
                padded = target[i + reach[0], j + reach[1]]
                row = padded[reach[2] :]
                if si * sj * sk == 1:
                    for k in range(nk):
                        row[k] = volume[i, j, k]
                else:
                    j0, j1 = max(j - sj // 2, 0), min(j - sj // 2 + sj, nj)
                    a, b, c, d = sums[i1, j1], sums[i0, j1], sums[i1, j0], sums[i0, j0]
                    for k in range(nk + 1):
                        inside[k] = a[k] - b[k] - c[k] + d[k]
                    inside[nk + 1 :] = inside[nk]
                    share = np.float32(1 / ((i1 - i0) * (j1 - j0)))
                    for k in range(nk):
                        row[k] = np.int32(
                            np.float32(np.int32(ahead[k] - strip[k])) * shares[k] * share + np.float32(0.5)
                        )
                padded[: reach[2]] = row[0]
                row[nk:] = row[nk - 1]
        for i in range(target.shape[0]):
            for j in range(target.shape[1]):
                from_i, from_j = min(max(i, reach[0]), reach[0] + ni - 1), min(max(j, reach[1]), reach[1] + nj - 1)
                if from_i != i or from_j != j:
                    source, row = target[from_i, from_j], target[i, j]
                    for k in range(len(row)):
                        row[k] = source[k]
