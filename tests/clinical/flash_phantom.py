"""A flash clip without speckle or motion, whose wall refills exactly."""

import numpy as np

from mce_monai.clinical.perfusion.analysis import Protocol, measure_perfusion
from mce_monai.clinical.perfusion.echo_power import log_compressed
from mce_monai.clinical.segments import segments_in
from mce_monai.shape.landmarks import label_from_landmarks
from mce_monai.simulate.heart2d import random_ventricle

LANDMARKS = (random_ventricle(np.random.RandomState(0)) + np.array([60, 0])) * 1.5
LABEL = label_from_landmarks(LANDMARKS, (200, 190))
WHOLE_PICTURE = np.ones(LABEL.shape, bool)
CURVE = log_compressed(50)


def filled(times_s, beta_per_s=0.6):
    """The share of its bubbles that the wall holds."""
    return np.where(times_s < 0, 1, -np.expm1(-beta_per_s * np.abs(times_s)))


def levels_of(power):
    return np.clip(255 * (1 + np.log10(power) / 5), 0, 255)


def measure_flash(edit=None, beats=12, sector=WHOLE_PICTURE, flash_power=0.8, **protocol):
    """The findings of a triggered A4C clip. `edit` changes the power of each frame but those of the flash."""
    times_s = np.concatenate([[-2, -1], [-0.15, -0.11, -0.07], 0.1 + 0.8 * np.arange(beats)])
    is_flash, frames = np.isin(np.arange(len(times_s)), [2, 3, 4]), []
    for time_s, is_lit in zip(times_s, is_flash, strict=True):
        power = 0.25 * np.choose(LABEL, [0.003, 1, 0.1 * filled(time_s) + 1e-4])
        if is_lit:
            power = flash_power * np.ones(LABEL.shape)
        elif edit is not None:
            power = edit(power, time_s)
        frames.append(levels_of(power))
    return measure_perfusion(
        np.stack(frames),
        np.tile(LANDMARKS, (len(frames), 1, 1)),
        Protocol(segments_in("A4C"), CURVE, **protocol),
        times_s=times_s,
        flash=is_flash,
        sector=sector,
    )
