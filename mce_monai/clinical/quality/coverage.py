"""Whether the whole ventricle is in the picture. A network draws a plausible contour even where nothing was scanned."""

import numpy as np

from mce_monai.clinical.areas import cavity_area
from mce_monai.clinical.findings import Findings
from mce_monai.imaging.polygons import arc_lengths, outline_normals, points_along, signed_area, signed_distance
from mce_monai.shape.landmarks import ENDOCARDIUM, LEFT_HINGE, RIGHT_HINGE, cavity_length
from mce_monai.shape.wall import transmural_lines

_WALL_SEEN = 0.035  # in cavity lengths; a border is placed by the tissue that lies this far behind it
_ATRIUM_SEEN = 0.1  # the same for the mitral plane, which the picture's lower edge is easily mistaken for
_WHOLE_WALL = 0.1  # in cavity lengths
_STRETCHES, _LEAST_LIT, _SHADOWED = 8, 20, 0.4
_PHASES = 3
_POINTS, _LOWER_POINTS = 100, 33


def unseen_share(outline: np.ndarray, fan: np.ndarray, reach: float) -> float:
    """Give the share of a closed (N, 2) outline where the place `reach` outside it is not in the (M, 2) `fan`."""
    return float(
        _is_unseen(
            _evenly_spaced(np.concatenate([outline, outline[:1]])), fan, reach * np.sign(signed_area(outline))
        ).mean()
    )


def assess_coverage(landmarks: np.ndarray, fan: np.ndarray) -> Findings:
    """Measure how much of the cavity's border was not scanned, and take the signs of that.

    Args:
        landmarks: (T, 76, 2) landmarks, of which those with the largest cavity are judged.
        fan: the (N, 2) outline of what was scanned. Both have the same unit along x and y.
    """
    largest = np.argsort(cavity_area(landmarks))[-max(len(landmarks) // 8, 1) :]
    points = np.median(landmarks[largest], axis=0)
    length, outwards = cavity_length(points), np.sign(signed_area(points[ENDOCARDIUM]))
    lines = {_WALL_SEEN: points[ENDOCARDIUM], _ATRIUM_SEEN: points[[RIGHT_HINGE, LEFT_HINGE]]}
    wall, base = (
        _is_unseen(_evenly_spaced(line), fan, outwards * reach * length).mean() for reach, line in lines.items()
    )
    unseen = np.average([wall, base], weights=[arc_lengths(line)[-1] for line in lines.values()])
    # Where a side wall is cut off, the network draws one just inside the edge, so that its border seems to be seen.
    is_cut = _is_unseen(_evenly_spaced(points[ENDOCARDIUM]), fan, outwards * _WHOLE_WALL * length)
    side_wall = max(is_cut[:_LOWER_POINTS].mean(), is_cut[-_LOWER_POINTS:].mean())
    signs = {"border_unseen": unseen, "base_unseen": base, "side_wall_cut": side_wall, "border_cut": is_cut.mean()}
    return Findings({"unseen_border_percent": 100 * unseen}, signs=signs)


def assess_visibility(frames: np.ndarray, landmarks_px: np.ndarray, flash: np.ndarray) -> Findings:
    """Take the signs of whether the wall is lost in white or in black, or a shadow passes over it.

    Args:
        frames: the (T, H, W) 8-bit frames.
        landmarks_px: their (T, 76, 2) landmarks.
        flash: the (T,) mask of flash frames. A clip that has any is not searched for shadows, since its wall must go
            dark.
    """
    usual = np.median(landmarks_px, axis=0)
    inner, outer = transmural_lines(usual, _STRETCHES * 6)
    # These places stay where they are, and reach far enough to hold the wall at every phase.
    places = inner[:, None] + np.linspace(-0.4, 1.6, 11)[:, None] * (outer - inner)[:, None]
    x, y = np.moveaxis(np.clip(np.rint(places), 0, np.array(frames.shape[:0:-1]) - 1).astype(int), -1, 0)
    levels = frames[:, y, x][~flash]
    signs = {"white_share": np.mean(levels[..., 3:8] >= 250)}
    # Under contrast it is the cavity that shows the border.
    signs["border_level"] = max(np.median(levels[..., 3:8].mean(axis=-1)), np.median(levels[..., 0]))
    stretches = levels.reshape(len(levels), _STRETCHES, -1).mean(axis=2)
    lit = _usual_at_each_phase(stretches, cavity_area(landmarks_px[~flash]))
    is_dark = ((stretches < _SHADOWED * lit) & (lit > _LEAST_LIT)).any(axis=1)
    if not flash.any():
        signs |= {"dark_share": is_dark.mean(), "dark_frames": is_dark.sum(), "frames": len(is_dark)}
    return Findings(signs=signs)


def _usual_at_each_phase(levels: np.ndarray, area: np.ndarray) -> np.ndarray:
    """The bright quartile of (T, N) levels among frames with a like cavity, since a wall may fade with every beat."""
    smallest, largest = np.percentile(area, [5, 95])
    phases = np.digitize(area, np.linspace(smallest, largest, _PHASES + 1)[1:-1])
    usual = np.empty_like(levels)
    for phase in np.unique(phases):
        usual[phases == phase] = np.percentile(levels[phases == phase], 75, axis=0)
    return usual


def _evenly_spaced(line: np.ndarray) -> np.ndarray:
    return points_along(line, (np.arange(_POINTS) + 0.5) / _POINTS * arc_lengths(line)[-1])


def _is_unseen(points: np.ndarray, fan: np.ndarray, reach: float) -> np.ndarray:
    return signed_distance(fan, *(points + reach * outline_normals(points, closed=False)).T) < 0
