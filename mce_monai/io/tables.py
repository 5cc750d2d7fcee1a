"""Tables that users save from a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from zipfile import ZipFile

import numpy as np
from bs4 import UnicodeDammit

from mce_monai.errors import InputError, one_line
from mce_monai.io.files import unguarded

MAX_TABLE_BYTES = 20_000_000
_ENCODINGS = ["utf-8", "windows-1252"]  # what Excel writes, beside UTF-16, which has its own mark
_LEAST_RANGE_DB = 10

Lines = list[tuple[int, list[str]]]


def read_table(path: Path, required: Sequence[str]) -> list[tuple[int, dict[str, str]]]:
    """Read each row's line number and filled cells. The header is the first line that has the `required` columns.

    The file is an Excel workbook, or text whose cells are separated by commas, semicolons or tabs. Column names become
    lower case with underscores.
    """
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path}: larger than {MAX_TABLE_BYTES:,} bytes")
    for lines, decimal_comma in _sheets(path) if path.suffix.lower() in (".xlsx", ".xlsm") else _splittings(path):
        for place, (_, cells) in enumerate(lines):
            header = [re.sub(r"[\s()/-]+", "_", cell.lower()).strip("_").replace("gray", "grey") for cell in cells]
            if set(required) <= set(header):
                return _rows(path, header, lines[place + 1 :], decimal_comma=decimal_comma)
    raise InputError(f"{path}: no header line with the columns {', '.join(required)}")


def _splittings(path: Path) -> Iterator[tuple[Lines, bool]]:
    """The lines as each delimiter would split them, and whether a comma may then be a decimal one."""
    text = UnicodeDammit(path.read_bytes(), user_encodings=_ENCODINGS).unicode_markup or ""
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        try:
            yield [(reader.line_num, [unguarded(cell.strip()) for cell in cells]) for cells in reader], delimiter != ","
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}") from None


def _sheets(path: Path) -> Iterator[tuple[Lines, bool]]:
    from openpyxl import load_workbook

    try:
        with ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > 10 * MAX_TABLE_BYTES:
                raise InputError(f"larger than {10 * MAX_TABLE_BYTES:,} bytes once it is unpacked")
        with closing(load_workbook(path, read_only=True, data_only=True)) as workbook:
            for sheet in workbook.worksheets:
                sheet.reset_dimensions()
                yield [(number, [*map(_as_text, row)]) for number, row in enumerate(sheet.values, start=1)], False
    except Exception as error:
        raise InputError(f"{path}: not a workbook that can be read ({one_line(error)})") from None


def _as_text(cell: object) -> str:
    return "" if cell is None else str(cell).strip().removesuffix(" 00:00:00")


def _rows(path: Path, header: list[str], lines: Lines, *, decimal_comma: bool) -> list[tuple[int, dict[str, str]]]:
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise InputError(f"{path}: the column {repeated[0]} appears twice")
    rows = []
    for number, cells in lines:
        if not any(cells) or (cells[0].startswith("#") and not any(cells[1:])):
            continue
        if any(cells[len(header) :]):
            raise InputError(f"{path}, line {number}: more cells than the header has; is a comma not quoted?")
        if decimal_comma:
            cells = [cell.replace(",", ".") if re.fullmatch(r"-?\d+,\d+", cell) else cell for cell in cells]
        rows.append((number, {name: cell for name, cell in zip(header, cells, strict=False) if name and cell}))
    if not rows:
        raise InputError(f"{path}: no rows below the header")
    return rows


def read_grey_table(path: Path) -> np.ndarray:
    """Read the echo power of each of the 256 grey levels from a scanner's curve with the columns `grey` and `db`."""
    points = []
    for number, row in read_table(path, ("grey", "db")):
        try:
            points.append([float(row.get(name, "").replace("\N{MINUS SIGN}", "-")) for name in ("grey", "db")])
        except ValueError:
            raise InputError(f"{path}, line {number}: grey and db must be numbers such as 128 and -25.5") from None
    grey, level = np.array(sorted(points)).T
    if (
        grey[0] != 0
        or grey[-1] != 255
        or not (np.isfinite(level).all() and (np.diff(grey) > 0).all() and (np.diff(level) >= 0).all())
    ):
        raise InputError(f"{path}: grey must run from 0 to 255, and db must rise with it")
    if level[-1] - level[0] < _LEAST_RANGE_DB:
        raise InputError(f"{path}: db spans only {level[-1] - level[0]:g}; it must be in decibels, and no linear power")
    return 10 ** ((np.interp(np.arange(256), grey, level) - level[-1]) / 10)
