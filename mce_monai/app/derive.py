"""The one function that brings the tables and pages at the top of a results folder up to date.

They are a pure function of the results and the records. Each subject's and each result's part of them is kept with a
note of what it came from, so only the stale parts are derived again.
"""

import json
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from sqlalchemy import func, select, update

from mce_monai.app.options import RowParser
from mce_monai.app.patients.table import has_clips, take_in
from mce_monai.app.readers import compare_readers, compared
from mce_monai.app.report.columns import columns_page
from mce_monai.app.report.pages import clips_page, index_page, study_page
from mce_monai.app.shares import put_result, put_subject, study_pages
from mce_monai.errors import InputError, one_line
from mce_monai.io.files import csv_table
from mce_monai.records import derived, layout, schema
from mce_monai.records.readings import EDITS_FILE
from mce_monai.records.registry import take_stock
from mce_monai.records.staging import RESULT_FILE
from mce_monai.records.store import Store
from mce_monai.records.studies import Study, all_subjects, study_of, subjects_using
from mce_monai.records.transaction import Transaction
from mce_monai.version import __version__

_RESULTS = schema.results.c
_FIRST = ("study.csv",)
"""A reader waits for this one, so it is written before the others are joined."""

logger = logging.getLogger(__name__)


def derive(store: Store, *, from_nothing: bool = False, also: Collection[str] = ()) -> set[str]:
    """Take in what was typed into `clips.csv`, and write every table and page that is stale or missing.

    Args:
        store: the folder of results. If it is read-only, nothing is done.
        from_nothing: forget all that was derived before.
        also: files that are otherwise kept up to date only once they exist, such as `readers.csv`.

    Returns:
        The subjects whose rows of `study.csv` were stale.
    """
    if store.is_read_only:
        return set()
    with store.lock():
        table_state = _take_in(store)
        with ExitStack() as waiting, store.transaction() as records:
            _find_stale(records, from_nothing)
            changed = _put_parts(records)
            _prepare(records, _FIRST, waiting, table_state)
        with ExitStack() as waiting, store.transaction() as records:
            passed_over = set(_FIRST)
            if layout.READERS not in also and not (store.folder / layout.READERS).exists():
                passed_over.add(layout.READERS)
            names = dict.fromkeys([*layout.DERIVED_FILES, *study_pages(records)])
            _prepare(records, [name for name in names if name not in passed_over], waiting, table_state)
    return changed


def write_readers(folder: Path) -> Path:
    """Write how well the readers agree into the folder of results, and give that table's path."""
    if not compare_readers(folder):
        raise InputError(f"{folder}: nobody has signed two results with the same measure yet")
    store = Store(folder)
    store.require_writable()
    derive(store, also=[layout.READERS])
    return folder / layout.READERS


def _take_in(store: Store) -> str | None:
    """The state of the `clips.csv` that was read, or None if it must stay as it is until a person has mended it."""
    with store.transaction():
        pass  # a fault of the database itself is no fault of the table
    try:
        with store.transaction() as records:
            return take_in(records)
    except (InputError, OSError) as error:
        logger.warning("%s; no change in that table counts until it is mended", one_line(error, with_path=True))
        return None


def _find_stale(records: Transaction, from_nothing: bool) -> None:
    """Mark each result whose files have changed, whoever has changed them, and all that depends on it."""
    take_stock(records)
    deriver = [__version__, records.key.name]
    if from_nothing or records.setting("derived by") != deriver:
        derived.forget_parts(records)
        records.connection.execute(update(schema.results), {"file_states": None})
        records.mark("subject", all_subjects(records))
        records.set_setting("derived by", deriver)
    top, changed = str(records.folder), []
    for name, earlier in records.connection.execute(select(_RESULTS.name, _RESULTS.file_states)).all():
        states = ", ".join([derived.file_state(f"{top}/{name}/{file}") for file in (RESULT_FILE, EDITS_FILE)])
        if states != earlier:
            changed.append(name)
            records.connection.execute(update(schema.results).filter_by(name=name), {"file_states": states})
    paired = [row["name"] for row in records.rows_among(select(_RESULTS.name), _RESULTS.partner, changed)]
    records.mark("result", [*changed, *paired])
    records.mark("subject", subjects_using(records, changed))


def _put_parts(records: Transaction) -> set[str]:
    """Subjects come first, since they give their results the labels that the summary shows."""
    parser, subjects = RowParser(), records.marked("subject")
    changed = {subject for subject in subjects if put_subject(records, subject, parser)}
    records.unmark("subject", subjects)
    for name in (results := records.marked("result")):
        put_result(records, name)
    records.unmark("result", results)
    if subjects:
        derived.mark_stale(records, layout.COLUMNS_PAGE)
    return changed


def _prepare(records: Transaction, names: Collection[str], waiting: ExitStack, table_state: str | None) -> None:
    """Get the stale ones among some files ready. They take their places if `waiting` ends without a fault."""
    study = study_of(records)
    for name in names:
        if name == layout.CLIPS and (table_state is None or not has_clips(records)):
            continue
        if (join := _joiner(records, name, study)) is None:
            if not derived.is_known(records, name):
                continue
        elif derived.condition_of(records, name) == "current":
            continue
        seen_state = table_state if name == layout.CLIPS else None
        waiting.enter_context(derived.prepare(records, name, join and join(), seen_state=seen_state))


def _joiner(records: Transaction, name: str, study: Study | None) -> Callable[[], bytes] | None:
    """What gives a file's content, or None if the folder should have no such file."""
    has_report, report_pages = study is not None and study.has_report, study_pages(records)
    if name in report_pages:
        is_shown = has_report and (name == layout.STUDY_PAGE or derived.has_parts(records, name))
        return (lambda: _report_page(records, name, report_pages).encode()) if is_shown else None
    is_wanted = {
        **dict.fromkeys(layout.STUDY_FILES, study is not None),
        **dict.fromkeys((layout.SUMMARY, layout.INDEX, layout.READERS), True),
    }
    if not (is_wanted[name] if name in is_wanted else derived.has_parts(records, name)):
        return None
    pages: dict[str, Callable[[], str]] = {
        layout.INDEX: lambda: index_page(derived.joined_text(records, name), _status_counts(records)),
        layout.CLIPS_PAGE: lambda: clips_page(derived.joined_text(records, name)),
        layout.COLUMNS_PAGE: lambda: columns_page(dict(_study_headers(records))),
    }
    if name in pages:
        return lambda: pages[name]().encode(errors="backslashreplace")
    if name == layout.READERS:
        return lambda: csv_table(compared([json.loads(own) for own in derived.joined_text(records, name).splitlines()]))
    return lambda: derived.joined_table(records, name)


def _report_page(records: Transaction, name: str, pages: Sequence[str]) -> str:
    shown = [page for page in pages if page == layout.STUDY_PAGE or derived.has_parts(records, page)]
    return study_page(derived.joined_text(records, name), name, shown)


def _status_counts(records: Transaction) -> dict[str, int]:
    return dict(records.connection.execute(select(_RESULTS.status, func.count()).group_by("status")).tuples().all())


def _study_headers(records: Transaction) -> Iterator[tuple[str, list[str]]]:
    for table in layout.STUDY_TABLES:
        yield table, derived.header_of(records, f"{table}.csv")
