import json

import numpy as np
import pytest
import SimpleITK as sitk
from phantoms import DATA, dice, needs_data, save_dicom, save_nifti

from mce_monai.datasets.volume_layouts import decathlon_labels, find_volume_annotations
from mce_monai.errors import InputError
from mce_monai.io.meshes import write_surface
from mce_monai.transforms import LoadVolume, LoadVolumeLabel
from mce_monai.volume.grid import Volume
from mce_monai.volume.surface import extract_surface

BALL = np.linalg.norm(np.indices((30, 26, 22)).T - [17, 12, 10], axis=-1).T < 8
METRES = np.diag([0.0009, 0.0012, 0.0015, 1])


@pytest.fixture
def cetus_2014(tmp_path):
    (folder := tmp_path / "Patient1").mkdir()
    for number in range(1, 7):
        image = sitk.GetImageFromArray((200 - 150 * BALL).astype(np.uint8).T)
        image.SetSpacing(np.diag(METRES)[:3])
        sitk.WriteImage(image, folder / f"Patient1_frame{number:02d}.mhd")
    (folder / "Patient1_ED_ES_time.txt").write_bytes(b"ED = frame 1\r\nES = frame 4\r\n")
    vertices, faces = extract_surface(Volume(BALL[None].astype(np.float32), np.diag([0.9, 1.2, 1.5, 1])))
    open_top = faces[vertices[faces, 2].max(axis=1) < vertices[:, 2].max() - 1]
    for phase in ("ED", "ES"):
        write_surface(path := folder / f"Patient1_{phase}_truth.vtk", vertices / 1000, open_top)
        path.write_bytes(path.read_bytes().replace(b"SPACE=RAS", b""))  # the challenge's meshes name no space
    return tmp_path


def test_cetus_2014_is_read_as_metres_and_its_open_meshes_become_masks(cetus_2014):
    cases = find_volume_annotations(cetus_2014)
    assert [(case["phase"], case["image"].name[-6:]) for case in cases] == [("ED", "01.mhd"), ("ES", "04.mhd")]
    volume = LoadVolume()(cases[0]["image"])
    np.testing.assert_allclose(volume.pixdim, [0.9, 1.2, 1.5])
    assert "metres" in volume.meta["notes"]
    assert dice(LoadVolumeLabel()(cases[0]["label"], cases[0]["image"]).numpy()[0] > 0, BALL) > 0.96


def test_other_frames_are_paired_with_the_nearest_labelled_one(cetus_2014):
    extra = find_volume_annotations(cetus_2014, propagated_frames=9)[2:]
    assert [(c["image"].stem[-1], c["labelled_image"].stem[-1]) for c in extra] == [
        ("2", "1"),
        ("3", "4"),
        ("5", "4"),
        ("6", "4"),
    ]


def test_cetus_nifti_masks_at_255_in_metres(tmp_path):
    for suffix in ("ED", "ED_gt", "ES", "ES_gt"):
        save_nifti(tmp_path / "patient01" / f"patient01_{suffix}.nii.gz", 255 * BALL.astype(np.float32), METRES)
    cases = find_volume_annotations(tmp_path)
    label = LoadVolumeLabel()(cases[1]["label"])
    assert [case["phase"] for case in cases] == ["ED", "ES"]
    np.testing.assert_array_equal(label.numpy()[0], BALL)
    np.testing.assert_allclose(np.diag(label.affine), [0.9, 1.2, 1.5, 1], rtol=1e-6)


def test_a_decathlon_datalist(tmp_path):
    content = {
        "labels": {"0": "background", "4": "Left atrium"},
        "training": [{"image": "./imagesTr/a.nii.gz", "label": "labelsTr\\a.nii.gz"}],
    }
    (tmp_path / "dataset.json").write_text(json.dumps(content), encoding="utf-8-sig")
    assert decathlon_labels(tmp_path) == {"left_atrium": 4}
    assert find_volume_annotations(tmp_path)[0]["label"] == tmp_path / "labelsTr" / "a.nii.gz"
    with pytest.raises(InputError, match='"validation" list'):
        find_volume_annotations(tmp_path, "valid")


def test_dicom_and_flat_files_are_refused_with_advice(tmp_path):
    with pytest.raises(InputError, match="export a Cartesian volume"):
        LoadVolume()(save_dicom(tmp_path / "a.dcm", np.ones((3, 20, 20), np.uint8)))
    with pytest.raises(InputError, match="not a 3D volume"):
        LoadVolume()(save_nifti(tmp_path / "a.nii", np.ones((20, 20, 1), np.uint8)))


@needs_data
def test_acdc_phases_come_from_its_info_files():
    cases = find_volume_annotations(DATA / "acdc", "valid")
    assert sorted(case["phase"] for case in cases) == ["ED"] * 20 + ["ES"] * 20
