"""Putting one heart's A2C and A4C views together."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mce_monai.clinical.findings import Findings
from mce_monai.clinical.function.discs import Discs, disc_volume, wall_mass_g
from mce_monai.clinical.function.ejection import ejection_indices
from mce_monai.clinical.function.intervals import OVER_VIEWS, biplane_half_widths, with_intervals


def biplane(first: Mapping[str, Any], second: Mapping[str, Any]) -> Findings:
    """Combine an A2C and an A4C clip, in either order, from the `details` of each one's findings.

    Returns:
        Findings whose measures begin with `biplane_`: those of `ejection_indices` with their intervals, the mass and
        the left atrium's volume. Unless both views are in millimetres there is only the EF. Their signs say
        whether the two clips are one, or show one view, and how their long axes compare.
    """
    if without_beat := sum("discs" not in details for details in (first, second)):
        return Findings(signs={"views_without_beat": without_beat})
    views, findings = [first["discs"], second["discs"]], Findings()

    def stacks(name: str) -> list[Discs]:
        return [Discs(view[name]["length"], np.array(view[name]["diameters"])) for view in views]

    ed, es = stacks("ed"), stacks("es")
    findings.signs["is_same_clip"] = np.allclose(np.hstack(ed[0]), np.hstack(ed[1]), rtol=1e-4)
    if (view := first.get("detected_view")) in ("A2C", "A4C") and view == second.get("detected_view"):
        findings.signs |= {"is_same_view": True, "shared_view": view}
    if all(view["unit"] == "mm" for view in views):
        measures = ejection_indices(disc_volume(*ed), disc_volume(*es))
        if all("outer" in view for view in views):
            measures["mass_g"] = wall_mass_g(disc_volume(*stacks("outer")), measures["edv_ml"])
        if "atrium_discs" in first and "atrium_discs" in second:
            measures["atrium_volume_ml"] = disc_volume(Discs(**first["atrium_discs"]), Discs(**second["atrium_discs"]))
        short, long = sorted(discs.length for discs in ed)
        findings.signs |= {"axis_ratio": short / long, "short_axis_mm": short, "long_axis_mm": long}
    else:  # with no common unit, taking both axes as equally long at ED still gives the ratio
        volumes = (
            disc_volume(
                *(
                    Discs(own.length / at_ed.length, own.diameters / at_ed.length)
                    for own, at_ed in zip(pair, ed, strict=True)
                )
            )
            for pair in (ed, es)
        )
        measures = {"ef_percent": ejection_indices(*volumes)["ef_percent"]}
    widths = (
        biplane_half_widths(*(view["half_widths"] for view in views)) | OVER_VIEWS
        if all("half_widths" in v for v in views)
        else None
    )
    findings.measures = {f"biplane_{name}": value for name, value in with_intervals(measures, widths).items()}
    return findings
