"""JSON and CSV files, and writing any file so that a reader sees the old one or the whole new one, never a part."""

import csv
import io
import json
import math
import os
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from mce_monai.errors import InputError

MAX_JSON_BYTES = 100_000_000
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a hidden path with the same suffix to write to. It replaces `path` once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{os.getpid()}-{threading.get_ident()}{''.join(path.suffixes[-2:])}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def plain(value: Any) -> Any:
    """Give `value` in JSON's types, with six significant digits, and None for NaN."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    return str(value) if isinstance(value, Path) else value


def read_json(path: Path, *, named: bool = True) -> dict[str, Any]:
    """Read a JSON object. With `named`, a message begins with the path."""
    prefix = f"{path}: " * named
    if path.stat().st_size > MAX_JSON_BYTES:
        raise InputError(f"{prefix}larger than {MAX_JSON_BYTES:,} bytes")
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{prefix}not JSON in UTF-8 ({error})") from None
    if not isinstance(content, dict):
        raise InputError(f"{prefix}expected a JSON object, in braces")
    return content


def write_text(path: Path, text: str, *, durable: bool = False) -> None:
    """Write `text` in UTF-8. If it cannot be computed again, `durable` waits until it is on the disk."""
    with replacing(path) as partial, partial.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.write(text)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def write_json(path: Path, content: Any) -> None:
    """Write the `plain` form of `content` as indented JSON."""
    write_text(path, json.dumps(plain(content), indent=2, ensure_ascii=False) + "\n")


def write_csv(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """Write every column that any row has. Text that a spreadsheet would run as a formula gets a leading `'`."""
    content = csv_table(list(rows))
    with replacing(path) as partial:
        partial.write_bytes(content)


def csv_table(rows: Sequence[Mapping[str, Any]]) -> bytes:
    """Give the bytes that `write_csv` writes."""
    header = list({str(name): None for row in rows for name in row})
    return csv_lines(header, [dict(zip(header, header, strict=True)), *rows])


def csv_lines(header: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> bytes:
    """Give the lines that `write_csv` writes for some rows below a `header`, which has all their columns."""
    lines = io.StringIO(newline="")
    writer = csv.DictWriter(lines, header)
    writer.writerows({name: _guarded(value) for name, value in plain(row).items()} for row in rows)
    return lines.getvalue().encode(errors="backslashreplace")


def _guarded(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def unguarded(cell: str) -> str:
    """Give a cell's text without the `'` that `write_csv` may have put before it."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell


def read_csv(path: Path, text_columns: Collection[str] = (), *, keep_empty: bool = False) -> list[dict[str, Any]]:
    """Read a table from `write_csv`. Outside `text_columns`, numbers and truth values are parsed.

    An empty cell is left out of its row or, with `keep_empty`, is None.
    """

    def value(name: str, cell: str) -> Any:
        with suppress(ValueError):
            if name not in text_columns:
                return json.loads(cell.lower() if cell in ("True", "False") else cell)
        return unguarded(cell)

    with path.open(encoding="utf-8", newline="") as file:
        header = [unguarded(name) for name in next(csv.reader(file), [])]
        return [
            {name: value(name, cell) if cell else None for name, cell in row.items() if cell or keep_empty}
            for row in csv.DictReader(file, header)
        ]
