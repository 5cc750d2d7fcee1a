"""The refill of one clip's wall under one grey curve, in its segments and along its length."""

from functools import cached_property

import numpy as np

from mce_monai.clinical.perfusion.blood_reference import blood_reference
from mce_monai.clinical.perfusion.clean_wall import USUAL_ROWS, muscle_cells
from mce_monai.clinical.perfusion.refill_points import Points
from mce_monai.clinical.perfusion.segment_flow import Flows, wall_flows, with_halves
from mce_monai.clinical.perfusion.strips import PLACE_COUNT, WALL_DEPTHS, Samples, linear_strips, mean_where
from mce_monai.shape.wall import PART_COUNT

HALVES = np.stack([WALL_DEPTHS <= 0.5, WALL_DEPTHS >= 0.5])
"""(2, 13) masks of the inner and the outer rows of the wall's strip."""
_EMPTIED_WEIGHT = 0.8
_BEFORE_FLASH_WEIGHT = 0.8
_FRAMES_FOR_HALF_WEIGHT = 0.7  # pooling more frames averages speckle out, but not what differs between beats


class WallRefill:
    """The wall's power against the blood's, from which any region's refill can be fitted.

    Args:
        samples: the clip's pixels.
        points: its N points.
        power_of_level: the (256,) echo power of each grey level.
        kept: the cells to measure, if they have been chosen already.

    Attributes:
        blood: the reference.
        relative: the wall's (N, 70, 13) power as a share of it.
        kept: the (N, 70, 13) mask of the cells that show muscle.
        parts: the (7, 70) mask of each segment's places.
    """

    def __init__(
        self,
        samples: Samples,
        points: Points,
        power_of_level: np.ndarray,
        kept: np.ndarray | None = None,
    ) -> None:
        self.samples, self.power_of_level = samples, power_of_level
        self.times_s, self.gap_s = points.times_s, points.gap_s
        self.wall, cavity = linear_strips(samples, power_of_level)
        self.blood = blood_reference(points, cavity, samples, power_of_level)
        self.relative = self.wall.power / (self.blood.gain * self.blood.power)[..., None]
        self.kept = muscle_cells(self.relative, self.times_s) if kept is None else kept
        self.parts = samples.parts == np.arange(PART_COUNT)[:, None]

    @cached_property
    def coverage(self) -> np.ndarray:
        """The (70,) share of the wall that lies in the sector."""
        return np.isfinite(self.relative[..., USUAL_ROWS]).mean(axis=(0, 2))

    def of_parts(self, values: np.ndarray) -> np.ndarray:
        """Give each segment's mean of (..., 70) values along the wall, as (7, ...)."""
        return np.stack([mean_where(values, places, axis=-1) for places in self.parts])

    def muscle_share(self, regions: np.ndarray) -> np.ndarray:
        """Give the (K,) share of each of some (K, 70, 13) regions that shows muscle, as weighted by them."""
        return mean_where(self.kept.mean(axis=0)[None], regions, axis=(1, 2))

    def curves(self, regions: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        """Give the (K, N) mean relative power, or other `values`, of the muscle in regions of (K, 70, 13) weights."""
        cells = regions.reshape(len(regions), -1).astype(float)
        kept = self.kept.reshape(len(self.times_s), -1).T
        sums = cells @ (np.nan_to_num(self.relative if values is None else values).reshape(kept.shape[::-1]).T * kept)
        totals = cells @ kept  # tiny in a window that lies far from all muscle, so no floor may be put under them
        return np.divide(sums, totals, out=np.full_like(sums, np.nan), where=totals > 0)

    def flows(self, regions: np.ndarray) -> Flows:
        """Fit the refill in regions of (K, 70, 13) weights. One without muscle gets figures that mean nothing."""
        relative, frames = self.curves(regions), np.bincount(self.samples.points)
        weights = frames / (frames + _FRAMES_FOR_HALF_WEIGHT) * np.where(self.blood.is_emptied, _EMPTIED_WEIGHT, 1)
        weights = weights * np.where(self.times_s < 0, _BEFORE_FLASH_WEIGHT, 1)
        # A point that is mostly black or white is hardly more than a bound.
        shown = np.clip(1.1 - np.nan_to_num(self.curves(regions, self.wall.clipped), nan=1), 0.1, 1)
        usual = np.nan_to_num(mean_where(relative, np.ones(1), axis=0), nan=1.0)
        filled = np.where(np.isfinite(relative), relative, usual)
        return wall_flows(self.times_s, filled, weights * shown, gap_s=self.gap_s, decay_per_s=self.blood.decay_per_s)

    def segment_regions(self, is_lit: np.ndarray | None = None) -> np.ndarray:
        """Give the (7, 70, 13) masks of the segments, perhaps of only those of the (70,) places that are lit."""
        places = self.parts & (np.ones(PLACE_COUNT, bool) if is_lit is None else is_lit)
        return places[..., None] & USUAL_ROWS

    def segment_flows(self, regions: np.ndarray) -> Flows:
        """Fit regions as `flows` does, with errors that include the contour's."""
        return with_halves(self.flows(regions), self.flows(np.concatenate([regions & half for half in HALVES])))
