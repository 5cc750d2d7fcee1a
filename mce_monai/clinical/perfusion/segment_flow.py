"""Each segment's beta, blood volume and flow with their 95% intervals, or the reason why there is no figure."""

from typing import NamedTuple

import numpy as np

from mce_monai.clinical.findings import Row
from mce_monai.clinical.perfusion.replenishment import Refills, fit_refills

TISSUE_G_PER_ML = 1.05
Z_95 = 1.96
# Standard errors of logarithms that no one clip shows, from simulated subjects that served for no reported figure.
SHAPE_ERROR = 0.07
"""Of beta and flow, since no refill is exactly exponential. It is the same at rest and under stress."""
NORMALISATION_ERROR = 0.17
"""Of blood volume and flow, since wall and cavity are not lit alike. It is the same in two clips of one view."""
_CONTOUR_SHARE = 0.2  # of the difference between the wall's inner and outer half
_USUAL_TISSUE_SHARE = 0.05  # of the plateau
_CLEAR = 0.6  # standard errors
_CLEANEST = 30  # as a percentile of the regions
_NO_REFILL_VOLUME = 0.015  # of the blood's power
_WEAK_FLASH, _MUCH_STILL_ECHO = 0.25, 0.35  # of the plateau
_LARGEST_ERROR, _SMALL_ERROR = 0.45, 0.15


class Flows(NamedTuple):
    """What K refill curves say about the blood in the wall, as (K,) arrays. Errors are those of logarithms."""

    fit: Refills
    beta_per_s: np.ndarray
    volume: np.ndarray
    """The plateau of the bubbles alone, as a share of the blood's power."""
    still_share: np.ndarray
    """How much of the plateau is echo that the flash did not touch: tissue, clutter and spill."""
    survived: float
    """The share of the wall's bubbles that outlived the flash."""
    beta_error: np.ndarray
    flow_error: np.ndarray
    """Without `SHAPE_ERROR` and `NORMALISATION_ERROR`, which cancel in a reserve."""

    @property
    def flow_per_s(self) -> np.ndarray:
        """Volume times beta."""
        return self.volume * self.beta_per_s


def wall_flows(
    times_s: np.ndarray, relative: np.ndarray, weights: np.ndarray, *, gap_s: float, decay_per_s: float
) -> Flows:
    """Fit the refill in K regions of one clip.

    The first frame's power has three causes: echo that never goes, bubbles that outlived the flash, and the refill
    since time zero. The last two are the same for the whole wall, so the cleanest regions show them, and whatever a
    region has beyond that is no blood volume.

    Args:
        times_s: the (N,) times from the first frame after the flash; negative before it.
        relative: the (K, N) powers as shares of the blood's.
        weights: their (K, N) precisions.
        gap_s: how long before that first frame the flash may have ended.
        decay_per_s: how fast the blood loses its bubbles. The wall lags behind that, which looks like a slower refill.
    """
    fit = fit_refills(times_s, relative, weights)
    rising = np.clip(1 - fit.offset / fit.plateau, 0.02, 1)
    is_clear = fit.beta_error <= max(np.median(fit.beta_error), _SMALL_ERROR)
    explained = -np.log(np.minimum(rising + _USUAL_TISSUE_SHARE, (1 + rising) / 2))
    zero_s = min(gap_s, float(np.median((explained / fit.beta_per_s)[is_clear])))
    survived = -np.expm1(-max(np.percentile((explained - fit.beta_per_s * zero_s)[is_clear], _CLEANEST), 0))
    usual_beta = np.median(fit.beta_per_s[is_clear])
    still = 1 - rising * np.exp(np.minimum(fit.beta_per_s * zero_s, 3)) / (1 - survived)
    doubt = np.hypot(fit.offset_se / fit.plateau / rising, zero_s * np.abs(fit.beta_per_s - usual_beta) / 2)
    still = np.clip(still * still**2 / (still**2 + doubt**2), 0, 0.98)
    beta = np.maximum(fit.beta_per_s + decay_per_s, fit.beta_per_s / 2)
    volume = fit.plateau * (1 - still) * fit.beta_per_s / beta
    flow_error = np.sqrt(fit.flow_error**2 + (doubt * np.minimum(3 * still, 1)) ** 2 + (np.median(explained) / 5) ** 2)
    return Flows(fit, beta, volume, still, float(survived), fit.beta_error * fit.beta_per_s / beta, flow_error)


