"""Keeping the two results of a pair in step from their stored numbers, when a reader has signed or rejected one.

One of the two holds the pair's measures: the second, or the first if the second was judged before they were paired.
The holder's `result.json` names the other as `first_of_pair`, and the other's names the holder as `second_of_pair`.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sqlalchemy import select

from mce_monai.app.report.pages import case_page
from mce_monai.app.report.pictures import pictures_in
from mce_monai.app.result import Result
from mce_monai.clinical.checks import CHECKS_BY_TOPIC, judge
from mce_monai.clinical.findings import Findings, Reason, code_of
from mce_monai.io.files import plain
from mce_monai.pipeline.analysis import REJECTED, Partner, pair_findings
from mce_monai.pipeline.outcome import Outcome
from mce_monai.records import schema
from mce_monai.records.staging import measured_with, stored_record
from mce_monai.records.store import Store, reading_of

_PAIR_CODES = {check.code for check in CHECKS_BY_TOPIC["Pairs"]} | {REJECTED.code}


def names_rejection(record: Mapping[str, Any]) -> bool:
    """Say whether a `result.json` says that the other of its pair was rejected."""
    return REJECTED.code in record.get("reason_codes", ())


def stored_partner(store: Store, name: str) -> Partner:
    """Give a stored result as a partner, with its numbers as they are stored and without those of any pair."""
    result = Result.load(store.folder / name)
    failure = Reason(result.reasons[0]) if result.status == "failed" else None
    outcome = Outcome(_without_pair(result.findings, Findings()), failure)
    return Partner(name, outcome, is_rejected=reading_of(store.folder / name).state == "rejected")


def partner_of(store: Store, result: Result) -> Partner | None:
    """Give the other of a stored result's pair as it is now, if there is one."""
    record = stored_record(store.folder / result.name)
    if (first := measured_with(record)) and stored_record(store.folder / first):
        return replace(
            stored_partner(store, first),
            is_other_patient="different_patients" in result.reason_codes,
            is_es=result.details.get("partner_is_es", False),
        )
    if (holder := record.get("second_of_pair")) and measured_with(stored_record(store.folder / holder)) == result.name:
        return replace(stored_partner(store, holder), holds_measures=True)
    return None


def pass_on_verdict(store: Store, name: str) -> None:
    """Let both results of a pair follow, now that the result `name` has been signed, rejected or reopened."""
    record = stored_record(store.folder / name)
    holder = record.get("second_of_pair")
    # A result that was judged before it was paired, or has since run alone, does not name its holder.
    is_known = holder and measured_with(stored_record(store.folder / holder)) == name
    if not is_known and (holder := _holder_of(store, name)):
        store.amend(name, {"second_of_pair": holder}, None)
    for own in filter(None, (name, measured_with(record), holder)):
        follow_partner(store, own)


def _holder_of(store: Store, name: str) -> str | None:
    with store.transaction() as records:
        listed = records.values(select(schema.results.c.name).filter_by(partner=name))
    return next((own for own in listed if measured_with(stored_record(store.folder / own)) == name), None)


def follow_partner(store: Store, name: str) -> None:
    """Give an open result what its partner now adds to it: the pair's measures, or the news of a rejection.

    Its own numbers stay as they are, and neither input is needed.
    """
    folder = store.folder / name
    record = stored_record(folder)
    if not (measured_with(record) or record.get("second_of_pair")):
        return
    if record["status"] == "failed" or reading_of(folder).state != "open":
        return
    result = Result.load(folder)
    if (partner := partner_of(store, result)) is None:
        return
    is_3d = result.command == "segment3d"
    if_accepted = judge(pair_findings(replace(partner, is_rejected=False), result.findings, is_3d=is_3d))
    if partner.is_rejected == names_rejection(record) and _agree(result.measures, if_accepted.measures):
        return
    own = _without_pair(result.findings, Findings() if names_rejection(record) else if_accepted)
    findings = judge(own + pair_findings(partner, own, is_3d=is_3d))
    result = replace(
        result,
        status="review" if findings.reasons else "ok",
        reasons=findings.reasons,
        measures=plain(findings.measures),
        details=plain(findings.details),
        automatic=result.automatic and _automatic_alone(result.automatic),
    )
    changed = ("status", "reasons", "reason_codes", "measures", "details", "automatic")
    changes = {key: getattr(result, key) for key in changed}
    if not partner.holds_measures:
        changes["first_of_pair"] = partner.name
    store.amend(name, changes, case_page(result, pictures_in(folder / "report.html")))


def _agree(stored: Mapping[str, Any], now: Mapping[str, Any]) -> bool:
    """Stored numbers are rounded, so those that are derived from them again differ in the last digits."""
    shared = [name for name, value in now.items() if isinstance(value, float) and stored.get(name) is not None]
    return all(math.isclose(stored[name], now[name], rel_tol=1e-3) for name in shared)


def _without_pair(findings: Findings, pair: Findings) -> Findings:
    """A result's own findings. `pair` is what its partner has added, as far as names and codes do not show that."""
    from_partner = f"{findings.measures.get('paired_with')}: "
    reasons = [own for own in findings.reasons if code_of(own) not in _PAIR_CODES and not own.startswith(from_partner)]
    for reason in pair.reasons:
        if reason in reasons:
            reasons.remove(reason)
    measures = {name: value for name, value in _single_plane(findings.measures).items() if name not in pair.measures}
    measures.pop("paired_with", None)
    of_pair = pair.details.get("signs", {})
    signs = {name: value for name, value in findings.details.get("signs", {}).items() if name not in of_pair}
    return replace(findings, measures=measures, reasons=reasons, details=findings.details | {"signs": signs})


def _automatic_alone(automatic: Mapping[str, Any]) -> dict[str, Any]:
    """The pair's measures without any edits cannot be derived from what is stored, so they wait for the next edit."""
    return {**automatic, **{key: _single_plane(automatic[key]) for key in ("measures", "values") if key in automatic}}


def _single_plane(measures: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in measures.items() if not name.startswith("biplane_")}
