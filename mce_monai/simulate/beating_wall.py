"""A wall whose every point has a known path, with segments that are weak, still, bulging or late."""

from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage
from scipy.interpolate import RBFInterpolator

from mce_monai.errors import InputError
from mce_monai.imaging.polygons import arc_lengths, points_along
from mce_monai.motion.mesh import (
    APEX,
    LAYERS,
    PLACES,
    POINT_COUNT,
    SEGMENT_COUNT,
    STEPS_PER_SEGMENT,
    border_curves,
    outward_normals,
    strain_curves,
    tangents_of,
    wall_lines,
)
from mce_monai.simulate.parts import contraction

LESION_SHARES = {"none": 0.2, "weak": 0.15, "still": 0.4, "bulging": 0.1, "late": 0.15}
"""The kinds of lesion, and how often each is drawn."""

_STRENGTHS = {"weak": (0.35, 0.6), "still": (0.0, 0.0), "bulging": (-0.35, -0.15)}
_TRUE_VALUES = ("strain_percent", "inward_motion_percent", "thickening_percent")
_PERICARDIUM_MM, _SURROUNDINGS_MM = 3.0, 25.0
_PHASES = np.linspace(0, 1, 401)
_SQUEEZES = np.array([contraction(phase) for phase in _PHASES])


class Lesion(NamedTuple):
    """One or two neighbouring segments that move abnormally."""

    kind: str
    segments: tuple[int, ...] = ()
    """Their places from 0, at the picture's left base, to 5."""
    strength: float = 1.0
    """Their share of the healthy contraction. Below 0 they stretch and bulge."""
    delay_beats: float = 0.0

    @classmethod
    def drawn(cls, random: np.random.RandomState, kind: str = "any") -> "Lesion":
        """Draw a lesion of one `kind` in `LESION_SHARES`, or of `any`."""
        by_chance = str(random.choice(list(LESION_SHARES), p=list(LESION_SHARES.values())))
        kind = by_chance if kind == "any" else kind
        if kind not in LESION_SHARES:
            raise InputError(f"there is no lesion {kind!r}; choose from any, {', '.join(LESION_SHARES)}")
        if kind == "none":
            return cls(kind)
        count = random.randint(1, 3)
        first = random.randint(SEGMENT_COUNT - count + 1)
        segments = tuple(range(first, first + count))
        if kind == "late":
            return cls(kind, segments, delay_beats=random.uniform(0.1, 0.2))
        return cls(kind, segments, strength=random.uniform(*_STRENGTHS[kind]))


