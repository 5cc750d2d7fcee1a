"""A table of clips: each goes through the 2D pipeline with its own options, and each subject's are then merged."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tqdm import tqdm

from mce_monai.app.inputs import cases_of
from mce_monai.app.pipeline import run_command
from mce_monai.app.result import Result
from mce_monai.app.saving import announce
from mce_monai.app.store import INDEX, LABELS, STUDY_FILES, SUMMARY, Store, refuse_to_replace, stored_record
from mce_monai.app.study_tables import write_study
from mce_monai.cases import Case
from mce_monai.clinical.findings import Row
from mce_monai.clinical.segments import segments_in
from mce_monai.errors import InputError, one_line
from mce_monai.io.tables import read_table

GREY_CURVE_KEYS = frozenset({"dynamic_range_db", "grey_table", "linear"})
_PERFUSION_KEYS = GREY_CURVE_KEYS | {"flash_end", "window"}

logger = logging.getLogger(__name__)


def run_study(
    table: Path, output_dir: Path, parse: Callable[[Mapping[str, str]], dict[str, Any]], defaults: Mapping[str, Any]
) -> None:
    """Analyse every row of a table, and write the study's tables and `report.html` beside the results.

    A row with a grey curve gets perfusion, and any other function alone.

    Args:
        table: a CSV file with the columns `subject`, `view` and `file`, and perhaps `visit`, `stage` and options.
        output_dir: the folder of results.
        parse: turns a row's further cells into options.
        defaults: the options of rows that do not set them.
    """
    rows = read_table(table, ("subject", "view", "file"))
    entries = [_entry(table, line, cells, parse, defaults) for line, cells in rows]
    read = [table, *(value for entry in entries for value in entry["keys"].values() if isinstance(value, Path))]
    refuse_to_replace(read, [output_dir / name for name in (SUMMARY, INDEX, *STUDY_FILES)])
    store, labels = Store(output_dir), [{label: entry[label] for label in LABELS} for entry in entries]
    uses = [{name: entry["keys"].get(name) for name in ("model", "grey_table")} for entry in entries]
    cases = store.reserve(cases_of([(entry["file"], table.parent) for entry in entries]), labels, uses)
    for name in STUDY_FILES:  # if this run is cut off, the last one's must not pass for its own
        store.replace_file(name, None)
    for entry, case in zip(entries, tqdm(cases, desc="study", unit="clip", disable=None), strict=True):
        _analyse(case, entry["keys"], store)
    members = [own | {"name": case["name"]} for own, case in zip(labels, cases, strict=True)]
    store.set_study({"rows": members, "report": defaults.get("report", True)})
    write_study(store)
    announce(store, [case["name"] for case in cases])
    if failed := sum(stored_record(store.folder / case["name"])["status"] == "failed" for case in cases):
        raise InputError(f"{failed} of {len(entries)} inputs failed")


def _entry(
    table: Path,
    line: int,
    cells: dict[str, str],
    parse: Callable[[Mapping[str, str]], dict[str, Any]],
    defaults: Mapping[str, Any],
) -> Row:
    try:
        if missing := [name for name in ("subject", "view", "file") if name not in cells]:
            raise InputError(f"the {missing[0]} is empty")
        segments_in(cells["view"])
        own = {name: cells.pop(name, "") for name in ("subject", "visit", "stage", "view", "file")}
        keys = parse({name: cell for name, cell in cells.items() if not name.startswith(("note", "comment"))})
    except InputError as error:
        raise InputError(f"{table}, line {line}: {error}") from None
    keys = {name: table.parent / value if isinstance(value, Path) else value for name, value in keys.items()}
    inherited = {
        name: value for name, value in defaults.items() if not (name in GREY_CURVE_KEYS and GREY_CURVE_KEYS & set(keys))
    }
    own |= {"stage": own["stage"].lower() or "rest", "view": own["view"].upper()}
    return {
        **own,
        "file": table.parent / own["file"].replace("\\", "/"),
        "keys": inherited | keys | {"view": own["view"]},
    }


def _analyse(case: Case, keys: Row, store: Store) -> None:
    command = "perfusion" if GREY_CURVE_KEYS & set(keys) else "segment"
    keys = {name: value for name, value in keys.items() if command == "perfusion" or name not in _PERFUSION_KEYS}
    try:
        run_command(command, cases=[case], output_dir=store.folder, summary=False, finalize=[], **keys)
    except (InputError, OSError) as error:  # a row's own model or grey table is unusable
        logger.error("%s: %s", case["source"], reason := one_line(error, with_path=True))
        Result.of_case(case | {"error": reason}).put(store, case)
