"""Many inputs, reruns, faults, and several processes."""

import errno
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from mlflow import MlflowClient
from phantoms import CINE, ROOT, camus_like, config, contents, load_nifti, read_csv, read_json, save_nifti
from PIL import Image

from mce_monai.app.workflow import run_config
from mce_monai.engines import BoxTrainer, ForestTrainer
from mce_monai.errors import InputError
from mce_monai.io.reader import read_clip
from mce_monai.networks import MyocardiumModel
from mce_monai.records import outputs

TRAIN = config("myocardium_2d", "train")
SMALL = {"box_options": {"size": 32, "widths": [4, 4, 4]}, "crop_size": [24, 32], "reach": 4, "trees": 3, "workers": 0}


@pytest.fixture
def cohort(tmp_path):
    for number, frame in enumerate(read_clip(CINE).frames[:9]):
        (folder := tmp_path / "in" / f"site {number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(frame if number != 4 else frame[:112]).save(folder / f"scan{number}.png")
    (folder / "scan9.png").write_text("broken")
    return tmp_path / "in"


def stamps(folder):
    return {path.parent.name: path.stat().st_mtime_ns for path in folder.glob("*/result.json")}


def torchrun(*configs, **keys):
    files = [str(path) for path in (*configs, ROOT / "configs" / "multi_process.json")]
    options = [text for key, value in keys.items() for text in (f"--{key}", str(value))]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d"]
    launch += ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    command = [sys.executable, *launch, "-m", "monai.bundle", "run", "--config_file", str(files), *options]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=400, check=False)


def test_the_index_lists_the_worst_first(cohort, tmp_path, cli):
    assert cli("segment", cohort, "-o", tmp_path / "out") == 1
    page = (tmp_path / "out" / "index.html").read_text(encoding="utf-8")
    names, rows = (
        re.findall(r">(scan\d)<", page),
        {row["name"]: row for row in read_csv(tmp_path / "out" / "summary.csv")},
    )
    assert set(names[:2]) == {"scan4", "scan9"}
    assert names[2:] == sorted(names[2:], key=lambda name: float(rows[name]["quality"]))
    assert all((tmp_path / "out" / link).is_file() for link in re.findall(r'href="(.*?)"', page))


def test_a_rerun_skips_what_is_finished_unless_its_input_model_settings_or_files_changed(cohort, tmp_path, cli):
    out, model = tmp_path / "out", shutil.copy(ROOT / "bundles/myocardium_2d/models/bmode.pt", tmp_path / "model.pt")

    def redone(*options):
        before = stamps(out)
        cli("segment", cohort / "site 1", "-o", out, "--no-report", "--model", model, *options)
        return sorted(name[-1] for name, stamp in stamps(out).items() if before.get(name) != stamp)

    everything = redone()
    summary = (out / "summary.csv").read_bytes()
    assert (everything, redone(), (out / "summary.csv").read_bytes()) == (list("1357"), [], summary)
    shutil.copy2(cohort / "site 0" / "scan0.png", cohort / "site 1" / "scan1.png")
    (out / "scan5" / "frames.csv").unlink()
    assert redone() == ["1", "5"]
    assert redone("--redo") == redone("--spacing-mm", 1.1) == everything
    shutil.copy(ROOT / "bundles/myocardium_2d/models/contrast.pt", model)
    assert redone("--spacing-mm", 1.1) == everything


def test_a_killed_run_leaves_only_whole_results_and_its_rerun_gives_the_same_files(cohort, tmp_path, cli):
    cli("segment", cohort, "-o", tmp_path / "whole")
    script = "from mce_monai.app.cli import main; main()"
    with subprocess.Popen([sys.executable, "-c", script, "segment", cohort, "-o", tmp_path / "out"]) as process:
        while process.poll() is None and not (
            stamps(tmp_path / "out") and list(tmp_path.glob("out/.partial*/files/*"))
        ):
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    for folder in tmp_path.glob("out/scan*"):
        assert contents(folder) == contents(tmp_path / "whole" / folder.name)
    cli("segment", cohort, "-o", tmp_path / "out")
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


def test_a_full_disk_fails_the_input_and_leaves_none_of_its_files(cohort, tmp_path, cli, monkeypatch, capsys):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(outputs, "write_text", full)
    assert cli("segment", cohort / "site 1" / "scan1.png", "-o", tmp_path / "out", "--track") == 1
    assert "No space left" in capsys.readouterr().err
    assert [path.name for path in (tmp_path / "out" / "scan1").iterdir()] == ["result.json"]
    assert not list((tmp_path / "out").glob(".partial*"))
    client = MlflowClient(f"sqlite:///{tmp_path}/out/mlruns.db")
    assert [run.info.status for run in client.search_runs([e.experiment_id for e in client.search_experiments()])] == [
        "FAILED"
    ]


