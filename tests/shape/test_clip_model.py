import numpy as np
import pytest
from phantoms import ventricle

from mce_monai.clinical.areas import cavity_area, jitter
from mce_monai.shape.clip_model import _third_derivative, misfits, smooth_clip
from mce_monai.shape.cycle import beat_frames
from mce_monai.shape.tracking import companions, strays, usual_boxes
from mce_monai.simulate.parts import contraction

ED, ES = ventricle(), ventricle(0, 0.55)


def beating(per_beat, beats=3.0, start=0.7):
    shares = np.array([contraction(start + frame / per_beat) for frame in range(round(beats * per_beat))])
    return ED + shares[:, None, None] * (ES - ED)


def noisy(landmarks, seed=0):
    centres = landmarks.mean(axis=1, keepdims=True)
    return centres + (landmarks - centres) * np.random.default_rng(seed).normal(1, 0.01, (len(landmarks), 1, 1))


@pytest.mark.parametrize("per_beat", [9, 20, 45, 90])
@pytest.mark.parametrize("timed", [True, False])
def test_the_swing_is_kept_at_any_frame_rate_with_or_without_times(per_beat, timed):
    truth = beating(per_beat)
    times = np.arange(len(truth)) * 0.85 / per_beat if timed else None
    area = cavity_area(smooth_clip(noisy(truth), np.ones(len(truth)), times))
    assert np.ptp(area) == pytest.approx(np.ptp(cavity_area(truth)), rel=0.07)
    assert beat_frames(area, times) == pytest.approx(per_beat, rel=0.06)
    if per_beat >= 45:
        assert jitter(area) < 0.2 * jitter(cavity_area(noisy(truth)))


def test_half_a_beat_without_times_sets_its_own_time_scale():
    assert [beat_frames(cavity_area(beating(n, 0.4, 0)), None) for n in (25, 100)] == pytest.approx([25, 100], rel=0.25)


def test_clear_beats_carry_one_that_has_no_trust_while_the_heart_drifts():
    truth = beating(30, 4) + np.linspace(0, 8, 120)[:, None, None]
    seen, trust = truth.copy(), np.ones(120)
    seen[42:62], trust[42:62] = seen[41], 0  # a whole systole
    assert misfits(smooth_clip(seen, trust), truth).max() < 0.3 * misfits(seen, truth).max()


def test_a_trusted_frame_that_jumps_away_is_outvoted():
    truth = beating(30)
    seen = truth + 25 * (np.arange(90) == 40)[:, None, None]
    assert misfits(smooth_clip(seen, np.ones(90)), truth).max() < 0.02


def test_nothing_is_smoothed_across_a_jump_in_a_triggered_clip_or_without_stiffness():
    pieces, trust = np.arange(90) // 45, np.ones(90)
    jumping = beating(30) * (1 + 0.2 * pieces)[:, None, None]
    assert misfits(smooth_clip(jumping, trust, pieces=pieces), jumping).max() < 0.01
    np.testing.assert_array_equal(smooth_clip(jumping, trust, np.arange(90.0)), jumping)
    np.testing.assert_array_equal(smooth_clip(jumping, trust, stiffness=0), jumping)


def test_the_third_derivative_is_exact_at_uneven_times():
    steps = np.cumsum(np.random.default_rng(0).uniform(0.5, 2, 12))
    np.testing.assert_allclose(_third_derivative(steps) @ (2 * steps**3 - steps**2), 12)


def test_a_box_may_beat_and_drift_but_not_visit_another_chamber():
    frames = np.arange(200)
    boxes = (
        np.array([100.0, 80, 50, 90, 0])
        + np.outer(frames / 4, [1, 0, 0, 0, 0])
        + np.outer(np.sin(frames / 4), [0, 4, 5, 8, 3])
    )
    visits = np.isin(frames, [0, 1, *range(90, 104)])
    boxes[visits, 0] -= 45
    np.testing.assert_array_equal(strays(boxes, usual_boxes(boxes, np.ones(200), np.zeros(200))), visits)


def test_a_frames_companion_is_the_other_end_of_its_own_beat():
    area = cavity_area(beating(20, 3, 0.9))
    ends, shares = companions(area, np.zeros(60, bool), np.zeros(60))
    for ed, es in np.unique(ends, axis=0):
        assert abs(ed - es) < 20 and (shares[ed], shares[es]) == (1, 0)
        assert area[ed] - area[es] > 0.9 * np.ptp(area)
    np.testing.assert_array_equal(companions(area[[2, 10]], np.zeros(2, bool), np.zeros(2))[1], [1, 0])
