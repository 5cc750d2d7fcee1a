"""Cavity volume by the method of discs."""

from typing import Any, NamedTuple

import numpy as np

from mce_monai.shape.landmarks import ENDO_APEX, ENDOCARDIUM, base_of

DISC_COUNT = 20
_MUSCLE_G_PER_ML = 1.05


class Discs(NamedTuple):
    """The length of the cavity's long axis, and its (20,) widths from base to apex, in the landmarks' unit.

    Both may have leading axes, such as one for the frames.
    """

    length: Any
    diameters: np.ndarray


def discs_of(landmarks: np.ndarray) -> Discs:
    """Cut the cavity of (..., 76, 2) landmarks, with the same unit along x and y, into 20 discs of equal height.

    The discs lie at right angles to the long axis, which runs from the middle of the mitral plane to the apex.
    """
    return discs_in(landmarks[..., ENDOCARDIUM, :], base_of(landmarks), landmarks[..., ENDO_APEX, :])


def discs_in(outline: np.ndarray, base: np.ndarray, tip: np.ndarray) -> Discs:
    """Cut what closed (..., N, 2) outlines hold between the points `base` and `tip` into 20 discs of equal height."""
    axis = (tip - base) @ [1, 1j]
    places = (((outline - base[..., None, :]) @ [1, 1j]) / axis[..., None])[..., None, :]  # the axis runs from 0 to 1
    x0, y0 = places.imag, places.real
    x1, y1 = np.roll(x0, -1, axis=-1), np.roll(y0, -1, axis=-1)
    levels = (np.arange(DISC_COUNT)[:, None] + 0.5) / DISC_COUNT
    # Each edge that crosses a level counts with the sign of its direction, so the sum is the width inside.
    crossing = (y0 <= levels).astype(float) - (y1 <= levels)
    across = x0 + (levels - y0) * ((x1 - x0) / np.where(y1 == y0, 1, y1 - y0))
    return Discs(np.abs(axis), np.abs(axis)[..., None] * np.abs((crossing * across).sum(axis=-1)))


def mean_discs(beats: Discs) -> dict[str, Any]:
    """Give the mean of the discs of several beats in plain values, as `Discs(**values)` takes them."""
    return {"length": np.mean(beats.length), "diameters": np.mean(beats.diameters, axis=0)}


def wall_mass_g(outer_ml: float, cavity_ml: float) -> float:
    """Give the mass of the muscle between the epicardium's volume and the cavity's, at 1.05 g/mL."""
    return _MUSCLE_G_PER_ML * (outer_ml - cavity_ml)


def disc_volume(first: Discs, second: Discs | None = None) -> Any:
    """Compute the cavity's volume by the method of discs (Simpson's rule).

    Args:
        first: the discs of one view, which alone are taken to be round.
        second: those of a view at right angles to it. The discs are then elliptic, and the longer axis counts.

    Returns:
        The volume in thousands of cubic units, which is millilitres for discs in millimetres. It has the discs' leading
        axes.

    Example:
        >>> cylinder = Discs(length=80.0, diameters=np.full(DISC_COUNT, 40.0))
        >>> round(float(disc_volume(cylinder)), 1)
        100.5
    """
    second = second or first
    section = np.pi / 4 * np.mean(np.multiply(first.diameters, second.diameters), axis=-1)
    return section * np.maximum(first.length, second.length) / 1000
