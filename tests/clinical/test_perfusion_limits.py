"""A case on each side of every limit that decides a segment's status or flag, on phantoms without speckle."""

import numpy as np
import pytest
from clinical.flash_phantom import CURVE, LABEL, LANDMARKS, WHOLE_PICTURE, filled, levels_of, measure_flash

from mce_monai.clinical.edits import Edits
from mce_monai.clinical.findings import rows_of
from mce_monai.clinical.perfusion.blood_reference import blood_reference
from mce_monai.clinical.perfusion.clean_wall import USUAL_ROWS, muscle_cells
from mce_monai.clinical.perfusion.refill_points import Points
from mce_monai.clinical.perfusion.segment_flow import flow_row, refill_statuses, wall_flows
from mce_monai.clinical.perfusion.strips import Strip, sample_strips
from mce_monai.clinical.segments import segments_in
from mce_monai.shape.wall import axis_coordinates, wall_part

ROWS, COLUMNS = np.indices(LABEL.shape)
PARTS = wall_part(*axis_coordinates(LANDMARKS, COLUMNS, ROWS))
PART = 1  # the middle of the septum, which runs nearly straight down the picture
SEGMENT = (PARTS == PART) & (LABEL == 2)
TIMES_S = np.concatenate([[-2.0, -1.0], 0.8 * np.arange(12)])
"""The points of a curve: two before the flash, and one a beat after it."""


def segment_row(edit=None, **options):
    """The row of `SEGMENT` in the clip that `measure_flash` makes."""
    return rows_of(measure_flash(edit, **options).tables["perfusion"])[PART]


def upper_share_of_segment(share):
    return SEGMENT & (np.quantile(ROWS[SEGMENT], share) > ROWS)


def dimmed(where, loss_db):
    return np.where(where, 10 ** (-loss_db / 10), 1)


def on_black(power):
    """With nothing to see beyond the wall, the beams do not show whether it lies in a shadow."""
    return np.where(LABEL == 0, 1e-5, power)


@pytest.mark.parametrize(("beats", "status"), [(5, "too_few_beats"), (6, "ok")])
def test_six_beats_are_needed(beats, status):
    assert segment_row(beats=beats)["status"] == status


@pytest.mark.parametrize(("cut_off", "coverage", "status"), [(0.5, 0.59, "ok"), (0.56, 0.51, "outside_sector")])
def test_over_half_of_a_segment_must_lie_in_the_sector(cut_off, coverage, status):
    row = segment_row(sector=~upper_share_of_segment(cut_off))
    assert (row["status"], row["coverage"]) == (status, pytest.approx(coverage, abs=0.03))


def test_a_segment_that_blood_nearly_fills_is_not_measured():
    mostly = segment_row(lambda power, _: np.where(upper_share_of_segment(0.8), 0.25, power))
    nearly_all = segment_row(lambda power, _: np.where(upper_share_of_segment(0.9), 0.25, power))
    assert (mostly["status"], mostly["relative_blood_volume"]) == ("ok", pytest.approx(0.1, rel=0.05))
    assert (nearly_all["status"], nearly_all["relative_blood_volume"]) == ("spill", None)


@pytest.mark.parametrize(("drift_per_s", "flags"), [(-0.06, ""), (-0.07, "bolus"), (0.06, ""), (0.07, "bolus")])
def test_bubbles_that_come_or_go_too_fast_leave_a_beta_but_no_volume(drift_per_s, flags):
    row = segment_row(lambda power, time_s: power * np.where(LABEL > 0, np.exp(drift_per_s * time_s), 1))
    assert (row["status"], row["flags"] or "", np.isnan(row["relative_blood_volume"])) == ("ok", flags, bool(flags))


@pytest.mark.parametrize(("loss_db", "status"), [(1.7, "ok"), (2.5, "shadowed"), (10.5, "shadowed"), (12, "no_refill")])
def test_a_dim_segment_is_shadowed_unless_a_shadow_that_deep_would_show_in_the_flash(loss_db, status):
    assert segment_row(lambda power, _: on_black(power * dimmed(SEGMENT, loss_db)))["status"] == status


def with_slow_segment(power, time_s):
    return np.where(SEGMENT, 0.025 * filled(time_s, 0.18) + 2.5e-5, power)


@pytest.mark.parametrize(("loss_db_per_row", "status"), [(0.12, "ok"), (0.15, "shadowed")])
def test_a_segment_beside_dark_blood_is_shadowed_however_slowly_it_refills(loss_db_per_row, status):
    gain = dimmed(WHOLE_PICTURE, loss_db_per_row * ROWS)
    assert segment_row(lambda power, time_s: gain * with_slow_segment(power, time_s), beats=30)["status"] == status


@pytest.mark.parametrize(("loss_db", "status"), [(4.7, "ok"), (5.7, "shadowed")])
def test_a_slow_refill_explains_up_to_three_more_decibels(loss_db, status):
    def slow_and_dim(power, time_s):
        return on_black(with_slow_segment(power, time_s) * dimmed(SEGMENT, loss_db))

    assert segment_row(slow_and_dim, beats=30)["status"] == status


