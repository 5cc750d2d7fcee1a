"""Tables that users save from a spreadsheet."""

import csv
import io
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import zip_longest
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import iterparse
from zipfile import ZipFile

import numpy as np
from bs4 import UnicodeDammit

from mce_monai.errors import InputError, one_line
from mce_monai.io.files import unguarded

MAX_TABLE_BYTES = 20_000_000
_ENCODINGS = ["utf-8", "windows-1252"]  # what Excel writes, beside UTF-16, which has its own mark
_LEAST_RANGE_DB = 10
_COMMA_NUMBER = re.compile(r"[-\N{MINUS SIGN}]?\d+,\d+")
_MAYBE_THOUSANDS = re.compile(r"[-\N{MINUS SIGN}]?[1-9]\d{0,2},\d{3}")
# A number format that makes a code of a whole number, such as `000` or `"S-"000`.
_CODE_FORMAT = re.compile(r'(?P<prefix>("[^"]*"|\\.)*)(?P<zeros>0+)')

Lines = list[tuple[int, list[str]]]
"""Each line's number and cells."""
Rows = list[tuple[int, dict[str, str]]]
"""Each row's line number, and its cells by their columns' names."""

logger = logging.getLogger(__name__)


def read_table(path: Path, required: Sequence[str], *, keep_empty: bool = False) -> Rows:
    """Read each row's line number and filled cells. The header is the first line that has the `required` columns.

    The file is an Excel workbook, or text whose cells are separated by commas, semicolons or tabs. Column names become
    lower case with underscores. With `keep_empty`, each row has a cell for every column.
    """
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path}: larger than {MAX_TABLE_BYTES:,} bytes")
    read = _read_workbook if path.suffix.lower() in (".xlsx", ".xlsm") else _read_text
    if (rows := read(path, required)) is None:
        raise InputError(f"{path}: no header line with the columns {', '.join(required)}")
    if not rows:
        raise InputError(f"{path}: no rows below the header")
    return rows if keep_empty else [(line, {name: cell for name, cell in row.items() if cell}) for line, row in rows]


def _below_header(lines: Lines, required: Sequence[str]) -> tuple[list[str], Lines] | None:
    """The header's names and the lines below it, or None if no line has the `required` columns."""
    for place, (_, cells) in enumerate(lines):
        header = [re.sub(r"[\s()/-]+", "_", cell.lower()).strip("_").replace("gray", "grey") for cell in cells]
        if set(required) <= set(header):
            return header, lines[place + 1 :]
    return None


def _rows(path: Path, header: list[str], lines: Lines) -> Rows:
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise InputError(f"{path}: the column {repeated[0]} appears twice")
    rows = []
    for number, cells in lines:
        if not any(cells) or (cells[0].startswith("#") and not any(cells[1:])):
            continue
        if any(cells[len(header) :]):
            raise InputError(f"{path}, line {number}: more cells than the header has; is a comma not quoted?")
        rows.append((number, {name: cell for name, cell in zip_longest(header, cells, fillvalue="") if name}))
    return rows


def _read_text(path: Path, required: Sequence[str]) -> Rows | None:
    """The rows, as the first delimiter splits them under which there is a header."""
    text = UnicodeDammit(path.read_bytes(), user_encodings=_ENCODINGS).unicode_markup or ""
    for delimiter in ",;\t":
        lines = _split(path, text, delimiter)
        if table := _below_header([(n, [unguarded(cell.strip()) for cell in cells]) for n, cells in lines], required):
            _refuse_open_quotes(path, lines, delimiter, columns=len(table[0]))
            rows = _rows(path, *table)
            return rows if delimiter == "," else _with_decimal_points(path, rows)
    _refuse_open_quotes(path, _split(path, text, ","), ",")  # one may have swallowed the header
    return None


def _split(path: Path, text: str, delimiter: str) -> Lines:
    """The lines, and an empty one after them unless a quote is still open at the end of the text."""
    reader = csv.reader(io.StringIO(text + "\n\n", newline=None), delimiter=delimiter, skipinitialspace=True)
    lines, number = [], 1
    try:
        for cells in reader:
            lines.append((number, cells))
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {number}: {error}; is a quote not closed?") from None
    return lines


