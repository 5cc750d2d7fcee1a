from functools import cache

import numpy as np
import pytest
from scipy import signal

from mce_monai.clinical.function.beats import Beat
from mce_monai.clinical.function.wall_motion import measure_wall_motion
from mce_monai.clinical.function.wall_scores import classes_of, score_index, scores_by_strain
from mce_monai.clinical.function.whole_heart import global_strain
from mce_monai.clinical.segments import segments_in
from mce_monai.io.files import plain
from mce_monai.motion import memory
from mce_monai.motion.mesh import wall_lines
from mce_monai.shape.landmarks import MIRRORED
from mce_monai.simulate.flash_clip import Anatomy
from mce_monai.simulate.speckle_clip import SpeckleClip


class Heart:
    """A simulated beat, with the contours of the same heart without its lesion, which so say nothing of that."""

    def __init__(self, seed, lesion):
        anatomy = Anatomy.built_in(seed, (340, 290))
        self.clip, healthy = (
            SpeckleClip(anatomy, seed, beats=1, frame_rate=36, lesion=own) for own in (lesion, "none")
        )
        self.frames = np.stack([self.clip.frame(index) for index in range(len(self.clip.times_s))])
        self.landmarks, self.truth = healthy.landmarks_mm / anatomy.spacing_mm, self.clip.truth()
        self.true_landmarks = self.clip.landmarks_mm / anatomy.spacing_mm
        self.beats = [Beat(*beat.values()) for beat in self.truth["beats"]]
        self.strains = np.array([row["strain_percent"] for row in self.truth["strain"]])
        self.lesion = list(self.clip.wall.lesion.segments)

    def measured(self, **changes):
        arguments = {"frames": self.frames, "landmarks": self.landmarks, "beats": self.beats}
        return measure_wall_motion(**arguments | changes)


heart_of = cache(Heart)


@pytest.fixture
def heart():
    return heart_of(1, "still")


def assert_alike(found, expected, points):
    assert found.measures["gls_percent"] == pytest.approx(expected.measures["gls_percent"], abs=points)
    difference = found.tables["strain"]["strain_percent"] - expected.tables["strain"]["strain_percent"]
    assert np.nanmean(np.abs(difference)) <= points and np.isfinite(difference).sum() >= 4


@pytest.mark.parametrize("seed", [1, 2])
def test_a_segment_that_does_not_shorten_reads_about_zero_though_its_contour_shortens(seed):
    heart = heart_of(seed, "still")
    found = heart.measured(segments=segments_in("A4C"))
    table, measures = found.tables["strain"], found.measures
    assert np.abs(table["strain_percent"][heart.lesion]).max() < 4
    assert np.nanmean(np.abs(table["strain_percent"] - heart.strains)) < 2.5
    assert not np.any((heart.strains < table["strain_low_percent"]) | (heart.strains > table["strain_high_percent"]))
    assert measures["gls_percent"] == pytest.approx(heart.truth["gls_percent"], abs=1.5)
    assert measures["gls_low_percent"] < heart.truth["gls_percent"] < measures["gls_high_percent"]
    assert measures["gls_disagreement_percent"] > 1.5 and measures["ef_disagreement_percent"] < -2
    assert {table["wall_motion"][place] for place in heart.lesion} <= {"akinetic", "dyskinetic"}
    assert measures["wall_motion_score_index"] > 1.3 and measures["wall_motion_method"] == "speckle"
    assert table["segment"] == [3, 9, 14, 16, 12, 6] and not found.reasons


def test_a_late_segment_peaks_late():
    heart = heart_of(3, "late")
    table = heart.measured(times_s=heart.clip.times_s).tables["strain"]
    others = np.delete(table["time_to_peak_ms"], heart.lesion)
    assert table["time_to_peak_ms"][heart.lesion].min() > np.nanmedian(others) + 50
    assert np.all(table["peak_strain_percent"][heart.lesion] < table["strain_percent"][heart.lesion])


def test_points_follow_the_muscle_through_its_depth_and_come_back(heart):
    found = heart.measured()
    (tracks,), curves = found.details["tracks"], found.tables["wall_curves"]
    true = heart.clip.points_mm[tracks["frames"]]
    moves_mm = (tracks["points"] - tracks["points"][0]) * heart.clip.anatomy.spacing_mm
    errors_mm = np.linalg.norm(moves_mm - (true - true[0]), axis=-1)
    assert errors_mm.mean(axis=2).max() < 1.2 and np.linalg.norm(true - true[0], axis=-1).max() > 8
    whole = curves["strain_percent"][curves["place"] == "global"]
    assert np.array_equal(curves["frame"][::7], tracks["frames"]) and abs(whole[-1]) < 1
    assert whole.min() == pytest.approx(found.measures["gls_percent"])
    assert plain(found.details) and plain(found.tables)


