"""A real cine, edited as scanners and operators edit clips. A wrong EF must never be `ok`."""

import shutil

import numpy as np
import pydicom.examples
import pytest
from phantoms import CINE, DATA, needs_data, read_csv, read_json, region, save_dicom
from scipy import ndimage

import mce_monai
from mce_monai import Pipeline, Result
from mce_monai.clinical.perfusion.flash import flash_frames
from mce_monai.imaging.fan import fit_fan
from mce_monai.imaging.polygons import polygon_mask, signed_area
from mce_monai.imaging.sector import find_sector
from mce_monai.imaging.warp import affine, warp
from mce_monai.imaging.zoom import magnifications
from mce_monai.io.reader import read_clip
from mce_monai.simulate import other_views

SCREEN = read_clip(CINE).frames
BEAT = SCREEN * polygon_mask(find_sector(SCREEN), SCREEN.shape[1:])
CLIP = BEAT[np.arange(14, 80) % 30]  # the cine is one beat, so it can be looped
PROBE = np.array([175, 22])
Y, X = np.indices(BEAT.shape[1:]) - PROBE[::-1, None, None]


@pytest.fixture(scope="module")
def segment():
    return Pipeline("segment", spacing_mm=1.02, frame_rate=30)


@pytest.fixture(scope="module")
def plain(segment):
    result = segment(CLIP)
    assert (result.status, result.detected_view) == ("ok", "A4C")
    return result


def zoomed(frames, zoom):
    return warp(frames, affine(shift=PROBE, scale=1 / zoom) @ affine(shift=-PROBE), (320, 240)) * BEAT.any(axis=0)


def test_a_clip_gets_what_a_core_lab_expects_and_keeps_it_when_saved(plain, tmp_path):
    measures = plain.measures
    assert measures["heart_rate_bpm"] == pytest.approx(60, abs=2)
    assert measures["ef_low_percent"] < measures["ef_percent"] < measures["ef_high_percent"]
    assert 20 < measures["atrium_volume_ml"] < 90 and 80 < measures["mass_g"] < 350
    assert -35 < np.median([value for value in plain.tables["strain"]["strain_percent"] if value is not None]) < -10
    stored = Result.load(plain.save(tmp_path))
    assert stored.detected_view == read_csv(tmp_path / "summary.csv")[0]["detected_view"] == "A4C"
    for frame, outline in stored.atrium.items():
        assert outline[:, 1].mean() > stored.landmarks[frame, :, 1].max()
    assert stored.atrium.keys() == plain.atrium.keys() != set()


def test_a_slow_clip_without_times_is_not_smoothed_as_a_fast_one(plain):
    assert mce_monai.segment(CLIP[::3]).measures["ef_percent"] == pytest.approx(plain.measures["ef_percent"], abs=4)


@pytest.mark.parametrize(("edit", "note"), [(np.s_[..., ::-1], "mirrored"), (np.s_[:, ::-1], "apex down")])
def test_a_flipped_display_is_righted_and_the_mask_stays_on_its_grid(segment, plain, edit, note):
    result = segment(CLIP[edit])
    assert result.status == "ok" and note in " ".join(result.notes)
    assert result.measures["ef_percent"] == pytest.approx(plain.measures["ef_percent"], abs=2)
    assert np.mean(result.mask[edit][plain.mask > 0] == plain.mask[plain.mask > 0]) > 0.93
    assert mce_monai.segment(CLIP[:2][edit], right_display=False, view="A4C").status != "ok"


def test_in_perfusion_a_mirrored_display_keeps_its_defect_in_its_segment_and_asks_for_review(flash_clip):
    frames, options = read_clip(flash_clip).frames, {"view": "A4C", "dynamic_range_db": 50, "frame_rate": 18}
    tables = [
        (result := mce_monai.perfusion(clip, **options)).tables["perfusion"] for clip in (frames, frames[..., ::-1])
    ]
    assert "the display is mirrored, and was righted" in result.reasons
    assert len({table["segment"][np.nanargmin(np.array(table["relative_flow_per_s"], float))] for table in tables}) == 1


