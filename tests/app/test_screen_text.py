"""A name on a title bar reaches no picture that a command writes."""

import base64
import io
import re

import numpy as np
import pytest
from phantoms import CINE, load_nifti, read_csv, read_json, save_dicom, save_video
from PIL import Image, ImageDraw, ImageFont

from mce_monai.imaging.polygons import polygon_mask
from mce_monai.imaging.sector import find_sector
from mce_monai.io.reader import read_clip
from mce_monai.records.readings import change_reading

BAR = 40
NAMES = ("white", "shaded", "video", "dicom")


def titled(frames, fill, ink):
    """(T, H, W, 3) screens with a bar that has the name on it above the frames."""
    screens = np.repeat(np.pad(frames, ((0, 0), (BAR, 0), (20, 20)))[..., None], 3, axis=3)
    screens[0, :BAR] = fill
    bar = Image.fromarray(screens[0, :BAR])
    ImageDraw.Draw(bar).text((90, 10), "MARKED NAME 19310417", ink, font=ImageFont.load_default(15))
    screens[:, :BAR] = bar
    return screens


@pytest.fixture(scope="module")
def top(tmp_path_factory, cli):
    """A folder with the inputs, and with what `segment`, `exam` and `export` make of them."""
    top, cine = tmp_path_factory.mktemp("titled"), read_clip(CINE).frames[::5]
    frames, inputs = cine * polygon_mask(find_sector(cine), cine.shape[1:]), top / "in"
    inputs.mkdir()
    shading = np.linspace(40, 110, frames.shape[2] + 40)[:, None]
    Image.fromarray(titled(frames, 255, "black")[0]).save(inputs / "white.png")
    Image.fromarray(titled(frames, shading, "white")[0]).save(inputs / "shaded.png")
    for name, fill in (("video", shading * [0.8, 0.9, 1.2]), ("dicom", shading)):
        screens = titled(frames, fill, "white").astype(float)
        screens[:, :BAR] += np.random.default_rng(0).normal(0, 4, (len(frames), BAR, screens.shape[2], 1))
        screens = np.clip(screens, 0, 255).astype(np.uint8)
        if name == "video":
            save_video(inputs / "video.mp4", screens, "libx264")
        else:
            save_dicom(inputs / "dicom.dcm", screens[..., 0].copy())
    cli("segment", inputs, "-o", top / "results", "--frame-folders", "never", "--view", "A4C")
    cli("exam", inputs, "-o", top / "exam")
    for name in NAMES:
        digest = read_json(top / "results" / name / "result.json")["input_digest"]
        change_reading(top / "results" / name, digest, lambda reading: reading.judged("signed", "reader", {}))
    cli("export", top / "results", "-o", top / "set")
    return top


def shows_a_bar(file):
    """A fan's tip lights little of a picture's top, and a bar most of it."""
    picture = np.array(Image.open(file).convert("L"))
    return (picture[: len(picture) // 8] > 30).mean(axis=1).max() > 0.5


@pytest.mark.parametrize("name", NAMES)
def test_the_overlay_and_the_report_show_no_bar(top, name):
    assert not shows_a_bar(top / "results" / name / "overlay.png")
    page = (top / "results" / name / "report.html").read_text(encoding="utf-8")
    pictures = re.findall(r"data:image/jpeg;base64,([\w+/=]+)", page)
    assert pictures and not any(shows_a_bar(io.BytesIO(base64.b64decode(picture))) for picture in pictures)


def test_the_thumbnails_of_an_exam_show_no_bar(top):
    thumbnails = list((top / "exam" / "thumbnails").iterdir())
    assert len(thumbnails) == len(NAMES) and not any(map(shows_a_bar, thumbnails))


def test_exported_frames_are_blank_where_the_bar_was(top):
    rows = read_csv(top / "set" / "frames.csv")
    assert {row["result"] for row in rows} == set(NAMES)
    for row in rows:
        frame = load_nifti(top / "set" / row["file"]).T
        assert not frame[:BAR].any() and frame[BAR:].any()
