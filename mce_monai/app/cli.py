"""The `mce-monai` command. It imports little until it knows which job to run."""

import argparse
import atexit
import gc
import shlex
import sys
from collections.abc import Sequence
from logging.config import fileConfig
from pathlib import Path
from typing import Any

from mce_monai.app.options import (
    add_clip_options,
    add_perfusion_options,
    add_row_options,
    add_shared_options,
    view_name,
)
from mce_monai.errors import is_users_fault, one_line
from mce_monai.shipped import BUNDLES, bundle_config, copy_bundle
from mce_monai.version import __version__

_VIEWS = ("A2C", "A3C", "A4C")


def build_parser() -> argparse.ArgumentParser:
    """Give the parser of every command. Each sets `action` to the function that takes its options."""
    parser = argparse.ArgumentParser(
        prog="mce-monai",
        description="Segment and measure the left ventricle in echo. For research, not a medical device.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    exam = _command(commands, "exam", "exams as the scanner exported them: sort their files, then run the study", _exam)
    exam.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="a folder to search, or a file")
    exam.add_argument("--sort-only", action="store_true", help="stop once clips.csv and clips.html are written")
    add_row_options(exam)

    perfusion = _pipeline_command(commands, "perfusion", "blood flow per segment in flash-replenishment clips")
    perfusion.add_argument("--view", type=view_name, choices=_VIEWS, required=True, help="which apical view this is")
    add_perfusion_options(perfusion, required=True)
    add_clip_options(perfusion)

    segment = _pipeline_command(commands, "segment", "contours, volumes and EF of apical 2D frames and clips")
    segment.add_argument(
        "--view", type=view_name, choices=_VIEWS, help="checked against the picture, and picks from a folder of models"
    )
    segment.add_argument("--biplane", action="store_true", help="the two inputs are one heart's A2C and A4C clips")
    add_clip_options(segment)

    volumes = _pipeline_command(commands, "segment3d", "the cavity in 3D and 4D volumes")
    volumes.add_argument(
        "--spacing-mm", type=float, nargs="+", metavar="MM", help="voxel size, X [Y Z], in place of the file's"
    )
    volumes.add_argument("--pair", action="store_true", help="the two inputs are one heart's ED and ES volumes")
    volumes.add_argument("--no-surface", dest="surface", action="store_false", help="write no VTK and STL surface")

    study = _command(commands, "study", "a table of clips: bull's-eyes, biplane EF and flow reserve", _study)
    study.add_argument(
        "table", type=Path, metavar="TABLE", help="CSV or xlsx: subject, visit, stage, view, file, and any option below"
    )
    add_row_options(study)

    review = _folder_command(commands, "review", "check, correct and sign results in the browser", _review)
    review.add_argument("--port", type=int, metavar="N", help="on this machine (any free one)")
    review.add_argument("--reader", metavar="NAME", help="who is reading, for the record (your login name)")
    review.add_argument("--blind", action="store_true", help="a reading of your own, which no other reader sees")
    review.add_argument("--no-browser", dest="browser", action="store_false", help="only print the address")
    sign = _folder_command(commands, "sign", "freeze a visit's numbers, as study.csv has them now", _sign)
    sign.add_argument("subject", metavar="SUBJECT", help="as in study.csv")
    sign.add_argument("visit", nargs="?", metavar="VISIT", help="needed if the subject has several")
    sign.add_argument("--reader", metavar="NAME", help="who is signing, for the record (your login name)")
    sign.add_argument("--comment", metavar="TEXT", help="kept with the signature")
    _folder_command(commands, "agreement", "compare the readers with each other and with the model", _agreement)
    export = _command(commands, "export", "turn the signed results into a training set", _export)
    export.add_argument("folder", type=Path, metavar="RESULTS", help="a folder of results")

    kinds = commands.add_parser("simulate", help="simulated echo with known truth").add_subparsers(
        title="kinds", metavar="KIND", required=True
    )
    _add_contrast_simulation(
        _simulate_command(kinds, "contrast", "flash-replenishment clips as DICOM", _simulate_contrast)
    )
    _add_motion_simulation(_simulate_command(kinds, "motion", "B-mode clips with known strain", _simulate_motion))
    hearts = _simulate_command(kinds, "volume", "beating hearts in 3D echo", _simulate_volume)
    hearts.add_argument("--frames", type=int, metavar="N", help="frames in the beat; 2 writes only ED and ES (12)")
    hearts.add_argument("--size", type=int, metavar="N", help="voxels along each side of the 160 mm cube (160)")
    hearts.add_argument("--anatomy", type=Path, metavar="DIR", help="real hearts to build on, as in CAMUS or ACDC")
    hearts.add_argument("--plain", action="store_true", help="only turn and blend their A4C and A2C frames")
    hearts.add_argument("--any-phase", action="store_true", help="single volumes at random phases, for training")

    add = _command(
        commands, "reproduce", "both papers' experiments, with baselines, in MLflow", _reproduce
    ).add_argument
    add("--dataset-dir", type=Path, required=True, metavar="PATH", help="2D tracings: train/, valid/ and sequences/")
    add("--volumes-dir", type=Path, metavar="PATH", help="3D tracings, as in CETUS, in place of simulated hearts")
    add("--quick", action="store_true", help="everything, but too small to conclude from")
    add("--processes", type=int, metavar="N", help="jobs at once, each of up to 4 GB (the cores, at most 4)")
    add("--distance-views", type=str.upper, nargs="+", choices=_VIEWS, help="whose pixel size is trusted (A4C)")

    compare = commands.add_parser("compare", help="the MLflow runs of several output folders, side by side")
    compare.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help="searched for mlruns.db")
    compare.add_argument("-o", "--output-dir", type=Path, metavar="DIR", help="where the runs are gathered")
    compare.set_defaults(action=_compare)

    init = commands.add_parser("init", help="copy a bundle and the overlays out of the package, to edit or train them")
    init.add_argument("bundle", choices=BUNDLES, metavar="BUNDLE", help="%(choices)s")
    init.add_argument("folder", type=Path, metavar="DIR", help="a new or empty folder")
    init.set_defaults(action=_init)
    return parser


