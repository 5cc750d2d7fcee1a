"""AHA segments in the apical views."""

import numpy as np

from mce_monai.clinical.views import standard_view
from mce_monai.shape.wall import axis_coordinates, transmural_lines, wall_part

VIEW_SEGMENTS = {"A4C": (3, 9, 14, 17, 16, 12, 6), "A2C": (4, 10, 15, 17, 13, 7, 1), "A3C": (5, 11, 16, 17, 14, 8, 2)}
"""Each view's AHA segments, from the base at the usual display's left, over the apex, to the base at its right."""

_WALLS = ("anterior", "anteroseptal", "inferoseptal", "inferior", "inferolateral", "anterolateral")
_NAMES = [
    *(f"{level} {wall}" for level in ("basal", "mid") for wall in _WALLS),
    *(f"apical {wall}" for wall in ("anterior", "septal", "inferior", "lateral")),
    "apex",
]
SEGMENT_NAMES = dict(enumerate(_NAMES, start=1))
TERRITORIES = {
    n: artery
    for artery, numbers in (("LAD", (1, 2, 7, 8, 13, 14, 17)), ("RCA", (3, 4, 9, 10, 15)), ("LCx", (5, 6, 11, 12, 16)))
    for n in numbers
}

_LINE_COUNT = 280


def segments_in(view: str, *, mirrored: bool = False) -> tuple[int, ...]:
    """Return the AHA numbers of the seven parts of the wall in a `view`, from the picture's left to its right.

    A `mirrored` picture has left and right the other way round from the usual display.

    Raises:
        InputError: if `standard_view` does not know the view.

    Example:
        >>> segments_in("A4C")
        (3, 9, 14, 17, 16, 12, 6)
    """
    return VIEW_SEGMENTS[standard_view(view)][:: -1 if mirrored else 1]


def transmural_lines_by_part(landmarks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Lay 280 `transmural_lines` across the wall of (76, 2) landmarks, which have the same unit along x and y.

    Returns:
        The lines' (280, 2) inner ends, their (280, 2) outer ends, and the (280,) part of the wall, from 0 to 6, that
        the middle of each lies in.
    """
    inner, outer = transmural_lines(landmarks, _LINE_COUNT)
    return inner, outer, wall_part(*axis_coordinates(landmarks, *((inner + outer) / 2).T))
