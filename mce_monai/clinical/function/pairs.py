"""Measures that need two acquisitions of one heart: its A2C and A4C clips, or its ED and ES volumes."""

from mce_monai.clinical.findings import Findings, reasons_of
from mce_monai.clinical.function.biplane import biplane
from mce_monai.clinical.function.ejection import ejection_indices


def measure_biplane(first: Findings, second: Findings) -> Findings:
    """Give the biplane measures of an A2C and an A4C clip, in either order, with the signs that they are a pair."""
    findings = biplane(first.details, second.details)
    rates = sorted(rate for view in (first, second) if (rate := view.measures.get("heart_rate_bpm")))
    if len(rates) == 2:
        findings.signs |= {"rate_ratio": rates[1] / rates[0], "slow_bpm": rates[0], "fast_bpm": rates[1]}
    for view in (first, second):  # a clip that was given as an A2C has been judged as one already
        findings.signs |= view.details.get("signs_as_a2c", {})
    return findings


def measure_ejection(ed: Findings, es: Findings) -> Findings:
    """Give EDV, ESV, stroke volume and EF from the findings of an ED and an ES volume; nothing if one has no cavity."""
    if not all("cavity_volume_ml" in findings.measures for findings in (ed, es)):
        return Findings()
    measures = ejection_indices(ed.measures["cavity_volume_ml"], es.measures["cavity_volume_ml"])
    return Findings(measures, signs={"ef_percent": measures["ef_percent"]})


def paired_with(first: Findings, name: str) -> Findings:
    """Name the first of a pair in the second one's findings. A doubt about it is a doubt about the pair's measures."""
    return Findings({"paired_with": name}, reasons=[*reasons_of(name, first.reasons)])
