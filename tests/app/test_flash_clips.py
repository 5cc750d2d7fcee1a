"""Simulated flash clips and files that once gave wrong flows, through the whole pipeline."""

import av
import numpy as np
import pytest
from phantoms import dice, save_dicom

import mce_monai
from mce_monai.clinical.findings import rows_of
from mce_monai.errors import InputError
from mce_monai.imaging.zoom import magnifications
from mce_monai.io.reader import read_clip
from mce_monai.shape.after_flash import carried_over_flashes
from mce_monai.shape.landmarks import ENDO_APEX, label_from_landmarks
from mce_monai.simulate.effects import EFFECTS
from mce_monai.simulate.flash_clip import Anatomy, FlashClip, Study
from mce_monai.tensors import frame_times_of
from mce_monai.transforms import LoadUltrasound

RATE_HZ = 12
OPTIONS = {"view": "A4C", "dynamic_range_db": 50, "frame_rate": RATE_HZ}


def simulated(seed, **study):
    clip = FlashClip(
        Anatomy.built_in(seed, (300, 254)), Study(**{"frame_rate": RATE_HZ, "refill_s": 8, "effects": []} | study), seed
    )
    return clip, np.stack([clip.frame(index) for index in range(len(clip.times_s))])


def segments(source, **options):
    return {
        row["segment"]: row for row in rows_of(mce_monai.perfusion(source, **OPTIONS | options).tables["perfusion"])
    }


def figures(rows, key):
    return {number: row[key] for number, row in rows.items() if row["status"] == "ok"}


@pytest.fixture(scope="module")
def plain():
    clip, frames = simulated(3)
    return clip, frames, segments(frames)


def test_a_plain_clips_intervals_hold_its_truth_and_its_shadows_are_named(plain):
    clip, _, rows = plain
    for true in clip.truth()["segments"]:
        row = rows[true["segment"]]
        assert row["status"] == "shadowed" if true["obscured"] else row["status"] in ("ok", "shadowed")
        if row["status"] == "ok":
            assert row["relative_flow_low_per_s"] < true["relative_flow_per_s"] < row["relative_flow_high_per_s"]
    assert 3 <= len(figures(rows, "beta_per_s")) < 7


@pytest.mark.parametrize("late_frames", [0, 6])
def test_shadows_are_found_without_the_flashs_frames(plain, late_frames):
    clip, frames, rows = plain
    found = segments(frames[clip.truth()["flash_end_frame"] + late_frames :], flash_end=0)
    assert {found[true["segment"]]["status"] for true in clip.truth()["segments"] if true["obscured"]} == {"shadowed"}
    assert figures(found, "beta_per_s").keys() & figures(rows, "beta_per_s").keys()


def test_a_shadow_under_stress_is_no_defect():
    assert segments(simulated(3, view="A3C", stress=True)[1], view="A3C")[2]["status"] == "shadowed"


def test_blood_in_the_region_does_not_hide_a_defect():
    clip, frames = simulated(20, stress=True)
    true = clip.truth()["segments"][0]
    assert true["defect"]
    assert segments(frames)[3]["relative_flow_per_s"] == pytest.approx(true["relative_flow_per_s"], rel=0.5)


@pytest.mark.parametrize("edit", ["gain step", "fading"])
def test_a_change_of_gain_leaves_beta_alone(plain, edit):
    clip, frames, rows = plain
    since = clip.times_s - clip.zero_s
    loss_db = 3 * (since > 2) if edit == "gain step" else 0.18 * clip.times_s
    edited = np.where(frames > 0, np.maximum(frames - 5.1 * loss_db[:, None, None], 1), 0).round().astype(np.uint8)
    assert figures(segments(edited), "beta_per_s") == pytest.approx(figures(rows, "beta_per_s"), rel=0.1)


