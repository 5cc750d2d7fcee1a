"""The command, the Python call, the bundle, a study and the review app give the same numbers and reason codes."""

import shutil
import subprocess
import sys
from dataclasses import dataclass, field

import numpy as np
import pydicom
import pytest
from phantoms import CINE, config, monai_run, read_csv, region, save_dicom
from released.review_client import reviewing

import mce_monai
from mce_monai import Result
from mce_monai.app.workflow import run_config
from mce_monai.datasets.simulated_clips import write_simulated_clips
from mce_monai.io.reader import read_clip


@dataclass(frozen=True)
class Run:
    """One call of a command, with the status and the reason codes that each of its inputs must get."""

    command: str
    verdicts: dict[str, tuple[str, list[str]]]
    options: dict = field(default_factory=dict)


OK = ("ok", [])
RUNS = {
    "clips": Run(
        "segment",
        {"whole": OK, "half": ("review", ["no_whole_beat"]), "doppler": ("failed", ["colour_flow"])},
        {"view": "A4C"},
    ),
    "edited": Run("segment", {"edited": OK}, {"view": "A4C", "ed_frames": [2, 17], "es_frames": [9, 24]}),
    "flash": Run("perfusion", {"flash": OK}, {"view": "A4C", "dynamic_range_db": 50}),
    "pair": Run("segment", {"a2c": OK, "a4c": ("review", ["heart_rates_differ"])}, {"biplane": True}),
    "volume": Run("segment3d", {"volume": OK}),
}
VERDICTS = {name: verdict for run in RUNS.values() for name, verdict in run.verdicts.items()}
CLIPS = [name for name in VERDICTS if name != "volume"]
VIEWS = dict.fromkeys(CLIPS, "A4C") | {"a2c": "A2C"}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, flash_clip, heart):
    """Each input's path. Those of a run share a folder."""
    top = tmp_path_factory.mktemp("parity")
    paths = {name: top / key / f"{name}.dcm" for key, run in RUNS.items() for name in run.verdicts}
    paths["volume"] = paths["volume"].with_suffix(".nii.gz")
    for key in RUNS:
        (top / key).mkdir()
    two_beats = read_clip(CINE).frames[np.arange(14, 76, 2) % 30]  # the cine is one beat, so it can be looped
    doppler = np.stack([two_beats[:2]] * 3, axis=-1)
    doppler[:, 60:140, 150:175], doppler[:, 60:140, 175:200] = (255, 40, 0), (0, 60, 255)
    tags = {"regions": [region(0, 0, 319, 239, (0.102, 0.102))], "FrameTime": 66.7}
    for name, frames in {"whole": two_beats, "edited": two_beats, "half": two_beats[3:12]}.items():
        save_dicom(paths[name], frames, **tags)
    save_dicom(paths["doppler"], doppler, "RGB", **tags)
    for name, speed in (("a2c", 1), ("a4c", 1.7)):
        (simulated,) = write_simulated_clips(
            top, seed=3, view=VIEWS[name], size=(320, 270), frame_rate=12, refill_s=2, effects=[]
        )
        dataset = pydicom.dcmread(simulated)
        dataset.FrameTime = round(dataset.FrameTime / speed, 2)
        dataset.save_as(paths[name])
    shutil.copy(flash_clip, paths["flash"])
    shutil.copy(heart / "simulated2000_ED.nii.gz", paths["volume"])
    return paths


def folder_of(run, inputs):
    return inputs[next(iter(run.verdicts))].parent


def flags_of(options):
    flags = []
    for name, value in options.items():
        flags += ["--" + name.replace("_", "-"), *([] if value is True else np.ravel(value))]
    return flags


def stored(folder, names):
    return {name: Result.load(folder / name) for name in names}


@pytest.fixture(scope="module")
def by_command(inputs, tmp_path_factory):
    """The command's results. It runs in a process of its own, which then lists the modules that it has imported."""
    folder = tmp_path_factory.mktemp("command") / "out"
    commands = [
        list(map(str, [run.command, folder_of(run, inputs), "-o", folder, *flags_of(run.options)]))
        for run in RUNS.values()
    ]
    script = f"""
import sys
from pathlib import Path

import mce_monai
from mce_monai.app.cli import main

assert [main(arguments) for arguments in {commands!r}] == [1, 0, 0, 0, 0]
assert mce_monai.segment({str(inputs["half"])!r}).save("by_call").is_dir()
Path("modules.txt").write_text(" ".join(sys.modules))
"""
    subprocess.run([sys.executable, "-c", script], cwd=folder.parent, check=True)
    return stored(folder, VERDICTS)


def values_of(result):
    """Every measure and every cell of a result."""
    return result.measures | {
        (table, column, row): cell
        for table, columns in result.tables.items()
        for column, cells in columns.items()
        for row, cell in enumerate(cells)
    }


def assert_same(results, by_command):
    for name, result in results.items():
        assert (result.status, result.reason_codes) == VERDICTS[name], name
        assert result.reasons == by_command[name].reasons
        # The last stored digit may differ, since the app takes a pair's first clip from its files.
        expected = {
            key: pytest.approx(value, rel=1e-4, abs=1e-4) if isinstance(value, float) else value
            for key, value in values_of(by_command[name]).items()
        }
        assert values_of(result) == expected, name


