"""Perfusion against the truth of simulated clips, which `mce-monai study` analyses from their DICOM files."""

import argparse
import json
import shlex
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import mannwhitneyu

from mce_monai.compiled import thread_map
from mce_monai.datasets.simulated_clips import write_simulated_clips
from mce_monai.io.files import read_csv, write_csv
from mce_monai.io.reader import read_label_map
from mce_monai.shape.landmarks import WALL
from mce_monai.simulate.effects import EFFECTS

Row = dict[str, Any]

VIEWS = ("A4C", "A2C", "A3C")
BETA, FLOW = "beta_per_s", "relative_flow_per_s"
ALONE: dict[str, Row] = {
    "none": {},
    **{name: {"effects": [name]} for name in EFFECTS},
    "clipping": {"effects": ["clipping"], "dynamic_range_db": 32},
    "tinted": {"tint": "afmhot"},
    "gamma 1.3, not declared": {"gamma": 1.3},
}


def simulate(folder: Path, subject: str, seed: int, **options: Any) -> Row:
    """A row of a study's table. The clip is simulated only if the folder lacks it."""
    view, stage, own = VIEWS[seed % 3], "stress" if options.get("stress") else "rest", folder / "clips" / subject
    path = own / f"simulated{seed:04d}_{view}_{stage}.dcm"
    if not path.with_name(f"{path.stem}_truth.json").exists():
        write_simulated_clips(own, seed=seed, view=view, **options)
    row = {"subject": subject, "stage": stage, "view": view, "file": path.relative_to(folder).as_posix()}
    return row | {"dynamic_range_db": options.get("dynamic_range_db", 50)}


def hard_subjects(folder: Path, seeds: Iterable[int], anatomy: Path | None) -> list[Row]:
    rows = []
    for seed in seeds:
        dynamic_range_db, refill_s = np.random.RandomState([seed, 9]).uniform([32, 8], [55, 12]).round().tolist()
        options = {"anatomy": anatomy, "frame_rate": 18, "dynamic_range_db": dynamic_range_db, "refill_s": refill_s}
        for kind in ("real-time", "triggered"):
            for stress in (False, True):
                rows.append(
                    simulate(folder, f"{kind} {seed}", seed, triggered=kind == "triggered", stress=stress, **options)
                )
    return rows


def one_effect_each(folder: Path, seeds: Iterable[int]) -> list[Row]:
    usual = {"size": (320, 270), "frame_rate": 14, "refill_s": 9, "effects": []}
    return [simulate(folder, f"{name} {seed}", seed, **usual | own) for name, own in ALONE.items() for seed in seeds]


def analysed(folder: Path, table: Sequence[Row], command: str, results: Path) -> list[Row]:
    """Each clip's row, with its `truth`, its `result` folder and its `segments`. A segment has its truth as `true`."""
    write_csv(folder / "clips.csv", table)
    subprocess.run([*shlex.split(command), "study", folder / "clips.csv", "-o", results, "--no-report"], check=False)
    names = {(row["subject"], row["stage"]): row["name"] for row in read_csv(results / "summary.csv")}
    reserves = {(row["subject"], row["stage"], int(row["segment"])): row for row in read_csv(results / "segments.csv")}
    clips = []
    for row in table:
        whose, path = (row["subject"], row["stage"]), folder / row["file"]
        truth, result = json.loads(path.with_name(f"{path.stem}_truth.json").read_text()), results / names[whose]
        found = (
            read_csv(result / "perfusion.csv") if (result / "perfusion.csv").exists() else [{"status": "failed"}] * 7
        )
        segments = [
            own | {"true": true, "merged": reserves.get((*whose, true["segment"]), {})}
            for own, true in zip(found, truth["segments"], strict=True)
        ]
        clips.append(row | {"path": path, "truth": truth, "result": result, "segments": segments})
    return clips


def number(row: Row, key: str) -> float:
    return float(row.get(key) or "nan")


def error_cells(rows: Sequence[Row], key: str) -> list[str]:
    """The median and the 90th percentile of the error, the share that is off twofold, and the intervals' coverage."""
    found, true = np.array([(number(row, key), row["true"][key]) for row in rows]).reshape(-1, 2).T
    errors, known = np.abs(found / true - 1), np.isfinite(found)
    if not known.any():
        return ["none"] * 3
    ends = [key.replace("_per_s", f"_{end}_per_s") if "_per_s" in key else f"{key}_{end}" for end in ("low", "high")]
    low, high = (np.array([number(row, end) for row in rows]) for end in ends)
    covered = f"{np.mean(((low <= true) & (true <= high))[known]):.0%}" if np.isfinite(low).any() else "no interval"
    twofold = np.mean(np.abs(np.log(np.maximum(found, 1e-9) / true))[known] > np.log(2))
    return ["{:.0%}, {:.0%}".format(*np.percentile(errors[known], [50, 90])), f"{twofold:.1%}", covered]


def area_under_curve(rows: Sequence[Row], key: str) -> str:
    """How often a defect's figure is below a normal segment's. No refill counts as zero."""
    values = np.array([0 if row["status"] == "no_refill" else number(row, key) for row in rows])
    is_defect = np.array([row["true"]["defect"] for row in rows])
    poor, normal = (values[np.isfinite(values) & own] for own in (is_defect, ~is_defect))
    return f"{mannwhitneyu(normal, poor).statistic / len(poor) / len(normal):.3f}"


