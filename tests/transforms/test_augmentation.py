"""Our random transforms among MONAI's own: a changed item must fit into one batch with an unchanged one."""

import numpy as np
import pytest
import torch
from monai.data import MetaTensor, list_data_collate
from monai.transforms import CastToTyped, Compose, Lambdad, Resized, ScaleIntensityd
from phantoms import SPACING, bmode, dice, ventricle

from mce_monai import transforms as t
from mce_monai.errors import InputError
from mce_monai.shape.landmarks import label_from_landmarks

PICTURE, LABEL = bmode(ventricle())
AFFINE = np.diag([*SPACING, 1, 1])
EARLIER = {
    "8 bits": ([], 255),
    "16 bits": ([CastToTyped("image", torch.int16)], 255),
    "doubles": ([CastToTyped("image", torch.float64)], 255),
    "scaled": ([ScaleIntensityd("image")], 1),
    "overshooting": ([ScaleIntensityd("image", minv=-0.02, maxv=1.05)], 1),
    "resized": ([Resized(["image", "label"], (96, 80), mode=["bilinear", "nearest"])], 255),
}
RANDOM = {
    "scanner": lambda: t.RandScannerd("image", prob=0.5),
    "other heart": lambda: t.RandOtherHeartd("image", prob=0.5),
    "no ventricle": lambda: t.RandNoVentricled("image", prob=0.5),
    "contrast": lambda: t.RandContrastd("image", prob=0.5),
    "bend": lambda: t.RandBendd(["image", "landmarks", "label"], prob=0.5),
    "view": lambda: t.RandViewd(["image", "landmarks", "label"], size=(64, 64)),
}


def plane_case():
    return {
        "image": MetaTensor(PICTURE.T[None], AFFINE, meta={"tint": "none"}),
        "label": MetaTensor(LABEL.T[None], AFFINE),
        "landmarks": MetaTensor(ventricle()[None].astype(np.float32), AFFINE),
    }


def draws(transform, case, count=6):
    return [transform.set_random_state(seed)(case) for seed in range(count)]


def assert_one_batch(items, before, white):
    """Seeds 0 to 5 give changed and unchanged items at a `prob` of 0.5."""
    assert len({item["image"].numpy().tobytes() for item in items}) > 2
    assert {item["image"].dtype for item in items} == {before["image"].dtype}
    assert all(0.1 * white < item["image"].max() < 1.06 * white for item in items)
    for key in before:
        assert len({item[key].dtype for item in items}) == 1
    for ordered in (items, items[::-1]):
        assert len(list_data_collate(ordered)["image"]) == len(items)


@pytest.mark.parametrize("earlier", EARLIER)
@pytest.mark.parametrize("kind", RANDOM)
def test_a_picture_keeps_its_type_and_range_and_batches_collate(kind, earlier):
    stages, white = EARLIER[earlier]
    before = Compose(stages)(plane_case())
    assert_one_batch(draws(RANDOM[kind](), before), before, white)


@pytest.mark.parametrize("kind", RANDOM)
def test_the_range_changes_no_draw(kind):
    in_shares = Lambdad("image", lambda image: image / 255)(plane_case())
    for shares, levels in zip(draws(RANDOM[kind](), in_shares), draws(RANDOM[kind](), plane_case()), strict=True):
        np.testing.assert_allclose(255 * shares["image"].numpy(), levels["image"].numpy(), atol=1)


@pytest.mark.parametrize("earlier", ["8 bits", "16 bits", "doubles", "scaled"])
def test_a_volume_keeps_its_type_and_range_and_batches_collate(earlier):
    rod = np.pad(np.ones((1, 12, 6, 6), np.uint8), [(0, 0), (4, 4), (7, 7), (7, 7)])
    grey = (150 * rod + np.random.default_rng(0).integers(0, 50, rod.shape)).astype(np.uint8)
    stages, white = EARLIER[earlier]
    before = Compose(stages)({"image": MetaTensor(grey), "label": MetaTensor(rod)})
    assert_one_batch(draws(t.RandRotateVolumed(["image", "label"], prob=0.5, gamma=0.2), before), before, white)


def test_a_companion_joins_in_the_type_and_range_of_the_picture():
    case = ScaleIntensityd("image")(plane_case())
    case |= {"companion": plane_case()["image"], "companion_landmarks": case["landmarks"]}
    clip = t.RandCompaniond(["image", "landmarks"], prob=1)(case)["image"]
    assert clip.dtype == torch.float32
    np.testing.assert_allclose(clip[..., 0], case["image"], atol=0.003)
    np.testing.assert_allclose(clip[..., 1], case["companion"] / 255, atol=0.003)


@pytest.mark.parametrize("earlier", ["8 bits", "resized"])
@pytest.mark.parametrize(
    "transform",
    [
        t.RandBendd(["image", "landmarks", "label"], prob=0.5, spread=0.05),
        t.RandViewd(["image", "landmarks", "label"], size=(150, 150), mirror_prob=0.5),
    ],
    ids=["bend", "view"],
)
def test_a_label_map_keeps_its_values_and_moves_with_the_picture_and_the_landmarks(transform, earlier):
    before = Compose(EARLIER[earlier][0])(plane_case())
    before["label"] = 7 * before["label"]
    for item in draws(transform, before):
        label, picture = item["label"].numpy()[0].T, item["image"].numpy()[0].T
        assert (set(np.unique(label)), item["label"].dtype) == ({0, 7, 14}, before["label"].dtype)
        assert dice(label == 14, label_from_landmarks(item["landmarks"].numpy()[0], label.shape) == 2) > 0.85
        assert np.median(picture[label == 7]) < 40 and np.median(picture[label == 14]) > 150


def test_each_frame_of_a_clips_label_map_is_bent_as_that_frame_is():
    label = np.stack([LABEL.T] * 3, axis=-1)[None]
    clip, bent = t.RandBend(prob=1, spread=0.05).set_random_state(0)((label > 0) * np.uint8(200), label)
    assert dice(clip.numpy() > 100, bent.numpy() > 0) > 0.99 > dice(bent.numpy()[..., 0] > 0, bent.numpy()[..., 1] > 0)


@pytest.mark.parametrize("prob", [0, 1])
def test_a_label_map_on_another_grid_is_refused(prob):
    with pytest.raises(InputError, match="on the grid of the picture"):
        t.RandBendd(["image", "label"], prob=prob)(Resized("image", (96, 80))(plane_case()))
