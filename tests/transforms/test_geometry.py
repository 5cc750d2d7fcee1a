"""Our transforms among MONAI's own: the affine is the only geometry, and nothing is silently ignored."""

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from monai.inferers import SlidingWindowInferer
from monai.transforms import (
    Compose,
    EnsureChannelFirstd,
    Flipd,
    Invertd,
    LoadImaged,
    Resized,
    Rotate90d,
    ScaleIntensity,
    Spacingd,
)
from nibabel.orientations import axcodes2ornt
from phantoms import ROOT, SHAPE, SPACING, bmode, dice, save_nifti, ventricle
from scipy import ndimage

from mce_monai import transforms as t
from mce_monai.errors import InputError, one_line
from mce_monai.networks import MyocardiumModel
from mce_monai.shape.landmarks import label_from_landmarks

PICTURE, LABEL = bmode(ventricle())
AFFINE = np.array([[SPACING[0], 0, 0, 30], [0, SPACING[1], 0, -12], [0, 0, 1, 0], [0, 0, 0, 1]])
ORIENTATIONS = ["LAS", "RPS", "ARS", "PLS", "SRA", "ILP"]


@pytest.fixture(scope="module")
def model():
    return MyocardiumModel.load(ROOT / "bundles/myocardium_2d/models/bmode.pt")


def reoriented(path, codes):
    nib.save(nib.load(path).as_reoriented(axcodes2ornt(codes)), turned := path.with_name(f"{codes}.nii"))
    return turned


@pytest.mark.parametrize("loader", [[t.LoadLabelMapd("label")], [LoadImaged("label"), EnsureChannelFirstd("label")]])
@pytest.mark.parametrize(
    "resampling",
    [
        [],
        [Resized("label", (340, 240), mode="nearest")],
        [Spacingd("label", (0.5, 0.4), mode="nearest")],
        [Flipd("label", 0)],
    ],
)
def test_an_area_is_the_same_after_monais_spatial_transforms(tmp_path, loader, resampling):
    measure = [t.LabelToLandmarksd("label", "landmarks"), t.MeasureAreasd("landmarks")]
    case = Compose([*loader, *resampling, *measure])({"label": save_nifti(tmp_path / "a.nii", LABEL.T, AFFINE)})
    expected = np.sum(LABEL == 1) * np.prod(SPACING)
    assert case["findings"].tables["frames"]["cavity_area_mm2"][0] == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("loader", [[t.LoadLabelMapd("label")], [LoadImaged("label"), EnsureChannelFirstd("label")]])
def test_resizing_invents_no_millimetres(tmp_path, loader):
    stages = [Resized("label", (340, 240), mode="nearest"), t.LabelToLandmarksd("label"), t.MeasureAreasd("label")]
    case = Compose([*loader, *stages])({"label": save_nifti(tmp_path / "a.nii", LABEL.T, np.eye(4))})
    assert list(case["findings"].tables["frames"]) == ["frame", "cavity_area_px", "wall_area_px"]


def test_landmarks_are_drawn_in_their_place_on_a_resampled_picture(tmp_path):
    case = t.LoadLabelMapd("image")({"image": save_nifti(tmp_path / "a.nii", LABEL.T, AFFINE)})
    stages = [
        t.LabelToLandmarksd("image", "landmarks"),
        Rotate90d("image"),
        Resized("image", (200, 300), mode="nearest"),
    ]
    case = Compose([*stages, t.LandmarksToLabeld("landmarks", "label")])(case)
    assert dice(case["label"].numpy() == 2, case["image"].numpy() == 2) > 0.93


@pytest.mark.parametrize("codes", ORIENTATIONS)
@pytest.mark.parametrize("frames", [1, 3])
def test_a_2d_label_is_placed_by_its_affine(tmp_path, codes, frames):
    labels = np.stack([np.roll(LABEL.T, 4 * frame, 0) for frame in range(frames)], axis=-1)
    image = t.LoadUltrasound()(path := save_nifti(tmp_path / "a.nii", labels, AFFINE))
    placed = t.PlaceLabel()(t.LoadLabelMap()(reoriented(path, codes)), image)
    np.testing.assert_array_equal(placed.numpy().reshape(labels.shape), labels)


