"""What a measuring stage hands to the writers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Findings:
    """Names carry their units. A value that cannot be known is left out or NaN, never guessed."""

    measures: dict[str, Any] = field(default_factory=dict)
    """Single values, for `result.json` and `summary.csv`."""
    tables: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each CSV file's name, its columns."""
    details: dict[str, Any] = field(default_factory=dict)
    """Lists and nested values, for `result.json` alone."""
    reasons: list[str] = field(default_factory=list)
    """Why a person should review this result."""
    notes: list[str] = field(default_factory=list)
    """What a reader should know, though nothing seems wrong."""

    @classmethod
    def merge(cls, values: Iterable[Any]) -> "Findings":
        """All the `Findings` among `values` as one; tables of one name get each other's columns."""
        merged = cls()
        for part in (value for value in values if isinstance(value, cls)):
            merged.measures.update(part.measures)
            merged.details.update(part.details)
            merged.reasons += part.reasons
            merged.notes += part.notes
            for name, columns in part.tables.items():
                merged.tables.setdefault(name, {}).update(columns)
        return merged


def rows_of(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def columns_of(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Every column that any row has, with None where a row lacks it."""
    return {name: [row.get(name) for row in rows] for name in dict.fromkeys(name for row in rows for name in row)}
