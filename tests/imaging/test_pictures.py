import numpy as np
import pytest
from phantoms import bmode, ventricle
from PIL import Image, ImageDraw
from scipy import ndimage
from skimage.measure import points_in_poly

from mce_monai.errors import InputError
from mce_monai.imaging.intensity import blended, equalize, product_sums, to_grey_levels
from mce_monai.imaging.polygons import (
    arc_lengths,
    nearest_on_line,
    outline_normals,
    points_along,
    polygon_mask,
    signed_distance,
)
from mce_monai.imaging.sector import find_sector
from mce_monai.imaging.tints import KNOWN_TINTS, find_tint, tint_colours
from mce_monai.imaging.warp import affine, move_points, remap, warp


@pytest.mark.parametrize("seed", range(4))
def test_warp_is_bilinear_interpolation(seed):
    random = np.random.default_rng(seed)
    picture = random.random((40, 50), np.float32)
    matrix = affine(
        shift=random.uniform(15, 20, 2), scale=random.uniform(0.5, 1.2, 2), angle_deg=random.uniform(-40, 40)
    )
    y, x = np.indices((9, 12))
    source = move_points(np.stack([x, y], axis=-1), matrix)
    expected = ndimage.map_coordinates(picture, [source[..., 1], source[..., 0]], order=1)
    np.testing.assert_allclose(warp(picture[None], matrix, (12, 9))[0], expected, atol=1e-5)
    np.testing.assert_allclose(remap(picture, source[..., 0], source[..., 1]), expected, atol=1e-4)


def test_shrinking_averages_a_pattern_that_would_alias():
    stripes = np.tile(np.array([0, 200], np.uint8), (60, 30))
    assert np.abs(warp(stripes[None], affine(shift=8, scale=4), (10, 10)).astype(int) - 100).max() < 15


@pytest.mark.parametrize("seed", range(5))
def test_polygon_pixels_and_distances_match_brute_force(seed):
    random = np.random.default_rng(seed)
    angles = np.sort(random.uniform(0, 2 * np.pi, 12))
    polygon = [14, 10] + random.uniform(4, 20, (12, 1)) * np.c_[np.cos(angles), np.sin(angles)]
    y, x = np.indices((24, 31))
    points = np.c_[x.ravel(), y.ravel()]
    inside = points_in_poly(points, polygon).reshape(x.shape)
    np.testing.assert_array_equal(polygon_mask(polygon, x.shape), inside)
    dense = np.linspace(polygon, np.roll(polygon, 1, axis=0), 400).reshape(-1, 2)
    distance = np.linalg.norm(points[:, None] - dense, axis=2).min(axis=1).reshape(x.shape)
    np.testing.assert_allclose(signed_distance(polygon, x, y), np.where(inside, distance, -distance), atol=0.05)


@pytest.mark.parametrize("closed", [True, False])
def test_normals_point_out_of_a_clockwise_circle_and_only_a_closed_one_joins_its_ends(closed):
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    normals = outline_normals(5 * np.c_[np.cos(angles), np.sin(angles)] + [3, 8], closed=closed)
    if not closed:  # each end follows its one edge
        angles[[0, -1]] += np.pi / 12, -np.pi / 12
    np.testing.assert_allclose(normals, np.c_[np.cos(angles), np.sin(angles)], atol=1e-12)


def test_equalisation_gives_mid_ranks_and_leaves_black_alone():
    picture = np.random.default_rng(0).integers(0, 40, (1, 20, 30)).astype(np.uint8)
    lit = picture[picture > 0]
    ranks = np.array([np.mean(lit < value) + np.mean(lit == value) / 2 for value in lit])
    result = equalize(picture)
    np.testing.assert_allclose(result[picture > 0], 1 + 254 * ranks, atol=0.51)
    assert not result[picture == 0].any()


@pytest.mark.parametrize("scale", [1.0, 1 / 255, 257.0])
def test_any_number_range_gives_the_same_levels(scale):
    levels = np.arange(256, dtype=np.uint8).reshape(1, 16, 16)
    np.testing.assert_array_equal(to_grey_levels(levels * scale), levels)


