"""An input just on each side of every check's limit, through the code that takes its sign."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pytest
from clinical import study_inputs as study
from clinical.check_inputs import (
    a2c,
    a4c,
    analysed_pair,
    beating,
    beside_ours,
    cavity,
    contours,
    contracted_to,
    cut_cavity,
    ef_of_swing,
    flash,
    in_fan,
    irregular,
    mask_of,
    picture,
    region,
    two_frames,
    volume_pair,
    wall_in_frames,
    with_a4c,
    with_flashes,
)

from mce_monai.clinical.checks import CHECKS, RefusalError, judge, reasons_for
from mce_monai.clinical.edits import Edits
from mce_monai.clinical.findings import Findings, code_of
from mce_monai.clinical.function.pairs import measure_biplane
from mce_monai.clinical.segments import segments_in


class Edge(NamedTuple):
    """Two inputs that differ in one value, of which only the one `beyond` gets the `code`."""

    code: str
    measure: Callable[[Any], Findings]
    inside: Any
    beyond: Any
    limit: float | None = None
    """What the sign of both inputs must be near, if this is the edge of the check's own numeric limit."""
    second_limit: float | None = None
    """The same for its `only_if`."""


class Overlap(NamedTuple):
    """An input that passes the limit of `code`, and gets only the more exact `earlier` one."""

    code: str
    earlier: str
    measure: Callable[[], Findings]


REFUSING = {
    "colour_flow",
    "not_apical",
    "no_ventricle",
    "no_region",
    "stages_find_none",
    "region_absent",
    "region_faint_and_unsure",
}
NEAR = 0.07
"""How far from a limit the signs on its two sides may lie, as a share of it."""
ZOOMED = np.where(np.arange(130) < 100, 1.0, 1.2)
A4C_SEGMENTS = segments_in("A4C")

