"""A table of clips: each goes through the 2D pipeline with its own options, and each subject's are then merged."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tqdm import tqdm

from mce_monai.app.inputs import case_of
from mce_monai.app.pipeline import run_command
from mce_monai.app.report.pages import study_page
from mce_monai.app.result import Result
from mce_monai.app.saving import announce
from mce_monai.app.store import INDEX, LABELS, STUDY_FILES, SUMMARY, Store, refuse_to_replace
from mce_monai.cases import Case
from mce_monai.clinical.biplane import biplane
from mce_monai.clinical.findings import Findings, Row, rows_of
from mce_monai.clinical.segments import segments_in
from mce_monai.clinical.study import artery_summary, merge_views
from mce_monai.errors import InputError, one_line
from mce_monai.io.files import write_csv, write_text
from mce_monai.io.tables import read_table
from mce_monai.metrics.summaries import grouped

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
    cases = store.reserve([case_of(entry["file"]) for entry in entries], labels)
    for name in STUDY_FILES:  # if this run is cut off, the last one's must not pass for its own
        store.replace_file(name, None)
    for entry, case in zip(entries, tqdm(cases, desc="study", unit="clip", disable=None), strict=True):
        entry |= {"result": _analyse(case, entry["keys"], store), "group": (entry["subject"], entry["visit"])}
    visits = [_visit(subject, visit, members) for (subject, visit), members in grouped(entries, "group").items()]
    _write(store, visits, report=defaults.get("report", True))
    announce(store, [case["name"] for case in cases])
    if failed := sum(entry["result"].status == "failed" for entry in entries):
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


def _analyse(case: Case, keys: Row, store: Store) -> Result:
    """One clip's result, read back from its files, so that it counts the same whether it ran now or before."""
    command = "perfusion" if GREY_CURVE_KEYS & set(keys) else "segment"
    keys = {name: value for name, value in keys.items() if command == "perfusion" or name not in _PERFUSION_KEYS}
    try:
        run_command(command, cases=[case], output_dir=store.folder, summary=False, finalize=[], **keys)
    except (InputError, OSError) as error:  # a row's own model or grey table is unusable
        logger.error("%s: %s", case["source"], reason := one_line(error, with_path=True))
        Result.of_case(case | {"error": reason}).put(store, case)
    result = Result.load(store.folder / case["name"])
    result.landmarks = result.uncertainty_px = None  # merging needs neither, and a study may have thousands of clips
    return result


def _visit(subject: str, visit: str, members: list[Row]) -> Row:
    by_stage = grouped(members, "stage")
    at_rest = _perfusion_rows(by_stage.get("rest", []))
    stages = [
        {"subject": subject, "visit": visit} | _stage(name, group, [] if name == "rest" else at_rest)
        for name, group in by_stage.items()
    ]
    return {
        "title": ", ".join(filter(None, (subject, visit))),
        "stages": stages,
        "clips": members,
        "notes": list(dict.fromkeys(note for member in members for note in member["result"].notes)),
    }


def _perfusion_rows(members: list[Row]) -> list[Row]:
    return [
        row | {"view": member["view"], "reasons": member["result"].reasons}
        for member in members
        for row in rows_of(member["result"].tables.get("perfusion", {}))
    ]


def _stage(stage: str, members: list[Row], at_rest: list[Row]) -> Row:
    results: list[Result] = [member["result"] for member in members]
    views = {m["view"]: m["result"].details for m in members if "discs" in m["result"].details}
    pair = biplane(views["A2C"], views["A4C"]) if {"A2C", "A4C"} <= set(views) else Findings()
    segments = merge_views(rows, at_rest) if (rows := _perfusion_rows(members)) else []
    doubts = [f"{result.name}: {'; '.join(result.reasons)}" for result in results if result.reasons]
    return {
        "stage": stage,
        "measures": pair.measures,
        "reasons": pair.reasons + doubts,
        "segments": segments,
        "arteries": artery_summary(segments) if segments else [],
    }


def _write(store: Store, visits: list[Row], *, report: bool) -> None:
    stages, segments, arteries = [], [], []
    for stage in (stage for visit in visits for stage in visit["stages"]):
        whose = {key: stage[key] for key in ("subject", "visit", "stage")}
        verdict = {"status": "review" if stage["reasons"] else "ok", "reasons": "; ".join(stage["reasons"])}
        stages.append(whose | verdict | stage["measures"])
        segments += [whose | row for row in stage["segments"]]
        arteries += [whose | row for row in stage["arteries"]]
    store.replace_file("study.csv", lambda path: write_csv(path, stages))
    store.replace_file("segments.csv", lambda path: write_csv(path, segments))
    store.replace_file("arteries.csv", lambda path: write_csv(path, arteries))
    if report:
        store.replace_file("report.html", lambda path: write_text(path, study_page(visits)))
        logger.info("study report: %s", store.folder / "report.html")
