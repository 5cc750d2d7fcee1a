"""Which files of a data set belong to a split, and to a patient."""

import json

import pytest

from mce_monai.datasets.layouts import find_annotations, has_split
from mce_monai.datasets.volume_layouts import find_volume_annotations
from mce_monai.errors import InputError


@pytest.fixture(params=[find_annotations, find_volume_annotations], ids=["2D", "3D"])
def find(request):
    return request.param


def traced(root, *places):
    for place in places:
        (root / place).parent.mkdir(parents=True, exist_ok=True)
        (root / f"{place}.nii.gz").touch()
        (root / f"{place}_gt.nii.gz").touch()
    return root


def patients(cases):
    return [case["patient"] for case in cases]


@pytest.mark.parametrize(("train", "valid"), [("train", "val"), ("training", "validation"), ("Train", "Valid")])
def test_a_split_is_found_in_its_usual_spellings(tmp_path, find, train, valid):
    traced(tmp_path, f"{train}/p1_ED", f"{train}/p2_ED", f"{valid}/p3_ED", "test/p4_ED")
    found = {split: patients(find(tmp_path, split)) for split in ("train", "valid", "val", "test")}
    assert found == {"train": ["p1", "p2"], "valid": ["p3"], "val": ["p3"], "test": ["p4"]}
    assert has_split(tmp_path, "valid") and not has_split(tmp_path / train, "valid")


@pytest.mark.parametrize(
    ("places", "split"),
    [
        (["train/p1_ED"], "valid"),
        (["train/p1_ED", "holdout/p2_ED"], "valid"),
        (["training/p1_ED", "testing/p2_ED"], "valid"),
        (["p1/p1_ED", "valid/p2_ED"], "train"),
        (["images/train/p1_ED", "images/val/p2_ED"], "valid"),
        (["train/p1_ED", "valid/p2_ED"], "vaild"),
        (["p1_ED", "p2_ED"], "test"),
    ],
)
def test_a_missing_split_is_an_error(tmp_path, find, places, split):
    with pytest.raises(InputError, match=f"no subfolder {split}/"):
        find(traced(tmp_path, *places), split)


def test_two_spellings_of_a_split_are_not_chosen_between(tmp_path, find):
    traced(tmp_path, "val/p1_ED", "validation/p2_ED")
    with pytest.raises(InputError, match="val/ and validation/"):
        find(tmp_path, "valid")
    assert patients(find(tmp_path, "validation")) == ["p2"]


def test_a_data_set_that_is_not_split_is_read_whole_also_below_a_splits_name(tmp_path, find):
    folder = traced(tmp_path / "train", "p1/p1_ED", "p2/p2_ED")
    assert patients(find(folder, "train")) == patients(find(folder, "valid")) == ["p1", "p2"]


@pytest.mark.parametrize("folder", ["images", "Labels", "masks", "imagesTr", "data/img", "A4C/images", "ground_truth"])
def test_a_folder_for_a_kind_of_file_names_no_patient(tmp_path, find, folder):
    traced(tmp_path / "loose" / "train" / folder, "p1_ED", "p1_ES", "p2-ED", "p2-ES")
    assert patients(find(tmp_path / "loose")) == ["p1", "p1", "p2", "p2"]
    traced(tmp_path / "nested", f"{folder}/p1/a", f"{folder}/p2/a", f"p3/{folder}/a", f"p3/{folder}/b")
    assert sorted(patients(find(tmp_path / "nested"))) == ["p1", "p2", "p3", "p3"]


def test_a_folder_whose_name_only_begins_like_such_a_one_is_a_patient(tmp_path, find):
    traced(tmp_path, "scan1/rest_ED", "scan1/stress_ED", "scan2/rest_ED")
    assert patients(find(tmp_path)) == ["scan1", "scan1", "scan2"]


def test_a_decathlon_split_is_the_list_of_that_name(tmp_path):
    lists = {"training": "p1", "validation": "p2"}
    content = {name: [{"image": f"imagesTr/{own}.nii", "label": f"labelsTr/{own}.nii"}] for name, own in lists.items()}
    (tmp_path / "dataset.json").write_text(json.dumps(content))
    assert [patients(find_volume_annotations(tmp_path, split)) for split in ("training", "val")] == [["p1"], ["p2"]]
    with pytest.raises(InputError, match='"test" list'):
        find_volume_annotations(tmp_path, "test")
