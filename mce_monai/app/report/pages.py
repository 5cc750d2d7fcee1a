"""Self-contained HTML reports. They load nothing from anywhere, and their policy header forbids it."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from mce_monai.app.report.maps import RESERVES, Scale, bullseye, map_shapes, wall_shapes
from mce_monai.app.report.player import data_uri
from mce_monai.app.report.plots import refill_plots, size_curve
from mce_monai.app.report.wording import flow_finding, reserve_finding
from mce_monai.clinical.findings import Findings, rows_of
from mce_monai.io.files import plain

_UNITS = {"_ml": "mL", "_percent": "%", "_mm2": "mm²", "_mm": "mm", "_px": "pixels", "_g": "g", "_bpm": "per minute"}
_NUMBER_FORMS = ((100, ".0f"), (10, ".1f"), (0.1, ".2f"))
_WORDS = {"ef": "EF", "edv": "EDV", "esv": "ESV", "ed": "ED", "es": "ES", "a2c": "A2C", "a3c": "A3C", "a4c": "A4C"}


def label_of(name: str) -> str:
    """Give a measure's name as a reader would write it, such as `EDV (mL)` for `edv_ml`."""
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


def _with_ranges(measures: Mapping[str, Any]) -> dict[str, Any]:
    """The measures, with each interval's two ends moved in beside the value that they belong to."""
    shown = {name: value for name, value in measures.items() if "_low_" not in name and "_high_" not in name}
    for name, low in measures.items():
        if "_low_" in name:
            own, high = name.replace("_low_", "_"), measures[name.replace("_low_", "_high_")]
            shown[own] = f"{_shown(shown[own])} (95%: {_shown(low)} to {_shown(high)})"
    return shown


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("mce_monai.app.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"label": label_of, "shown": _shown, "with_ranges": _with_ranges}
    return environment


def case_page(name: str, result: Mapping[str, Any], findings: Findings, player: dict[str, Any]) -> str:
    """Give the report of one clip or volume. `result` is the content of its `result.json`."""
    perfusion: dict[str, Any] | None = None
    if segments := rows_of(findings.tables.get("perfusion", {})):
        perfusion = {"rows": segments, "plots": None, "finding": flow_finding(segments)}
        if points := rows_of(findings.tables.get("perfusion_points", {})):
            scale = Scale(segments)
            frame = min(player["frames"], key=lambda frame: abs(frame["number"] - points[-1]["frame"]))
            perfusion |= {
                "plots": refill_plots(segments, points),
                "scale": scale,
                "frame": frame,
                "wall": wall_shapes(segments, player["points"][frame["number"]] + 0.5, scale),
                "map": map_shapes(
                    rows_of(findings.tables["perfusion_map"]), player["points"][frame["number"]] + 0.5, scale
                ),
                "bullseye": bullseye(segments, scale),
            }
    return (
        _templates()
        .get_template("case.html")
        .render(
            title=name,
            result=result,
            measures=_with_ranges(
                ({"detected_view": view} if (view := result.get("detected_view")) else {}) | result["measures"]
            ),
            player=player,
            curve=size_curve(findings),
            perfusion=perfusion,
            beats=rows_of(findings.tables.get("beats", {})),
            strain=rows_of(findings.tables.get("strain", {})),
            settings={**result["settings"], **findings.details.get("perfusion_settings", {})},
        )
    )


def study_page(visits: Sequence[Mapping[str, Any]]) -> str:
    """Give the report of a table of clips. Each visit has a `title`, `clips`, and `stages` with their `segments`."""
    drawn = []
    for visit in visits:
        stages = [stage for stage in visit["stages"] if stage["segments"]]
        scale = Scale([row for stage in stages for row in stage["segments"]])
        eyes = [(stage["stage"], scale, bullseye(stage["segments"], scale)) for stage in stages]
        finding = [(stage["stage"], flow_finding(stage["segments"])) for stage in stages]
        for stage in stages:
            if "flow_reserve" in stage["segments"][0]:
                ratios, caption = Scale(stage["segments"], RESERVES), f"{stage['stage']} over rest"
                eyes.append((caption, ratios, bullseye(stage["segments"], ratios)))
                finding.insert(0, (caption, reserve_finding(stage["segments"])))
        drawn.append({**visit, "eyes": eyes, "finding": finding})
    return _templates().get_template("study.html").render(title="Study", visits=drawn)


def index_page(rows: Sequence[Mapping[str, Any]], links: Sequence[str]) -> str:
    """Give the page of the summary's rows, worst first, each with a link to a file in its folder if it has one."""
    order = ("failed", "review", "ok")
    listed = sorted(
        zip(rows, links, strict=True), key=lambda r: (order.index(r[0]["status"]), r[0].get("quality") or 0)
    )
    return _templates().get_template("index.html").render(title="Results", rows=listed, counts=status_counts(rows))


def status_counts(rows: Sequence[Mapping[str, Any]]) -> str:
    """Give a text such as `3 ok, 1 review, 0 failed`."""
    return ", ".join(
        f"{sum(row['status'] == status for row in rows)} {status}" for status in ("ok", "review", "failed")
    )


def notebook_card(result: Any, picture: Image.Image | None) -> str:
    """Give a `Result` with its overlay `picture` as a piece of HTML that changes nothing else in a notebook."""
    uri = None if picture is None else data_uri(np.asarray(picture))
    return _templates().get_template("notebook.html").render(result=result, picture=uri)