@pytest.mark.parametrize("zoom", [0.85, 1.12])
def test_a_change_of_depth_is_seen_and_only_beats_at_one_scale_count(segment, plain, zoom):
    edited = np.concatenate([CLIP[:33], zoomed(CLIP[33:], zoom)])
    np.testing.assert_allclose(magnifications(edited), [1] * 33 + [zoom] * 33, atol=0.03)
    assert (magnifications(CLIP) == 1).all() and (magnifications(CLIP[::4]) == 1).all()
    result = segment(edited)
    assert result.status == "review" and result.tables["frames"]["volume_ml"][33:] == [None] * 33
    assert result.measures["ef_percent"] == pytest.approx(plain.measures["ef_percent"], abs=3)


@pytest.mark.parametrize(
    "frames",
    [CLIP[:, :122], CLIP * (np.abs(X) < 0.22 * Y), zoomed(CLIP, 2.0), CLIP[..., :200]],
    ids=["base", "narrow", "apex", "side"],
)
def test_a_ventricle_that_is_not_whole_in_the_picture_is_not_ok(frames):
    result = mce_monai.segment(frames, frame_rate=30, view="A4C")
    assert result.status == "review" and "of the cavity's border" in " ".join(result.reasons)


def test_a_wall_that_is_white_or_passes_into_a_shadow_is_not_ok(segment):
    shadowed = CLIP.copy()
    shadowed[20:45] = shadowed[20:45] * np.where(X > 0.2 * Y, 0.1, 1)
    assert "goes dark in" in " ".join(segment(shadowed).reasons)
    bright = np.clip(5.0 * CLIP, 0, 255).astype(np.uint8)
    assert "the wall is white" in " ".join(mce_monai.segment(bright, view="A4C").reasons)


def test_an_early_change_to_a_deeper_view_is_no_flash():
    bright = np.where(CLIP > 0, 100 + CLIP // 2, 0).astype(np.uint8)
    assert not flash_frames(np.concatenate([bright[:12], zoomed(bright[12:], 0.8)])).any()


def test_r_waves_in_the_header_make_a_beat_whole(tmp_path):
    frames, tags = BEAT[np.arange(20, 40) % 30], {"regions": [region(0, 0, 319, 239, (0.1, 0.1))], "FrameTime": 33.3}
    assert mce_monai.segment(save_dicom(tmp_path / "a.dcm", frames, **tags)).status == "review"
    result = mce_monai.segment(save_dicom(tmp_path / "b.dcm", frames, RWaveTimeVector=[0.0, 1000.0], **tags))
    assert (result.status, result.measures["heart_rate_bpm"]) == ("ok", 60)


def power_doppler():
    picture, box = np.dstack([BEAT[0]] * 3), (np.abs(X) < 0.5 * Y) & (Y > 20) & (Y < 140)
    picture[box] = np.dstack([255 + 0 * Y, np.clip(255 - 1.5 * Y, 0, 255), 0 * Y])[box]
    return picture


def speckle(dark):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).rayleigh(75, BEAT.shape[1:]), 0.8)
    return (np.clip(noise, 5, 255) * np.where(dark, 0.1, 1) * BEAT.any(axis=0)).astype(np.uint8)


RADIUS = np.hypot(X, Y - 95)
NO_APICAL_VIEW = {
    "power Doppler": power_doppler(),
    "dark wedge": speckle(np.abs(X) < 0.2 * Y),
    "aorta": speckle(np.abs(Y - 95 + 0.1 * X) < 12),
    "short axis": np.clip(speckle(RADIUS < 27) * np.where(np.abs(RADIUS - 33) < 6, 2.0, 0.8), 0, 255).astype(np.uint8),
    "turned heart": warp(BEAT[:1], affine(shift=(175, 125), angle_deg=85) @ affine(shift=(-175, -125)), (320, 240))[0]
    * BEAT.any(axis=0),
    "CT": pydicom.examples.ct.pixel_array,
    "M-mode": other_views.m_mode(BEAT[0, :, 55:295], np.random.RandomState(1)),
    "spectral Doppler": other_views.spectral_doppler(BEAT[0, :, 55:295], np.random.RandomState(1)),
}


