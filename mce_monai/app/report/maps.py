"""Segments as coloured shapes: on the picture, and as a bull's-eye."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from mce_monai.clinical.conclusions.merging import RESERVE_THRESHOLD
from mce_monai.clinical.perfusion.flow_map import MAP_LAYERS, MAP_PLACES
from mce_monai.clinical.segments import SEGMENT_NAMES, transmural_lines_by_part
from mce_monai.shape.wall import transmural_lines

Row = Mapping[str, Any]

# Each measure's title and the top of its scale. Scales are fixed, so that two reports can be compared by colour.
_SCALES = {
    "flow_ml_per_min_per_g": ("Blood flow (mL/min/g)", 8.0),
    "relative_flow_per_s": ("A \N{MULTIPLICATION SIGN} β over the cavity (/s)", 0.14),
    "beta_per_s": ("β (/s)", 1.5),
    "flow_reserve": ("Flow reserve (stress / rest)", 2 * RESERVE_THRESHOLD),
    "beta_reserve": ("β's reserve (stress / rest)", 2 * RESERVE_THRESHOLD),
}
FLOWS, RESERVES = tuple(_SCALES)[:3], tuple(_SCALES)[3:]
NO_VALUE, NOT_SEEN = "#9aa0a6", "#f1f3f4"
_LUMINANCE = np.array([0.3, 0.6, 0.1])


def _number(row: Row, key: str) -> float:
    return np.nan if row.get(key) is None else row[key]


class Colouring(Protocol):
    """What gives a segment its colour and its text."""

    def shape(self, row: Row | None, number: int, outline: np.ndarray, centre: np.ndarray) -> dict[str, Any]:
        """Give what the template needs to draw the segment of a `row`, which is None if no view shows it."""


class Scale:
    """The fixed colours of the first of `keys` that most of `rows` have. A reserve's turn at its threshold."""

    def __init__(self, rows: Sequence[Row], keys: Sequence[str] = FLOWS) -> None:
        from matplotlib import colormaps

        self.key = max(keys, key=lambda key: np.isfinite([_number(row, key) for row in rows]).sum())
        self.title, self.top = _SCALES[self.key]
        self.threshold = RESERVE_THRESHOLD if self.key in RESERVES else None
        self.table = colormaps["RdBu" if self.threshold else "viridis"](np.linspace(0, 1, 33), bytes=True)[:, :3]
        self.colours = [f"#{bytes(colour).hex()}" for colour in self.table]

    def shape(self, row: Row | None, number: int, outline: np.ndarray, centre: np.ndarray) -> dict[str, Any]:
        """Give what the template needs to draw one segment, or one cell of the map."""
        status = "not_in_view" if row is None else row["status"]
        value = 0.0 if status == "no_refill" else _number(row or {}, self.key)
        fill, ink, text = (NOT_SEEN, "black", "") if status == "not_in_view" else (NO_VALUE, "black", "n/a")
        if np.isfinite(value):
            step = round(32 * min(value / self.top, 1))
            fill, ink = self.colours[step], "white" if self.table[step] @ _LUMINANCE < 128 else "black"
            text = f"{value:#.2g}" + "?" * (status == "review")
        if status == "no_refill":
            text = "0" if self.key in RESERVES else "none"
        return {
            "number": number,
            "points": " ".join(map(str, outline.round(1).ravel())),
            "centre": centre.round(1).tolist(),
            "fill": fill,
            "ink": ink,
            "text": text,
            "tip": f"{SEGMENT_NAMES[number]}: {text if status == 'ok' else status.replace('_', ' ')}",
        }


def map_shapes(cells: Sequence[Row], landmarks: np.ndarray, scale: Scale) -> list[dict[str, Any]]:
    """Give the cells of the table `perfusion_map` on the wall at (76, 2) landmarks in a view's pixels."""
    inner, outer = transmural_lines(landmarks, MAP_PLACES + 1)
    corners = inner[:, None] + np.linspace(0, 1, len(MAP_LAYERS) + 1)[:, None] * (outer - inner)[:, None]
    shapes = []
    for index, cell in enumerate(cells):
        place, layer = divmod(index, len(MAP_LAYERS))
        outline = corners[place + np.array([0, 1, 1, 0]), layer + np.array([0, 0, 1, 1])]
        shapes.append(scale.shape(cell, cell["segment"], outline, outline.mean(axis=0)))
    return shapes


def wall_shapes(rows: Sequence[Row], landmarks: np.ndarray, scale: Scale) -> list[dict[str, Any]]:
    """The seven parts of the wall at (76, 2) landmarks in a view's pixels."""
    inner, outer, parts = transmural_lines_by_part(landmarks)
    outlines = [np.concatenate([inner[parts == part], outer[parts == part][::-1]]) for part in range(len(rows))]
    return [
        scale.shape(row, row["segment"], line, line.mean(axis=0))
        for row, line in zip(rows, outlines, strict=True)
        if len(line)
    ]


def bullseye(rows: Sequence[Row], scale: Colouring) -> list[dict[str, Any]]:
    """The 17 segments round (0, 0) within a radius of 160: anterior at the top and the septum at the left."""
    by_number, shapes = {row["segment"]: row for row in rows}, []
    for first, count, inner, outer in ((1, 6, 118, 160), (7, 6, 76, 118), (13, 4, 32, 76), (17, 1, 0, 32)):
        for index in range(count):
            angles = np.pi / 2 + 2 * np.pi * (index + np.linspace(-0.5, 0.5, 25)) / count
            arc = np.stack([np.cos(angles), -np.sin(angles)], axis=1)
            outline = np.concatenate([outer * arc, inner * arc[::-1]]) if inner else outer * arc
            shapes.append(
                scale.shape(
                    by_number.get(first + index), first + index, outline, arc[12] * (inner + outer) / 2 * bool(inner)
                )
            )
    return shapes