PICTURE = [
    Edge("colour_flow", lambda has: picture(a4c=1, has_colour_flow=has), False, True),
    Edge("not_apical", lambda p: picture(a4c=p), 0.61, 0.59),
    Edge("not_apical", lambda p: picture(p / 2, p / 2), 0.86, 0.84),
    Edge("not_apical", lambda is_vouched: picture(is_vouched=is_vouched), True, False),
    Edge("display_mirrored", lambda sign: picture(a4c=1, flips=(sign, 1), sides_matter=True), 1, -1),
    Edge("display_mirrored", lambda matter: picture(a4c=1, flips=(-1, 1), sides_matter=matter), False, True),
    Edge("looks_not_apical", lambda p: picture(a4c=p, view="A4C", is_vouched=True), 0.61, 0.59),
    Edge("view_contradicted", lambda p: picture(a2c=p, view="A4C"), 0.84, 0.86, 0.85),
    Edge("view_contradicted", lambda view: picture(a2c=1, view=view), "A3C", "A4C"),
    Edge("may_be_mirrored", lambda p: picture(a4c=1, mirrored=p), 0.64, 0.66, 0.65),
    Edge("outflow_tract", lambda outflow: picture(a2c=1, view="A2C", outflow=outflow), 0.195, 0.205, 0.2),
    Edge("outflow_tract", lambda view: picture(a2c=1, view=view, outflow=0.5), None, "A2C"),
]
CONTOURS = [
    Edge("no_ventricle", contours, 0.51, 0.49, 0.5),
    Edge("no_ventricle", lambda is_traced: contours(0.3, is_traced=is_traced), True, False),
    Edge("doubtful_contour", lambda count: contours(poor_frames=count), 19, 20, 0.1),
    Edge("doubtful_contour", lambda quality: contours(poor_frames=50, poor_quality=quality), 0.71, 0.69),
    Edge("doubtful_contour", lambda share: contours(thinnest=share), 0.32, 0.28),
    Edge("too_short", lambda mm: contours(length_mm=mm), 20.5, 19.5, 20),
    Edge("too_long", lambda mm: contours(length_mm=mm), 139, 141, 140),
    Edge("second_opinion_differs", beside_ours, 0.86, 0.84, 0.85),
    Edge("second_opinion_out_of_step", lambda r: beside_ours(correlation=r), 0.91, 0.89, 0.9),
    Edge("base_outside", lambda x: in_fan(notch_from=x), 5.5, 4.5, 0.4),
    Edge("border_outside", lambda y: in_fan(top=y), -64, -62, 0.22),
    Edge("side_wall_cut", lambda x: in_fan(left=x), -32.2, -32, 0.35),
    Edge("side_wall_cut", lambda x: in_fan(right=x), 32.2, 32, 0.35),
    Edge("wall_white", lambda count: wall_in_frames(white_frames=count), 40, 41, 0.2),
    Edge("wall_white", lambda level: wall_in_frames(white_frames=45, white=level), 249, 250),
    Edge("too_dark", lambda level: wall_in_frames(usual=level), 20, 19, 20),
    Edge("wall_goes_dark", lambda count: wall_in_frames(dark_frames=count), 19, 20, 0.1),
    Edge("wall_goes_dark", lambda share: wall_in_frames(dark_frames=40, dark=share), 0.41, 0.39),
    Edge("wall_goes_dark", lambda level: wall_in_frames(dark_frames=40, usual=level), 20, 21),
    Edge("wall_goes_dark", lambda has_flash: wall_in_frames(dark_frames=40, has_flash=has_flash), True, False),
]
BEATS = [
    Edge("scale_changes", lambda zoom: beating(magnification=zoom), np.ones(130), ZOOMED),
    Edge("cavity_still", lambda swing: beating([ef_of_swing(swing)] * 3), 0.031, 0.029),
    # A clip that has beats has no such sign, so only one whose beats are all lost shows it on the near side.
    Edge("cavity_still", lambda swing: with_flashes(20, 60, 100, area_swing=swing), 0.031, 0.029, 0.03),
    Edge("cavity_still", lambda marks: beating([2] * 3, edits=marks), {"ed_marks": [10], "es_marks": [26]}, {}),
    Edge("no_whole_beat", lambda stop: beating(frames=slice(stop)), 40, 24),
    Edge("no_whole_beat", lambda ed: beating(frames=slice(24), edits={"ed_marks": ed, "es_marks": [23]}), [10], []),
    Edge("no_usable_beat", lambda frames: with_flashes(*frames), [20, 60], [20, 60, 100]),
    Edge("every_beat_dropped", lambda frames: beating(edits={"dropped_beats": frames}), [26, 66], [26, 66, 106]),
    Edge("few_irregular_beats", irregular, 5, 4, 5),
    # The spread of two beats is four fifths of their difference.
    Edge("ef_spread", lambda points: beating([45, 45 + points / 0.8]), 14.7, 15.3, 15),
    Edge("low_ef_spread", lambda points: beating([25 - points / 1.6, 25 + points / 1.6]), 9.8, 10.2, 0.4),
    Edge("low_ef_spread", lambda points: beating([17 - points / 1.6, 17 + points / 1.6]), 7.8, 8.2, second_limit=8),
    Edge("partial_beat", contracted_to, 0.51, 0.49, 0.5),
    Edge("ed_after_es", lambda frame: beating([50], edits={"ed_marks": [frame]}), 11, 49),
    Edge("es_not_smaller", two_frames, 0.1, 0),
    Edge("es_not_smaller", volume_pair, 99, 100),
]
PERFUSION = [
    Edge("bolus", flash, 0.063, 0.067, 0.065),
    Edge("bolus", flash, -0.063, -0.067, 0.065),
    Edge("grey_levels_estimated", lambda doubt: flash(curve_doubt=doubt), None, "the tint is not a known map"),
    Edge("no_perfusion", lambda kept: flash(edits=Edits(dropped_segments=A4C_SEGMENTS[kept:])), 1, 0, 1),
    Edge("no_perfusion", lambda beats: flash(beats=beats), 6, 5),
]
VOLUMES = [
    Edge("voxel_size_unknown", lambda is_in_mm: mask_of(is_in_mm=is_in_mm), True, False),
    Edge("no_region", lambda last: region(confidence=[0.99, 0.99, last]), 0.51, 0.49),
    Edge("stages_find_none", lambda dice: region(1, 0.7, [0.5, dice, 1]), 0.91, 0.89, 0.9),
    Edge("stages_find_none", lambda p: region(1, [0.6, p, 1], 0.7), 0.81, 0.79, second_limit=0.8),
    Edge("stages_find_none", lambda is_expected: region(1, 0.7, 0.7, is_expected=is_expected), True, False),
    Edge("region_absent", region, 0.42, 0.38, 0.4),
    Edge("region_absent", lambda is_expected: region(0.2, is_expected=is_expected), True, False),
    Edge("region_faint_and_unsure", lambda contrast: region(contrast, 0.7), 0.82, 0.78, 0.8),
    Edge("region_faint_and_unsure", lambda p: region(0.6, [0.6, p, 1]), 0.81, 0.79, second_limit=0.8),
    Edge("region_faint", lambda contrast: region([0.5, contrast, 1], is_expected=True), 0.82, 0.78, 0.8),
    Edge("forests_unsure", lambda p: region(1, [1, 1, p]), 0.86, 0.84, 0.85),
    Edge("unsure_after_planes", lambda p: region(1, [1, 1, p], 1), 0.88, 0.86, 0.87),
    Edge("stages_disagree", lambda dice: region(agreement=[1, 1, dice]), 0.91, 0.89, 0.9),
    Edge("base_outside_volume", lambda mm: cut_cavity(base_from_mm=mm), -3.3, -4.3, 0.4),
    Edge("surface_outside", lambda mm: cut_cavity(apex_to_mm=mm), -14.7, -13, 0.3),
    Edge("volume_too_short", cavity, 47, 44, 45),
    Edge("volume_too_long", cavity, 134, 138, 135),
    Edge("volume_too_shallow", lambda mm: cavity(voxel_mm=1, depth_mm=mm), 130, 129, 130),
    Edge("volume_too_shallow", lambda mm: cavity(voxel_mm=mm, depth_mm=120), 1.01, 1),
]
PAIRS = [
    Edge("pair_lacks_beat", lambda ef: with_a4c(efs=[ef] * 3), 5, 4),
    Edge("same_clip", lambda radius: with_a4c(radius=radius), 24.99, 25),
    Edge("same_view", lambda first: measure_biplane(first(radius=23), a4c()), a2c, a4c),
    Edge("same_view", lambda second: measure_biplane(a2c(), second(radius=25)), a4c, a2c),
    Edge("foreshortened", lambda ratio: with_a4c(length=80 * ratio), 0.91, 0.89, 0.9),
    Edge("foreshortened", lambda ratio: with_a4c(length=80 / ratio), 0.91, 0.89, 0.9),
    Edge("heart_rates_differ", lambda ratio: with_a4c(beats_s=0.8 * ratio), 1.275, 1.325, 1.3),
    Edge("heart_rates_differ", lambda ratio: with_a4c(beats_s=0.8 / ratio), 1.275, 1.325, 1.3),
    Edge("outflow_tract", lambda outflow: with_a4c(outflow=outflow), 0.195, 0.205, 0.2),
    Edge("unclear_a2c", lambda p: with_a4c(probability=p), 0.86, 0.84, 0.85),
    Edge("different_patients", analysed_pair, False, True),
]
STUDIES = [
    Edge("different_patients", lambda patient: study.pair(is_confirmed=True, patient=patient), 0, 2),
    Edge("one_file_unnamed", lambda patient: study.pair(patient=patient), 1, 0),
    Edge("one_file_unnamed", lambda is_confirmed: study.pair(is_confirmed, patient=0), True, False),
    Edge("modalities_differ", lambda modality: study.pair(modality=modality), "contrast", "bmode"),
    Edge("modalities_differ", lambda is_confirmed: study.pair(is_confirmed, modality="bmode"), True, False),
    Edge("flash_stages_unknown", study.flashes_in_a4c, 1, 2),
    Edge("flash_stages_unknown", lambda stage: study.flashes_in_a4c(2, **stage), {"stage": "rest"}, {}),
    Edge("flash_stages_unknown", lambda is_confirmed: study.flashes_in_a4c(2, is_confirmed=is_confirmed), True, False),
    Edge("different_days", lambda day: study.visit(study.clip("A2C", day=1), study.clip("A4C", day=day)), 1, 2, 1),
    Edge("no_rest_stage", lambda first: study.flashes_at(first, "peak"), "baseline", "low dose"),
    Edge("no_rest_stage", lambda stages: study.flashes_at(*stages), ["peak"], ["low dose", "peak"]),
    Edge("views_disagree", lambda errors: study.views_apart(beta_errors=errors), 2.45, 2.55, 2.5),
    Edge("views_disagree", lambda errors: study.views_apart(flow_errors=errors), 2.45, 2.55, 2.5),
    Edge("reserves_disagree", lambda errors: study.reserves_apart(beta_errors=errors), 2.45, 2.55, 2.5),
    Edge("reserves_disagree", lambda errors: study.reserves_apart(flow_errors=errors), 2.45, 2.55, 2.5),
    Edge("no_refill_at_rest", study.stress_after, "shadowed", "no_refill"),
]
EDGES = [*PICTURE, *CONTOURS, *BEATS, *PERFUSION, *VOLUMES, *PAIRS, *STUDIES]

