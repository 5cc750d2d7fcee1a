"""Anyone's network or masks in place of our forest. The stand-ins look up masks, or apply a threshold."""

import json
import logging
import shutil

import numpy as np
import pydicom
import pytest
import torch
from phantoms import (
    CINE,
    SPACING,
    bmode,
    camus_like,
    config,
    dice,
    load_nifti,
    read_csv,
    read_json,
    runs_in,
    save_nifti,
    ventricle,
)
from PIL import Image
from scipy import ndimage
from torch import nn
from torch.nn import functional

import mce_monai
from mce_monai import InputError, Pipeline, Result
from mce_monai.app.review.actions import Draw, SetDisplay, Step, Trace
from mce_monai.app.review.desk import Desk
from mce_monai.app.review.open_case import stamp_of
from mce_monai.app.workflow import run_config
from mce_monai.io.reader import read_clip
from mce_monai.shape.landmarks import KEY_LANDMARKS

CLIP = read_clip(CINE).frames[::2]  # one real beat in 15 frames
SCALE = {"spacing_mm": 1.02, "frame_rate": 15}
SCALE_ARGUMENTS = ["--spacing-mm", 1.02, "--frame-rate", 15]
PICTURE, LABEL = bmode(ventricle())


class Threshold(nn.Module):
    """Segments the phantoms, whose cavity is dark and whose wall is bright. Black is outside their sector."""

    def __init__(self, wall_from=0.53):
        super().__init__()
        self.register_buffer("wall_from", torch.tensor(wall_from))

    def forward(self, pictures):
        smooth = functional.avg_pool2d(pictures, 3, stride=1, padding=1)
        is_near_black = functional.max_pool2d((smooth < 0.005).float(), 9, stride=1, padding=4)
        return 60 * torch.cat([0 * smooth, 0.23 - smooth - is_near_black, smooth - self.wall_from], dim=1)


class Lookup(nn.Module):
    """Gives the logits of some (T, H, W) masks in turn, and keeps the pictures that it was shown."""

    def __init__(self, masks, size=None):
        super().__init__()
        logits = 12.0 * functional.one_hot(torch.tensor(masks.swapaxes(1, 2)).long(), 3).movedim(-1, 1) - 6
        self.logits, self.seen = logits if size is None else functional.interpolate(logits, size, mode="area"), []

    def forward(self, pictures):
        assert not self.training
        self.seen += list(pictures)
        return self.logits[len(self.seen) - len(pictures) : len(self.seen)]


def segment(source=CLIP, **options):
    return mce_monai.segment(source, **SCALE, **options)


def shrunk(masks, share):
    """About the cavity's centre."""
    centre = np.array([0, *ndimage.center_of_mass((masks == 1).any(axis=0))])
    steps = np.array([1, 1 / share, 1 / share])
    return ndimage.affine_transform(masks, steps, centre - steps * centre, order=0)


def contracting_less(masks):
    """In step, but with half of the swing: each frame is the one whose area is half as far from the largest."""
    areas = np.sum(masks == 1, axis=(1, 2))
    return masks[np.abs(areas - (areas[:, None] + areas.max()) / 2).argmin(axis=1)]


def save_clip(path, frames):
    return save_nifti(path, frames.T, np.diag([1.02, 1.02, 1, 1]))


def save_program(path, network, dynamic=None):
    program = torch.export.export(network, (torch.zeros(2, 1, 96, 80),), dynamic_shapes=dynamic)
    torch.export.save(program, path)
    return path


