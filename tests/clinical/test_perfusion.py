from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import least_squares

from mce_monai.app.report.maps import RESERVES, Scale
from mce_monai.clinical.checks import judge
from mce_monai.clinical.conclusions.merging import artery_summary, merge_views
from mce_monai.clinical.conclusions.wording import flow_finding, visit_findings
from mce_monai.clinical.findings import rows_of
from mce_monai.clinical.perfusion.analysis import Protocol, measure_perfusion
from mce_monai.clinical.perfusion.echo_power import beyond_clipping, log_compressed
from mce_monai.clinical.perfusion.flash import flash_frames
from mce_monai.clinical.perfusion.replenishment import fit_refills, refill_curve
from mce_monai.clinical.segments import segments_in
from mce_monai.imaging.intensity import to_bytes
from mce_monai.imaging.polygons import signed_distance
from mce_monai.shape.landmarks import ENDOCARDIUM, label_from_landmarks
from mce_monai.shape.wall import axis_coordinates, wall_part
from mce_monai.simulate.heart2d import random_ventricle

LANDMARKS = (random_ventricle(np.random.RandomState(0)) + np.array([60, 0])) * 1.5
LABEL = label_from_landmarks(LANDMARKS, (200, 190))
PARTS = wall_part(*axis_coordinates(LANDMARKS, *np.indices(LABEL.shape)[::-1]))
BETAS = np.array([0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9])
PROTOCOL = Protocol(segments_in("A4C"), log_compressed(50), dynamic_range_db=50)


DEPTH = -signed_distance(LANDMARKS[ENDOCARDIUM], *np.indices(LABEL.shape)[::-1])


def analyse(
    betas=BETAS,
    volumes=0.1,
    beats=16,
    cavity=0.25,
    gain=1.0,
    drift=0.0,
    protocol=PROTOCOL,
    edit=None,
    zero_s=0.0,
    **changes,
):
    """A triggered clip without speckle: two frames, three of flash, then one a beat. `edit` changes a frame's power."""
    times = np.concatenate([[-2, -1], [-0.15, -0.11, -0.07], 0.3 + 0.8 * np.arange(beats)])
    frames = []
    for index, time in enumerate(times):
        refilled = volumes * (1 - (time > 0) * np.exp(-betas * abs(time - zero_s)))
        wall, bubbles = (refilled if np.ndim(refilled) == 2 else refilled[PARTS]) + 1e-4, np.exp(drift * time)
        power = cavity * gain * np.choose(LABEL, [0.003, bubbles, wall * bubbles])
        power = 0.8 * gain * np.ones(LABEL.shape) if 2 <= index < 5 else power if edit is None else edit(power, time)
        dither = np.random.default_rng(index).uniform(-0.5, 0.5, LABEL.shape)
        frames.append(to_bytes(255 * (1 + np.log10(power) / 5) + dither))
    frames = np.stack(frames)
    arguments = {"times_s": times, "flash": flash_frames(frames), "sector": np.ones(LABEL.shape, bool)} | changes
    findings = judge(measure_perfusion(frames, np.tile(LANDMARKS, (len(frames), 1, 1)), protocol, **arguments))
    return rows_of(findings.tables["perfusion"]), findings


def column(rows, name):
    return [row.get(name) for row in rows]


def test_each_segment_gets_its_own_beta_volume_and_flow():
    rows, findings = analyse()
    assert column(rows, "segment") == [3, 9, 14, 17, 16, 12, 6]
    assert column(rows, "beta_per_s") == pytest.approx(BETAS, rel=0.03)
    assert column(rows, "relative_blood_volume") == pytest.approx([0.1] * 7, rel=0.08)
    assert column(rows, "flow_ml_per_min_per_g") == pytest.approx(0.1 * BETAS * 60 / 1.05, rel=0.08)
    assert (findings.measures["flash_end_frame"], findings.reasons) == (5, [])
    assert rows[0]["relative_blood_volume_10_db_less"] == pytest.approx(0.158, rel=0.08)


