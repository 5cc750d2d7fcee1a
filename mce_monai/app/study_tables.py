"""One visit's rows of a study's tables, from its merged stages. `columns.py` defines every column."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from mce_monai.app.study_stage import Clip, Stage
from mce_monai.clinical.findings import Row, code_of, rows_of
from mce_monai.clinical.function.whole_heart import body_surface_m2, indexed
from mce_monai.clinical.measures import Use, column_named
from mce_monai.io.dicom_header import BODY_LIMITS
from mce_monai.pipeline.analysis import REJECTED
from mce_monai.records.layout import STUDY_TABLES

_OF_EACH_ARTERY = ("status", "beta_", "flow_")
OF_SIGNING = ("visit_version", "visit_state", "visit_signed_by")


def tables_of(visit: Row, stages: Sequence[Stage], days_from_first_visit: int | None) -> dict[str, list[Row]]:
    """Give the rows that each table has for the `stages` of a `visit`, whose `subject` and `visit` begin each row."""
    tables: dict[str, list[Row]] = {name: [] for name in STUDY_TABLES}
    members = [clip.row for stage in stages for clip in stage.clips]
    for stage in stages:
        whose = visit | {"stage": stage.name}
        carried = _carried(members, [clip.row for clip in stage.clips])
        tables["study"].append(_wide_row(whose | {"days_from_first_visit": days_from_first_visit}, stage, carried))
        for name, own in _long_rows(stage).items():
            tables[name] += [whose | row for row in own]
    return tables


def _carried(of_visit: Sequence[Row], of_stage: Sequence[Row]) -> Row:
    """A stage's further cells. Those that its rows leave empty come from its visit, or else from the headers.

    Neither of those counts where it has several values.
    """
    in_headers, in_visit = _values(row.get("body", {}) for row in of_visit), _values(row["carried"] for row in of_visit)
    agreed = {name: own[0] for name, own in (in_headers | in_visit).items() if len(own) == 1}
    return agreed | {name: "; ".join(own) for name, own in _values(row["carried"] for row in of_stage).items()}


def _values(rows: Iterable[Row]) -> dict[str, list[str]]:
    values = defaultdict(list)
    for name, cell in dict.fromkeys(item for row in rows for item in row.items()):
        values[name].append(cell)
    return dict(values)


def _status(clips: Iterable[Clip], reasons: Sequence[str] = ()) -> str:
    return "review" if reasons or any(clip.result.status != "ok" for clip in clips) else "ok"


def _wide_row(whose: Row, stage: Stage, carried: Row) -> Row:
    used, measures = stage.used, stage.findings.measures
    reasons = stage.pair_reasons + stage.findings.reasons
    is_waiting = any(clip.is_waiting for clip in stage.clips)
    status = "failed" if not (used or is_waiting) else "review" if reasons else "ok"
    row = whose | {"status": status, "reasons": "; ".join(reasons)}
    row["reason_codes"] = "; ".join(map(code_of, reasons))
    row["notes"] = "; ".join(stage.findings.notes)
    is_signed = used and not is_waiting and all(clip.result.reading["state"] == "signed" for clip in used)
    row["reading"] = "signed" if is_signed else "open"
    row |= dict.fromkeys(OF_SIGNING)  # they stand here, and are filled in once the numbers are known
    row["edits"] = "; ".join({f"{c.result.name}: {', '.join(c.result.edits)}": None for c in used if c.result.edits})
    pair = [clip for view, clip in stage.function.items() if view != "A3C"]
    sources = {
        "biplane": (pair, stage.pair_reasons),
        "heart_rate": (stage.function.values(), ()),
        "global_strain": (stage.function.values(), ()),
        "global_contour_strain": (stage.function.values(), ()),
        "global_wall_motion": (stage.function.values(), ()),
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


def shown_visit(title: str, stages: Sequence[Stage]) -> Row:
    """Give what the report needs of a visit, which is little of each result."""
    clips = [clip for stage in stages for clip in stage.clips]
    listed = [
        {key: getattr(clip.result, key) for key in ("name", "source", "edits", "reading")}
        | {
            "status": "review" if clip.is_waiting else clip.result.status,
            "reasons": [*([REJECTED] if clip.is_rejected else clip.result.reasons), *filter(None, [clip.row["doubt"]])],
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
        | {"segments": stage.segments, "arteries": stage.arteries, "strain": _long_rows(stage)["strain"]}
        for stage in stages
    ]
    return {"title": title, "stages": drawn, "clips": listed, "notes": list(dict.fromkeys(notes))}
