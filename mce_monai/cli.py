"""The `mce-monai` command. It only picks a bundle's config and sets keys, and imports little until then."""

import argparse
import sys
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from mce_monai import __version__
from mce_monai.errors import InputError, one_line, root_cause


def bundle_config(bundle: str, config: str) -> Path:
    """A config file of a shipped bundle."""
    return Path(str(files("mce_monai.bundles") / bundle / "configs" / config))


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mce-monai",
        description="Segment and measure the left ventricle in echo. For research, not a medical device.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    segment = _bundle_command(
        commands, "segment", "contours of apical 2D frames and clips", "myocardium_2d", "inference.json"
    )
    _add_clip_options(segment)
    return parser


def _bundle_command(commands: Any, name: str, summary: str, bundle: str, config: str) -> argparse.ArgumentParser:
    command = commands.add_parser(name, help=summary, description=summary, argument_default=argparse.SUPPRESS)
    command.set_defaults(action=lambda **keys: _run_bundle(bundle, config, keys))
    command.add_argument("input", nargs="+", type=Path, metavar="INPUT", help="a file, or a folder to search")
    command.add_argument("-o", "--output-dir", type=Path, required=True, metavar="DIR", help="where results go")
    command.add_argument("--model", type=Path, metavar="FILE", help="weights to use instead of the shipped ones")
    command.add_argument("--track", action="store_true", help="log the run to MLflow")
    return command


def _add_clip_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--spacing-mm", type=float, nargs="+", metavar="MM", help="pixel size, X [Y], in place of the file's")
    add("--frame-rate", type=float, metavar="HZ", help="acquisition rate, in place of the file's timing")
    add("--pane", type=int, metavar="N", help="which tissue pane of a side-by-side DICOM, from 1 at the left")
    add(
        "--box",
        type=float,
        nargs=5,
        metavar=("X", "Y", "W", "H", "DEG"),
        help="the wall's box: centre, size in pixels, turn",
    )
    add("--temporal-weight", type=float, metavar="W", help="smoothing between frames; 0 turns it off")


def _run_bundle(bundle: str, config: str, keys: dict[str, Any]) -> None:
    from mce_monai.workflow import run_config

    run_config(bundle_config(bundle, config), **keys)


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(build_parser().parse_args(arguments))
    try:
        options.pop("action")(**options)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if not isinstance(root_cause(error), InputError | OSError):
            raise
        print(f"mce-monai: {one_line(error, with_path=True)}", file=sys.stderr)
        return 1
    return 0
