"""The first stage: from a file or an array to a scan whose screen is blanked and whose display is known."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mce_monai.clinical.edits import NO_EDITS, Edits
from mce_monai.clinical.perfusion.echo_power import shown_levels
from mce_monai.clinical.quality.recognition import Recognition, recognize
from mce_monai.compiled import chunks, thread_map
from mce_monai.imaging.intensity import to_bytes
from mce_monai.imaging.polygons import polygon_mask
from mce_monai.imaging.sector import SAMPLED_FRAMES, find_sector
from mce_monai.imaging.tints import MIXED
from mce_monai.imaging.warp import warp
from mce_monai.io.reader import read_clip
from mce_monai.networks.views import ViewModel
from mce_monai.pipeline.options import Options
from mce_monai.scans import Scan
from mce_monai.shape.detection import sector_view

Source = Path | np.ndarray
"""A file, a folder of frames, or an array as pydicom gives it."""

_FRAMES_TO_RECOGNIZE = 6


def read(source: Source, options: Options, view_model: ViewModel, edits: Edits = NO_EDITS) -> tuple[Scan, Recognition]:
    """Load a 2D input, blank all but its sector, and recognise what it shows.

    Raises:
        InputError: with the cause, if the input cannot be read or shows no sector.
    """
    scan = load_scan(
        source,
        spacing_mm=options.spacing_mm,
        frame_rate=options.frame_rate,
        pane=options.pane,
        tint=options.tint,
        flips=flips_of(options.mirrored, options.apex_down),
        precise=options.command == "perfusion",
        edits=edits,
    )
    scan = isolate_sector(compress_power(scan) if options.linear else scan, in_place=True)
    return recognize_view(scan, view_model, options.view, options.right_display, edits)


def flips_of(mirrored: bool, apex_down: bool) -> tuple[float, float]:
    """Give the signs of a display's x and y against the usual one."""
    return -1.0 if mirrored else 1.0, -1.0 if apex_down else 1.0


def load_scan(
    source: Source,
    *,
    spacing_mm: Sequence[float] | None = None,
    frame_rate: float | None = None,
    pane: int | None = None,
    tint: str | None = None,
    flips: tuple[float, float] = (1.0, 1.0),
    precise: bool = False,
    edits: Edits = NO_EDITS,
) -> Scan:
    """Read a source as `read_clip` does, with what a person has said in place of what the file says.

    Args:
        source: the input.
        spacing_mm: a pixel's size, as one number or as its width and height.
        frame_rate: frames per second.
        pane, tint, precise: as for `read_clip`.
        flips: how the display is flipped. The pixels stay as they are.
        edits: a reader's scale and flips, which come before those arguments.
    """
    clip = read_clip(source, pane=pane, tint=tint, precise=precise)
    if size_mm := edits.spacing_mm or spacing_mm:
        clip.set_spacing(size_mm[0], size_mm[-1])
    if frame_rate:
        numbers = np.arange(len(clip.frames)) if clip.frame_numbers is None else clip.frame_numbers
        clip.times_s = (numbers - numbers[0]) / frame_rate
        clip.r_waves_s = None  # they are on the file's own clock
    if edits.mirrored is not None:
        flips = flips_of(edits.mirrored, bool(edits.apex_down))
    return replace(clip.as_scan(), flips=flips, source=source if isinstance(source, Path) else None)


def compress_power(scan: Scan) -> Scan:
    """Show linear echo powers as a scanner would, over 50 dB. A scan of 8 bits has too few levels, and stays."""
    return (
        scan if scan.levels.dtype == np.uint8 else replace(scan, levels=shown_levels(scan.levels), is_compressed=True)
    )


def isolate_sector(scan: Scan, *, in_place: bool = False) -> Scan:
    """Blank everything round the sector, where text may name the patient. `in_place` overwrites the scan's pixels."""
    sample = scan.levels[:: math.ceil(len(scan.levels) / SAMPLED_FRAMES)]
    outline = find_sector(sample if sample.dtype == np.uint8 else to_bytes(sample))
    inside = polygon_mask(outline, scan.levels.shape[1:]).view(np.uint8)
    kept = scan.levels if in_place else np.empty_like(scan.levels)
    thread_map(lambda part: np.multiply(scan.levels[part], inside, out=kept[part]), chunks(len(kept)))
    # A tensor carries the outline in world coordinates, and rounding gives it back as the very same pixels.
    return replace(scan, levels=kept, sector=np.round(outline, 9))


def recognize_view(
    scan: Scan, model: ViewModel, view: str | None = None, right_display: bool = True, edits: Edits = NO_EDITS
) -> tuple[Scan, Recognition]:
    """Recognise a scan from up to six of its frames, and give it with the flips that right its display.

    A flip that a person has declared is never undone, and a given A3C is never taken for a mirrored display.
    """
    geometry, size = scan.geometry, (model.settings["size"],) * 2
    sample = scan.levels[np.unique(np.linspace(0, len(scan.levels) - 1, _FRAMES_TO_RECOGNIZE).round().astype(int))]
    sample = replace(scan, levels=sample).frames

    def flipped(flips: tuple[float, float]) -> tuple[float, float]:
        return scan.flips[0] * flips[0], scan.flips[1] * flips[1]

    def classify(flips: tuple[float, float]) -> np.ndarray:
        to_picture = sector_view(sample.shape[1:], geometry._replace(flips=flipped(flips)), size)
        return model.probabilities(warp(sample, to_picture, size))

    may_mirror, may_invert = (right_display and edits.mirrored is None and sign > 0 for sign in scan.flips)
    found = recognize(classify, may_mirror=may_mirror and (edits.view or view) != "A3C", may_invert=may_invert)
    return replace(scan, flips=flipped(found.flips)), replace(found, has_colour_flow=scan.tint == MIXED)
