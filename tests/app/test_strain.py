"""Strain and wall motion from a file to its result, its report and a study."""

import json
import shutil

import numpy as np
import pytest
from phantoms import DATA, load_nifti, needs_data, read_csv, read_json

import mce_monai
from mce_monai import Result
from mce_monai.app.report.wall_motion import wall_motion_eye
from mce_monai.clinical.edits import Edits
from mce_monai.motion import memory
from mce_monai.pipeline.analysis import Analysis
from mce_monai.pipeline.options import Options
from mce_monai.pipeline.stages import ClipStages


@pytest.fixture(scope="module")
def study(tmp_path_factory, cli, speckle_clip):
    """The output of a study that takes one simulated clip as its A4C, and another as its A3C."""
    folder = tmp_path_factory.mktemp("strain")
    other = folder / "other.dcm"
    other.write_bytes(speckle_clip.read_bytes()[:-1] + b"\1")
    (folder / "table.csv").write_text(f"file,subject,view\n{speckle_clip},one,A4C\n{other},one,A3C", encoding="utf-8")
    assert cli("study", folder / "table.csv", "-o", folder / "out") == 0
    return folder / "out"


def test_a_result_has_the_true_gls_and_keeps_its_tracks_out_of_its_record(study, speckle_clip):
    folder, truth = study / speckle_clip.stem, read_json(next(speckle_clip.parent.glob("*_truth.json")))
    result = Result.load(folder)
    assert result.measures["gls_low_percent"] < truth["gls_percent"] < result.measures["gls_high_percent"]
    assert "tracks" not in read_json(folder / "result.json")["details"]
    (beat,) = result.tracks
    assert np.shape(beat["points"]) == (len(beat["frames"]), 3, 37, 2)
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert all(part in page for part in ('id="wall-curves"', 'class="walls"', f'"tracks":{{"{beat["frames"][0]}":[['))


def test_a_study_takes_its_global_strain_from_the_tracked_views(study):
    (row,) = read_csv(study / "study.csv")
    views = [float(row[f"{view}_gls_percent"]) for view in ("a3c", "a4c")]
    assert float(row["global_strain_percent"]) == pytest.approx(np.mean(views), abs=0.01)
    assert {own["method"] for own in read_csv(study / "strain.csv")} == {"speckle"}
    assert 'class="walls"' in (study / "report.html").read_text(encoding="utf-8")
    assert "Carried over" not in (study / "columns.html").read_text(encoding="utf-8")


def test_a_study_gives_no_global_strain_from_results_of_an_earlier_release(study, tmp_path, cli):
    folder = shutil.copytree(study, tmp_path / "out")
    record = read_json(folder / "other" / "result.json")
    record["measures"] = {name: value for name, value in record["measures"].items() if not name.startswith("gls")}
    (folder / "other" / "result.json").write_text(json.dumps(record), encoding="utf-8")
    (folder / "other" / "strain.csv").write_text("place,segment,strain_percent,tracking\nleft basal,5,-8,0.7\n")
    (folder / "study.csv").unlink()
    assert cli("study", study.parent / "table.csv", "-o", folder) == 0
    (row,) = read_csv(folder / "study.csv")
    assert "global_strain_percent" not in row and "no global strain" in row["notes"]
    assert [own["method"] for own in read_csv(folder / "strain.csv")] == ["strips"] + ["speckle"] * 6


def test_an_edit_that_leaves_the_beat_alone_tracks_nothing(speckle_clip, monkeypatch):
    analysis = Analysis(ClipStages(Options(command="segment")), speckle_clip)
    before = analysis.under().findings.measures["gls_percent"]
    monkeypatch.delattr(memory, "track_beat")
    after = analysis.under(Edits(dropped_segments=(3,))).findings
    assert after.measures["gls_percent"] == before


def test_a_segment_in_two_views_is_drawn_as_the_worse():
    rows = [{"segment": 14, "wall_motion": name, "strain_percent": None} for name in ("akinetic", "normal", None)]
    assert wall_motion_eye(rows)["segments"][13]["tip"] == "apical septal: akinetic"


def test_contrast_has_wall_motion_from_its_borders_and_no_beat_across_an_unrecorded_flash(tmp_path, cli):
    small = ("--size", 320, 270, "--refill-s", 3)
    assert cli("simulate", "contrast", "-o", tmp_path, "--seed", 4, "--effects", "unrecorded_flash", *small) == 0
    result = mce_monai.segment(next(tmp_path.glob("*.dcm")))
    end, beats = read_json(next(tmp_path.glob("*_truth.json")))["flash_end_frame"], result.tables["beats"]
    ends = zip(beats["ed_frame"], beats["es_frame"], beats["used"], strict=True)
    assert [used for ed, es, used in ends if ed < end <= es + 1] == [False] and any(beats["used"])
    assert result.measures["wall_motion_method"] == "borders" and "gls_percent" not in result.measures
    assert None not in result.tables["strain"]["inward_motion_percent"]
    assert any("wall motion comes from the borders" in note for note in result.notes)


def test_a_fast_contraction_in_a_clips_first_frames_is_no_change_of_depth(tmp_path, cli):
    options = "--seed 2 --no-defect --stress --size 384 324 --frame-rate 15 --refill-s 10"
    assert cli("simulate", "contrast", "-o", tmp_path, *options.split()) == 0
    result = mce_monai.segment(next(tmp_path.glob("*.dcm")))
    assert "scale_changes" not in result.reason_codes and "edv_ml" in result.measures


def test_a_volume_has_an_interval_that_holds_its_truth(heart):
    result = mce_monai.segment3d([heart / f"{heart.name}_{phase}.nii.gz" for phase in ("ED", "ES")], pair=True)
    for name, phase in (("edv", "ED"), ("esv", "ES")):
        true_ml = (
            load_nifti(heart / f"{heart.name}_{phase}_gt.nii.gz").astype(bool).sum() * np.prod(result.spacing_mm) / 1000
        )
        assert result.measures[f"{name}_low_ml"] < true_ml < result.measures[f"{name}_high_ml"] < 1.5 * true_ml


@needs_data
@pytest.mark.parametrize("patient", ["patient0003", "patient0005", "patient0009"])
def test_no_real_segment_is_given_an_impossible_strain(patient):
    path = DATA / "camus" / "sequences" / patient / f"{patient}_4CH_half_sequence.nii.gz"
    strains = [own for own in mce_monai.segment(path).tables["strain"]["strain_percent"] if own is not None]
    assert all(-40 < strain < 2 for strain in strains)
