import numpy as np
import pytest
from phantoms import SPACING, camus_like, load_nifti
from scipy import ndimage

from mce_monai.datasets.simulated_clips import write_simulated_clips
from mce_monai.io.reader import read_clip
from mce_monai.shape.landmarks import CAVITY, WALL, label_from_landmarks
from mce_monai.shape.wall import transmural_lines
from mce_monai.simulate.contrast import Contrast
from mce_monai.simulate.flash_clip import Anatomy, FlashClip, Study
from mce_monai.simulate.parts import END_SYSTOLE
from mce_monai.simulate.volume import VolumeScan


def clip_of(seed, **study):
    return FlashClip(Anatomy.built_in(seed, (256, 216)), Study(effects=[], **study), seed)


@pytest.mark.parametrize("view", ["A2C", "A3C", "A4C"])
def test_the_wall_goes_dark_after_the_flash_and_refills_under_a_bright_cavity(view):
    clip = clip_of(1, view=view)
    end = clip.truth()["flash_end_frame"]

    def level(index, value):
        label = label_from_landmarks(clip.landmarks_mm[index] / clip.anatomy.spacing_mm, clip.anatomy.shape)
        return np.median(clip.frame(index)[label == value])

    last = len(clip.times_s) - 1
    assert level(end, WALL) + 30 < level(last, WALL) < level(last, CAVITY) - 30
    assert level(end - 1, WALL) > level(last, WALL) + 40
    np.testing.assert_array_equal(clip_of(1, view=view).frame(end), clip.frame(end))


def test_the_epicardium_vanishes_over_long_stretches():
    hidden = []
    for seed in range(6):
        clip = clip_of(seed)
        landmarks, scene = clip.landmarks_mm[0], clip.scene
        power = scene.power(landmarks, Contrast(np.full((2, 7), 0.1)))
        inner, outer = transmural_lines(landmarks, 40)
        within, beyond = (
            np.array(
                [power.flat[np.hypot(scene.x - x, scene.y - y).argmin()] for x, y in inner + depth * (outer - inner)]
            )
            for depth in (0.7, 1.5)
        )
        hidden.append(np.mean(np.abs(10 * np.log10(beyond / within)) < 2))
    assert 0.3 < np.mean(hidden) < 0.9


def test_stress_raises_flow_except_in_the_defect():
    rest, stress = (clip_of(2, stress=stress).truth()["segments"] for stress in (False, True))
    for before, after in zip(rest, stress, strict=True):
        assert (after["relative_flow_per_s"] > 1.5 * before["relative_flow_per_s"]) != before["defect"]


def test_a_simulated_volume_has_a_dark_beating_cavity_in_a_pyramid():
    scan = VolumeScan(0, size=48)
    (volume, ed), (_, es) = scan.frame(0), scan.frame(END_SYSTOLE)
    assert 0.25 < es.sum() / ed.sum() < 0.85
    shell = ndimage.binary_dilation(ed, iterations=2) & (ed == 0) & (volume > 0)
    assert volume[ed > 0].mean() < 0.85 * volume[shell].mean()
    assert np.count_nonzero(volume[..., 5]) < 0.2 * np.count_nonzero(volume[..., 25])


@pytest.mark.parametrize("with_pictures", [True, False])
def test_a_clip_can_take_its_anatomy_from_label_maps(tmp_path, with_pictures):
    folder = camus_like(tmp_path / "data", 1) / "patient0"
    for path in [] if with_pictures else folder.glob("*_E?.nii.gz"):
        path.unlink()
    (path,) = write_simulated_clips(tmp_path, anatomy=folder, triggered=True)
    clip, masks = read_clip(path), load_nifti(path.with_name(f"{path.stem}_gt.nii.gz"))
    assert clip.spacing_mm == pytest.approx(SPACING)
    assert np.diff(clip.times_s).max() > 0.6
    assert (masks[..., -1] == CAVITY).sum() == pytest.approx(
        (load_nifti(folder / "patient0_4CH_ES_gt.nii.gz") == CAVITY).sum(), rel=0.03
    )