AS_A2C = {"view": "A2C", "is_vouched": True}
OVERLAPS = [
    Overlap("may_be_mirrored", "looks_not_apical", lambda: picture(0.4, 0.4, mirrored=0.7, **AS_A2C)),
    Overlap("may_be_mirrored", "view_contradicted", lambda: picture(a4c=1, mirrored=0.7, **AS_A2C)),
    Overlap("outflow_tract", "looks_not_apical", lambda: picture(outflow=0.5, **AS_A2C)),
    Overlap("outflow_tract", "view_contradicted", lambda: picture(a4c=1, outflow=0.5, **AS_A2C)),
    Overlap("unclear_a2c", "outflow_tract", lambda: with_a4c(probability=0.7, outflow=0.5)),
    Overlap("border_outside", "base_outside", lambda: in_fan(top=-60, notch_from=0)),
    Overlap("side_wall_cut", "base_outside", lambda: in_fan(left=-30, notch_from=0)),
    Overlap("side_wall_cut", "border_outside", lambda: in_fan(left=-20)),
    Overlap("low_ef_spread", "ef_spread", lambda: beating([30, 55])),
    Overlap("region_faint_and_unsure", "region_absent", lambda: region(0.2, 0.7)),
    Overlap("surface_outside", "base_outside_volume", lambda: cut_cavity(base_from_mm=-20, apex_to_mm=0)),
    Overlap("volume_too_shallow", "volume_too_short", lambda: cavity(40, voxel_mm=1, depth_mm=100)),
    Overlap("volume_too_shallow", "volume_too_long", lambda: cavity(140, voxel_mm=1, depth_mm=128)),
    Overlap("same_view", "same_clip", lambda: measure_biplane(a4c(), a4c())),
    Overlap("flash_stages_unknown", "modalities_differ", lambda: study.flashes_in_a4c(2, modality="bmode")),
]


