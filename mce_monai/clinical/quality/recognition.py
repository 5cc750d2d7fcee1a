"""What a picture shows, from a network's probabilities, and what follows from that for its result."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mce_monai.clinical.findings import Findings
from mce_monai.clinical.views import PICTURE_KINDS, mirror_of, standard_view
from mce_monai.errors import InputError

_STRONG = 0.85
_NAMED = 0.6
_LIKELY = 0.5
_SUSPECTED = 0.65


@dataclass(frozen=True)
class Recognition:
    """What a picture or clip shows."""

    probabilities: dict[str, float]
    """Of each of `PICTURE_KINDS`, once the display has been righted."""
    flips: tuple[float, float] = (1.0, 1.0)
    """By which signs of x and y the display was righted."""
    has_colour_flow: bool = False
    """Whether it has colours that belong to no grey map."""

    def of_view(self, view: str) -> float:
        """Give the probability of `A2C` or `A4C`, mirrored or not."""
        return self.probabilities[view] + self.probabilities[mirror_of(view)]

    @property
    def apical(self) -> float:
        """The probability of any upright apical view."""
        return self.of_view("A2C") + self.of_view("A4C")

    @property
    def mirrored(self) -> float:
        """The probability that left and right are swapped."""
        return self.probabilities["mirrored A2C"] + self.probabilities["mirrored A4C"]

    @property
    def view(self) -> str:
        """`A2C` or `A4C`; `unsure` for a view that is clearly apical, but not clearly one of them; else `other`."""
        unnamed = "unsure" if self.apical > _STRONG else "other"
        return next((view for view in ("A2C", "A4C") if self.of_view(view) >= _NAMED), unnamed)


def recognize(
    classify: Callable[[tuple[float, float]], np.ndarray], *, may_mirror: bool = True, may_invert: bool = True
) -> Recognition:
    """Recognise a clip, and right its display where the evidence is strong.

    Args:
        classify: gives the (T, kinds) probabilities of some of its frames, flipped by the given signs of x and y.
        may_mirror, may_invert: whether left and right, and whether top and bottom, may be swapped.
    """

    def seen(flips: tuple[float, float]) -> Recognition:
        return Recognition(dict(zip(PICTURE_KINDS, classify(flips).mean(axis=0).tolist(), strict=True)), flips)

    found = seen((1.0, 1.0))
    if may_invert and found.probabilities["upside down"] > _LIKELY and (turned := seen((1.0, -1.0))).apical > _STRONG:
        found = turned
    if may_mirror and found.mirrored > _STRONG:
        return Recognition(
            {kind: found.probabilities[mirror_of(kind)] for kind in PICTURE_KINDS}, (-1.0, found.flips[1])
        )
    return found


def assess_view(
    found: Recognition, view: str | None = None, *, is_vouched: bool = False, sides_matter: bool = False
) -> Findings:
    """Say what was recognised and righted, and where that contradicts what a person gave.

    Args:
        found: what the picture shows.
        view: the view that a person gave. An A3C is never contradicted, since the network has seen no real one.
        is_vouched: a person has marked the ventricle, or given the view. A picture that looks like no apical view then
            only asks for review.
        sides_matter: the result names the walls, so a display that was mirrored unasked asks for review.

    Raises:
        InputError: if the picture has colour Doppler, or shows no apical view and nobody has said otherwise.
    """
    if found.has_colour_flow:
        raise InputError("the picture has colours that belong to no grey map, as colour or power Doppler has")
    given, findings = None if view is None else standard_view(view), Findings(details={"detected_view": found.view})
    if found.flips[1] < 0:
        findings.notes.append("the display has the apex down, and was righted")
    if found.flips[0] < 0:
        (findings.reasons if sides_matter else findings.notes).append("the display is mirrored, and was righted")
    if given == "A3C":
        return findings
    if found.view == "other":
        kind = max(PICTURE_KINDS[4:], key=lambda kind: found.probabilities[kind])
        looks = "no apical view" if kind == "other" else "an apical view upside down" if kind == "upside down" else kind
        if not is_vouched:
            raise InputError(
                f"the picture looks like {looks}; if it is an upright A2C, A3C or A4C, give that as its view"
            )
        findings.reasons.append(f"the picture looks like {looks}")
    elif given is not None and found.view not in (given, "unsure") and found.of_view(found.view) > _STRONG:
        findings.reasons.append(f"the view was given as {given}, but the picture looks like an {found.view}")
    elif found.mirrored > _SUSPECTED:
        findings.reasons.append("left and right may be swapped on the display")
    return findings