@pytest.mark.parametrize(
    ("status", "changes"),
    [
        ("no_flash", {"flash": np.zeros(21, bool), "betas": np.full(7, 99)}),
        ("no_timing", {"times_s": None}),
        ("too_few_beats", {"beats": 4}),
    ],
)
def test_a_clip_that_cannot_be_analysed_gets_the_reason_and_no_beta(status, changes):
    rows, findings = analyse(**changes)
    assert column(rows, "status") == [status] * 7
    assert column(rows, "beta_per_s") == [None] * 7
    assert "no perfusion" in findings.reasons[0]


def test_the_user_may_give_the_flash_and_the_frames():
    protocol = replace(PROTOCOL, flash_end=5, es_frames=range(5, 21, 2))
    rows, findings = analyse(protocol=protocol, flash=np.zeros(21, bool))
    assert findings.measures["perfusion_beats"] == 8
    assert column(rows, "beta_per_s") == pytest.approx(BETAS, rel=0.04)


def test_no_refill_is_kept_apart_from_shadow_and_from_other_reasons():
    betas, volumes = np.array([0.5, 0.5, 0.5, 0.05, 12, 0.5, 0.5]), np.array([0.1, 0.001, 0.1, 0.2, 0.1, 0.1, 0.1])
    sector = ~((PARTS == 0) & (LABEL == 2))
    rows, _ = analyse(betas, volumes, gain=np.where(PARTS == 6, 0.05, 1), sector=sector)
    assert column(rows, "status") == [
        "outside_sector",
        "no_refill",
        "ok",
        "plateau_not_reached",
        "too_fast",
        "ok",
        "shadowed",
    ]
    assert [row["beta_per_s"] is not None for row in rows] == [row["status"] == "ok" for row in rows]


@pytest.mark.parametrize(
    "changes",
    [
        {"cavity": 1.5},
        {"cavity": 6.0},
        {"drift": -0.08},
        {"protocol": replace(PROTOCOL, curve_doubt="the tint is unknown")},
    ],
)
def test_saturation_a_bolus_or_an_unknown_tint_withholds_absolute_flow(changes):
    rows, _ = analyse(**changes)
    assert rows[2]["beta_per_s"] > 0
    assert not np.isfinite(np.array(column(rows, "flow_ml_per_min_per_g"), float)).any()


NOISE = np.random.default_rng(0)


@pytest.mark.parametrize(
    "changes",
    [
        {"edit": lambda power, time: 1e-9 + 0 * power},
        {"edit": lambda power, time: 0.01 + 0 * power},
        {"edit": lambda power, time: 0.01 * NOISE.exponential(1, power.shape)},
        {"edit": lambda power, time: np.where(LABEL == 1, 1e-9, power)},
        {"cavity": 1e4, "flash": np.isin(np.arange(21), [2, 3, 4])},
        {"sector": LABEL == 0},
        {"sector": LABEL != 1},
        {"sector": LABEL == 1},
    ],
    ids=["black", "flat", "noise", "black cavity", "white", "no heart", "no cavity", "no wall"],
)
def test_a_picture_without_a_refill_gives_no_flow_and_no_error(changes):
    rows, _ = analyse(**changes)
    assert not np.isfinite(np.array(column(rows, "flow_ml_per_min_per_g"), float)).any()


def test_the_interval_covers_the_truth_about_95_times_in_100():
    random, times = np.random.default_rng(0), 0.8 * np.arange(14)
    fit = fit_refills(times, refill_curve(times, 3.0, 0.5, 0.4) * np.exp(random.normal(0, 0.05, (400, 14))))
    assert 0.9 <= np.mean(np.abs(np.log(fit.beta_per_s / 0.5)) < 1.96 * fit.beta_error) <= 0.99
    assert 0.9 <= np.mean(np.abs(np.log(fit.plateau * fit.beta_per_s / 1.5)) < 1.96 * fit.flow_error) <= 0.99