def codes_of(findings):
    """All codes, where `judge` would stop at the first that refuses."""
    return {code_of(reason) for reason in [*findings.reasons, *reasons_for(findings.signs)]}


def judged_codes(findings):
    """The codes that `judge` gives, and whether it has refused the input."""
    try:
        return [code_of(reason) for reason in judge(findings).reasons], False
    except RefusalError as refusal:
        return [refusal.reason.code], True


@pytest.mark.parametrize("edge", EDGES, ids=lambda edge: edge.code)
def test_only_the_input_beyond_a_limit_gets_its_code(edge):
    inside, beyond = edge.measure(edge.inside), edge.measure(edge.beyond)
    assert edge.code not in codes_of(inside)
    assert not judged_codes(inside)[1]
    codes, is_refused = judged_codes(beyond)
    assert edge.code in codes
    assert is_refused == (edge.code in REFUSING)
    check = CHECKS[edge.code]
    for value, limit in ((edge.limit, check.limit), (edge.second_limit, check.only_if)):
        if value is not None and beyond.signs:  # a study does not keep its signs
            signs = [findings.signs[limit.sign] for findings in (inside, beyond)]
            is_count = isinstance(signs[0], int)
            assert signs == pytest.approx([value, value], abs=1 if is_count else NEAR * value)


@pytest.mark.parametrize("overlap", OVERLAPS, ids=lambda overlap: f"{overlap.code}-{overlap.earlier}")
def test_a_more_exact_reason_stands_alone(overlap, monkeypatch):
    assert codes_of(overlap.measure()) & {overlap.code, overlap.earlier} == {overlap.earlier}
    check = CHECKS[overlap.code]
    monkeypatch.setitem(CHECKS, check.code, replace(check, unless=tuple(set(check.unless) - {overlap.earlier})))
    assert overlap.code in codes_of(overlap.measure())


def test_every_check_and_each_of_its_conditions_has_its_inputs():
    def codes_with(field):
        return {edge.code for edge in EDGES if getattr(edge, field) is not None}

    assert codes_with("code") == set(CHECKS)
    assert codes_with("limit") == {code for code, check in CHECKS.items() if check.limit.value}
    assert codes_with("second_limit") == {code for code, check in CHECKS.items() if check.only_if}
    assert {own[:2] for own in OVERLAPS} == {(code, other) for code, check in CHECKS.items() for other in check.unless}


def test_usual_inputs_pass_every_check():
    usual = [picture(a4c=1), contours(), in_fan(), wall_in_frames(), beating(), flash(), region(), cavity(), with_a4c()]
    assert [codes_of(findings) for findings in [*usual, study.pair()]] == [set()] * 10


@pytest.mark.parametrize(
    ("doubt", "code"), [({"outflow": 0.5}, "outflow_tract"), ({"probability": 0.7}, "unclear_a2c")]
)
@pytest.mark.parametrize("step", [1, -1], ids=["first", "second"])
def test_a_possible_a3c_is_not_hidden_by_the_a2c_that_it_is_paired_with(doubt, code, step):
    pair = [a2c(**doubt), a2c(radius=25)][::step]
    assert codes_of(measure_biplane(*pair)) == {code}
