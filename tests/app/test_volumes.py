"""3D echo in any direction, through the whole beat, and from the files that scanners export."""

import nibabel as nib
import nrrd
import numpy as np
import pydicom
import pytest
from phantoms import ROOT, camus_like, config, dice, load_nifti, read_json, save_dicom, save_nifti
from pydicom import uid

import mce_monai
from mce_monai.app.workflow import run_config
from mce_monai.autocontext.assessment import assess_region
from mce_monai.clinical.checks import judge
from mce_monai.io.volumes import read_volume
from mce_monai.networks import AutocontextModel
from mce_monai.transforms import LoadVolumeLabel
from mce_monai.volume.grid import Volume

SPACING = 1.25


@pytest.fixture(scope="module")
def beat(heart):
    return tuple(load_nifti(heart / f"simulated2000_4d{suffix}.nii.gz") for suffix in ("", "_gt"))


@pytest.fixture(scope="module")
def segment():
    return mce_monai.Pipeline("segment3d", spacing_mm=SPACING)


def test_the_whole_curve_is_right_with_the_valve_open_and_its_marks_are_its_own_numbers(beat, segment):
    result, true = segment(beat[0]), beat[1].sum(axis=(0, 1, 2)) * SPACING**3 / 1000
    curve, measures = result.tables["frames"]["cavity_volume_ml"], result.measures
    np.testing.assert_allclose(curve, true, rtol=0.08)
    assert (result.status, measures["es_frame"]) == ("ok", true.argmin())
    assert (measures["edv_ml"], measures["esv_ml"]) == (curve[measures["ed_frame"]], curve[measures["es_frame"]])


