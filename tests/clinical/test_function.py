import numpy as np
import pytest

from mce_monai.clinical.agreement import agreement
from mce_monai.clinical.areas import jitter
from mce_monai.clinical.checks import judge
from mce_monai.clinical.function.atrium import measure_atrium
from mce_monai.clinical.function.beats import Beat
from mce_monai.clinical.function.biplane import biplane
from mce_monai.clinical.function.discs import disc_volume, discs_of
from mce_monai.clinical.function.ventricle import measure_function
from mce_monai.clinical.quality.coverage import assess_coverage
from mce_monai.imaging.warp import affine, move_points
from mce_monai.shape.landmarks import ENDOCARDIUM, EPICARDIUM
from mce_monai.shape.wall import thicknesses
from mce_monai.simulate.parts import contraction


def half_ellipse(radius, length, wall=10):
    angles, landmarks = np.linspace(np.pi, 0, 39), np.empty((76, 2))
    for indices, extra in ((EPICARDIUM, wall), (ENDOCARDIUM, 0)):
        landmarks[indices] = np.c_[(radius + extra) * np.cos(angles), -(length + extra) * np.sin(angles)]
    return landmarks


def beating(phases, length=80, shrinking=0.2):
    """An EF of 1 - 0.8^3 = 48.8%, and a strain of -20%."""
    return np.stack([half_ellipse(25, length) * (1 - shrinking * contraction(phase)) for phase in phases])


@pytest.mark.parametrize("angle", [0, 25, 200])
def test_discs_are_within_1_percent_on_an_ellipsoid(angle):
    wide, narrow = (discs_of(move_points(half_ellipse(r, 80), affine(shift=50, angle_deg=angle))) for r in (25, 20))
    assert disc_volume(wide) == pytest.approx(2 / 3 * np.pi * 25 * 25 * 80 / 1000, rel=0.01)
    assert disc_volume(wide, narrow) == pytest.approx(2 / 3 * np.pi * 25 * 20 * 80 / 1000, rel=0.01)


def test_wall_thickness_is_measured_across_the_wall():
    assert thicknesses(half_ellipse(40, 40, wall=9)).mean() == pytest.approx(9, abs=0.1)


@pytest.mark.parametrize("start", [0.0, 0.25, 0.55, 0.8])
@pytest.mark.parametrize("timed", [True, False])
def test_beats_give_the_same_indices_wherever_the_clip_starts(start, timed):
    phases = start + np.arange(140) / 40
    findings = judge(measure_function(beating(phases), in_mm=True, times_s=phases * 0.9 if timed else None))
    assert findings.measures["ef_percent"] == pytest.approx(48.8, abs=0.5)
    assert findings.measures["contour_strain_percent"] == pytest.approx(-20, abs=0.3)
    assert findings.measures["edv_ml"] == pytest.approx(104.7, rel=0.01)
    assert findings.measures["beats"] >= 2
    assert not findings.reasons


def test_an_ectopic_beat_and_the_next_are_left_out():
    times = np.arange(0, 7, 0.02)
    phases = np.interp(times, [0, 1, 2, 2.55, 3.1, 4.1, 5.1, 6.1, 7.1], np.arange(9)) + 0.9
    used = judge(measure_function(beating(phases), in_mm=True, times_s=times)).tables["beats"]["used"]
    assert used[0] and used[-1]
    assert used.count(False) >= 2


def test_without_calibration_there_are_ratios_and_no_millimetres():
    findings = judge(measure_function(beating(np.arange(90) / 40), in_mm=False))
    assert findings.measures["ef_percent"] == pytest.approx(48.8, abs=0.5)
    assert not [name for name in [*findings.measures, *findings.tables["frames"]] if name.endswith(("_ml", "_mm"))]


def test_part_of_a_beat_asks_for_review_unless_the_frames_are_given():
    landmarks = beating(np.linspace(0.1, 0.3, 10))
    assert "no whole beat" in judge(measure_function(landmarks, in_mm=True)).reasons[0]
    assert not judge(measure_function(landmarks, in_mm=True, given=[Beat(0, 9)])).reasons


def test_a_still_or_triggered_clip_has_no_ef():
    assert "ef_percent" not in judge(measure_function(beating(np.zeros(20)), in_mm=True)).measures
    assert (
        "ef_percent"
        not in judge(measure_function(beating(np.arange(20) / 7), in_mm=True, times_s=np.arange(20.0))).measures
    )


