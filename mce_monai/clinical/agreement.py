"""Agreement of a measure with its reference."""

import numpy as np
from numpy.typing import ArrayLike


def agreement(measured: ArrayLike, reference: ArrayLike) -> dict[str, float]:
    """Compare paired values by their correlation, and by Bland and Altman's bias and 95% limits of agreement.

    Args:
        measured: the (N,) values under test.
        reference: the (N,) values that they should equal, in the same unit.

    Returns:
        `n`, the number of pairs that are finite, and `missing`, the number that are not. With at least two finite pairs
        there are also Pearson's `r`, the `icc` of absolute agreement and, of measured less reference, `bias`, `sd`,
        `lower_limit`, `upper_limit` and `mean_absolute_error`.

    Example:
        >>> result = agreement([52, 61, 70, np.nan], [50, 60, 70, 55])
        >>> result["n"], result["missing"], result["bias"], result["sd"]
        (3, 1, 1.0, 1.0)
    """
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
        "icc": _intraclass_correlation(pairs),
        "bias": bias,
        "sd": spread,
        "lower_limit": bias - 1.96 * spread,
        "upper_limit": bias + 1.96 * spread,
        "mean_absolute_error": float(np.abs(errors).mean()),
    }


def _intraclass_correlation(pairs: np.ndarray) -> float:
    """ICC(2,1) of (2, N) values: two-way random effects, absolute agreement, single measures."""
    count, errors = pairs.shape[1], pairs[0] - pairs[1]
    of_cases, of_readers, of_error = (
        2 * pairs.mean(axis=0).var(ddof=1),
        count * errors.mean() ** 2 / 2,
        errors.var(ddof=1) / 2,
    )
    total = of_cases + of_error + 2 * (of_readers - of_error) / count
    return float((of_cases - of_error) / total) if total > 0 else float("nan")
