"""Random training examples for the network that tells what a picture shows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from mce_monai.clinical.views import PICTURE_KINDS, mirror_of
from mce_monai.imaging.intensity import to_bytes
from mce_monai.imaging.scanner import add_screen_text, smooth_noise, vary_scanner
from mce_monai.imaging.warp import affine, warp
from mce_monai.shape.landmarks import MIRRORED, label_from_landmarks
from mce_monai.simulate import other_views
from mce_monai.simulate.contrast import nominal_spacing, random_contrast_frame
from mce_monai.simulate.heart2d import contracted, random_ventricle
from mce_monai.simulate.other_hearts import with_black_cavity, with_calipers, with_effusion


class Source(NamedTuple):
    """A square picture of a whole sector that examples are made from."""

    picture: np.ndarray
    kinds: tuple[str, ...]
    """Which of `PICTURE_KINDS` it is; several, if it could be any of them."""
    landmarks: np.ndarray | None = None
    """Its (76, 2) landmarks, if it was traced."""


def as_contrast(source: Source, random: np.random.RandomState) -> Source:
    """Simulate contrast over a traced picture. Now and then an A2C becomes an A3C, which has no kind of its own."""
    assert source.landmarks is not None
    is_a3c = source.kinds == ("A2C",) and random.rand() < 0.3
    view, kinds = ("A3C", ("A2C", "mirrored A2C")) if is_a3c else (source.kinds[0], source.kinds)
    picture = random_contrast_frame(
        source.picture, source.landmarks, nominal_spacing(source.landmarks, 1), random, view=view
    )
    return Source(picture, kinds, source.landmarks)


def built_in_heart(size: int, random: np.random.RandomState) -> Source:
    """Give the simulator's own ventricle as contrast, or as a plain diagram of B-mode that shows no view."""
    fan = other_views.random_fan(size, random)
    rows = np.flatnonzero(fan.any(axis=1))
    heart = contracted(random_ventricle(random), random.uniform(0, 0.65))
    landmarks = heart * np.ptp(rows) / random.uniform(130, 175) + [size / 2, rows[0]]
    if random.rand() < 0.6:
        flat = to_bytes(fan * (60 + random.normal(0, 8, fan.shape)))
        return as_contrast(Source(flat, (random.choice(["A2C", "A4C"]),), landmarks), random)
    shades = random.uniform([40, 3, 130], [110, 35, 230])[label_from_landmarks(landmarks, fan.shape)]
    diagram = ndimage.gaussian_filter(shades, random.uniform(0.5, 1.5)) * (
        1 + random.normal(0, random.uniform(0, 0.25), fan.shape)
    )
    return Source(to_bytes(np.maximum(diagram, 2) * fan), PICTURE_KINDS[:4], landmarks)


def draw_example(
    traced: Sequence[Source], clips: Sequence[Sequence[Source]], size: int, random: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Draw one example.

    Args:
        traced: apical pictures with their landmarks. Half the examples are these, and most others are made from them.
        clips: the frames of real clips of any kind, without landmarks.
        size: the side of the example.
        random: the source of all draws.

    Returns:
        The 8-bit (size, size) picture, and its share of each of `PICTURE_KINDS`.
    """
    if clips and random.rand() < 0.22:
        apical = random.rand() < 0.4
        suitable = [clip for clip in clips if (clip[0].kinds != ("other",)) == apical] or clips
        frames = suitable[random.randint(len(suitable))]
        source = frames[random.randint(len(frames))]
    else:
        source = traced[random.randint(len(traced))]
        source = _other_kind(source, random) if random.rand() < 0.38 else _other_heart(source, random)
    is_hard = random.rand() < 0.55
    picture, kinds = _moved(source, size, random, is_hard=is_hard)
    picture = vary_scanner(picture, random) if is_hard and random.rand() < 0.7 else picture
    if random.rand() < 0.25:  # the harsh curve of many scanners, which clips at both ends
        low, high = np.percentile(picture[picture > 0] if picture.any() else [0, 1], random.uniform([2, 90], [35, 100]))
        picture = to_bytes((picture - low) * 255 / max(high - low, 1))
    picture = add_screen_text(picture, random) if random.rand() < 0.1 else picture
    return picture, np.isin(PICTURE_KINDS, kinds).astype(np.float32) / len(kinds)


def _other_heart(source: Source, random: np.random.RandomState) -> Source:
    picture, landmarks = source.picture, source.landmarks
    assert landmarks is not None
    for change, prob in ((with_effusion, 0.12), (with_black_cavity, 0.25), (with_calipers, 0.04)):
        picture = change(picture, landmarks, random) if random.rand() < prob else picture
    return source._replace(picture=picture)


def _other_kind(source: Source, random: np.random.RandomState) -> Source:
    picture, landmarks, size = _other_heart(source, random).picture, source.landmarks, len(source.picture)
    assert landmarks is not None
    if random.rand() < 0.5:
        picture, landmarks = picture[:, ::-1], (landmarks * [-1, 1] + [size - 1, 0])[MIRRORED]
    recipes = [
        (0.32, "other", lambda: other_views.heart_from_the_side(picture, landmarks, random)),
        (0.24, "other", lambda: other_views.short_axis(picture, landmarks, random)),
        (0.16, "other", lambda: other_views.abdomen(size, random)),
        (0.05, "other", lambda: other_views.cross_section(size, random)),
        (0.13, "upside down", lambda: picture),
        (0.05, "M-mode", lambda: other_views.m_mode(picture, random)),
        (0.05, "spectral Doppler", lambda: other_views.spectral_doppler(picture, random)),
    ]
    _, kind, make = recipes[random.choice(len(recipes), p=[share for share, _, _ in recipes])]
    return Source(make(), (kind,))


def _moved(
    source: Source, size: int, random: np.random.RandomState, *, is_hard: bool
) -> tuple[np.ndarray, tuple[str, ...]]:
    """The picture and its kinds after a random tilt, zoom and mirroring. A hard one may also be cut or shaded."""
    side, kinds, is_strip = len(source.picture), source.kinds, source.kinds[0] in ("M-mode", "spectral Doppler")
    is_mirrored, is_tilted = random.rand() < 0.5, not is_strip and random.rand() < 0.6
    zoom = np.exp(
        random.uniform(-0.25, 0.2)
        + 0.45 * random.rand() * (is_hard and random.rand() < 0.3)
        + random.normal(0, 0.04, 2)
    )
    pivot = np.array([0.5, 0.35])
    moved = affine(
        shift=side * (pivot + random.normal(0, 0.03, 2)),
        scale=side / size / zoom * [-1 if is_mirrored else 1, 1],
        angle_deg=random.triangular(-35, 0, 35) * is_tilted,
    )
    picture = warp(source.picture[None], moved @ affine(shift=-size * pivot), (size, size))[0]
    if is_tilted and random.rand() < 0.4:  # the heart is tilted, and not the sector
        picture = picture * other_views.random_fan(size, random)
    if is_hard and not is_strip and random.rand() < 0.2:
        picture[round(size * random.uniform(0.55, 0.85)) :] = 0
    if is_hard and not is_strip and random.rand() < 0.35:
        picture = to_bytes(picture * np.clip(1 + smooth_noise(picture.shape, (2, 4), random) / 2, 0.05, 1.3))
    if kinds == ("upside down",) or (kinds == ("other",) and random.rand() < 0.2):
        picture = picture[::-1].copy()
    if is_mirrored:
        kinds = tuple(mirror_of(kind) for kind in kinds)
    return picture, kinds
