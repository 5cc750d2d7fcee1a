"""Taking a folder that has no database into a new one: that of an earlier release, or one whose database was lost."""

import os
import shutil
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from sqlalchemy import insert

from mce_monai.clinical.findings import Row
from mce_monai.errors import InputError
from mce_monai.io.digests import file_digest
from mce_monai.io.files import read_csv, read_json
from mce_monai.records import schema
from mce_monai.records.derived import accept
from mce_monai.records.earlier_exams import PROPOSALS, take_over_exam
from mce_monai.records.layout import (
    CLIPS,
    DERIVED_FILES,
    EARLIER_TABLES,
    FOLDER_VERSION,
    INDEX,
    LABELS,
    MARKER,
    SORTED,
    STUDY_PAGE,
    SUMMARY,
)
from mce_monai.records.registry import take_stock
from mce_monai.records.staging import stored_record
from mce_monai.records.studies import Study, set_study
from mce_monai.records.transaction import Transaction


def take_over(records: Transaction) -> None:
    """Fill a new database from the files of its folder. None of them is changed."""
    folder = records.folder
    registry = read_json(folder / MARKER) if (folder / MARKER).is_file() else {}
    version = registry.get("format_version")
    if version != 1:
        registry = _registry_from_summary(folder)
    if version == FOLDER_VERSION and os.access(folder, os.W_OK):
        registry["files"] = _copied_aside(folder)
    try:
        _take_over(records, registry)
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{folder}: {MARKER} or {PROPOSALS} is damaged ({error!r}), so nothing was changed") from None


def remove_replaced(folder: Path) -> None:
    """Remove what only release 0.2.0 read. It lists the inputs' paths, which may name patients."""
    (folder / PROPOSALS).unlink(missing_ok=True)


def _take_over(records: Transaction, registry: Row) -> None:
    folder, results_at = records.folder, defaultdict(list)
    for name, entry in registry["results"].items():
        paths = {"input": entry.get("input", ""), "files": entry.get("files", {})}
        columns = {key: entry.get(key) for key in ("source_id", "place_id", "labels")}
        columns |= {"name": name, "input_digest": stored_record(folder / name).get("input_digest")}
        records.connection.execute(insert(schema.results), columns | {"paths": records.key.sealed_json(paths)})
        for path in paths["files"].get("input", ()):
            results_at[Path(path).as_posix()].append(name)
    take_stock(records)
    for name, sha256 in registry["files"].items():
        accept(records, name, sha256)
    study, of_exam = registry.get("study", {}), set()
    if (folder / CLIPS).is_file() and (folder / SORTED).is_dir():
        of_exam = take_over_exam(records, results_at, study.get("defaults"))
        accept(records, CLIPS, file_digest(folder / CLIPS))
    has_report = study["defaults"].get("report", True) if study else (folder / STUDY_PAGE).is_file()
    if of_exam and all(row["name"] in of_exam for row in study.get("rows", ())):
        set_study(records, Study("exam", has_report))
    elif study:
        set_study(records, Study("table", has_report), study["rows"])


def _copied_aside(folder: Path) -> dict[str, str]:
    """Copy the tables of a lost database, which hold things that no new one will, and give their hashes."""
    aside = folder / f"{EARLIER_TABLES}-{time.strftime('%Y%m%d-%H%M%S')}"
    names = [*DERIVED_FILES, *(page.name for page in folder.glob("report-*.html"))]
    # `clips.csv` is read in whole, and a second file with its paths could be passed on by mistake.
    tables = [folder / name for name in names if name != CLIPS and (folder / name).is_file()]
    for table in tables:
        aside.mkdir(exist_ok=True)
        shutil.copy2(table, aside)
    return {table.name: file_digest(table) for table in tables}


def _registry_from_summary(folder: Path) -> Row:
    """Release 0.1.0 kept no registry. The summary has the inputs' paths and a study's labels."""
    registry: Row = {"results": {}, "files": {}}
    with suppress(OSError, ValueError, KeyError):
        for row in read_csv(folder / SUMMARY, ("name", "input", *LABELS)):
            registry["results"][row["name"]] = {
                "source_id": stored_record(folder / row["name"])["source_id"],
                "input": row["input"],
                "labels": {label: row.get(label, "") for label in LABELS if "subject" in row},
            }
        ours = [folder / name for name in (INDEX, SUMMARY)] if registry["results"] else []
        registry["files"] = {file.name: file_digest(file) for file in ours if file.is_file()}
    return registry
