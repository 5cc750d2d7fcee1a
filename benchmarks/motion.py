"""Strain and wall motion against known motion and against tracings, and their cost. See docs/motion.md."""

import argparse
import pickle
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np
from scipy import ndimage, signal
from scipy.interpolate import RBFInterpolator
from threadpoolctl import threadpool_limits

from mce_monai import Pipeline
from mce_monai.clinical.areas import cavity_area
from mce_monai.clinical.findings import Findings, rows_of
from mce_monai.clinical.function.beats import Beat
from mce_monai.clinical.function.discs import disc_volume, discs_of
from mce_monai.clinical.function.intervals import ends_of
from mce_monai.clinical.function.wall_motion import measure_wall_motion
from mce_monai.clinical.function.wall_scores import CLASSES, INDETERMINATE, border_contraction, scores_by_strain
from mce_monai.datasets.simulated_clips import write_simulated_clips
from mce_monai.datasets.simulated_motion import write_simulated_motion
from mce_monai.imaging.warp import remap
from mce_monai.io.files import read_json
from mce_monai.io.reader import read_clip, read_label_map
from mce_monai.motion.mesh import strain_curves, wall_lines
from mce_monai.motion.spans import span_of_beat
from mce_monai.motion.texture import View
from mce_monai.shape.landmarks import CAVITY, landmarks_from_label

FIRST_SEEDS = {"train": 0, "valid": 5000}


@dataclass
class Heart:
    """A clip, what the pipeline found in it, and its truth."""

    frames: np.ndarray
    spacing_mm: np.ndarray
    times_s: np.ndarray
    landmarks: np.ndarray
    beats: list[Beat]
    truth: dict[str, Any]
    has_speckle: bool = True
    true_points: np.ndarray | None = None

    def measured(self) -> Findings:
        aspect = self.spacing_mm[1] / self.spacing_mm[0]
        return measure_wall_motion(
            self.frames, self.landmarks, self.beats, aspect, times_s=self.times_s, has_speckle=self.has_speckle
        )


def simulated_hearts(options: argparse.Namespace, kind: str, count: int) -> Iterator[Heart]:
    """Simulate and segment `count` hearts, A4C and A2C in turn, unless the cache has them."""
    pipelines = {view: Pipeline("segment", view=view) for view in ("A4C", "A2C")}
    for number in range(count):
        view, seed = ("A4C", "A2C")[number % 2], FIRST_SEEDS[options.split] + number // 2 + 1000 * (number % 2)
        folder = options.cache / f"{kind}_{options.split}" / str(seed)
        if not (saved := folder / "found.pickle").exists():
            source = {"seed": seed, "anatomy": options.dataset_dir / options.split, "view": view}
            if kind == "contrast":
                write_simulated_clips(folder, lesion="any", refill_s=4, **source)
            else:
                write_simulated_motion(folder, **source)
            result = pipelines[view](next(folder.glob("*.dcm")))
            rows = rows_of(result.tables.get("beats", {}))
            beats = [(row["ed_frame"], row["es_frame"], row["used"]) for row in rows]
            saved.write_bytes(pickle.dumps((result.landmarks, beats)))
        landmarks, beats = pickle.loads(saved.read_bytes())
        if not beats:
            print(f"({kind} seed {seed}: the pipeline found no beat)")
            continue
        clip, truth = read_clip(next(folder.glob("*.dcm"))), read_json(next(folder.glob("*_truth.json")))
        beats = [Beat(*beat) for beat in beats]
        points = next((np.load(path) for path in folder.glob("*_points.npy")), None)
        yield Heart(
            clip.frames, np.array(clip.spacing_mm), clip.times_s, landmarks, beats, truth, kind == "motion", points
        )


