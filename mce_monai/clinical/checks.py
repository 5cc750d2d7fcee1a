"""Every check that decides a status, in one table, and the function that applies it.

Measuring only records signs, such as the share of a border that lies outside the picture. `judge` compares them with
the limits here, once a person's edits have been applied. To add a check, record its sign and add a row.
"""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from mce_monai.clinical.findings import UNCODED, Findings, Reason
from mce_monai.errors import InputError
from mce_monai.shape.cycle import LEAST_SWING

_COMPARISONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}


class Limit(NamedTuple):
    """When a sign counts against a result. A sign that is true or false is compared with 0."""

    sign: str
    comparison: Literal[">", ">=", "<", "<="] = ">"
    value: float = 0

    def is_passed(self, signs: Mapping[str, Any]) -> bool:
        """Say whether `signs` hold this one, and it lies beyond the limit."""
        return self.sign in signs and bool(_COMPARISONS[self.comparison](signs[self.sign], self.value))


@dataclass(frozen=True)
class Check:
    """One reason to doubt a result."""

    code: str
    """What programs know it by, in `reason_codes`."""
    quantity: str
    """What its sign measures, in words."""
    limit: Limit
    source: str
    """Where that limit came from."""
    message: str
    """What a person reads. Names in braces are filled in from the signs."""
    status: Literal["review", "failed"] = "review"
    only_if: Limit | None = None
    """A second limit that must be passed too."""
    unless: tuple[str, ...] = ()
    """The codes of earlier checks that say the same more exactly."""


