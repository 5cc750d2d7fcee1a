"""Every measure that a result or a study reports, in one table. The CSV files, the pages and the docs read it.

To add a measure, put its value into the findings of the function that measures it, and add a row here.
"""

import re
from dataclasses import dataclass
from enum import Flag, auto
from typing import NamedTuple


class Use(Flag):
    """Where a measure appears besides its own result."""

    NONE = 0
    HEADLINE = auto()
    """At the top of a report."""
    STUDY = auto()
    """In `study.csv`, for each view."""
    AGREEMENT = auto()
    """Among the measures on which readers are compared."""
    OF_SEGMENTS = auto()
    """It is a column of `perfusion.csv`, with a value for each segment."""


@dataclass(frozen=True)
class Interval:
    """What a measure's 95% interval covers, and its calibrated half-widths.

    Those are in points for a percentage, and else of the logarithm. They come from
    `benchmarks/function_accuracy.py --held-out` with the B-mode weights.
    """

    covers: str
    one_view: float | None = None
    """The half-width in one view, at the contours' usual uncertainty."""
    biplane_share: float | None = None
    """How much of that is left when two views are combined."""
    over_views: float | None = None
    """The half-width of what has an interval only when several views are combined."""
    in_3d: float | None = None
    """The half-width in 3D echo, round the true value of synthetic volumes; from `benchmarks/volumes.py`."""


@dataclass(frozen=True)
class Measure:
    """One thing that is measured."""

    name: str
    """Its column, which ends in its unit."""
    label: str
    """What pages call it."""
    unit: str
    meaning: str
    interval: Interval | None = None
    uses: Use = Use.NONE
    is_at_es: bool = False
    """Whether it is checked in the ES frame, and not in the ED frame."""


_TRACER = "a tracer's value for the same beats; in 3D, the true value of synthetic hearts"
_TRACER_OVER_VIEWS = "a tracer's value, over two views or more"
_REFILL = Interval("the fit's scatter, time zero and the contour")
_RESERVE = Interval("both clips' errors, and placing the probe again")
_MAIN = Use.HEADLINE | Use.STUDY | Use.AGREEMENT
_THICK = "The model traces walls thick, so clinical limits do not apply."

_FUNCTION = (
    Measure(
        "ef_percent", "EF", "%", "Ejection fraction.", Interval(_TRACER, 12.7, 0.74, in_3d=11), _MAIN, is_at_es=True
    ),
    Measure(
        "edv_ml",
        "EDV",
        "mL",
        "End-diastolic volume; in 2D by 20 discs.",
        Interval(_TRACER, 0.28, 0.83, in_3d=0.14),
        _MAIN,
    ),
    Measure(
        "esv_ml", "ESV", "mL", "End-systolic volume, likewise.", Interval(_TRACER, 0.36, 0.82, in_3d=0.25), _MAIN, True
    ),
    Measure("stroke_volume_ml", "Stroke volume", "mL", "EDV less ESV.", is_at_es=True),
    Measure(
        "mass_g",
        "Mass",
        "g",
        f"The discs inside the epicardium less the cavity's, at ED, times 1.05 g/mL. {_THICK}",
        Interval(_TRACER_OVER_VIEWS, over_views=0.17),
        Use.AGREEMENT,
    ),
    Measure("ed_wall_thickness_mm", "ED wall thickness", "mm", f"The wall's mean thickness at ED. {_THICK}"),
    Measure(
        "atrium_volume_ml",
        "Atrium volume",
        "mL",
        "The left atrium's volume at ES by discs, if it is whole in the picture. Only the B-mode weights outline it.",
        Interval(_TRACER_OVER_VIEWS, over_views=0.34),
        is_at_es=True,
    ),
    Measure("atrium_area_mm2", "Atrium area", "mm²", "The same atrium's area.", is_at_es=True),
    Measure(
        "contour_strain_percent",
        "Contour strain",
        "%",
        "The endocardium's change in length from ED to ES.",
        uses=Use.AGREEMENT,
        is_at_es=True,
    ),
    Measure(
        "global_contour_strain_percent",
        "Global contour strain",
        "%",
        "The views' mean contour strain; not speckle tracking.",
        Interval(_TRACER_OVER_VIEWS, over_views=5.4),
    ),
    Measure(
        "heart_rate_bpm",
        "Heart rate",
        "per minute",
        "From the times between the end-systoles, or else the R waves. It needs real frame times.",
        Interval("the beats' scatter and the frame interval, in a study"),
    ),
    Measure(
        "rhythm",
        "Rhythm",
        "",
        "From four beats on. With ectopic beats, some are a fifth off the steady length, and are left out with the "
        "beat after each. If irregular, under half keep a steady length, and all count. Else regular.",
    ),
    Measure("beats", "Beats", "", "How many beats count. The result comes from their mean ED and ES volumes."),
    Measure("ed_frame", "ED frame", "", "A beat's end-diastolic frame, from 0."),
    Measure("es_frame", "ES frame", "", "Its end-systolic frame."),
    Measure("body_surface_m2", "Body surface", "m²", "The square root of height (cm) times weight (kg) over 3600."),
)

