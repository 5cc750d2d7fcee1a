"""The limits of the second opinion on another model: chosen on half of the patients, and scored on the others.

Each of CAMUS's half beats is played forth and back, which makes a whole beat. Its tracings stand for a good model's
masks, and spoilt copies of them for a bad one's. A limit is the highest multiple of 0.05 that passes every good input
of the first half.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from mce_monai.clinical.checks import CHECKS
from mce_monai.clinical.findings import code_of
from mce_monai.datasets.layouts import find_annotations
from mce_monai.io.reader import read_clip, read_label_map
from mce_monai.pipeline.analysis import Analysis
from mce_monai.pipeline.corrections import Segmentation
from mce_monai.pipeline.models import ClipModels
from mce_monai.pipeline.options import Options
from mce_monai.pipeline.other_models import MaskModel
from mce_monai.pipeline.stages import ClipStages
from mce_monai.shape.landmarks import CAVITY

CODES = ("second_opinion_differs", "second_opinion_out_of_step")
GOOD = ("tracings", "traced cavity alone", "network")
STEPS_PER_UNIT = 20


class Beat(NamedTuple):
    """A clip with its (T, H, W) tracings, from ED to ES."""

    patient: str
    view: str
    frames: np.ndarray
    labels: np.ndarray
    spacing_mm: tuple[float, float]
    frame_rate: float


class Trial(NamedTuple):
    """What became of one input."""

    patient: str
    kind: str
    signs: dict[str, Any]
    codes: list[str]
    ef_percent: float
    edv_ml: float


def beat_of(case: dict) -> Beat:
    clip, labels = read_clip(case["image"]), read_label_map(case["label"]).frames
    from_ed = np.s_[:] if np.sum(labels[0] == CAVITY) > np.sum(labels[-1] == CAVITY) else np.s_[::-1]
    scale = clip.spacing_mm, case["frame_rate"]
    return Beat(case["patient"], case["view"], clip.frames[from_ed], labels[from_ed], *scale)


def played(systole: np.ndarray, late_by: float = 0) -> np.ndarray:
    """Play frames from ED to ES forth and back, from a fifth of a beat before one ED to as long after the next."""
    beat = np.concatenate([systole, systole[-2:0:-1]])
    margin = len(beat) // 5
    return beat[(np.arange(-margin, len(beat) + margin) - round(late_by * len(beat))) % len(beat)]


def scaled(labels: np.ndarray, factor: float) -> np.ndarray:
    """About the cavity's centre."""
    centre = np.array([0, *ndimage.center_of_mass((labels == CAVITY).any(axis=0))])
    steps = np.array([1, 1 / factor, 1 / factor])
    return ndimage.affine_transform(labels, steps, centre - steps * centre, order=0)


