"""The fifth stage: all that is measured in a 2D clip, with the signs that `checks.judge` then takes."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mce_monai.clinical.areas import cavity_area
from mce_monai.clinical.checks import refuse_unmeasurable
from mce_monai.clinical.edits import NO_EDITS, Edits
from mce_monai.clinical.findings import Findings, rows_of
from mce_monai.clinical.function.atrium import measure_atrium
from mce_monai.clinical.function.beats import Beat
from mce_monai.clinical.function.given_frames import checked_frames, given_beats
from mce_monai.clinical.function.sizes import measure_areas
from mce_monai.clinical.function.ventricle import measure_function
from mce_monai.clinical.function.wall_motion import measure_wall_motion
from mce_monai.clinical.perfusion.analysis import Protocol, measure_perfusion
from mce_monai.clinical.perfusion.echo_power import log_compressed, shown_powers
from mce_monai.clinical.perfusion.flash import flash_frames, unrecorded_flash_end
from mce_monai.clinical.quality.contours import DOUBTFUL_QUALITY, assess_contours, lost_frames
from mce_monai.clinical.quality.coverage import assess_coverage, assess_visibility
from mce_monai.clinical.quality.recognition import Recognition, assess_view
from mce_monai.clinical.quality.second_opinion import assess_second_opinion
from mce_monai.clinical.segments import segments_in
from mce_monai.errors import InputError, one_line
from mce_monai.imaging.polygons import polygon_mask
from mce_monai.imaging.tints import ESTIMATED, MIXED
from mce_monai.io.tables import read_grey_table
from mce_monai.motion.memory import TrackMemory
from mce_monai.pipeline.contours import Contours
from mce_monai.pipeline.maps import Search
from mce_monai.pipeline.options import Options
from mce_monai.scans import Scan
from mce_monai.shape.detection import Detection
from mce_monai.shape.outflow import outflow_evidence

_FRAMES_FOR_OUTFLOW = 2


@dataclass(frozen=True)
class PerfusionSettings:
    """What perfusion needs to know beyond a clip's pixels."""

    view: str
    power_of_level: np.ndarray
    """The scanner's grey curve, inverted: 256 echo powers."""
    dynamic_range_db: float | None
    is_linear: bool
    window: float

    @classmethod
    def of(cls, options: Options) -> "PerfusionSettings | None":
        """Give those of the command `perfusion`, with any grey table read; None for any other command."""
        if options.command != "perfusion" or options.view is None:
            return None
        curve = _grey_curve(options.dynamic_range_db, options.grey_table)
        return cls(options.view, curve, options.dynamic_range_db, options.linear, options.window)


def _grey_curve(dynamic_range_db: float | None, grey_table: Path | None) -> np.ndarray:
    if dynamic_range_db is not None:
        return log_compressed(dynamic_range_db)
    if grey_table is None:
        return np.arange(256) / 255
    try:
        return read_grey_table(grey_table)
    except OSError as error:
        raise InputError(one_line(error, with_path=True)) from None


def measure_clip(
    scan: Scan,
    recognition: Recognition,
    search: Search,
    contours: Contours,
    options: Options,
    perfusion: PerfusionSettings | None = None,
    edits: Edits = NO_EDITS,
    memory: TrackMemory | None = None,
) -> Findings:
    """Take every measure and sign of a clip whose contours have been corrected.

    With the `memory` of earlier calls for the same scan, beats that have not changed are not tracked again.

    Raises:
        RefusalError: if the first signs already show that there is no ventricle to measure.
    """
    view = edits.view or options.view
    is_marked = bool(options.box or edits.box or edits.tracings) or options.segmentation is not None
    findings = view_findings(
        scan, recognition, search, view, is_vouched=is_marked or view is not None, sides_matter=perfusion is not None
    )
    findings += fit_findings(contours)
    refuse_unmeasurable(findings.signs)
    findings += opinion_findings(contours) + coverage_findings(scan, contours)
    findings += function_findings(contours, edits, _unrecorded_flash(scan, search, contours))
    findings += atrium_findings(scan, contours, findings)
    findings += strain_findings(scan, contours, findings, view, search.modality, memory)
    findings += area_findings(contours)
    return findings if perfusion is None else findings + perfusion_findings(scan, contours, perfusion, edits)


