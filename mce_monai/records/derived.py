"""The tables and pages at the top of a folder, kept in parts so that a change costs only its own subject or result.

Each subject or result owns a part of a file: its lines of a table, or its piece of a page. A file is stale once one of
its parts has changed, and is then joined from all of them again.
"""

import csv
import hashlib
import io
import json
import logging
import os
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from sqlalchemy import delete, select, update
from sqlalchemy.dialects.sqlite import insert

from mce_monai.clinical.findings import Row
from mce_monai.io.digests import file_digest
from mce_monai.io.files import csv_lines
from mce_monai.records import schema
from mce_monai.records.staging import set_aside
from mce_monai.records.transaction import Transaction

Condition = Literal["current", "stale", "edited"]
_PARTS = schema.parts.c

logger = logging.getLogger(__name__)


def file_state(path: Path | str) -> str:
    """Give what tells, without reading a file, that it is still the same one; "" if there is none."""
    try:
        found = os.stat(path)  # noqa: PTH116 (every result is looked at, and making a `Path` takes longer than this)
    except OSError:
        return ""
    return f"{found.st_size} {found.st_mtime_ns} {found.st_ino}"


def put_part(records: Transaction, file: str, owner: str, place: str, content: str | Sequence[Row]) -> bool:
    """Give an `owner` its part of a file, which is some rows or some text, and say whether that has changed it.

    Parts are joined in the order of their `place`.
    """
    layout = None
    if isinstance(content, str):
        text = content.encode(errors="backslashreplace")
    else:
        header = list({name: None for row in content for name in row})
        text, layout = csv_lines(header, content), _layout_of(records, header)
    new = hashlib.sha256(f"{place} {layout} ".encode() + text).hexdigest()[:32] if content else None
    earlier = records.values(select(_PARTS.digest).filter_by(file=file, owner=owner))
    if new == (earlier[0] if earlier else None):
        return False
    records.connection.execute(delete(schema.parts).filter_by(file=file, owner=owner))
    if content:
        columns = {"file": file, "owner": owner, "place": place, "digest": new, "content": _packed(records, text)}
        records.connection.execute(insert(schema.parts), columns | {"own_layout": layout, "layout": layout})
    mark_stale(records, file)
    return True


def forget_parts(records: Transaction) -> None:
    """Throw away every part, so that all is derived from nothing."""
    records.connection.execute(delete(schema.parts))
    records.connection.execute(update(schema.outputs), {"is_stale": True})


def has_parts(records: Transaction, file: str) -> bool:
    """Say whether anybody has a part of a file."""
    return bool(records.values(select(_PARTS.owner).filter_by(file=file).limit(1)))


def joined_text(records: Transaction, file: str) -> str:
    """Give all parts of a page, in their order."""
    sealed = records.values(select(_PARTS.content).filter_by(file=file).order_by("place", "owner"))
    return b"".join(_opened(records, content) for content in sealed).decode()


def header_of(records: Transaction, file: str) -> list[str]:
    """Give every column that any row of a table has, in the order in which they first appear."""
    own_layouts = records.values(select(_PARTS.own_layout).filter_by(file=file).order_by("place", "owner"))
    headers = _headers(records, own_layouts)
    return list({name: None for layout in dict.fromkeys(own_layouts) for name in headers[layout]})


def joined_table(records: Transaction, file: str) -> bytes:
    """Give a whole table. Each part is kept as it was last written, so only a new header means work for all of them."""
    header = header_of(records, file)
    layout, lines = _layout_of(records, header), [csv_lines(header, [dict(zip(header, header, strict=True))])]
    query = select(_PARTS.owner, _PARTS.layout, _PARTS.content).filter_by(file=file).order_by("place", "owner")
    parts = records.connection.execute(query).all()
    headers = _headers(records, [own_layout for _, own_layout, _ in parts])
    for owner, written_under, content in parts:
        lines.append(_opened(records, content))
        if written_under != layout:
            rows = csv.DictReader(io.StringIO(lines[-1].decode(), newline=""), headers[written_under])
            lines[-1] = _laid_out(header, rows)
            columns = {"layout": layout, "content": _packed(records, lines[-1])}
            records.connection.execute(update(schema.parts).filter_by(file=file, owner=owner), columns)
    return b"".join(lines)


def _laid_out(header: Sequence[str], rows: csv.DictReader) -> bytes:
    """These cells have been guarded already. A column that the header has lost is empty in them."""
    lines = io.StringIO(newline="")
    csv.DictWriter(lines, header, extrasaction="ignore").writerows(rows)
    return lines.getvalue().encode()


def _packed(records: Transaction, content: bytes) -> bytes:
    return records.key.sealed(zlib.compress(content, 1))