def _refuse_open_quotes(path: Path, lines: Lines, delimiter: str, columns: int | None = None) -> None:
    """A stray quote makes one cell of all that follows it, up to the next quote or the end of the file."""
    for number, cells in lines:
        if columns and any("\n" in cell for cell in cells):
            # Two lines that were joined hold two rows' cells between them, which a note of two lines does not.
            parts = sum(cell.count(delimiter) + 1 if "\n" in cell else 1 for cell in cells)
            if parts >= 2 * columns - 1:
                raise InputError(
                    f"{path}, line {number}: a quote runs on into the next row; close it, or keep the cell on one line"
                )
    number, cells = lines[-1]
    if cells:
        raise InputError(f"{path}, line {number}: a quote is not closed")


def _with_decimal_points(path: Path, rows: Rows) -> Rows:
    """Turn `2,5` into `2.5`. Only such a cell can show that `1,250` in the same table is no thousand."""
    numbers = [(line, cell) for line, cells in rows for cell in cells.values() if _COMMA_NUMBER.fullmatch(cell)]
    if numbers and all(_MAYBE_THOUSANDS.fullmatch(cell) for _, cell in numbers):
        line, cell = numbers[0]
        raise InputError(
            f"{path}, line {line}: {cell} can be read in two ways; write {cell.replace(',', '')}"
            f" or {cell.replace(',', '.')}"
        )
    return [
        (
            line,
            {name: cell.replace(",", ".") if _COMMA_NUMBER.fullmatch(cell) else cell for name, cell in cells.items()},
        )
        for line, cells in rows
    ]


def _read_workbook(path: Path, required: Sequence[str]) -> Rows | None:
    """The rows of the one visible sheet that has any below a header."""
    sheets = dict(_sheets(path))
    tables = {
        title: _rows(path, *table) for title, lines in sheets.items() if (table := _below_header(lines, required))
    }
    filled = [title for title, rows in tables.items() if rows]
    if not filled:
        return [] if tables else None
    if len(filled) > 1:
        raise InputError(f"{path}: the sheets {filled[0]!r} and {filled[1]!r} both hold a table; put all rows on one")
    for title, lines in sheets.items():
        if title != filled[0] and any(any(cells) for _, cells in lines):
            logger.warning("%s: the sheet %r is not read: it has no rows of %s", path, title, ", ".join(required))
    return tables[filled[0]]


def _sheets(path: Path) -> Iterator[tuple[str, Lines]]:
    from openpyxl import load_workbook

    try:
        with ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > 10 * MAX_TABLE_BYTES:
                raise InputError(f"larger than {10 * MAX_TABLE_BYTES:,} bytes once it is unpacked")
        with closing(load_workbook(path, read_only=True, data_only=True)) as workbook:
            for sheet in (sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"):
                sheet.reset_dimensions()
                grid = [[_as_text(cell.value, cell.number_format) for cell in row] for row in sheet.rows]
                # Only openpyxl's writable sheets list their merged cells, and those build every cell of a range.
                with sheet._get_source() as source:
                    _fill_merged(grid, source)
                yield sheet.title, list(enumerate(grid, start=1))
    except Exception as error:
        raise InputError(f"{path}: not a workbook that can be read ({one_line(error)})") from None


def _as_text(value: Any, number_format: str | None) -> str:
    """A cell's text. A code reads as it is shown, but a measure keeps the digits that its format hides."""
    if type(value) is int and value >= 0 and (code := _CODE_FORMAT.fullmatch(number_format or "")):
        return re.sub(r'["\\]', "", code["prefix"]) + str(value).zfill(len(code["zeros"]))
    return "" if value is None else str(value).strip().removesuffix(" 00:00:00")


def _fill_merged(grid: list[list[str]], sheet_xml: IO[bytes]) -> None:
    """Copy each merged cell, whose value is stored at its top left, into the rows that it spans and that are in use."""
    from openpyxl.worksheet.cell_range import CellRange

    for _, element in iterparse(sheet_xml):
        if element.tag.endswith("}mergeCell"):
            merged = CellRange(element.get("ref"))
            column, spanned = merged.min_col - 1, grid[merged.min_row - 1 : merged.max_row]
            if spanned and column < len(spanned[0]):
                for cells in filter(any, spanned[1:]):
                    cells.extend([""] * (column + 1 - len(cells)))
                    cells[column] = spanned[0][column]
        element.clear()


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
