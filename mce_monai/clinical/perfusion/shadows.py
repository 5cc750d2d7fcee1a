"""Telling a shadow from a defect.

A defect holds less blood and also refills more slowly. A shadow only dims the wall, and dims all that lies beyond it on
the same beams.
"""

from typing import NamedTuple

import numpy as np

from mce_monai.clinical.perfusion.clean_wall import USUAL_ROWS
from mce_monai.clinical.perfusion.echo_power import BLACK, power_of
from mce_monai.clinical.perfusion.strips import mean_where, smooth_along
from mce_monai.clinical.perfusion.wall_refill import WallRefill

_UNEVEN_DB = 2.0  # how much darker than the well-lit wall a segment may be by chance
_MOST_EXPLAINED_DB = 3.0  # by a slow refill, since a deep shadow's curve is noise
_DARK_BLOOD_DB = 4.0
_PLACE_MARGIN_DB = 0.7
_LIKE_BLOOD_DB = 7.0
_FLASH_CLIPPING_DB = 7.0  # a flash may be this much brighter than white, and hide as much of a shadow


class Shadows(NamedTuple):
    """Where the wall is shadowed."""

    places: np.ndarray
    """The (70,) mask of the places to keep out of the regions."""
    parts: np.ndarray
    """The (7,) mask of the segments that cannot be analysed."""


def find_shadows(wall: WallRefill) -> Shadows:
    """Find the stretches of wall that are darker than their refill explains, unless their beams are plainly clear."""
    is_late = (wall.times_s < 0) | (wall.times_s >= np.median(wall.times_s))
    cells = _db(mean_where(wall.relative, is_late[:, None, None], axis=0))
    muscle = mean_where(cells, USUAL_ROWS * (wall.kept.mean(axis=0) + 0.05), axis=1)
    dim_blood = _below_usual(_db(wall.blood.power))
    dimmed = smooth_along(_below_usual(muscle), 1.0) + np.maximum(dim_blood - _UNEVEN_DB / 2, 0)
    rate = _db(wall.flows(wall.segment_regions()).beta_per_s)
    allowed = _UNEVEN_DB + np.clip(np.median(rate) - rate - 0.5, 0, _MOST_EXPLAINED_DB)
    most_lost = np.maximum(_most_lost_db(wall), dim_blood)
    loss = np.where(most_lost + 2 * _UNEVEN_DB < dimmed, 0, np.minimum(dimmed, most_lost))
    parts = (wall.of_parts(loss) > allowed) | (wall.of_parts(dim_blood) > _DARK_BLOOD_DB)
    return Shadows((loss > allowed[wall.samples.parts] + _PLACE_MARGIN_DB) & ~parts[wall.samples.parts], parts)


def _db(power: np.ndarray) -> np.ndarray:
    return 10 * np.log10(power + 1e-12)


def _below_usual(levels_db: np.ndarray) -> np.ndarray:
    """How far each level lies below that of the better-lit ones."""
    seen = levels_db[np.isfinite(levels_db)]
    return (np.percentile(seen, 65) if len(seen) else np.nan) - levels_db


def _most_lost_db(wall: WallRefill) -> np.ndarray:
    """The (70,) deepest shadow that the echoes beyond each place, and the wall's own in the flash, leave possible."""
    samples, curve = wall.samples, wall.power_of_level
    beyond, blood_db = _db(power_of(samples.beyond, curve)), np.nanmedian(_db(wall.blood.power))
    is_blood = beyond > blood_db - _LIKE_BLOOD_DB
    tissue = beyond[np.isfinite(beyond) & ~is_blood]
    low, usual, high = np.percentile(tissue, [25, 50, 75]) if len(tissue) else np.zeros(3)
    # Tissue that is black, or was close to it, could hide a shadow of any depth.
    darker = np.where(samples.beyond > BLACK + 10, usual - beyond + 2 * (high - low), 60.0)
    darker = np.where(np.isfinite(beyond), np.where(is_blood, blood_db - beyond + _UNEVEN_DB, darker), np.nan)
    by_beams = np.nan_to_num(smooth_along(mean_where(darker, np.ones(1), axis=1), 2), nan=np.inf)
    in_flash = smooth_along(mean_where(_db(power_of(samples.in_flash, curve)), USUAL_ROWS, axis=1), 2)
    dim_in_flash = np.maximum(_below_usual(in_flash), 0)
    return np.where(dim_in_flash > _DARK_BLOOD_DB, np.inf, np.fmin(by_beams, 3 * dim_in_flash + _FLASH_CLIPPING_DB))
