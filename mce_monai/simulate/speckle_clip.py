"""A B-mode clip of whole beats whose motion is known: scatterers move with the tissue, and are imaged in each frame.

Powers are linear, with white at 1; places are in millimetres.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
from scipy import ndimage

from mce_monai.compiled import kernel
from mce_monai.errors import InputError
from mce_monai.imaging.intensity import to_bytes
from mce_monai.imaging.polygons import signed_distance
from mce_monai.imaging.scanner import smooth_noise
from mce_monai.imaging.warp import remap
from mce_monai.motion.mesh import LAYERS
from mce_monai.shape.landmarks import ENDOCARDIUM, EPICARDIUM
from mce_monai.simulate.beating_wall import BeatingWall, Lesion
from mce_monai.simulate.contrast import from_db
from mce_monai.simulate.flash_clip import Anatomy
from mce_monai.simulate.heart2d import contracted
from mce_monai.simulate.parts import END_SYSTOLE, contraction, soft_inside

HARDSHIPS = ("clutter", "reverberation", "drop_out", "out_of_plane", "noise", "breathing", "compression")

_SAMPLE_MM, _BEAM_RADIANS = 0.4, np.radians(0.45)
_WAVELENGTH_MM = 0.5
_DYNAMIC_RANGE_DB = 58.0
_FIELD_STEP_MM = 2.0
_LOOKS = 2  # independent speckle patterns that the scanner averages
_LEAD_BEATS = 0.2  # shown before the first end-diastole and after the last


class SpeckleClip:
    """Simulates whole beats of an apical B-mode view.

    Args:
        anatomy: the ventricle, the picture's grid, and any real frame from which the scatterers take their strength.
        seed: decides the motion and the picture's quality.
        beats: how many whole beats there are.
        frame_rate: frames per second; by default drawn from 25 to 80.
        lesion: one of `LESION_SHARES`, or `any`.
        hardships: which of `HARDSHIPS` the clip has. Leaving one out changes nothing else.

    Attributes:
        times_s: the (T,) frame times.
        landmarks_mm: the true (T, 76, 2) landmarks, which move with the tissue.
        points_mm: the true (T, 3, 37, 2) material points of the endocardium, the mid-wall and the epicardium.
        jpeg_quality: how strongly the frames are to be compressed.
    """

    def __init__(
        self,
        anatomy: Anatomy,
        seed: int,
        *,
        beats: int = 2,
        frame_rate: float | None = None,
        lesion: str = "any",
        hardships: Collection[str] = HARDSHIPS,
    ) -> None:
        if unknown := set(hardships) - set(HARDSHIPS):
            raise InputError(f"there is no hardship {min(unknown)!r}; choose from {', '.join(HARDSHIPS)}")
        self.anatomy, self.seed, self.hardships = anatomy, seed, [name for name in HARDSHIPS if name in hardships]
        random = np.random.RandomState([seed, 5])
        drawn_rate, drawn_quality = float(random.randint(25, 81)), random.randint(60, 96)
        self.frame_rate = frame_rate or drawn_rate
        self.jpeg_quality = drawn_quality if "compression" in hardships else 100
        drawn_es = contracted(anatomy.ed, random.uniform(0.42, 0.68))
        es = drawn_es if anatomy.systole is None else anatomy.systole[-1]
        wall_random = np.random.RandomState([seed, 6])
        self.wall = BeatingWall(anatomy.ed, es, Lesion.drawn(wall_random, lesion), wall_random)
        self._draw_motion(beats, random)
        self._lay_beams(np.random.RandomState([seed, 7]))
        self._draw_echoes(np.random.RandomState([seed, 8]))

    def _strength(self, hardship: str, value: float) -> float:
        return value if hardship in self.hardships else 0.0

    def _draw_motion(self, beats: int, random: np.random.RandomState) -> None:
        """Set the frames' times and phases, the true points, and the displacement of all tissue on a coarse grid."""
        beat_s, systole_share = 60 / random.uniform(55, 95), random.uniform(0.34, 0.44)
        breath_s, breath_phase, breath_mm = random.uniform(3.5, 5), random.rand(), random.uniform(-1.5, 1.5, 2)
        self.times_s = np.arange(round((beats + 2 * _LEAD_BEATS) * beat_s * self.frame_rate)) / self.frame_rate
        number, within = np.divmod(self.times_s / beat_s - _LEAD_BEATS, 1)
        self.phases = number + np.interp(within, [0, systole_share, 1], [0, END_SYSTOLE, 1])
        self._vigours = vigours = random.normal(1, 0.02, beats + 2)[number.astype(int) + 1]
        breath = np.sin(2 * np.pi * (self.times_s / breath_s + breath_phase))
        shifts = self._strength("breathing", 1.0) * (breath - breath[0])[:, None, None] * breath_mm

        walls = [self.wall.wall(*beat) for beat in zip(self.phases, vigours, strict=True)]
        layers = np.array([[inner + depth * across for depth in LAYERS] for inner, across in walls])
        self.points_mm = layers + shifts[:, None]
        height_mm, width_mm = np.array(self.anatomy.shape) * self.anatomy.spacing_mm[::-1] + 2 * _FIELD_STEP_MM
        y, x = np.mgrid[:height_mm:_FIELD_STEP_MM, :width_mm:_FIELD_STEP_MM]
        places = np.concatenate([self.anatomy.ed, np.stack([x.ravel(), y.ravel()], axis=1)])
        of_landmarks, of_grid = np.split(self.wall.moves(places, self.phases, vigours) + shifts, [76], axis=1)
        self.landmarks_mm = self.anatomy.ed + of_landmarks
        self._fields = np.moveaxis(of_grid, 2, 1).reshape(-1, 2, *x.shape).astype(np.float32)

    def _lay_beams(self, random: np.random.RandomState) -> None:
        """Set the (samples, beams) grid on which echoes are formed, its blur, and each pixel's place on it."""
        sector, spacing = self.anatomy.sector, self.anatomy.spacing_mm
        angles = np.arange(*sector.angles, _BEAM_RADIANS)
        self._reach = np.arange(0, sector.depth_mm, _SAMPLE_MM)[:, None]
        self._x, self._y = sector.tip[0] + self._reach * np.sin(angles), sector.tip[1] + self._reach * np.cos(angles)
        rows, columns = np.indices(self.anatomy.shape)
        self._on_beams = self._beam_coordinates(columns * spacing[0], rows * spacing[1])
        self._blur = random.uniform(1.0, 1.5), random.uniform(1.2, 2.0)

    def _beam_coordinates(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sector = self.anatomy.sector
        x, y = x - sector.tip[0], y - sector.tip[1]
        return (np.arctan2(x, y) - sector.angles[0]) / _BEAM_RADIANS, np.sqrt(x * x + y * y) / _SAMPLE_MM

    def _resting_level_db(self, random: np.random.RandomState) -> np.ndarray:
        """The (samples, beams) brightness at end-diastole: the real frame's without its speckle, or a painted one."""
        anatomy = self.anatomy
        if anatomy.bmode is None:
            outside = -signed_distance(anatomy.ed[EPICARDIUM], self._x, self._y)
            grey = 85 + 45 * soft_inside(outside) + 70 * soft_inside(np.abs(outside - 2) - 1.5)
            grey += 12 * smooth_noise(grey.shape, (50, 24), random)
            grey += (40 - grey) * soft_inside(-signed_distance(anatomy.ed[ENDOCARDIUM], self._x, self._y))
        else:
            places = self._x / anatomy.spacing_mm[0], self._y / anatomy.spacing_mm[1]
            grey, lit = (
                ndimage.gaussian_filter(remap(picture, *places), (1.0, 1.0))
                for picture in (anatomy.bmode, (anatomy.bmode > 0).astype(np.float32))
            )
            grey /= np.maximum(lit, 0.05)
        return (grey / 255 - 1) * _DYNAMIC_RANGE_DB

    def _draw_echoes(self, random: np.random.RandomState) -> None:
        """Share the resting brightness out among moving scatterers, still clutter, and noise that is always new."""
        level_db, uniform = self._resting_level_db(random), random.uniform
        shape, power = level_db.shape, from_db(level_db)
        haze_db = ndimage.gaussian_filter(level_db, (14, 10))
        near_field_db = uniform(4, 12) * np.exp(-self._reach / 25)
        clutter_db = uniform(-10, -4) + 3 * smooth_noise(shape, (8, 6), random) + near_field_db
        still = self._strength("clutter", 1.0) * from_db(haze_db + np.minimum(clutter_db, 1))
        arcs = np.maximum(np.cos(2 * np.pi * self._reach / uniform(5, 10)), 0) ** 4 * np.exp(-self._reach / 15)
        still += self._strength("reverberation", uniform(0, 4)) * arcs * from_db(haze_db)
        self._second_echo = self._strength("reverberation", uniform(0, 0.08))

        floor = from_db(ndimage.gaussian_filter1d(np.percentile(level_db, 10, axis=1), 25))[:, None]
        blood = soft_inside(1 - signed_distance(self.anatomy.ed[ENDOCARDIUM], self._x, self._y))
        noise = self._strength("noise", uniform(0.2, 0.6)) * floor + self._strength("noise", 0.04) * from_db(haze_db)
        tissue = np.maximum(power - still - noise, 0.2 * power)
        self._noise, self._still = np.sqrt(noise), np.sqrt(still) * _complex_noise((_LOOKS, *shape), random)

        across = np.linspace(-1, 1, shape[1]) - uniform(-0.6, 0.6)
        shadow = np.exp(-((across / uniform(0.08, 0.2)) ** 2)) * soft_inside(uniform(10, 70) - self._reach, 15)
        self._shadow = np.sqrt(from_db(-self._strength("drop_out", max(uniform(-15, 15), 0)) * shadow))

        # One scatterer for each sample, anywhere in it. Those of blood get a new phase in every frame.
        samples, beams = np.indices(shape) + uniform(-0.5, 0.5, (2, *shape))
        reach, angle = samples * _SAMPLE_MM, self.anatomy.sector.angles[0] + beams * _BEAM_RADIANS
        tip = np.array(self.anatomy.sector.tip)[:, None, None]
        self._scatterers = (tip + reach * np.stack([np.sin(angle), np.cos(angle)])).astype(np.float32)
        self._echoes = np.sqrt(tissue) * _complex_noise((_LOOKS, *shape), random)
        self._is_blood = random.rand(*shape) < 0.7 * blood
        # Tissue that crosses the plane changes its speckle and its brightness: with the contraction, and with time.
        crossing = self._strength("out_of_plane", uniform(1, 2.5)) * np.exp(0.4 * smooth_noise(shape, (6, 5), random))
        self._turn_by_squeeze = (crossing * random.standard_normal(shape)).astype(np.float32)
        per_s = self._strength("out_of_plane", uniform(1.5, 6))
        self._turn_per_s = (per_s * random.standard_normal(shape)).astype(np.float32)
        self._change_db = self._strength("out_of_plane", uniform(2, 4)) * smooth_noise(shape, (60, 30), random)

    def frame(self, index: int) -> np.ndarray:
        """Return the 8-bit (H, W) frame at `index`, which is the same in whatever order frames are asked for."""
        random, shape = np.random.default_rng([self.seed, 9, index]), self._x.shape
        on_field = self._scatterers / _FIELD_STEP_MM
        x, y = self._scatterers + np.stack([remap(field, *on_field) for field in self._fields[index]])
        beams, samples = self._beam_coordinates(x, y)
        squeeze = contraction(self.phases[index])
        phase = samples * (4 * np.pi * _SAMPLE_MM / _WAVELENGTH_MM)  # there and back
        phase += squeeze * self._turn_by_squeeze + float(self.times_s[index]) * self._turn_per_s
        phase += 2 * np.pi * random.random(shape, np.float32) * self._is_blood
        echoes = self._echoes * ((np.cos(phase) + 1j * np.sin(phase)) * from_db(squeeze * self._change_db / 2))

        signal = _gathered(echoes.astype(np.complex64), beams, samples) * self._shadow
        # An echo that bounces off the probe comes back at twice its depth, and so moves twice as fast.
        signal += self._second_echo * signal[:, np.arange(shape[0]) // 2]
        signal += self._still + self._noise * _complex_noise(signal.shape, random)
        focused = ndimage.gaussian_filter(signal, (0, *self._blur), truncate=2.5)
        power = np.mean(focused.real**2 + focused.imag**2, axis=0) * (4 * np.pi * np.prod(self._blur))
        grey = 255 * (1 + 10 * np.log10(ndimage.gaussian_filter(power, 0.5) + 1e-12) / _DYNAMIC_RANGE_DB)
        return to_bytes(remap(np.maximum(grey, 1), *self._on_beams))

    def truth(self) -> dict[str, Any]:
        """Return the clip's settings, its `beats`, its `gls_percent`, and each segment's lesion and strain."""
        settings = {"simulated": True, "frame_rate": self.frame_rate, "hardships": self.hardships}
        return settings | self.wall.truth(self.phases, self._vigours)


def _complex_noise(shape: tuple[int, ...], random: np.random.RandomState | np.random.Generator) -> np.ndarray:
    """Complex normal draws with a mean power of 1."""
    return (random.standard_normal((*shape, 2)) / np.sqrt(2)).astype(np.float32).view(np.complex64)[..., 0]


@kernel
def _gathered(echoes: np.ndarray, beams: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Add the (looks, S, B) `echoes` of scatterers at (S, B) places to the four nearest cells of a grid like theirs."""
    looks, height, width = echoes.shape
    signal = np.zeros_like(echoes)
    for row in range(height):
        for column in range(width):
            x, y = beams[row, column], samples[row, column]
            if 0 <= x < width - 1 and 0 <= y < height - 1:
                left, top = int(x), int(y)
                right_share, lower_share = x - left, y - top
                for look in range(looks):
                    echo = echoes[look, row, column]
                    signal[look, top, left] += echo * (1 - right_share) * (1 - lower_share)
                    signal[look, top, left + 1] += echo * right_share * (1 - lower_share)
                    signal[look, top + 1, left] += echo * (1 - right_share) * lower_share
                    signal[look, top + 1, left + 1] += echo * right_share * lower_share
    return signal