def _command(commands: Any, name: str, summary: str, action: Any) -> argparse.ArgumentParser:
    command = commands.add_parser(name, help=summary, description=summary, argument_default=argparse.SUPPRESS)
    command.set_defaults(action=action)
    command.add_argument("-o", "--output-dir", type=Path, required=True, metavar="DIR", help="where the files go")
    return command


def _folder_command(commands: Any, name: str, summary: str, action: Any) -> argparse.ArgumentParser:
    command = commands.add_parser(name, help=summary, description=summary, argument_default=argparse.SUPPRESS)
    command.set_defaults(action=action)
    command.add_argument("folder", type=Path, metavar="DIR", help="a folder of results")
    return command


def _pipeline_command(commands: Any, name: str, summary: str) -> argparse.ArgumentParser:
    def run(**keys: Any) -> None:
        from mce_monai.app.commands import run_command

        run_command(name, **keys)

    command = _command(commands, name, summary, run)
    command.add_argument("input", nargs="+", type=Path, metavar="INPUT", help="a file, or a folder to search")
    command.add_argument("--track", action="store_true", help="log the run to MLflow")
    add_shared_options(command)
    return command


def _exam(**options: Any) -> None:
    from mce_monai.app.exam.command import run_exam

    run_exam(**options)


def _study(table: Path, output_dir: Path, **defaults: Any) -> None:
    from mce_monai.app.exam.command import is_exams_table, run_exams_table
    from mce_monai.app.study import run_study

    if is_exams_table(table, output_dir):
        run_exams_table(output_dir, defaults)
    else:
        run_study(table, output_dir, defaults)


def _sign(**options: Any) -> None:
    from mce_monai.app.signing import sign_visit_of

    print(sign_visit_of(**options))


def _review(**options: Any) -> None:
    from mce_monai.app.review.server import serve

    serve(**options)


def _agreement(folder: Path) -> None:
    from mce_monai.app.derive import write_readers

    print(write_readers(folder))