def real_hearts(folder: Path) -> Iterator[Heart]:
    """The traced half beats, from ED to ES, with the `gls_percent` and `ef_percent` of their tracings as the truth."""
    for path in sorted(folder.glob("*/*_half_sequence.nii.gz")):
        clip, labels = read_clip(path), read_label_map(path.with_name(path.name.replace(".nii", "_gt.nii"))).frames
        settings = (path.parent / f"Info_{path.name.split('_')[1]}.cfg").read_text().splitlines()
        rate = next(float(line.split(":")[1]) for line in settings if line.startswith("FrameRate"))
        order = slice(None, None, 1 if np.sum(labels[0] == CAVITY) > np.sum(labels[-1] == CAVITY) else -1)
        frames, spacing = clip.frames[order].copy(), np.array(clip.spacing_mm)
        traced = np.stack([landmarks_from_label(label, aspect=clip.aspect) for label in labels[order][[0, -1]]])
        landmarks = Pipeline("segment", spacing_mm=clip.spacing_mm, frame_rate=rate)(frames).landmarks
        times_s, beats = np.arange(len(frames)) / rate, [Beat(0, len(frames) - 1)]
        yield Heart(frames, spacing, times_s, landmarks, beats, of_contours(traced * spacing))


def of_contours(ed_and_es_mm: np.ndarray) -> dict[str, float]:
    edv, esv = disc_volume(discs_of(ed_and_es_mm))
    return {"gls_percent": strain_curves(wall_lines(ed_and_es_mm)[0])[0][1], "ef_percent": 100 * (1 - esv / edv)}


