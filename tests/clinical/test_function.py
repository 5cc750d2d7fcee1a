import numpy as np
import pytest

from mce_monai.clinical.agreement import agreement
from mce_monai.clinical.areas import jitter
from mce_monai.clinical.beats import Beat
from mce_monai.clinical.discs import biplane, disc_volume, discs_of
from mce_monai.clinical.function import measure_function, wall_thickness
from mce_monai.imaging.warp import affine, move_points
from mce_monai.shape.landmarks import ENDOCARDIUM, EPICARDIUM
from mce_monai.simulate.parts import contraction


def half_ellipse(radius, length, wall=10):
    angles, landmarks = np.linspace(np.pi, 0, 39), np.empty((76, 2))
    for indices, extra in ((EPICARDIUM, wall), (ENDOCARDIUM, 0)):
        landmarks[indices] = np.c_[(radius + extra) * np.cos(angles), -(length + extra) * np.sin(angles)]
    return landmarks


def beating(phases, length=80):
    """An EF of 1 - 0.8^3 = 48.8%, and a strain of -20%."""
    return np.stack([half_ellipse(25, length) * (1 - 0.2 * contraction(phase)) for phase in phases])


@pytest.mark.parametrize("angle", [0, 25, 200])
def test_discs_are_within_1_percent_on_an_ellipsoid(angle):
    wide, narrow = (discs_of(move_points(half_ellipse(r, 80), affine(shift=50, angle_deg=angle))) for r in (25, 20))
    assert disc_volume(wide) == pytest.approx(2 / 3 * np.pi * 25 * 25 * 80 / 1000, rel=0.01)
    assert disc_volume(wide, narrow) == pytest.approx(2 / 3 * np.pi * 25 * 20 * 80 / 1000, rel=0.01)


def test_wall_thickness_is_measured_across_the_wall():
    assert wall_thickness(half_ellipse(40, 40, wall=9)) == pytest.approx(9, abs=0.1)


@pytest.mark.parametrize("start", [0.0, 0.25, 0.55, 0.8])
@pytest.mark.parametrize("timed", [True, False])
def test_beats_give_the_same_indices_wherever_the_clip_starts(start, timed):
    phases = start + np.arange(140) / 40
    findings = measure_function(beating(phases), in_mm=True, times_s=phases * 0.9 if timed else None)
    assert findings.measures["ef_percent"] == pytest.approx(48.8, abs=0.5)
    assert findings.measures["contour_strain_percent"] == pytest.approx(-20, abs=0.3)
    assert findings.measures["edv_ml"] == pytest.approx(104.7, rel=0.01)
    assert findings.measures["beats"] >= 2
    assert not findings.reasons


def test_an_ectopic_beat_and_the_next_are_left_out():
    times = np.arange(0, 7, 0.02)
    phases = np.interp(times, [0, 1, 2, 2.55, 3.1, 4.1, 5.1, 6.1, 7.1], np.arange(9)) + 0.9
    used = measure_function(beating(phases), in_mm=True, times_s=times).tables["beats"]["used"]
    assert used[0] and used[-1]
    assert used.count(False) >= 2


def test_without_calibration_there_are_ratios_and_no_millimetres():
    findings = measure_function(beating(np.arange(90) / 40), in_mm=False)
    assert findings.measures["ef_percent"] == pytest.approx(48.8, abs=0.5)
    assert not [name for name in [*findings.measures, *findings.tables["frames"]] if name.endswith(("_ml", "_mm"))]


def test_part_of_a_beat_asks_for_review_unless_the_frames_are_given():
    landmarks = beating(np.linspace(0.1, 0.3, 10))
    assert "no whole beat" in measure_function(landmarks, in_mm=True).reasons[0]
    assert not measure_function(landmarks, in_mm=True, given=[Beat(0, 9)]).reasons


def test_a_still_or_triggered_clip_has_no_ef():
    assert "ef_percent" not in measure_function(beating(np.zeros(20)), in_mm=True).measures
    assert (
        "ef_percent" not in measure_function(beating(np.arange(20) / 7), in_mm=True, times_s=np.arange(20.0)).measures
    )


@pytest.mark.parametrize("in_mm", [True, False])
def test_biplane_flags_foreshortening_and_needs_millimetres_for_volumes(in_mm):
    views = [measure_function(beating(np.arange(90) / 40, length), in_mm=in_mm).details["discs"] for length in (80, 65)]
    findings = biplane(*views)
    assert findings.measures["biplane_ef_percent"] == pytest.approx(48.8, abs=0.5)
    assert ("biplane_edv_ml" in findings.measures) == in_mm
    assert any("foreshortened" in reason for reason in findings.reasons) == in_mm


def test_jitter_is_zero_for_a_line_and_one_for_a_zigzag():
    assert (jitter(np.arange(9.0)), jitter(np.array([3.0, 7, 3, 7, 3]))) == (0, 1)


def test_agreement_counts_what_is_missing():
    result = agreement([2, 4, 6, np.nan], [1, 2, 3, 4])
    assert [result[key] for key in ("n", "missing", "r", "bias", "upper_limit")] == pytest.approx([3, 1, 1, 2, 3.96])