def print_table(header: str, rows: Iterable[Sequence[object]]) -> None:
    print(f"\n| {header} |\n" + "| --- " * (header.count("|") + 1) + "|")
    for cells in rows:
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def segment_cells(name: str, clips: Sequence[Row]) -> list[str]:
    rows = [row for clip in clips for row in clip["segments"]]
    clear, obscured = ([row for row in rows if row["true"]["obscured"] == own] for own in (False, True))
    done, passed = (
        [row for row in clear if row["status"] == "ok"],
        [r for r in obscured if r["status"] in ("ok", "no_refill")],
    )
    share = f"{len(done) / len(clear):.0%} of {len(clear)}"
    return [name, share, *error_cells(done, BETA), *error_cells(done, FLOW), f"{len(passed)} of {len(obscured)}"]


def reserve_cells(name: str, clips: Sequence[Row]) -> list[str]:
    rows = []
    for rest, stress in zip(clips[::2], clips[1::2], strict=True):
        for before, after in zip(rest["segments"], stress["segments"], strict=True):
            true = {
                f"{name}_reserve": after["true"][key] / before["true"][key]
                for name, key in (("flow", FLOW), ("beta", BETA))
            }
            if not (before["true"]["obscured"] or after["true"]["obscured"]):
                rows.append({"status": "", **after["merged"], "true": after["true"] | true})
    at_rest, under_stress = (
        [r for clip in clips[s::2] for r in clip["segments"] if not r["true"]["obscured"]] for s in (0, 1)
    )
    areas = [area_under_curve(*own) for own in ((at_rest, FLOW), (under_stress, FLOW), (rows, "flow_reserve"))]
    count = sum(np.isfinite(number(row, "flow_reserve")) for row in rows)
    return [
        name,
        f"{count} of {len(rows)}",
        *error_cells(rows, "flow_reserve"),
        *error_cells(rows, "beta_reserve"),
        ", ".join(areas),
    ]


def wall_dice(clip: Row) -> list[float]:
    """In the first two beats after the flash, and from the fourth second on."""
    masks = [clip["path"].with_name(f"{clip['path'].stem}_gt.nii.gz"), *clip["result"].glob("*_seg.nii.gz")]
    if len(masks) < 2:
        return [0.0, 0.0]
    truth, found = (read_label_map(path).frames == WALL for path in masks)
    times = np.array([float(row["time_s"]) for row in read_csv(clip["result"] / "frames.csv")])
    times -= times[clip["truth"]["flash_end_frame"]]
    spans = ((times >= 0) & (times < 1.9 * clip["truth"]["beat_s"]), times >= 4)
    return [
        2 * np.count_nonzero(truth[own] & found[own]) / (np.count_nonzero(truth[own]) + np.count_nonzero(found[own]))
        for own in spans
    ]


def dice_cells(name: str, clips: Sequence[Row]) -> list[str]:
    scores = np.array(thread_map(wall_dice, clips))
    return [name, *(f"{own.mean():.3f} ({np.percentile(own, 10):.2f})" for own in scores.T)]


_ERRORS = "{0} error: median, 90% | twofold | covered"
_SEGMENTS = f"clips | `ok` | {_ERRORS.format('beta')} | {_ERRORS.format('flow')} | obscured, yet analysed"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the clips and their results are kept")
    parser.add_argument("--anatomy", type=Path, help="label maps to build the clips on, such as CAMUS's valid/")
    parser.add_argument("--seed", type=int, default=2000, help="the first; settings were chosen on lower ones")
    parser.add_argument("--count", type=int, default=60, help="of subjects")
    parser.add_argument("--each-effect", action="store_true", help="switch the effects on one at a time")
    parser.add_argument("--command", default=shlex.join([sys.executable, "-m", "mce_monai"]), help="another version's")
    parser.add_argument("--results", default="results", help="the subfolder for that command's results")
    options = parser.parse_args()
    seeds, folder = range(options.seed, options.seed + options.count), options.folder
    table = one_effect_each(folder, seeds) if options.each_effect else hard_subjects(folder, seeds, options.anatomy)
    clips = analysed(folder, table, options.command, folder / options.results)
    kinds: dict[str, list[Row]] = {} if options.each_effect else {"all": clips}
    for clip in clips:
        kinds.setdefault(clip["subject"].rpartition(" ")[0], []).append(clip)
    stages = {} if options.each_effect else {"at rest": clips[::2], "under stress": clips[1::2]}
    print_table(_SEGMENTS, (segment_cells(*own) for own in (kinds | stages).items()))
    if not options.each_effect:
        header = f"clips | reserves | {_ERRORS.format('flow')} | {_ERRORS.format('beta')} | AUC: rest, stress, reserve"
        print_table(header, (reserve_cells(*own) for own in kinds.items()))
        header = "clips | wall Dice (10th percentile), first two beats | refilled"
        print_table(header, (dice_cells(name, own) for name, own in kinds.items() if name != "all"))
