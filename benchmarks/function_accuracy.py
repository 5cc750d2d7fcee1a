"""EF, its intervals, the atrium and the view on annotated ED and ES frames, each view given as a clip of the two."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from mce_monai import Pipeline, Result
from mce_monai.clinical.agreement import agreement
from mce_monai.clinical.findings import Findings
from mce_monai.clinical.function import intervals
from mce_monai.clinical.function.atrium import measure_atrium
from mce_monai.clinical.function.beats import Beat
from mce_monai.clinical.function.biplane import biplane
from mce_monai.clinical.function.discs import disc_volume, discs_of
from mce_monai.clinical.function.ejection import ejection_indices
from mce_monai.clinical.function.ventricle import measure_function
from mce_monai.clinical.function.whole_heart import global_strain
from mce_monai.clinical.views import standard_view
from mce_monai.datasets.layouts import find_annotations
from mce_monai.datasets.splits import split_by_patient
from mce_monai.imaging.polygons import polygon_mask
from mce_monai.io.reader import read_clip, read_label_map
from mce_monai.metrics.summaries import grouped
from mce_monai.shape.atrium import ATRIUM, atrium_outline
from mce_monai.shape.boxes import CORNERS
from mce_monai.shape.landmarks import CAVITY, ENDOCARDIUM, WALL, cavity_length, landmarks_from_label
from mce_monai.tensors import as_array


def dice(first: np.ndarray, second: np.ndarray) -> float:
    return 2 * np.sum(first & second) / (first.sum() + second.sum())


def analyse(cases: list[Any], model: Path | None) -> dict[str, Any]:
    """One view's result beside its tracings."""
    clips = [read_clip(case["image"]) for case in cases]
    labels = np.concatenate([read_label_map(case["label"], atrium=ATRIUM).frames for case in cases])
    spacing = np.array(clips[0].spacing_mm)
    pipeline = Pipeline("segment", model=model, spacing_mm=spacing, ed_frames=[0], es_frames=[1])
    result = pipeline(np.concatenate([clip.frames for clip in clips]))
    discs = [discs_of(landmarks_from_label(label, aspect=clips[0].aspect) * spacing) for label in labels]
    row = {
        "result": result,
        "true": ejection_indices(*map(disc_volume, discs)),
        "view": cases[0]["view"],
        "traced": traced_findings(labels, spacing, clips[0].aspect),
    }
    mask = np.zeros_like(labels) if result.mask is None else result.mask
    atria = [polygon_mask(result.atrium.get(n, np.full((3, 2), np.nan)), labels.shape[1:]) for n in (0, 1)]
    scores = {"cavity": mask == CAVITY, "wall": mask == WALL, "atrium": np.stack(atria)}
    return row | {
        name: [dice(*pair) for pair in zip(found, labels == value, strict=True)]
        for (name, found), value in zip(scores.items(), (CAVITY, WALL, ATRIUM), strict=True)
    }


def traced_findings(labels: np.ndarray, spacing: np.ndarray, aspect: float) -> Findings:
    """What the product's own formulas make of the annotations at ED and ES."""
    points = np.stack([landmarks_from_label(label, aspect=aspect) for label in labels]) * spacing
    atria, everywhere = np.stack([atrium_outline(label == ATRIUM) for label in labels]) * spacing, 1e4 * CORNERS
    return measure_function(points, in_mm=True, given=[Beat(0, 1)]) + measure_atrium(atria, points, [1], everywhere)


def over_views(findings: list[Any]) -> dict[str, float]:
    measures = biplane(*(own.details for own in findings)).measures | global_strain([own.measures for own in findings])
    return {name.removeprefix("biplane_"): value for name, value in measures.items()}


def report_over_views(patients: list[dict[str, Any]]) -> None:
    """Print the coverage of `OVER_VIEWS`, and the half-widths that would cover 95% of normal errors of this spread."""
    for name in intervals.OVER_VIEWS:
        error, width = errors([row for row in patients if name in row["found"] and name in row["true"]], name)
        wanted = 1.96 * np.sqrt(np.mean(error**2))
        print(
            f"{name}: n {len(error)}, median error {np.median(error):.3f},"
            f" {np.mean(error <= width):.0%} covered; half-width {wanted:.3f}"
        )


