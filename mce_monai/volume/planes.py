"""Cutting planes round an axis out of a volume, and turning maps on such planes back into a volume."""

from typing import NamedTuple

import numpy as np

from mce_monai.compiled import chunks, kernel, thread_map
from mce_monai.volume.grid import Grid, Volume


class Fan(NamedTuple):
    """Square planes that share one axis, in world millimetres. Each shows that axis from its top to its bottom."""

    centre: np.ndarray
    axis: np.ndarray
    """The unit vector from the planes' top to their bottom."""
    across: np.ndarray
    """The unit vector from left to right in the plane at angle 0."""
    side_mm: float

    @classmethod
    def round(cls, centre: np.ndarray, axis: np.ndarray, side_mm: float, grid: Grid) -> "Fan":
        """Give the fan whose first plane lies nearest to one of the axes of `grid`."""
        axis, directions = axis / np.linalg.norm(axis), (grid.affine[:3, :3] / grid.spacing).T
        first = next(direction for direction in directions if abs(direction @ axis) < 0.75)
        across = first - (first @ axis) * axis
        return cls(centre, axis, across / np.linalg.norm(across), side_mm)

    def sideways(self, angles: np.ndarray) -> np.ndarray:
        """Give the (N, 3) unit vectors from left to right in the planes at N angles, in radians."""
        return np.outer(np.cos(angles), self.across) + np.outer(np.sin(angles), np.cross(self.axis, self.across))


def even_angles(count: int) -> np.ndarray:
    """Give the angles of `count` planes that are spread evenly round their axis."""
    return np.arange(count) * np.pi / count


def cut_planes(volume: Volume, fan: Fan, angles: np.ndarray, size: int, *, nearest: bool = False) -> np.ndarray:
    """Give the (N, size, size) planes of a (1, X, Y, Z) 8-bit volume at N angles. They are zero beyond the volume."""
    to_voxels, step = np.linalg.inv(volume.affine), fan.side_mm / size
    rights, down = step * fan.sideways(angles) @ to_voxels[:3, :3].T, step * to_voxels[:3, :3] @ fan.axis
    corners = to_voxels[:3, :3] @ fan.centre + to_voxels[:3, 3] - (size - 1) / 2 * (rights + down)
    planes, values = np.zeros((len(angles), size, size), np.uint8), np.ascontiguousarray(volume.values[0])
    for plane, corner, right in zip(planes, corners, rights, strict=True):
        _cut(values, corner, right, down, nearest, plane)
    return planes


def revolved(maps: np.ndarray, fan: Fan, grid: Grid) -> np.ndarray:
    """Give the (C, X, Y, Z) values on `grid` of (N, C, size, size) maps on a fan's `even_angles`.

    They are interpolated between the two nearest planes, and are zero beyond the planes.
    """
    size = maps.shape[-1]
    axes = np.stack([*fan.sideways(np.array([0, np.pi / 2])), fan.axis]) * size / fan.side_mm
    to_fan = np.column_stack([axes @ grid.affine[:3, :3], axes @ (grid.affine[:3, 3] - fan.centre)])
    values, maps = np.zeros((maps.shape[1], *grid.shape), np.float32), np.ascontiguousarray(maps, np.float32)
    thread_map(lambda part: _revolve(maps, to_fan, part.start, part.stop, values), chunks(grid.shape[0]))
    return values


@kernel
def _cut(
    values: np.ndarray, corner: np.ndarray, right: np.ndarray, down: np.ndarray, nearest: bool, out: np.ndarray
) -> None:
    """Read one plane out of a volume.

    Args:
        values: the (X, Y, Z) 8-bit volume.
        corner: the (3,) voxel coordinates of the plane's first pixel.
        right, down: the (3,) steps from one pixel to the next, in voxels.
        nearest: take the nearest voxel, and do not interpolate.
        out: the 8-bit plane, whose pixels beyond the volume are left as they are.
    """
    last_x, last_y, last_z = values.shape[0] - 1, values.shape[1] - 1, values.shape[2] - 1
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            x = corner[0] + column * right[0] + row * down[0]
            y = corner[1] + column * right[1] + row * down[1]
            z = corner[2] + column * right[2] + row * down[2]
            if not (0 <= x < last_x and 0 <= y < last_y and 0 <= z < last_z):
                continue
            if nearest:
                out[row, column] = values[int(x + 0.5), int(y + 0.5), int(z + 0.5)]
                continue
            i, j, k = int(x), int(y), int(z)
            total = 0.5
            for step_x in range(2):
                for step_y in range(2):
                    line = values[i + step_x, j + step_y]
                    share = (1 - abs(x - i - step_x)) * (1 - abs(y - j - step_y))
                    total += share * ((1 - (z - k)) * line[k] + (z - k) * line[k + 1])
            out[row, column] = total


@kernel
def _revolve(maps: np.ndarray, to_fan: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    """Fill some slices of a volume from the two half planes on either side of each voxel.

    Args:
        maps: the (N, C, size, size) float32 maps.
        to_fan: the 3 x 4 matrix from a voxel's indices to the maps' pixels from their middle: along the first plane,
            at right angles to it, and along the axis.
        start, stop: the range of the volume's first axis to fill.
        out: the (C, X, Y, Z) result, which starts as zero.
    """
    count, size = maps.shape[0], maps.shape[2]
    middle = (size - 1) / 2
    for i in range(start, stop):
        for j in range(out.shape[2]):
            for k in range(out.shape[3]):
                x = to_fan[0, 0] * i + to_fan[0, 1] * j + to_fan[0, 2] * k + to_fan[0, 3]
                y = to_fan[1, 0] * i + to_fan[1, 1] * j + to_fan[1, 2] * k + to_fan[1, 3]
                row = to_fan[2, 0] * i + to_fan[2, 1] * j + to_fan[2, 2] * k + to_fan[2, 3] + middle
                radius = np.sqrt(x * x + y * y)
                if radius >= middle or not 0 <= row < size - 1:
                    continue
                turn, top = (np.arctan2(y, x) / np.pi + 2) * count, int(row)
                for half in range(int(turn), int(turn) + 2):
                    column = middle + (radius if half % (2 * count) < count else -radius)
                    left, weight = int(column), 1 - abs(turn - half)
                    for channel in range(maps.shape[1]):
                        plane = maps[half % count, channel]
                        upper = plane[top, left] + (column - left) * (plane[top, left + 1] - plane[top, left])
                        lower = plane[top + 1, left] + (column - left) * (
                            plane[top + 1, left + 1] - plane[top + 1, left]
                        )
                        out[channel, i, j, k] += weight * (upper + (row - top) * (lower - upper))
