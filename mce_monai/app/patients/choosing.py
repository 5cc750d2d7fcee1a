"""Choosing the best take of each stage and view of one visit."""

from collections import defaultdict
from collections.abc import Sequence

from mce_monai.app.patients.clip_row import ClipRow
from mce_monai.app.study_rows import is_unstated
from mce_monai.records.clips import KEPT

_WHOLE_BEAT_S, _WHOLE_BEAT_FRAMES = 0.8, 15
_MOST_TRIES = 3


def mark_usable(rows: Sequence[ClipRow]) -> None:
    """Find the clips of a visit that show a named view in motion, once each. The others get their reason."""
    has_upright_a4c = any(row.clip.look.view == "A4C" and not row.clip.look.is_mirrored for row in rows)
    for row in (own for own in rows if own.cells["view"]):
        clip, look = row.clip, row.clip.look
        is_view_given = bool(clip.header.view or clip.decided.get("view"))
        if clip.decided.get("use") == "yes":
            row.is_usable = True
        elif clip.copy_of is not None:
            row.propose(False, f"the same clip as {clip.copy_of}")
        elif look.frames < 2:
            row.propose(False, "a still")
        elif not clip.is_at_hand and row.trial is None:
            row.propose(False, "its file is gone")
        elif look.view == "A2C" and look.is_mirrored and has_upright_a4c and not is_view_given:
            row.ours |= {"view": "", "detected_view": "unsure"}
            row.propose(False, "it may be an A3C, since it looks like a mirrored A2C and the A4C is not mirrored")
        else:
            row.is_usable = True


def choose(rows: Sequence[ClipRow]) -> None:
    """Propose which usable clips of a visit to use.

    Clips with a flash and clips without are chosen apart. Flash clips whose stage nobody has stated are all used, since
    they may be of rest and of stress.
    """
    rivals = defaultdict(list)
    for row in (own for own in rows if own.is_usable):
        cells = row.cells
        if row.has_flash and is_unstated(cells["stage"]):
            row.propose(True, "a flash clip; for perfusion, confirm its view and stage")
        else:
            rivals[cells["stage"], cells["view"], row.has_flash].append(row)
    for takes in rivals.values():
        chosen = [row for row in takes if row.clip.decided.get("use") == "yes"]
        free = [row for row in takes if "use" not in row.clip.decided]
        if any(not row.is_rejected for row in chosen):
            for row in free:
                row.propose(False, "a person has chosen another")
        elif free:
            _take_best(sorted(free, key=lambda row: tuple(_merits(row).values()), reverse=True))


def lasts_a_beat(row: ClipRow) -> bool:
    """Say whether a clip is long enough for a whole beat."""
    look = row.clip.look
    return look.frames >= _WHOLE_BEAT_FRAMES if look.seconds is None else look.seconds >= _WHOLE_BEAT_S


def _merits(row: ClipRow) -> dict[str, float]:
    """The scores of a take, in the order of their weight. Each key is the reason given to a take that scores less."""
    look = row.clip.look
    return {
        "its reader has rejected it": not row.is_rejected,
        "another take has been read": KEPT in row.clip.decided,
        "it has no pixel size": look.is_calibrated,
        "it is too short for a whole beat": lasts_a_beat(row),
        "it has no frame times": look.seconds is not None,
        "its wall is less clear": look.clarity,
    }


def _take_best(queue: Sequence[ClipRow]) -> None:
    """Take the first whose result is `ok` among the first few. One that a person has read stays whatever its result."""
    best, not_ok = queue[0], []
    for row in queue[:_MOST_TRIES] if KEPT not in best.clip.decided or best.is_rejected else ():
        if row.trial is None:
            row.needs_trial = True
            break
        if row.trial.is_ok and not row.is_rejected:
            best = row
            break
        not_ok.append(row)
    best.propose(True, f"the best of {len(queue)}" if len(queue) > 1 else "the only one of its view and stage")
    for other in (row for row in queue if row is not best):
        lacks = next((words for words, merit in _merits(best).items() if _merits(other)[words] < merit), None)
        has_lost_trial = other in not_ok and best not in not_ok and not other.is_rejected
        cause = "its result is not ok" if has_lost_trial else lacks or "it comes later"
        other.propose(False, f"{cause}, so {best.clip.name} was chosen")
