"""A subject's rows, as a pure function of what was seen, what was measured and what people have decided."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mce_monai.app.options import RowParser
from mce_monai.app.patients.choosing import choose, mark_usable
from mce_monai.app.patients.clip_row import ClipRow
from mce_monai.app.patients.stages import propose_stages
from mce_monai.app.study_rows import StudyRow, study_row
from mce_monai.pipeline.options import FILE_OPTIONS
from mce_monai.records.clips import clips_of
from mce_monai.records.layout import CLIPS
from mce_monai.records.transaction import Transaction


def rows_of(records: Transaction, subject: str) -> list[ClipRow]:
    """Give a row for each of a subject's clips, visit after visit, with the stages and takes that we propose."""
    visits = defaultdict(list)
    for clip in clips_of(records, subject):
        visits[clip.visit].append(ClipRow.of(clip, records.folder))
    for rows in visits.values():
        mark_usable(rows)
        propose_stages(rows)
        choose(rows)
    return [row for rows in visits.values() for row in rows]


def as_study_row(row: ClipRow, folder: Path, parser: RowParser, changes: Mapping[str, str] | None = None) -> StudyRow:
    """Give a row of the results `folder`, with any `changes` to its cells, as a study takes it. Its file is not set.

    Raises:
        InputError: if a cell is wrong.
    """
    cells = row.cells | dict(changes or {}) | {"file": row.clip.name}
    defaults = {name: Path(value) if name in FILE_OPTIONS else value for name, value in row.clip.options.items()}
    return study_row(folder / CLIPS, {name: cell for name, cell in cells.items() if cell}, parser, defaults)


def storable(options: Mapping[str, Any]) -> dict[str, Any]:
    """Give an exam's options as its clips keep them."""
    kept = {name: value for name, value in options.items() if name != "redo"}
    return {name: str(value.absolute()) if isinstance(value, Path) else value for name, value in kept.items()}