def view_findings(
    scan: Scan,
    recognition: Recognition,
    search: Search,
    view: str | None = None,
    *,
    is_vouched: bool = False,
    sides_matter: bool = False,
) -> Findings:
    """Give what `assess_view` gives, after a look for an outflow tract if the clip may be, or is given as, an A2C."""
    outflow = None
    if (view or recognition.view) in ("A2C", "unsure") and search.detection.maps.shape[1]:
        usable = np.flatnonzero(~search.flash)
        shown = usable[np.unique(np.linspace(len(usable) // 2, len(usable) - 1, _FRAMES_FOR_OUTFLOW).astype(int))]
        found = Detection(*(values[shown] for values in search.detection))
        outflow = outflow_evidence(scan.frames[shown], found, scan.calibration.aspect)
    return assess_view(recognition, view, is_vouched=is_vouched, sides_matter=sides_matter, outflow=outflow)


def fit_findings(contours: Contours, doubtful_below: float = DOUBTFUL_QUALITY) -> Findings:
    """Give each frame's contour a quality from 0 to 1. The contours must have their `fit`."""
    assert contours.fit is not None
    return assess_contours(
        contours.landmarks @ contours.calibration.to_square,
        contours.fit,
        pass_agreement=contours.pass_agreement,
        pixel_width_mm=contours.calibration.pixel_width_mm,
        doubtful_below=doubtful_below,
    )


def opinion_findings(contours: Contours) -> Findings:
    """Compare another model's contours with our network's opinion. Our own contours give nothing."""
    if contours.opinion is None or contours.fit is None:
        return Findings()
    is_judged = ~contours.fit.traced if contours.flash is None else ~(contours.fit.traced | contours.flash)
    return assess_second_opinion(contours.opinion, contours.landmarks, is_judged, contours.calibration.times_s)


def coverage_findings(scan: Scan, contours: Contours) -> Findings:
    """Measure how much of the cavity's border was not scanned, or is lost in white or in a shadow."""
    square = scan.calibration.to_square
    coverage = assess_coverage(contours.landmarks @ square, scan.fan @ square)
    return coverage + assess_visibility(scan.frames, contours.landmarks, _flash_of(scan, contours))


def function_findings(contours: Contours, edits: Edits = NO_EDITS, gap_end: int | None = None) -> Findings:
    """Measure the beats, the heart rate, single-plane volumes and EF, mass, wall thickness and contour strain.

    If the recording paused for a flash, `gap_end` is the first frame after it. The beat across it does not count.
    """
    calibration, fit = contours.calibration, contours.fit
    in_widths, scale = contours.landmarks @ calibration.to_square, calibration.pixel_width_mm or 1.0
    points = in_widths * scale
    area = cavity_area(points) if contours.beat_curve is None else contours.beat_curve
    return measure_function(
        points,
        in_mm=calibration.is_in_mm,
        times_s=calibration.times_s,
        unusable=contours.flash,
        gap_end=gap_end,
        r_waves_s=calibration.r_waves_s,
        magnification=contours.magnification,
        uncertainty=None if fit is None else fit.uncertainty_px * scale,
        lost=None if fit is None else lost_frames(in_widths, contours.fit_before_opinion or fit),
        given=given_beats(edits.ed_frames, edits.es_frames, area, calibration.times_s),
        edits=edits,
        beat_curve=area,
    )


def atrium_findings(scan: Scan, contours: Contours, function: Findings) -> Findings:
    """Measure the left atrium at the ES of the beats in `function`; nothing where those have no millimetres."""
    width_mm = scan.calibration.pixel_width_mm
    if contours.atrium is None or width_mm is None or "esv_ml" not in function.measures:
        return Findings()
    to_mm, es_frames = scan.calibration.to_square * width_mm, [beat.es for beat in _used_beats(function)]
    return measure_atrium(contours.atrium @ to_mm, contours.landmarks @ to_mm, es_frames, scan.fan @ to_mm)


def strain_findings(
    scan: Scan,
    contours: Contours,
    function: Findings,
    view: str | None = None,
    modality: str | None = None,
    memory: TrackMemory | None = None,
) -> Findings:
    """Measure strain and wall motion over the beats in `function`. With a `view`, segments get their AHA numbers.

    Nothing is tracked in the `modality` `contrast`, in a clip with a flash, or across a change of scale.
    """
    beats, flash = _used_beats(function), _flash_of(scan, contours)
    if not beats:
        return Findings()
    scale = np.ones(len(flash)) if contours.magnification is None else contours.magnification
    return measure_wall_motion(
        scan.frames,
        contours.landmarks,
        beats,
        scan.calibration.aspect,
        () if view is None else segments_in(view, mirrored=scan.is_mirrored),
        times_s=scan.calibration.times_s,
        unusable=flash | (scale != scale[beats[0].ed]),
        has_speckle=modality != "contrast" and not flash.any(),
        memory=memory,
    )


def area_findings(contours: Contours) -> Findings:
    """Measure each frame's cavity and wall: in pixels, and in square millimetres if the pixel size is known."""
    calibration, width_mm = contours.calibration, contours.calibration.pixel_width_mm
    pixel_mm2 = None if width_mm is None else width_mm**2 * np.linalg.det(calibration.to_square)
    return measure_areas(contours.landmarks, pixel_mm2, calibration.times_s, contours.magnification)


def perfusion_findings(
    scan: Scan, contours: Contours, settings: PerfusionSettings, edits: Edits = NO_EDITS
) -> Findings:
    """Fit each AHA segment's refill after a flash, on the scan's own grey levels."""
    view = edits.view or settings.view
    protocol = Protocol(
        segments_in(view, mirrored=scan.is_mirrored),
        shown_powers() if scan.is_compressed else settings.power_of_level,
        curve_doubt=_curve_doubt(scan, settings),
        flash_end=edits.flash_end,
        es_frames=checked_frames("es_frames", edits.es_frames, len(scan.levels)),
        window=settings.window,
        dynamic_range_db=settings.dynamic_range_db,
        edits=edits,
    )
    findings = measure_perfusion(
        scan.levels,
        contours.landmarks,
        protocol,
        times_s=scan.calibration.times_s,
        flash=_flash_of(scan, contours),
        sector=polygon_mask(scan.outline, scan.levels.shape[1:]),
        aspect=scan.calibration.aspect,
        beat_curve=contours.beat_curve,
    )
    other_curve = "linear" if settings.is_linear else "table"
    curve = f"{settings.dynamic_range_db:g} dB" if settings.dynamic_range_db else other_curve
    used = {"view": view, "grey_curve": curve, "window": settings.window, "tint": scan.tint}
    return findings + Findings(details={"perfusion_settings": used})


def _curve_doubt(scan: Scan, settings: PerfusionSettings) -> str | None:
    if scan.tint in (ESTIMATED, MIXED):
        return "the tint is not a known map"
    if scan.is_stretched and not settings.is_linear:  # only ratios of linear powers count, whatever their scale
        return "the file does not say which value is white"
    return None


def _flash_of(scan: Scan, contours: Contours) -> np.ndarray:
    return flash_frames(scan.frames) if contours.flash is None else contours.flash


def _unrecorded_flash(scan: Scan, search: Search, contours: Contours) -> int | None:
    if search.modality == "bmode" or search.flash.any() or len(scan.frames) == 1:
        return None
    return unrecorded_flash_end(scan.frames, contours.landmarks)


def _used_beats(function: Findings) -> list[Beat]:
    beats = rows_of(function.tables.get("beats", {}))
    return [Beat(beat["ed_frame"], beat["es_frame"]) for beat in beats if beat["used"]]