def test_the_fit_agrees_with_plain_least_squares_until_one_beat_is_bad():
    times = 0.8 * np.arange(14)
    power = refill_curve(times, 3.0, 0.5, 0.4) * np.exp(np.random.default_rng(0).normal(0, 0.01, 14))
    plain = least_squares(lambda x: np.log(refill_curve(times, *x) / power), [2, 1, 0.5]).x
    for factor in (1.0, 1.6):
        fit = fit_refills(times, (power * np.where(np.arange(14) == 2, factor, 1))[None])
        assert (fit.plateau[0], fit.beta_per_s[0]) == pytest.approx(plain[:2], rel=0.04)
    assert fit.weights[0, 2] < 0.05


@pytest.mark.parametrize(("limit", "white"), [(1.0, True), (1.8, True), (0.7, False)])
def test_clipped_speckle_gets_the_mean_of_its_tail(limit, white):
    speckle = np.random.default_rng(0).gamma(3, 1 / 3, 100_000)
    clipped = speckle[speckle > limit] if white else speckle[speckle < limit]
    assert limit * beyond_clipping(len(clipped) / 1e5, 3, white=white) == pytest.approx(clipped.mean(), rel=0.015)


def test_time_zero_may_lie_anywhere_between_two_frames():
    rows, _ = analyse(np.full(7, 0.8), zero_s=0.27)
    assert column(rows, "beta_per_s") == pytest.approx([0.8] * 7, rel=0.03)
    power = np.array([[0.3, 5.0, 7.3, 8.6, 9.1, 9.4, 9.9, 10.4, 10.0, 9.8]])
    assert fit_refills(0.8 * np.arange(10), power).beta_per_s[0] == pytest.approx(0.8, abs=0.05)


EDITS = {
    "gain step": lambda power, time: power * (0.5 if time > 2 else 1),
    "fading": lambda power, time: power * 10 ** (-0.018 * time),
    "a bad beat": lambda power, time: power * np.where(LABEL == 2, 1 + 0.4 * (1.5 < time < 2), 1),
    "an emptied cavity": lambda power, time: power * np.where(LABEL == 1, 1 - 0.8 * (0 < time < 1.5), 1),
    "spill": lambda power, time: np.where((DEPTH > 0) & (DEPTH < 5) & (PARTS < 2), 0.2, power),
    "the wall's own echo": lambda power, time: power + 0.01 * (PARTS == 3) * (LABEL == 2),
}


@pytest.mark.parametrize("name", EDITS)
def test_what_a_real_clip_adds_changes_neither_beta_nor_flow(name):
    rows, findings = analyse(edit=EDITS[name])
    assert column(rows, "beta_per_s") == pytest.approx(BETAS, rel=0.06) and not findings.reasons
    assert column(rows, "relative_flow_per_s") == pytest.approx(0.1 * BETAS, rel=0.12)


def test_a_flash_that_was_not_recorded_is_found_from_the_wall():
    times = 0.8 * np.arange(14.0)
    walls = [0.1 * (1 - (time > 2) * np.exp(-0.5 * abs(time - 2.3))) for time in times]
    frames = np.stack([to_bytes(255 * (1 + np.log10(0.25 * np.choose(LABEL, [0.003, 1, wall])) / 5)) for wall in walls])
    arguments = {"times_s": times, "flash": flash_frames(frames), "sector": np.ones(LABEL.shape, bool)}
    findings = judge(measure_perfusion(frames, np.tile(LANDMARKS, (14, 1, 1)), PROTOCOL, **arguments))
    assert findings.measures["flash_end_frame"] == 3
    assert findings.tables["perfusion"]["beta_per_s"] == pytest.approx([0.5] * 7, rel=0.04)


