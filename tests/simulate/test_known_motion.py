import numpy as np
import pytest
from phantoms import camus_like, load_nifti, read_json

from mce_monai.imaging.warp import remap
from mce_monai.io.reader import read_clip
from mce_monai.motion.mesh import segment_means, strain_curves
from mce_monai.shape.landmarks import WALL
from mce_monai.simulate.beating_wall import BeatingWall, Lesion
from mce_monai.simulate.flash_clip import Anatomy, FlashClip, Study
from mce_monai.simulate.heart2d import contracted, random_ventricle
from mce_monai.simulate.parts import END_SYSTOLE
from mce_monai.simulate.speckle_clip import SpeckleClip


def wall_with(lesion, seed):
    ed = random_ventricle(np.random.RandomState(seed))
    return BeatingWall(ed, contracted(ed, 0.6), lesion, np.random.RandomState(seed))


def curves_of(wall, phases):
    return strain_curves(np.stack([wall.wall(phase)[0] for phase in phases]))[1]


@pytest.mark.parametrize("place", range(6))
def test_a_lesion_changes_its_own_segment_alone(place):
    healthy, weak, still, bulging = (
        curves_of(wall_with(Lesion("", (place,), strength), place), [0, END_SYSTOLE])[1]
        for strength in (1, 0.5, 0, -0.3)
    )
    assert healthy.max() < -8
    shares = np.array([weak, still, bulging])[:, place] / healthy[place]
    assert shares == pytest.approx([0.5, 0, -0.3], abs=0.1)
    far = np.abs(np.arange(6) - place) > 1
    assert still[far] == pytest.approx(healthy[far], abs=0.5)


def test_a_still_segment_does_not_thicken_and_a_late_one_peaks_late():
    wall = wall_with(Lesion("still", (1,), 0.0), 0)
    before, after = (segment_means(np.linalg.norm(wall.wall(phase)[1], axis=1)) for phase in (0, END_SYSTOLE))
    assert after[1] / before[1] < 1.02 < 1.15 < after[4] / before[4]
    phases = np.linspace(0, 1, 51)
    peaks = phases[curves_of(wall_with(Lesion("late", (1,), delay_beats=0.15), 0), phases).argmin(axis=0)]
    assert peaks[1] - peaks[3] == pytest.approx(0.15, abs=0.04)


def test_the_tissue_moves_as_the_true_points_do():
    wall = wall_with(Lesion("still", (4,), 0.0), 1)
    start, end = wall.wall(0)[0], wall.wall(END_SYSTOLE)[0]
    np.testing.assert_allclose(start + wall.moves(start, np.array([END_SYSTOLE]), np.ones(1))[0], end, atol=0.02)


def test_speckle_follows_the_true_points_until_clutter_holds_it_back():
    def likeness(hardships):
        clip = SpeckleClip(Anatomy.built_in(0, (320, 270)), 0, beats=1, frame_rate=40, hardships=hardships)
        first = int(np.abs(clip.phases - 0.15).argmin())
        before, after = clip.points_mm[[first, first + 2], 1] / clip.anatomy.spacing_mm
        around = np.mgrid[-2:3, -2:3].reshape(2, -1, 1)

        def texture(index, points):
            levels = remap(clip.frame(index), *(points.T[:, None] + around))
            return (levels - levels.mean(axis=0)).ravel()

        return [np.corrcoef(texture(first, before), texture(first + 2, points))[0, 1] for points in (after, before)]

    (moving, still), (hard_moving, hard_still) = likeness([]), likeness(["clutter", "out_of_plane", "noise"])
    assert moving > 0.75 and moving > still + 0.3
    assert hard_moving < moving - 0.15 and hard_moving - hard_still < moving - still - 0.15


@pytest.mark.parametrize("real_anatomy", [False, True])
def test_the_command_writes_a_clip_with_its_truth(tmp_path, cli, real_anatomy):
    source = ("--anatomy", camus_like(tmp_path / "data", 1)) if real_anatomy else ("--size", 200, 170)
    assert (
        cli("simulate", "motion", "-o", tmp_path, *source, "--beats", 1, "--frame-rate", 12, "--lesion", "still") == 0
    )
    clip, truth = read_clip(tmp_path / "motion0000_A4C.dcm"), read_json(tmp_path / "motion0000_A4C_truth.json")
    points, masks = np.load(tmp_path / "motion0000_A4C_points.npy"), load_nifti(tmp_path / "motion0000_A4C_gt.nii.gz")
    assert points.shape == (len(clip.frames), 3, 37, 2) and np.diff(clip.times_s) == pytest.approx(1 / 12, abs=1e-4)
    ed, es = truth["beats"][0].values()
    whole, _ = strain_curves(points[[ed, es], 0] * clip.spacing_mm)
    assert whole[1] == pytest.approx(truth["gls_percent"], abs=0.01) and whole[1] < -3
    assert "still" in [row["lesion"] for row in truth["strain"]]
    x, y = np.rint(points[es, 1, 3:-3]).astype(int).T
    assert np.mean(masks[x, y, es] == WALL) > 0.9


@pytest.mark.parametrize(
    "option", [("--lesion", "odd"), ("--hardships", "fog"), ("--beats", 0), ("--frame-rate", "nan")]
)
def test_a_wrong_option_gets_one_line(tmp_path, cli, capsys, option):
    assert cli("simulate", "motion", "-o", tmp_path, *option) == 1
    assert capsys.readouterr().err.count("\n") == 1


def test_a_lesion_changes_only_the_motion_of_a_contrast_clip():
    plain, regional = (FlashClip(Anatomy.built_in(1, (256, 216)), Study(lesion=kind), 1) for kind in (None, "still"))
    np.testing.assert_array_equal(plain.times_s, regional.times_s)
    assert "strain" not in plain.truth()
    assert np.abs(plain.landmarks_mm - regional.landmarks_mm).max() > 2
    for row in regional.truth()["strain"]:
        assert (row["strain_percent"] > -2) == (row["lesion"] == "still")
