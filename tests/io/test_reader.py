import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from phantoms import CINE, DATA, SPACING, bmode, needs_data, region, save_dicom, save_nifti, ventricle
from PIL import Image
from pydicom import uid

from mce_monai.errors import InputError
from mce_monai.imaging.tints import tint_colours
from mce_monai.io.reader import read_clip, read_label_map

FRAMES = np.stack([bmode(ventricle(), seed)[0] for seed in range(3)])
RGB = np.repeat(FRAMES[..., None], 3, axis=-1)
WHOLE = region(0, 0, 169, 119)


def palette(colours):
    tags = {}
    for name, channel in zip(("Red", "Green", "Blue"), colours.T, strict=True):
        tags[f"{name}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        tags[f"{name}PaletteColorLookupTableData"] = (channel.astype("<u2") * 257).tobytes()
    return tags


@pytest.mark.parametrize(
    ("frames", "photometric", "options"),
    [
        (FRAMES, "MONOCHROME2", {}),
        (255 - FRAMES, "MONOCHROME1", {}),
        (FRAMES, "MONOCHROME2", {"compress": uid.RLELossless}),
        (RGB, "RGB", {"compress": uid.JPEG2000Lossless}),
        (RGB, "RGB", {"PlanarConfiguration": 1, "PixelData": RGB.transpose(0, 3, 1, 2).tobytes()}),
        (pydicom.pixels.convert_color_space(RGB, "RGB", "YBR_FULL"), "YBR_FULL", {}),
        (255 - FRAMES, "PALETTE COLOR", palette(np.repeat(np.arange(255, -1, -1)[:, None], 3, axis=1))),
        (FRAMES, "PALETTE COLOR", palette(tint_colours("copper")[:, ::-1])),
        (tint_colours("afmhot")[FRAMES], "RGB", {}),
    ],
)
def test_every_dicom_encoding_gives_the_same_frames(tmp_path, frames, photometric, options):
    clip = read_clip(save_dicom(tmp_path / "IM0001", frames, photometric, [WHOLE], **options))
    assert np.abs(clip.frames.astype(int) - FRAMES).max() <= 1
    assert clip.spacing_mm == pytest.approx((0.4, 0.5))


def test_one_picture_has_the_same_axes_in_every_format(tmp_path):
    Image.fromarray(FRAMES[0]).save(tmp_path / "a.png")
    Image.fromarray(RGB[0]).convert("RGBA").save(tmp_path / "b.PNG")
    save_nifti(tmp_path / "c.nii", FRAMES[0].T.astype(np.float32))
    for name in ("d.mhd", "e.nrrd"):
        image = sitk.GetImageFromArray(FRAMES[:1])
        image.SetSpacing((*SPACING, 2))
        sitk.WriteImage(image, tmp_path / name)
    for name in ("a.png", "b.PNG", "c.nii", "d.mhd", "e.nrrd"):
        clip = read_clip(tmp_path / name)
        np.testing.assert_array_equal(clip.frames, FRAMES[:1])
        assert clip.spacing_mm == (None if name.lower().endswith("png") else SPACING)


@pytest.mark.parametrize(
    ("spacing", "unit", "expected"),
    [
        ((0.3, 0.2), "mm", (0.3, 0.2)),
        ((3e-4, 2e-4), "meter", (0.3, 0.2)),
        ((3e-4, 2e-4), "unknown", (0.3, 0.2)),
        ((1, 1), "mm", None),
    ],
)
def test_a_nifti_clip_has_real_millimetres_or_none_and_no_invented_time(tmp_path, spacing, unit, expected):
    clip = read_clip(save_nifti(tmp_path / "clip.nii.gz", FRAMES.T, np.diag([*spacing, 1, 1]), unit))
    np.testing.assert_array_equal(clip.frames, FRAMES)
    assert (clip.spacing_mm, clip.times_s) == (expected, None)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"FrameTime": 20}, [0, 0.02, 0.04]),
        ({"FrameTimeVector": [0, 800, 900], "FrameTime": 20}, [0, 0.8, 1.7]),
        ({"FrameTimeVector": [0, 800], "FrameTime": 20}, None),
        ({"RecommendedDisplayFrameRate": 30, "CineRate": 30}, None),
    ],
)
def test_frame_times_come_only_from_acquisition_timing(tmp_path, tags, expected):
    times = read_clip(save_dicom(tmp_path / "a.dcm", FRAMES, **tags)).times_s
    assert times is None if expected is None else times == pytest.approx(expected)


