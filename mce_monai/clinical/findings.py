"""What measuring a case has found: its numbers, its tables, and the reasons to doubt them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Row = dict[str, Any]
"""One row of a table, by column name."""
Status = Literal["ok", "review", "failed"]
UNCODED = "other"
"""The code of a reason that comes from none of our checks, or from a release that stored no codes."""


class Reason(str):
    """Why a result is not `ok`. It is the sentence that a person reads, and its `code` is for programs."""

    code: str

    def __new__(cls, text: str, code: str = UNCODED) -> "Reason":
        reason = super().__new__(cls, text)
        reason.code = code
        return reason


def code_of(reason: str) -> str:
    """Give a reason's code. A stage of somebody else's may have added plain text."""
    return reason.code if isinstance(reason, Reason) else UNCODED


def reasons_of(name: str, reasons: Sequence[str]) -> list[Reason]:
    """Give the reasons of the result `name` as those of a pair or a study that uses it."""
    return [Reason(f"{name}: {reason}", code_of(reason)) for reason in reasons]


@dataclass
class Findings:
    """The results of one or more measurements. Add two with `+`.

    Names carry their units. A value that cannot be known is left out or NaN, and never guessed.
    """

    measures: dict[str, Any] = field(default_factory=dict)
    """Single values, such as `ef_percent`."""
    tables: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The columns of each table, such as `frames` or `beats`."""
    details: dict[str, Any] = field(default_factory=dict)
    """Lists and nested values that fit into no table."""
    reasons: list[str] = field(default_factory=list)
    """Why a person should review this result. `checks.judge` derives them from the signs."""
    notes: list[str] = field(default_factory=list)
    """What a reader should know, though nothing seems wrong."""
    signs: dict[str, Any] = field(default_factory=dict)
    """The quantities that wait to be judged, by the names that the table of checks gives them."""

    def __add__(self, other: "Findings") -> "Findings":
        """Both as new findings, in which tables of one name have each other's columns."""
        names = self.tables | other.tables
        return Findings(
            self.measures | other.measures,
            {name: self.tables.get(name, {}) | other.tables.get(name, {}) for name in names},
            self.details | other.details | _judged_signs(self.details, other.details),
            self.reasons + other.reasons,
            self.notes + other.notes,
            self.signs | other.signs,
        )


def _judged_signs(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    return {"signs": first["signs"] | second["signs"]} if "signs" in first and "signs" in second else {}


def rows_of(columns: Mapping[str, Any]) -> list[Row]:
    """Turn a table's equally long columns into its rows."""
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def columns_of(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Turn rows into every column that any of them has, with None where a row lacks it."""
    return {name: [row.get(name) for row in rows] for name in dict.fromkeys(name for row in rows for name in row)}