class RefusalError(InputError):
    """A check has found that an input cannot be measured at all."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(reason)
        self.reason = reason


_FACT = "a fact, with no limit to choose"
_JUDGED = "our judgement; it was not calibrated"
_OTHER_PATIENTS = "chosen on other CAMUS patients than those whose clips it is tested on"
_UNSURE_REGION = Limit("median_confidence", "<", 0.8)
_NO_STRUCTURE = "nothing like the trained structure was found"
_TOO_FAINT = f"{_NO_STRUCTURE}: the best region does not stand out from its surroundings"
_LENGTH = "the ventricle would be {length_mm:.0f} mm long; check the calibration"
_LENGTH_3D = "the ventricle would be {length_3d_mm:.0f} mm long; check the voxel size"

_PICTURE = (
    Check(
        "colour_flow",
        "the picture has colours outside any grey map",
        Limit("has_colour_flow"),
        _FACT,
        "the picture has colours that belong to no grey map, as colour or power Doppler has",
        "failed",
    ),
    Check(
        "not_apical",
        "the detected view is `other`, and nobody has given a view or marked the ventricle",
        Limit("is_other_view"),
        _FACT,
        "the picture looks like {looks_like}; if it is an upright A2C, A3C or A4C, give that as its view",
        "failed",
    ),
    Check(
        "display_mirrored",
        "a mirrored display was righted unasked, in a result whose segments depend on the sides",
        Limit("sides_were_swapped"),
        _FACT,
        "the display is mirrored, and was righted",
    ),
    Check(
        "looks_not_apical",
        "the detected view is `other`, although a person has given a view or marked the ventricle",
        Limit("is_other_view_but_vouched"),
        _FACT,
        "the picture looks like {looks_like}",
    ),
    Check(
        "view_contradicted",
        "the probability of the apical view that was not the given one",
        Limit("contradiction", ">", 0.85),
        _JUDGED,
        "the view was given as {given_view}, but the picture looks like an {detected_view}",
    ),
    Check(
        "may_be_mirrored",
        "the probability that left and right are swapped",
        Limit("mirror_probability", ">", 0.65),
        _JUDGED,
        "left and right may be swapped on the display",
        unless=("looks_not_apical", "view_contradicted"),
    ),
    Check(
        "outflow_tract",
        "in a clip that is used as an A2C, the evidence of an outflow tract",
        Limit("outflow_evidence", ">", 0.2),
        "about one in fifty of the A2C frames of CAMUS's training patients shows more",
        "it may be an A3C, since an outflow tract seems to lie beside the atrium",
        unless=("looks_not_apical", "view_contradicted"),
    ),
    Check(
        "unclear_a2c",
        "in such a clip whose view nobody has given, the probability of an A2C",
        Limit("a2c_probability", "<", 0.85),
        _JUDGED,
        "it is not clearly an A2C, and may be an A3C",
        unless=("outflow_tract",),
    ),
)

_CONTOURS = (
    Check(
        "no_ventricle",
        "the median soft Dice of the contours and their probability maps, if no frame was traced",
        Limit("fit_agreement", "<", 0.5),
        _JUDGED,
        "no left ventricle was found; is it an apical view, and is the apex up?",
        "failed",
    ),
    Check(
        "doubtful_contour",
        "the share of frames with a quality under 0.7, or with a stretch of wall under 0.3 of its usual thickness",
        Limit("doubtful_share", ">=", 0.1),
        _JUDGED,
        "the contour is doubtful in {doubtful_frames} of {frames} frames",
    ),
    Check("too_short", "the cavity's median length in mm", Limit("length_mm", "<", 20), "a newborn's heart", _LENGTH),
    Check("too_long", "the same length", Limit("length_mm", ">", 140), "a grossly dilated heart", _LENGTH),
    Check(
        "second_opinion_differs",
        "the Dice of another model's cavity and our network's, in the worst tenth of the untraced frames",
        Limit("second_opinion_dice", "<", 0.85),
        "just under the lowest of the tracings and of a U-Net in 8 CAMUS clips (0.88); scored on 6 of other patients",
        "the other model's cavity does not fit the picture as our network sees it (Dice {second_opinion_dice:.2f})",
    ),
    Check(
        "second_opinion_out_of_step",
        "Lin's concordance correlation of the two cavities' areas, each over its mean, in a beating clip",
        Limit("second_opinion_correlation", "<", 0.9),
        "just under the lowest in the same 8 clips (0.92), and scored on the same 6",
        "the other model's cavity does not beat as the picture does (r = {second_opinion_correlation:.2f})",
    ),
    Check(
        "base_outside",
        "the share of the mitral plane that lies outside the fan or at its edge",
        Limit("base_unseen", ">", 0.4),
        _JUDGED,
        "{border_unseen:.0%} of the cavity's border is outside the picture or at its edge, with its base",
    ),
    Check(
        "border_outside",
        "the same share of the cavity's whole border",
        Limit("border_unseen", ">", 0.22),
        _JUDGED,
        "{border_unseen:.0%} of the cavity's border is outside the picture or at its edge",
        unless=("base_outside",),
    ),
    Check(
        "side_wall_cut",
        "the share of one wall's lower two thirds that has no room for a whole wall in the fan",
        Limit("side_wall_cut", ">", 0.35),
        _OTHER_PATIENTS,
        "a side wall is cut off, so {border_cut:.0%} of the cavity's border is a guess",
        unless=("base_outside", "border_outside"),
    ),
    Check(
        "wall_white",
        "the share of the wall that is white",
        Limit("white_share", ">", 0.2),
        _OTHER_PATIENTS,
        "{white_share:.0%} of the wall is white; the gain is too high to see its border",
    ),
    Check(
        "too_dark",
        "the median grey level of the wall or of the blood beside it, whichever is brighter",
        Limit("border_level", "<", 20),
        "a reader can hardly see such a border; the darkest of 40 real clips from other scanners has 34",
        "the picture is too dark to check its border (grey level {border_level:.0f} of 255)",
    ),
    Check(
        "wall_goes_dark",
        "in a clip without a flash, the share of frames in which a stretch of wall has under 0.4 of its usual "
        "brightness at that phase of the beat",
        Limit("dark_share", ">=", 0.1),
        _OTHER_PATIENTS,
        "a stretch of the wall goes dark in {dark_frames} of {frames} frames",
    ),
)

_BEATS = (
    Check(
        "scale_changes",
        "how often the depth or the zoom changes",
        Limit("scale_changes"),
        _FACT,
        "the depth or zoom changes at frame {first_scale_change}; only beats at one scale count",
    ),
    Check(
        "cavity_still",
        "the swing of the cavity's area, as a share of its largest, if nobody has marked a beat",
        Limit("area_swing", "<=", LEAST_SWING),
        "a contour's own noise",
        "no EF: the cavity hardly changes",
    ),
    Check(
        "no_whole_beat",
        "no beat shows both of its ends, and nobody has marked both",
        Limit("lacks_whole_beat"),
        _FACT,
        "no whole beat was seen, so ED and ES are the clip's largest and smallest frames",
    ),
    Check(
        "no_usable_beat",
        "beats were found, but none counts",
        Limit("lacks_usable_beat"),
        _FACT,
        "no EF: every beat is ectopic or holds a flash; give the ED and ES frames",
    ),
    Check(
        "every_beat_dropped",
        "a reader has dropped all beats that counted",
        Limit("is_every_beat_dropped"),
        _FACT,
        "no EF: every beat was dropped",
    ),
    Check(
        "few_irregular_beats",
        "in an irregular rhythm, how many beats count",
        Limit("irregular_beats", "<", 5),
        "the usual practice in atrial fibrillation",
        "an irregular rhythm needs 5 beats, and the result has {irregular_beats}",
    ),
    Check(
        "ef_spread",
        "in any other rhythm, the points of EF between the 10th and the 90th percentile of the beats that count",
        Limit("ef_spread", ">", 15),
        _JUDGED,
        "the EF differs by about {ef_spread:.0f} points between beats",
    ),
    Check(
        "low_ef_spread",
        "the same spread as a share of the beats' mean EF, since a few points are much of a low one",
        Limit("ef_spread_share", ">", 0.4),
        _JUDGED,
        "the EF differs by about {ef_spread:.0f} points between beats, which is {ef_spread_share:.0%} of it",
        only_if=Limit("ef_spread", ">", 8),
        unless=("ef_spread",),
    ),
    Check(
        "partial_beat",
        "the least contraction of a beat whose ends a person has set, as a share of the clip's usual one",
        Limit("set_beat_swing", "<", 0.5),
        _JUDGED,
        "a beat whose ED or ES was set spans only {set_beat_swing:.0%} of the clip's usual contraction",
    ),
    Check(
        "ed_after_es",
        "how many beats a person's marks have turned round",
        Limit("reversed_beats"),
        _FACT,
        "a beat's ED now lies after its ES",
    ),
    Check(
        "es_not_smaller",
        "the EF in percent",
        Limit("ef_percent", "<=", 0),
        _FACT,
        "the ES volume is not smaller than the ED volume",
    ),
)

_PERFUSION = (
    Check(
        "bolus",
        "how fast the blood gains or loses bubbles, per second",
        Limit("bubble_change_per_s", ">", 0.065),
        "chosen on simulated clips",
        "the cavity's power changes by {cavity_drift:+.0%}, as after a bolus, so flow is withheld",
    ),
    Check(
        "grey_levels_estimated",
        "the tint is no known map, or the file does not say which value is white",
        Limit("are_levels_estimated"),
        _FACT,
        "{curve_doubt}, so grey levels are estimated and flow is withheld",
    ),
    Check(
        "no_perfusion",
        "how many segments could be analysed",
        Limit("segments_analysed", "<", 1),
        _FACT,
        "no perfusion: {perfusion_obstacle}",
    ),
)

_VOLUMES = (
    Check(
        "voxel_size_unknown",
        "the header's spacing is 1 x 1 x 1 with no unit",
        Limit("is_uncalibrated"),
        _FACT,
        "the header's spacing is 1 x 1 x 1 with no unit; volumes hold only if that is mm",
    ),
    Check("no_region", "how many frames have no region", Limit("empty_frames"), _FACT, _NO_STRUCTURE, "failed"),
    Check(
        "stages_find_none",
        "the median Dice of the planes and the forests, unless the pair's ED was found",
        Limit("unexpected_agreement", "<", 0.9),
        _JUDGED,
        "no left ventricle was found; the planes and the forests agree on none",
        "failed",
        only_if=_UNSURE_REGION,
    ),
    Check(
        "region_absent",
        "the region's contrast over the training set's fifth percentile, unless the pair's ED was found",
        Limit("unexpected_contrast", "<", 0.4),
        _JUDGED,
        _TOO_FAINT,
        "failed",
    ),
    Check(
        "region_faint_and_unsure",
        "the same contrast",
        Limit("unexpected_contrast", "<", 0.8),
        _JUDGED,
        _TOO_FAINT,
        "failed",
        only_if=_UNSURE_REGION,
        unless=("region_absent",),
    ),
    Check(
        "region_faint",
        "that contrast, in any volume",
        Limit("relative_contrast", "<", 0.8),
        _JUDGED,
        "the region stands out less than those in training did",
    ),
    Check(
        "forests_unsure",
        "the lowest mean probability of a frame's region, where forests work alone",
        Limit("forests_confidence", "<", 0.85),
        _JUDGED,
        "the forests are unsure of the region",
    ),
    Check(
        "unsure_after_planes",
        "the same, after a first stage of planes",
        Limit("confidence_after_planes", "<", 0.87),
        "below it, a third of the synthetic volumes of held-out patients had a Dice under 0.8",
        "the forests are unsure of the region",
    ),
    Check(
        "stages_disagree",
        "the lowest Dice of the planes and the forests",
        Limit("stage_agreement", "<", 0.9),
        _JUDGED,
        "the planes and the forests disagree, down to a Dice of {stage_agreement:.2f}",
    ),
    Check(
        "base_outside_volume",
        "the share of the base that lies outside the sector or at its edge",
        Limit("base_unseen_3d", ">", 0.4),
        _JUDGED,
        "the ventricle's base is outside the volume or at its edge",
    ),
    Check(
        "surface_outside",
        "the same share of the cavity's whole surface",
        Limit("surface_unseen", ">", 0.3),
        _JUDGED,
        "{surface_unseen:.0%} of the cavity's surface is outside the sector",
        unless=("base_outside_volume",),
    ),
    Check("volume_too_short", "the cavity's length in mm", Limit("length_3d_mm", "<", 45), "a small adult", _LENGTH_3D),
    Check("volume_too_long", "the same length", Limit("length_3d_mm", ">", 135), "a dilated heart", _LENGTH_3D),
    Check(
        "volume_too_shallow",
        "with voxels of exactly 1 mm, the volume's longest side in mm",
        Limit("depth_at_1_mm", "<", 130),
        "the depth of an adult's apical sector",
        "voxels of exactly 1 mm would make the volume only {depth_at_1_mm:.0f} mm deep; check their size",
        unless=("volume_too_short", "volume_too_long"),
    ),
)

_PAIRS = (
    Check(
        "pair_lacks_beat",
        "how many of the two views have no ED and ES",
        Limit("views_without_beat"),
        _FACT,
        "no biplane EF: one of the two views has no ED and ES",
    ),
    Check(
        "same_clip", "both clips give the same discs", Limit("is_same_clip"), _FACT, "the two clips are the same one"
    ),
    Check(
        "same_view",
        "both clips have the same detected view",
        Limit("is_same_view"),
        _FACT,
        "both clips look like an {shared_view}",
        unless=("same_clip",),
    ),
    Check(
        "foreshortened",
        "the shorter long axis at ED over the longer",
        Limit("axis_ratio", "<", 0.9),
        _JUDGED,
        "the two views' long axes differ ({short_axis_mm:.0f} and {long_axis_mm:.0f} mm), "
        "so one is probably foreshortened",
    ),
    Check(
        "heart_rates_differ",
        "the faster view's heart rate over the slower one's",
        Limit("rate_ratio", ">", 1.3),
        _JUDGED,
        "the two views' heart rates differ ({slow_bpm:.0f} and {fast_bpm:.0f} a minute)",
    ),
    Check(
        "different_patients",
        "the headers of a pair or a visit speak against each other",
        Limit("names_several_patients"),
        _FACT,
        "the files name different patients",
    ),
)

_STUDIES = (
    Check(
        "one_file_unnamed",
        "in an unconfirmed pair, only one header names a patient",
        Limit("is_one_unnamed"),
        _FACT,
        "only one of the two files names its patient; confirm that both are this subject's",
    ),
    Check(
        "modalities_differ",
        "in an unconfirmed pair, only one view has contrast",
        Limit("do_modalities_differ"),
        _FACT,
        "one view has contrast and the other has not; confirm that both are of one stage",
    ),
    Check(
        "flash_stages_unknown",
        "an unconfirmed pair of no stated stage has a view with several flash clips",
        Limit("has_rival_flash"),
        _FACT,
        "the flash clips may be of different stages; confirm them",
        unless=("modalities_differ",),
    ),
    Check(
        "different_days",
        "on how many days the clips of one stage were taken",
        Limit("study_days", ">", 1),
        _FACT,
        "its clips were taken on {study_days} different days; are they of one visit?",
    ),
    Check(
        "no_rest_stage",
        "several stages have perfusion, and none is the rest",
        Limit("lacks_rest_stage"),
        _FACT,
        "no reserve: no stage is called rest or baseline",
    ),
    Check(
        "views_disagree",
        "in a row of `segments.csv`, how many standard errors the views' beta or flow lie apart",
        Limit("views_disagreement", ">", 2.5),
        _JUDGED,
        "the views disagree",
    ),
    Check(
        "reserves_disagree",
        "the same for the views' reserves",
        Limit("reserves_disagreement", ">", 2.5),
        _JUDGED,
        "the views' reserves disagree",
    ),
    Check(
        "no_refill_at_rest",
        "in such a row under stress, the segment did not refill at rest",
        Limit("has_no_refill_at_rest"),
        _FACT,
        "no refill at rest",
    ),
)

CHECKS_BY_TOPIC = {
    "The picture": _PICTURE,
    "The contours": _CONTOURS,
    "The beats": _BEATS,
    "Perfusion": _PERFUSION,
    "3D volumes": _VOLUMES,
    "Pairs": _PAIRS,
    "Studies": _STUDIES,
}
CHECKS = {check.code: check for checks in CHECKS_BY_TOPIC.values() for check in checks}
OTHER_CODES = {
    "bad_input": "the file or an option cannot be used, and the message names the cause",
    "internal_error": "a fault of ours ended the analysis",
    "rejected": "a reader has rejected a clip that would count",
    "edits_not_applied": "a result's files lag behind its latest edits",
    "not_analysed": "a clip that a study's row would use has no result yet",
    "other_options": "its result was made with other options than the row has now",
    UNCODED: "the reason comes from a release before 0.3.0, or from a stage of your own",
}
"""The codes of reasons that no check gives, with their meanings."""


def reasons_for(signs: Mapping[str, Any], limits: Mapping[str, float] | None = None) -> list[Reason]:
    """Give a reason for each check that `signs` do not pass, in the table's order.

    Args:
        signs: the quantities, and the further values that the messages quote. A check without its sign is passed.
        limits: values that replace the table's, by the checks' codes.

    Example:
        >>> (reason,) = reasons_for({"ef_spread": 21.0, "white_share": 0.01})
        >>> reason.code, reason
        ('ef_spread', 'the EF differs by about 21 points between beats')
    """
    found: dict[str, Reason] = {}
    for code, check in CHECKS.items():
        limit = check.limit._replace(value=(limits or {}).get(code, check.limit.value))
        is_met = limit.is_passed(signs) and (check.only_if is None or check.only_if.is_passed(signs))
        if is_met and found.keys().isdisjoint(check.unless):
            found[code] = Reason(check.message.format_map(signs), code)
    return list(found.values())


def refuse_unmeasurable(signs: Mapping[str, Any], limits: Mapping[str, float] | None = None) -> None:
    """Raise `RefusalError` if `signs` fail a check that leaves nothing to measure."""
    for reason in reasons_for(signs, limits):
        if CHECKS[reason.code].status == "failed":
            raise RefusalError(reason)


def judge(findings: Findings, limits: Mapping[str, float] | None = None) -> Findings:
    """Give `findings` with a reason for each check that their signs do not pass, or raise `RefusalError`.

    The signs move to `details["signs"]`, so that none is ever judged twice.
    """
    refuse_unmeasurable(findings.signs, limits)
    return replace(
        findings,
        reasons=[*findings.reasons, *reasons_for(findings.signs, limits)],
        details=findings.details | {"signs": findings.details.get("signs", {}) | findings.signs},
        signs={},
    )