def save_bundle(folder, size=("*", "*")):
    for part in ("configs", "models", "scripts"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    (folder / "scripts" / "own_network.py").write_text(f"from {__name__} import Threshold\n")
    items = {"network_def": {"_target_": "scripts.own_network.Threshold", "wall_from": 9.0}}  # until its weights load
    (folder / "configs" / "inference.json").write_text(json.dumps(items))
    metadata = {"network_data_format": {"inputs": {"image": {"spatial_shape": size}}}}
    (folder / "configs" / "metadata.json").write_text(json.dumps(metadata))
    torch.save({"model": Threshold().state_dict()}, folder / "models" / "model.pt")
    return folder


def assert_finds_the_phantom(mask, label=LABEL):
    assert dice(mask == 1, label == 1) > 0.93 and dice(mask == 2, label == 2) > 0.85


@pytest.fixture(scope="module")
def ours():
    return segment()


@pytest.fixture(scope="module")
def masks(ours):
    """They fit the picture, but are not ours: a result that ignored them would have more volume."""
    return shrunk(ours.mask, 0.96)


@pytest.fixture(scope="module")
def theirs(masks):
    return segment(masks=masks)


@pytest.fixture
def stored(tmp_path, cli, masks):
    """The folder of a result that the command made from masks."""
    clip, own = save_clip(tmp_path / "a.nii", CLIP), save_clip(tmp_path / "masks" / "a.nii", masks)
    assert cli("segment", clip, "--masks", own, "-o", tmp_path / "out", *SCALE_ARGUMENTS) == 0
    return tmp_path / "out" / "a"


def test_masks_get_all_that_our_own_maps_get(ours, theirs, masks):
    assert theirs.status == "ok" and dice(theirs.mask == 1, masks == 1) > 0.97
    assert 0.8 < theirs.measures["edv_ml"] / ours.measures["edv_ml"] < 0.92
    assert theirs.measures["ef_percent"] == pytest.approx(ours.measures["ef_percent"], abs=3)
    assert theirs.measures.keys() == {*ours.measures, "second_opinion_dice"}
    assert theirs.tables.keys() == ours.tables.keys()


@pytest.mark.parametrize("size", [None, (96, 112)])
def test_a_module_sees_the_pictures_own_grid_and_answers_at_any_size(theirs, masks, size):
    network = Lookup(masks, size)
    result, seen = segment(network=network), torch.stack(network.seen).numpy()
    assert seen.shape == (15, 1, 320, 240) and network.training
    np.testing.assert_allclose(seen[:, 0, 150:200, 60:160], CLIP[:, 60:160, 150:200].swapaxes(1, 2) / 255, atol=1e-6)
    assert CLIP[0, :40, :40].any() and not seen[:, 0, :40, :40].any()  # the screen's text
    assert result.status == "ok" and (result.model["kind"], result.model["file"]) == ("network", "Lookup")
    assert np.abs((result.landmarks - theirs.landmarks).mean(axis=(0, 1))).max() < 0.3
    assert result.measures["edv_ml"] == pytest.approx(theirs.measures["edv_ml"], rel=0.05)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda logits: logits.softmax(dim=1),
        lambda logits: [logits, logits[..., ::2, ::2]],
        lambda logits: {"out": logits},
        lambda logits: torch.cat([logits, logits[:, :1] - 1], dim=1),
    ],
    ids=["probabilities", "deep supervision", "dictionary", "a fourth class"],
)
def test_usual_kinds_of_output_are_understood(wrap):
    result = mce_monai.segment(PICTURE, spacing_mm=SPACING, network=lambda pictures: wrap(Threshold()(pictures)))
    assert_finds_the_phantom(result.mask)


def test_a_network_that_needs_even_sides_gets_them():
    def halving(pictures):
        return Threshold()(pictures + 0 * functional.interpolate(pictures[..., ::8, ::8], scale_factor=8))

    assert_finds_the_phantom(mce_monai.segment(PICTURE, spacing_mm=SPACING, network=halving).mask)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # torch's older exporter, which takes a tenth of the time
@pytest.mark.parametrize("is_fixed", [True, False], ids=["fixed size", "any size"])
@pytest.mark.parametrize("name", ["net.onnx", "net.pt2", "bundle"])
def test_a_file_or_bundle_segments_a_clip_whose_pixels_are_not_square(tmp_path, name, is_fixed):
    path, axes = tmp_path / name, {0: "batch", 2: "x", 3: "y"}
    if name == "net.onnx":
        example, dynamic = (torch.zeros(2, 1, 96, 80),), None if is_fixed else {"pictures": axes}
        torch.onnx.export(Threshold(), example, path, input_names=["pictures"], dynamic_axes=dynamic, dynamo=False)
    elif name == "net.pt2":
        save_program(path, Threshold(), None if is_fixed else [dict.fromkeys(axes, torch.export.Dim.AUTO)])
    else:
        save_bundle(path, (96, 80) if is_fixed else ("*", "*"))
    frames, labels = zip(*(bmode(ventricle(0, 0.05 * frame), frame) for frame in range(9)), strict=True)
    result = mce_monai.segment(np.stack(frames), spacing_mm=SPACING, network=path)
    assert result.model["file"] == name
    for mask, label in zip(result.mask, labels, strict=True):
        assert_finds_the_phantom(mask, label)


