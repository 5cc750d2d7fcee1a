"""What a scanner paints round its echoes, and writes names on: bars, panels and a grey screen.

Every public function takes an (H, W) picture of signed integer grey levels, about 200 pixels across. Masks have
that shape.
"""

import numpy as np
from scipy import ndimage

from mce_monai.imaging.windows import greatest_within, least_within

_SAME_SHADE, _FAINT, _GREY, _INK = 3, 8, 16, 100  # grey levels
_MARGIN, _LEAST_EDGE, _THICKEST_BAR = 0.12, 0.1, 0.3  # of the picture's size
_SCREEN_SHARE = 0.3  # of the margin
_FADE_ROWS = 4  # a layer of tissue is never level enough to end within so few


def between_bars(picture: np.ndarray) -> tuple[slice, slice]:
    """Give the rows and columns between the bars that run along the picture's sides, whatever lies against them."""
    rows, columns = (slice(_past_seam(own), len(own) - _past_seam(own[::-1])) for own in (picture, picture.T))
    return rows, columns


def _past_seam(picture: np.ndarray) -> int:
    """The row below the last seam near the top, or 0. A seam is a smooth row with a jump below half of its length."""
    top = picture[: int(_THICKEST_BAR * len(picture)) + 3]
    before, last, after = top[:-3], top[1:-2], top[3:]  # the row between the last two may be blurred
    jumps = (last >= _GREY) & (np.abs(after - last) > _FAINT + 3 * np.abs(last - before))
    is_rough = np.abs(last[:, 2:] - last[:, :-2]) > _GREY
    seams = np.flatnonzero((jumps.mean(axis=1) > 0.5) & (is_rough.sum(axis=1) < 0.06 * top.shape[1]))
    return int(seams[-1]) + 2 if seams.size else 0


def ringing(picture: np.ndarray) -> np.ndarray:
    """Find the faint specks of noise or compression that would join letters into a solid area.

    Those along the sector's edge have light on one side only, and are not found.
    """
    return _is_faint_beside(picture, least_within(greatest_within(picture, 5, 5), 5, 5))