@pytest.mark.parametrize(("in_flash_db", "status"), [(3.7, "ok"), (5, "shadowed")])
def test_a_dim_segment_with_clear_beams_is_a_defect_unless_it_is_dim_in_the_flash_too(in_flash_db, status):
    row = segment_row(lambda power, _: power * dimmed(SEGMENT, 6), flash_power=0.8 * dimmed(SEGMENT, in_flash_db))
    assert row["status"] == status


@pytest.mark.parametrize(("below_blood_db", "status"), [(6.5, "shadowed"), (7.5, "ok")])
def test_bright_echoes_beyond_a_dim_segment_count_as_dimmed_blood_and_darker_ones_as_tissue(below_blood_db, status):
    def edit(power, _):
        return np.where(LABEL == 0, 0.25 * dimmed(WHOLE_PICTURE, below_blood_db), power * dimmed(SEGMENT, 5))

    assert segment_row(edit)["status"] == status


@pytest.mark.parametrize(("loss_db", "volume"), [(2.5, 0.079), (4, 0.095)])
def test_a_shadow_over_part_of_a_segment_is_left_out_once_it_is_clear(loss_db, volume):
    row = segment_row(lambda power, _: on_black(power * dimmed(upper_share_of_segment(0.45), loss_db)))
    assert (row["status"], row["relative_blood_volume"]) == ("ok", pytest.approx(volume, abs=0.002))


def flows_of(curves, times_s=TIMES_S):
    return wall_flows(times_s, curves, np.ones_like(curves), gap_s=0.0, decay_per_s=0.0)


def status_of_curve(first=0.001, plateau=0.1, beta_per_s=0.6, times_s=TIMES_S, **errors):
    """The status of an exact curve, whose fit has found its beta, with these `errors`."""
    curves = first + (plateau - first) * filled(times_s, beta_per_s)[None]
    fitted = {"beta_per_s": beta_per_s, "beta_error": 0.1, "flow_error": 0.1} | errors
    flows = flows_of(curves, times_s)._replace(**{name: np.array([value]) for name, value in fitted.items()})
    return refill_statuses(times_s, curves, flows)[0]


@pytest.mark.parametrize(
    ("inside", "beyond", "status"),
    [
        ({"plateau": 0.009}, {"plateau": 0.008}, "no_refill"),
        ({"first": 0.024, "plateau": 0.031}, {"first": 0.022, "plateau": 0.029}, "no_refill"),
        ({"first": 0.078}, {"first": 0.082}, "too_fast"),
        ({"beta_per_s": 3.9 / 0.8}, {"beta_per_s": 4.1 / 0.8}, "too_fast"),
        ({"beta_per_s": 1.05 / 8.8}, {"beta_per_s": 0.95 / 8.8}, "plateau_not_reached"),
        (
            {"beta_per_s": 1.55 / 8.8, "times_s": TIMES_S[2:]},
            {"beta_per_s": 1.45 / 8.8, "times_s": TIMES_S[2:]},
            "plateau_not_reached",
        ),
        ({"beta_error": 0.43}, {"beta_error": 0.47}, "too_noisy"),
        ({"flow_error": 0.43}, {"flow_error": 0.47}, "too_noisy"),
    ],
    ids=["rise", "darkness", "full at once", "fast", "slow", "slow, unseen plateau", "beta's error", "flow's error"],
)
def test_a_curve_on_each_side_of_a_limit(inside, beyond, status):
    assert (status_of_curve(**inside), status_of_curve(**beyond)) == ("ok", status)


def first_row_of(curves):
    return flow_row(flows_of(curves), 0, 1.0, no_volume=None, is_absolute=True)


@pytest.mark.parametrize(("left", "flags"), [(0.27, ""), (0.33, "weak flash")])
def test_a_flash_that_leaves_much_echo_in_the_whole_wall_is_flagged(left, flags):
    row = first_row_of(np.tile(0.1 * (left + (1 - left) * filled(TIMES_S)), (7, 1)))
    assert (row["flags"], row["beta_per_s"]) == (flags, pytest.approx(0.6, rel=0.02))


@pytest.mark.parametrize(("still", "flags"), [(0.32, ""), (0.38, "clutter or spill was subtracted")])
def test_echo_that_one_segment_keeps_is_subtracted_and_much_of_it_is_flagged(still, flags):
    curves = np.tile(0.1 * filled(TIMES_S) + 1e-5, (7, 1))
    curves[0] += 0.1 * still / (1 - still)
    row = first_row_of(curves)
    assert (row["flags"], row["relative_blood_volume"]) == (flags, pytest.approx(0.1, rel=0.03))


def wall_strip():
    """The (N, 70, 13) power of an even wall, as a share of the blood's."""
    return np.tile((0.1 * filled(TIMES_S) + 1e-4)[:, None, None], (1, 70, 13))


