import json
from fractions import Fraction

import av
import numpy as np
import pydicom
import pytest
from phantoms import SHAPE, bmode, dice, save_dicom, save_video, ventricle
from PIL import Image
from pydicom import uid
from pydicom.data import get_testdata_file
from pydicom.encaps import encapsulate

from mce_monai.app.inputs import find_inputs
from mce_monai.datasets.layouts import find_annotations, info_number
from mce_monai.datasets.volume_layouts import decathlon_labels, find_volume_annotations
from mce_monai.errors import InputError
from mce_monai.imaging.tints import tint_colours
from mce_monai.io.dicom_segmentation import write_dicom_segmentation
from mce_monai.io.reader import read_clip, read_label_map
from mce_monai.io.tables import read_grey_table
from mce_monai.shape.landmarks import ENDOCARDIUM, EPICARDIUM
from mce_monai.transforms import LoadUltrasound

FRAMES = np.stack([bmode(ventricle(0, 0.1 * step), step)[0] for step in range(5)])


@pytest.mark.parametrize(("name", "codec"), [("a.avi", "mjpeg"), ("a.AVI", "rawvideo"), ("a.mp4", "libx264")])
@pytest.mark.parametrize("tint", ["gray", "afmhot"])
def test_a_video_gives_its_grey_frames_and_no_time(tmp_path, name, codec, tint):
    clip = read_clip(save_video(tmp_path / name, tint_colours(tint)[FRAMES], codec))
    assert np.abs(clip.frames.astype(int) - FRAMES).mean() < 4
    assert (clip.times_s, clip.spacing_mm, clip.aspect) == (None, None, 1)


def test_a_videos_pixel_shape_is_kept(tmp_path):
    path = save_video(tmp_path / "a.mp4", tint_colours("gray")[FRAMES], "libx264", sample_aspect_ratio=Fraction(4, 5))
    assert read_clip(path).aspect == pytest.approx(1.25)


