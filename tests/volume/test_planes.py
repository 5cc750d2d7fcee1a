import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from mce_monai.autocontext.long_axis import segment_by_planes
from mce_monai.simulate.volume import VolumeScan
from mce_monai.volume.grid import Grid, Volume, resample
from mce_monai.volume.planes import Fan, cut_planes, even_angles, revolved
from mce_monai.volume.probe import find_probe, grid_facing_probe

AFFINE = np.array([[0, 2.0, 0, 5], [-1.5, 0, 0, 70], [0, 0, 1.8, -9], [0, 0, 0, 1]])
GRID = Grid(AFFINE, (50, 44, 60))
WORLD = np.einsum("ij,j...->...i", AFFINE[:3, :3], np.indices(GRID.shape)) + AFFINE[:3, 3]
MIDDLE = WORLD.mean(axis=(0, 1, 2))


def random_fan(seed):
    random = np.random.default_rng(seed)
    return Fan.round(MIDDLE + random.normal(0, 3, 3), random.normal(size=3), 60.0, GRID)


@pytest.mark.parametrize("seed", range(3))
def test_planes_equal_scipys_interpolation_at_their_pixels(seed):
    values, fan, angles = (
        np.random.default_rng(seed).integers(0, 255, GRID.shape, np.uint8),
        random_fan(seed),
        even_angles(3),
    )
    steps = (np.arange(20) - 9.5) * 3
    places = fan.centre + steps[:, None, None] * fan.axis + steps[:, None] * fan.sideways(angles)[:, None, None]
    voxels = np.moveaxis((places - AFFINE[:3, 3]) @ np.linalg.inv(AFFINE[:3, :3]).T, -1, 0)
    for order in (0, 1):
        expected = ndimage.map_coordinates(values.astype(float), voxels, order=order)
        np.testing.assert_allclose(
            cut_planes(Volume(values[None], AFFINE), fan, angles, 20, nearest=not order), expected, atol=0.51
        )


@pytest.mark.parametrize("seed", range(3))
def test_revolving_the_planes_of_a_smooth_volume_gives_it_back(seed):
    values, fan = np.uint8(128 + (WORLD - MIDDLE) @ [1.0, -0.8, 0.5]), random_fan(seed)
    restored = revolved(cut_planes(Volume(values[None], AFFINE), fan, even_angles(12), 40)[:, None], fan, GRID)[0]
    near = np.linalg.norm(WORLD - fan.centre, axis=-1) < 26
    assert (
        np.abs(restored - values)[near].max() < 2
        and not restored[np.linalg.norm(WORLD - fan.centre, axis=-1) > 44].any()
    )


@pytest.mark.parametrize("seed", range(6))
def test_the_probe_is_found_at_the_tip_of_a_cone_that_points_anywhere(seed):
    direction = Rotation.random(rng=seed).apply([0, 0, 1])
    rays = WORLD - (tip := MIDDLE - 32 * direction)
    distance = np.linalg.norm(rays, axis=-1)
    probe = find_probe(Volume(np.uint8((rays @ direction > 0.8 * distance) & (distance < 62))[None], AFFINE))
    assert np.linalg.norm(probe.place - tip) < 5 and probe.direction @ direction > 0.995


def test_a_full_or_an_empty_volume_shows_no_probe():
    assert [find_probe(Volume(np.full((1, *GRID.shape), value, np.uint8), AFFINE)) for value in (0, 9)] == [None, None]


def test_all_24_orientations_are_turned_into_one_array():
    volume, arrays = VolumeScan(0, 48).frame(0)[0], []
    for turn in Rotation.create_group("O").as_matrix().round():
        turned = Volume(
            np.flip(volume.transpose(np.abs(turn).argmax(axis=1)), np.flatnonzero(turn.sum(axis=1) < 0))[None],
            np.eye(4),
        )
        arrays.append(resample(turned, grid_facing_probe(turned))[0])
    assert (
        all(np.array_equal(array, arrays[0]) for array in arrays)
        and arrays[0][..., 0].mean() < arrays[0][..., 30].mean()
    )


def test_planes_find_the_long_axis_of_a_tilted_ellipsoid_beside_the_probes_axis():
    scan = VolumeScan(1, 80)
    own = Rotation.from_euler("xy", [18, -12], degrees=True).apply(np.argwhere(np.ones((80,) * 3)) * 2 - [90, 74, 75])
    inside = (np.linalg.norm(own / [20, 24, 42], axis=1) < 1).reshape((80,) * 3)
    image = Volume(np.uint8(scan.inside * np.where(inside, 200, 20))[None], np.diag([2.0, 2, 2, 1]))

    def classify(planes):
        cavity = np.clip((planes.reshape(-1, 64, 2, 64, 2).mean(axis=(2, 4)) - 20) / 180, 0, 1)
        return np.stack([1 - cavity, cavity], axis=1)

    (found,) = segment_by_planes([image], classify, 12, [2, 2, 2])
    mask = resample(found, image.grid)[1] > 0.5
    assert 2 * np.sum(mask & inside) / (mask.sum() + inside.sum()) > 0.98
