"""One real frame, saved in every way that users save it, must give the same mask."""

import json
from urllib.request import urlopen

import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from phantoms import CINE, dice, load_nifti, read_csv, region, save_dicom, save_nifti, save_video
from PIL import Image, ImageDraw
from pydicom import uid

from mce_monai.app.report.pictures import pictures_in
from mce_monai.imaging.tints import tint_colours
from mce_monai.io.reader import read_clip

FRAME = np.kron(read_clip(CINE).frames[10, 15:210, 40:290], np.ones((2, 2), np.uint8))
NAME, IDENTIFIER = "ZQXMARK^JVWKY", "ID7394615"
LOSSY = ("jpeg", "avi", "mp4", "tinted", "screen", "screen_jpeg")


def screen(picture):
    picture = Image.fromarray(picture)
    draw = ImageDraw.Draw(picture)
    draw.text((8, 30), f"{NAME}\n{IDENTIFIER}", fill="white", font_size=14)
    draw.text((430, 60), "MI 0.2\n50 Hz", fill="white", font_size=14)
    draw.line([(10, 380), (60, 380), (64, 362), (68, 380), (140, 380)], "#00d000", 2)
    return picture


@pytest.fixture(scope="module")
def masks(tmp_path_factory, cli):
    folder, out = tmp_path_factory.mktemp("formats"), tmp_path_factory.mktemp("out")
    rgb, tinted = tint_colours("gray")[FRAME], tint_colours("afmhot")[FRAME]
    for name, picture in {"png.png": FRAME, "bmp.bmp": rgb, "jpeg.jpg": rgb, "tinted.png": tinted}.items():
        Image.fromarray(picture).save(folder / name, quality=90)
    for name in ("screen.png", "screen_jpeg.jpg"):
        screen(tinted).save(folder / name, quality=90)
    save_nifti(folder / "nifti.nii.gz", FRAME.T, np.diag([0.5, 0.5, 1, 1]))
    for name in ("mhd.mhd", "nrrd.nrrd"):
        sitk.WriteImage(sitk.GetImageFromArray(FRAME), folder / name)
    save_dicom(folder / "dicom", FRAME, compress=uid.RLELossless)
    save_dicom(folder / "inverted.DCM", 255 - FRAME, "MONOCHROME1")
    save_dicom(folder / "jpeg2000.dcm", rgb, "RGB", compress=uid.JPEG2000Lossless)
    save_video(folder / "avi.avi", rgb[None], "mjpeg")
    save_video(folder / "mp4.mp4", rgb[None], "libx264")
    (folder / "frames").mkdir()
    for number in (1, 2):
        Image.fromarray(FRAME).save(folder / "frames" / f"{number}.png")
    assert cli("segment", folder, "-o", out, "--no-report") == 0
    found = {
        row["name"]: load_nifti(out / row["name"] / f"{row['name']}_seg.nii.gz")
        for row in read_csv(out / "summary.csv")
    }
    return {name: mask.reshape(*FRAME.shape[::-1], -1)[..., 0] for name, mask in found.items()}


@pytest.mark.parametrize("name", ["bmp", "nifti", "mhd", "nrrd", "dicom", "inverted", "jpeg2000", "frames", *LOSSY])
def test_every_format_gives_the_same_mask(masks, name):
    assert min(dice(masks[name] == value, masks["png"] == value) for value in (1, 2)) >= (
        0.95 if name in LOSSY else 0.98
    )


@pytest.mark.parametrize(
    ("options", "axes", "left"),
    [
        (["--mirrored"], 1, "anterolateral"),
        (["--apex-down"], 0, "inferoseptal"),
        (["--mirrored", "--apex-down"], (0, 1), "anterolateral"),
    ],
)
def test_a_flipped_display_gives_the_flipped_mask_and_the_report_names_its_sides(
    masks, tmp_path, cli, options, axes, left
):
    Image.fromarray(np.flip(FRAME, axes)).save(tmp_path / "a.png")
    assert cli("segment", tmp_path / "a.png", "-o", tmp_path, "--view", "A4C", *options) == 0
    assert dice(np.flip(load_nifti(tmp_path / "a" / "a_seg.nii.gz").T, axes) == 2, masks["png"].T == 2) > 0.97
    page = (tmp_path / "a" / "report.html").read_text(encoding="utf-8")
    shown = json.loads(page.split('"contours" type="application/json">')[1].split("</script>")[0])
    hinges = [shown["contours"]["0"]["points"][index][0] for index in (0, 38)]
    assert shown["sides"][np.argmin(hinges)] == left


def test_a_marked_patient_reaches_only_the_dicom_segmentation(tmp_path, cli, capfd):
    (folder := tmp_path / "SECRETFOLDER").mkdir()
    ids = {keyword: uid.generate_uid() for keyword in ("StudyInstanceUID", "SeriesInstanceUID")}
    tags = {"PatientName": NAME, "PatientID": IDENTIFIER, "FrameTime": 30, **ids}
    frames = np.stack([np.array(screen(tint_colours("gray")[np.roll(FRAME, step, 0)])) for step in range(3)])
    source = save_dicom(folder / "a.dcm", frames, "RGB", [region(0, 0, 499, 389, (0.05, 0.05))], **tags)
    (folder / "cut.dcm").write_bytes(source.read_bytes()[:5000])
    assert cli("segment", folder, "-o", tmp_path / "out", "--track", "--dicom-seg") == 1
    written = {path: path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()}
    written[tmp_path / "log"] = "".join(capfd.readouterr()).encode()
    assert [path.name for path, data in written.items() if b"ZQXMARK" in data or IDENTIFIER.encode() in data] == [
        "a_seg.dcm"
    ]
    tracked = [tmp_path / "out" / "mlruns.db", *(tmp_path / "out").glob("mlartifacts/*/artifacts/*")]
    assert len(tracked) == 2 and not any(b"SECRETFOLDER" in written[path] for path in tracked)
    shown = pictures_in(tmp_path / "out" / "a" / "report.html")["frames"]["0"]
    for picture in (Image.open(tmp_path / "out" / "a" / "overlay.png"), Image.open(urlopen(shown))):
        assert np.array(picture.convert("L"))[30:90, :100].max() < 10

    segmentation, source_uid = (
        highdicom.seg.segread(tmp_path / "out" / "a" / "a_seg.dcm"),
        pydicom.dcmread(source).SOPInstanceUID,
    )
    assert segmentation.get_source_image_uids()[0][2] == source_uid
    labels = segmentation.get_pixels_by_source_frame(source_uid, [1, 2, 3], combine_segments=True)
    np.testing.assert_array_equal(labels, load_nifti(tmp_path / "out" / "a" / "a_seg.nii.gz").T)