@pytest.mark.parametrize("codes", ORIENTATIONS)
def test_a_3d_label_is_placed_by_its_affine(tmp_path, codes):
    label = (np.random.default_rng(0).random((20, 24, 28)) < 0.3).astype(np.uint8)
    image = t.LoadVolume()(path := save_nifti(tmp_path / "a.nii", label, AFFINE))
    placed = t.PropagateLabel()(t.LoadVolumeLabel()(reoriented(path, codes)), image)
    np.testing.assert_array_equal(placed.numpy()[0], label)


def test_a_cropped_label_is_placed_and_one_that_lies_elsewhere_is_refused(tmp_path):
    image = t.LoadUltrasound()(path := save_nifti(tmp_path / "a.nii", LABEL.T[..., None], AFFINE))
    nib.save(nib.load(path).slicer[20:160, 2:], tmp_path / "cropped.nii")
    np.testing.assert_array_equal(t.PlaceLabel()(t.LoadLabelMap()(tmp_path / "cropped.nii"), image)[0], LABEL.T)
    elsewhere = save_nifti(tmp_path / "b.nii", LABEL.T, AFFINE + 300 * np.eye(4, k=3))
    with pytest.raises(InputError, match="does not lie on its image"):
        t.PlaceLabel()(t.LoadLabelMap()(elsewhere), image)


@pytest.mark.parametrize("shape", [(2, 1, 20, 20), (1, 1, 20, 20, 20), (2, 20, 20)])
def test_geodesic_distance_refuses_a_batch_and_a_second_image_channel(shape):
    with pytest.raises(InputError, match=str(shape)[1:-1]):
        t.GeodesicDistance()(torch.ones(shape), torch.ones(shape))


def test_geodesic_distance_takes_each_channel_of_seeds():
    seeds = torch.zeros(2, 20, 20)
    seeds[0, 0, 0] = seeds[1, 19, 0] = 1
    distance = t.GeodesicDistance()(seeds, torch.ones(1, 20, 20))
    assert distance[:, 5, 0].tolist() == [5, 14]


@pytest.mark.parametrize("kind", ["bfloat16", "four classes", "batch"])
def test_the_fit_takes_other_networks_outputs_and_refuses_a_batch(model, kind):
    label = label_from_landmarks(ventricle() * SPACING, (150, 170))
    maps = torch.from_numpy(ndimage.gaussian_filter(np.eye(4, dtype=np.float32)[label].T, (0, 1, 1)))
    fit = t.FitShape(model.shape_prior)
    if kind == "batch":
        with pytest.raises(InputError, match=r"\(2, 4, 170, 150\)"):
            fit(torch.stack([maps, maps]))
    else:
        landmarks = fit(maps[:3].bfloat16() if kind == "bfloat16" else maps)
        assert dice(label_from_landmarks(landmarks.numpy()[0], label.shape) == 1, label == 1) > 0.95


@pytest.mark.parametrize("prob", [0, 1])
@pytest.mark.parametrize("kind", [t.RandScannerd, t.RandContrastd, t.RandNoVentricled, t.RandOtherHeartd])
def test_a_random_look_keeps_all_frames_and_gives_all_frames_and_keys_one_draw(kind, prob):
    clip = MetaTensor(np.stack([PICTURE.T] * 5, axis=-1)[None], AFFINE)
    case = {"image": clip, "twin": clip.clone(), "landmarks": np.stack([ventricle()] * 5)}
    result = kind(["image", "twin"], prob=prob).set_random_state(3)(case)
    assert result["image"].shape == clip.shape and torch.equal(result["image"], clip) == (prob == 0)
    assert torch.equal(result["image"], result["twin"]) and torch.equal(*result["image"].unbind(-1)[:2])


