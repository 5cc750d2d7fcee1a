"""Non-local means with the settings of Keraudren et al.: 3^3 patches in a 7^3 window."""

import itertools

import numpy as np

from mce_monai.compiled import chunks, kernel, thread_map

_PLANES_PER_JOB = 28


def non_local_means(volume: np.ndarray, *, strength: float, radius: int = 3) -> np.ndarray:
    """Replace each voxel by a mean of those within `radius`, weighted by exp(-d / strength^2), as float32.

    d is the mean squared difference of their 3^3 patches, and the volume is mirrored at its faces. The exponential is
    approximated to within 0.0003.
    """
    if volume.ndim != 3 or not strength > 0:
        raise ValueError("non-local means takes a 3D volume and a positive strength")
    # One radius for the window and one voxel for the patch; the first axis needs more, since planes are read flat.
    pads = np.array([2 * radius + 3, radius + 1, radius + 1])
    padded = np.pad(np.asarray(volume, dtype=np.float32, order="C"), pads[:, None], mode="reflect")
    row, plane = padded.shape[2], padded[0].size
    # Two voxels weigh each other alike, so half of the offsets do.
    offsets = np.array([o for o in itertools.product(range(-radius, radius + 1), repeat=3) if o > (0, 0, 0)])
    out = np.empty(volume.shape, np.float32)

    def denoise(part: slice) -> None:
        slab = padded[part.start : part.stop + 2 * pads[0]]
        means = _weighted_means(
            slab.reshape(-1), offsets @ [plane, row, 1], offsets[:, 0].copy(), row, plane, pads[0], float(strength)
        )
        out[part] = means.reshape(slab.shape)[*(slice(pad, -pad) for pad in pads)]

    thread_map(denoise, chunks(len(volume), _PLANES_PER_JOB))
    return out


@kernel
def _patch_sums(
    flat: np.ndarray, start: int, offset: int, row: int, squares: np.ndarray, lines: np.ndarray, out: np.ndarray
) -> None:
    """Sums of squared differences over 3 x 3 voxels, for the plane that begins at `start`."""
    here, there = flat[start - row - 1 :], flat[start - row - 1 + offset :]
    for k in range(len(squares)):
        difference = here[k] - there[k]
        squares[k] = difference * difference
    second, third = squares[1:], squares[2:]
    for k in range(len(lines)):
        lines[k] = squares[k] + second[k] + third[k]
    second, third = lines[row:], lines[2 * row :]
    for k in range(len(out)):
        out[k] = lines[k] + second[k] + third[k]


@kernel
def _add_weighted(totals: np.ndarray, norms: np.ndarray, weights: np.ndarray, values: np.ndarray) -> None:
    for k in range(len(weights)):
        totals[k] += weights[k] * values[k]
        norms[k] += weights[k]


@kernel
def _weighted_means(
    flat: np.ndarray, offsets: np.ndarray, plane_offsets: np.ndarray, row: int, plane: int, pad: int, strength: float
) -> np.ndarray:
    totals, norms = flat.copy(), np.ones_like(flat)
    squares, lines = np.empty(plane + 2 * row + 2, np.float32), np.empty(plane + 2 * row, np.float32)
    recent, weights = np.zeros((3, plane), np.float32), np.empty(plane, np.float32)
    first, second, third = recent[0], recent[1], recent[2]
    scale = np.float32(1 / (27 * 32 * strength * strength))
    for index, offset in enumerate(offsets):
        begin = pad - plane_offsets[index]
        for i in range(begin - 2, len(flat) // plane - pad):
            _patch_sums(flat, (i + 1) * plane, offset, row, squares, lines, recent[i % 3])
            if i < begin:
                continue
            for k in range(plane):
                # exp(-x) as the 32nd power of a short series, held above the range where floats turn slow.
                small = min((first[k] + second[k] + third[k]) * scale, np.float32(0.5))
                weight = np.float32(1) - small * (np.float32(1) - small * np.float32(0.5))
                for _ in range(5):
                    weight *= weight
                weights[k] = weight
            here, there = i * plane, i * plane + offset
            _add_weighted(totals[here:], norms[here:], weights, flat[there:])
            _add_weighted(totals[there:], norms[there:], weights, flat[here:])
    return totals / norms
