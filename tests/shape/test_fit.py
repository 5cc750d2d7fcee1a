from itertools import combinations

import numpy as np
import pytest
from phantoms import shape_model
from scipy import ndimage

from mce_monai.imaging.polygons import crosses_itself
from mce_monai.imaging.warp import affine, move_points
from mce_monai.shape.boxes import box_in_crop
from mce_monai.shape.descent import _of_landmarks, _of_parameters, _pose
from mce_monai.shape.fit import ShapeFitter, _area_and_data_term, _running_sums
from mce_monai.shape.landmarks import CAVITY, WALL, label_from_landmarks
from mce_monai.shape.quality import border_uncertainty
from mce_monai.shape.sequence import fit_sequence

TO_CROP = box_in_crop((96, 128), 0.15)
MODEL = shape_model()


def shares(landmarks, fineness=6):
    """How much of each pixel the cavity and the wall cover."""
    label = label_from_landmarks((landmarks + 0.5) * fineness - 0.5, (128 * fineness, 96 * fineness))
    return np.stack([label == CAVITY, label == WALL]).reshape(2, 128, fineness, 96, fineness).mean(axis=(2, 4))


def maps_of(landmarks):
    return ndimage.gaussian_filter(shares(landmarks), (0, 1.5, 1.5)).astype(np.float32)


def posed(seed):
    random = np.random.default_rng(seed)
    pose = affine(
        shift=random.uniform(-0.04, 0.04, 2), scale=random.uniform(0.92, 1.05, 2), angle_deg=random.uniform(-4, 4)
    )
    return move_points(MODEL.sample(1, 1.0, random)[0], TO_CROP @ pose)


@pytest.mark.parametrize("channels", [slice(0, 2), slice(1, 2)])
@pytest.mark.parametrize("shift", [0, 3, 30])
def test_the_walk_round_the_outline_equals_the_sum_over_the_mask(channels, shift):
    maps, landmarks = maps_of(posed(0))[channels], posed(1) + shift
    inside = shares(landmarks)[channels]
    area = shares(posed(1))[channels].sum()  # with the part that the shift moves off the map
    assert _area_and_data_term(_running_sums(maps), 4, landmarks)[1] == pytest.approx(
        area - 2 * (maps * inside).sum(), abs=0.004 * area
    )


@pytest.mark.parametrize("channels", [slice(0, 2), slice(1, 2)])
@pytest.mark.parametrize("seed", range(4))
def test_the_fit_recovers_shape_and_pose(seed, channels):
    truth = posed(seed)
    fit = ShapeFitter(MODEL, TO_CROP, alpha=100, limit=3).fit(maps_of(truth)[channels])
    assert np.abs(shares(fit.landmarks) - shares(truth))[1].sum() < 0.08 * shares(truth)[1].sum()
    assert fit.agreement > 0.9


def test_bounds_and_the_prior_hold_the_shape_near_the_mean():
    maps, count = maps_of(move_points(MODEL.shapes(np.full(len(MODEL.modes), 2.0)), TO_CROP)), len(MODEL.modes)
    bounded = ShapeFitter(MODEL, TO_CROP, alpha=0, limit=0.5).fit(maps)
    assert np.abs(bounded.parameters[:count]).max() == pytest.approx(0.5)
    assert not ShapeFitter(MODEL, TO_CROP, alpha=1e8, limit=3).fit(maps).parameters[:count].any()


def test_an_empty_map_agrees_with_nothing():
    assert ShapeFitter(MODEL, TO_CROP, alpha=100, limit=3).fit(np.zeros((2, 128, 96), np.float32)).agreement < 0.01


