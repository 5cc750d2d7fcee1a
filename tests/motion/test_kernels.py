import numpy as np
import pytest
from scipy import ndimage

from mce_monai.motion.matching import DEPTHS, _pair_sums, sample_windows, slips_between
from mce_monai.motion.mesh import wall_lines
from mce_monai.motion.spans import span_of_beat, without_repeats
from mce_monai.motion.texture import _blurred
from mce_monai.simulate.heart2d import random_ventricle
from mce_monai.simulate.parts import contraction


def mesh_at(shift):
    return np.concatenate(wall_lines(1.5 * random_ventricle(np.random.RandomState(0)) + shift), axis=-1)


def speckle(*shape):
    noise = np.random.default_rng(0).standard_normal(shape)
    return (60 * ndimage.gaussian_filter(noise, 1.2, axes=(-2, -1))).astype(np.float32)


@pytest.mark.parametrize("shape", [(1, 1), (3, 40), (31, 17)])
def test_the_blur_is_scipys(shape):
    picture, taps = np.random.default_rng(0).integers(0, 256, shape, np.uint8), np.float32([1, 3, 5, 4, 2, 1, 0.5])
    expected = ndimage.correlate(picture.astype(float), np.outer(taps, taps), mode="constant")
    np.testing.assert_allclose(_blurred(picture, taps), expected, rtol=1e-5)


def test_windows_are_interpolated_as_scipy_does_and_are_zero_off_the_picture():
    texture, meshes = speckle(2, 150, 130), np.stack([mesh_at((60, -20)), mesh_at((30, -40))])
    found = sample_windows(texture, meshes)
    for frame, (picture, mesh) in enumerate(zip(texture, meshes, strict=True)):
        slope_y, slope_x = np.gradient(picture)
        for along, layer, depth in np.ndindex(4, *DEPTHS.shape):
            lines = mesh[:-1] + (along + 0.5) / 4 * np.diff(mesh, axis=0)
            x, y = (lines[:, :2] + DEPTHS[layer, depth] * lines[:, 2:]).T
            inside = (x >= 1) & (x < 128) & (y >= 1) & (y < 148)
            expected = [ndimage.map_coordinates(own, [y, x], order=1) * inside for own in (picture, slope_x, slope_y)]
            np.testing.assert_allclose(found[frame, :, 4 * along + depth, 36 * layer :][:, :36], expected, atol=2e-3)
    assert 0.05 < np.mean(found == 0) < 0.6


def test_pair_sums_are_the_plain_means():
    windows = np.random.default_rng(0).standard_normal((5, 3, 7, 11), np.float32)
    (a, a_x, a_y), (b, b_x, b_y) = windows[:-2].swapaxes(0, 1), windows[2:].swapaxes(0, 1)
    products = [2 * a * b, a * a + b * b, a * b_x - b * a_x, a * b_y - b * a_y]
    products += [a_x**2 + b_x**2, a_x * a_y + b_x * b_y, a_y**2 + b_y**2]
    np.testing.assert_allclose(_pair_sums(windows, 2), np.stack(products, axis=1).mean(axis=2) / 2, atol=1e-5)


def test_a_slip_is_the_textures_shift_and_turns_round_with_time():
    first = speckle(190, 170)
    texture, meshes = np.stack([first, ndimage.shift(first, (-0.2, 0.3))]), np.stack([mesh_at((80, 0))] * 2)
    forwards, backwards = (slips_between(sample_windows(own, meshes), 1) for own in (texture, texture[::-1].copy()))
    xx, xy, yy = forwards.precision[0].sum(axis=1)
    assert np.linalg.solve([[xx, xy], [xy, yy]], forwards.pull[0].sum(axis=1)) == pytest.approx([0.3, -0.2], rel=0.3)
    np.testing.assert_allclose(backwards.pull, -forwards.pull, atol=1e-4)


def beating_area(beat_frames, count):
    return np.array([2 - contraction(frame / beat_frames) for frame in range(count)])


def test_a_span_runs_from_before_its_end_diastole_to_the_next_one_and_stops_at_unusable_frames():
    area, clock, usable = beating_area(50, 200), np.arange(200) / 50, np.ones(200, bool)
    span = span_of_beat(50, 70, area, clock, usable)
    assert span.frames[[0, span.ed, span.es, -1]].tolist() == [40, 50, 70, 100]
    assert span.phases[[span.ed, span.es, -1]] == pytest.approx([0, 0.4, 1])
    usable[[45, 80]] = False
    assert span_of_beat(50, 70, area, clock, usable).frames[[0, -1]].tolist() == [46, 79]
    usable[60] = False
    assert span_of_beat(50, 70, area, clock, usable) is None


def test_a_span_is_bounded_at_any_frame_rate_and_holds_its_beat_in_either_order():
    random = np.random.default_rng(0)
    for count in random.integers(2, 3000, 200):
        ed, es = random.choice(count, 2, replace=False).tolist()
        span = span_of_beat(ed, es, beating_area(50, 50)[np.arange(count) % 50], np.arange(count), np.ones(count, bool))
        assert len(span.frames) <= 150 and span.ed < span.es and np.all(np.diff(span.phases) > 0)
        assert span.frames[span.ed] == ed and abs(span.frames[span.es] - es) <= abs(es - ed) / 40


def test_repeated_frames_are_left_out():
    frames = np.random.default_rng(0).integers(0, 200, (20, 40, 40), np.uint8).repeat(2, axis=0)
    frames[1::2] += np.random.default_rng(1).integers(0, 3, (20, 40, 40), np.uint8)  # as lossy compression would
    span = without_repeats(span_of_beat(0, 15, beating_area(38, 40), np.arange(40), np.ones(40, bool)), frames)
    assert span.frames.tolist() == list(range(0, 40, 2)) and span.frames[span.es] == 14
