"""A study's tables and pages, from its stored results. `columns.py` defines every column."""

from collections.abc import Iterable, Sequence
from functools import partial

from mce_monai.app.report.columns import columns_page
from mce_monai.app.report.pages import study_page
from mce_monai.app.result import Result
from mce_monai.app.study_rows import BODY_LIMITS
from mce_monai.app.study_stage import Clip, Stage, stages_of
from mce_monai.clinical.findings import Row, code_of, rows_of
from mce_monai.clinical.function.whole_heart import body_surface_m2, indexed
from mce_monai.clinical.measures import Use, column_named
from mce_monai.io.files import write_csv, write_text
from mce_monai.records.staging import stored_record
from mce_monai.records.store import Store

_OF_EACH_ARTERY = ("status", "beta_", "flow_")


def write_study(store: Store) -> None:
    """Write the tables and pages of the folder's last study, if it has one, as its results are now."""
    if (study := store.study()) is None:
        return
    visits: dict[tuple[str, str], list[Row]] = {}
    for row in study["rows"]:
        if record := stored_record(store.folder / row["name"]):
            has_report = "report.html" in record["files"]
            visits.setdefault((row["subject"], row["visit"]), []).append(row | {"has_report": has_report})
    tables: dict[str, list[Row]] = {name: [] for name in ("study", "beats", "strain", "segments", "arteries")}
    shown, carried = [], _carried(study["rows"])
    for (subject, visit), rows in visits.items():  # only one visit's results are in memory at a time
        stages = stages_of([Clip(row, Result.load(store.folder / row["name"])) for row in rows])
        for stage in stages:
            whose = {"subject": subject, "visit": visit, "stage": stage.name}
            tables["study"].append(_wide_row(whose, stage, carried[subject, visit, stage.name]))
            for name, own in _long_rows(stage).items():
                tables[name] += [whose | row for row in own]
        shown.append(_shown(", ".join(filter(None, (subject, visit))), stages))
    for name, rows in tables.items():
        store.replace_file(f"{name}.csv", partial(write_csv, rows=rows))
    store.replace_file("columns.html", lambda path: write_text(path, columns_page(tables)))
    if study["defaults"].get("report", True):
        store.replace_file("report.html", lambda path: write_text(path, study_page(shown)))


def _carried(rows: Sequence[Row]) -> dict[tuple[str, str, str], Row]:
    """Each stage's further cells. One that its rows leave empty comes from its visit, if that has only one value."""
    values: dict[tuple[str, ...], dict[str, dict[str, None]]] = {}
    for row in rows:
        for whose in ((row["subject"], row["visit"]), (row["subject"], row["visit"], row["stage"])):
            for name, cell in row["carried"].items():
                values.setdefault(whose, {}).setdefault(name, {})[cell] = None
    return {
        whose: {name: next(iter(own)) for name, own in values.get(whose[:2], {}).items() if len(own) == 1}
        | {name: "; ".join(own) for name, own in values.get(whose, {}).items()}
        for whose in ((row["subject"], row["visit"], row["stage"]) for row in rows)
    }


def _status(clips: Iterable[Clip], reasons: Sequence[str] = ()) -> str:
    return "review" if reasons or any(clip.result.status != "ok" for clip in clips) else "ok"


def _wide_row(whose: Row, stage: Stage, carried: Row) -> Row:
    used, measures = [*stage.function.values(), *stage.perfusion.values()], stage.findings.measures
    reasons = stage.pair_reasons + stage.findings.reasons
    row = whose | {"status": "failed" if not used else "review" if reasons else "ok", "reasons": "; ".join(reasons)}
    row["reason_codes"] = "; ".join(map(code_of, reasons))
    row["notes"] = "; ".join(stage.findings.notes)
    row["reading"] = "signed" if used and all(clip.result.reading["state"] == "signed" for clip in used) else "open"
    row["edits"] = "; ".join({f"{c.result.name}: {', '.join(c.result.edits)}": None for c in used if c.result.edits})
    pair = [clip for view, clip in stage.function.items() if view != "A3C"]
    sources = {
        "biplane": (pair, stage.pair_reasons),
        "heart_rate": (stage.function.values(), ()),
        "global_strain": (stage.function.values(), ()),
    }
    for prefix, (clips, doubts) in sources.items():
        if own := {name: value for name, value in measures.items() if name.startswith(prefix)}:
            row |= {f"{prefix}_status": _status(clips, doubts)} | own
    for view, clip in stage.function.items():
        own = {name: value for name, value in clip.result.measures.items() if _is_of_one_view(name)}
        row |= _prefixed(view, {"clip": clip.result.name, "status": clip.result.status} | own)
    for artery in stage.arteries:
        row |= _prefixed(artery["territory"], {k: v for k, v in artery.items() if k.startswith(_OF_EACH_ARTERY)})
    if all(name in carried and ";" not in carried[name] for name in BODY_LIMITS):
        row["body_surface_m2"] = surface = body_surface_m2(*(float(carried[name]) for name in BODY_LIMITS))
        row |= indexed({name: value for name, value in measures.items() if name.startswith("biplane")}, surface)
    return row | {f"table_{name}" if name in row else name: cell for name, cell in carried.items()}


def _is_of_one_view(name: str) -> bool:
    column = column_named(name)
    return column is not None and column.scope is None and Use.STUDY in column.measure.uses


def _prefixed(prefix: str, row: Row) -> Row:
    return {f"{prefix.lower()}_{name}": value for name, value in row.items()}


def _long_rows(stage: Stage) -> dict[str, list[Row]]:
    rows = {"segments": stage.segments, "arteries": stage.arteries}
    for name in ("beats", "strain"):
        rows[name] = [
            {"view": view, "clip": clip.result.name, "status": clip.result.status} | row
            for view, clip in stage.function.items()
            for row in rows_of(clip.result.tables.get(name, {}))
        ]
    return rows


def _shown(title: str, stages: Sequence[Stage]) -> Row:
    """What the report needs of a visit, which is little of each result."""
    clips = [clip for stage in stages for clip in stage.clips]
    listed = [
        {key: getattr(clip.result, key) for key in ("name", "source", "status", "reasons", "edits", "reading")}
        | {
            "stage": clip.row["stage"],
            "view": clip.view,
            "ef_percent": clip.result.measures.get("ef_percent") if clip.counts else None,
            "has_report": clip.row["has_report"],
        }
        for clip in clips
    ]
    notes = [
        *(note for stage in stages for note in stage.findings.notes),
        *(n for clip in clips for n in clip.result.notes),
    ]
    drawn = [
        {
            "stage": stage.name,
            "measures": stage.findings.measures,
            "reasons": stage.pair_reasons + stage.findings.reasons,
        }
        | {"segments": stage.segments, "arteries": stage.arteries}
        for stage in stages
    ]
    return {"title": title, "stages": drawn, "clips": listed, "notes": list(dict.fromkeys(notes))}
