"""Reading an exam's clips, and what people had decided about them, from a `clips.csv` that no database knows.

Release 0.2.0 kept what it had proposed in a hidden file, so every cell that differs from that is a person's. Without
that file, every cell that a person could have typed counts as typed.
"""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from sqlalchemy import select

from mce_monai.clinical.findings import Row
from mce_monai.errors import InputError
from mce_monai.io.dicom_header import Origin, origin_of
from mce_monai.io.digests import digest
from mce_monai.io.files import read_json
from mce_monai.io.identity import patients_of
from mce_monai.io.private_names import names_patient, stand_in_name
from mce_monai.io.tables import read_table
from mce_monai.records import clips, schema
from mce_monai.records.cells import DESCRIBING, PINNED, REQUIRED, decided_value, standard_cells
from mce_monai.records.clips import BY_A_PERSON, KEPT, UNREAD, Cells, Header, Look
from mce_monai.records.decisions import append_decisions
from mce_monai.records.layout import CLIPS, SORTED
from mce_monai.records.readings import read_readings
from mce_monai.records.staging import stored_record
from mce_monai.records.transaction import Transaction

PROPOSALS = f"{SORTED}/proposed.json"


@dataclass
class _EarlierRow:
    cells: Cells
    proposed: Cells
    path: Path
    content: str
    result: str | None
    is_replaced: bool
    """Whether the file at its path is no longer the one that was analysed."""
    origin: Origin | None
    """None unless its file is at hand."""

    @property
    def ours(self) -> Cells:
        return self.cells | self.proposed


def take_over_exam(records: Transaction, results_at: Mapping[str, list[str]], options: Row | None) -> set[str]:
    """Add the clips and decisions of the folder's `clips.csv`, and give the names of their results.

    `results_at` gives the results that were made from each path, and `options` are the last exam's, if they are known.
    """
    rows = _read(records, results_at)
    by_subject = defaultdict(list)
    for row in rows:
        by_subject[row.ours.get("subject") or "subject"].append(row)
    names = {name.casefold() for row in rows for name in (row.cells.get("subject", ""), row.ours.get("subject", ""))}
    for name, own in by_subject.items():
        free = (f"{name}-{number}" for number in count(2) if f"{name}-{number}".casefold() not in names)
        for place, patient in enumerate(_patients_among(own, name)):
            _add_subject(records, next(free) if place else name, patient, options)
    return {row.result for row in rows if row.result}


def _read(records: Transaction, results_at: Mapping[str, list[str]]) -> list[_EarlierRow]:
    folder, rows = records.folder, []
    proposals = read_json(folder / PROPOSALS) if (folder / PROPOSALS).is_file() else {}
    for line, typed in read_table(folder / CLIPS, REQUIRED):
        try:
            cells = standard_cells(typed)
        except InputError as error:
            raise InputError(f"{folder / CLIPS}, line {line}: {error}") from None
        file = cells.get("file", "")
        path = Path(os.path.normpath((folder / file).absolute()))
        now = digest(path) if file and path.exists() else None
        named = [Path(cells["result_folder"]).name] if "result_folder" in cells else results_at.get(file, [])
        analysed = {stored_record(folder / name).get("input_digest"): name for name in named}
        analysed.pop(None, None)
        content = now if now in analysed or not analysed else list(analysed)[-1]
        content = content or UNREAD + digest(file, line)
        proposed = {name: cell for name, cell in proposals.get(file, {}).items() if cell is not None}
        is_replaced = not file or now not in (None, content)
        origin = origin_of(path) if now == content else None
        rows.append(_EarlierRow(cells, proposed, path, content, analysed.get(content), is_replaced, origin))
    # Where one file has given way to another patient's, those that were never analysed may have too.
    overwritten = {row.path.parent for row in rows if row.is_replaced}
    for row in (row for row in rows if row.result is None and row.path.parent in overwritten):
        row.content, row.is_replaced, row.origin = UNREAD + row.content, True, None
    return rows


