"""Agreement of a measure with its reference."""

import numpy as np
from numpy.typing import ArrayLike


def agreement(measured: ArrayLike, reference: ArrayLike) -> dict[str, float]:
    """Correlation, and Bland and Altman's bias and 95% limits. Pairs with a NaN are counted as `missing`."""
    pairs = np.array([measured, reference], dtype=float)
    complete = np.isfinite(pairs).all(axis=0)
    result: dict[str, float] = {"n": int(complete.sum()), "missing": int((~complete).sum())}
    if complete.sum() < 2:
        return result
    pairs = pairs[:, complete]
    errors = pairs[0] - pairs[1]
    bias, spread = float(errors.mean()), float(errors.std(ddof=1))
    return result | {
        "r": float(np.corrcoef(pairs)[0, 1]) if np.ptp(pairs, axis=1).all() else float("nan"),
        "bias": bias,
        "sd": spread,
        "lower_limit": bias - 1.96 * spread,
        "upper_limit": bias + 1.96 * spread,
        "mean_absolute_error": float(np.abs(errors).mean()),
    }
