"""Beats and flags on curves and pictures that once misled them."""

import numpy as np
import pytest
from clinical.check_inputs import beating, half_ellipse

from mce_monai.clinical.checks import judge
from mce_monai.clinical.findings import code_of
from mce_monai.clinical.function.atrium import measure_atrium
from mce_monai.clinical.function.beats import find_rhythm
from mce_monai.clinical.function.ventricle import measure_function
from mce_monai.clinical.quality.coverage import assess_visibility


def codes(findings):
    return [code_of(reason) for reason in judge(findings).reasons]


@pytest.mark.parametrize("rate_hz", [25, 40, 60])
def test_a_weak_hearts_pause_in_filling_is_no_beat(rate_hz):
    times_s = np.arange(3 * rate_hz) / rate_hz
    area = np.interp((times_s / 0.7 - 0.2) % 1, [0, 0.22, 0.4, 0.62, 0.85, 1], [100, 84, 99.5, 93, 94, 100])
    rhythm = find_rhythm(area, times_s)
    assert rhythm.name == "regular" and rhythm.rate_bpm == pytest.approx(86, abs=2)
    assert max(area[beat.es] for beat in rhythm.beats) < 86


def test_a_fast_heart_keeps_every_beat():
    times_s = np.arange(150) / 50
    assert find_rhythm(80 + 20 * np.cos(times_s * 2 * np.pi * 3), times_s).rate_bpm == pytest.approx(180, abs=4)


def coarse_loop(start, stop, count):
    """A few untimed frames of a beat with an EF of 50%, which pauses at two thirds of its filling."""
    done = np.interp(np.linspace(start, stop, count), [0, 0.36, 0.44, 0.6, 0.86, 1], [0, 1, 1, 0.35, 0.3, 0])
    return measure_function((1 - 0.5 * done)[:, None, None] ** (1 / 3) * half_ellipse(), in_mm=False)


@pytest.mark.parametrize("count", [9, 10, 11])
@pytest.mark.parametrize("stop", [0.85, 0.95])
def test_a_coarse_loop_from_an_r_wave_is_a_whole_beat_though_it_ends_before_the_next(stop, count):
    assert codes(coarse_loop(0, stop, count)) == []


def test_such_a_loop_is_no_whole_beat_if_it_starts_in_mid_contraction():
    random = np.random.default_rng(0)
    for _ in range(100):
        found = coarse_loop(random.uniform(0.05, 0.25), random.uniform(0.65, 0.85), random.integers(9, 30))
        assert codes(found) == ["no_whole_beat"]


def test_a_wall_that_fades_in_every_diastole_is_no_shadow_but_one_that_fades_in_one_beat_is():
    sizes = 0.9 + 0.1 * np.cos(np.arange(120) / 40 * 2 * np.pi)
    landmarks = sizes[:, None, None] * half_ellipse() + [50, 105]
    for is_dark, expected in ((sizes > 0.95, []), (np.arange(120) // 40 == 1, ["wall_goes_dark"])):
        frames = np.full((120, 120, 100), 100, np.uint8)
        frames[is_dark, :, 60:] = 20
        assert codes(assess_visibility(frames, landmarks, np.zeros(120, bool))) == expected


def test_a_black_wall_round_contrast_is_not_too_dark():
    frames = np.full((2, 120, 100), 5, np.uint8)
    y, x = np.indices((120, 100))
    frames[:, np.hypot((x - 50) / 25, (y - 105) / 80) < 1] = 200
    assert (
        codes(assess_visibility(frames, np.stack([half_ellipse() + np.array([50, 105])] * 2), np.zeros(2, bool))) == []
    )


def test_two_beats_with_efs_of_27_and_15_ask_for_review():
    assert codes(beating([27, 15])) == ["low_ef_spread"] and codes(beating([62, 50])) == []


def test_the_beat_across_a_pause_in_the_recording_does_not_count():
    assert beating(gap_end=58).tables["beats"]["used"] == [True, False, True]


@pytest.mark.parametrize(("gap_mm", "is_measured"), [(3, True), (0.8, False)])
def test_an_atrium_whose_roof_touches_the_sectors_bottom_is_withheld(gap_mm, is_measured):
    angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    outline = np.c_[20 * np.cos(angles), 28 + 28 * np.sin(angles)]
    fan = np.array([(-99, -99), (99, -99), (99, 56 + gap_mm), (-99, 56 + gap_mm)], float)
    assert bool(measure_atrium(outline[None], half_ellipse()[None], [0], fan).measures) == is_measured