def _export(folder: Path, output_dir: Path) -> None:
    from mce_monai.app.review.training_set import export_signed

    count = export_signed(folder, output_dir)
    print(f"{count} frames are in {output_dir}; give that folder as a training's --dataset_dir")


def _init(bundle: str, folder: Path) -> None:
    copy_bundle(bundle, folder)
    config = shlex.quote(str(folder / "configs" / "inference.json"))
    print(f"To run it: python -m monai.bundle run --config_file {config} --input PATH --output_dir DIR")


def _compare(folders: list[Path], output_dir: Path | None) -> None:
    from mce_monai.app.compare import compare_runs

    compare_runs(folders, output_dir)


def _reproduce(**options: Any) -> None:
    from mce_monai.reproduce.command import reproduce

    reproduce(**options)


def _simulate_command(kinds: Any, name: str, summary: str, action: Any) -> argparse.ArgumentParser:
    command = _command(kinds, name, summary, action)
    command.add_argument("--count", type=int, metavar="N", help="how many, each with the next seed (1)")
    command.add_argument("--seed", type=int, metavar="N", help="the first seed (0)")
    return command


def _add_contrast_simulation(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--view", type=view_name, choices=_VIEWS, help="(A4C)")
    add("--anatomy", type=Path, metavar="DIR", help="NAME_gt label maps to draw on, in place of the built-in heart")
    add("--size", type=int, nargs=2, metavar=("W", "H"), help="of the built-in heart's screen (512 432)")
    add("--frame-rate", type=float, metavar="HZ", help="(25)")
    add("--refill-s", type=float, metavar="S", help="seconds after the flash (12)")
    add("--triggered", action="store_true", help="one end-systolic frame a beat")
    add("--stress", action="store_true", help="the same subject under stress")
    add("--no-defect", dest="defect", action="store_false", help="normal flow in every segment")
    add("--tint", metavar="MAP", help="a Matplotlib map such as afmhot, in place of grey")
    add("--dynamic-range-db", type=float, metavar="DB", help="(50)")
    add("--gamma", type=float, metavar="G", help="bends the grey curve away from a plain logarithm (1)")
    add(
        "--effects", nargs="*", metavar="NAME", help="exactly these hardships, such as swirl; by default each by chance"
    )
    add("--lesion", metavar="KIND", help="regional wall motion, as in `simulate motion`; by default there is none")


def _add_motion_simulation(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--anatomy", type=Path, metavar="DIR", help="traced frames to build on, in place of the built-in heart")
    add("--view", type=str.upper, choices=("A2C", "A4C"), help="which of those frames (A4C)")
    add("--size", type=int, nargs=2, metavar=("W", "H"), help="of the built-in heart's screen (512 432)")
    add("--beats", type=int, metavar="N", help="(2)")
    add("--frame-rate", type=float, metavar="HZ", help="by default drawn from 25 to 80")
    add("--lesion", metavar="KIND", help="none, weak, still, bulging or late; by default any, by chance")
    add("--hardships", nargs="*", metavar="NAME", help="only these, such as clutter; by default all")


def _simulate_motion(**options: Any) -> None:
    from mce_monai.datasets.simulated_motion import write_simulated_motion

    print(*write_simulated_motion(**options), sep="\n")


def _simulate_contrast(**options: Any) -> None:
    from mce_monai.datasets.simulated_clips import write_simulated_clips

    print(*write_simulated_clips(**options), sep="\n")


def _simulate_volume(**options: Any) -> None:
    from mce_monai.datasets.simulated_volumes import write_simulated_volumes

    print(*write_simulated_volumes(**options), sep="\n")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and give its exit status."""
    options = vars(build_parser().parse_args(arguments))
    atexit.register(gc.freeze)  # or Python would search all of torch and MONAI for garbage on its way out
    fileConfig(bundle_config("myocardium_2d", "logging.conf"), disable_existing_loggers=False)
    try:
        options.pop("action")(**options)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if not is_users_fault(error):
            raise
        print(f"mce-monai: {one_line(error, with_path=True)}", file=sys.stderr)
        return 1
    return 0