def test_a_wall_without_speckle_is_withheld_and_the_rest_is_not(heart):
    frames = heart.frames.copy()
    middle = int(wall_lines(heart.landmarks)[0][:, 18, 0].mean())
    frames[:, :, middle:] = np.random.default_rng(0).integers(40, 90, frames[:, :, middle:].shape)
    found = heart.measured(frames=frames)
    table, confidence = found.tables["strain"], found.details["tracks"][0]["confidence"]
    assert np.isnan(table["strain_percent"][4:]).all() and table["wall_motion"][4:] == [None, None]
    assert table["strain_percent"][:2] == pytest.approx(heart.strains[:2], abs=4)
    curves = found.tables["wall_curves"]
    assert np.isnan(curves["strain_percent"][curves["place"] == "right middle"]).all()
    assert confidence[:, :12].mean() > confidence[:, 25:].mean() + 0.1


@pytest.mark.parametrize("kind", ["noise", "black", "frozen"])
def test_contours_alone_give_no_strain(heart, kind):
    frames = {
        "noise": np.random.default_rng(0).integers(40, 200, heart.frames.shape, np.uint8),
        "black": np.zeros_like(heart.frames),
        "frozen": heart.frames[:1].repeat(len(heart.frames), axis=0),
    }
    found = heart.measured(frames=frames[kind])
    assert np.isnan(found.tables["strain"]["strain_percent"]).all() and "gls_percent" not in found.measures


def test_a_scanners_frame_averaging_does_not_lower_the_strain(heart):
    levels = heart.frames.astype(float)
    averaged = signal.lfilter([0.4], [1, -0.6], levels - levels[0], axis=0) + levels[0]
    assert_alike(heart.measured(frames=averaged.round().astype(np.uint8)), heart.measured(), 1.5)


def test_a_video_that_shows_each_frame_twice_gives_the_same_strain(heart):
    twice = {"frames": heart.frames.repeat(2, axis=0), "landmarks": heart.landmarks.repeat(2, axis=0)}
    assert_alike(heart.measured(**twice, beats=[Beat(2 * b.ed, 2 * b.es) for b in heart.beats]), heart.measured(), 0.5)


def test_neither_tall_pixels_nor_a_mirror_nor_reversed_time_matters(heart):
    expected, last = heart.measured(), len(heart.frames) - 1
    wide = heart.measured(
        frames=heart.frames.repeat(2, axis=2), landmarks=heart.landmarks * [2, 1] + [0.5, 0], aspect=2
    )
    assert_alike(wide, expected, 0.7)
    beats = [Beat(last - beat.ed, last - beat.es) for beat in heart.beats]
    assert_alike(
        heart.measured(frames=heart.frames[::-1], landmarks=heart.landmarks[::-1], beats=beats), expected, 0.01
    )
    landmarks = heart.landmarks[:, MIRRORED] * [-1, 1] + [heart.frames.shape[2] - 1, 0]
    mirrored = heart.measured(frames=heart.frames[..., ::-1], landmarks=landmarks)
    mirrored.tables["strain"]["strain_percent"] = mirrored.tables["strain"]["strain_percent"][::-1]
    assert_alike(mirrored, expected, 0.7)


def test_the_tracks_correct_an_end_systole_that_was_put_early(heart):
    (beat,) = heart.beats
    found = heart.measured(beats=[Beat(beat.ed, beat.es - 3)])
    assert abs(found.details["tracks"][0]["es_frame"] - beat.es) <= 1
    assert_alike(found, heart.measured(), 1)


