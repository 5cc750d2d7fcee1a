"""One input under changing edits, and with its partner if it is the second of a pair."""

from dataclasses import dataclass, replace
from typing import Generic

from mce_monai.clinical.checks import judge
from mce_monai.clinical.edits import NO_EDITS, Edits
from mce_monai.clinical.findings import Findings
from mce_monai.clinical.function.pairs import measure_biplane, measure_ejection, paired_with
from mce_monai.compiled import without_blas_threads
from mce_monai.pipeline.corrections import Segmentation
from mce_monai.pipeline.outcome import Outcome
from mce_monai.pipeline.reading import Source
from mce_monai.pipeline.stages import Found, Stages


@dataclass(frozen=True)
class Partner:
    """The first of a pair: one heart's other view, or its ED volume."""

    name: str
    outcome: Outcome
    is_other_patient: bool = False
    """Whether the two files' headers speak against their being one patient's."""


class Analysis(Generic[Found]):
    """Takes one source through the stages. It is read and segmented again only for edits that the model must see."""

    def __init__(self, stages: Stages[Found], source: Source, partner: Partner | None = None) -> None:
        self.stages, self.source = stages, source
        self.partner = None if partner is None or partner.outcome.status == "failed" else partner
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
        return replace(outcome, findings=judge(outcome.findings + _pair_findings(self.partner, outcome)))


def _pair_findings(partner: Partner, second: Outcome) -> Findings:
    first, measure = partner.outcome.findings, measure_biplane if second.volumes is None else measure_ejection
    findings = measure(first, second.findings) + paired_with(first, partner.name)
    return findings + Findings(signs={"names_several_patients": partner.is_other_patient})
