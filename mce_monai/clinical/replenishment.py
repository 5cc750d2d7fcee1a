"""The refill after a flash: y = c + a (1 - exp(-beta t))."""

from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.optimize import least_squares

_BETA_RANGE_PER_S = (0.01, 20.0)


class Refill(NamedTuple):
    """The plateau A = a + c stands for blood volume and beta for velocity. Each `_se` is a standard error."""

    plateau: float
    beta_per_s: float
    offset: float
    plateau_se: float
    beta_se: float
    offset_se: float
    flow_se: float
    """Of A x beta."""
    beta_interval: tuple[float, float]
    """95%."""


def refill_curve(times_s: np.ndarray, plateau: float, beta_per_s: float, offset: float) -> np.ndarray:
    return plateau + (offset - plateau) * np.exp(-beta_per_s * times_s)


def fit_refill(times_s: np.ndarray, power: np.ndarray, weights: np.ndarray | None = None) -> Refill:
    """Fit at least four positive powers. `weights` are proportional to the number of pixels behind each.

    Speckle multiplies the signal, so errors are taken on a log scale: the dark early points are the most exact.
    """
    scale = power.max()
    logs, roots = np.log(power / scale), np.sqrt(np.ones(len(power)) if weights is None else weights / weights.mean())

    def curve(x: np.ndarray) -> np.ndarray:
        return refill_curve(times_s, np.exp(x[0]), np.exp(x[1]), x[2]) + 1e-9

    def jacobian(x: np.ndarray) -> np.ndarray:
        plateau, beta, decay = np.exp(x[0]), np.exp(x[1]), np.exp(-np.exp(x[1]) * times_s)
        return (
            np.stack([plateau * (1 - decay), (plateau - x[2]) * beta * times_s * decay, decay], axis=1)
            * (roots / curve(x))[:, None]
        )

    bounds = ([-10, np.log(_BETA_RANGE_PER_S[0]), 0], [5, np.log(_BETA_RANGE_PER_S[1]), 10])
    starts = ([-0.1, np.log(beta), 0.5 * power.min() / scale] for beta in (0.2, 1.5))
    fits = (least_squares(lambda x: roots * (np.log(curve(x)) - logs), start, jacobian, bounds) for start in starts)
    best = min(fits, key=lambda fit: fit.cost)
    freedom = len(power) - 3
    covariance = np.linalg.inv(best.jac.T @ best.jac + 1e-12 * np.eye(3)) * 2 * best.cost / freedom
    plateau, beta, errors = scale * np.exp(best.x[0]), np.exp(best.x[1]), np.sqrt(np.abs(np.diag(covariance)))
    factor = np.exp(min(stats.t.ppf(0.975, freedom) * errors[1], 50))
    flow_se = plateau * beta * np.sqrt(abs(covariance[:2, :2].sum()))
    return Refill(
        plateau,
        beta,
        scale * best.x[2],
        plateau * errors[0],
        beta * errors[1],
        scale * errors[2],
        flow_se,
        (beta / factor, beta * factor),
    )
