"""The options that the commands share, which are also the columns that a study's table may have."""

import argparse
import re
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NoReturn

from mce_monai.clinical.views import standard_view
from mce_monai.errors import InputError
from mce_monai.io.cells import is_yes

# What people and scanners call some options, without spaces and units. Such a column is refused and not read as the
# option, since its unit is not known: carried along, it would leave the command's value in force unnoticed.
_OTHER_NAMES = {
    "dynamic_range_db": ("dr", "dynrange", "dynrng", "dynamicrange", "compression"),
    "frame_rate": ("fps", "fr", "framerate", "frameratefps", "framespersecond", "framespersec", "frametime"),
    "spacing_mm": ("spacing", "pixelspacing", "pixelsize", "pixel", "perpixel", "resolution"),
    "grey_table": ("greycurve", "greymap"),
    "flash_end": ("flashframe", "flashendframe", "endofflash"),
    "ed_frames": ("enddiastolicframe", "enddiastoleframe"),
    "es_frames": ("endsystolicframe", "endsystoleframe"),
    "mirrored": ("mirror", "flipped"),
}
_UNIT_WORDS = ("in", "db", "hz", "mm", "cm", "ms", "x", "y")
_LEAST_LETTERS_FOR_A_SLIP = 8  # shorter words, such as pacing and spacing, are too often alike by chance


def add_shared_options(command: argparse.ArgumentParser) -> None:
    """Add the options of every command that analyses inputs."""
    command.add_argument("--model", type=Path, metavar="FILE", help="weights to use instead of the shipped ones")
    command.add_argument("--no-report", dest="report", action="store_false", help="write no report.html")
    command.add_argument("--redo", action="store_true", help="also repeat inputs whose results are up to date")


def add_clip_options(command: argparse.ArgumentParser) -> None:
    """Add the options of 2D inputs."""
    add = command.add_argument
    add(
        "--modality",
        choices=("auto", "contrast", "bmode"),
        help="which shipped weights (auto; for perfusion, contrast)",
    )
    add("--spacing-mm", type=float, nargs="+", metavar="MM", help="pixel size, X [Y], in place of the file's")
    add("--frame-rate", type=float, metavar="HZ", help="acquisition rate, in place of the file's timing")
    add("--pane", type=int, metavar="N", help="which tissue pane of a side-by-side DICOM, from 1 at the left")
    add("--tint", metavar="MAP", help="the Matplotlib map that the picture is tinted with")
    add("--mirrored", action="store_true", help="left and right are swapped on the display")
    add("--apex-down", action="store_true", help="top and bottom are swapped on the display")
    add("--as-displayed", dest="right_display", action="store_false", help="never right a display that looks flipped")
    add("--frame-folders", choices=("auto", "always", "never"), help="read numbered pictures as one clip (auto)")
    add("--dicom-seg", action="store_true", help="also write a DICOM Segmentation, which names the patient")
    add("--box", type=float, nargs=5, metavar=("X", "Y", "W", "H", "DEG"), help="the wall's centre, size and turn")
    other = command.add_mutually_exclusive_group().add_argument
    other("--network", type=Path, metavar="PATH", help="anyone's network: an .onnx or .pt2 file, or a MONAI bundle")
    other("--masks", type=Path, metavar="PATH", help="another model's label maps: a file, or a folder matched by name")
    add("--segmentation", type=Path, metavar="FILE", help="a corrected mask, whose labelled frames are used")
    add("--ed-frames", type=int, nargs="+", metavar="N", help="end-diastolic frames, from 0")
    add("--es-frames", type=int, nargs="+", metavar="N", help="end-systolic frames, from 0")
    add("--temporal-weight", type=float, metavar="W", help="smoothing between frames; 0 turns it off")


def add_perfusion_options(command: argparse.ArgumentParser, *, required: bool) -> None:
    """Add the options of perfusion, of which the grey curve may be `required`."""
    curve = command.add_mutually_exclusive_group(required=required).add_argument
    curve("--dynamic-range-db", type=float, metavar="DB", help="what black to white spans, as set on the scanner")
    curve("--grey-table", type=Path, metavar="CSV", help="the scanner's grey curve, with the columns grey and db")
    curve("--linear", action="store_true", help="grey levels are already proportional to echo power")
    command.add_argument("--flash-end", type=int, metavar="N", help="the first frame after the flash, from 0")
    command.add_argument("--window", type=float, metavar="SHARE", help="of a beat, to pool on each side of ES (0.15)")


def add_row_options(command: argparse.ArgumentParser) -> None:
    """Add all that a row of a study may set."""
    add_shared_options(command)
    add_perfusion_options(command, required=False)
    add_clip_options(command)


def view_name(text: str) -> str:
    """Read a view as a study's table may spell it, such as `4ch`."""
    try:
        return standard_view(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


class RowParser(argparse.ArgumentParser):
    """Reads the cells of a study table as the options of the same names."""

    def __init__(self) -> None:
        super().__init__(argument_default=argparse.SUPPRESS, allow_abbrev=False, add_help=False)
        add_row_options(self)

    def error(self, message: str) -> NoReturn:
        raise InputError(message)

    def __call__(self, cells: Mapping[str, str]) -> tuple[dict[str, Any], dict[str, str]]:
        """Give the options, and the cells that are none. A column that seems to be a mistyped option is refused."""
        arguments, others = [], {}
        for name, cell in cells.items():
            option = "--" + name.replace("_", "-")
            if (action := self._option_string_actions.get(option)) is None:
                if meant := self._option_meant_by(name):
                    raise InputError(f"unknown column {name!r}; did you mean {meant!r}? If not, give it another name")
                others[name] = cell
            elif action.nargs == 0:
                arguments += [option] * is_yes(name, cell)
            else:
                cell = re.sub(r"\.0+\b", "", cell) if action.type is int else cell  # as a spreadsheet writes them
                arguments += [option, *cell.split()] if action.nargs else [f"{option}={cell}"]
        return vars(self.parse_args(arguments)), others

    def _option_meant_by(self, column: str) -> str | None:
        """The option of which a column's name is a misspelling or another name, if there is one."""
        if close := get_close_matches("--" + column.replace("_", "-"), self._option_string_actions, n=1, cutoff=0.85):
            return close[0][2:].replace("-", "_")
        letters = "".join(word for word in re.findall(r"[^\W_]+", column) if word not in _UNIT_WORDS)
        options = {other: option for option, others in _OTHER_NAMES.items() for other in others}
        cutoff = 0.85 if len(letters) >= _LEAST_LETTERS_FOR_A_SLIP else 1.0
        close = get_close_matches(letters, options, n=1, cutoff=cutoff)
        return options[close[0]] if close else None