@pytest.mark.parametrize("in_mm", [True, False])
def test_biplane_flags_foreshortening_and_needs_millimetres_for_volumes(in_mm):
    views = [judge(measure_function(beating(np.arange(90) / 40, length), in_mm=in_mm)).details for length in (80, 65)]
    findings = judge(biplane(*views))
    assert findings.measures["biplane_ef_percent"] == pytest.approx(48.8, abs=0.5)
    assert ("biplane_edv_ml" in findings.measures) == in_mm
    assert any("foreshortened" in reason for reason in findings.reasons) == in_mm


@pytest.mark.parametrize("per_beat", [14, 30, 60])
@pytest.mark.parametrize("end", [0.93, 1.0])
def test_a_loop_from_r_wave_to_r_wave_is_a_whole_beat(per_beat, end):
    phases = np.arange(round(end * per_beat)) / per_beat
    findings = judge(measure_function(beating(phases), in_mm=True, times_s=0.8 * phases))
    assert not findings.reasons and findings.measures["ef_percent"] == pytest.approx(48.8, abs=1)


@pytest.mark.parametrize(("start", "stop"), [(0.12, 0.8), (0.15, 0.55), (0.0, 0.42), (0.45, 0.88)])
def test_a_clip_without_a_true_ed_or_a_seen_es_asks_for_review_although_it_wobbles(start, stop):
    phases = np.arange(start, stop, 0.02)
    wobble = 1 + 0.003 * np.random.default_rng(1).standard_normal((len(phases), 1, 1))
    assert "no whole beat" in judge(measure_function(beating(phases) * wobble, in_mm=True, times_s=phases)).reasons[0]


def test_r_waves_mark_ed_and_give_the_rate_of_a_single_beat_unless_the_cavity_contradicts_them():
    phases = np.arange(0, 0.6, 0.02)
    options = {"landmarks": beating(phases), "in_mm": True, "times_s": 0.8 * phases}
    marked = judge(measure_function(**options, r_waves_s=np.array([0.0, 0.8])))
    assert not marked.reasons and marked.measures["heart_rate_bpm"] == pytest.approx(75)
    assert (
        judge(measure_function(**options)).reasons
        and judge(measure_function(**options, r_waves_s=np.array([0.25]))).reasons
    )


@pytest.mark.parametrize(("count", "is_enough"), [(9, True), (6, False)])
def test_an_irregular_rhythm_is_named_and_all_its_beats_count(count, is_enough):
    starts = np.cumsum([0, 0.6, 0.95, 0.55, 1.1, 0.7, 0.5, 0.9, 0.75, 1.0])[: count + 1]
    times = np.arange(0, starts[-1], 0.02)
    findings = judge(
        measure_function(
            beating(np.interp(times, starts, np.arange(count + 1)) + 0.1),
            in_mm=True,
            times_s=times,
            unusable=None if is_enough else (times > 0.6) & (times < 0.65),
        )
    )
    assert findings.measures["rhythm"] == "irregular" and "irregular" in " ".join(findings.notes)
    assert findings.measures["beats"] == (8 if is_enough else 4) and bool(findings.reasons) != is_enough
    assert findings.measures["heart_rate_bpm"] == pytest.approx(77, abs=4)


def test_a_flash_that_hides_a_beat_is_no_ectopic_beat():
    phases = 0.7 + np.arange(280) / 40
    landmarks, flash = beating(phases), (phases > 3.15) & (phases < 3.65)
    landmarks[flash] = landmarks[flash][0]
    measures = judge(measure_function(landmarks, in_mm=True, times_s=phases, unusable=flash)).measures
    assert (measures["rhythm"], round(measures["heart_rate_bpm"])) == ("regular", 60)


def test_a_weak_heart_gets_its_ef_and_a_still_one_a_reason():
    weak, still = (
        judge(measure_function(beating(0.7 + np.arange(90) / 30, shrinking=s), in_mm=True)) for s in (0.056, 0.005)
    )
    assert weak.measures["ef_percent"] == pytest.approx(16, abs=0.5) and not weak.reasons
    assert still.reasons == ["no EF: the cavity hardly changes"]


@pytest.mark.parametrize("change", [20, 70])
def test_after_a_change_of_depth_there_are_no_millimetres(change):
    zoom = np.where(np.arange(140) < change, 1, 1.15)
    findings = judge(
        measure_function(beating(0.7 + np.arange(140) / 40) * zoom[:, None, None], in_mm=True, magnification=zoom)
    )
    assert findings.measures["ef_percent"] == pytest.approx(48.8, abs=0.5) and f"frame {change}" in findings.reasons[0]
    assert findings.measures.get("edv_ml") == (pytest.approx(104.7, rel=0.01) if change == 70 else None)
    np.testing.assert_array_equal(np.isnan(findings.tables["frames"]["volume_ml"]), zoom > 1)