_SIMULATED = Interval("the true value in simulated hearts")
_OVER_SCORES = Interval("the index if every segment lay at the same end of its interval")

_WALL_MOTION = (
    Measure(
        "gls_percent",
        "GLS",
        "%",
        "Global longitudinal strain: the tracked endocardium's peak systolic change in length. It was not compared "
        "with a vendor's.",
        _SIMULATED,
        _MAIN,
        is_at_es=True,
    ),
    Measure("global_strain_percent", "Global strain", "%", "The mean GLS of two or three tracked views.", _SIMULATED),
    Measure("global_strain_views", "Global strain views", "", "How many views that is."),
    Measure(
        "wall_motion_method",
        "Wall motion method",
        "",
        "speckle; or borders, for contrast and for fewer than seven different frames from ED to ES.",
    ),
    Measure(
        "strain_percent", "Strain", "%", "A tracked segment's change in length since ED.", _SIMULATED, is_at_es=True
    ),
    Measure("peak_strain_percent", "Peak strain", "%", "Its greatest shortening, even after ES."),
    Measure("time_to_peak_ms", "Time to peak", "ms", "From ED to that peak."),
    Measure("time_to_peak_systoles", "Time to peak", "systoles", "The same over the time from ED to ES."),
    Measure("tracking_confidence", "Confidence", "", "The share of the contours' uncertainty that speckle removed."),
    Measure("inward_motion_percent", "Inward motion", "%", "A segment's border, over the cavity's length.", _SIMULATED),
    Measure("thickening_percent", "Thickening", "%", "The change in a segment's thickness from ED to ES.", _SIMULATED),
    Measure(
        "border_contraction_percent",
        "Contraction",
        "%",
        "The larger of inward motion as a share of 6%, and thickening as a share of 30%.",
        _SIMULATED,
    ),
    Measure(
        "wall_motion",
        "Wall motion",
        "",
        "normal, hypokinetic, akinetic or dyskinetic; indeterminate if the interval holds normal and abnormal motion.",
    ),
    Measure(
        "wall_motion_score_index",
        "Wall motion score index",
        "",
        "The mean score, from 1 to 4, of at least four segments. An indeterminate one counts by its measured value.",
        _OVER_SCORES,
        is_at_es=True,
    ),
    Measure("scored_segments", "Scored segments", "", "How many segments that is."),
    Measure(
        "global_wall_motion_score_index",
        "Global wall motion score index",
        "",
        "The same over the segments of two or three views.",
        _OVER_SCORES,
    ),
    Measure("tracked_beats", "Tracked beats", "", "How many beats the strain comes from; at most three."),
    Measure("speckle_likeness", "Speckle likeness", "", "The moving speckle's correlation from frame to frame."),
    Measure("tracked_ef_percent", "Tracked EF", "%", "The EF inside the tracked endocardium.", is_at_es=True),
    Measure("ef_disagreement_percent", "EF disagreement", "%", "That less the contours' EF in the same frames."),
    Measure("gls_disagreement_percent", "GLS disagreement", "%", "GLS less the contours' strain in the same frames."),
    Measure(
        "border_disagreement_percent",
        "Border disagreement",
        "%",
        "The mean gap between the tracked endocardium and the contour at ES, over the cavity's length.",
        is_at_es=True,
    ),
)