def _opened(records: Transaction, sealed: bytes) -> bytes:
    content = records.key.unsealed(sealed)
    assert content is not None, "parts are forgotten when the key changes"
    return zlib.decompress(content)


def _layout_of(records: Transaction, header: Sequence[str]) -> int:
    text = json.dumps(header)
    known = records.values(select(schema.layouts.c.id).filter_by(header=text))
    return known[0] if known else records.connection.execute(insert(schema.layouts), {"header": text}).lastrowid


def _headers(records: Transaction, layouts: Sequence[int]) -> dict[int, list[str]]:
    found = records.rows_among(select(schema.layouts), schema.layouts.c.id, layouts)
    return {layout["id"]: json.loads(layout["header"]) for layout in found}


def mark_stale(records: Transaction, file: str) -> None:
    """Note that a file must be written again."""
    records.connection.execute(update(schema.outputs).filter_by(name=file), {"is_stale": True})


def accept(records: Transaction, file: str, sha256: str) -> None:
    """Note that a file with this hash holds nothing that the records lack, so that it may be replaced."""
    _set_output(records, file, sha256=sha256, earlier_sha256=None, file_state=None, is_stale=True)


def condition_of(records: Transaction, file: str, *, by_content: bool = False) -> Condition:
    """Say whether a file is `current`, is missing or `stale`, or is not as we left it.

    With `by_content` the file is read even if its size and its time are unchanged.
    """
    path, known = records.folder / file, records.rows(select(schema.outputs).filter_by(name=file))
    if not (state := file_state(path)):
        return "stale"
    if not known:
        return "edited"
    (output,) = known
    if by_content or state != output["file_state"]:
        if (sha256 := file_digest(path)) != output["sha256"]:
            return "stale" if sha256 == output["earlier_sha256"] else "edited"
        if state != output["file_state"]:  # as in a copy of the folder
            records.connection.execute(update(schema.outputs).filter_by(name=file), {"file_state": state})
    return "stale" if output["is_stale"] else "current"


def is_known(records: Transaction, file: str) -> bool:
    """Say whether a file has ever been written."""
    return bool(records.values(select(schema.outputs.c.name).filter_by(name=file)))


@dataclass(frozen=True)
class Replacement:
    """A file's new content, which waits beside it until the records know of it. After a kill they know both files.

    As a context, it is carried out at the end of a block that has not raised.
    """

    path: Path
    waiting: Path | None
    """Without one, the file is removed."""
    is_edited: bool
    replaced_state: str

    def __enter__(self) -> None:
        pass

    def __exit__(self, fault: type[BaseException] | None, *_: object) -> None:
        try:
            if fault is None:
                self.carry_out()
        finally:
            if self.waiting is not None:
                self.waiting.unlink(missing_ok=True)

    def carry_out(self) -> None:
        """Put the new file in place. Somebody's edit is kept aside or, if it was saved just now, left alone."""
        if file_state(self.path) != self.replaced_state:
            return
        try:
            if self.is_edited and self.waiting is not None:
                set_aside(self.path)
            if self.waiting is not None:
                self.waiting.replace(self.path)
            elif not self.is_edited:
                self.path.unlink(missing_ok=True)
        except PermissionError:  # Windows refuses while a spreadsheet has it open
            logger.warning("%s is stale, and cannot be replaced while another program has it open", self.path)


def prepare(records: Transaction, file: str, content: bytes | None, *, seen_state: str | None = None) -> Replacement:
    """Get ready to replace a file, or with None to remove it. Carry that out once the transaction has ended.

    `seen_state` is its `file_state` when its edits were taken in.
    """
    path, waiting = records.folder / file, records.folder / f".partial-{file}"
    state = file_state(path) if seen_state is None else seen_state
    is_edited = condition_of(records, file) == "edited"
    if content is None:
        return Replacement(path, None, is_edited, state)
    earlier = None
    if file_state(path) and not is_edited:
        (output,) = records.rows(select(schema.outputs).filter_by(name=file))
        earlier = output["sha256"] if state == output["file_state"] else file_digest(path)
    try:
        waiting.write_bytes(content)
    except OSError:
        waiting.unlink(missing_ok=True)
        raise
    sha256 = hashlib.sha256(content).hexdigest()
    _set_output(records, file, sha256=sha256, earlier_sha256=earlier, file_state=file_state(waiting), is_stale=False)
    return Replacement(path, waiting, is_edited, state)


def _set_output(records: Transaction, file: str, **columns: Any) -> None:
    records.connection.execute(insert(schema.outputs).prefix_with("OR REPLACE"), {"name": file} | columns)
