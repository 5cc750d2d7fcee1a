"""One input under changing edits, and with its partner if it is one of a pair."""

from dataclasses import dataclass, replace
from typing import Generic

from mce_monai.clinical.checks import judge
from mce_monai.clinical.edits import NO_EDITS, Edits
from mce_monai.clinical.findings import Findings, Reason, reasons_of
from mce_monai.clinical.function.pairs import measure_biplane, measure_ejection, paired_with
from mce_monai.compiled import without_blas_threads
from mce_monai.pipeline.corrections import Segmentation
from mce_monai.pipeline.outcome import Outcome
from mce_monai.pipeline.reading import Source
from mce_monai.pipeline.stages import Found, Stages

REJECTED = Reason("rejected by its reader", "rejected")


@dataclass(frozen=True)
class Partner:
    """The other of a pair: one heart's other view, or its other volume."""

    name: str
    outcome: Outcome
    is_other_patient: bool = False
    """Whether the two files' headers speak against their being one patient's."""
    is_rejected: bool = False
    """Whether a reader has rejected it, which leaves the pair without measures."""
    holds_measures: bool = False
    """Whether the pair's measures are its own, so that only its rejection concerns this input."""
    is_es: bool = False
    """In 3D, whether it is the ES volume. It is usually the ED one."""


class Analysis(Generic[Found]):
    """Takes one source through the stages. It is read and segmented again only for edits that the model must see."""

    def __init__(self, stages: Stages[Found], source: Source, partner: Partner | None = None) -> None:
        self.stages, self.source, self.partner = stages, source, partner
        self._found: tuple[Edits, Found] | None = None
        self._automatic: Outcome | None = None

    def under(self, edits: Edits = NO_EDITS, segmentation: Segmentation | None = None) -> Outcome:
        """Give the outcome under `edits` and the tracings of a `segmentation`. An edited one has its `automatic`."""
        if not edits.in_words() and segmentation is None:
            outcome = self._outcome(edits, None)
            self._automatic = replace(outcome, scan=None)
            return outcome
        if self._automatic is None:
            self._automatic = replace(self._outcome(NO_EDITS, None), scan=None)
        outcome = self._outcome(edits, segmentation)
        return replace(outcome, automatic=self._automatic) if outcome.edits.in_words() else outcome

    def _outcome(self, edits: Edits, segmentation: Segmentation | None) -> Outcome:
        seen, first = edits.before_inference(), None if self.partner is None else self.partner.outcome
        with without_blas_threads():
            if self._found is None or self._found[0] != seen:
                self._found = None  # frees the clip before it is read again
                self._found = seen, self.stages.segment(self.source, seen, first)
            outcome = self.stages.measure(self._found[1], edits, segmentation)
        if self.partner is None or outcome.status == "failed":
            return outcome
        of_pair = pair_findings(self.partner, outcome.findings, is_3d=outcome.volumes is not None)
        return replace(outcome, findings=judge(outcome.findings + of_pair))


def pair_findings(partner: Partner, own: Findings, *, is_3d: bool) -> Findings:
    """Give what a partner adds to an input's `own` findings: the pair's measures and signs, or its rejection."""
    rejection = reasons_of(partner.name, [REJECTED] if partner.is_rejected else [])
    order = {"partner_is_es": True} if partner.is_es else {}
    if partner.outcome.status == "failed" and not (is_3d or partner.holds_measures):
        return Findings(reasons=[*(rejection or reasons_of(partner.name, partner.outcome.reasons))])
    if partner.holds_measures or partner.outcome.status == "failed":
        return Findings(details=order, reasons=[*rejection])
    other, of_headers = partner.outcome.findings, {"names_several_patients": partner.is_other_patient}
    if partner.is_rejected:
        return Findings({"paired_with": partner.name}, details=order, reasons=[*rejection], signs=of_headers)
    if not is_3d:
        measured = measure_biplane(other, own)
    else:
        measured = measure_ejection(own, other) if partner.is_es else measure_ejection(other, own)
    return measured + paired_with(other, partner.name) + Findings(details=order, signs=of_headers)
