"""What the wall is measured against: the power that blood would have at each place and beat."""

from typing import NamedTuple

import numpy as np
from scipy.stats import trim_mean

from mce_monai.clinical.checks import CHECKS
from mce_monai.clinical.perfusion.echo_power import BLACK, WHITE, power_of
from mce_monai.clinical.perfusion.refill_points import Points
from mce_monai.clinical.perfusion.strips import Samples, Strip, mean_where, smooth_along

SATURATED = "cavity saturated"
_REFILLED_S = 3.0  # by then a cavity that the flash has emptied is full again
_LIKE_BLOOD = 0.2  # of the cavity's power
_DOUBT, _GAIN_STEP = 0.4, 0.25  # how much of a small change is doubted; the logarithm of one that is not small
_EMPTIED = 0.06  # of the logarithm
_MOSTLY_WHITE = 0.82  # of the pixels
_MUSCLE = 0.4  # of the logarithm; a cell this far below the blood round it holds a papillary muscle
_REACH = 0.16  # in cavity lengths
_LEAST_SURROUNDINGS, _LEAST_CLEAR_POINTS = 40, 4


class Blood(NamedTuple):
    """The reference for N points and 70 places along the wall."""

    power: np.ndarray
    """(70,) the usual power of blood, carried on from the cavity to the middle of the wall."""
    gain: np.ndarray
    """(N, 70) by how much each point is brighter than usual, through the scanner's gain or the blood's bubbles."""
    is_emptied: np.ndarray
    """(N,) whether the flash has emptied the cavity, so that the gain had to come from the surroundings."""
    is_saturated: np.ndarray
    """(70,) whether the cavity is too white, or too little seen, for its `power` to be known."""
    decay_per_s: float
    """How fast the blood loses its bubbles."""

    @property
    def is_bolus(self) -> bool:
        """Whether the bubbles come or go too fast for the wall's plateau to show its blood volume."""
        return abs(self.decay_per_s) > CHECKS["bolus"].limit.value

    def why_no_volume(self, places: np.ndarray | int) -> str | None:
        """Give the flag of some places along the wall at which `power` is no measure of blood volume, or None."""
        return "bolus" if self.is_bolus else SATURATED if np.mean(self.is_saturated[places]) > 0.5 else None


def blood_reference(points: Points, cavity: Strip, samples: Samples, power_of_level: np.ndarray) -> Blood:
    """Find the reference of each point from its own cavity, and from the surroundings where that cannot serve.

    Args:
        points: the curve's points.
        cavity: the cavity's strip.
        samples: the pixels that it came from.
        power_of_level: the (256,) echo power of each grey level.
    """
    times_s = points.times_s
    is_full = (times_s < 0) | (times_s >= min(_REFILLED_S, np.median(times_s)))
    # After a rise of the gain, only some points may be too white to tell.
    is_white = np.median(cavity.clipped[..., 2:], axis=(1, 2)) > _MOSTLY_WHITE
    is_white &= (is_full & ~is_white).sum() >= _LEAST_CLEAR_POINTS
    is_clear = is_full & ~is_white
    usual = mean_where(cavity.power, is_clear[:, None, None], axis=0)
    carried, is_blood = _carried_to_wall(np.log(usual), samples)
    is_saturated = smooth_along(mean_where(cavity.clipped[is_clear], is_blood, axis=(0, 2)), 3) > _MOSTLY_WHITE
    is_saturated |= not is_blood.any()
    beside = smooth_along(mean_where(cavity.power / usual, is_blood, axis=2), 9, axis=1)
    own = np.log(np.where(np.isfinite(beside), beside, 1))
    shared, (tissue, chambers) = np.median(own, axis=1), _surroundings(points, samples, power_of_level, carried)

    def trend_against(witness: np.ndarray | float) -> np.ndarray:
        return np.polyfit(times_s[is_clear], (shared - witness)[is_clear], 1)

    witnesses = [witness for witness in (tissue, chambers) if witness is not None] or [np.zeros(len(times_s))]
    if is_saturated.mean() > 0.5:
        # The tissue near the wall is flashed too, so at first it may only choose between the gains before and after.
        shared = witnesses[0].copy()
        shared[~is_full] = _gain_while_emptied(times_s, shared, np.stack(witnesses), ~is_full, margin=0)
        return Blood(np.exp(carried), np.broadcast_to(np.exp(shared)[:, None], own.shape), ~is_full, is_saturated, 0.0)
    # Tissue follows the scanner's gain alone. Without any, gain and bubbles each get half of a slow change.
    decay = -trend_against(0.0)[0] / 2 if tissue is None else -trend_against(tissue)[0]
    expected = np.stack([witness + np.polyval(trend_against(witness), times_s) for witness in witnesses])
    is_low = ~is_full & (np.percentile(own, 25, axis=1) < expected[-1] - _EMPTIED)
    is_emptied = ~is_full & (times_s <= times_s[is_low | ~points.at_es].max(initial=-1))
    gain = np.where(is_saturated | is_white[:, None], expected[0][:, None], own)
    shared = np.where(is_white, expected[0], shared)
    if is_emptied.any():
        gain[is_emptied] = _gain_while_emptied(times_s, shared, expected, is_emptied)[:, None]
    return Blood(np.exp(carried), np.exp(gain), is_emptied, is_saturated, float(decay))