def test_the_map_shows_a_defect_of_the_inner_wall_where_it_is():
    is_poor = (DEPTH < 7) & (PARTS == 5)
    _, findings = analyse(np.where(is_poor, 0.25, 0.6), np.where(is_poor, 0.08, 0.1))
    cells = [cell for cell in rows_of(findings.tables["perfusion_map"]) if cell["status"] == "ok"]
    low = [cell for cell in cells if cell["beta_per_s"] < 0.4]
    assert len(cells) > 95 and len(low) > 2
    assert {cell["segment"] for cell in low} == {12} and "outer" not in {cell["layer"] for cell in low}


@pytest.mark.parametrize(
    "levels", [60 + 100 * np.exp(-(((np.arange(200) - 100) / 18) ** 2)), np.repeat([120, 20], 100)]
)
def test_a_wave_of_contrast_or_a_lifted_probe_is_no_flash(levels):
    assert not flash_frames(np.broadcast_to(levels[:, None, None], (200, 20, 20)).astype(np.uint8)).any()


def clip_rows(view, beta, reasons=(), **changes):
    rows, _ = analyse(np.full(7, beta), protocol=replace(PROTOCOL, segments=segments_in(view)), **changes)
    return [row | {"view": view, "reasons": reasons} for row in rows]


def test_a_reserve_is_formed_within_a_view_and_views_that_disagree_are_flagged():
    rest, stress = clip_rows("A4C", 0.4) + clip_rows("A2C", 0.9), clip_rows("A4C", 0.8, gain=0.5)
    assert (merge_views(rest)[16]["views"], merge_views(rest)[16]["status"]) == (2, "review")
    assert "views disagree" in merge_views(rest)[16]["flags"] and merge_views(rest)[1]["status"] == "not_in_view"
    segments = merge_views(stress, rest)
    assert segments[16]["flow_reserve"] == pytest.approx(2, rel=0.05)
    assert segments[16]["flow_reserve_low"] < 2 < segments[16]["flow_reserve_high"]
    arteries = {row["territory"]: row for row in artery_summary(segments)}
    assert (arteries["LCx"]["segments"], arteries["LCx"]["beta_reserve"]) == (3, pytest.approx(2, rel=0.05))


def test_views_are_weighted_by_their_precision():
    sharp, vague = clip_rows("A4C", 0.5), clip_rows("A2C", 0.8)
    vague[3]["beta_high_per_s"] *= 2
    assert merge_views(sharp + vague)[16]["beta_per_s"] == pytest.approx(0.5, rel=0.03)


def test_statuses_carry_through_to_the_segments():
    stress = clip_rows("A4C", 0.8, ["the contour is doubtful"], volumes=np.array([0.1, 0.001, *[0.1] * 5]))
    segments = merge_views(stress, clip_rows("A4C", 0.4))
    assert (segments[2]["status"], segments[2]["flags"]) == ("review", "the contour is doubtful")
    assert (segments[8]["status"], segments[8]["flow_reserve"]) == ("no_refill", 0)
    assert "No refill in segment 9" in flow_finding(segments)[0]


def test_beside_a_saturated_cavity_beta_still_has_a_reserve_and_the_reason_is_given():
    segments = merge_views(clip_rows("A4C", 0.8, cavity=1.5), clip_rows("A4C", 0.4, cavity=1.5))
    assert segments[2]["beta_reserve"] == pytest.approx(2, rel=0.05) and np.isnan(segments[2]["flow_reserve"])
    assert "saturated" in segments[2]["flags"]
    assert "saturated" in dict(visit_findings({"peak": segments}))["peak over rest"][-1]
    assert Scale(segments, RESERVES).key == "beta_reserve"


def test_a_third_of_the_flow_has_other_colours():
    def colour(rows):
        return Scale(rows).shape(rows[0], 3, np.zeros((3, 2)), np.zeros(2))["fill"]

    assert colour(clip_rows("A4C", 0.6)) != colour(clip_rows("A4C", 0.2))