def _patients_among(rows: Sequence[_EarlierRow], name: str) -> list[list[_EarlierRow]]:
    """Release 0.2.0 could merge patients, and then named them after the folder that held them all."""
    at_hand = [row for row in rows if row.origin is not None and row.cells.get("view")]
    if not at_hand or not all(row.proposed for row in rows):
        return [list(rows)]
    if name.rpartition("/")[2] not in Path(os.path.commonpath([row.path.parent for row in at_hand])).parts:
        return [list(rows)]  # a person has merged them
    numbers = patients_of([row.origin.whereabouts(row.path.parent) for row in at_hand if row.origin is not None])
    number_of = {row.path.parent: number for row, number in zip(at_hand, numbers, strict=True)}
    number_of |= {row.path: number for row, number in zip(at_hand, numbers, strict=True)}
    patients = defaultdict(list)
    for row in rows:
        patients[number_of.get(row.path, number_of.get(row.path.parent, numbers[0]))].append(row)
    return list(patients.values())


def _add_subject(records: Transaction, name: str, rows: Sequence[_EarlierRow], options: Row | None) -> None:
    subject_id, visit_ids = clips.add_subject(records, name), dict[str, int]()
    origins = [row.origin for row in rows if row.origin is not None]
    for row in rows:
        if (visit := row.ours.get("visit", "")) not in visit_ids:
            visit_ids[visit] = clips.add_visit(records, subject_id, visit)
        if known := records.values(select(schema.clips.c.id).filter_by(content=row.content)):  # it is a copy
            clip_id = known[0]
        else:
            seen = clips.seen_columns(
                records, _look_of(row), _header_of(records, row), row.path, _options(records, row, options)
            )
            own = {"content": row.content, "visit_id": visit_ids[visit], "subject": name, "result": row.result}
            clip_id = clips.add_clip(records, **own, **seen)
        if not row.is_replaced:
            is_private = names_patient(row.path.name, origins)
            clips.add_file(records, clip_id, row.path, stand_in_name(row.content) if is_private else row.path.name)
        (clip,) = clips.clips_where(records, schema.clips.c.id, [clip_id])
        typed, is_used = _typed_cells(row), row.cells.get("use") == "yes"
        if known and not is_used:  # that a copy is not used says nothing against its clip
            typed = {cell: value for cell, value in typed.items() if cell not in (*clip.decided, "use", "reason")}
        if is_used and row.result and read_readings(records.folder / row.result).main.history:
            typed[KEPT] = "yes"
        append_decisions(
            records, clip, typed, before=row.proposed, was_used=is_used, reader="", made_in="an earlier clips.csv"
        )
    records.unmark("analysis", [name, *(row.cells.get("subject", "") for row in rows)])


def _typed_cells(row: _EarlierRow) -> dict[str, str | None]:
    cells, ours = row.cells, row.proposed
    if not ours:
        ours = {name: cells[name] for name in ("subject", "visit") if name in cells} | {"confirmed": "no"}
    names = [name for name in cells | ours if name not in DESCRIBING and cells.get(name, "") != ours.get(name, "")]
    names += PINNED if cells.get("confirmed") == "yes" else ()
    if cells.get("reason") == BY_A_PERSON:
        names = [*(name for name in names if name != "reason"), "use"]
    return {name: decided_value(name, cells.get(name, "")) for name in names}


def _look_of(row: _EarlierRow) -> Look:
    """What the row says of its file. It is renewed when an exam next sees the file."""
    ours = row.ours
    return Look(
        view=ours.get("view") or ours.get("detected_view", ""),
        fault="" if ours.get("view") else ours.get("reason", ""),
        frames=int(float(ours.get("frames") or 0)),
        seconds=float(ours["seconds"]) if ours.get("seconds") else None,
        is_calibrated=ours.get("calibrated") == "yes",
        is_contrast=ours.get("contrast") == "yes",
        has_flash=ours.get("flash") == "yes",
        clarity=float(ours.get("use") == "yes"),  # so that the same take is chosen
        content=row.content,
    )


def _header_of(records: Transaction, row: _EarlierRow) -> Header:
    return Header.of(row.origin or Origin(stage=row.proposed.get("stage", "")), records.key)


def _options(records: Transaction, row: _EarlierRow, known: Row | None) -> Row:
    """If the exam's options are lost, a result still knows the one that its perfusion needs."""
    if known is not None:
        return {name: value for name, value in known.items() if name != "redo"}
    settings = stored_record(records.folder / row.result).get("settings", {}) if row.result else {}
    return {name: settings[name] for name in ("dynamic_range_db", "linear") if settings.get(name)}