_SIZES = (
    Measure("volume_ml", "Volume", "mL", "A frame's cavity, by 20 discs.", uses=Use.HEADLINE | Use.AGREEMENT),
    Measure(
        "cavity_volume_ml",
        "Cavity volume",
        "mL",
        "A 3D cavity, from its mask.",
        Interval("the true volume of synthetic hearts", in_3d=0.25),
        uses=Use.HEADLINE | Use.AGREEMENT,
    ),
    Measure("long_axis_mm", "Long axis", "mm", "From the middle of a frame's mitral plane to its apex."),
    Measure("wall_thickness_mm", "Wall thickness", "mm", f"A frame's mean thickness of the wall. {_THICK}"),
    Measure("mean_cavity_area_mm2", "Mean cavity area", "mm²", "The cavity's area, over all frames."),
    Measure("mean_cavity_area_px", "Mean cavity area", "pixels", "The same in pixels."),
    Measure("mean_wall_area_mm2", "Mean wall area", "mm²", "The wall's area, over all frames."),
    Measure("mean_wall_area_px", "Mean wall area", "pixels", "The same in pixels."),
)

_PERFUSION = (
    Measure(
        "beta_per_s",
        "β",
        "/s",
        "The rate of a segment's refill, which stands for the blood's velocity.",
        _REFILL,
        Use.AGREEMENT | Use.OF_SEGMENTS,
    ),
    Measure("relative_blood_volume", "Relative blood volume", "", "The wall's plateau over the blood's echo power."),
    Measure("relative_flow_per_s", "Relative flow", "/s", "That blood volume times beta.", _REFILL),
    Measure(
        "flow_ml_per_min_per_g",
        "Flow",
        "mL/min/g",
        "Myocardial blood flow: the relative flow times 60, over 1.05 g/mL.",
        _REFILL,
        Use.AGREEMENT | Use.OF_SEGMENTS,
    ),
    Measure(
        "flow_reserve",
        "Flow reserve",
        "",
        "Flow at a stage over flow at rest, formed within each view; 0 with no refill at that stage.",
        _RESERVE,
    ),
    Measure("beta_reserve", "β's reserve", "", "The same ratio of beta.", _RESERVE),
    Measure("flash_end_frame", "Flash end frame", "", "The first frame after the flash, from 0."),
    Measure("perfusion_beats", "Perfusion beats", "", "How many beats follow the flash."),
    Measure("segments_analysed", "Segments analysed", "", "How many segments have numbers, or do not refill."),
    Measure("cavity_drift_percent", "Cavity drift", "%", "How much the blood's echo power changes over the refill."),
)

_OF_THE_ANALYSIS = (
    Measure("quality", "Quality", "", "From 0 to 1: in 2D an estimate of wall Dice, and in 3D the mean probability."),
    Measure("contrast", "Contrast", "", "How much brighter a 3D region is than the 6 mm round it, from -1 to 1."),
    Measure("unseen_border_percent", "Unseen border", "%", "How much of the cavity's border lies outside the sector."),
    Measure("second_opinion_dice", "Second opinion's Dice", "", "Another model's cavity against ours, at the median."),
    Measure("modality", "Modality", "", "Which of the shipped weights ran: bmode or contrast."),
    Measure("paired_with", "Paired with", "", "The other result of a biplane pair, or of an ED and an ES volume."),
)

_SEGMENT = Measure("segment", "Segment", "", "The AHA number. It needs a view that a person has given.")
_ECHO_POWER = "in echo power with white as 1"

