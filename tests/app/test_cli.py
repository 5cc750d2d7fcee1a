import os
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from phantoms import CINE, dice, load_nifti, read_csv, read_json, region, save_dicom
from PIL import Image

from mce_monai.io.reader import read_clip
from mce_monai.shape.boxes import box_from_landmarks


@pytest.fixture(scope="module")
def cine(tmp_path_factory, cli):
    folder = tmp_path_factory.mktemp("cine")
    assert cli("segment", CINE, "-o", folder) == 0
    return folder / CINE.stem


def mask_in(folder):
    return load_nifti(folder / f"{folder.name}_seg.nii.gz")


def test_help_does_not_import_torch():
    script = (
        "import sys; from mce_monai.app import cli; cli.build_parser().format_help(); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_the_real_cine_gets_contours_on_its_left_ventricle_and_no_millimetres(cine):
    result, mask = read_json(cine / "result.json"), mask_in(cine)
    assert (result["status"], result["spacing_mm"], result["frames"], result["measures"]["modality"]) == (
        "ok",
        None,
        30,
        "bmode",
    )
    assert (
        {"result.json", *result["files"]}
        == {path.name for path in cine.iterdir()}
        >= {"overlay.png", "contours.json", "report.html"}
    )
    assert mask.shape == (320, 240, 30)
    # Read off the picture: mid-cavity, the right ventricle, the left atrium, and the septum.
    assert (mask[178, 100] == 1).all() and not mask[128, 120].any() and not mask[182, 168].any()
    assert (mask[154, 108] == 2).mean() > 0.6
    rows = read_csv(cine / "frames.csv")
    assert float(rows[29]["time_s"]) == pytest.approx(29 * 0.033333)
    assert float(rows[0]["cavity_area_px"]) == pytest.approx((mask[..., 0] == 1).sum(), rel=0.01)
    assert not [name for name in [*rows[0], *result["measures"]] if name.endswith(("_mm", "_mm2", "_ml"))]


def test_a_bad_file_costs_one_line_and_the_others_still_run(tmp_path, cli, capsys):
    frame = read_clip(CINE).frames[10]
    (folder := tmp_path / "in").mkdir()
    (folder / "a cut.dcm").write_bytes(CINE.read_bytes()[:3000])
    for name, picture in {
        "blank": 0 * frame,
        "noise": np.random.default_rng(0).integers(0, 255, frame.shape),
        "upside down": frame[::-1],
        "zoë": frame,
    }.items():
        Image.fromarray(picture.astype(np.uint8)).save(folder / f"{name}.png")
    assert cli("segment", folder, "-o", tmp_path / "out") == 1
    assert len([line for line in capsys.readouterr().err.splitlines() if "a cut.dcm: " in line]) == 1
    statuses = [row["status"] for row in read_csv(tmp_path / "out" / "summary.csv")]
    assert [status == "ok" for status in statuses] == [False] * 3 + [True] * 2
    assert read_json(tmp_path / "out" / "blank" / "result.json")["reasons"] == [
        "the picture shows no ultrasound sector"
    ]


@pytest.mark.parametrize("name", ["$print(1)", "@model", "2024_01", "a,b#c", "=cmd()", "<script>alert(1)<"])
def test_odd_file_names_stay_text(tmp_path, cli, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(read_clip(CINE).frames[10]).save(f"{name}.png")
    assert cli("segment", f"{name}.png", "-o", name) == 0
    assert read_csv(tmp_path / name / "summary.csv")[0]["name"].removeprefix("'") == name
    assert "<script>alert" not in (tmp_path / name / name / "report.html").read_text(encoding="utf-8")


def test_a_given_box_a_given_scale_and_given_frames_are_used(cine, tmp_path, cli):
    box = box_from_landmarks(np.array(read_json(cine / "contours.json")["landmarks_px"])).mean(axis=0).round(1)
    assert (
        cli("segment", CINE, "-o", tmp_path, "--box", *box, "--spacing-mm", 1.02, "--ed-frames", 20, "--es-frames", 4)
        == 0
    )
    assert dice(mask_in(tmp_path / CINE.stem) == 1, mask_in(cine) == 1) > 0.88
    (beat,) = read_csv(tmp_path / CINE.stem / "beats.csv")
    assert (beat["ed_frame"], beat["es_frame"]) == ("20", "4")
    assert 60 < float(beat["edv_ml"]) < 200


def test_two_clips_give_a_biplane_ef(cine, tmp_path, cli):
    shutil.copy(CINE, tmp_path / "other.dcm")
    assert cli("segment", CINE, tmp_path / "other.dcm", "--biplane", "--no-report", "-o", tmp_path) == 0
    measures = read_json(tmp_path / "other" / "result.json")["measures"]
    assert measures["biplane_ef_percent"] == pytest.approx(
        read_json(cine / "result.json")["measures"]["ef_percent"], abs=0.5
    )
    assert not (tmp_path / "other" / "report.html").exists()


def test_a_long_clip_is_held_once_in_8_bits(tmp_path, cli, cine):
    frames = np.kron(np.tile(read_clip(CINE).frames, (2, 1, 1)), np.ones((1, 5, 5), np.uint8))
    path = save_dicom(tmp_path / "long.dcm", frames, regions=[region(0, 0, 1599, 1199, (0.02, 0.02))], FrameTime=33)
    tracemalloc.start()
    assert cli("segment", path, "-o", tmp_path) == 0
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.8 * frames.nbytes


@pytest.mark.parametrize("true_masks", [False, True])
def test_perfusion_of_a_simulated_tinted_clip_matches_its_truth(flash_clip, tmp_path, cli, true_masks):
    given = ["--segmentation", flash_clip.with_name(f"{flash_clip.stem}_gt.nii.gz")] * true_masks
    assert (
        cli(
            "perfusion",
            flash_clip,
            "-o",
            tmp_path,
            "--view",
            "A4C",
            "--dynamic-range-db",
            50,
            "--modality",
            "auto",
            *given,
        )
        == 0
    )
    truth, result = (
        read_json(flash_clip.with_name(f"{flash_clip.stem}_truth.json")),
        read_json(tmp_path / flash_clip.stem / "result.json"),
    )
    assert (result["measures"]["modality"], result["measures"]["flash_end_frame"]) == (
        "contrast",
        truth["flash_end_frame"],
    )
    assert "simulated" in result["model"]["trained_on"]["data"]
    pairs = [
        (r, t)
        for r, t in zip(read_csv(tmp_path / flash_clip.stem / "perfusion.csv"), truth["segments"], strict=True)
        if r["status"] == "ok"
    ]
    assert [true for _, true in pairs] == [true for true in truth["segments"] if not true["obscured"]]
    assert np.median([abs(float(row["beta_per_s"]) / true["beta_per_s"] - 1) for row, true in pairs]) < 0.15
    assert min(pairs, key=lambda pair: float(pair[0]["relative_flow_per_s"]))[1]["defect"]


def test_a_study_merges_views_and_stages_and_survives_a_missing_file(flash_clip, tmp_path, cli):
    for options in (["--stress"], ["--view", "A2C"]):
        cli("simulate", "contrast", "-o", tmp_path, "--seed", 3, "--size", 320, 270, "--frame-rate", 18, *options)
    (tmp_path / "study.csv").write_text(
        "Subject;Stage;View;File;Dynamic range dB;Notes\n"
        f"<b>1;baseline;4CH;{flash_clip};50;x\n<b>1;Baseline;a2c;simulated0003_A2C_rest.dcm;50;\n"
        "<b>1;peak;A4C;simulated0003_A4C_stress.dcm;50,0;\n2;;A4C;missing.dcm;;\n"
    )
    out = tmp_path / "out"
    assert cli("study", tmp_path / "study.csv", "-o", out) == 1
    assert [row["status"] == "failed" for row in read_csv(out / "summary.csv")] == [False, False, False, True]
    assert 35 < float(read_csv(out / "study.csv")[0]["biplane_ef_percent"]) < 75
    segments = read_csv(out / "segments.csv")
    assert sum(row["status"] == "not_in_view" for row in segments if row["stage"] == "baseline") == 4
    reserves = [float(row["flow_reserve"]) for row in segments if row["flow_reserve"]]
    assert min(reserves) < 1.5 < 1.7 < max(reserves)
    assert float(read_csv(out / "study.csv")[1]["lad_flow_reserve_low"]) > 0
    assert "Carried over" not in (out / "columns.html").read_text(encoding="utf-8")
    page = (out / "report.html").read_text(encoding="utf-8")
    assert page.count('class="bullseye"') - page.count('class="walls"') == 3 and "<b>1" not in page


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("view,file,subject,frame_rte\nA4C,a,1,5", "line 2: unknown column 'frame_rte'; did you mean 'frame_rate'"),
        ("view,file,subject\nA4C,a,S7\nA2C,b,s7", "'S7' and 's7'"),
        ("view,file,subject,height_cm\nA4C,a,1,1.8", "from 30 to 250"),
        ("view,file,subject\nA4C,a,1\nPLAX,b,1", "line 3: the view"),
        ("view,file,subject,tint\nA4C,a,1,$x", "name of a Matplotlib map"),
    ],
)
def test_a_faulty_study_table_is_refused_before_any_clip_runs(tmp_path, cli, capsys, table, cause):
    (tmp_path / "a.csv").write_text(table)
    assert cli("study", tmp_path / "a.csv", "-o", tmp_path / "out") == 1
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_rerun_leaves_no_stale_report_and_a_mask_needs_one_input(cine, tmp_path, cli, capsys):
    shutil.copytree(cine, tmp_path / cine.name)
    assert cli("segment", CINE, "-o", tmp_path, "--no-report") == 0
    assert not (tmp_path / cine.name / "report.html").exists()
    assert cli("segment", CINE, "other.dcm", "-o", tmp_path, "--segmentation", "mask.nii.gz") == 1
    assert "belongs to one input" in capsys.readouterr().err


def test_two_ranks_share_the_commands_inputs_and_write_one_summary(tmp_path):
    for frame in (0, 10, 20):
        Image.fromarray(read_clip(CINE).frames[frame]).save(tmp_path / f"frame{frame}.png")
    launch = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d"]
    launch += ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    command = ["-m", "mce_monai", "segment", *tmp_path.glob("*.png"), "-o", tmp_path / "out", "--no-report"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    done = subprocess.run(
        [sys.executable, *launch, *command], capture_output=True, text=True, env=environment, timeout=400, check=False
    )
    assert done.returncode == 0 and done.stderr.count("3 ok, 0 review, 0 failed") == 1, done.stderr
    assert [row["status"] for row in read_csv(tmp_path / "out" / "summary.csv")] == ["ok"] * 3
