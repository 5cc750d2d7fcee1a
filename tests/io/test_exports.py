"""Files as scanners, converters and viewers save them."""

import base64
import io
import json
import logging
import shutil
import struct
import subprocess

import av
import nibabel as nib
import nrrd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from phantoms import CINE, SHAPE, bmode, dice, read_json, region, save_dicom, save_nifti, save_video, ventricle
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate
from scipy import ndimage

import mce_monai
from mce_monai.app.inputs import find_inputs
from mce_monai.app.workflow import run_config
from mce_monai.datasets.simulated_clips import as_jpeg, write_cine
from mce_monai.errors import InputError
from mce_monai.imaging.tints import find_tint, tint_colours
from mce_monai.io.dicom_segmentation import write_dicom_segmentation
from mce_monai.io.masks import write_mask
from mce_monai.io.reader import read_clip, read_label_map
from mce_monai.shipped import bundle_config
from mce_monai.transforms import LoadLabelMap, LoadUltrasound, PlaceLabel

FRAMES, LABELS = map(np.stack, zip(*(bmode(ventricle(0, 0.03 * n), n) for n in range(20)), strict=True))
RGB = tint_colours("gray")[FRAMES]
AXES = [[0.5, 0, 0], [0, 0.6, 0], [0, 0, 1]]


def save_nrrd(path, values, axes=AXES, origin=(0, 0, 0), **fields):
    nrrd.write(
        str(path),
        values,
        {"space": "left-posterior-superior", "space directions": axes, "space origin": origin} | fields,
    )
    return path


def close_to_frames(path, tolerance=0):
    return np.abs(read_clip(path).frames.astype(int) - FRAMES).mean() <= tolerance


@pytest.mark.parametrize("axis", [0, 3])
@pytest.mark.parametrize(("count", "unit"), [(20, "s"), (3, "ms"), (20, "")])
def test_a_slicer_sequence_has_its_times_if_they_have_a_unit(tmp_path, axis, count, unit):
    def with_list(own, others):
        return [*others[:axis], own, *others[axis:]]

    fields = {"kinds": with_list("list", ["domain"] * 3), "units": with_list(unit, [""] * 3)}
    fields[f"axis {axis} index values"] = " ".join(str(5 + 2 * n) for n in range(count))
    values = np.moveaxis(FRAMES[:count].T[:, :, None], 3, axis)
    clip = read_clip(save_nrrd(tmp_path / "a.seq.nrrd", values, with_list([np.nan] * 3, AXES), **fields))
    np.testing.assert_array_equal(clip.frames, FRAMES[:count])
    assert clip.spacing_mm == (0.5, 0.6) and (clip.times_s[1] if unit else clip.times_s) == {"s": 2, "ms": 0.002}.get(
        unit
    )


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_a_grid_in_colour_is_read_as_a_dicom_in_colour_is(tmp_path, suffix):
    colours, path = tint_colours("afmhot")[FRAMES], tmp_path / f"a{suffix}"
    if suffix == ".nii.gz":
        save_nifti(path, colours.view([(name, "u1") for name in "RGB"])[..., 0].T)
    else:
        sitk.WriteImage(sitk.GetImageFromArray(colours, isVector=True), path)
    np.testing.assert_array_equal(
        read_clip(path).frames, read_clip(save_dicom(tmp_path / "a.dcm", colours, "RGB")).frames
    )


def test_a_turned_video_is_read_as_a_player_shows_it(tmp_path):
    data = bytearray(save_video(tmp_path / "a.mp4", np.rot90(RGB, 1, (1, 2)), "libx264").read_bytes())
    matrix = data.rindex(b"tkhd") + 44
    data[matrix : matrix + 36] = struct.pack(">9i", 0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30)
    (tmp_path / "a.mp4").write_bytes(data)
    assert close_to_frames(tmp_path / "a.mp4", 4)