_OF_FRAMES = (
    Measure("frame", "Frame", "", "The frame's number, from 0."),
    Measure("time_s", "Time", "s", "When the frame was taken, if that is known."),
    Measure("cavity_area_mm2", "Cavity area", "mm²", "The area inside the endocardium."),
    Measure("cavity_area_px", "Cavity area", "pixels", "The same in pixels."),
    Measure("wall_area_mm2", "Wall area", "mm²", "The area between the two borders."),
    Measure("wall_area_px", "Wall area", "pixels", "The same in pixels."),
    Measure("uncertainty_mm", "Uncertainty", "mm", "The mean expected error of the contour's points."),
    Measure("uncertainty_px", "Uncertainty", "pixels", "The same in pixel widths."),
    Measure("fit_agreement", "Fit agreement", "", "The soft Dice of the contour and its probability maps."),
    Measure("doubtful", "Doubtful", "", "Whether the frame counts towards the check `doubtful_contour`."),
    Measure("traced", "Traced", "", "Whether a person has traced the frame."),
    Measure("interpolated", "Interpolated", "", "Whether it belongs to a flash, so that its contour is interpolated."),
    Measure("stage_agreement", "Stage agreement", "", "In 3D, the Dice of the planes and the last forest."),
)

_OF_SEGMENT_FITS = (
    _SEGMENT,
    Measure("name", "Name", "", "The segment's name."),
    Measure("territory", "Territory", "", "The artery that usually feeds it."),
    Measure("status", "Status", "", "`ok`, or else why the segment has no numbers."),
    Measure("reason", "Reason", "", "Any other status than `ok`, in words."),
    Measure("flags", "Flags", "", "A saturated cavity, a bolus, a weak flash, or much clutter."),
    Measure("coverage", "Coverage", "", "The share of the segment that lies in the sector."),
    Measure("beta_se_per_s", "β's error", "/s", "The standard error of beta."),
    Measure("flow_se_ml_per_min_per_g", "Flow's error", "mL/min/g", "The standard error of flow."),
    Measure("curve_rate_per_s", "Curve rate", "/s", "The fitted rate, before the corrections that make it beta."),
    Measure("plateau", "Plateau", "", f"Where the fitted curve levels off, {_ECHO_POWER}."),
    Measure("plateau_se", "Plateau's error", "", "Its standard error."),
    Measure("offset", "Offset", "", "The curve's power in the first frame after the flash."),
    Measure("offset_se", "Offset's error", "", "Its standard error."),
    Measure("rise", "Rise", "", "The plateau less the offset."),
    Measure("still_echo", "Still echo", "", "The part of the plateau that comes from tissue or clutter."),
    Measure("a_beta_per_s", "Aβ", "/s", "The plateau times the curve's rate. It depends on the gain."),
    Measure("a_beta_se_per_s", "Aβ's error", "/s", "Its standard error."),
    Measure("beta_per_s_10_db_less", "β at -10 dB", "/s", "Beta if the dynamic range were 10 dB less than given."),
    Measure("beta_per_s_10_db_more", "β at +10 dB", "/s", "The same if it were 10 dB more."),
    Measure("relative_blood_volume_10_db_less", "Blood volume at -10 dB", "", "Blood volume with 10 dB less."),
    Measure("relative_blood_volume_10_db_more", "Blood volume at +10 dB", "", "Blood volume with 10 dB more."),
)

_OF_POINTS = (
    _SEGMENT,
    Measure("frame", "Frame", "", "The middle one of the frames that the point pools."),
    Measure("frames", "Frames", "", "How many frames it pools."),
    Measure("time_s", "Time", "s", "Counted from the first frame after the flash."),
    Measure("wall_power", "Wall power", "", f"The muscle's echo, corrected for the point's gain, {_ECHO_POWER}."),
    Measure("cavity_power", "Cavity power", "", "The power that blood would have there at that time."),
    Measure("weight", "Weight", "", "From 1 for a point on the fitted curve, to almost 0 for an outlier."),
)

