"""What people decide about an exam's clips. A decision is appended, and never changed or removed."""

from collections.abc import Mapping
from typing import Literal

from sqlalchemy import insert, select

from mce_monai.records import schema
from mce_monai.records.clips import Clip, Decision, clips_where, update_clip
from mce_monai.records.readings import now
from mce_monai.records.transaction import Transaction

MadeIn = Literal["clips.csv", "review", "sign", "an earlier clips.csv"]


def append_decisions(
    records: Transaction,
    clip: Clip,
    changes: Mapping[str, str | None],
    *,
    before: Mapping[str, str],
    was_used: bool,
    reader: str,
    made_in: MadeIn,
) -> None:
    """Record the `changes` that a reader has made to a clip's row, whose cells they saw as `before`.

    A value of None leaves that cell to us again. `was_used` says whether the row was its view's chosen take.
    """
    standing, time = clip.decided, now()
    made = [
        Decision(cell, value, before.get(cell, ""), was_used, reader, time, made_in)
        for cell, value in changes.items()
        if value != standing.get(cell)
    ]
    if not made:
        return
    records.connection.execute(insert(schema.decisions), [{"clip_id": clip.id} | own._asdict() for own in made])
    clip.history += made
    records.mark("subject", [clip.subject])
    records.mark("analysis", [clip.subject])
    if any(decision.cell in ("subject", "visit") for decision in made):
        _settle(records, clip.subject_id)


def _settle(records: Transaction, subject_id: int) -> None:
    """Give the clips that the headers call one patient's the subjects that now hold for them.

    A clip that has followed its fellows to a typed name goes back once nobody has that name typed any more.
    """
    fellows = clips_where(records, schema.visits.c.subject_id, [subject_id])
    typed = {pair for clip in fellows for pair in clip.decided.items()}
    for clip in fellows:
        follows = {cell: name for cell, name in clip.follows.items() if (cell, name) in typed}
        subject = (clip.own_labels | follows | clip.decided)["subject"]
        if (follows, subject) != (clip.follows, clip.subject):
            update_clip(records, clip, follows=follows, subject=subject)
            records.mark("analysis", [subject])


def subject_names(records: Transaction) -> set[str]:
    """Give every name that a subject of the folder has or has had. No new subject may get one of them."""
    typed = select(schema.decisions.c.value).filter_by(cell="subject").distinct()
    signed = select(schema.signatures.c.subject).distinct()
    return {name for query in (select(schema.subjects.c.name), typed, signed) for name in records.values(query) if name}
