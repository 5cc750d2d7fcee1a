"""A flash-replenishment clip whose contours and perfusion are known."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.interpolate import make_interp_spline

from mce_monai.clinical.segments import segments_in, transmural_lines_by_part
from mce_monai.imaging.warp import affine, move_points, remap
from mce_monai.shape.wall import PART_COUNT, thinned
from mce_monai.simulate.beating_wall import BeatingWall, Lesion
from mce_monai.simulate.blood_flow import BloodFlow
from mce_monai.simulate.contrast import Contrast, ContrastScene, Display, Sector, from_db
from mce_monai.simulate.effects import Effects
from mce_monai.simulate.heart2d import contracted, random_ventricle
from mce_monai.simulate.parts import END_SYSTOLE, contraction

_FLASH_DB = 13.0


@dataclass(frozen=True)
class Anatomy:
    """The ventricle that a clip shows, and the picture that it lies in.

    Attributes:
        ed: the (76, 2) landmarks at end-diastole, in millimetres on the picture's grid.
        systole: (K, 76, 2) later contours at even steps, the last at end-systole; or None to derive one from a random
            ejection fraction.
        sector: the fan of beams.
        shape: the picture's (height, width).
        spacing_mm: a pixel's (width, height).
        bmode: a real 8-bit frame at end-diastole, from which clutter and neighbouring chambers are taken.
    """

    ed: np.ndarray
    systole: np.ndarray | None
    sector: Sector
    shape: tuple[int, ...]
    spacing_mm: np.ndarray
    bmode: np.ndarray | None = None

    @classmethod
    def built_in(cls, seed: int, size: tuple[int, int]) -> "Anatomy":
        """Return a random ventricle on a screen of `size` (width, height), with the probe a little off centre."""
        random = np.random.RandomState([seed, 0])
        depth, half = random.uniform(145, 165), np.radians(random.uniform(38, 44))
        spacing = max(depth / (0.86 * size[1]), 2 * depth * np.sin(half) / (0.9 * size[0]))
        tip = (size[0] * spacing * random.uniform(0.48, 0.52), 0.06 * size[1] * spacing)
        return cls(
            random_ventricle(random) + tip, None, Sector(tip, (-half, half), depth), size[::-1], np.full(2, spacing)
        )


@dataclass(frozen=True)
class Study:
    """The settings with which a clip is taken. Clips of one seed show one subject: the same heart, flow and defect.

    Attributes:
        view: A2C, A3C or A4C.
        frame_rate: frames per second.
        refill_s: how long the clip goes on after the flash.
        triggered: whether, apart from the flash, there is only one frame at each end-systole.
        stress: whether the heart beats faster and the flow is raised, as it hardly is in a defect.
        defect: whether two or three neighbouring segments are poorly perfused.
        dynamic_range_db: the display's span from black to white.
        gamma: the bend of the grey curve; see `Display`.
        effects: exactly which of `EFFECTS` make the clip harder; by default each one does by chance.
        lesion: one of `LESION_SHARES`, or `any`, for a wall whose segments move by themselves; by default all move
            alike. It is independent of the defect in flow.
    """

    view: str = "A4C"
    frame_rate: float = 25.0
    refill_s: float = 12.0
    triggered: bool = False
    stress: bool = False
    defect: bool = True
    dynamic_range_db: float = 50.0
    gamma: float = 1.0
    effects: Sequence[str] | None = None
    lesion: str | None = None


class FlashClip:
    """Simulates about a second of steady contrast, a flash, and the refill, with breathing and a drifting probe.

    Args:
        anatomy: the ventricle and the picture's grid.
        study: the view and the scanner's settings.
        seed: decides the subject's flow and defect, the artefacts and the motion.

    Attributes:
        times_s: the (T,) frame times.
        flash: the (T,) mask of flash frames.
        landmarks_mm: the true (T, 76, 2) landmarks.
        flow: the true flow.
        effects: the effects that this clip has.
    """

    def __init__(self, anatomy: Anatomy, study: Study, seed: int) -> None:
        self.anatomy, self.study, self.segments = anatomy, study, segments_in(study.view)
        self.seed = [seed, 3, self.segments[0], study.stress]
        self.effects = effects = Effects(study.effects, seed, self.seed[2:])
        self.flow = BloodFlow(self.segments, seed, effects, stress=study.stress, defect=study.defect)
        self.scene = ContrastScene(
            anatomy.ed,
            anatomy.sector,
            anatomy.shape,
            anatomy.spacing_mm,
            study.view.upper(),
            np.random.RandomState(self.seed[:3]),
            bmode=anatomy.bmode,
            is_cluttered="clutter" in effects.names,
        )
        random = np.random.RandomState(self.seed)
        white_db = effects.uniform("clipping", -0.5, 2.5, off=random.uniform(5, 9))
        gamma = study.gamma * np.exp(effects.uniform("bent_curve", -0.05, 0.05))
        self.display = Display(study.dynamic_range_db, white_db, gamma)
        phases = self._draw_timeline(random)
        self._draw_motion(phases, random)
        self._draw_contrast()
        self._draw_gains(phases)

    def _draw_timeline(self, random: np.random.RandomState) -> np.ndarray:
        """Set the frames' times and the flash, and give each frame's phase in beats."""
        study, interval = self.study, 1 / self.study.frame_rate
        self.beat_s = beat_s = 60 / random.uniform(*((85, 115) if study.stress else (58, 82)))
        first = round(random.uniform(0.8, 1.6) * study.frame_rate)
        end = first + random.randint(5, 16)
        times = np.arange(end + round(study.refill_s * study.frame_rate)) * interval
        beat_lengths = beat_s * (1 + 0.025 * random.standard_normal(round(times[-1] / beat_s) + 6))
        if (ectopic := self.effects.random("ectopic")) is not None:
            for early in ectopic.randint(2, len(beat_lengths) - 3, size=2):
                beat_lengths[early : early + 2] = beat_s * np.array([0.65, 1.35])
        starts = np.cumsum(beat_lengths) - (1 + random.rand()) * beat_s - 0.1
        flash = times[first:end]
        self.zero_s = flash[-1] + interval * self.effects.uniform("flash_timing", 0.05, 1, off=1.0)
        if study.triggered:
            systoles = np.interp(np.arange(len(starts) - 1) + END_SYSTOLE, np.arange(len(starts)), starts)
            before = systoles[(systoles >= 0) & (systoles < flash[0] - interval)]
            after = systoles[(systoles >= flash[-1] + interval) & (systoles <= times[-1])]
            times = np.concatenate([before, flash, after])
        self.flash_end_s = flash[-1]
        self.times_s = times[~np.isin(times, flash)] if "unrecorded_flash" in self.effects.names else times
        self.flash = np.isin(self.times_s, flash)
        return np.interp(self.times_s, starts, np.arange(len(starts)))

    def _draw_motion(self, phases: np.ndarray, random: np.random.RandomState) -> None:
        times, ed, systole = self.times_s, self.anatomy.ed, self.anatomy.systole
        if systole is None:
            systole = contracted(ed, np.random.RandomState([self.seed[0], 1]).uniform(0.42, 0.68))[None]
        wall_share = self.effects.uniform("thin_wall", 0.84, 0.92, off=1.0)
        keys = np.stack([thinned(points, wall_share) for points in (ed, *systole)])
        self.squeeze = np.array([contraction(phase) for phase in phases])
        beating = make_interp_spline(np.linspace(0, 1, len(keys)), keys, k=1)(self.squeeze)
        self._wall_truth: dict[str, Any] = {}
        if self.study.lesion is not None:
            wall_random = np.random.RandomState([self.seed[0], 6])
            wall = BeatingWall(keys[0], keys[-1], Lesion.drawn(wall_random, self.study.lesion), wall_random)
            beating = keys[0] + wall.moves(keys[0], phases, np.ones(len(phases)))
            self._wall_truth = wall.truth(phases, np.ones(len(phases)))
        self.breath = np.sin(2 * np.pi * (times / random.uniform(3.5, 5) + random.rand()))
        breath, drift, centre = self.breath[:, None], (times / times[-1] - 0.5)[:, None], ed.mean(axis=0)
        pose = affine(
            shift=centre + breath * random.uniform(-2.5, 2.5, 2) + drift * random.uniform(-5, 5, 2),
            scale=1 + breath * self.effects.uniform("breathing_plane", -0.04, 0.04) * np.array([1, 0.4]),
            angle_deg=(breath * random.uniform(-1.5, 1.5) + drift * random.uniform(-4, 4))[:, 0],
        )
        self.landmarks_mm = move_points(beating - centre, pose)

    def _draw_contrast(self) -> None:
        effects, since = self.effects, self.times_s - self.zero_s
        self._decay_per_s = effects.uniform("fading", -0.02, 0.05) + effects.uniform("bolus", 0.08, 0.14)
        # A plane that moves meets bubbles that the flash never reached.
        off_plane = np.abs(self.breath - np.interp(0, since, self.breath)) / 2
        self._destroyed = effects.uniform("weak_flash", 0.6, 0.85, off=0.98) * (
            1 - effects.uniform("breathing_plane", 0.03, 0.15) * off_plane
        )
        self._swirl_db = effects.uniform("swirl", 6, 16)
        lasts_s = effects.uniform("swirl", 0.5, 1.3, off=1.0)
        self._emptied = np.where(since < 0, self.flash / 2, np.exp(-((np.abs(since) / lasts_s) ** 1.5)))

    def _draw_gains(self, phases: np.ndarray) -> None:
        """Set each frame's gain for the whole picture, and a further one for each part of the wall."""
        step_db = self.effects.uniform("gain_step", 2, 4) * np.sign(self.effects.uniform("gain_step", -1, 0.5))
        self._gain = from_db(step_db * (self.times_s > self.zero_s + self.effects.uniform("gain_step", 0.5, 7)))
        self._wall_gain = np.ones((len(phases), PART_COUNT))
        if (random := self.effects.random("beat_noise")) is not None:
            beats = np.arange(int(phases[-1]) + 2)
            logs = random.normal(0, 0.03, (len(beats), 1)) + random.normal(0, 0.04, (len(beats), PART_COUNT))
            for beat in np.flatnonzero(random.rand(len(beats)) < 0.1):  # 30% off, in several segments at once
                first = random.randint(PART_COUNT - 2)
                logs[beat, first : first + random.randint(3, 6)] += np.log(random.choice([0.7, 1.3]))
            self._wall_gain = np.exp(logs)[phases.astype(int)]
            self._gain = self._gain * np.exp(np.interp(phases, beats + END_SYSTOLE, random.normal(0, 0.07, len(beats))))

    def _concentration(self, since_s: np.ndarray) -> np.ndarray:
        """The blood's bubbles at times since the flash. They were steady until a little before the clip."""
        return np.exp(-self._decay_per_s * np.maximum(since_s, -self.zero_s - 2))

    def frame(self, index: int) -> np.ndarray:
        """Return the 8-bit (H, W) frame at `index`, which is the same in whatever order frames are asked for."""
        since = round(self.times_s[index] - self.zero_s, 9)
        blood, gain = float(self._concentration(np.array(since))), self._gain[index]
        if self.flash[index]:  # tissue answers too at high power
            wall, gain = np.full((2, PART_COUNT), 0.15), gain * from_db(_FLASH_DB)
        else:
            bubbles = self.flow.bubbles(since, self._concentration, self._destroyed[index], self.squeeze[index])
            wall = bubbles * self._wall_gain[index] + self.flow.tissue_echo
            blood *= 1 - 0.2 * float(np.exp(-abs(since) / 0.7)) * (since >= 0)
        contrast = Contrast(
            wall, blood, self._swirl_db, self._emptied[index], since, "attenuation" in self.effects.names
        )
        power = self.scene.power(self.landmarks_mm[index], contrast) * np.float32(gain)
        return self.scene.picture(power, self.display, np.random.RandomState([*self.seed, index]))

    def truth(self) -> dict[str, Any]:
        """Return what an analysis should find: the study's settings, `flash_end_frame`, and a row for each segment.

        A segment is `obscured` if a shadow takes more than 3 dB from it, or over half of it lies outside the sector.
        With a lesion there are also the `beats`, `gls_percent` and `strain` of `BeatingWall.truth`.
        """
        inner, outer, parts = transmural_lines_by_part(self.landmarks_mm.mean(axis=0))
        x, y = ((inner + outer) / 2 / self.anatomy.spacing_mm).T
        on_screen = (self.scene.beam_of_pixel, self.scene.sample_of_pixel)
        shadow_db, seen = (
            remap(remap(beams, *on_screen), x, y)
            for beams in (self.scene.shadow_db, np.ones_like(self.scene.shadow_db))
        )
        segments = [
            {
                "segment": number,
                **self.flow.truth(part),
                "defect": number in self.flow.defects,
                "shadow_db": shadow_db[parts == part].mean(),
                "obscured": bool(shadow_db[parts == part].mean() > 3 or seen[parts == part].mean() < 0.5),
            }
            for part, number in enumerate(self.segments)
        ]
        return {
            "simulated": True,
            **vars(self.study),
            "effects": self.effects.names,
            "beat_s": self.beat_s,
            "flash_end_frame": int(np.sum(self.times_s <= self.flash_end_s)),
            "segments": segments,
            **self._wall_truth,
        }