def _is_faint_beside(picture: np.ndarray, ink: np.ndarray) -> np.ndarray:
    return (ink > _INK) & (picture < ink // 8)


def grey_screen(picture: np.ndarray) -> np.ndarray:
    """Find a screen that is not black: a plain or evenly shaded area that fills much of the picture's margin.

    It is also looked for one margin further in, because bars may frame it.
    """
    rows, columns = (np.minimum(np.arange(side), np.arange(side)[::-1]) / side for side in picture.shape)
    screen = np.zeros(picture.shape, bool)
    for inset in (0, _MARGIN):
        # Dim or smooth echoes may be of one shade too, but they leave the corners black, or fill the middle.
        corners = picture[np.ix_(*((own >= inset) & (own < inset + _MARGIN) for own in (rows, columns)))]
        if np.count_nonzero(corners < _FAINT) >= 0.25 * corners.size:
            continue
        from_border, level = np.minimum.outer(rows, columns), _without_shading(picture)
        margin = (from_border >= inset) & (from_border < inset + _MARGIN)
        shade, count = _commonest(level[margin & ~screen & (picture >= _GREY)])
        if count > _SCREEN_SHARE * margin.sum():
            found = _areas_of_shade(np.abs(level - shade), margin)
            if found[from_border >= from_border.max() / 2].mean() < 0.5:
                screen |= found
    return screen


def _without_shading(picture: np.ndarray) -> np.ndarray:
    down, across = (np.rint(np.arange(len(own)) * _slope(own)).astype(np.int16) for own in (picture, picture.T))
    return picture - down[:, None] - across


def _commonest(levels: np.ndarray) -> tuple[float, int]:
    """The shade that most of `levels` have, give or take `_SAME_SHADE`, and how many have it."""
    if not levels.size:
        return 0, 0
    least = levels.min()
    counts = np.convolve(np.bincount(levels - least), np.ones(2 * _SAME_SHADE + 1))
    alike = levels[np.abs(levels - (least + counts.argmax() - _SAME_SHADE)) <= _SAME_SHADE]
    return float(alike.mean()), alike.size


def _slope(picture: np.ndarray) -> float:
    """The commonest rise in grey level from one row to the next, where the picture is not black."""
    apart = max(1, len(picture) // 4)
    upper, lower = picture[:-apart, ::3], picture[apart:, ::3]
    return _commonest((lower - upper)[np.minimum(upper, lower) >= _GREY])[0] / apart


def _areas_of_shade(deviation: np.ndarray, margin: np.ndarray) -> np.ndarray:
    """The large areas in `margin` whose `deviation` from a shade is only noise. Echoes have any shade in specks."""
    noise = np.median(deviation[margin & (deviation <= 4 * _SAME_SHADE)])
    alike = (deviation <= 1.5 + 4 * noise) | _is_faint_beside(deviation, greatest_within(deviation, 7, 7))
    parts, count = ndimage.label(alike)
    is_large = np.bincount(parts[margin], minlength=count + 1) > 0.01 * margin.sum()
    return alike & is_large[parts]


def flat_areas(picture: np.ndarray) -> np.ndarray:
    """Find long runs of one shade, with the text between them. The screen must be 0."""
    length = max(picture.shape[1] // 8, 8)
    flat = greatest_within(picture, 1, length) == least_within(picture, 1, length)
    return greatest_within(flat & (picture > 1), 3, length)


def bars(picture: np.ndarray) -> np.ndarray:
    """Find bars and panels of any shade or noise by their form, with all that lies behind them.

    The screen must be 0.
    """
    found = np.zeros(picture.shape, bool)
    for turns in range(4):
        turned, marks = np.rot90(picture, turns), np.rot90(found, turns)
        marks[: _end_of_band(turned)] = True
        for row, columns in _lower_edges(turned):
            marks[: row + 1, columns] = True
    return found


def _end_of_band(picture: np.ndarray) -> int:
    """The row at which a band across the whole top has faded, or 0. A sector never narrows and then widens again."""
    widths = (picture > _FAINT).mean(axis=1)
    rows = int(_THICKEST_BAR * len(widths))
    top, widest = widths[:rows], widths[rows:-rows].max(initial=0)
    is_waist = (top[:-_FADE_ROWS] > 0.9) & (top[_FADE_ROWS:] < 0.4 * widest)
    return int(is_waist.argmax()) + _FADE_ROWS if is_waist.any() else 0


def _lower_edges(picture: np.ndarray) -> list[tuple[int, slice]]:
    """The row and columns of each long, level, sharp edge near the top, with an even light above it and none below."""
    rows = int(_THICKEST_BAR * len(picture))
    if rows < 2:
        return []
    # Two rows are light, the next may be blurred, and two are dark.
    above = np.minimum(picture[:rows], picture[1 : rows + 1])
    below = np.maximum(picture[3 : rows + 3], picture[4 : rows + 4])
    is_edge = (above > _SAME_SHADE) & (below < np.minimum(above // 3, _GREY))
    length = round(_LEAST_EDGE * max(picture.shape))
    is_straight = least_within(is_edge, 1, length)
    if not is_straight.any():
        return []
    is_straight &= greatest_within(above, 1, length) < 1.25 * least_within(above, 1, length) + _GREY
    edges = []
    for row in np.flatnonzero(is_straight.any(axis=1)).tolist():
        # A sector is convex, so that no edge of its own has much of it on the dark side.
        if np.count_nonzero(picture[row + 3 :] > _FAINT) < 0.3 * np.count_nonzero(picture[:row] > _FAINT):
            continue
        # Where the sector touches a bar, the edge is hidden but the light goes on.
        stretch = np.cumsum(above[row] <= _SAME_SHADE)
        for own in np.unique(stretch[is_straight[row]]):
            columns = np.flatnonzero(is_edge[row] & (stretch == own))
            edges.append((row + 2, slice(columns[0], columns[-1] + 1)))
    return edges
