"""One contrast echo frame, formed along the beams of a sector from the ventricle's landmarks.

Bubbles make blood bright, so the picture is nearly the negative of B-mode. Powers are linear, with the cavity at 1;
places are in millimetres.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from mce_monai.imaging.intensity import to_bytes
from mce_monai.imaging.polygons import signed_distance
from mce_monai.imaging.scanner import smooth_noise
from mce_monai.imaging.warp import remap
from mce_monai.shape.landmarks import ENDO_APEX, ENDOCARDIUM, EPICARDIUM, LEFT_HINGE, RIGHT_HINGE, base_of
from mce_monai.shape.wall import axis_coordinates, wall_part
from mce_monai.simulate.parts import soft_inside

VIEWS = ("A2C", "A3C", "A4C")


def from_db(level: np.ndarray | float) -> np.ndarray:
    """Convert levels in decibels to linear power ratios, as float32."""
    return np.exp(np.float32(np.log(10) / 10) * np.asarray(level, np.float32))


@dataclass(frozen=True)
class Sector:
    """A fan of beams that opens downwards.

    Attributes:
        tip: the probe's (x, y) place, in millimetres.
        angles: the left and right edge, in radians from straight down.
        depth_mm: the length of a beam.
    """

    tip: tuple[float, float]
    angles: tuple[float, float]
    depth_mm: float

    @classmethod
    def of_picture(cls, picture: np.ndarray, spacing_mm: np.ndarray) -> "Sector":
        """Return the fan that an (H, W) picture's non-zero pixels fill. `spacing_mm` is a pixel's (width, height)."""
        y, x = np.nonzero(picture[::2, ::2]) * (2 * spacing_mm[::-1, None])
        tip = (float(x[y == y[0]].mean()), float(y[0]) - 1)
        reach = np.hypot(x - tip[0], y - tip[1])
        angles = np.arctan2(x - tip[0], y - tip[1])[reach > 0.3 * reach.max()]
        return cls(tip, (float(angles.min()), float(angles.max())), float(reach.max()))


@dataclass(frozen=True)
class Display:
    """The scanner's grey curve, which shows `dynamic_range_db` of echo power between black and white."""

    dynamic_range_db: float = 50.0
    white_db: float = 6.0
    """The power that is shown as white, relative to the cavity's mean."""
    gamma: float = 1.0
    """Anything but 1 bends the curve away from the plain logarithm that the analysis assumes."""

    def grey(self, power: np.ndarray) -> np.ndarray:
        """Return the grey level, as a float from 0 to 255, of each linear echo power."""
        level = np.clip(1 + (10 * np.log10(power + 1e-12) - self.white_db) / self.dynamic_range_db, 0, 1)
        return 255 * level**self.gamma


class Contrast(NamedTuple):
    """Where the bubbles are in one frame."""

    wall: np.ndarray
    """The (2, 7) linear power of the inner and the outer half of each part of the wall."""
    blood: float = 1.0
    """The linear power of blood."""
    swirl_db: float = 0.0
    """How much darker the cavity's apex is when a flash has emptied it."""
    emptied: float = 0.0
    """How empty it is, from 1 just after the flash to 0 once it has filled again from the base."""
    time_s: float = 0.0
    """Moves the swirl's streaks on."""
    attenuates: bool = True
    """Whether fewer bubbles also absorb less."""


class _BModeTexture(NamedTuple):
    """What a scene takes from a real B-mode frame."""

    levels: np.ndarray
    """The frame's smoothed grey levels at half its resolution, in standard deviations from their mean."""
    clutter_db: float
    """How much brighter tissue gets for each standard deviation."""
    chamber_strength: float
    """How far the frame's dark chambers fill with contrast, from 0 to 1."""


def _bmode_texture(bmode: np.ndarray, random: np.random.RandomState) -> _BModeTexture:
    """Return the texture of an (H, W) B-mode frame, with random strengths for its clutter and its chambers."""
    small = ndimage.uniform_filter(bmode[::2, ::2].astype(np.float32), 3)
    lit = small[bmode[::2, ::2] > 0]
    levels = np.where(bmode[::2, ::2] > 0, (small - lit.mean()) / max(float(lit.std()), 1.0), 0)
    return _BModeTexture(levels, random.uniform(0, 5), random.uniform(0, 1) * (random.rand() < 0.7))