_OF_MAP_WINDOWS = (
    Measure("along_wall", "Along the wall", "", "The window's place, from 0 at the picture's left to 1."),
    Measure("layer", "Layer", "", "Its depth in the wall: inner, middle or outer."),
    _SEGMENT,
    Measure("status", "Status", "", "As for a segment, or `not_measured` in a shadow or a segment without numbers."),
)

FURTHER_COLUMNS = {
    "frames": _OF_FRAMES,
    "beats": (Measure("used", "Used", "", "Whether the beat counts towards its clip's result."),),
    "strain": (
        Measure("place", "Place", "", "Where the segment lies in the picture."),
        _SEGMENT,
        Measure("method", "Method", "", "Its `wall_motion_method`; or `strips`, in a result from before 0.3.0."),
    ),
    "wall_curves": (
        Measure("beat", "Beat", "", "Which of the beats that were followed, from 0."),
        Measure("frame", "Frame", "", "The frame's number, from 0."),
        Measure("place", "Place", "", "The segment's place; or `global`, for the whole endocardium."),
    ),
    "perfusion": _OF_SEGMENT_FITS,
    "perfusion_points": _OF_POINTS,
    "perfusion_map": _OF_MAP_WINDOWS,
}
"""What each table of a result holds beside `MEASURES`. A name such as `weight` has this meaning only in its table."""

_OF_ANY_TABLE = {
    "Function": _FUNCTION,
    "Strain and wall motion": _WALL_MOTION,
    "Sizes": _SIZES,
    "Perfusion": _PERFUSION,
    "The analysis": _OF_THE_ANALYSIS,
}
MEASURES = {measure.name: measure for measures in _OF_ANY_TABLE.values() for measure in measures}
MEASURES_BY_TOPIC = _OF_ANY_TABLE | {f"Further columns of `{name}.csv`": own for name, own in FURTHER_COLUMNS.items()}

SCOPES = {
    "biplane": "From the A2C and the A4C together",
    **{view: f"From the {view} alone" for view in ("A2C", "A3C", "A4C")},
    **{artery: f"Over the usual segments of the {artery}" for artery in ("LAD", "RCA", "LCx")},
}
"""What a measure may be taken over. In lower case, each is a prefix of columns."""
PER_SURFACE = "_per_m2"


class Column(NamedTuple):
    """A column's name, taken apart."""

    measure: Measure
    scope: str | None
    """One of `SCOPES`."""
    end: str | None
    """`low` or `high`, if it is an end of the measure's interval."""
    is_per_surface: bool

    @property
    def label(self) -> str:
        """What pages call it, with its unit."""
        own = self.measure.label
        if self.scope is not None:
            is_word = own[1:2].islower()
            own = f"{self.scope[0].upper()}{self.scope[1:]} {own[0].lower() + own[1:] if is_word else own}"
        unit = self.measure.unit + ("/m²" if self.is_per_surface else "")
        return own + (f", {self.end} end" if self.end else "") + (f" ({unit})" if unit else "")


def column_named(name: str) -> Column | None:
    """Say which measure a column holds, or give None if it holds none.

    Example:
        >>> column_named("a4c_edv_low_ml_per_m2").label, column_named("subject")
        ('A4C EDV, low end (mL/m²)', None)
    """
    scope = next((scope for scope in SCOPES if name.startswith(f"{scope.lower()}_")), None)
    rest = name if scope is None else name[len(scope) + 1 :]
    end = re.search(r"_(low|high)(?=_|$)", rest)
    central = (rest if end is None else rest[: end.start()] + rest[end.end() :]).removesuffix(PER_SURFACE)
    if central not in MEASURES:
        return None
    return Column(MEASURES[central], scope, end[1] if end else None, rest.endswith(PER_SURFACE))


def measures_for(use: Use) -> list[str]:
    """Give the names of the measures that have a `use`, in the table's order."""
    return [name for name, measure in MEASURES.items() if use in measure.uses]
