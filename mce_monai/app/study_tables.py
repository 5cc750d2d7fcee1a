"""A study's tables and report, from its stored results."""

import logging

from mce_monai.app.report.pages import study_page
from mce_monai.app.result import Result
from mce_monai.app.store import Store
from mce_monai.clinical.biplane import biplane
from mce_monai.clinical.findings import Findings, Row, rows_of
from mce_monai.clinical.study import artery_summary, merge_views
from mce_monai.io.files import write_csv, write_text
from mce_monai.metrics.summaries import grouped

logger = logging.getLogger(__name__)


def write_study(store: Store) -> None:
    if (study := store.study()) is None:
        return
    entries = [
        row | {"result": Result.load(store.folder / row["name"]), "group": (row["subject"], row["visit"]), "keys": {}}
        for row in study["rows"]
    ]
    _write(
        store,
        [_visit(subject, visit, members) for (subject, visit), members in grouped(entries, "group").items()],
        report=study["report"],
    )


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
