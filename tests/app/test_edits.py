"""Corrections that come with a command: they are recorded, kept, and carried to the whole clip."""

import shutil
from datetime import date

import numpy as np
import pydicom
import pytest
from phantoms import CINE, dice, load_nifti, read_csv, read_json, save_dicom, save_nifti

import mce_monai
from mce_monai import Result
from mce_monai.shape.landmarks import label_from_landmarks


@pytest.fixture(scope="module")
def first_run(tmp_path_factory, cli):
    folder = tmp_path_factory.mktemp("edits")
    save_nifti(folder / "clip.nii.gz", pydicom.dcmread(CINE).pixel_array[..., 0].T, np.diag([1.02, 1.02, 1, 1]))
    assert cli("segment", folder / "clip.nii.gz", "-o", folder / "out", "--no-report") == 0
    return folder


@pytest.fixture
def rerun(first_run, tmp_path, cli):
    top = shutil.copytree(first_run, tmp_path / "copy")

    def run(*options, mask=None, status=0):
        given = (
            []
            if mask is None
            else ["--segmentation", save_nifti(top / "mask.nii.gz", mask.T, np.diag([1.02, 1.02, 1, 1]))]
        )
        assert cli("segment", top / "clip.nii.gz", "-o", top / "out", "--no-report", *given, *options) == status
        return Result.load(top / "out" / "clip")

    return run


def widened(result, frame):
    points = result.landmarks[frame]
    return label_from_landmarks((points - points.mean(axis=0)) * [1.15, 1] + points.mean(axis=0), (240, 320))


@pytest.mark.parametrize("has_wall", [True, False])
@pytest.mark.parametrize("beside", [0, 1])
def test_a_traced_es_gives_the_esv_although_its_neighbours_were_smaller(first_run, rerun, has_wall, beside):
    before = Result.load(first_run / "out" / "clip")
    es, mask = before.tables["beats"]["es_frame"][0] + beside, np.zeros_like(before.mask)
    mask[es] = widened(before, es) if has_wall else widened(before, es) == 1
    after = rerun(mask=mask)
    assert after.tables["beats"]["es_frame"][0] == es and dice(after.mask[es] == 1, mask[es] == 1) > 0.98
    assert after.measures["esv_ml"] == pytest.approx(1.15**2 * before.tables["frames"]["volume_ml"][es], rel=0.06)
    assert after.edits == [f"contour traced in frame {es}"] and after.automatic["measures"] == before.measures
    assert rerun().measures == after.measures


def test_one_changed_frame_of_our_own_mask_is_one_tracing_and_a_second_change_adds_to_it(first_run, rerun):
    before = Result.load(first_run / "out" / "clip")
    mask = load_nifti(first_run / "out" / "clip" / "clip_seg.nii.gz").T.copy()
    mask[3] = widened(before, 3)
    after = rerun(mask=mask)
    assert [frame for frame, quality in enumerate(after.tables["frames"]["quality"]) if quality == 1] == [3]
    mask = after.mask.copy()
    mask[20] = widened(after, 20)
    assert rerun(mask=mask).edits == ["contour traced in frames 3, 20"]
    mask[np.arange(30) != 20] = 0
    assert rerun(mask=mask).edits == ["contour traced in frame 20"]


def test_given_frames_are_recorded_and_kept_but_wrong_ones_are_not(rerun):
    assert rerun("--es-frames", 99, status=1).edits == []
    given = rerun("--ed-frames", 2, "--es-frames", 11)
    assert read_csv(given.folder.parent / "summary.csv")[0]["edits"] == "ED given as frame 2; ES given as frame 11"
    again = rerun("--redo")
    assert (again.measures, again.edits, again.tables["beats"]["es_frame"]) == (given.measures, given.edits, [11])
    (change,) = read_json(given.folder / "edits.json")["main"]["history"]
    assert change["measures_after"]["ef_percent"] == given.measures["ef_percent"] and change["action"] == "options"
    assert mce_monai.segment(given.folder.parents[1] / "clip.nii.gz").save(given.folder.parent).name == "clip-2"


def test_the_last_given_frames_hold_whichever_were_given_before(rerun):
    both, es_alone = ["ED given as frame 20", "ES given as frame 4"], ["ES given as frame 4"]
    for edits in (both, es_alone, both):
        assert rerun(*(["--ed-frames", 20] if edits == both else []), "--es-frames", 4).edits == edits


def test_damaged_edits_fail_their_result_and_are_left_alone(rerun, capsys):
    path = rerun("--es-frames", 11).folder / "edits.json"
    path.write_text(damaged := path.read_text().replace('"es_frames":[11]', '"es_frames":[-1]'))
    assert rerun(status=1).status == "failed" and path.read_text() == damaged
    assert "edits.json: main.edits.es_frames" in "".join(capsys.readouterr())


def test_pages_tell_files_of_one_name_apart_and_say_when_they_were_analysed(tmp_path, cli):
    for patient in ("p1", "p2"):
        (tmp_path / "secret" / patient).mkdir(parents=True)
        save_dicom(tmp_path / "secret" / patient / "IM_0001", pydicom.dcmread(CINE).pixel_array[0, ..., 0])
    for inputs in ([tmp_path / "secret"], sorted(tmp_path.glob("secret/*/*"))):
        assert cli("segment", *inputs, "-o", tmp_path / "out", "--redo") == 0
        for page in ("index.html", "IM_0001-2/report.html"):
            text = (tmp_path / "out" / page).read_text(encoding="utf-8")
            assert "p2/IM_0001" in text and str(date.today().year) + "-" in text and "secret" not in text