@pytest.mark.parametrize(("brighter", "is_kept"), [(2.4, True), (2.8, False)])
def test_cells_that_light_up_in_one_beat_are_left_out_of_that_beat_alone(brighter, is_kept):
    relative, point, row = wall_strip(), 5, 5
    relative[point, 20:50, row] *= brighter
    kept = muscle_cells(relative, TIMES_S)
    assert kept[point, 35, row] == is_kept
    kept[point, 20:50, row] = True
    assert (kept == USUAL_ROWS).all()


@pytest.mark.parametrize(
    ("row", "inside", "beyond"),
    [
        (2, 0.14 * filled(TIMES_S), 0.15 * filled(TIMES_S)),
        (9, 0.1 * filled(TIMES_S) + 0.017, 0.1 * filled(TIMES_S) + 0.021),
    ],
    ids=["brighter than the muscle behind it", "bright right after the flash"],
)
def test_a_row_of_the_wall_on_each_side_of_a_limit(row, inside, beyond):
    for curve, is_kept in ((inside, True), (beyond, False)):
        relative = wall_strip()
        relative[:, :, row] = curve[:, None] + 1e-4
        assert (muscle_cells(relative, TIMES_S)[-1, :, row] == is_kept).all()


@pytest.mark.parametrize(("plateau", "is_kept"), [(0.35, True), (0.39, False)])
def test_a_stretch_that_refills_as_brightly_as_blood_is_no_muscle(plateau, is_kept):
    relative = wall_strip()
    relative[:, 25:45] *= plateau / 0.1
    assert (muscle_cells(relative, TIMES_S)[:, 35, USUAL_ROWS] == is_kept).all()


def reference(cavity_log_gain=0.0, tissue_log_gain=0.0, clipped=0.0):
    """The reference for a cavity and surroundings that are this much brighter than usual at each point."""
    count = len(TIMES_S)
    groups = [[index] for index in range(count)]
    tissue = levels_of(0.001 * np.exp(tissue_log_gain) * np.ones(count))
    frames = tissue[:, None, None] * np.ones(LABEL.shape)
    samples = sample_strips(frames, np.tile(LANDMARKS, (count, 1, 1)), groups, WHOLE_PICTURE, 1.0)
    power = 0.25 * np.exp(cavity_log_gain * np.ones(count))[:, None, None] * np.ones((70, 8))
    points = Points(groups, TIMES_S, list(range(2, count)), 0.1, np.ones(count, bool))
    return blood_reference(points, Strip(power, np.broadcast_to(clipped, power.shape)), samples, CURVE)


FIRST_POINT = TIMES_S == 0


@pytest.mark.parametrize(("clipped", "flag"), [(0.8, None), (0.84, "cavity saturated")])
def test_a_cavity_that_is_nearly_all_white_is_saturated(clipped, flag):
    assert reference(clipped=clipped).why_no_volume(np.arange(70)) == flag


@pytest.mark.parametrize(("white_places", "flag"), [(8, None), (12, "cavity saturated")])
def test_a_segment_is_flagged_if_most_of_the_cavity_beside_it_is_saturated(white_places, flag):
    blood = reference()._replace(is_saturated=np.arange(70) < white_places)
    assert blood.why_no_volume(np.arange(20)) == flag


@pytest.mark.parametrize(("dip", "is_emptied", "log_gain"), [(0.05, False, -0.05), (0.07, True, 0)])
def test_a_cavity_that_dips_after_the_flash_was_emptied_and_is_no_measure_of_the_gain(dip, is_emptied, log_gain):
    blood = reference(cavity_log_gain=-dip * FIRST_POINT)
    assert blood.is_emptied.tolist() == (FIRST_POINT & is_emptied).tolist()
    np.testing.assert_allclose(np.log(blood.gain[FIRST_POINT]), log_gain, atol=0.002)


@pytest.mark.parametrize(("change", "believed"), [(0.1, 0.061), (0.25, 0.12), (-0.1, -0.061), (-0.14, -0.089)])
def test_a_small_change_round_an_emptied_cavity_is_only_partly_taken_for_gain(change, believed):
    """At most 0.12 is believed, while the gain is the same before and after."""
    blood = reference(cavity_log_gain=-1.0 * FIRST_POINT, tissue_log_gain=change * FIRST_POINT)
    np.testing.assert_allclose(np.log(blood.gain[FIRST_POINT]), believed, atol=0.002)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kept", segments_in("A4C"))
def test_a_lone_segment_keeps_its_figures_and_its_part_of_the_map(kept):
    dropped = [number for number in segments_in("A4C") if number != kept]
    tables = measure_flash(edits=Edits(dropped_segments=dropped)).tables
    for name in ("perfusion", "perfusion_map"):
        measured = [row for row in rows_of(tables[name]) if row["status"] == "ok"]
        assert {row["segment"] for row in measured} == {kept}
        assert [row["beta_per_s"] for row in measured] == pytest.approx([0.6] * len(measured), rel=0.03)
