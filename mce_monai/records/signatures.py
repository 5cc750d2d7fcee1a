"""The signed versions of each visit. A signature is appended, and never changed or removed."""

from typing import Any, NamedTuple

from sqlalchemy import insert, select

from mce_monai.clinical.findings import Row
from mce_monai.records import schema
from mce_monai.records.transaction import Transaction


class Signature(NamedTuple):
    """One signed version of a visit. `schema.signatures` describes each field."""

    subject: str
    visit: str
    version: int
    stamp: str
    reader: str
    time: str
    comment: str
    tables: dict[str, list[Row]]
    sources: list[dict[str, Any]]


def signatures_of(records: Transaction, subject: str) -> list[Signature]:
    """Give all that was ever signed under a subject's name, oldest first."""
    rows = records.rows(select(schema.signatures).filter_by(subject=subject).order_by("id"))
    return [Signature(*(row[name] for name in Signature._fields)) for row in rows]


def append_signature(records: Transaction, signature: Signature) -> None:
    """Record a signature."""
    records.connection.execute(insert(schema.signatures), signature._asdict())
    records.mark("subject", [signature.subject])
