"""Measures that need two acquisitions of one heart: its A2C and A4C clips, or its ED and ES volumes."""

from mce_monai.clinical.findings import Findings
from mce_monai.clinical.function.biplane import biplane
from mce_monai.clinical.function.ejection import ejection_indices


def measure_biplane(first: Findings, second: Findings, first_name: str) -> Findings:
    """Give the biplane volumes and EF of an A2C and an A4C clip, in either order, from each one's function findings."""
    return biplane(first.details, second.details) + _paired_with(first, first_name)


def measure_ejection(ed: Findings, es: Findings, ed_name: str) -> Findings:
    """Give EDV, ESV, stroke volume and EF from the findings of an ED and an ES volume; nothing if one has no cavity."""
    if not all("cavity_volume_ml" in findings.measures for findings in (ed, es)):
        return Findings()
    findings = Findings(ejection_indices(ed.measures["cavity_volume_ml"], es.measures["cavity_volume_ml"]))
    findings += _paired_with(ed, ed_name)
    if findings.measures["stroke_volume_ml"] <= 0:
        findings.reasons.append("the ES volume is not smaller than the ED volume")
    return findings


def _paired_with(partner: Findings, name: str) -> Findings:
    """A doubt about one of a pair is a doubt about the pair's measures."""
    return Findings({"paired_with": name}, reasons=[f"{name}: {reason}" for reason in partner.reasons])
