"""The Python calls."""

import nibabel as nib
import numpy as np
import pydicom
import pytest
import torch
from phantoms import CINE, ROOT, contents, dice, load_nifti, read_csv, read_json, save_nifti

import mce_monai
from mce_monai import InputError, Pipeline, Result
from mce_monai.io.reader import read_clip

FRAMES = read_clip(CINE).frames


@pytest.fixture(scope="module")
def by_command(tmp_path_factory, cli):
    folder = tmp_path_factory.mktemp("command")
    assert cli("segment", CINE, "-o", folder, "--spacing-mm", 1.02, "--frame-rate", 30) == 0
    return folder / CINE.stem


def test_an_array_gives_the_commands_numbers_and_nothing_is_written(by_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pixels = pydicom.pixels.pixel_array(CINE, decoding_plugin="pillow")  # JPEG decoders round differently
    before = pixels.copy()
    result = mce_monai.segment(pixels, spacing_mm=1.02, frame_rate=30)
    stored = Result.load(by_command)
    assert (result.status, result.measures, result.tables) == ("ok", stored.measures, stored.tables)
    assert 40 < result.measures["ef_percent"] < 80
    np.testing.assert_allclose(result.landmarks, stored.landmarks, atol=0.0051)
    np.testing.assert_array_equal(result.mask, stored.mask)
    assert result.mask.shape == pixels.shape[:3] and (pixels == before).all() and not list(tmp_path.iterdir())


def test_a_saved_result_is_the_commands_folder_and_the_command_need_not_repeat_it(by_command, tmp_path, cli, capsys):
    folder = mce_monai.segment(str(CINE), spacing_mm=[1.02], frame_rate=30.0).save(tmp_path)
    assert contents(folder) == contents(by_command)
    cli("segment", CINE, "-o", tmp_path, "--spacing-mm", 1.02, "--frame-rate", 30)
    assert "1 finished before" in capsys.readouterr().err


@pytest.mark.parametrize(
    "source", [FRAMES[0], FRAMES[:1], FRAMES[0] / 255, torch.from_numpy(FRAMES[:2]), np.dstack([FRAMES[0]] * 3)]
)
def test_the_mask_has_the_arrays_own_axes(source):
    result = mce_monai.segment(source)
    assert result.mask.shape == (source.shape[:2] if source.shape[-1] == 3 else source.shape)
    assert result.mask.reshape(-1, 240, 320)[0, 100, 178] == 1
    assert result.spacing_mm is None and "edv_ml" not in result.measures


def test_two_arrays_are_saved_apart_and_a_pair_is_saved_together(tmp_path):
    pipeline = Pipeline("segment", report=False)
    folders = [pipeline(frame).save(tmp_path) for frame in (FRAMES[0], FRAMES[9], FRAMES[0])]
    assert [folder.name for folder in folders] == ["array", "array-2", "array"]
    pair = mce_monai.segment([FRAMES, FRAMES[:, :, 1:]], biplane=True, frame_rate=30, report=False)
    assert pair.measures["biplane_ef_percent"] == pytest.approx(pair.partner.measures["ef_percent"], abs=2)
    assert read_json(pair.save(tmp_path, name="a4c") / "result.json")["measures"]["paired_with"] == "array-3"
    assert len(read_csv(tmp_path / "summary.csv")) == 4


def test_an_unusable_source_gives_a_failed_result_that_shows_its_text_as_text(tmp_path):
    result = mce_monai.segment(tmp_path / "<b>.dcm")
    assert (result.status, result.reasons, result.mask, result.measures) == ("failed", ["no such file"], None, {})
    assert "&lt;b&gt;" in result._repr_html_() and "no such file" in repr(result)
    assert Result.load(result.save(tmp_path)).reasons == ["no such file"]


def test_a_result_shows_its_picture_and_its_measures_in_a_notebook(by_command):
    for result in (mce_monai.segment(FRAMES, frame_rate=30), Result.load(by_command)):
        assert "data:image/jpeg" in result._repr_html_() and "EF (%)" in result._repr_html_()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"modle": "x.pt"}, "did you mean 'model'"),
        ({"dynamic_range_db": 50}, "unknown key"),
        ({"spacing_mm": -1}, "positive"),
        ({"mirrored": "no"}, "true or false"),
        ({"tint": "$1/0"}, "name of a Matplotlib map"),
        ({"output_dir": "x"}, "Result.save"),
        ({"model": "missing.pt"}, "no such model file"),
        ({"biplane": True}, "two clips"),
        ({"tint": "sepai"}, "unknown tint"),
        ({"view": "banana"}, "one of A2C, A3C, A4C"),
        ({"segmentation": FRAMES[0].tolist()}, r"a path or an array, not \[[][., ]+$"),
    ],
)
def test_a_wrong_option_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        mce_monai.segment(FRAMES[0], **options)