def test_an_interval_widens_with_the_contours_uncertainty_and_with_the_beats_spread():
    def width(uncertainty, unevenness):
        phases = 0.7 + np.arange(160) / 40
        landmarks = np.stack([beating([p], shrinking=0.2 + unevenness * (int(p) % 2))[0] for p in phases])
        measures = judge(measure_function(landmarks, in_mm=True, uncertainty=np.full((160, 76), uncertainty))).measures
        assert measures["edv_low_ml"] < measures["edv_ml"] < measures["edv_high_ml"]
        return measures["ef_high_percent"] - measures["ef_low_percent"]

    assert width(1, 0) < min(width(3, 0), width(1, 0.06)) - 1


def test_the_mass_is_that_of_the_shell_round_the_cavity():
    shell = 2 / 3 * np.pi * (35 * 35 * 90 - 25 * 25 * 80) / 1000
    assert judge(measure_function(beating([0, 0.35]), in_mm=True)).measures["mass_g"] == pytest.approx(
        1.05 * shell, rel=0.07
    )  # the outline tapers to the hinges


def test_one_clip_twice_and_two_of_one_view_are_no_biplane_pair():
    one, other = (
        judge(measure_function(beating(np.arange(90) / 40, length), in_mm=True)).details for length in (80, 78)
    )
    assert judge(biplane(one, one)).reasons == ["the two clips are the same one"]
    assert "both clips" in judge(biplane(one | {"detected_view": "A4C"}, other | {"detected_view": "A4C"})).reasons[0]
    assert not judge(biplane(one | {"detected_view": "A4C"}, other | {"detected_view": "A2C"})).reasons


def screen(left=-100, right=100, bottom=100):
    return np.array([[left, -120], [right, -120], [right, bottom], [left, bottom]])


def test_the_atrium_is_an_ellipsoid_unless_the_picture_cuts_it():
    angles, outlines = np.linspace(0, 2 * np.pi, 40, endpoint=False), np.full((4, 40, 2), np.nan)
    outlines[2] = np.c_[20 * np.cos(angles), 28 + 28 * np.sin(angles)]
    whole, cut = (measure_atrium(outlines, beating([0] * 4), [3], screen(bottom=depth)) for depth in (100, 40))
    assert whole.measures["atrium_volume_ml"] == pytest.approx(4 / 3 * np.pi * 20 * 20 * 28 / 1000, rel=0.02)
    assert not cut.measures and "not whole" in cut.notes[0]


@pytest.mark.parametrize(("fan", "share"), [(screen(), 0), (screen(bottom=3), 22), (screen(-22, 22), 40)])
def test_the_unseen_share_of_the_border_is_measured(fan, share):
    findings = judge(assess_coverage(beating([0, 0.3]), fan))
    assert findings.measures["unseen_border_percent"] == pytest.approx(share, abs=8) and bool(findings.reasons) == (
        share > 0
    )


def test_jitter_is_zero_for_a_line_and_one_for_a_zigzag():
    assert (jitter(np.arange(9.0)), jitter(np.array([3.0, 7, 3, 7, 3]))) == (0, 1)


def test_agreement_counts_what_is_missing():
    result = agreement([2, 4, 6, np.nan], [1, 2, 3, 4])
    assert [result[key] for key in ("n", "missing", "r", "bias", "upper_limit")] == pytest.approx([3, 1, 1, 2, 3.96])


def test_the_icc_is_that_of_a_two_way_analysis_of_variance():
    values = np.random.default_rng(0).normal(50, 10, 12) + np.random.default_rng(1).normal([[0], [3]], 4, (2, 12))
    readers, cases, mean = values.mean(axis=1, keepdims=True), values.mean(axis=0), values.mean()
    of_cases, of_readers = 2 * ((cases - mean) ** 2).sum() / 11, 12 * ((readers - mean) ** 2).sum()
    of_error = ((values - readers - cases + mean) ** 2).sum() / 11
    expected = (of_cases - of_error) / (of_cases + of_error + 2 * (of_readers - of_error) / 12)
    assert agreement(*values)["icc"] == pytest.approx(expected)