def encoded(path, container, codec):
    with av.open(str(path), "w", format=container) as file:
        stream = file.add_stream(codec, 25, options={"qmin": "1", "qmax": "2"}, height=SHAPE[0], width=SHAPE[1])
        for frame in [*(av.VideoFrame.from_ndarray(own, "rgb24") for own in RGB), None]:
            file.mux(stream.encode(frame))
    return path


def test_every_file_of_a_folder_is_read_or_listed(tmp_path, caplog):
    (folder := tmp_path / "in").mkdir()
    (elsewhere := tmp_path / "elsewhere").mkdir()
    pages = [*map(Image.fromarray, FRAMES)]
    for name in ("a.tif", "b.gif"):
        pages[0].save(folder / name, save_all=True, append_images=pages[1:])
    encoded(folder / "c.wmv", "asf", "wmv2"), encoded(folder / "d.mpg", "mpeg", "mpeg2video")
    bare = pydicom.dcmread(save_dicom(elsewhere / "IM0001", FRAMES))
    del bare.file_meta
    bare.preamble = None
    bare.save_as(elsewhere / "IM0001", implicit_vr=True, little_endian=True)
    (folder / "linked").symlink_to(elsewhere)
    (elsewhere / "back").symlink_to(folder)
    (folder / "notes.txt").write_text("x")
    with caplog.at_level(logging.INFO):
        cases = find_inputs(folder)
    assert [case["name"] for case in cases] == ["a", "b", "c", "d", "IM0001"]
    assert (
        all(close_to_frames(case["source"], 4) for case in cases)
        and "1 passed over as no echo files: notes.txt" in caplog.text
    )


def jpeg_dicom(path, frames, **tags):
    dataset = pydicom.dcmread(save_dicom(path, FRAMES, **tags))
    dataset.PixelData, dataset.file_meta.TransferSyntaxUID = frames
    dataset.save_as(path)
    return path


JPEGS = encapsulate([as_jpeg(Image.fromarray(frame)) for frame in FRAMES], has_bot=False), uid.JPEGBaseline8Bit


def test_a_link_to_itself_and_a_cut_dicom_get_one_plain_line_each(tmp_path, cli, capsys):
    (folder := tmp_path / "in").mkdir()
    (folder / "loop").symlink_to("loop")
    whole = jpeg_dicom(tmp_path / "whole.dcm", JPEGS).read_bytes()
    for share in (0.3, 0.93, 0.999):
        (folder / f"{share}.dcm").write_bytes(whole[: round(share * len(whole))])
    assert cli("segment", folder, "-o", tmp_path / "out") == 1
    printed = capsys.readouterr().err
    assert "4 of 4 inputs failed" in printed and "link leads to no file" in printed and "0x" not in printed


def test_headers_that_are_slightly_wrong_are_read_with_a_note(tmp_path):
    one_more = read_clip(jpeg_dicom(tmp_path / "a.dcm", JPEGS, NumberOfFrames=21, FrameTime=20))
    assert (len(one_more.frames), len(one_more.times_s)) == (20, 20) and "header says 21" in one_more.notes[0]
    flat = read_clip(save_dicom(tmp_path / "b.dcm", FRAMES, PixelAspectRatio=[0, 0]))
    assert flat.aspect == 1 and "aspect ratio" in flat.notes[0]
    stream = encapsulate([encoded(tmp_path / "c.m2v", "mpeg2video", "mpeg2video").read_bytes()])
    assert close_to_frames(jpeg_dicom(tmp_path / "c.dcm", (stream, uid.MPEG2MPML)), 4)


def test_timing_follows_the_pointer_and_survives_a_zero_step(tmp_path):
    tags = {"FrameTime": 50, "FrameTimeVector": [0, 100, 0, 200, *[100] * 16]}
    for pointer, expected in (("FrameTime", 0.05), ("FrameTimeVector", 0.1)):
        path = save_dicom(tmp_path / "a.dcm", FRAMES, FrameIncrementPointer=pydicom.tag.Tag(pointer), **tags)
        np.testing.assert_allclose(read_clip(path).times_s, expected * np.arange(20))