def test_a_long_clip_costs_three_beats_and_gives_the_same_on_any_number_of_threads(heart, threads):
    count, (beat,) = len(heart.frames), heart.beats
    beats = [Beat(beat.ed + count * turn, beat.es + count * turn, regular=turn != 1) for turn in range(12)]
    long = {"frames": np.tile(heart.frames, (12, 1, 1)), "landmarks": np.tile(heart.landmarks, (12, 1, 1))}
    results = []
    for number in (1, 3):
        threads(number)
        results.append(heart.measured(**long, beats=beats))
    np.testing.assert_equal(vars(results[0]), vars(results[1]))
    assert [own["es_frame"] // count for own in results[0].details["tracks"]] == [0, 2, 3]


@pytest.mark.parametrize("cause", ["contrast", "low frame rate"])
def test_without_speckle_the_borders_show_a_still_segment(heart, cause):
    (beat,), step = heart.beats, 1 if cause == "contrast" else 3
    found = heart.measured(
        frames=heart.frames[::step],
        landmarks=heart.true_landmarks[::step],
        beats=[Beat(round(beat.ed / step), round(beat.es / step))],
        has_speckle=cause != "contrast",
    )
    table = found.tables["strain"]
    assert found.measures["wall_motion_method"] == "borders" and "gls_percent" not in found.measures
    assert [table["border_contraction_percent"].argmin()] == heart.lesion and table["wall_motion"].count("normal") >= 4
    assert table["wall_motion"][heart.lesion[0]] != "normal"
    assert "wall motion comes from the borders" in found.notes[0]
    true = [row["inward_motion_percent"] for row in heart.truth["strain"]]
    assert table["inward_motion_percent"] == pytest.approx(true, abs=2) and np.isnan(table["strain_percent"]).all()


def test_there_is_nothing_without_a_usable_beat(heart):
    (beat,) = heart.beats
    lost = heart.landmarks.copy()
    lost[beat.ed + 1] = np.nan
    for change in (
        {"beats": []},
        {"beats": [beat._replace(regular=False)]},
        {"beats": [Beat(3, 3)]},
        {"unusable": np.arange(len(lost)) == beat.es},
        {"landmarks": lost},
    ):
        assert not heart.measured(**change).tables


def test_any_two_frames_as_a_beat_and_any_cut_of_the_picture_give_whole_tables(heart):
    random = np.random.default_rng(0)
    for _ in range(25):
        ed, es = random.choice(len(heart.frames), 2, replace=False).tolist()
        height, width = random.integers(20, 340, 2)
        found = heart.measured(frames=heart.frames[:, :height, :width], beats=[Beat(ed, es)])
        assert {len(column) for column in found.tables["strain"].values()} == {6}
        assert len({len(column) for column in found.tables["wall_curves"].values()}) == 1
        assert not np.any(np.abs(found.tables["strain"]["strain_percent"]) > 45)


def test_only_a_beat_that_has_changed_is_tracked_again_and_the_memory_changes_no_number(heart, monkeypatch):
    calls, track_beat, kept = [], memory.track_beat, memory.TrackMemory()
    monkeypatch.setattr(memory, "track_beat", lambda *arguments: calls.append(1) or track_beat(*arguments))
    moved = heart.landmarks.copy()
    moved[heart.beats[0].ed] += 2
    changes = [{}, {"segments": segments_in("A2C")}, {"landmarks": moved}, {}]
    remembered = [heart.measured(**change, memory=kept) for change in changes]
    assert len(calls) == 2
    for change, found in zip(changes, remembered, strict=True):
        np.testing.assert_equal(vars(found), vars(heart.measured(**change)))


def test_a_class_is_named_only_if_its_whole_interval_lies_on_one_side_of_normal():
    random = np.random.default_rng(0)
    for _ in range(50):
        strains, widths = random.uniform(-30, 8, 6), random.uniform(1, 10, 6)
        scores = scores_by_strain(strains, strains - widths, strains + widths)
        for name, strain, width in zip(classes_of(scores), strains, widths, strict=True):
            assert (name == "indeterminate") == (abs(strain + 11) < width)
            assert (name == "normal") == (strain + width < -11)
        index = score_index(scores)
        low, middle, high = (index[f"wall_motion_score_{end}index"] for end in ("low_", "", "high_"))
        assert 1 <= low <= middle <= high <= 4
    assert score_index(scores_by_strain(*[np.array([-20, -20, -20, np.nan, np.nan, np.nan])] * 3)) == {}


def test_a_strain_over_views_never_takes_a_contours_strain_for_a_tracked_one():
    def view(gls):
        return {"gls_percent": gls, "gls_low_percent": gls - 4, "gls_high_percent": gls + 4} | untracked

    untracked = {"contour_strain_percent": -10.0}
    assert "global_strain_percent" not in global_strain([view(-20), untracked])
    found = global_strain([view(-20), view(-18), untracked])
    assert [found[f"global_strain_{end}"] for end in ("percent", "low_percent", "views")] == [-19, -23, 2]
    assert found["global_contour_strain_percent"] == -10


def test_the_index_over_views_is_that_of_all_their_segments():
    views = [np.array([-20.0] * 6), np.array([0, 0, -20, -20, np.nan, np.nan])]
    found = global_strain([score_index(scores_by_strain(own, own, own)) for own in views])
    assert found["global_wall_motion_score_index"] == pytest.approx((8 * 1 + 2 * 3) / 10)