@pytest.mark.parametrize("frames", [1, 5])
def test_the_sector_leaves_out_text_and_bars(frames):
    pictures = [np.kron(bmode(ventricle(), seed)[0], np.ones((3, 3), np.uint8)) for seed in range(frames)]
    furniture = Image.new("L", (510, 420))
    ImageDraw.Draw(furniture).rectangle((0, 0, 510, 30), fill=70)
    for y in (8, 70, 84, 98):
        ImageDraw.Draw(furniture).text((10, y), "FAMILY^GIVEN 123456", fill=255)
    echoes = np.pad(np.stack(pictures), ((0, 0), (60, 0), (0, 0)))
    mask = polygon_mask(find_sector(np.maximum(echoes, np.array(furniture))), (420, 510))
    assert not np.array(furniture)[mask].any()
    assert mask[echoes[0] > 0].mean() > 0.99


def test_a_blank_picture_has_no_sector():
    with pytest.raises(InputError, match="no ultrasound sector"):
        find_sector(np.zeros((1, 60, 80), np.uint8))


@pytest.mark.parametrize("name", KNOWN_TINTS)
def test_a_known_tint_is_recognised_and_undone(name):
    grey = bmode(ventricle())[0]
    tint = find_tint(tint_colours(name)[grey])
    assert tint.name == name
    assert np.abs(tint.grey(tint_colours(name)[grey]).astype(int) - grey).max() <= 2


def test_an_unknown_tint_is_called_estimated_and_doppler_mixed():
    grey = bmode(ventricle())[0]
    blue = find_tint(tint_colours("afmhot")[grey][..., ::-1])
    assert blue.name == "estimated"
    doppler = np.repeat(grey[..., None], 3, axis=2)
    assert find_tint(doppler).name == "none"
    doppler[40:60, 60:100], doppler[60:80, 60:100] = (220, 20, 0), (0, 40, 230)
    assert find_tint(doppler).name == "mixed"


@pytest.mark.parametrize("level", [30, 255])
def test_a_sector_of_one_shade_is_no_sector(level):
    with pytest.raises(InputError, match="no ultrasound sector"):
        find_sector((bmode(ventricle())[0] > 0)[None] * np.uint8(level))


@pytest.mark.parametrize("seed", range(3))
def test_places_on_lines_match_interpolation_and_brute_force(seed):
    random = np.random.default_rng(seed)
    lines, places = random.uniform(0, 9, (2, 3, 7, 2))
    lines[:, 3] = lines[:, 2]
    distances = random.uniform(-2, 40, (3, 11))
    for line, own, along, nearest, points in zip(
        lines, distances, points_along(lines, distances), nearest_on_line(lines, places), places, strict=True
    ):
        assert pytest.approx(np.array([np.interp(own, arc_lengths(line), axis) for axis in line.T])) == along.T
        dense = np.linspace(line[:-1], line[1:], 2000).reshape(-1, 1, 2)
        least = np.linalg.norm(dense - points, axis=2).min(axis=0)
        assert np.linalg.norm(nearest - points, axis=1) == pytest.approx(least, abs=3e-3)


def test_mixing_and_comparing_bytes_matches_floats():
    random = np.random.default_rng(0)
    (first, second), shares = random.integers(0, 256, (2, 4, 2, 90, 70), dtype=np.uint8), random.random(4)
    assert np.abs(blended(first, second, shares) - (first.T * (1 - shares) + second.T * shares).T).max() < 0.501
    assert (product_sums(first, second) == (first.astype(int) * second).sum(axis=(1, 2, 3))).all()


@pytest.mark.parametrize("shape", [(1, 9), (9, 1), (8, 9)])
def test_each_frame_is_read_at_its_own_places(shape):
    random = np.random.default_rng(0)
    frames = random.integers(0, 256, (3, *shape), dtype=np.uint8)
    y, x = (random.uniform(-1, side, (3, 50)) for side in shape)
    slow = [ndimage.map_coordinates(f / 1, p, order=1, mode="nearest") for f, *p in zip(frames, y, x, strict=True)]
    is_inside = (np.minimum(x, y) >= -0.5) & (x <= shape[1] - 0.5) & (y <= shape[0] - 0.5)
    assert remap(frames, x, y) == pytest.approx(slow * is_inside, abs=1e-3)
