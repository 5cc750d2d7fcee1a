"""A perfusion result in a few sentences, for the top of its report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mce_monai.clinical.conclusions.merging import RESERVE_THRESHOLD

Rows = Sequence[Mapping[str, Any]]

_REDUCED = 0.6  # of the better-perfused segments' figure
_MEASURES = (
    ("flow", "_ml_per_min_per_g", "Flow", " mL/min/g"),
    ("relative_flow", "_per_s", "Flow over the cavity's", " /s"),
    ("beta", "_per_s", "β", " /s"),
)


def _listed(rows: Rows) -> str:
    names = [f"{row['segment']} ({row['name']}, {row['territory']})" for row in rows]
    return ("segment " if len(names) == 1 else "segments ") + " and ".join(
        filter(None, [", ".join(names[:-1]), names[-1]])
    )


def _having(rows: Rows, key: str) -> Rows:
    return [row for row in rows if (row.get(key) or 0) > 0]


def flow_finding(rows: Rows) -> list[str]:
    """Say which of a clip's or a stage's segments fall behind the others, and how many could not be analysed."""
    seen = [row for row in rows if row["status"] != "not_in_view"]
    name, unit, title, shown = max(_MEASURES, key=lambda measure: len(_having(seen, measure[0] + measure[1])))
    measured, empty = _having(seen, name + unit), [row for row in seen if row["status"] == "no_refill"]
    sentences = [f"No refill in {_listed(empty)}."] if empty else []
    if measured:
        usual = np.percentile([row[name + unit] for row in measured], 60)
        low = [
            row for row in measured if row[name + unit] < _REDUCED * usual and row.get(f"{name}_high{unit}", 0) < usual
        ]
        if low:
            values = ", ".join(f"{row[name + unit]:#.2g}" for row in low)
            sentences.append(f"{title} is reduced in {_listed(low)}: {values} against {usual:#.2g}{shown} elsewhere.")
        else:
            sentences.append(
                f"{title} is about {usual:#.2g}{shown}, and no measured segment is clearly below the others."
            )
    if missing := len(seen) - len(measured) - len(empty):
        sentences.append(f"{missing} of {len(seen)} segments could not be analysed.")
    return sentences


def reserve_finding(rows: Rows) -> list[str]:
    """Say in which segments the reserve is below its threshold, for certain or perhaps."""
    key, title = max(
        (("flow_reserve", "Flow reserve"), ("beta_reserve", "β's reserve")), key=lambda own: len(_having(rows, own[0]))
    )
    if not (measured := _having(rows, key)):
        return ["There is no reserve: no segment was measured in the same view at rest and under stress."]
    sure = [row for row in measured if row[f"{key}_high"] < RESERVE_THRESHOLD]
    unsure = [row for row in measured if row[f"{key}_low"] < RESERVE_THRESHOLD <= row[f"{key}_high"]]
    clearly = f"clearly below {RESERVE_THRESHOLD}"
    clearly = f"{clearly} in {_listed(sure)}" if sure else f"nowhere {clearly}"
    sentences = [f"{title} is {clearly}."]
    sentences += [f"In {len(unsure)} of {len(measured)} segments its interval spans that threshold."] * bool(unsure)
    return sentences + ["Beside a saturated cavity only β has a reserve."] * (key == "beta_reserve")