def test_twelve_bits_keep_their_scale(plain, tmp_path):
    _, frames, rows = plain
    dimmer = np.maximum(np.minimum(frames, 250) * (4095 / 255) - 400, 0).round().astype(np.uint16)
    path = save_dicom(tmp_path / "a.dcm", dimmer, BitsStored=12, HighBit=11)
    key = "flow_ml_per_min_per_g"
    assert read_clip(path).frames.max() == 225
    assert figures(segments(path), key) == pytest.approx(figures(rows, key), rel=0.15)
    assert "which value is white" in mce_monai.perfusion(dimmer, **OPTIONS).reasons[-1]


def test_linear_floats_give_what_their_logarithmic_display_gives(plain):
    _, frames, rows = plain
    power = (10 ** ((frames / 255 - 1) * 5) * (frames > 0)).astype(np.float32)
    found = figures(segments(power, dynamic_range_db=None, linear=True), "beta_per_s")
    assert len(found) >= 4 and found == pytest.approx(figures(rows, "beta_per_s"), rel=0.05)


def test_a_heart_that_beats_fast_for_its_frame_rate_is_no_change_of_depth(plain):
    assert (magnifications(plain[1], plain[0].flash) == 1).all()


def test_ybr_that_is_called_rgb_is_righted(plain, tmp_path):
    frames = plain[1][:3]
    path = save_dicom(tmp_path / "a.dcm", np.stack([frames, 0 * frames + 128, 0 * frames + 128], axis=-1), "RGB")
    assert np.abs(read_clip(path).frames.astype(int) - frames).max() <= 1


@pytest.mark.parametrize(("suffix", "codec"), [("mp4", "libx264"), ("avi", "mpeg4")])
def test_a_videos_dropped_frames_are_gaps_in_time(plain, tmp_path, suffix, codec):
    kept = [number for number in range(24) if number % 4 != 3]
    with av.open(tmp_path / f"a.{suffix}", "w") as container:
        stream = container.add_stream(codec, rate=30, width=300, height=254)
        for number in kept:
            frame = av.VideoFrame.from_ndarray(plain[1][number], format="gray")
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    image = LoadUltrasound(frame_rate=20)(tmp_path / f"a.{suffix}")
    np.testing.assert_allclose(frame_times_of(image, len(kept)), np.array(kept) / 20)


def test_the_wall_is_found_in_a_swirling_cavity_as_well_as_later():
    clip, frames = simulated(5, effects=["swirl", "thin_wall", "clipping"])
    mask, since = mce_monai.perfusion(frames, **OPTIONS).mask, clip.times_s - clip.zero_s
    true = np.stack(
        [label_from_landmarks(points / clip.anatomy.spacing_mm, frames.shape[1:]) for points in clip.landmarks_mm]
    )
    early, late = (dice(mask[own] == 2, true[own] == 2) for own in ((since >= 0) & (since < 1.7), since > 4))
    assert early > late - 0.03 and early > 0.8


def test_a_dark_apex_after_the_flash_takes_its_shape_from_later_beats(plain):
    clip = plain[0]
    is_early = (clip.times_s >= clip.zero_s) & (clip.times_s < clip.zero_s + 0.8)
    misled = clip.landmarks_mm.copy()
    misled[is_early, ENDO_APEX - 4 : ENDO_APEX + 5, 1] += 6
    errors = (carried_over_flashes(misled, clip.flash, clip.times_s) - clip.landmarks_mm)[is_early, ENDO_APEX]
    assert np.linalg.norm(errors, axis=1).max() < 3


@pytest.mark.parametrize("name", EFFECTS)
def test_each_effect_changes_the_clip_by_itself(name):
    def look(effects):
        clip = FlashClip(Anatomy.built_in(0, (96, 80)), Study(frame_rate=5, refill_s=8, effects=effects), 0)
        assert clip.truth()["effects"] == effects
        return np.stack([clip.frame(clip.truth()["flash_end_frame"] + step) for step in (-1, 1, 38)])

    assert not np.array_equal(look([name]), look([]))


def test_an_unknown_effect_is_refused():
    with pytest.raises(InputError, match="no effect 'fog'"):
        simulated(0, effects=["fog"])