def test_the_command_gives_each_input_its_verdict_and_its_measures(by_command):
    assert {name: (result.status, result.reason_codes) for name, result in by_command.items()} == VERDICTS
    assert by_command["edited"].measures["ef_percent"] < by_command["whole"].measures["ef_percent"] - 1
    assert "ok" in by_command["flash"].tables["perfusion"]["status"]
    assert len(read_csv(by_command["flash"].folder / "strain.csv")) == 6
    assert 45 < by_command["a4c"].measures["biplane_ef_percent"] < 75
    assert by_command["volume"].measures["cavity_volume_ml"] > 50


def test_the_commands_and_the_python_call_need_neither_monai_nor_ignite_nor_mlflow(by_command):
    modules = set((by_command["whole"].folder.parents[1] / "modules.txt").read_text().split())
    assert modules & {"ignite", "mlflow", "monai", "torch"} == {"torch"}


def test_the_python_call_agrees(inputs, by_command):
    results = {}
    for run in RUNS.values():
        call = getattr(mce_monai, run.command)
        if run.options.get("biplane"):
            second = call([inputs[name] for name in run.verdicts], **run.options)
            results |= dict(zip(run.verdicts, (second.partner, second), strict=True))
        else:
            results |= {name: call(inputs[name], **run.options) for name in run.verdicts}
    assert_same(results, by_command)


def test_the_bundles_agree(inputs, by_command, tmp_path):
    configs = {
        "segment": config("myocardium_2d", "inference"),
        "perfusion": config("myocardium_2d", "perfusion"),
        "segment3d": config("ventricle_3d", "inference"),
    }
    first, *others = RUNS.values()
    done = monai_run(configs["segment"], "--input", folder_of(first, inputs), "--output_dir", tmp_path, "--view", "A4C")
    assert done.returncode == 1 and "1 of 3 inputs failed" in done.stderr, done.stderr
    for run in others:  # in this process, since each start of MONAI takes seconds
        run_config(configs[run.command], input=folder_of(run, inputs), output_dir=tmp_path, report=False, **run.options)
    assert_same(stored(tmp_path, VERDICTS), by_command)


def test_a_study_agrees(inputs, by_command, tmp_path, cli):
    cells = {"edited": "2 17,9 24,", "flash": ",,50"}
    subjects = {name: name for name in CLIPS} | {"a2c": "pair", "a4c": "pair"}
    lines = [f"{subjects[name]},{VIEWS[name]},{inputs[name]},{cells.get(name, ',,')}" for name in CLIPS]
    (tmp_path / "table.csv").write_text("\n".join(["subject,view,file,ed_frames,es_frames,dynamic_range_db", *lines]))
    assert cli("study", tmp_path / "table.csv", "-o", tmp_path / "out", "--no-report") == 1
    assert_same(stored(tmp_path / "out", ["whole", "half", "doppler", "edited", "flash"]), by_command)

    rows = {row["subject"]: row for row in read_csv(tmp_path / "out" / "study.csv")}
    for name in set(CLIPS) - {"a2c"}:
        status, codes = VERDICTS[name]
        assert (rows[subjects[name]]["status"], rows[subjects[name]]["reason_codes"]) == (status, "; ".join(codes))
    # A study has a pair's measures in its table, and not in the second clip's result.
    of_pair = {name: value for name, value in by_command["a4c"].measures.items() if name.startswith("biplane_")}
    assert {name: float(rows["pair"][name]) for name in of_pair} == pytest.approx(of_pair, rel=1e-4)
    for name in ("a2c", "a4c"):
        result = Result.load(tmp_path / "out" / name)
        assert result.measures["ef_percent"] == by_command[name].measures["ef_percent"]
        assert result.measures["edv_ml"] == by_command[name].measures["edv_ml"]


def test_the_review_app_agrees(inputs, by_command, tmp_path, cli):
    folder = shutil.copytree(
        by_command["whole"].folder.parent, tmp_path / "out", ignore=shutil.ignore_patterns("edited")
    )
    assert cli("segment", inputs["edited"], "-o", folder, "--no-report", "--view", "A4C") == 0
    with reviewing(folder, "reader") as app:
        for phase in ("ed", "es"):
            for frame in RUNS["edited"].options[f"{phase}_frames"]:
                app.edit("edited", "mark", phase=phase, frame=frame)
        for name in CLIPS:  # naming the true view changes no number, but the app must then analyse the clip itself
            app.edit(name, "view", view=VIEWS[name])
        shown = {name: app.screen(name)["row"] for name in VERDICTS}
    results = stored(folder, VERDICTS)
    assert all(f"view set to {VIEWS[name]}" in results[name].edits for name in CLIPS)
    for name in ("a2c", "a4c"):  # the command had no view for these, and so could not number their segments
        del results[name].tables["strain"]["segment"]
    assert_same(results, by_command)
    for name, row in shown.items():
        assert (row["status"], row["ef_percent"]) == (VERDICTS[name][0], by_command[name].measures.get("ef_percent"))