def with_halves(whole: Flows, halves: Flows) -> Flows:
    """Revise K regions by their 2K inner and outer `halves`.

    Where the two differ, one curve through both follows the slower, so their mean flow takes over. Any
    difference also widens the errors, since a contour's error mixes the halves in other shares.
    """

    def difference(values: np.ndarray) -> np.ndarray:
        return np.abs(np.diff(np.log(values).reshape(2, -1), axis=0))[0]

    def widened(error: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.hypot(error, _CONTOUR_SHARE * np.minimum(difference(values), 1.5))

    clearness = difference(halves.beta_per_s) / np.linalg.norm(halves.beta_error.reshape(2, -1), axis=0)
    mixed = halves.flow_per_s.reshape(2, -1).sum(axis=0) / halves.volume.reshape(2, -1).sum(axis=0)
    return whole._replace(
        beta_per_s=whole.beta_per_s * (mixed / whole.beta_per_s) ** np.clip(clearness - _CLEAR, 0, 1),
        beta_error=widened(whole.beta_error, halves.beta_per_s),
        flow_error=widened(whole.flow_error, halves.flow_per_s),
    )


def refill_statuses(times_s: np.ndarray, relative: np.ndarray, flows: Flows) -> list[str]:
    """Say for each of the (K, N) curves of `wall_flows` whether it is `ok`, or else why not."""
    after = times_s[times_s >= 0]
    first, late = relative[:, times_s >= 0][:, 0], relative[:, -max(len(after) // 3, 1) :].mean(axis=1)
    failures = {
        "no_refill": (late - first < _NO_REFILL_VOLUME / 2) & (late < 2 * _NO_REFILL_VOLUME),
        "too_fast": (late < 1.25 * first) | (flows.beta_per_s * after[1] > 4),
        "plateau_not_reached": flows.beta_per_s * after[-1] < (1.0 if times_s[0] < 0 else 1.5),
        "too_noisy": np.maximum(flows.beta_error, flows.flow_error) > _LARGEST_ERROR,
    }
    return np.select(list(failures.values()), list(failures), "ok").tolist()


def with_interval(name: str, unit: str, value: float, error: float) -> Row:
    """Give a positive value and the ends of its 95% interval, from the standard `error` of its logarithm.

    Example:
        >>> {name: round(value, 2) for name, value in with_interval("beta", "_per_s", 0.5, 0.1).items()}
        {'beta_per_s': 0.5, 'beta_low_per_s': 0.41, 'beta_high_per_s': 0.61}
    """
    factor = float(np.exp(Z_95 * error))
    return {f"{name}{unit}": value, f"{name}_low{unit}": value / factor, f"{name}_high{unit}": value * factor}


def flow_row(flows: Flows, index: int, blood_power: float, *, no_volume: str | None, is_absolute: bool) -> Row:
    """Give the figures of one region as columns of `perfusion.csv`.

    Args:
        flows, index: the region.
        blood_power: what its powers were divided by, with white as 1.
        no_volume: why that power is no measure of blood volume, if it is not. All that depends on it is then NaN.
        is_absolute: whether flow may be given in mL/min/g; otherwise that is NaN.
    """
    fit, beta, volume = flows.fit, flows.beta_per_s[index], np.nan if no_volume else flows.volume[index]
    plateau, offset = blood_power * fit.plateau[index], blood_power * fit.offset[index]
    beta_error = float(np.hypot(flows.beta_error[index], SHAPE_ERROR))
    flow_error = float(np.linalg.norm([flows.flow_error[index], SHAPE_ERROR, NORMALISATION_ERROR]))
    absolute = volume * beta * (60 / TISSUE_G_PER_ML if is_absolute else np.nan)  # Vogel et al., JACC 2005
    flags = {
        no_volume or "": bool(no_volume),
        "weak flash": flows.survived > _WEAK_FLASH,
        "clutter or spill was subtracted": flows.still_share[index] > _MUCH_STILL_ECHO,
    }
    return {
        **with_interval("beta", "_per_s", beta, beta_error),
        "beta_se_per_s": beta * beta_error,
        "relative_blood_volume": volume,
        **with_interval("relative_flow", "_per_s", volume * beta, flow_error),
        **with_interval("flow", "_ml_per_min_per_g", absolute, flow_error),
        "flow_se_ml_per_min_per_g": absolute * flow_error,
        "curve_rate_per_s": fit.beta_per_s[index],
        "plateau": plateau,
        "plateau_se": plateau * fit.plateau_error[index],
        "rise": plateau - offset,
        "offset": offset,
        "offset_se": blood_power * fit.offset_se[index],
        "still_echo": plateau * flows.still_share[index],
        "a_beta_per_s": plateau * fit.beta_per_s[index],
        "a_beta_se_per_s": plateau * fit.beta_per_s[index] * fit.flow_error[index],
        "flags": "; ".join(flag for flag, raised in flags.items() if raised),
    }
