"""Biplane volumes from two clips of one run."""

from pathlib import Path

from mce_monai.clinical.discs import biplane
from mce_monai.clinical.findings import Findings
from mce_monai.errors import InputError
from mce_monai.handlers.base import Case, CaseWriter


class BiplanePair(CaseWriter):
    """Adds the biplane indices to the second of two cases, an A2C and an A4C clip in either order."""

    def __init__(self, case_count: int = 2) -> None:
        if case_count != 2:
            raise InputError(f"biplane takes two clips, A2C and A4C, not {case_count}")
        self.first: tuple[str, Findings] | None = None

    def write(self, case: Case, folder: Path) -> list[Path]:
        findings = Findings.merge(case.values())
        if self.first is None:
            self.first = case["name"], findings
            return []
        name, other = self.first
        case["biplane"] = biplane(other.details.get("discs"), findings.details.get("discs"))
        case["biplane"].measures["paired_with"] = name
        case["biplane"].reasons += [f"{name}: {reason}" for reason in other.reasons]
        return []