def cropped(heart: Heart, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some frames in the tracker's crop, on the picture's own pixels, and their landmarks there."""
    view = View.around(heart.landmarks[frames], heart.spacing_mm[1] / heart.spacing_mm[0])
    left, top = corner = np.maximum(view.to_picture[:2, 2], 0).astype(int)
    right, bottom, _ = (view.to_picture @ [*view.size, 1]).astype(int)
    return np.ascontiguousarray(heart.frames[frames, top:bottom, left:right]), heart.landmarks[frames] - corner


def farneback(crop: np.ndarray) -> list[np.ndarray]:
    """Plain flow, one way, with the settings of OpenCV's tutorial."""
    return [cv2.calcOpticalFlowFarneback(a, b, None, 0.5, 3, 15, 3, 5, 1.2, 0) for a, b in pairwise(crop)]


def flow_gls(heart: Heart) -> float:
    """The strain of the first contour if it moves as plain flow moves four lines in the inner half of the wall."""
    ed, es = heart.truth["beats"][0].values() if "beats" in heart.truth else heart.beats[0][:2]
    crop, landmarks = cropped(heart, np.arange(ed, es + 1))
    inner, across = wall_lines(landmarks[0] * heart.spacing_mm)
    start = points = (inner + np.linspace(0, 0.5, 4)[:, None, None] * across) / heart.spacing_mm
    for flow in farneback(crop):
        points = points + np.stack([remap(flow[..., axis], points[..., 0], points[..., 1]) for axis in (0, 1)], axis=-1)
    return strain_curves(np.stack([inner, inner + (points - start).mean(axis=0) * heart.spacing_mm]))[0][1]


def contour_gls(heart: Heart) -> float:
    beats = [beat for beat in heart.beats if beat.regular]
    return np.mean([of_contours(heart.landmarks[[b.ed, b.es]] * heart.spacing_mm)["gls_percent"] for b in beats])


def perfect_strains(heart: Heart) -> np.ndarray:
    """The (7,) global and segmental strain if the automatic ED contour moved as the true points do."""
    strains = []
    for ed, es in map(dict.values, heart.truth["beats"]):
        start, _ = wall_lines(heart.landmarks[ed] * heart.spacing_mm)
        before, after = (heart.true_points[[ed, es]] * heart.spacing_mm).reshape(2, -1, 2)
        strains.append(np.column_stack(strain_curves(np.stack([start, RBFInterpolator(before, after)(start)])))[1])
    return np.mean(strains, axis=0)


def table(title: str, *columns: str) -> None:
    print()
    row(title, *columns)
    row(*["---"] * (len(columns) + 1))


def row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def error_row(name: str, found: np.ndarray, true: np.ndarray, ends: tuple[np.ndarray, ...] = ()) -> None:
    given = np.isfinite(found)
    errors = (found - true)[given]
    interval = ["", ""]
    if ends:
        low, high = ends
        interval = [f"{np.mean(((low <= true) & (true <= high))[given]):.0%}", np.median((high - low)[given]) / 2]
    tails = np.percentile(np.abs(errors), [50, 90, 100])
    row(
        name,
        f"{given.sum()} of {given.size}",
        np.abs(errors).mean(),
        *tails,
        errors.mean(),
        errors.std(ddof=1),
        *interval,
    )


ERROR_COLUMNS = (
    "given",
    "mean error",
    "median",
    "90th percentile",
    "worst",
    "bias",
    "scatter",
    "covered",
    "interval, ±",
)


def measure_of(found: list[Findings], name: str) -> np.ndarray:
    return np.array([own.measures.get(name, np.nan) for own in found])


def column_of(found: list[Findings], name: str, missing: Any = np.nan) -> np.ndarray:
    return np.array([own.tables.get("strain", {}).get(name, [missing] * 6) for own in found])


def true_column(truths: list[dict[str, Any]], name: str) -> np.ndarray:
    return np.array([[segment[name] for segment in truth["strain"]] for truth in truths])


def auc(scores: np.ndarray, lesions: np.ndarray, lesion: str = "still") -> float:
    """How often a segment with this `lesion` scores higher than one without any, among those that are given."""
    affected, healthy = (scores[(lesions == kind) & np.isfinite(scores)] for kind in (lesion, "none"))
    return float(np.mean(affected[:, None] > healthy))


def class_table(title: str, truths: np.ndarray, found: list[Findings]) -> None:
    classes = column_of(found, "wall_motion", None)
    table(title, *CLASSES, INDETERMINATE, "withheld")
    for truth in sorted(set(truths.ravel())):
        row(truth, *(int(np.sum(classes[truths == truth] == name)) for name in (*CLASSES, INDETERMINATE, None)))


def known_motion(options: argparse.Namespace) -> None:
    found, truths, peers = [], [], []
    for heart in simulated_hearts(options, "motion", options.count):
        found.append(heart.measured())
        truths.append(heart.truth)
        peers.append([flow_gls(heart), contour_gls(heart), *perfect_strains(heart)])
    true_gls, true = np.array([truth["gls_percent"] for truth in truths]), true_column(truths, "strain_percent")
    strains, lesions = column_of(found, "strain_percent"), true_column(truths, "lesion")
    ends = np.array([column_of(found, name) for name in ends_of("strain_percent")])
    table(f"simulated over {options.split}", *ERROR_COLUMNS)
    gls_ends = tuple(measure_of(found, name) for name in ends_of("gls_percent"))
    error_row("GLS", measure_of(found, "gls_percent"), true_gls, gls_ends)
    flow, contours, perfect_gls, *perfect_segments = np.transpose(peers)
    error_row("GLS by plain flow", flow, true_gls)
    error_row("GLS by the contours", contours, true_gls)
    error_row("GLS by perfect tracks from the automatic contour", perfect_gls, true_gls)
    error_row("segments by those", np.transpose(perfect_segments), true)
    levels = np.tile(["basal", "middle", "apical", "apical", "middle", "basal"], (len(found), 1))
    groups = {"segments": np.ones(true.shape, bool)} | {level: levels == level for level in levels[0]}
    for name, own in (groups | {"still segments": lesions == "still"}).items():
        error_row(name, strains[own], true[own], tuple(ends[:, own]))
    print(f"\nPlain flow reads GLS {1 - flow.mean() / true_gls.mean():.0%} low.")
    print(f"Still against healthy segments: AUC {auc(strains, lesions):.3f}.")
    delays = column_of(found, "time_to_peak_systoles")
    print(f"Late against healthy, by time to peak: AUC {auc(delays, lesions, 'late'):.3f}.")
    class_table("true class", np.take(CLASSES, scores_by_strain(true, true, true).likeliest.astype(int) - 1), found)


def contrast(options: argparse.Namespace) -> None:
    results = [(heart.measured(), heart.truth) for heart in simulated_hearts(options, "contrast", options.count)]
    found, truths = map(list, zip(*results, strict=True))
    table(f"simulated contrast over {options.split}", *ERROR_COLUMNS)
    names, lesions = ("inward_motion_percent", "thickening_percent"), true_column(truths, "lesion")
    for name in names:
        ends = tuple(column_of(found, end) for end in ends_of(name))
        error_row(name, column_of(found, name), true_column(truths, name), ends)
    ideal = border_contraction(*(true_column(truths, name) for name in names))
    print(f"\nStill against healthy segments: AUC {auc(-column_of(found, 'border_contraction_percent'), lesions):.3f}.")
    print(f"By inward motion alone: {auc(-column_of(found, names[0]), lesions):.3f}.")
    print(f"With the true borders: {auc(-ideal, lesions):.3f}.")
    class_table("lesion", lesions, found)


def tracings(options: argparse.Namespace) -> None:
    hearts = list(real_hearts(options.dataset_dir / "sequences"))
    found = [heart.measured() for heart in hearts]
    contours = [of_contours(heart.landmarks[[0, -1]] * heart.spacing_mm) for heart in hearts]
    true_gls, true_ef = (np.array([heart.truth[name] for heart in hearts]) for name in ("gls_percent", "ef_percent"))
    flow, strains = np.array([flow_gls(heart) for heart in hearts]), column_of(found, "strain_percent")
    contour_ef, tracked_ef = np.array([own["ef_percent"] for own in contours]), measure_of(found, "tracked_ef_percent")
    table("real half beats, against tracings", *ERROR_COLUMNS)
    gls_ends = tuple(measure_of(found, name) for name in ends_of("gls_percent"))
    error_row("GLS", measure_of(found, "gls_percent"), true_gls, gls_ends)
    error_row("GLS by plain flow", flow, true_gls)
    contour_strains = np.array([own["gls_percent"] for own in contours])
    error_row("GLS by the contours", contour_strains, true_gls)
    error_row("the mean of both GLSs", (measure_of(found, "gls_percent") + contour_strains) / 2, true_gls)
    error_row("tracked EF", tracked_ef, true_ef)
    error_row("EF by the contours", contour_ef, true_ef)
    error_row("the mean of both EFs", (tracked_ef + contour_ef) / 2, true_ef)
    print(f"\nPlain flow reads GLS {1 - flow.mean() / true_gls.mean():.0%} low.")
    print(f"{np.isfinite(strains).sum()} of {strains.size} segments are given,", end=" ")
    print(f"from {np.nanmin(strains):.0f} to {np.nanmax(strains):.0f}; by place {np.nanmean(strains, axis=0).round()}.")
    efs = np.where(true_ef >= 55, "from 55", "under 55")
    class_table("traced EF", np.repeat(efs[:, None], 6, axis=1), found)


def cpu_seconds(job: Callable[..., object], *arguments: object) -> float:
    """The least processor time of three runs."""
    times = []
    for _ in range(3):
        start = time.process_time()
        job(*arguments)
        times.append(time.process_time() - start)
    return min(times)


def seconds_a_frame(heart: Heart) -> np.ndarray:
    """Time all of `measure_wall_motion` for one beat, and plain flow for the same frames in the tracker's crop."""
    beat, area = next(beat for beat in heart.beats if beat.regular), cavity_area(heart.landmarks)
    crop, _ = cropped(heart, span_of_beat(beat.ed, beat.es, area, heart.times_s, area > 0).frames)
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        return np.array([cpu_seconds(replace(heart, beats=[beat]).measured), cpu_seconds(farneback, crop)]) / len(crop)


def repeats(options: argparse.Namespace) -> None:
    """Repeated takes of one view of one person, as `PERSON/NUMBER_VIEW/` folders of frames beside CAMUS."""
    pipeline, takes = Pipeline("segment", frame_folders="always"), {}
    for folder in sorted((options.dataset_dir.parent / "repeats").glob("*/*_A[24]C")):
        takes.setdefault((folder.parent.name, folder.name[-3:]), []).append(pipeline(folder))
    results = [result for own in takes.values() for result in own]
    efs = [np.array([result.measures["ef_percent"] for result in own]) for own in takes.values()]
    scatter = np.sqrt(sum(np.sum((own - own.mean()) ** 2) for own in efs) / (len(results) - len(efs)))
    print(
        f"\n{sum(own.status == 'ok' for own in results)} of {len(results)} takes are ok; EF scatters by {scatter:.2f}."
    )
    print(Counter(code for result in results for code in result.reason_codes))
    print(Counter(name for result in results for name in result.tables.get("strain", {}).get("wall_motion", ())))


def cost(options: argparse.Namespace) -> None:
    table("processor time", "ms a frame", "Farnebäck's", "ours / its, in all", "median", "worst")
    groups = {
        "real half beats": real_hearts(options.dataset_dir / "sequences"),
        f"simulated beats over {options.split}": simulated_hearts(options, "motion", min(options.count, 30)),
    }
    for name, hearts in groups.items():
        ours, its = 1000 * np.transpose([seconds_a_frame(heart) for heart in hearts])
        row(name, ours.mean(), its.mean(), ours.sum() / its.sum(), np.median(ours / its), np.max(ours / its))


def edited(heart: Heart) -> dict[str, Heart]:
    """The same heart and contours in clips that the simulator never makes."""
    random, levels, count = np.random.default_rng(0), heart.frames.astype(np.float32), len(heart.frames)

    def with_frames(frames: np.ndarray) -> Heart:
        return replace(heart, frames=np.clip(frames, 0, 255).astype(np.uint8) * (heart.frames[:1] > 0))

    def with_order(order: np.ndarray) -> Heart:
        beats = [Beat(*np.searchsorted(order, beat[:2]).clip(max=len(order) - 1), beat.regular) for beat in heart.beats]
        times_s = np.linspace(*heart.times_s[[0, -1]], len(order))
        return replace(
            heart, frames=heart.frames[order], landmarks=heart.landmarks[order], beats=beats, times_s=times_s
        )

    blur_px, first = 1.0 / heart.spacing_mm[::-1], next(beat for beat in heart.beats if beat.regular)
    systole = slice(first.ed, first.es + 1)
    half_beat = replace(with_order(np.arange(count)[systole]), beats=[Beat(0, first.es - first.ed)])
    return {
        "as simulated": heart,
        "one systole alone": half_beat,
        "every second frame": with_order(np.arange(0, count, 2)),
        "each frame twice": with_order(np.arange(2 * count) // 2),
        "every third frame twice": with_order((np.arange(count * 4 // 3) * 0.75).astype(int)),
        "blurred by 1 mm": with_frames(ndimage.gaussian_filter(levels, (0, *blur_px))),
        "three frames averaged": with_frames(ndimage.uniform_filter1d(levels, 3, axis=0)),
        "half of each frame carried over": with_frames(
            signal.lfilter([0.5], [1, -0.5], levels - levels[0], axis=0) + levels[0]
        ),
        "dark, with a black cavity": with_frames(levels - 70),
        "noise of 15 grey levels": with_frames(levels + 15 * random.standard_normal(levels.shape, np.float32)),
        "nothing but noise": with_frames(100 + 15 * random.standard_normal(levels.shape, np.float32)),
        "a frozen picture": with_frames(np.repeat(levels[:1], count, axis=0)),
        "contours 3 mm aside": replace(heart, landmarks=heart.landmarks + [3, 0] / heart.spacing_mm),
    }


def edits(options: argparse.Namespace) -> None:
    found: dict[str, list[Findings]] = {}
    truths = []
    for heart in simulated_hearts(options, "motion", min(options.count, 30)):
        truths.append(heart.truth)
        for name, own in edited(heart).items():
            found.setdefault(name, []).append(own.measured())
    true_gls, true = np.array([truth["gls_percent"] for truth in truths]), true_column(truths, "strain_percent")
    table("edited clips", "GLS given", "mean error", "worst", "segments given", "mean error", "covered")
    for name, own in found.items():
        gls, strains = np.abs(measure_of(own, "gls_percent") - true_gls), column_of(own, "strain_percent")
        gls, given = gls[np.isfinite(gls)], np.isfinite(strains)
        errors = np.abs(strains - true)[given]
        covered = errors <= (column_of(own, "strain_high_percent") - strains)[given]
        of_gls = [gls.mean(), gls.max()] if len(gls) else ["", ""]
        of_segments = [errors.mean(), f"{covered.mean():.0%}"] if given.any() else ["", ""]
        row(name, f"{len(gls)} of {len(own)}", *of_gls, f"{given.mean():.0%}", *of_segments)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (known_motion, contrast, tracings, repeats, cost, edits)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset_dir", type=Path, help="CAMUS, with train/, valid/ and sequences/")
    parser.add_argument("--split", choices=FIRST_SEEDS, default="valid", help="the anatomy; choose settings on train")
    parser.add_argument("--count", type=int, default=100, help="simulated hearts of each kind")
    parser.add_argument("--cache", type=Path, help="a folder of your own that keeps the hearts and their contours")
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    chosen = parser.parse_args()
    cv2.setNumThreads(1)
    with TemporaryDirectory() as scratch:
        chosen.cache = chosen.cache or Path(scratch)
        for part in chosen.only:
            parts[part](chosen)