def test_the_papers_temporal_term_holds_the_shape_but_not_the_pose_and_lets_go_at_a_skipped_frame():
    maps, fitter = np.stack([maps_of(posed(0)), maps_of(posed(1) + 3)]), ShapeFitter(MODEL, TO_CROP, alpha=100, limit=3)
    for skipped, is_held in (([False, False], True), ([True, False], False)):
        first, second = (fit.landmarks for fit in fit_sequence(fitter, maps, 1e7, np.array(skipped)))
        assert (np.linalg.lstsq(np.c_[first, np.ones(76)], second)[1].sum() < 1e-6) == is_held
        assert np.abs(second - first).max() > 2


def test_a_crossing_is_found_as_by_testing_every_pair_of_edges():
    def side(a, b, c):
        return np.sign(np.linalg.det([b - a, c - a]))

    def slow(points):
        edges = list(zip(points, np.roll(points, 1, axis=0), strict=True))
        return any(
            side(a, b, c) * side(a, b, d) < 0 and side(c, d, a) * side(c, d, b) < 0
            for (a, b), (c, d) in combinations(edges, 2)
        )

    polygons = np.random.default_rng(0).random((200, 5, 2))
    assert [*map(crosses_itself, polygons)] == [*map(slow, polygons)]
    assert 10 < sum(map(crosses_itself, polygons)) < 190


def test_no_map_makes_the_outline_cross_itself():
    wild = MODEL._replace(modes=MODEL.modes * 8)
    fitter, random = ShapeFitter(wild, TO_CROP, alpha=0, limit=4), np.random.default_rng(0)
    for _ in range(30):
        maps = maps_of(move_points(wild.shapes(random.uniform(-4, 4, len(wild.modes))), TO_CROP))
        assert not crosses_itself(fitter.fit(maps * random.random(maps.shape)).landmarks)


def test_uncertainty_grows_with_blur_and_with_misfit_and_only_there():
    landmarks = posed(0)
    sharp = maps_of(landmarks)
    sure, blurred, moved = (
        np.linalg.norm(border_uncertainty(maps[None], landmarks[None])[0], axis=1)
        for maps in (sharp, ndimage.gaussian_filter(sharp, (0, 3, 3)), np.roll(sharp, 3, axis=2))
    )
    assert np.median(blurred) > np.median(sure) + 1
    assert moved[[6, 32, 46, 68]] == pytest.approx(3, abs=0.7)
    assert moved[19] < 1.5


@pytest.mark.parametrize("channels", [slice(0, 2), slice(1, 2)])
def test_the_gradient_is_the_slope_of_the_sum_over_the_mask(channels):
    fitter, maps = ShapeFitter(MODEL, TO_CROP, alpha=0, limit=3), np.ascontiguousarray(maps_of(posed(0))[channels])
    start = np.random.default_rng(0).normal(size=len(fitter.steps)) * fitter.steps
    shape, points = np.empty((2, 76, 2))

    def energy(parameters):
        _pose(fitter.mean, fitter.modes, fitter.centre, parameters, shape, points)
        return ((1 - 2 * maps) * shares(points, fineness=12)[channels]).sum()

    slopes = [(energy(start + step) - energy(start - step)) for step in np.diag(fitter.steps) / 4]
    energy(start)
    gradient = _of_parameters(_of_landmarks(maps, points, 1e-3), fitter.modes.transpose(1, 2, 0).copy(), shape, start)
    assert gradient * fitter.steps / 2 == pytest.approx(slopes, abs=0.05 * np.abs(slopes).max())


@pytest.mark.parametrize("seed", range(3))
def test_descent_fits_as_well_as_the_pattern_search_and_noise_hardly_moves_it(seed):
    maps = maps_of(posed(seed))
    fitter, searcher = (ShapeFitter(MODEL, TO_CROP, alpha=300, limit=3, pattern_search=own) for own in (False, True))
    noisy = np.clip(maps + np.random.default_rng(seed).normal(0, 0.02, maps.shape), 0, 1)
    assert fitter.fit(maps).agreement > searcher.fit(maps).agreement - 0.005
    assert np.abs(fitter.fit(noisy).landmarks - fitter.fit(maps).landmarks).max() < 0.2