def masks_for(beat: Beat, stranger: Beat) -> Iterator[tuple[str, np.ndarray]]:
    labels = beat.labels
    yield "tracings", played(labels)
    yield "traced cavity alone", played(labels == CAVITY)
    for factor in (0.9, 0.8):
        yield f"shrunk to {factor:.0%}", played(scaled(labels, factor))
    for shift_mm in (5, 10):
        yield f"moved by {shift_mm} mm", played(np.roll(labels, round(shift_mm / beat.spacing_mm[0]), axis=2))
    for share in (0.1, 0.2):
        yield f"late by {share:.0%} of the beat", played(labels, late_by=share)
    yield "frozen at ED", played(labels[[0] * len(labels)])
    yield "contracting half as far", played(labels[np.arange(len(labels)) // 2])
    stretch = np.divide(labels.shape, stranger.labels.shape)
    yield "another patient's", played(ndimage.zoom(stranger.labels, stretch, order=0, mode="nearest"))


@cache
def models_with(network: Path | None) -> ClipModels:
    return ClipModels.load(Options.of("segment", network=network))


def trial(patient: str, kind: str, source: Any, **given: Any) -> Trial:
    """Run what `mce_monai.segment` runs, without loading the models each time."""
    options = Options.of("segment", **given)
    models = models_with(options.network)
    if options.masks is not None:
        models = replace(models, other=MaskModel(options.masks))
    tracings = None if options.segmentation is None else Segmentation(options.segmentation)
    outcome = Analysis(ClipStages(options, models), source).under(segmentation=tracings)
    measures = (outcome.findings.measures.get(name) or np.nan for name in ("ef_percent", "edv_ml"))
    signs, codes = outcome.findings.details.get("signs", {}), [code_of(reason) for reason in outcome.reasons]
    return Trial(patient, kind, signs, codes, *measures)


def trials_of(beats: list[Beat], network: Path) -> Iterator[Trial]:
    for index, beat in enumerate(beats):
        later = beats[index + 1 :] + beats[:index]
        stranger = next(other for other in later if other.view == beat.view and other.patient != beat.patient)
        frames = played(beat.frames)
        scale = {"spacing_mm": beat.spacing_mm, "frame_rate": beat.frame_rate}
        yield trial(beat.patient, "by a person", frames, segmentation=played(beat.labels), **scale)
        yield trial(beat.patient, "our own model", frames, **scale)
        yield trial(beat.patient, "network", frames, network=network, **scale)
        yield trial(beat.patient, "tracings, unsmoothed", frames, masks=played(beat.labels), temporal_weight=0, **scale)
        for kind, masks in masks_for(beat, stranger):
            yield trial(beat.patient, kind, frames, masks=masks, **scale)


def chosen_limit(code: str, trials: list[Trial]) -> float:
    sign = CHECKS[code].limit.sign
    lowest = min(own.signs[sign] for own in trials if own.kind in GOOD and sign in own.signs)
    limit = np.floor(lowest * STEPS_PER_UNIT) / STEPS_PER_UNIT
    print(f"{code}: the lowest good input has {lowest:.3f}, so {limit}; in use is {CHECKS[code].limit.value}")
    return limit


def print_table(trials: list[Trial], limits: dict[str, float]) -> None:
    """`review` counts every reason, under the limits in use. Errors are against the tracings taken as they are."""
    print("| input | n | differs | out of step | either | `review` or `failed` | EF error | EDV bias |")
    print("| --- " * 8 + "|")
    reference = np.array([[own.ef_percent, own.edv_ml] for own in trials if own.kind == "by a person"])
    for kind in dict.fromkeys(own.kind for own in trials):
        group = [own for own in trials if own.kind == kind]
        fired = np.array(
            [[CHECKS[code].limit._replace(value=limits[code]).is_passed(own.signs) for code in CODES] for own in group]
        )
        cells = [kind, len(group), *fired.sum(axis=0), fired.any(axis=1).sum(), sum(bool(own.codes) for own in group)]
        ef, edv = np.array([[own.ef_percent, own.edv_ml] for own in group]).T
        if len(reference) and np.isfinite(ef).any():
            cells += [
                f"{np.nanmean(np.abs(ef - reference[:, 0])):.1f}",
                f"{np.nanmean(edv / reference[:, 1] - 1):+.0%}",
            ]
        else:
            cells += ["", ""]
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def single_frames(dataset_dir: Path, network: Path) -> Iterator[Trial]:
    for case in find_annotations(dataset_dir, "valid"):
        yield trial(case["patient"], "our own model", case["image"])
        yield trial(case["patient"], "network", case["image"], network=network)
        yield trial(case["patient"], "tracings", case["image"], masks=case["label"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset_dir", type=Path, help="CAMUS, with sequences/ and valid/")
    parser.add_argument("network", type=Path, help="a good network, such as the U-Net of docs/reuse.md")
    arguments = parser.parse_args()
    beats = [beat_of(case) for case in find_annotations(arguments.dataset_dir, "sequences")]
    first_half = sorted({beat.patient for beat in beats})[::2]
    halves = [[beat for beat in beats if (beat.patient in first_half) == is_first] for is_first in (True, False)]
    choosing, scoring = (list(trials_of(half, arguments.network)) for half in halves)
    limits = {code: chosen_limit(code, choosing) for code in CODES}
    for title, trials in (("chosen on", choosing), ("scored on", scoring)):
        print(f"\nThe limits are {title} {len({own.patient for own in trials})} patients:\n")
        print_table(trials, limits)
    print("\nThe single frames of valid/:\n")
    print_table(list(single_frames(arguments.dataset_dir, arguments.network)), limits)