@pytest.mark.parametrize(("axis", "declared"), [(2, {"mirrored": True}), (1, {})], ids=["mirrored", "apex down"])
def test_a_flipped_display_changes_nothing(theirs, masks, axis, declared):
    network = Lookup(masks)  # a network is shown the usual display, while masks lie on the file's pixels
    for model in ({"masks": np.flip(masks, axis)}, {"network": network}):
        result = segment(np.flip(CLIP, axis), **model, **declared)
        assert result.status == "ok" and dice(np.flip(result.mask, axis) == 2, theirs.mask == 2) > 0.98
        for name in ("ef_percent", "ef_low_percent", "quality"):
            assert result.measures[name] == pytest.approx(theirs.measures[name], rel=0.02)
    np.testing.assert_allclose(network.seen[0][0, 150:200, 60:160], CLIP[0, 60:160, 150:200].T / 255, atol=1e-6)


@pytest.mark.parametrize("value", [1, 255])
@pytest.mark.parametrize("region", [1, 2], ids=["cavity", "wall"])
def test_a_lone_region_is_known_by_its_shape(masks, region, value):
    result = segment(CLIP[0], masks=(masks[0] == region) * np.uint8(value))
    assert result.status == "ok" and dice(result.mask == 1, masks[0] == 1) > 0.96
    assert any("our own network gives the wall" in note for note in result.notes) == (region == 1)


@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        (lambda masks: shrunk(masks, 0.75), "second_opinion_differs"),
        (lambda masks: shrunk(masks, 0.75) == 1, "second_opinion_differs"),
        (lambda masks: np.roll(masks, 12, axis=2), "second_opinion_differs"),
        (lambda masks: masks > 0, "second_opinion_differs"),
        (lambda masks: np.roll(masks, 3, axis=0), "second_opinion_out_of_step"),
        (lambda masks: masks[[3] * 15], "second_opinion_out_of_step"),
        (contracting_less, "second_opinion_out_of_step"),
    ],
    ids=["shrunk", "shrunk cavity", "moved", "filled", "late", "frozen", "weak"],
)
def test_masks_that_do_not_fit_the_picture_ask_for_review(masks, spoil, code):
    result = segment(masks=spoil(masks))
    assert result.status == "review" and code in result.reason_codes


@pytest.mark.parametrize("shift_px", [4, 6, 8])
def test_the_second_opinion_widens_the_interval_but_moves_no_measure(theirs, masks, shift_px):
    moved = segment(masks=np.roll(masks, shift_px, axis=2)).measures
    assert moved["ef_percent"] == pytest.approx(theirs.measures["ef_percent"], abs=1)
    assert moved["ef_low_percent"] < theirs.measures["ef_low_percent"] - 1


def test_a_folder_of_masks_is_matched_by_name_and_a_missing_one_costs_only_its_input(tmp_path, cli, masks):
    frames = {"a": 0, "b": 4, "one/c": 6, "two/c": 9, "lost": 2}
    for name, frame in frames.items():
        save_clip(tmp_path / "in" / f"{name}.nii", CLIP[frame])
    for name, frame in {"a.nii.gz": 0, "one/c_pred.nii": 6, "two/c/c_seg.nii": 9}.items():
        save_clip(tmp_path / "masks" / name, masks[frame])
    Image.fromarray(masks[4]).save(tmp_path / "masks" / "b_mask.png")
    assert cli("segment", tmp_path / "in", "--masks", tmp_path / "masks", "-o", tmp_path / "out", "--no-report") == 1
    rows = read_csv(tmp_path / "out" / "summary.csv")
    assert len(rows) == 5
    for row in rows:
        result = Result.load(tmp_path / "out" / row["name"])
        if row["name"] == "lost":
            assert result.reasons == ["the folder of masks has no lost.*, lost_seg.* or the like for it"]
        else:
            overlaps = [dice(result.mask > 0, masks[frame] > 0) for frame in frames.values()]
            assert list(frames)[np.argmax(overlaps)] == result.source.removesuffix(".nii")


def test_masks_among_the_inputs_are_no_inputs(tmp_path, cli, masks):
    save_clip(tmp_path / "in" / "a.nii", CLIP[0])
    save_clip(tmp_path / "in" / "a_seg.nii", masks[0])
    assert cli("segment", tmp_path / "in", "--masks", tmp_path / "in", "-o", tmp_path / "out", "--no-report") == 0
    assert [row["other_model"] for row in read_csv(tmp_path / "out" / "summary.csv")] == ["masks a_seg.nii"]


