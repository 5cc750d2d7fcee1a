"""Telling the stages of a visit apart where no header states them, by the clips' times, heart rates and EFs."""

from collections.abc import Sequence
from typing import NamedTuple

# These three are our judgement. Takes of one resting view scatter by about 4 points of EF.
MOST_GAP_S = 300
MOST_RATE_RATIO = 1.2
MOST_EF_DIFFERENCE = 15


class Take(NamedTuple):
    """What is known of one clip."""

    view: str
    taken_s: float | None = None
    heart_rate_bpm: float | None = None
    ef_percent: float | None = None


def stages_among(takes: Sequence[Take]) -> list[int]:
    """Number the stage of each take from 0, by time or else by heart rate.

    All takes are of one stage unless two of one view differ. If any do, different views share a stage only where each
    fits the other and no third: a take that might belong to two stages gets one of its own.

    Example:
        >>> rest, peak = dict(taken_s=0, heart_rate_bpm=70), dict(taken_s=720, heart_rate_bpm=130)
        >>> stages_among([Take("A2C", **peak), Take("A4C", **peak), Take("A2C", **rest), Take("A4C", **rest)])
        [1, 1, 0, 0]
    """
    views = [_alike(takes, view) for view in sorted({take.view for take in takes})]
    if all(len(groups) == 1 for groups in views):
        return [0] * len(takes)
    stages: list[list[int]] = []
    for groups in views:
        fits = [[stage for stage in stages if _fit(takes, group, stage)] for group in groups]
        for group, own in zip(groups, fits, strict=True):
            if len(own) == 1 and sum(own[0] in other for other in fits) == 1:
                own[0] += group
            else:
                stages.append(list(group))
    stages.sort(key=lambda stage: min((takes[n].taken_s or 0, takes[n].heart_rate_bpm or 0, n) for n in stage))
    numbers = {place: number for number, stage in enumerate(stages) for place in stage}
    return [numbers[place] for place in range(len(takes))]


def _alike(takes: Sequence[Take], view: str) -> list[list[int]]:
    """The places of a view's takes, in groups within which no two differ."""

    def best_known_first(place: int) -> tuple[bool, bool, float]:
        take = takes[place]
        return take.ef_percent is None, take.heart_rate_bpm is None, take.taken_s or 0

    groups: list[list[int]] = []
    for place in sorted((n for n, take in enumerate(takes) if take.view == view), key=best_known_first):
        if fitting := [group for group in groups if _fit(takes, [place], group)]:
            min(fitting, key=lambda group: _gap_s(takes, [place], group)).append(place)
        else:
            groups.append([place])
    return groups


def _fit(takes: Sequence[Take], first: Sequence[int], second: Sequence[int]) -> bool:
    any_differ = any(_differ(takes[one], takes[other]) for one in first for other in second)
    return not any_differ and _gap_s(takes, first, second) <= MOST_GAP_S


def _differ(first: Take, second: Take) -> bool:
    if first.heart_rate_bpm and second.heart_rate_bpm:
        slow, fast = sorted([first.heart_rate_bpm, second.heart_rate_bpm])
        if fast / slow > MOST_RATE_RATIO:
            return True
    if first.ef_percent is None or second.ef_percent is None:
        return False
    return abs(first.ef_percent - second.ef_percent) > MOST_EF_DIFFERENCE


def _gap_s(takes: Sequence[Take], first: Sequence[int], second: Sequence[int]) -> float:
    """The time between the nearest two takes of two groups, or 0 if it is not known."""
    ones, others = ([time for n in group if (time := takes[n].taken_s) is not None] for group in (first, second))
    return min((abs(one - other) for one in ones for other in others), default=0)
