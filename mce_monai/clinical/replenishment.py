"""The refill after a flash: y = c + a (1 - exp(-beta t))."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from scipy.optimize import least_squares

_BETA_RANGE_PER_S = (0.01, 20.0)
_GAIN_SLOPE = 1.5  # the usual change of log power over one cavity length of the picture: about 0.08 dB/mm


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


def fit_refill(
    times_s: np.ndarray, power: np.ndarray, weights: np.ndarray | None = None, places: np.ndarray | None = None
) -> Refill:
    """Fit at least four positive powers. `weights` are proportional to the number of pixels behind each.

    Speckle multiplies the signal, so errors are taken on a log scale: the dark early points are the most exact.
    Breathing and drift carry a segment through an unevenly lit picture. Given its (N, 2) `places`, in cavity lengths,
    the slope of that light is fitted too, held near zero by a prior, and its doubt widens the errors.
    """
    scale, count = power.max(), len(power)
    logs, roots = np.log(power / scale), np.sqrt(np.ones(count) if weights is None else weights / weights.mean())
    moves = np.zeros((count, 2)) if places is None else _GAIN_SLOPE * (places - np.median(places, axis=0))

    def curve(x: np.ndarray) -> np.ndarray:
        return refill_curve(times_s, np.exp(x[0]), np.exp(x[1]), x[2]) + 1e-9

    def residuals(x: np.ndarray, noise: float) -> np.ndarray:
        return np.append(roots * (np.log(curve(x)) + moves @ x[3:] - logs), noise * x[3:])

    def jacobian(x: np.ndarray, noise: float) -> np.ndarray:
        plateau, beta, decay = np.exp(x[0]), np.exp(x[1]), np.exp(-np.exp(x[1]) * times_s)
        slopes = np.stack([plateau * (1 - decay), (plateau - x[2]) * beta * times_s * decay, decay], axis=1)
        return np.vstack([roots[:, None] * np.c_[slopes / curve(x)[:, None], moves], noise * np.eye(5)[3:]])

    def solve(start: ArrayLike, noise: float) -> Any:
        low, high = [-10, np.log(_BETA_RANGE_PER_S[0]), 0, -9, -9], [5, np.log(_BETA_RANGE_PER_S[1]), 10, 9, 9]
        return least_squares(residuals, start, jacobian, (low, high), args=(noise,))

    freedom, starts = count - 3, [[-0.1, np.log(beta), 0.5 * power.min() / scale, 0, 0] for beta in (0.2, 1.5)]
    best = min((solve(start, 0.05) for start in starts), key=lambda fit: fit.cost)
    best = solve(best.x, max(np.sqrt(2 * best.cost / freedom), 1e-3))  # the prior's weight depends on the noise
    covariance = np.linalg.inv(best.jac.T @ best.jac + 1e-12 * np.eye(5)) * 2 * best.cost / freedom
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
