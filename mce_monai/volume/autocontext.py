"""Autocontext (Keraudren et al., section 2) in 2D or 3D: each forest sees the image and what the one before found.

Stages go from coarse to fine, and later ones look only round the structure.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import zip_longest

import numpy as np
from scipy import ndimage

from mce_monai.compiled import thread_map
from mce_monai.forest.features import MAX_REACH, TEST_KINDS, Features
from mce_monai.imaging.intensity import to_bytes
from mce_monai.volume.geodesic import geodesic_distance
from mce_monai.volume.grid import Grid, Volume, resample, sizes_in_voxels

_GEODESIC_SCALE_MM = 100.0

Classifier = Callable[[np.ndarray], np.ndarray]
"""From (C, ...) 8-bit channels to (classes, ...) probabilities."""


@dataclass(frozen=True)
class Stage:
    """One iteration's grid and tests. Sizes are in millimetres, so one recipe suits thick slices and thin."""

    spacing_mm: Sequence[float]
    tests: Mapping[str, float] = field(default_factory=dict)
    reach_mm: float | Sequence[float] = 30.0
    image_patches_mm: Sequence[float] = (0, 10, 20)
    context_patches_mm: Sequence[float] = (0, 15)
    margin_mm: float | None = None
    """Look only this far round what the stage before found; None looks at everything."""
    certainty: float | None = None
    band_margin: int = 0
    near_bias: float = 0.0
    thresholds: bool = True
    geodesic_weight: float = 100.0
    """Gamma in equation 1, for intensities from 0 to 1."""
    centres_only: bool = False
    """Pass on only the classes' centres in place of the earlier probabilities, as the paper's second iteration does."""
    keep_slices: bool = False
    """Leave the last axis as it is: interpolating between thick slices only blurs them."""
    balanced: bool = True
    """Train on as many voxels of each class, favouring misclassified ones, and not on an even sample."""

    background_samples: float = 1.0
    """How many times a class's share the background gets in a balanced stage, since it is so much more varied."""
    repeats: int = 1
    """How often the stage runs on new data, each time on its own last result. One pass moves a border only so far."""
    jitter: float = 0.0
    """In training, the share of volumes whose context is moved and resized, so that trees learn large corrections."""
    jitter_growth: Sequence[float] = (-0.15, 0.3)
    """The range of that resizing, on a log scale."""
    flatten_mm: float = 0.0
    """Also show the image divided by its mean over this width, which takes out an MRI coil's shading."""
    smooth_mm: float = 0.0
    """The sigma of a Gaussian over this stage's probabilities."""
    network_steps: int = 0
    """Above 0, this first stage is no forest but a `SliceNetwork`, trained for so many steps."""

    def uses(self, group: str) -> bool:
        return any(weight > 0 and group in TEST_KINDS.get(kind, ()) for kind, weight in self.tests.items())

    def features(self, classes: int, *, first: bool) -> Features:
        earlier = [group for group in ("context", "geodesic") if self.uses(group) and not first]
        patches = {
            "image": self.image_patches_mm,
            "context": self.context_patches_mm,
            "geodesic": self.context_patches_mm[:1],
            "ellipsoid": [0],
        }
        outline = ["ellipsoid"] * self.uses("ellipsoid")
        return Features(
            channels=[
                *["image"] * (2 if self.flatten_mm else 1),
                *(group for group in earlier for _ in range(classes - 1)),
                *outline,
            ],
            box_sizes={
                group: [sizes_in_voxels(mm, self.spacing_mm) for mm in sizes] for group, sizes in patches.items()
            },
            reach=np.minimum(np.round(np.divide(self.reach_mm, self.spacing_mm)), MAX_REACH).astype(int).tolist(),
            tests=dict(self.tests),
            near_bias=self.near_bias,
            thresholds=self.thresholds,
            certainty=self.certainty,
            band_margin=self.band_margin,
        )

    def grid(self, image: Grid, earlier: Sequence[Volume], outputs: int) -> Grid:
        """One grid for all frames. The first `outputs` classes of the `earlier` probabilities decide where it lies."""
        whole = image.with_spacing(
            [*self.spacing_mm[:-1], (image.spacing if self.keep_slices else self.spacing_mm)[-1]]
        )
        if self.margin_mm is None or not earlier:
            return whole
        found = np.any([main_region(maps) for frame in earlier for maps in frame.values[1 : 1 + outputs]], axis=0)
        return whole.around(found, earlier[0].grid, self.margin_mm)

    def channels(self, image: Volume, earlier: Volume | None, grid: Grid) -> np.ndarray:
        """The forest's 8-bit input on `grid`: the image, the earlier probabilities, and closeness to each class's
        centre.
        """
        picture = resample(image, grid)
        # Scaled by what lies near, so that a bright structure far away does not set the contrast.
        levels = np.cumsum(np.bincount(picture.ravel(), minlength=256)[1:])
        picture = to_bytes(np.arange(256) * 230 / (1 + np.searchsorted(levels, 0.99 * levels[-1])))[picture]
        if self.flatten_mm:
            window = sizes_in_voxels(self.flatten_mm, grid.spacing.tolist())
            shading = ndimage.uniform_filter(
                picture[0].astype(np.float32), [*window[:-1], 1 if self.keep_slices else window[-1]]
            )
            picture = np.stack([picture[0], to_bytes(picture[0] * (100 / (shading + 10)))])
        if earlier is None:  # all that is known is that pictures are taken with their subject near the middle
            offsets = (
                index / size - 0.5 for index, size in zip(np.indices(grid.shape, sparse=True), grid.shape, strict=True)
            )
            radius = to_bytes(255 * np.sqrt(sum(offset**2 for offset in offsets)))[None]
            return np.concatenate([picture, radius]) if self.uses("ellipsoid") else picture
        to_grid = np.linalg.inv(grid.affine) @ earlier.affine

        def seed_of(probability: np.ndarray) -> np.ndarray:
            seed = np.zeros(grid.shape, bool)
            centre = np.round((to_grid @ np.append(class_centre(probability), 1))[:-1], 3)
            seed[tuple(np.clip(np.round(centre).astype(int), 0, np.array(grid.shape) - 1))] = True
            return seed

        def closeness(seed: np.ndarray) -> np.ndarray:
            distance = geodesic_distance(
                picture[0], seed, spacing_mm=grid.spacing.tolist(), weight=self.geodesic_weight / 255
            )
            return to_bytes(255 * np.exp(-distance / _GEODESIC_SCALE_MM))[None]

        seeds = [seed_of(maps) for maps in earlier.values[1:]] if self.uses("geodesic") or self.centres_only else []
        if not self.uses("context"):
            context = picture[:0]
        elif self.centres_only:
            context = np.stack([ndimage.maximum_filter(seed, 5) for seed in seeds]) * np.uint8(255)
        else:
            context = np.concatenate(
                thread_map(
                    lambda maps: resample(Volume(to_bytes(255 * maps[None]), earlier.affine), grid), earlier.values[1:]
                )
            )
        distances = thread_map(closeness, seeds if self.uses("geodesic") else [])
        if self.uses("ellipsoid"):
            distances.append(
                to_bytes(100 * ellipsoid_radius(earlier.values[1], np.linalg.inv(to_grid), grid.shape))[None]
            )
        return np.concatenate([picture, context, *distances])

    def smoothed(self, probabilities: np.ndarray, grid: Grid) -> np.ndarray:
        return ndimage.gaussian_filter(probabilities, (0, *self.smooth_mm / grid.spacing), mode="nearest", truncate=2.0)