def test_a_region_may_end_one_pixel_past_the_edge_and_blanks_the_rest(tmp_path):
    clip = read_clip(save_dicom(tmp_path / "a.dcm", FRAMES, regions=[region(60, 10, 170, 120)]))
    assert clip.spacing_mm == pytest.approx((0.4, 0.5))
    assert not clip.frames[:, :, :60].any()
    np.testing.assert_array_equal(clip.frames[:, 10:, 60:], FRAMES[:, 10:, 60:])


def test_a_rescaled_export_has_unknown_calibration_with_the_reason():
    clip = read_clip(CINE)
    assert (clip.frames.shape, clip.spacing_mm, clip.tint) == ((30, 240, 320), None, "none")
    assert "rescaled" in clip.notes[0]


def test_two_panes_are_named_and_one_can_be_chosen(tmp_path):
    path = save_dicom(tmp_path / "a.dcm", FRAMES, regions=[region(85, 0, 169, 119), region(0, 0, 84, 119)])
    with pytest.raises(InputError, match=r"1: x 0-84.*2: x 85-169.*pane"):
        read_clip(path)
    assert not read_clip(path, pane=2).frames[..., :85].any()


def test_unusable_files_name_their_cause(tmp_path):
    (tmp_path / "empty.dcm").touch()
    (tmp_path / "text.dcm").write_text("hello")
    whole = save_dicom(tmp_path / "cut.dcm", FRAMES).read_bytes()
    (tmp_path / "cut.dcm").write_bytes(whole[: len(whole) // 2])
    save_dicom(tmp_path / "huge.dcm", FRAMES, Rows=60000, Columns=60000)
    save_dicom(tmp_path / "doppler.dcm", FRAMES, regions=[WHOLE, region(9, 9, 50, 50, data_type=2)])
    nib.save(nib.Nifti1Image(np.ones((20, 20, 5, 5), np.uint8), np.eye(4)), tmp_path / "volume.nii")
    sitk.WriteImage(sitk.GetImageFromArray(FRAMES), tmp_path / "header.mhd")
    (tmp_path / "header.raw").unlink()
    causes = {
        "missing.png": "no such file", "empty.dcm": "empty", "text.dcm": "not a DICOM", "cut.dcm": "cannot be decoded",
        "huge.dcm": "past the limits", "doppler.dcm": "Doppler", "volume.nii": "not a 2D", "header.mhd": "data file",
    }  # fmt: skip
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            read_clip(tmp_path / name)


def test_label_maps_may_use_other_values_or_be_a_white_wall(tmp_path):
    label = bmode(ventricle())[1]
    other = save_nifti(tmp_path / "a.nii", np.array([0, 7, 3], np.uint8)[label].T)
    np.testing.assert_array_equal(read_label_map(other, cavity=7, wall=3).frames[0], label)
    Image.fromarray(np.uint8(255) * (label == 2)).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_label_map(tmp_path / "a.png").frames[0], 2 * (label == 2))


@needs_data
@pytest.mark.parametrize(
    ("name", "shape", "spacing"),
    [
        ("OBXXXX1A_rle_2frame", (2, 600, 800), 0.2623),
        ("gdcm-US-ALOKA-16", (1, 480, 640), 0.3827),
        ("US1_J2KR", (1, 480, 640), None),
        ("color-pl", (1, 120, 256), None),
    ],
)
def test_real_scanner_files(name, shape, spacing):
    clip = read_clip(DATA / "dicom" / f"{name}.dcm", pane=1 if spacing else None)
    assert (clip.frames.shape, clip.times_s) == (shape, None)
    assert clip.spacing_mm == (spacing and pytest.approx((spacing, spacing), abs=1e-4))