@pytest.mark.parametrize("name", NO_APICAL_VIEW)
def test_a_picture_of_no_apical_view_has_no_measures_but_can_be_looked_at(segment, name, tmp_path):
    result = segment(NO_APICAL_VIEW[name])
    assert (result.status, result.measures) == ("failed", {})
    assert name in result.reasons[0] or name.split()[-1] not in ("M-mode", "Doppler")
    assert read_json(result.save(tmp_path) / "result.json")["files"] == ["overlay.png"]
    assert "overlay.png" in (tmp_path / "index.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("view", "status"), [("A4C", "ok"), ("A2C", "review"), ("A3C", "ok")])
def test_a_view_that_the_picture_contradicts_asks_for_review_but_an_a3c_is_believed(view, status):
    result = mce_monai.segment(BEAT[20], view=view)
    assert (result.status, "looks like an A4C" in "".join(result.reasons)) == (status, status == "review")


@pytest.mark.parametrize("copied", [True, False])
def test_one_file_twice_is_no_biplane_pair(tmp_path, cli, copied):
    assert (
        cli(
            "segment",
            CINE,
            shutil.copy(CINE, tmp_path) if copied else CINE,
            "--biplane",
            "--no-report",
            "-o",
            tmp_path / "out",
        )
        == 0
    )
    assert [row["reasons"] for row in read_csv(tmp_path / "out" / "summary.csv")] == [
        "",
        "the two clips are the same one",
    ]


def test_the_fan_is_whole_although_a_corner_returns_no_echo():
    y, x = np.indices((200, 300)) - np.array([5, 150])[:, None, None]
    fan = (np.abs(np.arctan2(x, y)) < 0.7) & (np.hypot(x, y) < 185)
    outline = find_sector(
        (np.random.default_rng(0).integers(40, 200, fan.shape) * fan * (x < 62)).astype(np.uint8)[None]
    )
    assert abs(signed_area(outline)) < 0.92 * fan.sum()
    assert np.mean(polygon_mask(fit_fan(outline, fan.shape), fan.shape) != fan) < 0.04
    # The line across a side that is dark from half way down is longer than the edge above it.
    narrow = find_sector(
        (np.random.default_rng(0).integers(40, 200, fan.shape) * fan * (x < 25 + y / 4)).astype(np.uint8)[None]
    )
    assert np.mean(polygon_mask(fit_fan(narrow, fan.shape), fan.shape) != fan) < 0.05
    box = np.array([[0.0, 0], [100, 0], [100, 80], [0, 80]])
    np.testing.assert_array_equal(fit_fan(box, fan.shape), box)


@needs_data
@pytest.mark.parametrize("name", ["hypovolemia_ivc-long", "takotsubo_psax-1"])
def test_real_clips_of_other_views_fail(name):
    result = mce_monai.segment(DATA / "other_scanners" / f"{name}.mp4")
    assert (result.status, result.detected_view, result.measures) == ("failed", "other", {})


@needs_data
@pytest.mark.parametrize("name", ["rv-dilation_a4c-mcconnell", "pericardial-effusion_a4c"])
def test_the_contour_stays_on_one_chamber_in_real_clips(name):
    result = mce_monai.segment(DATA / "other_scanners" / f"{name}.mp4")
    assert min(result.tables["frames"]["quality"][frame] for frame in result.tables["beats"]["es_frame"]) > 0.4
    centres = (landmarks := result.landmarks).mean(axis=1)
    length = np.median(np.ptp(landmarks[..., 1], axis=1))
    assert np.linalg.norm(centres - np.median(centres, axis=0), axis=1).max() < 0.15 * length


@needs_data
def test_a_wobble_in_a_real_half_beat_is_no_beat():
    result = mce_monai.segment(next(DATA.glob("camus/sequences/patient0007/*sequence.nii.gz")))
    assert "no whole beat" in result.reasons[0]
