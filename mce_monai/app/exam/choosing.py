"""Choosing the best clip of each subject, visit, stage and view."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mce_monai.app.exam.subjects import ExamFile
from mce_monai.app.exam.table import Cells, is_used

_WHOLE_BEAT_S, _WHOLE_BEAT_FRAMES = 0.8, 15
_MOST_TRIES = 3
_GROUP = ("subject", "visit", "stage", "view")


@dataclass(eq=False)
class Candidate:
    """A file with its row."""

    file: ExamFile
    proposed: Cells
    by_hand: Cells

    @property
    def cells(self) -> Cells:
        """The row, in which a person's changes stand."""
        return self.proposed | self.by_hand

    def merits(self) -> dict[str, float]:
        """What speaks for it, most important first, by the words for a file that has less of it."""
        found = self.file.found
        is_long = found.frames >= _WHOLE_BEAT_FRAMES if found.seconds is None else found.seconds >= _WHOLE_BEAT_S
        return {
            "it has no pixel size": found.is_calibrated,
            "it is too short for a whole beat": is_long,
            "it has no frame times": found.seconds is not None,
            "its wall is less clear": found.clarity,
        }

    def decide(self, use: bool, reason: str) -> None:
        """Propose to use the file or not."""
        self.proposed |= {"use": "yes" if use else "no", "reason": reason}


def choose(candidates: Sequence[Candidate], are_ok: Callable[[list[Candidate]], list[bool]] | None = None) -> None:
    """Decide on every file.

    Clips with a flash and clips without are chosen apart. Flash clips of no stated stage are all used, since they may
    be of rest and of stress.

    Args:
        candidates: all files.
        are_ok: analyses some, and says of each whether its result is `ok`. Where the best one's is not, the next is
            tried, and the first that is `ok` is taken. Without this function the best is taken as it is.
    """
    groups: dict[tuple[str, ...], list[Candidate]] = defaultdict(list)
    for candidate in _usable(candidates):
        cells = candidate.cells
        if cells.get("flash") == "yes" and not cells["stage"]:
            candidate.decide(True, "a flash clip; for perfusion, confirm its view and stage")
        else:
            groups[*(cells[name] for name in _GROUP), cells.get("flash", "no")].append(candidate)
    queues = []
    for group in groups.values():
        if any(is_used(own.by_hand) for own in group):
            for own in group:
                own.decide(False, "a person has chosen another")
        elif free := [own for own in group if not own.by_hand.get("use")]:
            queues.append(sorted(free, key=lambda own: tuple(own.merits().values()), reverse=True))
    for queue in queues:
        _take(queue[0], queue, [])
    unsettled = [queue for queue in queues if len(queue) > 1] if are_ok else []
    for place in range(_MOST_TRIES):
        if are_ok and (unsettled := [queue for queue in unsettled if len(queue) > place]):
            verdicts = list(zip(unsettled, are_ok([queue[place] for queue in unsettled]), strict=True))
            for queue in (queue for queue, is_ok in verdicts if is_ok):
                _take(queue[place], queue, queue[:place])
            unsettled = [queue for queue, is_ok in verdicts if not is_ok]


def _usable(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Those that show a named view in motion, once each. The others get their reason."""
    upright = {
        (c.cells["subject"], c.cells["visit"])
        for c in candidates
        if c.file.found.view == "A4C" and not c.file.found.is_mirrored
    }
    usable, first_with = [], dict[str, Candidate]()
    for candidate in (own for own in candidates if own.cells["view"]):
        found, cells = candidate.file.found, candidate.cells
        first = first_with.setdefault(found.pixels or cells["file"], candidate)
        if is_used(candidate.by_hand):
            usable.append(candidate)
        elif first is not candidate:
            candidate.decide(False, f"the same clip as {first.file.path.name} of {first.cells['subject']}")
        elif found.frames < 2:
            candidate.decide(False, "a still")
        elif (
            found.view == "A2C"
            and found.is_mirrored
            and (cells["subject"], cells["visit"]) in upright
            and not (candidate.file.origin.view or candidate.by_hand.get("view"))
        ):
            candidate.proposed |= {"view": "", "detected_view": "unsure"}
            candidate.decide(False, "it may be an A3C, since it looks like a mirrored A2C and the A4C is not mirrored")
        else:
            usable.append(candidate)
    return usable


def _take(best: Candidate, queue: Sequence[Candidate], not_ok: Sequence[Candidate]) -> None:
    best.decide(True, f"the best of {len(queue)}" if len(queue) > 1 else "the only one of its view and stage")
    for other in (own for own in queue if own is not best):
        lacks = (words for words, merit in best.merits().items() if other.merits()[words] < merit)
        cause = "its result is not ok" if other in not_ok else next(lacks, "it comes later")
        other.decide(False, f"{cause}, so {best.file.path.name} was chosen")
