"""A perfusion result in a few sentences, for the top of its report."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from mce_monai.clinical.conclusions.merging import RESERVE_THRESHOLD

Rows = Sequence[Mapping[str, Any]]

_REDUCED = 0.6  # of the better-perfused segments' figure
_MEASURES = (
    ("flow", "_ml_per_min_per_g", "Flow", " mL/min/g"),
    ("relative_flow", "_per_s", "Flow over the cavity's", " /s"),
    ("beta", "_per_s", "β", " /s"),
)
_RESERVE_TITLES = {"flow_reserve": "Flow reserve", "beta_reserve": "β's reserve"}


class _Severity(IntEnum):
    REMARK = 0
    NOTHING_FOUND = 1
    NO_RESERVE_MEASURED = 2
    PERHAPS_LOW_RESERVE = 3
    REDUCED_FLOW = 4
    LOW_RESERVE = 5
    NO_REFILL = 6


class _Sentence(NamedTuple):
    text: str
    severity: _Severity = _Severity.REMARK
    segments: int = 0

    @property
    def weight(self) -> tuple[int, int]:
        """Of two findings of one kind, that in more segments is the worse."""
        return self.severity, self.segments


def _listed(rows: Rows) -> str:
    names = [f"{row['segment']} ({row['name']}, {row['territory']})" for row in rows]
    return ("segment " if len(names) == 1 else "segments ") + " and ".join(
        filter(None, [", ".join(names[:-1]), names[-1]])
    )


def _having(rows: Rows, key: str) -> Rows:
    return [row for row in rows if (row.get(key) or 0) > 0]


def _worst_first(sentences: Sequence[_Sentence]) -> list[str]:
    return [sentence.text for sentence in sorted(sentences, key=lambda own: own.weight, reverse=True)]


def visit_findings(stages: Mapping[str, Rows]) -> list[tuple[str, list[str]]]:
    """Give a caption and sentences for each stage's flow and for each stage's reserve, with the worst finding first.

    Args:
        stages: the rows of `merge_views`, by the name of their stage.
    """
    paragraphs = [
        (reserve_caption(name), _reserve_sentences(rows)) for name, rows in stages.items() if judged_reserves(rows)
    ]
    paragraphs += [(name, _flow_sentences(rows)) for name, rows in stages.items()]
    paragraphs.sort(key=lambda paragraph: max((own.weight for own in paragraph[1]), default=(0, 0)), reverse=True)
    return [(caption, _worst_first(sentences)) for caption, sentences in paragraphs]


def reserve_caption(stage: str) -> str:
    """Give the heading of a stage's reserve."""
    return f"{stage} over rest"


def judged_reserves(rows: Rows) -> dict[str, Rows]:
    """Give the columns by which a stage's reserve is judged, each with its segments that refill; nothing at rest.

    A segment is judged by its flow reserve, and by beta's if it has only that.
    """
    if "flow_reserve" not in rows[0]:
        return {}
    by_flow = _having(rows, "flow_reserve")
    by_beta = [row for row in _having(rows, "beta_reserve") if row not in by_flow]
    if not by_beta:
        return {"flow_reserve": by_flow}
    return {"flow_reserve": by_flow, "beta_reserve": by_beta} if by_flow else {"beta_reserve": by_beta}


def flow_finding(rows: Rows) -> list[str]:
    """Say which of a clip's or a stage's segments fall behind the others, and how many could not be analysed."""
    return _worst_first(_flow_sentences(rows))


def _flow_sentences(rows: Rows) -> list[_Sentence]:
    seen = [row for row in rows if row["status"] != "not_in_view"]
    name, unit, title, shown = max(_MEASURES, key=lambda measure: len(_having(seen, measure[0] + measure[1])))
    measured, empty = _having(seen, name + unit), [row for row in seen if row["status"] == "no_refill"]
    sentences = [_Sentence(f"No refill in {_listed(empty)}.", _Severity.NO_REFILL, len(empty))] if empty else []
    if measured:
        usual = np.percentile([row[name + unit] for row in measured], 60)
        low = [
            row for row in measured if row[name + unit] < _REDUCED * usual and row.get(f"{name}_high{unit}", 0) < usual
        ]
        if low:
            values = ", ".join(f"{row[name + unit]:#.2g}" for row in low)
            text = f"{title} is reduced in {_listed(low)}: {values} against {usual:#.2g}{shown} elsewhere."
            sentences.append(_Sentence(text, _Severity.REDUCED_FLOW, len(low)))
        elif empty:
            sentences.append(_Sentence(f"{title} is about {usual:#.2g}{shown} elsewhere.", _Severity.NOTHING_FOUND))
        else:
            text = f"{title} is about {usual:#.2g}{shown}, and no measured segment is clearly below the others."
            sentences.append(_Sentence(text, _Severity.NOTHING_FOUND))
    if missing := len(seen) - len(measured) - len(empty):
        sentences.append(_Sentence(f"{missing} of {len(seen)} segments could not be analysed."))
    return sentences


def _reserve_sentences(rows: Rows) -> list[_Sentence]:
    """Where the reserve is 0, and where it is below its threshold, for certain or perhaps."""
    sentences = []
    if empty := [row for row in rows if row["status"] == "no_refill"]:
        text = f"No refill under stress, and so a reserve of 0, in {_listed(empty)}."
        sentences.append(_Sentence(text, _Severity.NO_REFILL, len(empty)))
    if empty_at_rest := [row for row in rows if row["no_refill_at_rest"] and row["status"] != "no_refill"]:
        text = f"No refill at rest, and so no reserve, in {_listed(empty_at_rest)}."
        sentences.append(_Sentence(text, _Severity.NO_REFILL))
    judged = judged_reserves(rows)
    is_all = not sentences and len(judged) == 1
    sentences += [_against_threshold(measured, key, is_all=is_all) for key, measured in judged.items() if measured]
    if "beta_reserve" in judged:
        sentences.append(_Sentence("Beside a saturated cavity only β has a reserve."))
    if not sentences:
        text = "The reserve is unknown: no segment was measured in the same view at rest and under stress."
        sentences.append(_Sentence(text, _Severity.NO_RESERVE_MEASURED))
    return sentences


def _against_threshold(measured: Rows, key: str, *, is_all: bool) -> _Sentence:
    """Judge the reserve `key` of some segments. Only if they are all that were judged may it be "nowhere" low."""
    title, below = _RESERVE_TITLES[key], f"below {RESERVE_THRESHOLD}"
    sure = [row for row in measured if row[f"{key}_high"] < RESERVE_THRESHOLD]
    unsure = [row for row in measured if row[f"{key}_low"] < RESERVE_THRESHOLD <= row[f"{key}_high"]]
    severity = _Severity.PERHAPS_LOW_RESERVE if unsure else _Severity.NOTHING_FOUND
    if sure:
        verdict = _Sentence(f"{title} is clearly {below} in {_listed(sure)}.", _Severity.LOW_RESERVE, len(sure))
    elif is_all:
        verdict = _Sentence(f"{title} is nowhere clearly {below}.", severity, len(unsure))
    else:
        numbers = ", ".join(str(row["segment"]) for row in measured)
        where = f"segment {numbers}" if len(measured) == 1 else f"segments {numbers}"
        verdict = _Sentence(f"{title} is not clearly {below} in {where}.", severity, len(unsure))
    spans = f" In {len(unsure)} of {len(measured)} segments its interval spans that threshold." if unsure else ""
    return verdict._replace(text=verdict.text + spans)