def test_two_inputs_never_share_their_masks(tmp_path, cli, masks, capsys):
    clips = [save_clip(tmp_path / patient / "a.nii", CLIP[0]) for patient in ("one", "two")]
    own = save_clip(tmp_path / "masks" / "a.nii", masks[0])
    (tmp_path / "clips.csv").write_text("subject,view,file\none,A4C,one/a.nii\ntwo,A2C,two/a.nii\n")
    for inputs in (["segment", *clips], ["study", tmp_path / "clips.csv"]):
        for given, cause in ((own, "belongs to one input, not to 2"), (own.parent, "would both get")):
            assert cli(*inputs, "--masks", given, "-o", tmp_path / "out") != 0
            assert cause in capsys.readouterr().err and not list((tmp_path / "out").rglob("contours.json"))


def test_a_pair_and_a_study_give_the_same_biplane_ef(tmp_path, cli, masks, theirs):
    for view, own in (("a2c", shrunk(masks, 0.97)), ("a4c", masks)):
        save_clip(tmp_path / f"{view}.nii", CLIP if view == "a4c" else np.minimum(CLIP, 250))
        save_clip(tmp_path / "masks" / f"{view}.nii", own)
    pair = segment([tmp_path / "a2c.nii", tmp_path / "a4c.nii"], biplane=True, masks=tmp_path / "masks")
    assert (pair.partner.model["file"], pair.model["file"]) == ("a2c.nii", "a4c.nii")
    assert 0.88 < pair.measures["biplane_edv_ml"] / theirs.measures["edv_ml"] < 0.99
    table = tmp_path / "clips.csv"
    table.write_text("subject,view,file,masks\ns,A2C,a2c.nii,masks/a2c.nii\ns,A4C,a4c.nii,\n")
    assert cli("study", table, "--masks", tmp_path / "masks", "-o", tmp_path / "out", *SCALE_ARGUMENTS) == 0
    (row,) = read_csv(tmp_path / "out" / "study.csv")
    assert float(row["biplane_edv_ml"]) == pytest.approx(pair.measures["biplane_edv_ml"], rel=0.01)


def test_perfusion_is_measured_in_another_models_wall(flash_clip):
    true_masks = flash_clip.with_name(f"{flash_clip.stem}_gt.nii.gz")
    result, own = (
        mce_monai.perfusion(flash_clip, view="A4C", dynamic_range_db=50, masks=given) for given in (true_masks, None)
    )
    truth = load_nifti(true_masks).T == 2
    assert result.status == "ok" and dice(result.mask == 2, truth) > dice(own.mask == 2, truth)
    rates, our_rates = (np.array(one.tables["perfusion"]["beta_per_s"], float) for one in (result, own))
    assert np.nanmedian(np.abs(rates / our_rates - 1)) < 0.1
    assert any("our own contrast weights were trained on" in note and "simulated" in note for note in result.notes)


def test_the_bundle_gives_the_commands_numbers(tmp_path, stored):
    network, picture = save_program(tmp_path / "net.pt2", Threshold()), save_nifti(tmp_path / "b.nii", PICTURE.T)
    inference, output_dir = config("myocardium_2d", "inference"), tmp_path / "by_bundle"
    run_config(inference, input=tmp_path / "a.nii", masks=str(tmp_path / "masks"), output_dir=output_dir, **SCALE)
    run_config(inference, input=picture, network=str(network), output_dir=output_dir)
    for name, expected in (("a", Result.load(stored)), ("b", mce_monai.segment(picture, network=network))):
        result = Result.load(output_dir / name)
        assert (result.model, result.reason_codes) == (expected.model, expected.reason_codes)
        for measure in ("mean_cavity_area_px", "mean_wall_area_px", "quality", "second_opinion_dice"):
            assert result.measures[measure] == pytest.approx(expected.measures[measure], rel=1e-3)
        assert (output_dir / name / "model_maps.npz").is_file()


def test_an_evaluation_scores_and_logs_the_other_model(tmp_path):
    data = camus_like(tmp_path / "data" / "valid", patients=2)
    for label in data.rglob("*_gt.nii.gz"):
        save_nifti(tmp_path / "masks" / label.name.replace("_gt", ""), np.roll(load_nifti(label), 4, axis=0))
    models = {"network": save_program(tmp_path / "net.pt2", Threshold()), "masks": tmp_path / "masks"}
    scores, evaluate = {}, config("myocardium_2d", "evaluate")
    for kind, path in models.items():
        run_config(evaluate, dataset_dir=data.parent, output_dir=tmp_path / "out", figures=False, **{kind: str(path)})
        scores[kind] = read_json(tmp_path / "out" / "metrics.json")["cavity_dice"]["mean"]
    assert scores["network"] > 0.93 > scores["masks"] > 0.8
    assert [run.data.tags["model"] for run in runs_in(tmp_path / "out")] == ["net.pt2", "masks"]


