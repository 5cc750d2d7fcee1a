import numpy as np
import pytest
from phantoms import SHAPE, dice, ventricle

from mce_monai.imaging.polygons import crosses_itself
from mce_monai.shape.corrections import spread_tracings
from mce_monai.shape.landmarks import ENDOCARDIUM, label_from_landmarks, landmarks_from_cavity


def beating(seed, beats=3):
    return np.stack([ventricle(seed, 0.55 * np.sin(np.pi * frame / 20) ** 2) for frame in range(20 * beats)])


def error(first, second):
    return np.linalg.norm(first - second, axis=-1).mean(axis=-1)


@pytest.mark.parametrize("seed", range(4))
def test_tracings_stay_exact_and_correct_every_beat_of_a_drifting_heart(seed):
    truth = beating(seed) + np.linspace(0, 6, 60)[:, None, None]
    automatic = (truth - truth.mean(axis=1, keepdims=True)) * [0.85, 0.95] + truth.mean(axis=1, keepdims=True)
    one, both = (spread_tracings(automatic, {frame: truth[frame] for frame in frames}) for frames in ([0], [0, 10]))
    np.testing.assert_array_equal(both[[0, 10]], truth[[0, 10]])
    assert (error(one, truth) < 0.7 * error(automatic, truth)).all()
    assert (error(both, truth) < 0.3 * error(automatic, truth)).all()


def test_a_gross_error_is_corrected_in_full_but_not_across_a_jump_of_the_picture():
    truth, pieces = beating(0), np.arange(60) // 40
    corrected = spread_tracings(truth + 25, {0: truth[0]}, pieces)
    assert error(corrected, truth)[:40].max() < 6 and (corrected[40:] == truth[40:] + 25).all()


@pytest.mark.parametrize("seed", range(6))
def test_no_outline_comes_to_cross_itself(seed):
    corrected = spread_tracings(beating(seed, 1), {10: ventricle(seed + 1), 3: ventricle(seed + 2, 0.7)})
    assert not any(map(crosses_itself, corrected))


@pytest.mark.parametrize("seed", range(6))
def test_a_cavity_alone_gets_its_hinges_and_a_wall(seed):
    truth = ventricle(seed, 0.3)
    cavity = label_from_landmarks(truth, SHAPE) == 1
    found = landmarks_from_cavity(cavity, ventricle(seed, 0.1) + 3, aspect=1.25)
    assert (
        error(found[ENDOCARDIUM], truth[ENDOCARDIUM]) < 1.5
        and dice(label_from_landmarks(found, SHAPE) == 1, cavity) > 0.98
    )
