"""Biplane volumes from two clips of one run."""

from pathlib import Path

from mce_monai.clinical.discs import biplane
from mce_monai.clinical.findings import Findings
from mce_monai.handlers.base import Case, CaseWriter


class BiplanePair(CaseWriter):
    """Adds the biplane indices to a case that has a `partner`: an A2C and an A4C clip, in either order."""

    def write(self, case: Case, folder: Path) -> list[Path]:
        if "partner" in case:
            name, (other, own) = case["partner"]["name"], (Findings.merge(c.values()) for c in (case["partner"], case))
            case["biplane"] = biplane(other.details.get("discs"), own.details.get("discs"))
            case["biplane"].measures["paired_with"] = name
            case["biplane"].reasons += [f"{name}: {reason}" for reason in other.reasons]
        return []