def test_a_rerun_follows_the_masks_and_the_network(tmp_path, cli, capsys):
    picture, own = save_nifti(tmp_path / "a.nii", PICTURE.T), tmp_path / "masks" / "a.nii"

    def is_repeated(*model):
        assert cli("segment", picture, *model, "-o", tmp_path / "out", "--no-report") == 0
        return "finished before" not in capsys.readouterr().err

    for label in (LABEL, np.roll(LABEL, 1, axis=1)):
        save_nifti(own, label.T)
        assert is_repeated("--masks", own.parent)
        save_nifti(own.with_name("another.nii"), label.T)
        assert not is_repeated("--masks", own.parent)
    for wall_from in (0.5, 0.55):
        network = save_program(tmp_path / "net.pt2", Threshold(wall_from))
        assert is_repeated("--network", network) and not is_repeated("--network", network)
    for size in ((96, 80), (128, 128)):
        bundle = save_bundle(tmp_path / "bundle", size)
        assert is_repeated("--network", bundle) and not is_repeated("--network", bundle)
    assert is_repeated() and not (tmp_path / "out" / "a" / "model_maps.npz").exists()


def test_a_module_without_weights_is_never_taken_for_the_last_one(tmp_path):
    picture = save_nifti(tmp_path / "a.nii", PICTURE.T)
    for label in (LABEL, np.roll(LABEL, 6, axis=1)):
        keys = {"input": picture, "network": Lookup(label[None]), "output_dir": tmp_path / "out", "report": False}
        run_config(config("myocardium_2d", "inference"), **keys)
        assert_finds_the_phantom(Result.load(tmp_path / "out" / "a").mask, label)


def test_every_file_credits_the_model_and_no_person(tmp_path, cli, masks):
    source, out = shutil.copy(CINE, tmp_path / "a.dcm"), tmp_path / "out"
    own = save_nifti(tmp_path / "theirs.nii", np.repeat(masks, 2, axis=0).T, np.eye(4))
    assert cli("segment", source, "--masks", own, "-o", out, "--dicom-seg") == 0
    record, (row,) = read_json(out / "a" / "result.json"), read_csv(out / "summary.csv")
    assert (record["model"]["kind"], record["model"]["file"], record["edits"]) == ("masks", "theirs.nii", [])
    assert record["measures"]["quality"] < 1 and not (out / "a" / "edits.json").exists()
    assert (row["other_model"], row["edits"], row["reader"]) == ("masks theirs.nii", "", "")
    report = (out / "a" / "report.html").read_text(encoding="utf-8")
    assert "Segmented by another model: masks theirs.nii" in report and "by a person" not in report
    for item in pydicom.dcmread(out / "a" / "a_seg.dcm").SegmentSequence:
        assert item.SegmentAlgorithmType == "AUTOMATIC" and item.SegmentAlgorithmName.startswith("another model")
        assert "masks theirs.nii" in item.SegmentationAlgorithmIdentificationSequence[0].AlgorithmParameters
    desk = Desk(out, "reader")
    desk.judge("a", "signed", 0, stamp_of(Result.load(out / "a")), "")
    desk.flush()
    assert cli("export", out, "-o", tmp_path / "set") == 0
    labels = {(row["label"], row["other_model"]) for row in read_csv(tmp_path / "set" / "frames.csv")}
    assert labels == {("model-labelled and accepted", "masks theirs.nii")}


def after(desk, action):
    desk.edit("a", action, desk.case("a").reading().revision)
    desk.flush()
    return Result.load(desk.store.folder / "a")


def test_a_reader_corrects_and_resets_a_result_without_its_model(tmp_path, stored):
    shutil.rmtree(tmp_path / "masks")
    desk, before = Desk(stored.parent, "reader"), Result.load(stored)
    assert desk.case("a").load() is None
    es = before.tables["beats"]["es_frame"][0]
    centre = before.landmarks[es].mean(axis=0)
    traced = after(
        desk, Trace(kind="trace", frame=es, points=(centre + 0.9 * (before.landmarks[es] - centre)).tolist())
    )
    assert traced.measures["ef_percent"] > before.measures["ef_percent"] + 2 and traced.model == before.model
    assert traced.automatic["measures"] == before.measures

    corners = before.landmarks[0, KEY_LANDMARKS[:3]].tolist()
    assert "kind" not in after(desk, Draw(kind="draw", frame=0, points=corners)).model  # our forest has taken over
    assert "other_model" not in read_csv(stored.parent / "summary.csv")[0]

    reset = after(Desk(stored.parent, "reader"), Step(kind="reset"))
    assert (reset.measures, reset.model, reset.edits) == (before.measures, before.model, [])


