from dataclasses import replace

import numpy as np
import pytest

from mce_monai.clinical.findings import rows_of
from mce_monai.clinical.flash import flash_frames
from mce_monai.clinical.perfusion import Protocol, measure_perfusion
from mce_monai.clinical.replenishment import fit_refill, refill_curve
from mce_monai.clinical.segments import log_compressed, segments_in
from mce_monai.clinical.study import merge_views, reserve
from mce_monai.imaging.intensity import to_bytes
from mce_monai.shape.landmarks import label_from_landmarks
from mce_monai.shape.wall import axis_coordinates, wall_part
from mce_monai.simulate.heart2d import random_ventricle

LANDMARKS = (random_ventricle(np.random.RandomState(0)) + np.array([60, 0])) * 1.5
LABEL = label_from_landmarks(LANDMARKS, (200, 190))
PARTS = wall_part(*axis_coordinates(LANDMARKS, *np.indices(LABEL.shape)[::-1]))
BETAS = np.array([0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9])
PROTOCOL = Protocol(segments_in("A4C"), log_compressed(50), dynamic_range_db=50)


def analyse(betas=BETAS, volumes=0.1, beats=16, cavity=0.25, gain=1.0, drift=0.0, protocol=PROTOCOL, **changes):
    """A triggered clip without speckle: two frames, three of flash, then one a beat."""
    times = np.concatenate([[-2, -1], [-0.15, -0.11, -0.07], 0.3 + 0.8 * np.arange(beats)])
    frames = []
    for index, time in enumerate(times):
        wall = (volumes * (1 - (time > 0) * np.exp(-betas * abs(time))))[PARTS] + 1e-4
        power = cavity * gain * np.exp(drift * time) * np.choose(LABEL, [0.003, 1, wall])
        power = 0.8 * gain * np.ones(LABEL.shape) if 2 <= index < 5 else power
        dither = np.random.default_rng(index).uniform(-0.5, 0.5, LABEL.shape)
        frames.append(to_bytes(255 * (1 + np.log10(power) / 5) + dither))
    frames = np.stack(frames)
    arguments = {"times_s": times, "flash": flash_frames(frames), "sector": np.ones(LABEL.shape, bool)} | changes
    findings = measure_perfusion(frames, np.tile(LANDMARKS, (len(frames), 1, 1)), protocol, **arguments)
    return rows_of(findings.tables["perfusion"]), findings


def column(rows, name):
    return [row.get(name) for row in rows]


def test_each_segment_gets_its_own_beta_volume_and_flow():
    rows, findings = analyse()
    assert column(rows, "segment") == [3, 9, 14, 17, 16, 12, 6]
    assert column(rows, "beta_per_s") == pytest.approx(BETAS, rel=0.03)
    assert column(rows, "relative_blood_volume") == pytest.approx([0.1] * 7, rel=0.03)
    assert column(rows, "flow_ml_per_min_per_g") == pytest.approx(0.1 * BETAS * 60 / 1.05, rel=0.04)
    assert (findings.measures["flash_end_frame"], findings.reasons) == (5, [])
    assert rows[0]["relative_blood_volume_10_db_less"] == pytest.approx(0.158, rel=0.04)


@pytest.mark.parametrize(
    ("status", "changes"),
    [("no_flash", {"flash": np.zeros(21, bool)}), ("no_timing", {"times_s": None}), ("too_few_beats", {"beats": 4})],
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
    "changes", [{"cavity": 1.5}, {"drift": -0.08}, {"protocol": replace(PROTOCOL, curve_is_known=False)}]
)
def test_saturation_a_bolus_or_an_unknown_tint_withholds_absolute_flow(changes):
    rows, _ = analyse(**changes)
    assert rows[2]["beta_per_s"] > 0
    assert not np.isfinite(np.array(column(rows, "flow_ml_per_min_per_g"), float)).any()


def test_the_interval_covers_the_truth_about_95_times_in_100():
    random, times = np.random.default_rng(0), 0.2 + 0.8 * np.arange(14)
    fits = [
        fit_refill(times, refill_curve(times, 3.0, 0.5, 0.4) * np.exp(random.normal(0, 0.05, 14))) for _ in range(200)
    ]
    assert 0.9 <= np.mean([fit.beta_interval[0] < 0.5 < fit.beta_interval[1] for fit in fits]) <= 0.99
    assert np.std([fit.plateau for fit in fits]) == pytest.approx(np.mean([fit.plateau_se for fit in fits]), rel=0.2)


@pytest.mark.parametrize(
    "levels", [60 + 100 * np.exp(-(((np.arange(200) - 100) / 18) ** 2)), np.repeat([120, 20], 100)]
)
def test_a_wave_of_contrast_or_a_lifted_probe_is_no_flash(levels):
    assert not flash_frames(np.broadcast_to(levels[:, None, None], (200, 20, 20)).astype(np.uint8)).any()


def test_views_merge_by_their_mean_and_reserve_ignores_the_gain():
    def stage(betas, gain):
        views = (replace(PROTOCOL, segments=segments_in(view)) for view in ("A4C", "A2C"))
        return merge_views(
            [
                row
                for protocol, b in zip(views, betas, strict=True)
                for row in analyse(np.full(7, b), gain=gain, protocol=protocol)[0]
            ]
        )

    rest, stress = stage((0.4, 0.6), 1.0), stage((0.8, 1.2), 0.5)
    assert (rest[16]["views"], rest[16]["beta_per_s"]) == (2, pytest.approx(0.5, rel=0.03))
    assert rest[1]["status"] == "not_in_view"
    assert reserve(rest[2], stress[2])["flow_reserve"] == pytest.approx(2, rel=0.05)