def main_region(probability: np.ndarray) -> np.ndarray:
    """The connected region above 0.5 with the most confident probability; in a faint map, above 0.8 of its peak."""
    above = probability > min(0.5, 0.8 * probability.max())
    parts, count = ndimage.label(above)
    return above if count <= 1 else parts == np.bincount(parts[above], probability[above] ** 8).argmax()


def class_centre(probability: np.ndarray) -> np.ndarray:
    """The weighted centroid of the main region, in voxels; the middle of an empty map."""
    region = main_region(probability)
    if not region.any():
        return (np.array(probability.shape) - 1) / 2
    return np.average(np.argwhere(region), axis=0, weights=probability[region])


def ellipsoid_radius(probability: np.ndarray, to_map: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """On a grid of `shape`: 0 at the centre of the ellipsoid that matches a map's main region, 1 on its surface.

    A geodesic distance leaks through a gap in the wall just as the probabilities do; this does not.
    """
    region = main_region(probability)
    if np.count_nonzero(region) <= probability.ndim:
        return np.zeros(shape, np.float32)
    points, weights = np.argwhere(region), probability[region].astype(float) ** 2
    kept = weights
    for _ in range(3):  # what sticks out counts less each time
        centre = np.average(points, axis=0, weights=kept)
        spread = np.cov(points.T, aweights=kept, bias=True) + np.eye(len(shape)) / 12
        whiten = np.linalg.inv(np.linalg.cholesky(spread * (len(shape) + 2)))
        kept = weights * np.clip(4 * (1.35 - np.linalg.norm((points - centre) @ whiten.T, axis=1)), 1e-6, 1)
    rows = np.round(whiten @ (to_map[:-1] - np.outer(centre, to_map[-1])), 6).astype(np.float32)
    axes = [*np.indices(shape, np.float32, sparse=True), np.float32(1)]
    return np.sqrt(sum(sum(factor * axis for factor, axis in zip(row, axes, strict=True)) ** 2 for row in rows))


def jittered(earlier: Volume, growth: Sequence[float], random: np.random.Generator) -> Volume:
    """The same probabilities, moved by a few millimetres and stretched about the first class's centre."""
    centre, spacing = class_centre(earlier.values[1]), earlier.grid.spacing
    # Thick slices stay where they are: a part of one cannot be seen.
    free = spacing < 2 * spacing.min()
    scale = np.exp((random.uniform(growth[0], growth[1]) + random.normal(0, 0.08, len(centre))) * free)
    start = centre * (1 - scale) + random.normal(0, 3, len(centre)) * free / spacing
    return Volume(earlier.values, earlier.grid.part(start, scale, earlier.grid.shape).affine)


def run_stages(
    frames: Sequence[Volume],
    stages: Sequence[Stage],
    classifiers: Sequence[Classifier],
    *,
    outputs: int = 1,
    temporal: bool = True,
    bound: Volume | None = None,
) -> list[Volume]:
    """Each frame's class probabilities after the last stage, on one grid.

    With `temporal`, the context that a frame gets is the median of its own and its two neighbours', so one frame
    cannot wander off to another chamber; the last stage still sees only the frame's own image. `bound` holds
    probabilities of a frame in which the first class is at its largest; the context of that class is kept below them.
    """
    found: list[Volume] = []
    passes = [pair for pair in zip(stages, classifiers, strict=True) for _ in range(pair[0].repeats)]
    for stage, classify in passes:
        if temporal and len(found) > 2:
            threes = (found[min(max(index, 1), len(found) - 2) - 1 :][:3] for index in range(len(found)))
            medians = [Volume(np.median([v.values for v in three], axis=0), three[0].affine) for three in threes]
            found = [found[0], *medians[1:-1], found[-1]] if stage is stages[-1] else medians
        if bound is not None and stage.margin_mm is not None:
            found = [_bounded(frame, bound) for frame in found]
        grid = stage.grid(frames[0].grid, found, outputs)
        found = thread_map(partial(_run_stage, stage, classify, grid), zip_longest(frames, found))
    return found


def _bounded(found: Volume, bound: Volume) -> Volume:
    values = found.values.copy()
    excess = np.maximum(values[1] - resample(Volume(bound.values[1:2], bound.affine), found.grid)[0], 0)
    values[0], values[1] = values[0] + excess, values[1] - excess
    return Volume(values, found.affine)


def _run_stage(stage: Stage, classify: Classifier, grid: Grid, job: tuple[Volume, Volume | None]) -> Volume:
    return Volume(stage.smoothed(classify(stage.channels(*job, grid)), grid), grid.affine)


def one_region_each(probabilities: np.ndarray) -> np.ndarray:
    """(classes, ...) probabilities in which each class but the background keeps only its main region above 0.5."""
    kept = probabilities.copy()
    for maps in kept[1:]:
        if (above := maps > 0.5).any():
            stray = above & ~main_region(maps)
            kept[0][stray] += maps[stray]
            maps[stray] = 0
    return kept


def choose_samples(
    label: np.ndarray, band: np.ndarray, correct: np.ndarray | None, random: np.random.Generator, *,
    per_class: int, classes: int, balanced: bool, keep_correct: float, background: float = 1.0,
) -> np.ndarray:  # fmt: skip
    """A mask of training voxels in `band`.

    If `balanced`, only the share `keep_correct` of the voxels that the stage before got right stay in the draw, and
    each class gives up to `per_class`, the background `background` times that. Otherwise `per_class` times `classes`
    are drawn evenly, which keeps probabilities unbiased.
    """
    if balanced and correct is not None:
        band = band & (~correct | (random.random(band.shape, np.float32) < keep_correct))
    pools = (
        [np.flatnonzero(band & (label == value)) for value in range(classes)] if balanced else [np.flatnonzero(band)]
    )
    chosen = np.zeros(label.size, bool)
    for index, pool in enumerate(pools):
        wanted = per_class * (classes if not balanced else background if index == 0 else 1)
        chosen[random.choice(pool, min(len(pool), round(wanted)), replace=False)] = True
    return chosen.reshape(label.shape)
