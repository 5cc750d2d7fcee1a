"""The refill after a flash: y = c + a (1 - exp(-beta t))."""

from typing import NamedTuple

import numpy as np

_LOG_BETAS = np.linspace(np.log(0.02), np.log(15.0), 160)
_USUAL_LOG_BETA, _LOG_BETA_SPREAD = np.log(0.8), 1.0  # a weak prior, which only noisy points let matter
_FLOOR = 0.2  # of the plateau; darker points are no more exact than this one, since clutter and spill add to them
_OUTLIER = 2.0  # standard deviations; a point this far off counts half
_BORROWED_FREEDOM = 6  # how much the other curves' scatter says about one curve's
_LEAST_SCATTER = 0.003


class Refills(NamedTuple):
    """K fitted refill curves, as (K,) arrays. The plateau A = a + c stands for blood volume, and beta for velocity.

    Powers are in the unit of the fitted ones. Each `_error` is the standard error of a logarithm.
    """

    plateau: np.ndarray
    beta_per_s: np.ndarray
    offset: np.ndarray
    """c, the power at time zero."""
    offset_se: np.ndarray
    plateau_error: np.ndarray
    beta_error: np.ndarray
    flow_error: np.ndarray
    """That of A x beta."""
    weights: np.ndarray
    """(K, N): from 1 for a point on its curve, to almost 0 for an outlier."""


def refill_curve(times_s: np.ndarray, plateau: float, beta_per_s: float, offset: float) -> np.ndarray:
    """Return the echo power at `times_s` after the flash, as it rises from `offset` to `plateau` at `beta_per_s`."""
    return plateau + (offset - plateau) * np.exp(-beta_per_s * times_s)


def fit_refills(times_s: np.ndarray, power: np.ndarray, weights: np.ndarray | None = None) -> Refills:
    """Fit the refill curves of one clip, robustly.

    For a given beta the curve is linear in A and c, so all betas are tried, and no start can go wrong. Speckle
    multiplies the signal, so errors count relative to the curve. A beat that is off in most curves counts less in all.

    Args:
        times_s: the (N,) times in seconds, from the first frame after the flash. Points before the flash have negative
            times, and show the plateau. N must be at least 4.
        power: the (K, N) positive, linear echo powers.
        weights: (K, N) numbers in proportion to the points' precision.

    Example:
        >>> times_s = np.arange(10.0)
        >>> fit = fit_refills(times_s, refill_curve(times_s, plateau=2.0, beta_per_s=0.5, offset=0.2)[None])
        >>> print(f"{fit.plateau[0]:.2f} {fit.beta_per_s[0]:.2f}")
        2.00 0.50
    """
    given = np.ones_like(power) if weights is None else weights / weights.mean(axis=1, keepdims=True)
    times, freedom = np.where(times_s < 0, np.inf, times_s), len(times_s) - 3
    fitted, robust, scatter = power, np.ones_like(power), 0.0
    for step in range(6):
        spread = (fitted + _FLOOR * np.percentile(power, 75, axis=1, keepdims=True)) / np.sqrt(given)
        used = robust / spread**2
        profile = _linear_fits(np.exp(-np.exp(_LOG_BETAS)[:, None] * times)[None], power, used)
        misfit = profile.misfit + (scatter * (_LOG_BETAS - _USUAL_LOG_BETA) / _LOG_BETA_SPREAD) ** 2
        log_beta = _lowest_place(misfit)
        decay = np.exp(-np.exp(log_beta)[:, None] * times)
        best = _linear_fits(decay[:, None], power, used)
        fitted = best.plateau + (best.offset - best.plateau) * decay
        residuals = (power - fitted) / spread
        scatter = max(1.48 * np.median(np.abs(residuals)) * np.sqrt(len(times) / freedom), _LEAST_SCATTER)
        off = np.maximum(np.abs(residuals), np.abs(np.median(residuals, axis=0))) / (_OUTLIER * scatter)
        robust = np.maximum(1 / (1 + off**4), 1e-3) if step else robust
    # An outlier adds to the scatter as if it lay at the limit, so that dropping points cannot make a fit look exact.
    own = np.minimum(residuals**2, (_OUTLIER * scatter) ** 2).sum(axis=1) / freedom
    variance = (freedom * own + _BORROWED_FREEDOM * np.median(own)) / (freedom + _BORROWED_FREEDOM)
    variance = np.maximum(variance * (1 + 3 / freedom), _LEAST_SCATTER**2)[:, None]  # with Student's wider tails
    chances = np.exp((misfit.min(axis=1, keepdims=True) - misfit) / (2 * variance))
    chances /= chances.sum(axis=1, keepdims=True)

    def error(values: np.ndarray, at_best: np.ndarray, given_beta: np.ndarray | float = 0.0) -> np.ndarray:
        return np.sqrt((chances * ((values - at_best) ** 2 + variance * given_beta)).sum(axis=1))

    log_plateau, log_best = np.log(profile.plateau), np.log(best.plateau)
    of_plateau = best.plateau_variance / best.plateau**2
    return Refills(
        plateau=best.plateau[:, 0],
        beta_per_s=np.exp(log_beta),
        offset=best.offset[:, 0],
        offset_se=error(profile.offset, best.offset, best.offset_variance),
        plateau_error=error(log_plateau, log_best, of_plateau),
        beta_error=error(_LOG_BETAS, log_beta[:, None]),
        flow_error=error(log_plateau + _LOG_BETAS, log_best + log_beta[:, None], of_plateau),
        weights=robust,
    )


class _LinearFits(NamedTuple):
    """For K curves and B betas, as (K, B) arrays. The variances are those for a scatter of 1."""

    plateau: np.ndarray
    offset: np.ndarray
    misfit: np.ndarray
    plateau_variance: np.ndarray
    offset_variance: np.ndarray


def _linear_fits(decay: np.ndarray, power: np.ndarray, weights: np.ndarray) -> _LinearFits:
    """Weighted least squares of (K, N) `power` for each of the (1 or K, B, N) curves exp(-beta t), with c >= 0."""
    rise, power, weights = 1 - decay, power[:, None], weights[:, None]

    def total(values: np.ndarray) -> np.ndarray:
        return (weights * values).sum(axis=2)

    rise_rise, rise_decay, decay_decay = total(rise * rise), total(rise * decay), total(decay * decay)
    determinant = rise_rise * decay_decay - rise_decay**2 + 1e-12 * rise_rise**2
    offset = np.maximum((rise_rise * total(decay * power) - rise_decay * total(rise * power)) / determinant, 0)
    plateau = np.maximum((total(rise * power) - offset * rise_decay) / rise_rise, 1e-3 * power.min(axis=2))
    misfit = total((power - plateau[..., None] * rise - offset[..., None] * decay) ** 2)
    return _LinearFits(plateau, offset, misfit, decay_decay / determinant, rise_rise / determinant)


def _lowest_place(misfit: np.ndarray) -> np.ndarray:
    """The (K,) log betas at which a parabola through the lowest of the (K, B) misfits is least."""
    best = np.clip(misfit.argmin(axis=1), 1, len(_LOG_BETAS) - 2)
    left, middle, right = (misfit[np.arange(len(misfit)), best + step] for step in (-1, 0, 1))
    shift = np.clip((left - right) / (2 * np.maximum(left - 2 * middle + right, 1e-30)), -1, 1)
    return np.interp(best + shift, np.arange(len(_LOG_BETAS)), _LOG_BETAS)
