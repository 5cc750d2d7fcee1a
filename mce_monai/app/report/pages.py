"""Self-contained HTML reports. They load nothing from anywhere, and their policy header forbids it."""

from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from PIL import Image

from mce_monai.app.report.case_view import view_of
from mce_monai.app.report.maps import Scale, bullseye
from mce_monai.app.report.pictures import Pictures, data_uri
from mce_monai.app.report.wall_motion import wall_motion_eye
from mce_monai.clinical.conclusions.wording import judged_reserves, reserve_caption, visit_findings
from mce_monai.clinical.function.intervals import ends_of
from mce_monai.clinical.measures import column_named
from mce_monai.io.files import plain
from mce_monai.records.result import ResultContent
from mce_monai.version import __version__

_UNITS = {"_mm": "mm", "_db": "dB"}
_NUMBER_FORMS = ((100, ".0f"), (10, ".1f"), (0.1, ".2f"))
_WORDS = {"ed": "ED", "es": "ES", "dicom": "DICOM"}


def label_of(name: str) -> str:
    """Give the name of a measure or a setting as a reader would write it, such as `EDV (mL)` for `edv_ml`."""
    if (column := column_named(name)) is not None:
        return column.label
    suffix = next((suffix for suffix in _UNITS if name.endswith(suffix)), "")
    words = " ".join(_WORDS.get(word, word) for word in name.removesuffix(suffix).split("_"))
    return words[0].upper() + words[1:] + (f" ({_UNITS[suffix]})" if suffix else "")


def _shown(value: Any) -> str:
    value = plain(value)
    if isinstance(value, float):
        return format(value, next((form for least, form in _NUMBER_FORMS if abs(value) >= least), ".2g"))
    if isinstance(value, dict):
        return "; ".join(f"{key.replace('_', ' ')}: {_shown(item)}" for key, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(_shown, value))
    return "\N{EN DASH}" if value is None else ("yes" if value else "no") if isinstance(value, bool) else str(value)


def _whole(value: float | None) -> str:
    return _shown(None if value is None else round(value))


def _with_ranges(measures: Mapping[str, Any]) -> dict[str, Any]:
    """The measures, with each interval's two ends moved in beside the value that they belong to."""
    shown = {name: value for name, value in measures.items() if "_low_" not in name and "_high_" not in name}
    for name, low in measures.items():
        if "_low_" in name:
            own, high = name.replace("_low_", "_"), measures[name.replace("_low_", "_high_")]
            shown[own] = f"{_shown(shown[own])} (95%: {_shown(low)} to {_shown(high)})"
    return shown


def static_text(name: str) -> Markup:
    """Give one of the style sheets and scripts that the pages hold."""
    return Markup((files("mce_monai.app.report") / "static" / name).read_text(encoding="utf-8"))


@cache
def templates() -> Environment:
    """Give the pages' templates, which escape all text."""
    environment = Environment(
        loader=PackageLoader("mce_monai.app.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"label": label_of, "shown": _shown, "whole": _whole, "with_ranges": _with_ranges}
    environment.globals |= {"static": static_text, "ends_of": ends_of}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def case_values(result: ResultContent, pictures: Pictures | None, *, every_frame: bool = False) -> dict[str, Any]:
    """Give what `view_of` gives, with the table of the model and the settings."""
    settings = {
        "software": f"mce_monai {__version__}",
        "spacing_mm": result.spacing_mm or "unknown",
        "frames": result.frames,
    }
    settings |= (result.model or {}) | result.settings | result.details.get("perfusion_settings", {})
    return view_of(result, pictures, every_frame=every_frame) | {"settings": settings}


def case_page(result: ResultContent, pictures: Pictures | None, *, has_index: bool = True) -> str:
    """Give the report of one clip or volume. With `has_index`, it links to the index of its output folder."""
    values = case_values(result, pictures) | {"pictures": pictures, "has_index": has_index, "is_editable": False}
    return templates().get_template("case.html").render(title=result.name, **values)


def visit_piece(visit: Mapping[str, Any]) -> str:
    """Give a visit's part of a study's report. It has a `title`, `clips`, and `stages` with their `segments`."""
    stages = [stage for stage in visit["stages"] if stage["segments"]]
    scale = Scale([row for stage in stages for row in stage["segments"]])
    eyes = [(stage["stage"], scale, bullseye(stage["segments"], scale)) for stage in stages]
    for stage in stages:
        for key in judged_reserves(stage["segments"]):
            ratios = Scale(stage["segments"], [key])
            eyes.append((reserve_caption(stage["stage"]), ratios, bullseye(stage["segments"], ratios)))
    finding = visit_findings({stage["stage"]: stage["segments"] for stage in stages})
    walls = [(stage["stage"], eye) for stage in visit["stages"] if (eye := wall_motion_eye(stage.get("strain", ())))]
    return (
        templates().get_template("visit.html").render(visit={**visit, "eyes": eyes, "walls": walls, "finding": finding})
    )


def index_piece(row: Mapping[str, Any]) -> str:
    """Give a result's line of the index, from its row of the summary with its `source`, `date` and any `link`."""
    return templates().get_template("index_row.html").render(row=row)


def thumbnails_piece(heading: str, rows: Sequence[Mapping[str, str]]) -> str:
    """Give a visit's part of `clips.html`, from its rows of `clips.csv` with their `thumbnail` and `shown` path."""
    return templates().get_template("thumbnails.html").render(heading=heading, rows=rows)


def study_page(pieces: str, name: str, pages: Sequence[str]) -> str:
    """Give the page `name` of a study's report round the joined pieces of its visits. It links to all `pages`."""
    return templates().get_template("study.html").render(title="Study", name=name, pages=pages, pieces=Markup(pieces))


def index_page(pieces: str, counts: Mapping[str, int]) -> str:
    """Give the index round its joined lines. `counts` says how many results have each status."""
    return (
        templates()
        .get_template("index.html")
        .render(title="Results", pieces=Markup(pieces), counts=status_counts(counts))
    )


def clips_page(pieces: str) -> str:
    """Give the page of an exam's files round the joined pieces of its visits."""
    return templates().get_template("clips.html").render(title="The exported files", pieces=Markup(pieces))


def worst_first(row: Mapping[str, Any]) -> tuple[int, float]:
    """Give the key that sorts rows of the summary by their status, and then by rising quality."""
    return ("failed", "review", "ok").index(row["status"]), row.get("quality") or 0


def status_counts(counts: Mapping[str, int]) -> str:
    """Give a text such as `3 ok, 1 review, 0 failed`."""
    return ", ".join(f"{counts.get(status, 0)} {status}" for status in ("ok", "review", "failed"))


def notebook_card(result: ResultContent, picture: Image.Image | None) -> str:
    """Give a `Result` with its overlay `picture` as a piece of HTML that changes nothing else in a notebook."""
    uri = None if picture is None else data_uri(np.asarray(picture))
    return templates().get_template("notebook.html").render(result=result, picture=uri)