def test_a_pane_is_refused_where_it_cannot_be_applied(tmp_path):
    rescaled = save_dicom(tmp_path / "a.dcm", FRAMES, regions=[region(0, 0, 169, 239), region(170, 0, 339, 239)])
    for path in (rescaled, save_video(tmp_path / "a.mp4", RGB, "libx264"), save_dicom(tmp_path / "b.dcm", FRAMES)):
        with pytest.raises(InputError, match="panes"):
            read_clip(path, pane=1)


def test_a_nifti_with_its_bottom_row_first_gives_the_same_contour(tmp_path):
    frame = pydicom.dcmread(CINE).pixel_array[0, ..., 0]
    plain = mce_monai.segment(save_nifti(tmp_path / "a.nii", frame.T, np.diag([1.02, 1.02, 1, 1])))
    flipped = mce_monai.segment(save_nifti(tmp_path / "b.nii", frame[::-1].T, np.diag([-1.02, 1.02, 1, 1])))
    assert flipped.status == "ok" and dice(flipped.mask[::-1] == 1, plain.mask == 1) > 0.98


def segments(*described):
    keys = ("Name", "Layer", "LabelValue")
    return {
        f"Segment{n}_{key}": str(value) for n, own in enumerate(described) for key, value in zip(keys, own, strict=True)
    }


@pytest.mark.parametrize("kind", ["layers", "renumbered", "unnamed", "cropped", "cropped in pixels"])
def test_a_slicer_segmentation_is_placed_by_origin_layer_and_name(tmp_path, kind):
    expected, path = LABELS * (np.arange(20) < 2)[:, None, None].astype(np.uint8), tmp_path / "a.seg.nrrd"
    if kind == "layers":
        fields = segments(("Myocardium", 0, 1), ("LV", 1, 1)) | {"kinds": ["list", *["domain"] * 3]}
        save_nrrd(path, np.uint8([expected.T > 0, expected.T == 1]), [[np.nan] * 3, *AXES], **fields)
    elif kind.startswith("cropped"):
        window, axes = ndimage.find_objects(np.uint8(expected.T > 0))[0], AXES if kind == "cropped" else np.eye(3)
        origin = np.array(axes) @ [span.start for span in window]
        save_nrrd(path, expected.T[window], axes, origin, **segments(("cavity", 0, 1), ("wall", 0, 2)))
    else:
        names = ("wall", "cavity") if kind == "renumbered" else ("Segment_1", "Segment_2")
        save_nrrd(path, np.uint8([0, 2, 1])[expected.T], **segments((names[0], 0, 1), (names[1], 0, 2)))
    placed = PlaceLabel()(LoadLabelMap()(path), LoadUltrasound()(save_nrrd(tmp_path / "a.nrrd", FRAMES.T)))
    np.testing.assert_array_equal(placed.numpy()[0].T, expected)


def test_a_folder_of_palette_pictures_keeps_its_indices(tmp_path):
    for number, label in enumerate(LABELS):
        picture = Image.fromarray(label).convert("P")
        picture.putpalette([0, 0, 0, 250, 50, 83, 61, 61, 245])
        picture.save(tmp_path / f"frame{number}.png")
    np.testing.assert_array_equal(read_label_map(tmp_path).frames, LABELS)