class BeatingWall:
    """Moves a wall, and the tissue round it, from an end-diastolic contour towards an end-systolic one.

    Healthy muscle shortens as much as the contours do, unevenly along the wall, and thickens. A lesion keeps its own
    length, place and thickness, so the base beyond it descends less.

    Args:
        ed, es: the (76, 2) landmarks in millimetres.
        lesion: what moves abnormally.
        random: the source of the uneven shortening, the thickening and the pericardium's slip.
    """

    def __init__(self, ed: np.ndarray, es: np.ndarray, lesion: Lesion, random: np.random.RandomState) -> None:
        self.lesion = lesion
        self._inner, across = wall_lines(ed)
        self._normals, self._thickness = outward_normals(self._inner), np.linalg.norm(across, axis=1)
        self._travel = wall_lines(es)[0] - self._inner
        self._steps = np.diff(arc_lengths(self._inner))
        shortening = 1 - arc_lengths(self._inner + self._travel)[-1] / self._steps.sum()

        from_apex = np.abs(np.linspace(-1, 1, POINT_COUNT - 1))
        uneven = ndimage.gaussian_filter1d(random.standard_normal(POINT_COUNT - 1), 3.0)
        profile = np.exp(0.15 * uneven / uneven.std() - random.uniform(0, 0.5) * from_apex)
        self._shortening = shortening * profile / np.average(profile, weights=self._steps)
        self._thickening = max(shortening, 0) * random.uniform(1.2, 2.2)
        self._pericardium_follows = random.uniform(0.2, 0.8)
        self._delay_beats = random.uniform(-0.02, 0.02) * np.linspace(-1, 1, POINT_COUNT)

        in_lesion = np.zeros(POINT_COUNT)
        for segment in lesion.segments:
            in_lesion[segment * STEPS_PER_SEGMENT : (segment + 1) * STEPS_PER_SEGMENT + 1] = 1
        self._in_lesion = ndimage.gaussian_filter1d(in_lesion, 0.6, mode="nearest")
        self._at_rest = self._controls(0.0, 0.0)

    def wall(self, phase: float, vigour: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """Give the (37, 2) material points of the endocardium, and the vectors from them to the epicardium.

        `phase` counts beats from an end-diastole, and `vigour` scales this beat's contraction.
        """
        squeeze = vigour * _squeeze_at(phase)
        own_phase = phase - self._delay_beats - self.lesion.delay_beats * self._in_lesion
        activity = vigour * _squeeze_at(own_phase) * (1 + (self.lesion.strength - 1) * self._in_lesion)
        # The wall is stiff, so its outline bends more gradually than its strain changes.
        lag = ndimage.gaussian_filter1d((activity - squeeze) * np.sum(self._travel * self._normals, axis=1), 1.5)
        path = self._inner + squeeze * self._travel + lag[:, None] * self._normals

        # The points slide along that path, from the apex, until each step has its own length.
        steps = self._steps * (1 - self._shortening * (activity[1:] + activity[:-1]) / 2)
        distances = np.concatenate([[0], np.cumsum(steps)])
        beyond = path[[0, -1]] + 4 * (path[[0, -1]] - path[[3, -4]])
        path = np.concatenate([beyond[:1], path, beyond[1:]])
        inner = points_along(path, arc_lengths(path)[APEX + 1] + distances - distances[APEX])
        return inner, outward_normals(inner) * (self._thickness * (1 + self._thickening * activity))[:, None]

    def moves(self, places: np.ndarray, phases: np.ndarray, vigours: np.ndarray) -> np.ndarray:
        """Give the (T, P, 2) displacements of tissue that rests at (P, 2) `places`, at (T,) phases and vigours."""
        shifts = np.stack([self._controls(*beat) - self._at_rest for beat in zip(phases, vigours, strict=True)], axis=1)
        return RBFInterpolator(self._at_rest, shifts, smoothing=1e-3)(places).swapaxes(0, 1)

    def _controls(self, phase: float, vigour: float) -> np.ndarray:
        """The points between which all tissue is interpolated: the wall, the pericardium, and still surroundings."""
        inner, across = self.wall(phase, vigour)
        epicardium = self._inner + self._thickness[:, None] * self._normals
        tangents, moved = tangents_of(self._normals), inner + across - epicardium
        slip = (1 - self._pericardium_follows) * np.sum(moved * tangents, axis=1, keepdims=True) * tangents
        pericardium = epicardium + _PERICARDIUM_MM * self._normals + moved - slip
        surroundings = epicardium + _SURROUNDINGS_MM * self._normals + 0.2 * moved
        base = self._inner[[0, -1]].mean(axis=0)
        axis = self._inner[APEX] - base
        turns = np.linspace(0, 2 * np.pi, 12, endpoint=False)
        far = base + 0.5 * axis + 1.4 * np.linalg.norm(axis) * np.stack([np.cos(turns), np.sin(turns)], axis=1)
        atrial_roof = base - 0.6 * axis
        layers = [inner + depth * across for depth in LAYERS]
        return np.concatenate([*layers, pericardium, surroundings[::3], far, [atrial_roof]])

    def truth(self, phases: np.ndarray, vigours: np.ndarray) -> dict[str, Any]:
        """Give the true strain, inward motion and thickening in a clip with these (T,) phases and vigours.

        Each beat runs from its longest frame near phase 0 to its shortest, and the values are the means over the beats
        whose systole the clip holds.
        """
        inner, across = np.array([self.wall(*beat) for beat in zip(phases, vigours, strict=True)]).swapaxes(0, 1)
        lengths, beats, of_whole, of_segments = arc_lengths(inner)[:, -1], [], [], []
        for number in range(int(np.ceil(phases[0])), int(np.floor(phases[-1] - 0.5)) + 1):
            near_start = np.flatnonzero(np.abs(phases - number) < 0.15)
            rest = np.flatnonzero((phases >= number + 0.15) & (phases < number + 0.7))
            if len(near_start) and len(rest):
                ed, es = int(near_start[lengths[near_start].argmax()]), int(rest[lengths[rest].argmin()])
                whole, segments = strain_curves(inner[[ed, es]])
                beats.append({"ed_frame": ed, "es_frame": es})
                inward, thickening = border_curves(inner[[ed, es]], across[[ed, es]])
                of_whole.append(whole[1])
                of_segments.append([segments[1], inward[1], thickening[1]])
        if not beats:
            return {"beats": []}
        kinds = [self.lesion.kind if place in self.lesion.segments else "none" for place in range(SEGMENT_COUNT)]
        rows = [
            {"place": place, "lesion": kind} | dict(zip(_TRUE_VALUES, values, strict=True))
            for place, kind, values in zip(PLACES, kinds, np.mean(of_segments, axis=0).T, strict=True)
        ]
        return {"beats": beats, "gls_percent": np.mean(of_whole), "strain": rows}


def _squeeze_at(phases: np.ndarray | float) -> np.ndarray:
    return np.interp(np.mod(phases, 1), _PHASES, _SQUEEZES)