def test_invertd_undoes_the_resampling_of_a_volume():
    ball = (np.linalg.norm(np.indices((30, 26, 22)).T - [12, 13, 10], axis=-1).T < 8).astype(np.float32)
    affine = np.array([[0, -1.5, 0, 4], [1, 0, 0, 2], [0, 0, 2, 0], [0, 0, 0, 1]])
    preprocessing = Compose([t.ResampleVolumed("image", spacing_mm=0.8)])
    case = preprocessing({"image": MetaTensor(ball[None], affine)})
    restored = Invertd("pred", preprocessing, "image")(case | {"pred": case["image"] > 0.5})["pred"]
    assert case["image"].shape != restored.shape == (1, *ball.shape)
    assert dice(restored.numpy()[0] > 0, ball > 0) > 0.97
    np.testing.assert_allclose(restored.affine, affine)


def test_a_random_view_and_a_random_pose_can_be_undone():
    view = t.RandViewd(["image", "landmarks"], size=(200, 200), zoom=(0.8, 1), mirror_prob=1).set_random_state(0)
    undone = view.inverse(view({"image": MetaTensor(PICTURE.T[None], AFFINE), "landmarks": ventricle()[None]}))
    np.testing.assert_allclose(undone["landmarks"][0], ventricle(), atol=1e-6)
    assert np.abs(undone["image"].numpy()[0].T.astype(int) - PICTURE)[LABEL > 0].mean() < 8
    rod = MetaTensor(np.pad(np.ones((1, 20, 8, 8), np.uint8), [(0, 0), (5, 5), (11, 11), (11, 11)]))
    pose = t.RandRotateVolumed(["image", "label"]).set_random_state(0)
    moved = pose({"image": 200 * rod, "label": rod})
    assert (
        dice(moved["label"].numpy() > 0, rod.numpy() > 0)
        < 0.9
        < dice(pose.inverse(moved)["label"].numpy() > 0, rod.numpy() > 0)
    )


def test_a_forest_takes_the_floats_of_a_sliding_window(model):
    channels = torch.from_numpy(np.random.default_rng(0).integers(0, 255, (1, 3, 96, 128), dtype=np.uint8))
    torch.testing.assert_close(SlidingWindowInferer((96, 128))(channels.float(), model.forest), model.forest(channels))


def test_the_model_is_a_module_that_takes_floats_of_either_range(model):
    image = MetaTensor(PICTURE.T[None].astype(np.float32), AFFINE)
    image[0, 0, 0] = 255
    probabilities = model(image[None])
    assert probabilities.shape == (1, 3, *SHAPE[::-1])
    assert dice(probabilities[0].argmax(dim=0).numpy().T == 1, LABEL == 1) > 0.85
    assert torch.equal(model(ScaleIntensity()(image)[None]), probabilities)
    with pytest.raises(InputError, match="grey levels"):
        model(image[None] - 100)


def test_a_mistyped_key_is_refused():
    with pytest.raises(TypeError, match="skiped_key"):
        t.MeasureFunctiond("landmarks", skiped_key="flash")
    with pytest.raises(RuntimeError) as caught:
        Compose([t.MeasureFunctiond("landmarks", skipped_key="flsah")])(
            {"landmarks": ventricle()[None], "flash": [False]}
        )
    assert "'flsah'" in one_line(caught.value)


def test_a_bend_takes_each_frames_landmarks_along():
    points = np.stack([ventricle(0, 0), ventricle(0, 0.5)])
    pictures = [bmode(own, 0)[1] for own in points]
    clip = t.LoadUltrasound()(np.stack(pictures) * np.uint8(100))
    view, moved = t.RandBend(prob=1, spread=0.04).set_random_state(1)(clip, points)
    assert np.abs(moved.numpy() - points).mean() > 1.5
    drawn = t.LandmarksToLabel()(moved, view).numpy()
    assert dice(drawn == 2, view.numpy() > 150) > 0.96


def test_a_frame_and_its_companion_both_join_the_batch():
    points = np.stack([ventricle(0, 0), ventricle(0, 0.5)])
    clip = t.LoadUltrasound()(np.stack([bmode(own, 0)[0] for own in points]))
    first, second = t.BoxTargetsd(["image", "landmarks"], companion=True)({"image": clip, "landmarks": points})
    assert torch.equal(first["image"], second["image"].flip(0))
    assert [bool(item["label"]["pairs_with_next"]) for item in (first, second)] == [True, False]
    np.testing.assert_allclose(second["label"]["landmarks"], points[1], atol=1e-4)
