"""Wall motion as it is drawn: each segment's curve, and a bull's-eye of the classes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mce_monai.app.report.charts import Axis, polyline
from mce_monai.app.report.maps import NO_VALUE, NOT_SEEN, bullseye
from mce_monai.clinical.findings import Row, rows_of
from mce_monai.clinical.function.wall_scores import CLASSES, INDETERMINATE
from mce_monai.clinical.segments import SEGMENT_NAMES

_CLASS_COLOURS = dict(zip(CLASSES, ("#8fc7e8", "#f5c04a", "#e8823a", "#d7556b"), strict=True))
_SEGMENT_COLOURS = ("#0072b2", "#56b4e9", "#009e73", "#cc79a7", "#e69f00", "#d55e00")
_CURVES = {"strain_percent": "Strain (%)", "inward_motion_percent": "Inward motion (% of the cavity's length)"}


class ClassColours:
    """Colours a bull's-eye by the segments' classes, and writes their strains into it."""

    legend = _CLASS_COLOURS | {INDETERMINATE: "#d9d4c5", "withheld": NO_VALUE, "not measured": NOT_SEEN}

    def shape(self, row: Mapping[str, Any] | None, number: int, outline: np.ndarray, centre: np.ndarray) -> Row:
        """Give what the template needs to draw one segment."""
        name = "not measured" if row is None else row["wall_motion"] or "withheld"
        text = "" if row is None or row["strain_percent"] is None else str(round(row["strain_percent"]))
        if row is not None and row.get("status") == "review":
            text += "?"
        return {
            "number": number,
            "points": " ".join(map(str, outline.round(1).ravel())),
            "centre": centre.round(1).tolist(),
            "fill": self.legend[name],
            "ink": "black",
            "text": text,
            "tip": f"{SEGMENT_NAMES[number]}: {name}",
        }


def wall_motion_eye(rows: Sequence[Row]) -> Row | None:
    """Give the bull's-eye of rows of the table `strain`, from any views; None if none has a number and a class.

    A segment that lies in two views is drawn as the one that shows it worse, so that no finding is hidden.
    """
    order = [None, CLASSES[0], INDETERMINATE, *CLASSES[1:]]
    numbered = [row for row in rows if row.get("segment") and "wall_motion" in row]
    if not any(row["wall_motion"] for row in numbered):
        return None
    worst_last = sorted(numbered, key=lambda row: order.index(row["wall_motion"]))
    return {"segments": bullseye(worst_last, ClassColours()), "legend": ClassColours.legend}


def wall_motion_view(tables: Mapping[str, Any]) -> Row | None:
    """Give a result's segments with their names and colours, their curves and their bull's-eye; None without any."""
    rows = [row for row in rows_of(tables.get("strain", {})) if "wall_motion" in row]
    if not rows:
        return None
    for row, colour in zip(rows, _SEGMENT_COLOURS, strict=True):
        row["colour"] = colour
        row["name"] = f"{row['segment']} {SEGMENT_NAMES[row['segment']]}" if "segment" in row else row["place"]
    return {"rows": rows, "chart": _chart(rows, tables["wall_curves"]), "eye": wall_motion_eye(rows)}


def _chart(segments: Sequence[Row], table: Mapping[str, Any]) -> Row | None:
    """The first beat's curves, over its frames."""
    rows, name = [row for row in rows_of(table) if row["beat"] == 0], next(own for own in _CURVES if own in table)
    curves: dict[str, list[float]] = {}
    for row in rows:
        curves.setdefault(row["place"], []).append(np.nan if row[name] is None else row[name])
    values = np.array(list(curves.values()))
    if np.isnan(values).all():
        return None
    frames = list(dict.fromkeys(row["frame"] for row in rows))
    low, high = np.nanmin(values) - 1, np.nanmax(values) + 1
    x, y = Axis(min(frames), max(frames), 34, 330, 6, is_whole=True), Axis(low, high, 214, 20, 6)
    colours = {row["place"]: row["colour"] for row in segments}
    return {
        "x": x,
        "y": y,
        "title": _CURVES[name],
        "xs": dict(zip(frames, x(frames), strict=True)),
        "lines": [(colours.get(place), polyline(x(frames), y(curve))) for place, curve in curves.items()],
    }