def test_a_part_of_a_beat_or_of_the_ventricle_asks_for_review(beat, segment):
    assert "no whole beat" in str(segment(beat[0][..., :3]).reasons)
    depths = np.flatnonzero(beat[1][..., 0].any(axis=(0, 1)))
    assert "base is outside" in str(segment(beat[0][:, :, : depths[len(depths) * 7 // 10], 0]).reasons)


@pytest.mark.parametrize(("order", "flips"), [((0, 1, 2), (0, 2)), ((2, 0, 1), ()), ((1, 2, 0), (1, 2))])
def test_any_direction_gives_the_same_mask(beat, segment, order, flips):
    plain, turned = (segment(volume) for volume in (beat[0][..., 0], np.flip(beat[0][..., 0].transpose(order), flips)))
    assert (
        turned.status == "ok"
        and dice(np.flip(turned.mask, flips).transpose(np.argsort(order)) > 0, plain.mask > 0) > 0.99
    )


def test_an_identity_affine_that_makes_a_heart_too_small_is_flagged(beat, tmp_path):
    result = mce_monai.segment3d(save_nifti(tmp_path / "a.nii", beat[0][..., 0], np.eye(4)))
    assert result.status == "review" and "size" in result.reasons[0]


def test_planes_and_forests_that_disagree_or_are_unsure_ask_for_review():
    cavity = np.pad(np.ones((6, 6, 6), np.float32), 5)
    found, image = (
        [Volume(np.stack([1 - cavity, cavity]), np.eye(4))],
        [Volume(np.uint8(90 - 60 * cavity)[None], np.eye(4))],
    )
    assert [len(judge(assess_region(found, image, 0, agreement=np.array([own]))).reasons) for own in (0.97, 0.8)] == [
        0,
        1,
    ]
    # As sure as the forests were of the lone ES volumes of ACDC that they got wrong.
    unsure = [Volume(np.stack([1 - 0.84 * cavity, 0.84 * cavity]), np.eye(4))]
    assert judge(assess_region(unsure, image, 0)).reasons == ["the forests are unsure of the region"]
    # Forests that only follow planes are sure more easily, so they must be surer.
    middling = [Volume(np.stack([1 - 0.86 * cavity, 0.86 * cavity]), np.eye(4))]
    alone, after_planes = (judge(assess_region(middling, image, 0, agreement=own)) for own in (None, np.ones(1)))
    assert (len(alone.reasons), len(after_planes.reasons)) == (0, 1)


def test_es_is_cut_in_the_planes_of_its_ed(heart):
    ed, es = (heart / f"simulated2000_{phase}.nii.gz" for phase in ("ED", "ES"))
    result, truths = (
        mce_monai.segment3d([ed, es]),
        [load_nifti(str(own).replace(".nii", "_gt.nii")) for own in (ed, es)],
    )
    assert result.status == "ok" and dice(result.mask > 0, truths[1] > 0) > 0.9
    assert result.measures["ef_percent"] == pytest.approx(100 * (1 - truths[1].sum() / truths[0].sum()), abs=4)
    assert (result.mask != mce_monai.segment3d(es).mask).any()


def test_our_own_surface_is_read_back_as_its_mask(heart, tmp_path, cli):
    source = heart / "simulated2000_ED.nii.gz"
    assert cli("segment3d", source, "-o", tmp_path, "--no-report") == 0
    label = LoadVolumeLabel()(tmp_path / "simulated2000_ED" / "simulated2000_ED_surface.vtk", source)
    assert (
        dice(label.numpy()[0] > 0, load_nifti(tmp_path / "simulated2000_ED" / "simulated2000_ED_seg.nii.gz") > 0) > 0.98
    )


def item(**values):
    dataset = pydicom.Dataset()
    dataset.update(values)
    return [dataset]


def save_qlab(path, values):
    dataset = pydicom.dcmread(save_dicom(path, values.T[:, 0], FrameTime=40, PhysicalDeltaX=0.1, PhysicalDeltaY=0.11))
    dataset.add_new(0x30011001, "UL", values.shape[2])
    dataset.add_new(0x30011003, "FD", 0.12)
    dataset.PixelData = values.tobytes(order="F")
    dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    dataset.save_as(path)
    return path


def save_enhanced(path, values):
    slices = [
        (t, z, kind)
        for kind in ("FLOW_VELOCITY", "TISSUE_INTENSITY")
        for z in range(values.shape[2])[::-1]
        for t in range(values.shape[3])
    ]
    groups = [
        item(
            PlanePositionVolumeSequence=item(ImagePositionVolume=[0, 0, 1.2 * z]),
            TemporalPositionSequence=item(TemporalPositionTimeOffset=0.04 * t),
            ImageDataTypeSequence=item(DataType=kind),
        )[0]
        for t, z, kind in slices
    ]
    frames = np.stack([values[:, :, z, t].T * (kind == "TISSUE_INTENSITY") for t, z, kind in slices])
    shared = item(PixelMeasuresSequence=item(PixelSpacing=[1.1, 1.0]))
    return save_dicom(
        path,
        frames,
        SOPClassUID=uid.EnhancedUSVolumeStorage,
        SharedFunctionalGroupsSequence=shared,
        PerFrameFunctionalGroupsSequence=groups,
    )


def save_sequence(path, values):
    fields = {"space": "left-posterior-superior", "space directions": [[np.nan] * 3, *np.diag([1, 1.1, 1.2])]}
    fields |= {"kinds": ["list", *["domain"] * 3], "units": ["s", "", "", ""], "axis 0 index values": "0 0.04 0.08"}
    nrrd.write(str(path := path.with_suffix(".seq.nrrd")), np.moveaxis(values, 3, 0), fields)
    return path


@pytest.mark.parametrize("save", [save_qlab, save_enhanced, save_sequence])
def test_exported_volumes_are_read_in_3d_and_refused_in_2d(tmp_path, save):
    values = np.random.default_rng(0).integers(0, 255, (24, 20, 18, 3), np.uint8)
    file = read_volume(path := save(tmp_path / "a.dcm", values))
    np.testing.assert_array_equal(file.values, values)
    np.testing.assert_allclose([file.spacing, file.times_s], [[1, 1.1, 1.2], [0, 0.04, 0.08]], atol=1e-6)
    assert any(words in mce_monai.segment(path).reasons[0] for words in ("segment3d", "not a 2D"))


def test_a_qlab_export_is_segmented_and_its_mask_lies_on_it(beat, tmp_path, cli):
    assert (
        cli("segment3d", save_qlab(tmp_path / "a.dcm", beat[0][..., [0, 4]]), "--spacing-mm", SPACING, "-o", tmp_path)
        == 0
    )
    assert dice(load_nifti(tmp_path / "a" / "a_seg.nii.gz") > 0, beat[1][..., [0, 4]] > 0) > 0.9


def test_hearts_are_built_from_views_and_from_stacks_and_train_planes_with_forests(tmp_path, cli):
    for path in list(camus_like(tmp_path / "views", 2).glob("*/*")):
        nib.save(nib.load(path), path.with_name(path.name.replace("4CH", "2CH")))
    x, y, z = np.indices((60, 60, 9)) * np.array([2, 2, 10])[:, None, None, None]
    for phase, radius in (("ED", 27), ("ES", 20)):
        left, right = (np.hypot(np.hypot(x - middle, y - 60) / radius, z / 82) < 1 for middle in (75, 40))
        for suffix in ("", "_gt"):
            save_nifti(
                tmp_path / "stacks" / "p" / f"p_{phase}{suffix}.nii.gz",
                np.uint8(np.where(left, 3, right)),
                np.diag([2, 2, 10, 1]),
            )
    for options in (["views"], ["views", "--plain", "--seed", 1], ["stacks"]):
        assert (
            cli(
                "simulate",
                "volume",
                "--size",
                64,
                "--frames",
                2,
                "-o",
                tmp_path / "set",
                "--anatomy",
                tmp_path / options[0],
                *options[1:],
            )
            == 0
        )
    for folder in (tmp_path / "set").iterdir():
        volume, ed, es = (load_nifti(folder / f"{folder.name}_{part}.nii.gz") for part in ("ED", "ED_gt", "ES_gt"))
        assert 0.3 < es.sum() / ed.sum() < 0.7 and np.median(volume[ed > 0]) < np.percentile(volume[volume > 0], 50)
    overlays = [
        config("ventricle_3d", "train"),
        ROOT / "configs" / "echo_3d.json",
        ROOT / "configs" / "mixed_hearts.json",
    ]
    keys = {"stages::0::network_steps": 12, "trees": 3, "min_samples": 20, "held_out": 0.4, "track": False}
    run_config(overlays, dataset_dir=tmp_path / "set", output_dir=tmp_path / "out", **keys)
    assert AutocontextModel.load(tmp_path / "out" / "model.pt").faces_probe
    assert read_json(tmp_path / "out" / "metrics.json")["cavity_dice"]["mean"] > 0.6