def test_a_mask_that_was_corrected_in_place_survives_a_failed_and_then_a_good_rerun(cohort, tmp_path, cli):
    arguments = ("segment", cohort / "site 1" / "scan1.png", "-o", tmp_path, "--no-report")
    cli(*arguments)
    save_nifti(tmp_path / "scan1" / "scan1_seg.nii.gz", np.full((4, 3), 2, np.uint8))
    assert (cli(*arguments, "--es-frames", 9), cli(*arguments)) == (1, 0)
    (kept,) = tmp_path.glob("scan1/scan1_seg_edited-*.nii.gz")
    assert (load_nifti(kept) == 2).all() and load_nifti(tmp_path / "scan1" / "scan1_seg.nii.gz").shape == (320, 240)


def test_two_ranks_give_the_same_files_as_one(cohort, tmp_path, cli):
    cli("segment", cohort, "-o", tmp_path / "one")
    done = torchrun(config("myocardium_2d", "inference"), input=cohort, output_dir=tmp_path / "two")
    assert done.returncode == 1 and done.stderr.count("of 10 inputs failed") == 1, done.stderr
    assert contents(tmp_path / "two") == contents(tmp_path / "one")


def test_two_ranks_train_one_network_and_grow_the_forest_that_one_rank_grows(tmp_path):
    keys = SMALL | {"dataset_dir": camus_like(tmp_path / "data", 5), "held_out": 0.4}
    done = torchrun(TRAIN, output_dir=tmp_path / "two", box_steps=5, **keys)
    assert done.returncode == 0, done.stderr
    client = MlflowClient(f"sqlite:///{tmp_path}/two/mlruns.db")
    (run,) = client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
    assert (run.info.status, run.data.metrics["evaluation/n"]) == ("FINISHED", 4)
    run_config(
        TRAIN, output_dir=tmp_path / "one", model=tmp_path / "two" / "model.pt", box_steps=0, track=False, **keys
    )
    one, two = (torch.load(tmp_path / name / "model.pt") for name in ("one", "two"))
    assert len(two["forest.roots"]) == 3
    assert all(torch.equal(value, two[key]) for key, value in one.items() if "." in key)


def test_training_goes_on_from_its_last_finished_stage_and_ends_the_same(tmp_path, monkeypatch):
    keys = SMALL | {"dataset_dir": camus_like(tmp_path / "data", 3), "held_out": 0, "box_steps": 3, "track": False}
    run_config(TRAIN, output_dir=tmp_path / "whole", **keys)
    for broken, ends in ((ForestTrainer, False), (BoxTrainer, True)):
        with monkeypatch.context() as patch:
            patch.setattr(broken, "_iteration", lambda *_: 1 / 0)
            with nullcontext() if ends else pytest.raises(RuntimeError):
                run_config(TRAIN, output_dir=tmp_path / "cut", **keys)
        assert (tmp_path / "cut" / "model.pt").exists() == ends
    assert contents(tmp_path / "cut") == contents(tmp_path / "whole")
    assert Image.open(tmp_path / "cut" / "landmarks.jpg").size == (6 * 240, 240)


def test_a_training_picture_that_is_also_kept_for_scoring_is_refused(tmp_path, capsys):
    camus_like(tmp_path / "train", 3)
    shutil.copytree(tmp_path / "train" / "patient1", tmp_path / "valid" / "someone else")
    keys = SMALL | {"dataset_dir": tmp_path, "output_dir": tmp_path / "out", "box_steps": 0, "track": False}
    with pytest.raises(InputError, match="2 of 6 annotations"):
        run_config(TRAIN, **keys)
    assert re.search("patient1_4CH_ED.*the same picture as.*someone else", capsys.readouterr().err)
    run_config(TRAIN, **keys, skip_unusable=True)
    assert MyocardiumModel.load(tmp_path / "out" / "model.pt").trained_on["patients"] == 2


def test_init_copies_a_bundle_that_runs_and_overwrites_nothing(cohort, tmp_path, cli):
    assert cli("init", "myocardium_2d", tmp_path / "mine") == 0
    assert (tmp_path / "mine" / "overlays" / "variants" / "asm.json").is_file()
    run_config(
        tmp_path / "mine/configs/inference.json", input=cohort / "site 1" / "scan1.png", output_dir=tmp_path / "out"
    )
    assert (
        read_csv(tmp_path / "out" / "summary.csv")[0]["status"]
        == read_json(tmp_path / "out/scan1/result.json")["status"]
        == "ok"
    )
    assert cli("init", "ventricle_3d", tmp_path / "mine") == 1