def test_a_display_that_a_reader_flips_gives_the_commands_result(stored, masks):
    flipped = after(Desk(stored.parent, "reader"), SetDisplay(kind="display", mirrored=True, apex_down=False))
    expected = segment(masks=masks, mirrored=True)
    assert np.abs(flipped.landmarks - expected.landmarks).mean() < 0.15


def fails(pictures):
    raise RuntimeError("expected 3 channels\nand more lines")


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ({"masks": LABEL.T}, "expected numbers of the shape (1, 120, 170), not uint8 of (170, 120)"),
        ({"masks": np.stack([LABEL] * 2)}, "not uint8 of (2, 120, 170)"),
        ({"masks": 0 * LABEL}, "it labels nothing"),
        ({"masks": np.where(LABEL == 2, np.nan, LABEL)}, "no whole numbers"),
        ({"masks": np.minimum(1.1 * ndimage.gaussian_filter(1.0 * (LABEL == 1), 2), 1)}, "not probabilities"),
        ({"network": lambda pictures: pictures.repeat(1, 2, 1, 1)}, "must give (B, 3, X, Y) logits"),
        ({"network": lambda pictures: Threshold()(pictures).argmax(dim=1)}, "not (1, 170, 120)"),
        ({"network": lambda pictures: Threshold()(pictures) * np.nan}, "not finite"),
        ({"network": lambda pictures: Threshold()(0 * pictures)}, "the other model has found no ventricle"),
        ({"network": fails}, "cannot take (B, 1, X, Y) pictures: RuntimeError: expected 3 channels"),
    ],
)
def test_unusable_output_fails_its_input_in_one_line(model, cause):
    result = mce_monai.segment(PICTURE, spacing_mm=SPACING, **model)
    assert result.status == "failed" and result.model["kind"] == next(iter(model))
    (reason,) = result.reasons
    assert cause in reason and "\n" not in reason


def test_an_unusable_file_of_masks_fails_its_input_in_one_line(tmp_path, masks):
    (tmp_path / "broken.nii.gz").write_bytes(b"no picture")
    save_clip(tmp_path / "short.nii", masks[:-1])
    save_nifti(tmp_path / "small.nii", masks[:, ::2, ::2].T, np.eye(4))
    save_clip(tmp_path / "ends.nii", masks * np.isin(np.arange(15), [0, 6])[:, None, None].astype(np.uint8))
    causes = {
        "broken.nii.gz": "masks broken.nii.gz: ",
        "short.nii": "of shape (320, 240, 14), does not lie on its image, of shape (320, 240, 15)",
        "small.nii": "of shape (160, 120, 15), does not lie on its image",
        "ends.nii": "only 2 of 15 frames are labelled",
    }
    for name, cause in causes.items():
        result = segment(masks=tmp_path / name)
        assert result.reason_codes == ["bad_input"] and cause in result.reasons[0] and "\n" not in result.reasons[0]


@pytest.mark.parametrize(
    ("option", "name", "cause"),
    [
        ("--network", "missing.onnx", "no such network"),
        ("--network", "broken.onnx", "the network cannot be read"),
        ("--network", "broken.pt2", "the network cannot be read"),
        ("--network", "broken.pt", "a network is an .onnx file"),
        ("--network", "", "a bundle needs configs/inference.json"),
        ("--masks", "missing", "no such file or folder of masks"),
    ],
)
def test_an_unreadable_model_stops_the_command_in_one_line(tmp_path, cli, capfd, monkeypatch, option, name, cause):
    monkeypatch.setattr(logging.getLogger("torch.export"), "handlers", [logging.StreamHandler()])  # on today's stderr
    if name.startswith("broken"):
        (tmp_path / name).write_bytes(b"no network")
    assert cli("segment", CINE, option, tmp_path / name, "-o", tmp_path / "out") != 0
    (line,) = capfd.readouterr().err.splitlines()
    assert cause in line and not (tmp_path / "out").exists()


def test_a_network_and_masks_exclude_each_other():
    with pytest.raises(InputError, match="not as both"):
        Pipeline("segment", network=Threshold(), masks=LABEL)