def test_an_evaluation_scores_what_was_traced_and_does_not_blame_the_model_for_a_bad_reference(tmp_path):
    frames = pydicom.dcmread(CINE).pixel_array[:3, ..., 0]
    label, shapes = mce_monai.segment(frames[0]).mask, []
    for name in ("colours", "bitmap", "smeared"):
        Image.fromarray(frames[0]).save(tmp_path / f"{name}.png")
    Image.fromarray(np.uint8([[0, 0, 0], [250, 50, 83], [61, 61, 245]])[label]).save(tmp_path / "colours_gt.png")
    Image.fromarray(frames[0] // 4 * 4 + 3).save(tmp_path / "smeared_gt.png")
    for name, (rows, columns), value in zip(("cavity", "myocardium"), ndimage.find_objects(label), (1, 2), strict=True):
        Image.fromarray(np.uint8(label == value)[rows, columns]).save(bitmap := io.BytesIO(), "PNG")
        corners = [[columns.start, rows.start], [columns.stop - 1, rows.stop - 1]]
        shapes.append(
            {
                "label": name,
                "shape_type": "mask",
                "points": corners,
                "mask": base64.b64encode(bitmap.getvalue()).decode(),
            }
        )
    (tmp_path / "bitmap.json").write_text(json.dumps({"shapes": shapes, "imageHeight": 240, "imageWidth": 320}))
    nib.save(nib.Nifti1Image(frames.T, np.eye(4)), tmp_path / "sparse.nii")
    nib.save(nib.Nifti1Image(np.uint8([label == 1, 0 * label, 0 * label]).T, np.eye(4)), tmp_path / "sparse_gt.nii")
    run_config(
        bundle_config("myocardium_2d", "evaluate.json"), dataset_dir=tmp_path, output_dir=tmp_path / "out", track=False
    )
    metrics = read_json(tmp_path / "out" / "metrics.json")
    assert (metrics["n"], metrics["failed"], metrics["unscorable"]) == (4, 0, 1)
    assert metrics["cavity_dice"]["min"] > 0.95 and metrics["wall_dice"]["min"] > 0.99


@pytest.mark.skipif(shutil.which("dciodvfy") is None, reason="needs dicom3tools")
@pytest.mark.parametrize(
    "tags", [{"SpecificCharacterSet": ["", "ISO 2022 IR 87"]}, {"SpecificCharacterSet": "ISO_IR 6", "PatientSex": "U"}]
)
def test_dciodvfy_passes_a_simulated_clip_and_its_segmentation(flash_clip, tmp_path, tags):
    source = pydicom.dcmread(flash_clip)
    source.update(tags)
    source.save_as(tmp_path / "a.dcm")
    write_dicom_segmentation(
        tmp_path / "seg.dcm",
        np.ones((source.NumberOfFrames, source.Rows, source.Columns), np.uint8),
        tmp_path / "a.dcm",
    )
    for path in (flash_clip, tmp_path / "seg.dcm"):
        printed = subprocess.run(["dciodvfy", path], capture_output=True, text=True, check=False).stderr
        assert printed and [line for line in printed.splitlines() if line.startswith("Error")] == []


def test_colour_jpeg_is_decoded_as_pydicom_does_also_into_a_file_and_its_mask_opens_in_itk(tmp_path, monkeypatch):
    jpegs = [as_jpeg(Image.fromarray(tint_colours("copper")[frame])) for frame in FRAMES]
    write_cine(path := tmp_path / "a.dcm", jpegs, FRAMES.shape[1:], np.ones(2), np.arange(len(jpegs)), colour=True)
    frames, expected = read_clip(path, tint="copper").frames, pydicom.dcmread(path).pixel_array
    assert np.abs(frames - find_tint(expected[0], "copper").grey(expected).astype(int)).max() <= 1
    monkeypatch.setattr("mce_monai.io.clip._MOST_BYTES_IN_MEMORY", 0)
    in_file = read_clip(path, tint="copper").frames
    assert isinstance(in_file.base, np.memmap) and (in_file == frames).all()
    write_mask(tmp_path / "a.nii.gz", frames, frames.shape[::-1], np.eye(4), calibrated=True)
    assert (sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "a.nii.gz")) == frames).all()
    dataset = pydicom.dcmread(path)
    dataset.Rows += 1
    dataset.save_as(path)
    with pytest.raises(InputError):
        read_clip(path)
