"""Signing a visit, which freezes its numbers with all that they came from."""

from pathlib import Path

from mce_monai.app.derive import derive
from mce_monai.app.patients.deciding import keep_take
from mce_monai.app.patients.table import take_in
from mce_monai.app.visits import Visit, current_visits
from mce_monai.errors import InputError
from mce_monai.records.layout import SIGNED
from mce_monai.records.readings import ConflictError, login_name, now
from mce_monai.records.signatures import Signature, append_signature
from mce_monai.records.store import Store, require_results
from mce_monai.records.transaction import Transaction


def current_visit(records: Transaction, subject: str, name: str | None) -> Visit:
    """Give a visit as it is now. Its `name` is needed only if the subject has several.

    Raises:
        InputError: if the study has no such visit.
    """
    visits = current_visits(records, subject)
    if not visits:
        raise InputError(f"study.csv has no subject {subject!r}")
    if len(found := [visit for visit in visits if name in (None, visit.name)]) != 1:
        raise InputError(f"name one of the visits of {subject}: {', '.join(repr(visit.name) for visit in visits)}")
    return found[0]


def sign_visit(store: Store, subject: str, name: str | None, reader: str, comment: str = "", *, stamp: str) -> Visit:
    """Sign the visit whose numbers, as the reader has seen them, have that `stamp`, and give it as it was before.

    Raises:
        ConflictError: if the numbers have changed since.
        InputError: if the visit is signed already, has no numbers, or waits for an analysis.
    """
    store.require_writable()
    with store.transaction() as records:
        take_in(records)
        visit = current_visit(records, subject, name)
        if visit.stamp != stamp:
            raise ConflictError("this visit's numbers have changed since they were shown; look at them again")
        if visit.signature is not None:
            raise InputError(f"{visit.signature.reader} has already signed these numbers, as version {visit.version}")
        if waiting := [clip for stage in visit.stages for clip in stage.clips if clip.is_waiting]:
            raise InputError(f"{waiting[0].result.name}: {waiting[0].row['doubt']}")
        if not visit.sources:
            raise InputError("this visit has no numbers to sign")
        for source in visit.sources:
            keep_take(records, source["name"], reader, "sign")
        frozen = visit.stamp, reader, now(), comment, visit.tables, visit.sources
        append_signature(records, Signature(subject, visit.name, visit.version, *frozen))
    return visit


def sign_visit_of(folder: Path, subject: str, visit: str | None = None, reader: str = "", comment: str = "") -> str:
    """Sign a visit as `study.csv` shows it, and give a line that says so. If that file was stale, nothing is signed."""
    require_results(folder)
    store = Store(folder)
    with store.lock():
        if subject in derive(store):
            raise ConflictError(f"the numbers of {subject} have just changed; look at study.csv again, and then sign")
        with store.transaction() as records:
            stamp = current_visit(records, subject, visit).stamp
        signed = sign_visit(store, subject, visit, reader or login_name(), comment, stamp=stamp)
        derive(store)
    return f"version {signed.version} of {signed.title} is in {folder / SIGNED}"
