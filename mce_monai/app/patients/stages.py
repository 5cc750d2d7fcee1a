"""Proposing the stage of each clip of one visit."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from mce_monai.app.patients.choosing import lasts_a_beat
from mce_monai.app.patients.clip_row import ClipRow
from mce_monai.app.patients.takes import Take, stages_among
from mce_monai.app.study_rows import UNSTATED, is_unstated
from mce_monai.io.dicom_header import Origin, stage_names


def propose_stages(rows: Sequence[ClipRow]) -> None:
    """Give each row of a visit the stage that its header states, that its takes suggest, or that its fellows got."""
    headers = [row.clip.header for row in rows]
    stated = stage_names([Origin(stage=header.stage, stage_number=header.stage_number) for header in headers])
    for row, stage in zip(rows, stated, strict=True):
        row.ours["stage"] = stage
    _part_takes([row for row in rows if row.is_usable and not row.ours["stage"]])
    fellows = defaultdict(list)
    for row in rows:
        # A flash clip and a clip without one may be of different stages even where nothing shows it.
        if row.is_usable and not (row.has_flash and is_unstated(row.ours["stage"])):
            fellows[row.ours["stage"]].append(row)
    for own in fellows.values():
        _spread_names(own)


def _part_takes(rows: Sequence[ClipRow]) -> None:
    telling = [row for row in rows if lasts_a_beat(row) and row.clip.decided.get("use") != "no"]
    counts = Counter(row.cells["view"] for row in telling)
    for row in telling:
        row.needs_trial |= counts[row.cells["view"]] > 1
    numbers = stages_among([_take_of(row) for row in rows])
    if any(numbers):
        for row, number in zip(rows, numbers, strict=True):
            row.ours["stage"] = f"{UNSTATED} {number + 1}"


def _take_of(row: ClipRow) -> Take:
    header, trial = row.clip.header, row.trial
    rate = (trial.heart_rate_bpm if trial else None) or header.heart_rate_bpm
    is_ef_sound = trial is not None and trial.is_ok and not row.has_flash
    return Take(row.cells["view"], header.taken_s, rate, trial.ef_percent if trial and is_ef_sound else None)


def _spread_names(rows: Sequence[ClipRow]) -> None:
    """To name the stage of a chosen take names it for the clips that we had put with it.

    Where people have given those clips different names, they are not one stage, and a name spreads only to the other
    takes of its view.
    """
    named = {row: name for row in rows if (name := _given_name(row))}
    leading = {row: name for row, name in named.items() if row.clip.standing["stage"].was_used}
    is_one_stage = len(set(named.values())) == 1
    for row in rows:
        names = {name for leader, name in leading.items() if is_one_stage or leader.cells["view"] == row.cells["view"]}
        if len(names) == 1 and row not in named:
            row.ours["stage"] = names.pop()


def _given_name(row: ClipRow) -> str:
    """As in any study's table, a confirmed row without a stage is at rest."""
    decided = row.clip.decided
    return decided.get("stage") or ("rest" if "stage" in decided and decided.get("confirmed") == "yes" else "")
