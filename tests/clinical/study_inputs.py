"""Small studies for the checks. Their signs are judged at once, so these findings hold only reasons."""

from functools import cache

import numpy as np
from clinical.check_inputs import a2c, a4c, flash

from mce_monai.app.result import Result
from mce_monai.app.study_rows import UNSTATED
from mce_monai.app.study_stage import Clip, stages_of
from mce_monai.clinical.checks import CHECKS, judge
from mce_monai.clinical.conclusions.merging import merge_views
from mce_monai.clinical.findings import Findings, Reason
from mce_monai.clinical.perfusion.segment_flow import NORMALISATION_ERROR, SHAPE_ERROR, with_interval

APEX = 17
"""The segment that every view shows."""
_CODE_OF_MESSAGE = {check.message: code for code, check in CHECKS.items()}


@cache
def _found_in(view, has_flash):
    found = a2c() if view == "A2C" else a4c()
    return found + judge(flash()) if has_flash else found


def clip(view, *, modality="contrast", has_flash=False, **row):
    """A row of a study, by default a confirmed one of the first patient at rest, with its result."""
    found = _found_in(view, has_flash)
    row = {"view": view, "stage": "rest", "patient": 1, "is_confirmed": True} | row
    result = Result(
        name=f"{view} {row['stage']}",
        status="ok",
        reasons=[],
        notes=[],
        measures=found.measures | {"quality": 0.9, "modality": modality},
        tables=found.tables,
        details=found.details,
        spacing_mm=None,
        frames=None,
        model=None,
        settings={},
    )
    return Clip(row, result)


def visit(*clips):
    stages = stages_of(clips)
    return Findings(reasons=[reason for stage in stages for reason in stage.pair_reasons + stage.findings.reasons])


def pair(is_confirmed=False, **second):
    return visit(clip("A2C", is_confirmed=is_confirmed), clip("A4C", is_confirmed=is_confirmed, **second))


def flashes_in_a4c(count, *, stage=UNSTATED, is_confirmed=False, modality="contrast"):
    row = {"stage": stage, "is_confirmed": is_confirmed}
    return visit(clip("A2C", modality=modality, **row), *[clip("A4C", has_flash=True, **row)] * count)


def flashes_at(*stages):
    return visit(*(clip("A4C", has_flash=True, stage=stage) for stage in stages))


def _apex(view, log_beta=0.0, log_flow=0.0, *, status="ok"):
    """The apex's row in one view. Beside the errors that clips share, each logarithm has one of 0.1."""
    row = {"segment": APEX, "view": view, "status": status}
    row |= with_interval("beta", "_per_s", np.exp(log_beta), np.hypot(0.1, SHAPE_ERROR))
    flow_error = np.linalg.norm([0.1, SHAPE_ERROR, NORMALISATION_ERROR])
    return row | with_interval("relative_flow", "_per_s", np.exp(log_flow), flow_error)


def _merged_apex(rows, at_rest=()):
    """A merged row has its reasons among its flags, without their codes."""
    row = merge_views(rows, at_rest)[APEX - 1]
    texts = row["flags"].split("; ") if row["flags"] else []
    assert row["status"] == ("review" if texts else "ok")
    return Findings(reasons=[Reason(text, _CODE_OF_MESSAGE[text]) for text in texts])


def views_apart(beta_errors=0.0, flow_errors=0.0):
    """Two views whose beta and flow lie so many standard errors of their difference apart."""
    # Blood is measured in each view, so two views do not share that error.
    beta_error, flow_error = np.sqrt(2) * 0.1, np.sqrt(2) * np.hypot(0.1, NORMALISATION_ERROR)
    return _merged_apex([_apex("A2C"), _apex("A4C", beta_errors * beta_error, flow_errors * flow_error)])


def reserves_apart(beta_errors=0.0, flow_errors=0.0):
    """The same for their reserves. Half of the difference arises at each stage, where it is too small to matter."""
    error = np.sqrt(2) * np.linalg.norm([0.1, 0.1, 0.09])  # of two clips, and of placing the probe again
    half = np.array([beta_errors, flow_errors]) * error / 2
    return _merged_apex([_apex("A2C"), _apex("A4C", *half)], [_apex("A2C"), _apex("A4C", *-half)])


def stress_after(status_at_rest):
    return _merged_apex([_apex("A4C")], [_apex("A4C", status=status_at_rest)])
