"""One stage of autocontext: its grid, its tests, and the channels that its forest sees."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage

from mce_monai.autocontext.regions import class_centre, ellipsoid_radius, main_region
from mce_monai.compiled import thread_map
from mce_monai.forest.features import MAX_REACH, TEST_KINDS, Features
from mce_monai.imaging.intensity import to_bytes
from mce_monai.volume.geodesic import geodesic_distance
from mce_monai.volume.grid import Grid, Volume, resample, sizes_in_voxels

_GEODESIC_SCALE_MM = 100.0


@dataclass(frozen=True)
class Stage:
    """The recipe for one iteration's grid and tests. Sizes are in millimetres, so it suits thick slices and thin.

    `tests`, `certainty`, `band_margin`, `near_bias` and `thresholds` mean what they do in `Features`.
    """

    spacing_mm: Sequence[float]
    """The voxel size that the stage works at, for each of two or three axes."""
    tests: Mapping[str, float] = field(default_factory=dict)
    reach_mm: float | Sequence[float] = 30.0
    """The largest displacement of a patch, for all axes or for each."""
    image_patches_mm: Sequence[float] = (0, 10, 20)
    """The sides of the patches on the image; 0 is a single voxel."""
    context_patches_mm: Sequence[float] = (0, 15)
    """The same on the earlier probabilities. The geodesic maps take only the first."""
    margin_mm: float | None = None
    """Classify only this far round what the stage before found; None classifies everything."""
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
    planes: int = 0
    """Above 0, that network is a `PlaneNetwork` instead, which segments so many planes round the long axis."""

    def uses(self, group: str) -> bool:
        """Return whether any of the stage's tests reads maps of `group`, such as "context" or "geodesic"."""
        return any(weight > 0 and group in TEST_KINDS.get(kind, ()) for kind, weight in self.tests.items())

    def features(self, classes: int, *, first: bool) -> Features:
        """Return the forest's recipe in voxels, for a number of `classes` that includes the background.

        The `first` stage has no earlier result, so it gets no context or geodesic channels.
        """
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
        """Choose the one grid on which this stage classifies all frames.

        Args:
            image: the images' grid.
            earlier: each frame's probabilities from the stage before; empty for the first stage.
            outputs: how many classes after the background the grid must hold.

        Returns:
            A grid at the stage's spacing, over the whole image or, with `margin_mm`, round those classes' main regions.
        """
        slice_mm = image.spacing[-1] if self.keep_slices else self.spacing_mm[-1]
        whole = image.with_spacing([*self.spacing_mm[:-1], slice_mm])
        if self.margin_mm is None or not earlier:
            return whole
        found = np.any([main_region(maps) for frame in earlier for maps in frame.values[1 : 1 + outputs]], axis=0)
        return whole.around(found, earlier[0].grid, self.margin_mm)

    def channels(self, image: Volume, earlier: Volume | None, grid: Grid) -> np.ndarray:
        """Build the forest's input for one frame.

        Args:
            image: the (1, X, Y[, Z]) 8-bit image.
            earlier: the (classes, ...) probabilities from the stage before, or None for the first stage.
            grid: the grid to build it on, from `Stage.grid`.

        Returns:
            (C, *grid.shape) 8-bit channels in the order of `Stage.features`. The image comes first and then, as far as
            the stage uses them, the flattened image, each class's earlier probability, the geodesic closeness to each
            class's centre, and the `ellipsoid_radius` of class 1.
        """
        picture = resample(image, grid)
        # Scaled by what lies near, so that a bright structure far away does not set the contrast.
        cumulative = np.cumsum(np.bincount(picture.ravel(), minlength=256)[1:])
        bright_level = 1 + np.searchsorted(cumulative, 0.99 * cumulative[-1])
        picture = to_bytes(np.arange(256) * 230 / bright_level)[picture]
        if self.flatten_mm:
            window = sizes_in_voxels(self.flatten_mm, grid.spacing.tolist())
            if self.keep_slices:
                window[-1] = 1
            shading = ndimage.uniform_filter(picture[0].astype(np.float32), window)
            picture = np.stack([picture[0], to_bytes(picture[0] * (100 / (shading + 10)))])
        if earlier is None:  # all that is known is that pictures are taken with their subject near the middle
            indices = np.indices(grid.shape, sparse=True)
            offsets = (index / size - 0.5 for index, size in zip(indices, grid.shape, strict=True))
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

        def on_grid(probability: np.ndarray) -> np.ndarray:
            return resample(Volume(to_bytes(255 * probability[None]), earlier.affine), grid)

        seeds = [seed_of(maps) for maps in earlier.values[1:]] if self.uses("geodesic") or self.centres_only else []
        if not self.uses("context"):
            context = picture[:0]
        elif self.centres_only:
            context = np.stack([ndimage.maximum_filter(seed, 5) for seed in seeds]) * np.uint8(255)
        else:
            context = np.concatenate(thread_map(on_grid, earlier.values[1:]))
        distances = thread_map(closeness, seeds if self.uses("geodesic") else [])
        if self.uses("ellipsoid"):
            radius = ellipsoid_radius(earlier.values[1], np.linalg.inv(to_grid), grid.shape)
            distances.append(to_bytes(100 * radius)[None])
        return np.concatenate([picture, context, *distances])

    def smoothed(self, probabilities: np.ndarray, grid: Grid) -> np.ndarray:
        """Return (classes, ...) probabilities on `grid`, each class blurred by a Gaussian of `smooth_mm`."""
        return ndimage.gaussian_filter(probabilities, (0, *self.smooth_mm / grid.spacing), mode="nearest", truncate=2.0)
