from inspect import signature

import numpy as np
import pytest
import torch
from monai.data import CacheDataset, DataLoader, MetaTensor, decollate_batch
from monai.transforms import Compose, ConcatItemsd, LoadImage
from phantoms import SHAPE, SPACING, bmode, camus_like, dice, region, save_dicom, save_nifti, ventricle
from scipy import ndimage

from mce_monai import transforms as t
from mce_monai.datasets.layouts import find_annotations
from mce_monai.errors import InputError
from mce_monai.inferers import ForestInferer
from mce_monai.networks import DenseBoxNet, ShapePrior
from mce_monai.shape.contours import FitQuality
from mce_monai.shape.landmarks import label_from_landmarks
from mce_monai.tensors import spacing_mm_of


@pytest.fixture
def case(tmp_path):
    return loading()(find_annotations(camus_like(tmp_path, 1))[0])


def loading():
    return Compose(
        [
            t.LoadUltrasoundd("image"),
            t.IsolateSectord("image"),
            t.LoadLabelMapd("label"),
            t.LabelToLandmarksd("label", "landmarks"),
            t.LandmarksToBoxd("landmarks", "box"),
        ]
    )


def prior():
    result = ShapePrior()
    result.learn([ventricle(seed, 0.1 * (seed % 6))[None] * SPACING for seed in range(1, 25)])
    return result


def test_every_transform_has_a_dictionary_form_that_spells_out_its_arguments():
    array_forms = [name for name in t.__all__ if f"{name}d" in t.__all__]
    assert sorted([*array_forms, *(f"{name}d" for name in array_forms)]) == sorted(t.__all__)
    for name in array_forms:
        own, twin = (signature(getattr(t, form).__init__).parameters for form in (name, f"{name}d"))
        assert not [parameter for parameter in twin.values() if parameter.kind is parameter.VAR_KEYWORD]
        for argument in set(own) - {"args", "kwargs"}:
            assert twin[argument].default == own[argument].default, (name, argument)


def test_a_clip_is_x_y_t_in_8_bits_and_the_user_may_calibrate_it(tmp_path):
    frames = np.stack([bmode(ventricle(), seed)[0] for seed in range(3)])
    path = save_dicom(tmp_path / "a.dcm", frames)
    clip = t.LoadUltrasound()(path)
    assert (clip.shape, clip.dtype) == ((1, 170, 120, 3), torch.uint8)
    assert not clip.meta["calibrated"] and np.isnan(clip.meta["frame_times_s"]).all()
    clip = t.LoadUltrasound(spacing_mm=(0.2, 0.3), frame_rate=50)(path)
    assert (*spacing_mm_of(clip), clip.meta["frame_times_s"][2], clip.meta["notes"]) == (0.2, 0.3, 0.04, "")


def test_a_refused_file_is_not_handed_to_a_reader_that_assumes_1_mm(tmp_path):
    path = save_dicom(
        tmp_path / "a.dcm", bmode(ventricle())[0], regions=[region(0, 0, 84, 119), region(85, 0, 169, 119)]
    )
    with pytest.raises(InputError, match="panes"):
        t.LoadUltrasound()(path)
    assert not issubclass(t.LoadUltrasound, LoadImage)


def test_cropping_keeps_the_world_position_and_can_be_inverted(case):
    crop = t.CropToBoxd("image", size=(96, 128), margin=0.1)
    cropped = crop(case)
    centre = cropped["image"].affine.numpy() @ [47.5, 63.5, 0, 1]
    np.testing.assert_allclose(centre[:2], case["box"].numpy()[0, :2] * SPACING, atol=1e-6)
    restored = crop.inverse(cropped)["image"]
    inside = case["label"].numpy() > 0
    assert np.abs(restored.numpy().astype(int) - case["image"].numpy())[inside].mean() < 7
    assert torch.equal(restored.affine, case["image"].affine)
    assert (restored.applied_operations, len(cropped["image"].applied_operations)) == ([], 1)


@pytest.mark.parametrize("seed", range(4))
def test_a_random_view_moves_the_landmarks_with_the_picture(case, seed):
    view = t.RandViewd(
        ["image", "landmarks"], size=(150, 140), window_size=(130, 130), mirror_prob=0.5
    ).set_random_state(seed)(case)
    label = t.LandmarksToLabel()(view["landmarks"], view["image"]).numpy()
    assert np.median(view["image"].numpy()[label == 1]) < 40
    assert np.median(view["image"].numpy()[label == 2]) > 150