def test_perfusion_gives_the_commands_table(flash_clip, tmp_path, cli):
    cli("perfusion", flash_clip, "-o", tmp_path, "--view", "A4C", "--dynamic-range-db", 50, "--no-report")
    result = mce_monai.perfusion(flash_clip, view="A4C", dynamic_range_db=50)
    assert result.tables["perfusion"] == Result.load(tmp_path / flash_clip.stem).tables["perfusion"]
    assert "ok" in result.tables["perfusion"]["status"]
    with pytest.raises(InputError, match="grey curve"):
        mce_monai.perfusion(flash_clip, view="A4C")
    with pytest.raises(InputError, match=r"missing\.csv: No such file"):
        mce_monai.perfusion(flash_clip, view="A4C", grey_table=tmp_path / "missing.csv")


def test_a_volume_as_an_array_gives_the_commands_mask_and_needs_its_spacing(heart, tmp_path, cli):
    cli("segment3d", path := heart / "simulated2000_ED.nii.gz", "-o", tmp_path, "--no-report", "--no-surface")
    stored, result = Result.load(tmp_path / "simulated2000_ED"), mce_monai.segment3d(load_nifti(path), spacing_mm=1.25)
    np.testing.assert_array_equal(result.mask, stored.mask)
    assert (result.measures, result.spacing_mm) == (stored.measures, [1.25] * 3)
    np.testing.assert_array_equal(load_nifti(result.save(tmp_path) / "array_seg.nii.gz"), stored.mask)
    assert "spacing_mm" in mce_monai.segment3d(load_nifti(path)).reasons[0]


@pytest.mark.parametrize(("depth", "count"), [(None, 1), (None, 2), (3, 2)])
def test_the_chosen_weights_give_what_they_give_alone_at_any_tree_depth(flash_clip, depth, count):
    frames, models = read_clip(flash_clip).frames[:count], ROOT / "bundles" / "myocardium_2d" / "models"
    automatic = mce_monai.segment(frames, tree_depth=depth)
    assert automatic.measures["modality"] == "contrast"
    np.testing.assert_array_equal(
        automatic.landmarks, mce_monai.segment(frames, tree_depth=depth, model=models / "contrast.pt").landmarks
    )


def test_a_corrected_mask_with_a_reversed_axis_is_not_applied_mirrored(tmp_path):
    clip = save_nifti(tmp_path / "clip.nii", FRAMES[:3].T, np.diag([1.1, 1.1, 1, 1]))
    mask = np.roll(mce_monai.segment(clip).mask, 6, axis=2)
    nib.save(
        nib.load(save_nifti(tmp_path / "mask.nii", mask.T, np.diag([1.1, 1.1, 1, 1]))).as_reoriented(
            [[0, -1], [1, 1], [2, 1]]
        ),
        tmp_path / "reversed.nii",
    )
    straight, turned = (mce_monai.segment(clip, segmentation=tmp_path / name) for name in ("mask.nii", "reversed.nii"))
    np.testing.assert_array_equal(turned.landmarks, straight.landmarks)
    assert np.mean(turned.mask[mask > 0] == mask[mask > 0]) > 0.93


@pytest.mark.parametrize("spelling", ["4CH", "4ch", "a4c"])
def test_a_view_may_be_spelt_as_in_a_table(spelling):
    result = mce_monai.segment(FRAMES[20], view=spelling)
    assert (result.status, result.settings["view"], result.details["display"]["view"]) == ("ok", "A4C", "A4C")


@pytest.mark.parametrize("as_given", [np.asarray, torch.from_numpy, lambda mask: mask == 1])
def test_an_array_is_a_segmentation_as_its_file_is(tmp_path, as_given):
    clip = save_nifti(tmp_path / "clip.nii", FRAMES[:3].T, np.diag([1.1, 1.1, 1, 1]))
    mask = np.roll(mce_monai.segment(clip).mask, 6, axis=2)
    mask[[0, 2]] = 0
    given = as_given(mask)
    file = save_nifti(tmp_path / "mask.nii", np.asarray(given).astype(np.uint8).T, np.diag([1.1, 1.1, 1, 1]))
    result = mce_monai.segment(clip, segmentation=given)
    assert result.edits == ["contour traced in frame 1"] and dice(result.mask[1] == 1, mask[1] == 1) > 0.97
    np.testing.assert_array_equal(result.landmarks, mce_monai.segment(clip, segmentation=file).landmarks)
    assert Result.load(result.save(tmp_path / "out")).edits == result.edits


def test_an_array_of_another_shape_is_named_by_its_shape_and_not_by_its_values():
    (reason,) = mce_monai.segment(FRAMES[:2], segmentation=np.ones((240, 320), np.uint8)).reasons
    assert "(2, 240, 320)" in reason and "[" not in reason


def test_tensors_with_a_gradient_and_a_range_of_frames_are_taken_as_they_are():
    frames = FRAMES[::4]
    plain = mce_monai.segment(frames.astype(np.float32), ed_frames=[5], es_frames=[1])
    source, mask = (torch.tensor(own, dtype=torch.float32, requires_grad=True) for own in (frames, plain.mask))
    result = mce_monai.segment(source, segmentation=mask, ed_frames=range(5, 6), es_frames=range(1, 2))
    assert (result.status, result.measures) == ("ok", plain.measures)
