"""Each patient's volumes and ejection fraction, by one formula on the predicted and on the reference label maps.

The functions here take an evaluation's rows. A measure's reference value has the same name after `reference_`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mce_monai.clinical.agreement import agreement
from mce_monai.clinical.findings import Row
from mce_monai.clinical.function.discs import Discs, disc_volume, discs_of
from mce_monai.clinical.function.ejection import ejection_indices
from mce_monai.clinical.views import standard_view
from mce_monai.errors import InputError
from mce_monai.metrics.summaries import REFERENCE, column, grouped
from mce_monai.shape.landmarks import landmarks_from_label

Indices = Callable[[Sequence[Row]], Row]
"""Gives one patient's measures from that patient's rows."""

_SIDES = ("", REFERENCE)


def patient_rows(rows: Sequence[Row], indices: Indices) -> list[Row]:
    """Give a row for each patient, with the mean Dice of each class and the patient's `indices`."""
    table = []
    for patient, own in grouped(rows, "patient").items():
        names = dict.fromkeys(name for row in own for name in row if name.endswith("_dice"))
        table.append({"patient": patient} | {name: np.nanmean(column(own, name)) for name in names} | indices(own))
    return table


def agreements(patients: Sequence[Row]) -> dict[str, dict[str, float]]:
    """Give the `agreement` of each measure of `patient_rows` with its reference, over the patients that have it."""
    names = dict.fromkeys(name for row in patients for name in row if REFERENCE + name in row)
    having = {name: [row for row in patients if name in row] for name in names}
    return {name: agreement(column(own, name), column(own, REFERENCE + name)) for name, own in having.items()}


def ejection_agreement(rows: Sequence[Row]) -> dict[str, Any]:
    """Give the `agreements` of all patients' `volume_indices`, under `indices`."""
    found = agreements(patient_rows(rows, volume_indices))
    return {"indices": found} if found else {}


def biplane_agreement(rows: Sequence[Row]) -> dict[str, Any]:
    """Give the `agreements` of all patients' `plane_indices`: the biplane EF, and that of each view alone."""
    return agreements(patient_rows(rows, plane_indices))


def volume_indices(rows: Sequence[Row], size: str = "cavity_volume_ml") -> Row:
    """Give EDV, ESV, stroke volume and EF from the rows of an ED and an ES volume, or of a whole beat."""
    if not any(size in row for row in rows):
        return {}
    measures: Row = {}
    for side in _SIDES:
        volumes = column(rows, side + size)
        if (phases := _named_phases(rows)) is not None:
            ed, es = volumes[list(phases)]
        elif len(rows) > 2 and not grouped(rows, "phase"):
            curve = volumes if side == REFERENCE else np.nan_to_num(volumes)
            ed, es = curve.max(), curve.min()
        else:
            return {}
        measures |= {side + name: value for name, value in ejection_indices(ed, es).items()}
    return measures


def plane_indices(rows: Sequence[Row]) -> Row:
    """Give the single-plane EF of each view and, with A2C and A4C, the biplane EF, from the rows' `outlines`."""
    measures: Row = {}
    for index, side in enumerate(_SIDES):
        discs = {}
        for view, own in grouped(({**row, "view": row.get("view") or ""} for row in rows), "view").items():
            outlines = [row.get("outlines", (None, None))[index] for row in own]
            volumes = np.array([np.nan if outline is None else disc_volume(outline) for outline in outlines])
            if any("outlines" in row for row in own) and (frames := _ed_and_es(own, volumes)):
                discs[standard_view(view) if view else ""] = [outlines[frame] for frame in frames]
        for view, outlines in discs.items():
            measures[f"{side}{view.lower() or 'single_plane'}_ef_percent"] = _ejection_fraction(outlines)
        if {"A2C", "A4C"} <= set(discs):
            measures[f"{side}biplane_ef_percent"] = _ejection_fraction(discs["A2C"], discs["A4C"])
    return measures


def discs_of_label(label: np.ndarray, spacing_mm: np.ndarray) -> Discs | None:
    """Give the discs of an (X, Y) label map, as `plane_indices` takes them; None where it shows no ventricle."""
    try:
        spacing = spacing_mm if np.isfinite(spacing_mm).all() else np.ones(2)
        return discs_of(landmarks_from_label(label.T, aspect=spacing[1] / spacing[0]) * spacing)
    except InputError:
        return None


def _named_phases(rows: Sequence[Row]) -> tuple[int, int] | None:
    """The places of the ED and the ES row. Several of either may come from different visits, and are not paired."""
    ed, es = ([index for index, row in enumerate(rows) if row.get("phase") == phase] for phase in ("ED", "ES"))
    return (ed[0], es[0]) if len(ed) == len(es) == 1 else None


def _ed_and_es(rows: Sequence[Row], volumes: np.ndarray) -> tuple[int, int] | None:
    """The places of the rows that are named ED and ES or, in one clip, of the largest and the smallest cavity."""
    if len(rows) <= 2 or len(grouped(rows, "case")) > 1:
        return _named_phases(rows)
    return (0, 0) if np.isnan(volumes).all() else (int(np.nanargmax(volumes)), int(np.nanargmin(volumes)))


def _ejection_fraction(*views: Sequence[Any]) -> float:
    """The EF of one or two views, each of them its discs at ED and at ES."""
    if any(discs is None for view in views for discs in view):
        return np.nan
    return ejection_indices(*(disc_volume(*discs) for discs in zip(*views, strict=True)))["ef_percent"]