def uncertainty_of(result: Result) -> float:
    square = [1, result.spacing_mm[1] / result.spacing_mm[0]]
    return float(
        np.mean(result.uncertainty_px[:, ENDOCARDIUM].mean(axis=1) / cavity_length(as_array(result.landmarks) * square))
    )


def errors(rows: list[dict[str, Any]], name: str) -> tuple[np.ndarray, np.ndarray]:
    """Each row's error and the half-width of its interval, in points or of the logarithm."""
    scale = (lambda values: values) if name.endswith("_percent") else np.log
    found, high, low, true = scale(
        np.array(
            [
                [r["found"].get(key, np.nan) for key in (name, *intervals.ends_of(name)[::-1])] + [r["true"][name]]
                for r in rows
            ]
        ).T
    )
    return np.abs(found - true), np.maximum(high - found, found - low)


def report(title: str, rows: list[dict[str, Any]]) -> None:
    ef = agreement(
        [row["found"].get("ef_percent", np.nan) for row in rows], [row["true"]["ef_percent"] for row in rows]
    )
    cells = [title, len(rows), *(f"{ef[key]:.2f}" for key in ("mean_absolute_error", "bias")), f"{ef['r']:.3f}"]
    cells.append(f"{np.nanpercentile(errors(rows, 'ef_percent')[0], 90):.1f}")
    cells.append(f"{np.nanmedian(errors(rows, 'ef_percent')[1]):.1f}")
    cells += [f"{np.mean(np.less_equal(*errors(rows, name))):.0%}" for name in intervals.INDICES]
    print("|", " | ".join(map(str, cells)), "|")


def calibrate(views: list[dict[str, Any]], patients: list[dict[str, Any]]) -> None:
    """Print the constants of `clinical.intervals` under which 95% of normal errors of this spread would be covered."""
    print(f"USUAL_UNCERTAINTY = {np.median([uncertainty_of(row['result']) for row in views if row['found']]):.4f}")
    single, both = (
        {name: 1.96 * np.sqrt(np.nanmean(np.divide(*errors(rows, name)) ** 2)) for name in intervals.INDICES}
        for rows in (views, patients)
    )
    print("SINGLE_PLANE =", {name: round(float(single[name] * old), 3) for name, old in intervals.SINGLE_PLANE.items()})
    print(
        "BIPLANE_SHARE =", {n: round(float(both[n] / single[n] * old), 2) for n, old in intervals.BIPLANE_SHARE.items()}
    )


def measure(cases: list[Any], model: Path | None, *, held_out: bool) -> None:
    views, patients = [], []
    for own in grouped(cases, "patient").values():
        pair = [analyse(sorted(view, key=lambda case: case["phase"]), model) for view in grouped(own, "view").values()]
        views += [row | {"found": row["result"].measures} for row in pair]
        patients.append(
            {kind: over_views([row[key] for row in pair]) for kind, key in (("found", "result"), ("true", "traced"))}
        )
    print(
        "| EF | n | mean error | bias | r | 90th percentile | interval, ± | EF covered | EDV | ESV |\n"
        + "| --- " * 10
        + "|"
    )
    for view, own in grouped(views, "view").items():
        report(standard_view(view), own)
    report("biplane", patients)
    report_over_views(patients)
    for name in ("cavity", "wall", "atrium"):
        scores = np.array([row[name] for row in views])
        tail = np.percentile(scores, 5)
        print(f"{name} Dice {scores.mean():.4f}; at ES {scores[:, 1].mean():.4f}; 5th percentile {tail:.3f}")
    unseen = [row["found"].get("unseen_border_percent", np.nan) for row in views]
    print(
        f"unseen border: median, 90th, 97th percentile and most {np.nanpercentile(unseen, [50, 90, 97, 100]).round()}%"
    )
    print(
        f"ok: {np.mean([row['result'].status == 'ok' for row in views]):.0%}",
        [row["result"].reasons for row in views if row["result"].reasons],
    )
    if held_out:
        calibrate(views, patients)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset_dir", type=Path, help="CAMUS, with train/ and valid/")
    parser.add_argument(
        "--held-out", action="store_true", help="use the patients that training held out, and calibrate"
    )
    parser.add_argument("--model", type=Path)
    options = parser.parse_args()
    found = find_annotations(options.dataset_dir, "train" if options.held_out else "valid")
    measure(
        split_by_patient(found, 0.1)["validation"] if options.held_out else found,
        options.model,
        held_out=options.held_out,
    )