def _surroundings(
    points: Points, samples: Samples, power_of_level: np.ndarray, log_blood: np.ndarray
) -> list[np.ndarray | None]:
    """Each point's (N,) log gain in the tissue round the ventricle, and in the other chambers, if those are shown."""
    gains: list[np.ndarray | None] = []
    levels = np.nan_to_num(samples.surroundings)
    usual = np.median(levels, axis=0)
    is_shown = (usual > BLACK + 20) & (usual < WHITE - 4)
    is_chamber = power_of(usual, power_of_level) > _LIKE_BLOOD * np.exp(np.median(log_blood))
    for pixels in (is_shown & ~is_chamber, is_shown & is_chamber):
        if pixels.sum() < _LEAST_SURROUNDINGS:
            gains.append(None)
            continue
        logs = np.log(power_of(levels[:, pixels], power_of_level) + 1e-9)
        by_frame = trim_mean(logs - np.median(logs, axis=0), 0.2, axis=1)
        by_point = np.bincount(samples.points, by_frame) / np.bincount(samples.points)
        # The surroundings move with the beat, so only end-systoles can be compared.
        gains.append(np.interp(points.times_s, points.times_s[points.at_es], by_point[points.at_es]))
    return gains


def _gain_while_emptied(
    times_s: np.ndarray, shared: np.ndarray, expected: np.ndarray, is_emptied: np.ndarray, margin: float = 0.12
) -> np.ndarray:
    """The emptied points' log gains, from the cavity's (N,) before and after, and the (1 or 2, N) that others suggest.

    Those others are noisy, and brighten when the cavity in front of them empties. So they count only as far as they
    agree, a small change is hardly believed, and the gain stays within `margin` of its values at the two ends.
    """
    first, last = np.flatnonzero(is_emptied)[[0, -1]]
    suggested, ends = np.maximum(expected, shared)[:, is_emptied], shared[[max(first - 1, 0), last + 1]]
    steady = np.interp(times_s[is_emptied], times_s[~is_emptied], shared[~is_emptied])
    if first > 0 and np.ptp(ends) > _GAIN_STEP:  # the gain was changed in between, and so it is one of the two
        steady = ends[np.abs(suggested.mean(axis=0) - ends[:, None]).argmin(axis=0)]
    change = np.median([*(suggested - steady), 0 * steady], axis=0) if len(suggested) > 1 else suggested[0] - steady
    estimate = steady + change * (1 - _DOUBT / (1 + (change / _GAIN_STEP) ** 4))
    return np.clip(estimate, ends.min() - margin, ends.max() + margin) if first > 0 else estimate


def _carried_to_wall(logs: np.ndarray, samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    """Lay a plane through the (70, 8) log powers of the cavity near each place, and follow it to the wall.

    Gain falls with depth and towards the sector's edges, and does not stop doing so at the endocardium.

    Returns:
        The (70,) values at the wall, and the (70, 8) mask of the cells of blood.
    """
    cells, seen, values = samples.cavity_places.reshape(-1, 2), np.isfinite(logs).ravel(), np.nan_to_num(logs).ravel()
    offsets = cells - samples.wall_places.mean(axis=1)[:, None]
    terms, nearness = np.dstack([np.ones(offsets.shape[:2]), offsets]), np.exp(-0.5 * (offsets**2).sum(2) / _REACH**2)
    is_blood = seen & (values > np.percentile(values[seen], 70) - 3 * _MUSCLE) if seen.any() else seen
    own_terms = terms.reshape(len(logs), *logs.shape, 3)[np.diag_indices(len(logs))]
    for _ in range(4):
        weights = nearness * (is_blood + 1e-4 * seen) + 1e-12
        weights /= weights.sum(axis=1, keepdims=True)
        normal = np.einsum("pc,pci,pcj->pij", weights, terms, terms) + np.diag([0, 1, 1]) * 0.03**2
        planes = np.linalg.solve(normal, np.einsum("pc,pci->pi", weights * values, terms)[..., None])[..., 0]
        at_own_cells = np.einsum("pri,pi->pr", own_terms, planes)
        is_blood = seen & (values > at_own_cells.ravel() - _MUSCLE / 2)
    return planes[:, 0], is_blood.reshape(logs.shape)
