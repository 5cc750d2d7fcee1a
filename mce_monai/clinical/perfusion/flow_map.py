"""Beta and flow along the wall and across its depth, so that a defect shows its own extent and not a segment's mean."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mce_monai.clinical.findings import columns_of
from mce_monai.clinical.perfusion.segment_flow import flow_row, refill_statuses
from mce_monai.clinical.perfusion.strips import PLACE_COUNT, WALL_DEPTHS
from mce_monai.clinical.perfusion.wall_refill import WallRefill

MAP_PLACES, MAP_LAYERS = 35, ("inner", "middle", "outer")
_LAYER_DEPTHS = np.array([0.25, 0.5, 0.75])
_SPREAD_ALONG, _SPREAD_ACROSS = 2.5, 0.13  # in places, of which the wall has 70; in wall depths
_LEAST_MUSCLE = 0.15
_FIGURES = ("beta", "relative_flow", "flow")


def perfusion_map(
    wall: WallRefill, segments: Sequence[int], is_measured: np.ndarray, *, is_absolute: bool
) -> dict[str, Any]:
    """Fit the refill in overlapping windows at 35 places and three depths, and give the columns of their table.

    Args:
        wall: the clip's wall.
        segments: the seven AHA numbers of its parts.
        is_measured: the (70,) mask of the places that count.
        is_absolute: whether flow may be given in mL/min/g.
    """
    centres = (np.arange(MAP_PLACES) + 0.5) * PLACE_COUNT / MAP_PLACES - 0.5
    along = np.exp(-0.5 * ((np.arange(PLACE_COUNT) - centres[:, None]) / _SPREAD_ALONG) ** 2) * is_measured
    across = np.exp(-0.5 * ((WALL_DEPTHS - _LAYER_DEPTHS[:, None]) / _SPREAD_ACROSS) ** 2)
    regions = np.einsum("pa,lr->plar", along, across).reshape(-1, PLACE_COUNT, len(WALL_DEPTHS))
    flows, has_muscle = wall.flows(regions), wall.muscle_share(regions) >= _LEAST_MUSCLE
    rows = []
    for index, status in enumerate(refill_statuses(wall.times_s, wall.curves(regions), flows)):
        number, layer = divmod(index, len(MAP_LAYERS))
        place = int(centres[number])
        row = {
            "along_wall": (number + 0.5) / MAP_PLACES,
            "layer": MAP_LAYERS[layer],
            "segment": segments[wall.samples.parts[place]],
            "status": "not_measured" if not is_measured[place] else status if has_muscle[index] else "spill",
        }
        if row["status"] == "ok":
            figures = flow_row(flows, index, 1.0, no_volume=wall.blood.why_no_volume(place), is_absolute=is_absolute)
            row |= {name: value for name, value in figures.items() if name.startswith(_FIGURES) and "_se_" not in name}
        rows.append(row)
    return columns_of(rows)