@pytest.mark.parametrize(
    "transform", [t.RandScannerd("image", prob=1), t.RandContrastd("image"), t.RandNoVentricled("image", prob=1)]
)
def test_random_looks_depend_on_the_seed_and_leave_their_input_alone(case, transform):
    before = case["image"].clone()
    first, again, other = (transform.set_random_state(seed)(case)["image"] for seed in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(case["image"], before)
    assert (first.shape, first.dtype, tuple(spacing_mm_of(first))) == (before.shape, torch.uint8, SPACING)


def test_transforms_work_in_a_cache_and_in_forked_workers_after_threads_have_run(tmp_path):
    stages = [
        t.DetectBoxd("image", "found", network=DenseBoxNet(32, (4, 4, 4))),
        t.RandContrastd("image"),
        t.RandPerturbBoxd("box"),
        t.CropToBoxd(["image", "context"], size=(24, 32)),
        t.EqualizeHistogramd("image"),
        t.LandmarksToLabeld("landmarks", "label"),
        ConcatItemsd(["image", "context"], "image"),
    ]
    cases = [{key: case[key] for key in ("image", "label")} for case in find_annotations(camus_like(tmp_path, 2))]
    dataset = CacheDataset(cases, Compose([*loading().transforms, *stages]), num_workers=2, progress=False)
    batches = list(DataLoader(dataset, batch_size=2, num_workers=2, timeout=120))
    assert [batch["image"].shape for batch in batches] == [(2, 3, 24, 32)] * 2
    output = decollate_batch(ForestInferer()(batches[0]["image"], lambda images: images / 255))[1]
    assert torch.equal(output.affine, batches[0]["image"].affine[1])
    assert spacing_mm_of(output) is not None


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("channels", [[0, 1, 2], [2]])
def test_the_fit_takes_any_networks_map_of_the_whole_picture(turns, channels):
    label = np.rot90(label_from_landmarks(ventricle() * SPACING, (150, 170)), turns)
    maps = ndimage.gaussian_filter(np.eye(3, dtype=np.float32)[label].T, (0, 1, 1))[channels]
    maps[-1, :6, :6] = 1  # a false detection
    landmarks = t.FitShape(prior(), alpha=100)(torch.from_numpy(maps))
    assert dice(label_from_landmarks(landmarks.numpy()[0], label.shape) == 2, label == 2) > 0.92


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("as_given", [torch.from_numpy, MetaTensor, np.asarray])
def test_plain_logits_are_fitted_on_their_picture_and_lie_inside_it(case, as_given, step):
    label = case["label"].numpy()[0]
    logits = 12 * np.moveaxis(np.eye(3, dtype=np.float32)[label], -1, 0)[:, ::step, ::step] - 6
    stages = Compose([t.FitShaped("pred", "landmarks", prior=prior(), alpha=100), t.AssessCoveraged("landmarks")])
    fitted = stages({"image": case["image"], "pred": as_given(logits)})
    assert dice(t.LandmarksToLabel()(fitted["landmarks"], case["image"]).numpy()[0] == 1, label == 1) > 0.93
    assert (fitted["findings"].reasons, fitted["findings"].measures["unseen_border_percent"]) == ([], 0)


def test_the_fit_refuses_maps_that_are_not_finite():
    with pytest.raises(InputError, match="finite"):
        t.FitShape(prior())(torch.full((3, 20, 20), torch.nan))


def test_a_corrected_mask_is_taken_as_it_is_and_the_other_frames_follow(tmp_path):
    masks = np.zeros((3, *SHAPE), np.uint8)
    masks[1] = label_from_landmarks(ventricle(), SHAPE)
    clip = t.LoadUltrasound()(save_nifti(tmp_path / "clip.nii", masks.T))
    fitted = MetaTensor(np.stack([ventricle() + 12] * 3), meta=clip.meta)
    result = t.ApplySegmentation(save_nifti(tmp_path / "a.nii", masks.T))(fitted)
    assert np.abs(result.numpy() - ventricle()).max() < 3
    with pytest.raises(InputError, match="does not lie on its image"):
        t.ApplySegmentation(save_nifti(tmp_path / "b.nii", masks[:2].T))(fitted)


def test_volume_transforms_keep_the_affine_and_move_labels_with_the_image():
    label = np.zeros((1, 30, 30, 12), np.uint8)
    label[0, 6:24, 11:19, 4:8] = 1
    affine = torch.diag(torch.tensor([1.0, 1, 3, 1]))
    data = {"image": MetaTensor(40 + 160 * label, affine), "label": MetaTensor(label, affine)}
    stages = [
        t.DenoiseNonLocalMeansd("image"),
        t.RandRotateVolumed(["image", "label"], rotate_deg=(0, 0, 80)).set_random_state(1),
        t.GeodesicDistanced("label", "distance", weight=0),
    ]
    for stage in stages:
        data = stage(data)
    moved = data["label"].numpy() > 0
    assert dice(moved, label > 0) < 0.95 < dice(data["image"].numpy() > 120, moved)
    assert data["distance"][0, 15, 15, 0] == pytest.approx(12)
    assert torch.equal(data["distance"].affine.float(), affine)


def assessed(landmarks, agreement=0.97, jump=0.0):
    fit = FitQuality(*np.array([[agreement], [3.0], [jump]]), np.ones((1, 76)), traced=np.array([False]))
    return t.AssessFit()(landmarks, fit)


def test_a_collapsed_wall_a_poor_fit_and_a_jump_ask_for_review():
    landmarks = ventricle()[None]
    assert not assessed(landmarks).reasons
    assert assessed(landmarks, agreement=0.7).reasons and assessed(landmarks, jump=0.2).reasons
    landmarks[0, 54:61] = landmarks[0, 22:15:-1] - [0, 0.5]
    assert "doubtful" in assessed(landmarks).reasons[0]
