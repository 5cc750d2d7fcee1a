"""A beating four-chamber heart as a function of place and time.

Its own axes are in millimetres: z runs from the left ventricle's apex to its base, and the right heart lies towards -x.
"""

import numpy as np
from scipy.spatial.transform import Rotation

from mce_monai.simulate.parts import END_SYSTOLE, contraction, soft_inside


def _ellipsoid(x: np.ndarray, y: np.ndarray, z: np.ndarray, centre: tuple, radii: tuple) -> np.ndarray:
    """Return roughly the distance of places from an ellipsoid's surface, negative inside."""
    offsets = [(axis - np.float32(c)) / np.float32(r) for axis, c, r in zip((x, y, z), centre, radii, strict=True)]
    level = np.sqrt(sum(offset**2 for offset in offsets))
    slope = np.sqrt(sum((offset / np.float32(r)) ** 2 for offset, r in zip(offsets, radii, strict=True)))
    return level * (level - 1) / np.maximum(slope, 1e-6)


class Heart:
    """One heart, whose size, ejection fraction, pose before the probe, bends and faint walls are drawn at random."""

    speckle = 1.0
    """How much speckle the scan adds. A heart with the texture of real echo has some already."""

    def __init__(self, random: np.random.Generator) -> None:
        uniform = random.uniform
        self.length = uniform(68, 98)
        self.radius = self.length * uniform(0.23, 0.35)
        self.flatness, self.wall = uniform(0.9, 1.1), uniform(7, 13)
        remaining = 1 - uniform(0.18, 0.7)
        self.shortening = 0.28 * (1 - remaining) * uniform(0.8, 1.2)
        self.narrowing = 1 - (remaining / (1 - self.shortening)) ** 0.5
        self.right_size, self.atrium_size = uniform(0.75, 1.15), uniform(0.8, 1.25)
        self.papillary_angles, self.papillary_size = uniform(0.6, 1.3, 2) * [1, -1], uniform(3.5, 7)
        angles = [uniform(-40, 40), uniform(-16, 16), uniform(-16, 16)]
        self.turn = Rotation.from_euler("zxy", angles, degrees=True).as_matrix().astype(np.float32)
        self.apex = np.array([uniform(-2, 18), uniform(-7, 7), uniform(16, 30)], np.float32)
        self.bends = [(random.normal(0, 0.045, 3), uniform(0, 6.3), random.normal(0, 1.3, 3)) for _ in range(4)]
        self.fades = [(random.normal(0, 0.05, 3), uniform(0, 6.3)) for _ in range(3)]
        self.muscle, self.surroundings = uniform(0.35, 0.7), uniform(0.2, 0.55)
        self.blood = self.muscle * uniform(0.08, 0.25)

    def _own(self, points: np.ndarray) -> np.ndarray:
        """Return (3, N) points before the probe in the heart's axes, gently bent so that no chamber is an ellipsoid."""
        own = np.einsum("ji,jn->in", self.turn, points - self.apex[:, None])
        return own + sum(size.astype(np.float32)[:, None] * _wave(own, wave, shift) for wave, shift, size in self.bends)

    def _ventricle(self, own: np.ndarray, phase: float) -> tuple[np.ndarray, float, float]:
        """Return the signed distance to the endocardium, uncut at the base, and the cavity's length and radius."""
        squeeze = contraction(phase)
        length, radius = self.length * (1 - self.shortening * squeeze), self.radius * (1 - self.narrowing * squeeze)
        radii = (radius * self.flatness, radius / self.flatness, 0.66 * length)
        return _ellipsoid(*own, (0, 0, 0.66 * length), radii), length, radius  # type: ignore[call-arg]

    def _right_ventricle(self, own: np.ndarray, phase: float, usual: np.ndarray) -> np.ndarray:
        """Return the signed distance to the right ventricle's border, given that to the `usual` ellipsoid."""
        return usual

    def cavity(self, points: np.ndarray, phase: float) -> np.ndarray:
        """Return the (N,) mask of the points that lie in the left ventricle, papillary muscles included.

        `points` are (3, N), in millimetres from the probe, and `phase` is in beats from end-diastole.
        """
        own = self._own(points)
        inner, length, _ = self._ventricle(own, phase)
        return (inner < 0) & (own[2] < length)

    def echogenicity(self, points: np.ndarray, phase: float) -> np.ndarray:
        """Return the (N,) relative amplitude of the scatterers at each point.

        `points` are (3, N), in millimetres from the probe, and `phase` is in beats from end-diastole.
        """
        x, y, z = own = self._own(points)
        inner, length, radius = self._ventricle(own, phase)
        squeeze = contraction(phase)
        wall = self.wall * (1 + 1.1 * self.narrowing * squeeze)
        right_radius = self.right_size * (radius + self.radius) / 2
        right_x = -(radius + 0.35 * wall + 0.75 * right_radius)
        right = _ellipsoid(x, y, z, (right_x, 0, 0.7 * length), (right_radius, 1.15 * right_radius, 0.56 * length))
        right = self._right_ventricle(own, phase, right)
        size = self.atrium_size * self.radius * (0.75 + 0.15 * squeeze)
        left_atrium, right_atrium = (
            _ellipsoid(x, y, z, (centre, 0, length + 0.8 * size), (size, size, 1.2 * size))
            for centre in (0, min(right_x, -2 * size - 3))
        )
        aorta = _ellipsoid(x, y, z, (-0.5 * radius, 0.9 * radius, length + 22), (11, 11, 32))
        base = z - np.float32(length)
        ventricles = np.maximum(np.minimum(inner, np.maximum(right, wall - inner)), base)
        blood = np.minimum(ventricles, np.maximum(np.minimum(np.minimum(left_atrium, right_atrium), aorta), -base))
        outer = np.minimum(np.maximum(inner - wall, base), blood - 4)

        faint = soft_inside(1.1 - np.sum([_wave(own, wave, shift) for wave, shift in self.fades], axis=0), 0.5)
        tissue = self.surroundings * (1 + 0.5 * _wave(own, self.fades[0][0][::-1] * 2, 0))
        tissue += (self.muscle - tissue) * soft_inside(outer) + 0.7 * soft_inside(np.abs(outer - 1.5) - 1.5)
        tissue += (1.3 * self.blood - tissue) * faint * 0.9
        solid = 1 - soft_inside(blood)
        for angle in self.papillary_angles:
            centre = (0.78 * radius * np.cos(angle), 0.78 * radius * np.sin(angle), 0.52 * length)
            muscle = _ellipsoid(x, y, z, centre, (self.papillary_size, self.papillary_size, 0.17 * length))
            solid = np.maximum(solid, soft_inside(muscle))
        leaflets = self._leaflets(own, base, right_x, radius, phase)
        return self.blood + (tissue - self.blood) * solid + leaflets * (1 - solid)

    def _leaflets(self, own: np.ndarray, base: np.ndarray, right_x: float, radius: float, phase: float) -> np.ndarray:
        """Return the echo of thin sheets across both valves, which shut in systole and swing open in diastole."""
        opening = 1.2 * np.sin(np.pi * max(phase % 1 - END_SYSTOLE, 0) / (1 - END_SYSTOLE)) ** 0.5
        from_nearer_valve = np.minimum(np.abs(own[0]), np.abs(own[0] - np.float32(right_x)))
        inwards = np.float32(0.86 * radius) - np.hypot(from_nearer_valve, own[1])
        cos, sin = np.float32(np.cos(opening)), np.float32(np.sin(opening))
        along, across = inwards * cos - base * sin, inwards * sin + base * cos
        sheet = self.muscle * soft_inside(np.abs(across) - 0.8)
        return sheet * soft_inside(np.abs(along - 0.4 * radius) - 0.5 * radius)


def _wave(own: np.ndarray, wave: np.ndarray, shift: float) -> np.ndarray:
    """Return a plane sine wave at (3, N) points, for a `wave` vector in radians per millimetre and a phase `shift`."""
    return np.sin(np.einsum("i,in->n", wave.astype(np.float32), own) + np.float32(shift))