class ContrastScene:
    """Holds all that stays the same through a clip: the probe, the neighbouring chambers, clutter and shadows.

    `power` forms the mean echo along the beams, and `picture` turns that into a frame.

    Args:
        landmarks: (76, 2) landmarks in millimetres, in the pose that `bmode` shows.
        sector: the fan of beams.
        shape: the frames' (height, width).
        spacing_mm: a pixel's (width, height).
        view: one of `VIEWS`, which decides the neighbouring chambers.
        random: the source of the artefacts.
        bmode: a real 8-bit frame on that grid, from which clutter and dark chambers are taken.
        beams: how many beams there are; each has twice as many samples.
        is_cluttered: whether the tissue round the heart has layers and patches.
        wide: draw artefacts from ranges wider than a usable perfusion study has, for training.
    """

    def __init__(
        self,
        landmarks: np.ndarray,
        sector: Sector,
        shape: tuple[int, ...],
        spacing_mm: np.ndarray,
        view: str,
        random: np.random.RandomState,
        *,
        bmode: np.ndarray | None = None,
        beams: int = 160,
        is_cluttered: bool = True,
        wide: bool = False,
    ) -> None:
        uniform, self.harsh = random.uniform, 1.0 if wide else 0.5
        self.reference, self.spacing_mm, self.view = landmarks, spacing_mm, view
        angle = np.linspace(*sector.angles, beams, dtype=np.float32)
        self.reach = np.linspace(0, sector.depth_mm, 2 * beams, dtype=np.float32)[:, None]
        self.x, self.y = sector.tip[0] + self.reach * np.sin(angle), sector.tip[1] + self.reach * np.cos(angle)
        x, y = (
            np.arange(n, dtype=np.float32) * float(s) - t
            for n, s, t in zip(shape[::-1], spacing_mm, sector.tip, strict=True)
        )
        self.beam_of_pixel = (np.arctan2(x, y[:, None]) - sector.angles[0]) * float((beams - 1) / np.ptp(sector.angles))
        self.sample_of_pixel = np.sqrt(x * x + y[:, None] ** 2) * ((2 * beams - 1) / sector.depth_mm)
        self.step_mm = sector.depth_mm / (2 * beams)

        # Speckle cells are fixed in angle, so they smear along the arcs.
        grain = uniform(0.8, 2.2) if wide else uniform(0.9, 1.2)
        self.cells = (
            min(round(sector.depth_mm / (0.8 * grain)), 2 * beams),
            round(np.degrees(np.ptp(sector.angles)) / (1.3 * grain)),
        )
        self.blur = (0.5 * 2 * beams / self.cells[0], 0.45 * beams / self.cells[1])
        # Scanners average a few independent speckle patterns, by frequency compounding.
        self.speckle_patterns = random.randint(1, 4) if wide else 3
        self.waves = random.standard_normal((6, 3, 2)), uniform(0, 6.3, (6, 3))
        self.tissue_db, self.texture_db = uniform(-32, -12 if wide else -19), uniform(1.5, 5)
        self.pericardium_db, self.fading = uniform(-26, -6 if wide else -13), uniform(-0.9, 0.5)
        self.roughness_mm = uniform(0.2, 2.0) * self.harsh
        self.atrium = uniform(0.5, 0.8), uniform(0.22, 0.38), uniform(-0.05, 0.05), uniform(0, 0.9)
        self.right_heart = uniform(0.15, 0.4), uniform(0.45, 0.95), float(from_db(uniform(-9, 2)))
        self.muscles = [
            (side * uniform(0.5, 1), uniform(0.3, 0.6), uniform(2.5, 6))
            for side in (1, -1)
            if random.rand() < 0.45 + 0.2 * side
        ]
        self.streak_db = uniform(0, 18)
        self.loss_db_per_mm, self.time_gain = uniform(0.01, 0.3 * self.harsh**2), uniform(0.4, 1.0)
        self.noise = float(from_db(uniform(-42, -26 if wide else -36)))
        self.near_field = from_db(uniform(-18, 2 * self.harsh - 2) - self.reach * (uniform(0.5, 1.2) / self.harsh))

        middle = (angle - angle.mean()) / np.ptp(angle) * 2
        edge_gain_db = -uniform(0, 10) * self.harsh * middle**2
        self.gain_db = edge_gain_db + self.harsh * 1.5 * smooth_noise(self.x.shape, (4, 4), random)
        self.shadow_db = np.zeros_like(self.x)
        if random.rand() < 0.35:  # a rib, or lung over the lateral wall
            centre, start = uniform(0.35, 0.9) * random.choice([-1, 1, 1]), uniform(0, 0.6) * sector.depth_mm
            across_beams_db = uniform(8, 24) * np.exp(-(((middle - centre) / uniform(0.1, 0.3)) ** 2))
            self.shadow_db += across_beams_db * soft_inside(start - self.reach, 15)
        self.bmode_texture = None if bmode is None else _bmode_texture(bmode, random)
        self.patches_db = 3 * smooth_noise(self.x.shape, (40, 14), random) if is_cluttered else None

    def _field(self, index: int, across: np.ndarray, up: np.ndarray, scale: float) -> np.ndarray:
        """Return smooth random pattern number `index`, of about unit spread, at `axis_coordinates`.

        It moves with the heart. `scale` is its typical wavenumber, in radians per cavity length.
        """
        terms = zip((scale * self.waves[0][index]).tolist(), self.waves[1][index].tolist(), strict=True)
        return 0.8 * np.sum([np.sin(a * across + b * up + shift) for (a, b), shift in terms], axis=0)

    def power(self, landmarks: np.ndarray, contrast: Contrast) -> np.ndarray:
        """Form the mean echo along the beams, before speckle.

        Args:
            landmarks: the ventricle's (76, 2) landmarks in this frame, in millimetres.
            contrast: where the bubbles are.

        Returns:
            The (samples, beams) linear powers.
        """
        across, up = axis_coordinates(landmarks, self.x, self.y)
        length = float(np.linalg.norm(landmarks[ENDO_APEX] - base_of(landmarks)))
        in_cavity = signed_distance(landmarks[ENDOCARDIUM], self.x, self.y)
        outside = -signed_distance(landmarks[EPICARDIUM], self.x, self.y)
        inner, outer = contrast.wall.astype(np.float32)[:, wall_part(across, up)]
        wall = outer + (inner - outer) * soft_inside(outside - in_cavity, 2)
        bmode_levels = self._bmode_levels(landmarks)

        tissue_db = self.tissue_db + self.texture_db * self._field(0, across, up, 5)
        if self.patches_db is not None:  # layers round the heart, and dark lung far from it
            layers_db = 2.5 * np.sin(outside / 3.5 + 2 * self._field(1, across, up, 7))
            tissue_db += self.patches_db + layers_db - 9 * soft_inside(35 - outside, 20) * (up < 0.9)
        clutter_db = 0 if self.bmode_texture is None else self.bmode_texture.clutter_db * bmode_levels
        tissue = from_db(np.minimum(tissue_db + clutter_db, -7))
        pericardium = soft_inside(np.abs(outside - 2.5) - 1.5)
        tissue += from_db(self.pericardium_db + 4 * self._field(1, across, up, 4)) * pericardium
        # Over long stretches, above all laterally, what lies outside is as bright as the wall and no edge shows.
        vanished = soft_inside(self.fading - self._field(2, across, up, 2.5) - 1.2 * np.sign(across), 0.5)
        share = np.maximum(
            soft_inside(outside), vanished * soft_inside(outside - 20, 14) * soft_inside(-up * length - 8, 8)
        )
        muscle = np.exp(np.log(tissue) + share * (np.log(wall + self.noise / 10) - np.log(tissue)))

        cavity = soft_inside(self.roughness_mm * self._field(3, across, up, 22) - in_cavity)
        widths = np.abs(axis_coordinates(landmarks, *landmarks[[9, 29]].T)[0])
        for side, height, size in self.muscles:
            from_muscle = np.hypot(across - side * float(widths[int(side > 0)]), (up - height) / 2.2) * length - size
            cavity *= 1 - 0.95 * soft_inside(from_muscle)
        blood = np.maximum(
            cavity, self._other_chambers(landmarks, across, up, length, in_cavity, outside, bmode_levels)
        )
        bubbles = blood * np.float32(contrast.blood)
        if contrast.swirl_db * contrast.emptied > 0.05:
            bubbles *= from_db(-self._swirl_db(across, up, contrast) * soft_inside(outside))

        crossed = np.cumsum(blood, axis=0) * self.step_mm
        absorbing = np.cumsum(bubbles, axis=0) * self.step_mm if contrast.attenuates else crossed
        loss_db = self.loss_db_per_mm * (absorbing - self.time_gain * np.minimum(self.reach, crossed.max()) * 0.7)
        # The cavity's bubbles shadow the wall beside it about as much as the blood beyond.
        loss_db = ndimage.uniform_filter1d(np.maximum(loss_db, 0), len(self.x[0]) // 5, axis=1)
        gain = from_db(self.gain_db - self.shadow_db - loss_db)
        echo = (bubbles + (1 - blood) * muscle + self.near_field) * gain
        return ndimage.gaussian_filter(echo, self.blur, truncate=2.0) + self.noise

    def _swirl_db(self, across: np.ndarray, up: np.ndarray, contrast: Contrast) -> np.ndarray:
        """Return the loss in a cavity that a flash has emptied: grey with black streaks, and darkest at the apex."""
        curl, emptied = 0.15 * np.sin(6 * up + 5 * float(contrast.time_s)), float(contrast.emptied)
        streaks = soft_inside(0.4 - self._field(4, 2 * (across + curl), up - 0.6 * float(contrast.time_s), 7), 0.6)
        unfilled = np.clip(up + 1.2 * emptied - 1, 0, 1) * min(3 * emptied, 1) * soft_inside(-up, 0.1)
        return unfilled * (contrast.swirl_db + self.streak_db * streaks * 0.7)

    def _bmode_levels(self, landmarks: np.ndarray) -> np.ndarray:
        """Return the B-mode texture along the beams, moved to follow `landmarks`, or zeros if there is none."""
        if self.bmode_texture is None:
            return np.zeros_like(self.x)
        # The surroundings follow the epicardium.
        epicardium = np.c_[landmarks[EPICARDIUM], np.ones(len(EPICARDIUM))]
        to_reference = np.linalg.lstsq(epicardium, self.reference[EPICARDIUM], rcond=None)[0]
        to_pixels = (to_reference / (2 * self.spacing_mm)).T.tolist()
        columns, rows = (per_x * self.x + per_y * self.y + shift for per_x, per_y, shift in to_pixels)
        return remap(self.bmode_texture.levels, columns, rows)

    def _other_chambers(
        self,
        landmarks: np.ndarray,
        across: np.ndarray,
        up: np.ndarray,
        length: float,
        in_cavity: np.ndarray,
        outside: np.ndarray,
        bmode_levels: np.ndarray,
    ) -> np.ndarray:
        """Return each sample's share of blood from the atrium, and from the right heart or the outflow tract."""
        hinge_across, hinge_up = axis_coordinates(landmarks, *landmarks[[LEFT_HINGE, RIGHT_HINGE]].T)
        mouth = float(np.ptp(hinge_across))
        beyond = (across * float(np.diff(hinge_up)[0] / max(mouth, 1e-3)) - up) * length  # past the mitral plane
        bumps = 2.5 * self._field(5, across, up, 7)

        def oval(x: float, y: float, half_width: float, half_height: float) -> np.ndarray:
            level = np.hypot((across - x) / half_width, (up - y) / half_height)
            return soft_inside((level - 1) * min(half_width, half_height) * length + bumps, 1.5)

        width, height, offset, valve = self.atrium
        atrium = oval(offset, -0.6 * height, max(width * mouth, 0.1), height) * soft_inside(-beyond - 1.5)
        inflow = soft_inside(np.abs(across) * length - 0.45 * mouth * length) * soft_inside(np.abs(beyond) - 4)
        atrium = np.maximum(atrium, inflow)
        atrium *= 1 - valve * soft_inside(np.abs(beyond - 2 + bumps / 2) - 1.2)
        size, top, brightness = self.right_heart
        side = 1 if self.view == "A3C" else -1
        septum = side * float(np.max(side * axis_coordinates(landmarks, *landmarks.T)[0]))
        others = np.zeros_like(atrium)
        if self.view == "A4C":
            others = np.maximum(
                oval(septum, 0.1, size + 0.1, top - 0.1),
                oval(-mouth / 2 - 0.12 - size / 2, -0.25, size / 2 + 0.05, 0.3),
            )
            others *= brightness * (across < -mouth / 2 * (beyond > 0) - 0.06)
        elif self.view == "A3C":
            others = brightness * oval(septum, 0.15, size / 2 + 0.05, top / 2) * (across > 0)
            atrium *= 1 - soft_inside(np.abs(across - 0.1 * mouth + 0.3 * up) * length - 1.5) * soft_inside(3 - beyond)
            atrium = np.maximum(atrium, oval(0.45 * mouth, -0.25, 0.14, 0.36) * soft_inside(-beyond - 1.5))
        # What is dark in B-mode, beside the septum or past the base, is mostly blood.
        if self.bmode_texture is not None:
            from_region = up if self.view == "A2C" else np.minimum(-side * across, up + 0.05)
            region = soft_inside(from_region * length, 6)
            others = np.maximum(
                others, self.bmode_texture.chamber_strength * soft_inside(bmode_levels + 0.5, 0.35) ** 2 * region
            )
        return np.maximum(
            atrium * soft_inside(np.minimum(-outside, -in_cavity - 1)), others * soft_inside(0.5 - outside)
        )

    def picture(self, power: np.ndarray, display: Display, random: np.random.RandomState) -> np.ndarray:
        """Turn (samples, beams) `power` into an 8-bit (H, W) frame that is zero outside the sector.

        Each call draws fresh speckle, since the bubbles move on between frames.
        """
        speckle = np.mean(
            [smooth_noise(power.shape, self.cells, random) ** 2 for _ in range(2 * self.speckle_patterns)], axis=0
        )
        grey = np.maximum(display.grey(power * speckle / speckle.mean()), 1)
        return to_bytes(remap(grey, self.beam_of_pixel, self.sample_of_pixel))


def random_contrast_frame(
    bmode: np.ndarray,
    landmarks_px: np.ndarray,
    spacing_mm: np.ndarray,
    random: np.random.RandomState,
    *,
    view: str | None = None,
    wall_db: tuple[float, float] = (-30.0, -6.0),
    swirl_prob: float = 0.4,
    beams: int = 80,
) -> np.ndarray:
    """Simulate a widely randomised contrast frame over the anatomy of a real B-mode frame.

    Args:
        bmode: the 8-bit (H, W) frame, which is zero outside its sector.
        landmarks_px: its (76, 2) landmarks, in pixels.
        spacing_mm: a pixel's (width, height).
        random: the source of all draws.
        view: one of `VIEWS`; by default a random one.
        wall_db: the range from which the wall's power is drawn, relative to the cavity's.
        swirl_prob: how often a flash has also emptied the cavity.
        beams: how many beams form the frame.

    Returns:
        An 8-bit (H, W) frame on the same grid, to which the same landmarks apply.
    """
    landmarks, sector = landmarks_px * spacing_mm, Sector.of_picture(bmode, spacing_mm)
    scene = ContrastScene(
        landmarks,
        sector,
        bmode.shape,
        spacing_mm,
        view or random.choice(VIEWS),
        random,
        bmode=bmode,
        beams=beams,
        wide=True,
    )
    level_db, swirl_db = random.uniform(*wall_db), random.uniform(4, 18) * (random.rand() < swirl_prob)
    level_db = min(level_db, random.uniform(-0.8, -0.5) * swirl_db - 6)  # the flash has emptied the wall too
    parts_db = level_db + random.uniform(0, 4) * random.standard_normal(7) + random.normal(0, 0.8, (2, 7))
    contrast = Contrast(from_db(np.minimum(parts_db, -3)), 1.0, swirl_db, random.uniform(0.3, 1), random.uniform(0, 9))
    display = Display(
        random.uniform(26, 56), random.uniform(-3, 8), float(np.exp(random.uniform(-0.1, 0.7) * random.rand()))
    )
    return scene.picture(scene.power(landmarks, contrast), display, random)


def nominal_spacing(landmarks_px: np.ndarray, aspect: float) -> np.ndarray:
    """Return the pixel's (width, height) in millimetres at which the cavity of (76, 2) landmarks is 80 mm long.

    `aspect` is a pixel's height over its width. This is a scale for drawing artefacts, never for measuring.
    """
    stretch = np.array([1.0, aspect])
    return stretch * 80 / np.linalg.norm((landmarks_px[ENDO_APEX] - base_of(landmarks_px)) * stretch)
