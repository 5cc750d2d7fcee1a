"""Where the lines and marks of the report's charts lie. The templates draw them as SVG, with links to their frames."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from mce_monai.clinical.findings import Row, rows_of
from mce_monai.clinical.perfusion.replenishment import refill_curve

_CURVES = {"cavity_volume_ml": "Volume (mL)", "cavity_area_mm2": "Area (mm²)", "cavity_area_px": "Area (pixels)"}


class Axis:
    """Places values from `low` to `high` between the chart's coordinates `start` and `stop`."""

    def __init__(
        self, low: float, high: float, start: float, stop: float, tick_count: int, *, is_whole: bool = False
    ) -> None:
        from matplotlib.ticker import MaxNLocator  # slow to import, and a lone frame has no chart

        self.low, self.span, self.start, self.stop = low, max(high - low, 1e-12), start, stop
        values = [
            value for value in MaxNLocator(tick_count, integer=is_whole).tick_values(low, high) if low <= value <= high
        ]
        self.ticks = [(self(value), f"{value + 0:g}") for value in values]

    def __call__(self, values: ArrayLike) -> Any:
        shares = (np.asarray(values, float) - self.low) / self.span
        return (self.start + shares * (self.stop - self.start)).round(1).tolist()


def polyline(xs: Sequence[float], ys: Sequence[float]) -> str:
    """Give the `points` of an SVG line."""
    return " ".join(f"{x},{y}" for x, y in zip(xs, ys, strict=True) if np.isfinite(x + y))


def timeline(tables: Mapping[str, Any], measures: Mapping[str, Any], systoles: Sequence[int] = ()) -> Row | None:
    """Give the cavity's size through a clip, with its beats, its flash and its doubtful frames; None for one frame.

    `systoles` are the ES frames that perfusion was measured in.
    """
    columns = tables.get("frames", {})
    name = next((name for name in _CURVES if None not in columns.get(name, [None])), None)
    if name is None or len(size := np.array(columns[name])) < 2:
        return None
    along, margin = np.array(columns.get("time_s", columns["frame"])), 0.12 * np.ptp(size) + 1e-3 * size.max()
    x, y = Axis(along[0], along[-1], 52, 690, 10), Axis(size.min() - margin, size.max() + margin, 104, 22, 3)
    xs, ys = x(along), y(size)
    beats = rows_of(tables.get("beats", {})) or [{**measures, "used": True}] * ("ed_frame" in measures)
    marks = {(phase, beat[f"{phase}_frame"]): beat["used"] for beat in beats for phase in ("ed", "es")}
    marks |= {("es", frame): True for frame in systoles}

    def runs(column: str) -> list[tuple[float, float]]:
        found = ndimage.find_objects(ndimage.label(np.array(columns.get(column, [False]), bool))[0])
        return [(xs[run.start], xs[min(run.stop, len(xs) - 1)]) for (run,) in found]

    return {
        "x": x,
        "y": y,
        "xs": xs,
        "titles": ("Time (s)" if "time_s" in columns else "Frame", _CURVES[name]),
        "curve": polyline(xs, ys),
        "beats": [sorted((xs[beat["ed_frame"]], xs[beat["es_frame"]])) for beat in beats if beat["used"]],
        "marks": [{"phase": p, "frame": f, "used": used, "x": xs[f], "y": ys[f]} for (p, f), used in marks.items()],
        "flash_end": measures.get("flash_end_frame"),
        "flashes": runs("interpolated"),
        "doubtful": runs("doubtful"),
        "traced": [frame for frame, is_traced in enumerate(columns.get("traced", ())) if is_traced],
    }


def refill_charts(segments: Sequence[Row], points: Sequence[Row]) -> list[Row]:
    """Give each segment's points and fitted curve, on common axes."""
    points = [point for point in points if point["wall_power"] is not None]
    if not points:
        return []
    times = [point["time_s"] for point in points]
    x = Axis(min(*times, 0), max(times), 40, 202, 4)
    y = Axis(0, 1.08 * max(point["wall_power"] for point in points) + 1e-9, 92, 6, 3)
    charts = []
    for row in segments:
        chart = {"row": row, "x": x, "y": y, "curve": None}
        chart["points"] = [
            point | {"x": x(point["time_s"]), "y": y(point["wall_power"]), "is_outlier": point.get("weight", 1) < 0.5}
            for point in points
            if point["segment"] == row["segment"]
        ]
        if row["status"] == "ok":
            along, rate = np.linspace(0, max(times), 40), row.get("curve_rate_per_s") or row["beta_per_s"]
            chart["curve"] = polyline(x(along), y(refill_curve(along, row["plateau"], rate, row["offset"]).clip(0)))
        charts.append(chart)
    return charts
