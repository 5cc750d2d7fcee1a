"""Measures that need two acquisitions of one heart: its A2C and A4C clips, or its ED and ES volumes."""

from mce_monai.clinical.findings import Findings, reasons_of
from mce_monai.clinical.function.biplane import biplane
from mce_monai.clinical.function.ejection import ejection_indices
from mce_monai.clinical.function.intervals import with_intervals


def measure_biplane(first: Findings, second: Findings) -> Findings:
    """Give the biplane measures of an A2C and an A4C clip, in either order, with the signs that they are a pair."""
    findings = biplane(first.details, second.details)
    rates = sorted(rate for view in (first, second) if (rate := view.measures.get("heart_rate_bpm")))
    if len(rates) == 2:
        findings.signs |= {"rate_ratio": rates[1] / rates[0], "slow_bpm": rates[0], "fast_bpm": rates[1]}
    findings.signs |= _signs_as_a2c(first, second)
    return findings


def _signs_as_a2c(first: Findings, second: Findings) -> dict[str, float]:
    """The worst signs of any clip that serves as the A2C. One that was given as an A2C has been judged already."""
    waiting = []
    for own, other in ((first, second), (second, first)):
        waiting.append(own.details.get("signs_as_a2c", {}))
        if other.details.get("detected_view") != "A2C":  # beside a clear A2C, an unsure clip serves as the A4C
            waiting.append(own.details.get("signs_unless_a4c", {}))
    worst_of = {"outflow_evidence": max, "a2c_probability": min}
    return {
        name: worst(values)
        for name, worst in worst_of.items()
        if (values := [signs[name] for signs in waiting if name in signs])
    }


def measure_ejection(ed: Findings, es: Findings) -> Findings:
    """Give EDV, ESV, stroke volume and EF from the findings of an ED and an ES volume; nothing if one has no cavity."""
    if not all("cavity_volume_ml" in findings.measures for findings in (ed, es)):
        return Findings()
    measures = ejection_indices(ed.measures["cavity_volume_ml"], es.measures["cavity_volume_ml"])
    measures = with_intervals(measures, es.details.get("half_widths"))
    return Findings(measures, signs={"ef_percent": measures["ef_percent"]})


def paired_with(first: Findings, name: str) -> Findings:
    """Name the first of a pair in the second one's findings. A doubt about it is a doubt about the pair's measures."""
    return Findings({"paired_with": name}, reasons=[*reasons_of(name, first.reasons)])
