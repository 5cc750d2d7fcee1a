"""What a picture shows, from a network's probabilities, and what follows from that for its result."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mce_monai.clinical.checks import reasons_for
from mce_monai.clinical.findings import Findings
from mce_monai.clinical.views import PICTURE_KINDS, mirror_of, standard_view

_STRONG = 0.85
_NAMED = 0.6
_LIKELY = 0.5
_IN_WORDS = {"other": "no apical view", "upside down": "an apical view upside down"}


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
    found: Recognition,
    view: str | None = None,
    *,
    is_vouched: bool = False,
    sides_matter: bool = False,
    outflow: float | None = None,
) -> Findings:
    """Say what was recognised and righted, and take the signs of whether that contradicts what a person gave.

    Args:
        found: what the picture shows.
        view: the view that a person gave. An A3C is never contradicted, since the network has seen no real one.
        is_vouched: a person has marked the ventricle, or given the view. A picture that looks like no apical view then
            only asks for review.
        sides_matter: the result names the walls, so a display that was mirrored unasked asks for review.
        outflow: the evidence of an outflow tract, in a clip that may be or is given as an A2C. An A3C may pass for
            one, and its detected view is then `unsure`.
    """
    findings = Findings(details={"detected_view": found.view}, signs={"has_colour_flow": found.has_colour_flow})
    if found.flips[1] < 0:
        findings.notes.append("the display has the apex down, and was righted")
    if found.flips[0] < 0 and sides_matter:
        findings.signs["sides_were_swapped"] = True
    elif found.flips[0] < 0:
        findings.notes.append("the display is mirrored, and was righted")
    given = None if view is None else standard_view(view)
    if given == "A3C":
        findings.details["signs_as_a2c"] = {"a2c_probability": 0.0}  # no biplane pair may use it
        return findings
    findings.signs["mirror_probability"] = found.mirrored
    if found.view == "other":
        kind = max(PICTURE_KINDS[4:], key=lambda kind: found.probabilities[kind])
        findings.signs["looks_like"] = _IN_WORDS.get(kind, kind)
        findings.signs["is_other_view_but_vouched" if is_vouched else "is_other_view"] = True
    elif given is not None and found.view not in (given, "unsure"):
        findings.signs |= {"contradiction": found.of_view(found.view), "given_view": given, "detected_view": found.view}
    if outflow is not None:
        as_a2c = {"outflow_evidence": outflow, "a2c_probability": found.of_view("A2C")}
        if found.view == "A2C" and reasons_for(as_a2c):
            findings.details["detected_view"] = "unsure"
        if given == "A2C":
            # The network is as unsure of many a true A2C as of an A3C, so that does not count against a given view.
            findings.signs["outflow_evidence"] = outflow
        elif found.view == "unsure":
            findings.details["signs_unless_a4c"] = as_a2c
        else:  # one plane's volumes hold in either view, so these wait until the clip joins a pair
            findings.details["signs_as_a2c"] = as_a2c
    return findings
