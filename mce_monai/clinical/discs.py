"""Cavity volume by the method of discs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mce_monai.clinical.ejection import ejection_indices
from mce_monai.clinical.findings import Findings
from mce_monai.shape.landmarks import ENDOCARDIUM, cavity_length
from mce_monai.shape.wall import axis_coordinates

DISC_COUNT = 20
_FORESHORTENED = 0.1


class Discs(NamedTuple):
    """The cavity's long axis, and its width across each disc from base to apex, in the landmarks' unit."""

    length: float
    diameters: np.ndarray


def discs_of(landmarks: np.ndarray) -> Discs:
    """Of (76, 2) landmarks in square units. The axis runs from the middle of the mitral plane to the apex."""
    length = float(cavity_length(landmarks))
    x0, y0 = axis_coordinates(landmarks, *landmarks[ENDOCARDIUM].T)
    x1, y1 = np.roll(x0, -1), np.roll(y0, -1)
    levels = (np.arange(DISC_COUNT)[:, None] + 0.5) / DISC_COUNT
    # Each edge that crosses a level counts with the sign of its direction, so the sum is the width inside.
    crossing = (y0 <= levels).astype(float) - (y1 <= levels)
    places = x0 + (levels - y0) * (x1 - x0) / np.where(y1 == y0, 1, y1 - y0)
    return Discs(length, length * np.abs((crossing * places).sum(axis=1)))


def disc_volume(first: Discs, second: Discs | None = None) -> float:
    """In thousands of cubic units, so mL from mm: round discs from one view, elliptic ones with the longer axis
    from two.
    """
    second = second or first
    return float(np.pi / 4 * np.mean(first.diameters * second.diameters) * max(first.length, second.length) / 1000)


def biplane(first: Mapping[str, Any] | None, second: Mapping[str, Any] | None) -> Findings:
    """The indices of an A2C and an A4C clip, from the `discs` among each one's details."""
    if first is None or second is None:
        return Findings(reasons=["no biplane EF: one of the two views has no ED and ES"])
    ed, es = (
        [Discs(view[phase]["length"], np.array(view[phase]["diameters"])) for view in (first, second)]
        for phase in ("ed", "es")
    )
    if first["unit"] != "mm" or second["unit"] != "mm":
        # Without a common unit the longer axis is unknown. Taking both as equally long at ED still gives the ratio.
        ed, es = (
            [Discs(d.length / at_ed.length, d.diameters / at_ed.length) for d, at_ed in zip(pair, ed, strict=True)]
            for pair in (ed, es)
        )
        return Findings({"biplane_ef_percent": ejection_indices(disc_volume(*ed), disc_volume(*es))["ef_percent"]})
    findings = Findings(
        {f"biplane_{name}": value for name, value in ejection_indices(disc_volume(*ed), disc_volume(*es)).items()}
    )
    short, long = sorted(discs.length for discs in ed)
    if short < (1 - _FORESHORTENED) * long:
        findings.reasons.append(
            f"the two views' long axes differ ({short:.0f} and {long:.0f} mm), so one is probably foreshortened"
        )
    return findings