def test_a_cut_video_and_a_playlist_in_disguise_are_refused(tmp_path):
    whole = save_video(tmp_path / "a.avi", tint_colours("gray")[FRAMES], "rawvideo").read_bytes()
    (tmp_path / "cut.avi").write_bytes(whole[: len(whole) * 3 // 4])
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.avi\n")
    for name in ("cut.avi", "list.mp4"):
        with pytest.raises(InputError):
            read_clip(tmp_path / name)


def test_an_mp4_that_is_cut_between_two_frames_is_refused(tmp_path):
    save_video(tmp_path / "b.mp4", tint_colours("gray")[FRAMES], "libx264", {"movflags": "faststart"})
    with av.open(str(tmp_path / "b.mp4")) as written:
        starts = [packet.pos for packet in written.demux() if packet.size]
    (tmp_path / "cut.mp4").write_bytes((tmp_path / "b.mp4").read_bytes()[: starts[-1]])
    assert len(read_clip(tmp_path / "b.mp4").frames) == len(FRAMES)
    with pytest.raises(InputError):
        read_clip(tmp_path / "cut.mp4")


def test_dicom_holding_a_video_or_compressed_in_rarer_ways(tmp_path):
    video = pydicom.dcmread(save_dicom(tmp_path / "video.dcm", FRAMES, FrameTime=20))
    video.PixelData = encapsulate(
        [save_video(tmp_path / "a.mp4", tint_colours("gray")[FRAMES], "libx264").read_bytes()]
    )
    deflated = pydicom.dcmread(save_dicom(tmp_path / "deflated.dcm", FRAMES))
    for dataset, syntax in ((video, uid.MPEG4HP41), (deflated, uid.DeflatedExplicitVRLittleEndian)):
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.save_as(dataset.filename)
    save_dicom(tmp_path / "ls.dcm", FRAMES, compress=uid.JPEGLSLossless)
    for name, tolerance in (("video", 4), ("deflated", 0), ("ls", 0)):
        assert np.abs(read_clip(tmp_path / f"{name}.dcm").frames.astype(int) - FRAMES).mean() <= tolerance
    assert read_clip(tmp_path / "video.dcm").times_s[1] == 0.02
    lossless, plain = (get_testdata_file(f"SC_rgb_{name}.dcm", download=False) for name in ("jpeg_gdcm", "rle"))
    np.testing.assert_array_equal(read_clip(type(tmp_path)(lossless)).frames, read_clip(type(tmp_path)(plain)).frames)


@pytest.mark.parametrize("pattern", ["{}.png", "frame_{:04d}.bmp", "Smith 4ch-Frame{}.PNG"])
def test_a_folder_of_numbered_frames_is_one_clip_in_natural_order(tmp_path, pattern):
    (folder := tmp_path / "in" / "a4c").mkdir(parents=True)
    for number, frame in zip((1, 2, 3, 10, 11), FRAMES, strict=True):
        Image.fromarray(frame).save(folder / pattern.format(number))
    for stray in ("Thumbs.db", "._1.png", "DICOMDIR"):
        (folder / stray).write_text("x")
    (case,) = find_inputs(tmp_path / "in", tmp_path / "out")
    clip = LoadUltrasound(frame_rate=10)(case["image"])
    np.testing.assert_array_equal(clip.numpy()[0].T, FRAMES)
    assert (case["name"], clip.meta["frame_times_s"].tolist()) == ("a4c", [0, 0.1, 0.2, 0.9, 1])
    assert len(find_inputs(folder, tmp_path / "out", frame_folders="never")) == 5


def test_numbered_patients_are_not_a_clip_unless_asked_for_and_sizes_must_agree(tmp_path):
    for number in (1, 2):
        Image.fromarray(FRAMES[0, number:]).save(tmp_path / f"patient{number}.png")
    assert len(find_inputs(tmp_path, tmp_path / "out")) == 2
    (case,) = find_inputs(tmp_path, tmp_path / "out", frame_folders="always")
    with pytest.raises(InputError, match="differ in size"):
        read_clip(case["image"])


def labelme(**polygons):
    shapes = [{"label": name, "points": (p + 0.5).tolist(), "shape_type": "polygon"} for name, p in polygons.items()]
    return {
        "version": "5.5.0",
        "shapes": shapes,
        "imagePath": "..\\a.png",
        "imageHeight": SHAPE[0],
        "imageWidth": SHAPE[1],
    }


@pytest.mark.parametrize(
    ("polygons", "options"),
    [
        ({"LV": ventricle()[ENDOCARDIUM], "Myocardium ": ventricle(), "atrium": ventricle()[:5] + 30}, {}),
        ({"endo": ventricle()[ENDOCARDIUM], "epi": ventricle()[EPICARDIUM]}, {}),
        ({"innen": ventricle()[ENDOCARDIUM], "Wand": ventricle()}, {"cavity": "innen", "wall": "Wand"}),
        ({"anything": ventricle()}, {}),
    ],
)
def test_labelme_polygons_become_the_label_map(tmp_path, polygons, options):
    picture, label = bmode(ventricle())
    Image.fromarray(picture).save(tmp_path / "p1_A4C.png")
    (tmp_path / "p1_A4C.json").write_text(json.dumps(labelme(**polygons)), encoding="utf-8-sig")
    (case,) = find_annotations(tmp_path)
    found = read_label_map(case["label"], **options).frames[0]
    assert dice(found == 2, label == 2) > 0.995
    assert (found == 1).any() == (len(polygons) > 1)


def test_unknown_labelme_names_are_listed(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(labelme(a=ventricle(), b=ventricle())))
    with pytest.raises(InputError, match=r"\['a', 'b'\].*wall_label"):
        read_label_map(tmp_path / "a.json")


def mutated(value, random):
    """`value` with one part, at any depth, swapped for something else."""
    if isinstance(value, dict | list) and value and random.random() < 0.75:
        copy, keys = value.copy(), list(value) if isinstance(value, dict) else range(len(value))
        key = keys[random.integers(len(keys))]
        copy[key] = mutated(copy[key], random)
        return copy
    others = [None, True, -1, 1e308, float("nan"), float("inf"), 10**400, "", "²", "7", [], [[]], {}, {"label": 1}]
    return others[random.integers(len(others))]


DECATHLON = {"labels": {"0": "no", "1": "core"}, "training": [{"image": "a.nii", "label": "b.nii"}]}


@pytest.mark.parametrize(
    ("name", "content", "read"),
    [
        ("a.json", labelme(myo=ventricle()[::8], lv=ventricle()[:39:8]), read_label_map),
        ("dataset.json", DECATHLON, lambda path: (decathlon_labels(path.parent), find_volume_annotations(path.parent))),
        (
            "Info.cfg",
            "ED: 1\nFrameRate = 48.4\n",
            lambda path: (info_number(path, "ED"), info_number(path, "FrameRate")),
        ),
        ("grey.csv", 'Title\ngrey;db\n0;-50\n"128";-20,5\n255;0\n', read_grey_table),
    ],
)
def test_a_damaged_text_file_is_read_or_refused_but_never_crashes(tmp_path, name, content, read):
    random, refused = np.random.default_rng(0), 0
    for turn in range(400):
        text = content if isinstance(content, str) else json.dumps(mutated(content, random) if turn % 2 else content)
        data = bytearray(text.encode())
        for _ in range(random.integers(1, 4) if isinstance(content, str) or turn % 2 == 0 else 0):
            place = random.integers(len(data))
            data[place : place + random.integers(3)] = random.choice([*b'0-9.,;"\n\r\0e{[\xff'], 2).tolist()
        (tmp_path / name).write_bytes(data)
        try:
            read(tmp_path / name)
        except InputError:
            refused += 1
    assert 0 < refused < 400


@pytest.mark.parametrize("count", [1, 11])
def test_a_dicom_segmentation_of_an_odd_size_reads_back(tmp_path, count):
    labels = np.random.default_rng(0).integers(3, size=(count, 17, 19)).astype(np.uint8)
    ids = {keyword: uid.generate_uid() for keyword in ("StudyInstanceUID", "SeriesInstanceUID")}
    name = {"SpecificCharacterSet": "ISO_IR 192", "PatientName": "試験^患者"}
    write_dicom_segmentation(tmp_path / "seg.dcm", labels, save_dicom(tmp_path / "a.dcm", labels, **ids, **name))
    segmentation = pydicom.dcmread(tmp_path / "seg.dcm")
    bits = pydicom.pixels.unpack_bits(segmentation.PixelData)[: 2 * labels.size].reshape(count, 2, 17, 19)
    np.testing.assert_array_equal(bits[:, 0] + 2 * bits[:, 1], labels)
    assert segmentation.NumberOfFrames == len(segmentation.PerFrameFunctionalGroupsSequence) == 2 * count
    assert segmentation.PatientName == name["PatientName"]
    assert segmentation.SourceImageSequence[0].ReferencedSOPClassUID == uid.UltrasoundMultiFrameImageStorage


def test_bare_numbers_on_pictures_of_different_hearts_are_not_a_clip(tmp_path):
    for number in range(1, 6):
        Image.fromarray(np.roll(bmode(ventricle(number))[0], 15 * (number % 2), axis=1)).save(
            tmp_path / f"{number}.png"
        )
    (tmp_path / "6.png").write_text("broken")
    assert [case["name"] for case in find_inputs(tmp_path, tmp_path / "out")] == list("123456")


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"PatientBirthDate": "1961-04-23"}, {"PatientBirthDate": "19610423"}),
        ({"PatientBirthDate": "23 April", "PatientSex": "U"}, {"PatientBirthDate": "", "PatientSex": ""}),
        ({"PatientName": "Secret", "SpecificCharacterSet": "ISO_IR 6"}, {"PatientName": "Secret"}),
        ({"SpecificCharacterSet": ["", "ISO 2022 IR 87"], "PatientName": "山田^太郎"}, {"PatientName": "山田^太郎"}),
    ],
)
def test_a_sloppy_header_still_gets_its_segmentation_and_is_never_quoted(tmp_path, recwarn, tags, expected):
    labels = np.zeros((2, 32, 32), np.uint8)
    source = save_dicom(tmp_path / "a.dcm", labels, StudyInstanceUID="1.2", SeriesInstanceUID="1.3", **tags)
    recwarn.clear()
    write_dicom_segmentation(tmp_path / "seg.dcm", labels, source)
    assert not [warning for warning in recwarn if any(str(value) in str(warning.message) for value in tags.values())]
    assert {keyword: pydicom.dcmread(tmp_path / "seg.dcm").get(keyword) for keyword in expected} == expected
