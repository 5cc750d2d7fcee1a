"""One transaction on a folder's database, and the little that every part of the records does with it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from sqlalchemy import Column, Connection, RowMapping, Select, delete, select
from sqlalchemy.dialects.sqlite import insert

from mce_monai.records import schema
from mce_monai.records.key import RecordsKey

Work = Literal["subject", "result", "analysis"]
"""A subject's or a result's share of the tables that must be derived again, or a subject that must be analysed."""
_MOST_PARAMETERS = 900  # SQLite before 3.32 takes 999 in one statement


@dataclass(frozen=True)
class Transaction:
    """The records of `folder`, while nobody else can change them."""

    connection: Connection
    key: RecordsKey
    folder: Path

    def rows(self, query: Select) -> list[RowMapping]:
        """Give all rows of a query."""
        return list(self.connection.execute(query).mappings())

    def values(self, query: Select) -> list[Any]:
        """Give the first column of a query."""
        return list(self.connection.scalars(query))

    def rows_among(self, query: Select, column: Column, wanted: Iterable[Any]) -> list[RowMapping]:
        """Give the rows of a query whose `column` has one of any number of values."""
        values = sorted(set(wanted))
        batches = (values[start : start + _MOST_PARAMETERS] for start in range(0, len(values), _MOST_PARAMETERS))
        return [row for batch in batches for row in self.rows(query.where(column.in_(batch)))]

    def setting(self, name: str, default: Any = None) -> Any:
        """Give a value that holds for the whole folder."""
        found = self.values(select(schema.settings.c.value).where(schema.settings.c.name == name))
        return found[0] if found else default

    def set_setting(self, name: str, value: Any) -> None:
        """Keep a value of JSON's types for the whole folder."""
        self.connection.execute(insert(schema.settings).prefix_with("OR REPLACE"), {"name": name, "value": value})

    def mark(self, work: Work, names: Iterable[str]) -> None:
        """Note work that has become due. The mark is saved with its cause, so a kill cannot lose it."""
        if rows := [{"kind": work, "name": name} for name in set(names)]:
            self.connection.execute(insert(schema.pending).on_conflict_do_nothing(), rows)

    def marked(self, work: Work) -> list[str]:
        """Give the names for which some work is due."""
        return self.values(select(schema.pending.c.name).where(schema.pending.c.kind == work).order_by("name"))

    def unmark(self, work: Work, names: Collection[str]) -> None:
        """Note that some work is done."""
        for name in names:
            self.connection.execute(delete(schema.pending).filter_by(kind=work, name=name))
