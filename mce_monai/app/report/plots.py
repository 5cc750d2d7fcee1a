"""The report's plots, as SVG from Matplotlib, which is imported only when there is one to draw."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup

from mce_monai.clinical.findings import Findings, rows_of
from mce_monai.clinical.replenishment import refill_curve

_INK, _ACCENT = "#1f5fa8", "#c2571a"


def _figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure

    return Figure((width, height))


def _svg(figure: Any) -> Markup:
    from matplotlib import rc_context

    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "mce_monai"}):
        figure.savefig(
            stream := io.StringIO(), format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    return Markup(stream.getvalue()[stream.getvalue().index("<svg") :])  # no user's text is ever drawn


def size_curve(findings: Findings) -> Markup | None:
    """The cavity's volume, or else its area, through the clip, with the ED and ES frames that were used."""
    columns = findings.tables.get("frames", {})
    labels = {
        "cavity_volume_ml": "Cavity volume (mL)",
        "volume_ml": "Cavity volume (mL)",
        "cavity_area_px": "Cavity area (pixels)",
    }
    name = next((name for name in labels if name in columns), None)
    if name is None or len(size := np.asarray(columns[name])) < 3:
        return None
    along = np.asarray(columns.get("time_s", columns["frame"]))
    figure = _figure(11, 2.6)
    axes = figure.add_axes(
        (0.065, 0.2, 0.925, 0.68), xlabel="Time (s)" if "time_s" in columns else "Frame", ylabel=labels[name]
    )
    axes.plot(along, size, color=_INK)
    beats = [beat for beat in rows_of(findings.tables.get("beats", {})) if beat["used"]] or [findings.measures]
    for phase, marker in (("ed", "^"), ("es", "v")):
        if frames := [beat[f"{phase}_frame"] for beat in beats if f"{phase}_frame" in beat]:
            axes.plot(along[frames], size[frames], marker, color=_ACCENT, label=phase.upper())
    if (flash_end := findings.measures.get("flash_end_frame")) is not None:
        axes.axvline(along[flash_end], color="grey", linestyle="--", label="End of flash")
    if (doubtful := np.asarray(columns.get("doubtful", False))).any():
        axes.plot(along[doubtful], size[doubtful], "x", color="#b3261e", markersize=4, label="Doubtful")
    if len(axes.lines) > 1:
        axes.legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=4, frameon=False)
    return _svg(figure)


def refill_plots(segments: Sequence[Mapping[str, Any]], points: Sequence[Mapping[str, Any]]) -> Markup:
    """Each segment's points and fit, on common axes. Outliers are hollow."""
    figure = _figure(11, 5)
    grid = figure.subplots(
        2, 4, gridspec_kw={"left": 0.07, "right": 0.99, "top": 0.9, "bottom": 0.1, "hspace": 0.65, "wspace": 0.32}
    )
    grid.flat[-1].remove()
    top = 1.1 * np.nanmax([1e-9, *(point["wall_power"] for point in points)])
    for axes, row in zip(grid.flat, segments, strict=False):
        own = [(p["time_s"], p["wall_power"], p["weight"]) for p in points if p["segment"] == row["segment"]]
        times, power, weights = np.array(own, float).T
        for shown, fill in ((weights >= 0.5, "full"), (weights < 0.5, "none")):
            colour = _INK if row["status"] == "ok" else "grey"
            axes.plot(times[shown], power[shown], "o", markersize=4, color=colour, fillstyle=fill)
        result = row["status"].replace("_", " ")
        if row["status"] == "ok":
            along = np.linspace(0, times[-1], 60)
            axes.plot(along, refill_curve(along, row["plateau"], row["curve_rate_per_s"], row["offset"]), color=_ACCENT)
            result = f"β {row['beta_per_s']:.2f} /s (95%: {row['beta_low_per_s']:.2f} to {row['beta_high_per_s']:.2f})"
        axes.set_title(f"{row['segment']} {row['name']}\n{result}", fontsize=10)
        axes.set(ylim=(0, top), xlabel="Seconds after the flash")
        axes.locator_params(nbins=4)
    figure.supylabel("Echo power (white = 1)", fontsize=10, x=0.003)
    return _svg(figure)
