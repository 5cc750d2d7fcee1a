"""Simulated pictures that show no apical view, for teaching a network to refuse them.

Every function gives a square 8-bit picture of the whole sector, as `sector_view` would cut it out.
"""

import numpy as np
from scipy import ndimage

from mce_monai.imaging.intensity import to_bytes
from mce_monai.imaging.scanner import smooth_noise
from mce_monai.imaging.warp import affine, remap, warp
from mce_monai.shape.landmarks import ENDO_APEX, ENDOCARDIUM, base_of, cavity_length


def random_fan(size: int, random: np.random.RandomState) -> np.ndarray:
    """Give the (size, size) mask of a random sector, or now and then of a curved or a linear probe's picture."""
    y, x = (np.indices((size, size)) + 0.5) / size - np.array([0, 0.5])[:, None, None]
    half = np.radians(random.uniform(28, 46))
    depth = 1 / max(2 * np.sin(half), 1.2)
    y = y - (1 - depth) / 2
    if random.rand() < 0.06:
        return (np.abs(x) < random.uniform(0.3, 0.5)) & (y > 0) & (y < depth)
    behind = depth * random.uniform(0.15, 0.4) * (random.rand() < 0.15)
    radius = np.hypot(x, y + behind)
    return (
        (np.abs(np.arctan2(x, y + behind)) < half * depth / (depth + behind))
        & (radius > behind)
        & (radius < depth + behind)
    )


def tissue(size: int, random: np.random.RandomState) -> np.ndarray:
    """Give float grey levels of speckled tissue with no organ in it."""
    cells = random.randint(2, 12, size=2)
    organs = random.uniform(0.1, 0.7) * smooth_noise((size, size), (cells[0], cells[1]), random)
    speckle = random.uniform(0.05, 0.3) * smooth_noise(
        (size, size), (random.randint(50, 110), random.randint(25, 70)), random
    )
    return random.uniform(40, 110) * np.exp(organs + speckle)


def heart_from_the_side(picture: np.ndarray, landmarks: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Turn the heart of an apical picture, with its (76, 2) landmarks, as parasternal and subcostal views show it."""
    size = len(picture)
    turn = random.choice([-1, 1]) * (random.uniform(58, 115) if random.rand() < 0.85 else random.uniform(115, 180))
    scale = cavity_length(landmarks) / (size * random.uniform(0.28, 0.6)) * np.array([random.choice([-1, 1]), 1])
    centre = base_of(landmarks) + random.uniform(-0.1, 0.45) * (landmarks[ENDO_APEX] - base_of(landmarks))
    place = size * np.array([random.uniform(0.4, 0.6), random.uniform(0.42, 0.62)])
    matrix = affine(shift=centre, scale=scale, angle_deg=turn) @ affine(shift=-place)
    return _in_a_sector(warp(picture[None], matrix, (size, size))[0], random)


def short_axis(picture: np.ndarray, landmarks: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Bend the walls of an apical picture, with its (76, 2) landmarks, into the closed ring of a short-axis view."""
    size = len(picture)
    y, x = (
        np.indices((size, size))
        - size * np.array([random.uniform(0.33, 0.62), random.uniform(0.42, 0.6)])[:, None, None]
    )
    radius = np.hypot(x, y / random.uniform(0.85, 1.6)) / (size * random.uniform(0.05, 0.17))
    radius = radius * (1 + 0.06 * smooth_noise((size, size), 6, random))
    # Going once round the ring walks up the wall and back down, so that the ring has no opening.
    there_and_back = np.abs((np.arctan2(y, x) / np.pi + random.uniform(0, 2)) % 2 - 1)
    along = random.uniform(3, 9) + there_and_back * random.uniform(20, 27)
    centre = landmarks[ENDOCARDIUM].mean(axis=0)
    rays = np.stack([np.interp(along, ENDOCARDIUM, axis) for axis in (landmarks[ENDOCARDIUM] - centre).T])
    length = np.linalg.norm(rays, axis=0)
    beyond = np.maximum(radius - 1, 0) * np.percentile(length, 10) * random.uniform(0.5, 1.1)
    places = centre[:, None, None] + rays * (np.minimum(radius, 1) + beyond / length)
    ring = remap(picture, *places) * np.exp(0.12 * smooth_noise((size, size), (70, 40), random))
    return _in_a_sector(to_bytes(ring), random)


def abdomen(size: int, random: np.random.RandomState) -> np.ndarray:
    """Give tissue with up to three dark vessels, cysts or wedges, some with bright walls."""
    picture, (y, x) = tissue(size, random), np.indices((size, size)) / size
    for _ in range(random.randint(4)):
        angle, (centre_x, centre_y) = random.uniform(0, np.pi), random.uniform(0.3, 0.7, 2)
        along = (x - centre_x) * np.cos(angle) + (y - centre_y) * np.sin(angle)
        across = (y - centre_y) * np.cos(angle) - (x - centre_x) * np.sin(angle) + random.normal(0, 0.6) * along**2
        distance = [
            np.abs(across) / random.uniform(0.02, 0.09),
            np.hypot(along / random.uniform(0.04, 0.14), across / random.uniform(0.04, 0.14)),
            np.abs(np.arctan2(x - 0.5, y - 0.08) - random.uniform(-0.3, 0.3)) / random.uniform(0.08, 0.3),
        ][random.randint(3)]
        wall = random.uniform(0, 1.5) * (random.rand() < 0.6) * np.exp(-(((distance - 1.15) / 0.2) ** 2))
        picture = picture * (np.clip(4 * (distance - 0.8), random.uniform(0, 0.3), 1) + wall)
    return to_bytes(picture * random_fan(size, random))


def cross_section(size: int, random: np.random.RandomState) -> np.ndarray:
    """Give something that is no ultrasound: an oval body with flat organs, as in CT or MRI, or plain noise."""
    if random.rand() < 0.2:
        return to_bytes(random.uniform(60, 160) + 50 * smooth_noise((size, size), random.randint(8, size), random))
    y, x = np.indices((size, size)) / size - 0.5
    body = np.hypot(x / random.uniform(0.38, 0.7), y / random.uniform(0.28, 0.7))
    organs = np.digitize(smooth_noise((size, size), random.randint(4, 14), random), [-0.8, 0, 0.7, 1.6])
    levels = ndimage.gaussian_filter(random.uniform(0, 255, 5)[organs], 0.6) + random.normal(
        0, random.uniform(0, 12), x.shape
    )
    return to_bytes(np.where(body < 0.92, levels, random.uniform(60, 220) * (body < 1)))


def m_mode(picture: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Give one beam of a picture through time, with its walls beating, often under a small copy of the picture."""
    size = len(picture)
    beam = picture[:, random.randint(int(0.35 * size), int(0.65 * size))].astype(np.float32)
    rows = np.flatnonzero(beam) if beam.any() else np.arange(size)
    y, x = np.indices((size, size)) / size
    beat = np.maximum(np.sin(2 * np.pi * (x * random.uniform(1.5, 6) + random.rand())), random.uniform(-1, 0))
    depth = y + random.uniform(0.02, 0.08) * beat * np.sin(np.pi * y * random.uniform(1, 3))
    trace = np.interp(rows[0] + depth * np.ptp(rows), np.arange(size), beam)
    return _strip(trace * np.exp(0.12 * smooth_noise((size, size), (80, 12), random)), picture, random)


def spectral_doppler(picture: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Give beats of speckled velocities about a baseline, often under a small copy of the picture."""
    size = len(picture)
    phase, y = (
        np.arange(size) / size * random.uniform(1.5, 6),
        np.linspace(1, -1, size)[:, None] + random.uniform(-0.6, 0.6),
    )
    waves = [
        (random.rand(), random.uniform(0.05, 0.16), random.uniform(-1.2, 1.2)) for _ in range(random.randint(1, 4))
    ]
    envelope = sum(height * np.exp(-((((phase + at) % 1 - 0.5) / width) ** 2)) for at, width, height in waves)
    share = y / np.where(np.abs(envelope) < 0.04, 0.04, envelope)
    flow = (share > 0) * (share < 1) * (1 - random.uniform(0, 0.8) * (1 - np.clip(share, 0, 1))) + np.exp(
        -((y / 0.03) ** 2)
    )
    trace = (random.uniform(110, 230) * flow + random.uniform(2, 35)) * np.exp(
        0.3 * smooth_noise((size, size), 80, random)
    )
    return _strip(trace, picture, random)


def _strip(trace: np.ndarray, picture: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    size, screen = len(trace), np.zeros(trace.shape)
    height = round(size * random.uniform(0.35, 0.62))
    top = (size - height) // 2
    if random.rand() < 0.6:
        small = warp(
            picture[None], affine(scale=size / (side := round(size * random.uniform(0.25, 0.36)))), (side, side)
        )[0]
        top = (size - height + side) // 2
        screen[top - side : top, (size - side) // 2 :][:, :side] = small
    screen[top : top + height] = trace[np.linspace(0, size - 1, height).astype(int)]
    return to_bytes(screen)


def _in_a_sector(picture: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Tissue fills in where the source had no echo, so that the new sector's outline gives nothing away."""
    known = ndimage.gaussian_filter(ndimage.minimum_filter(picture > 0, 3).astype(np.float32), 1.5)
    known = np.clip(2 * known - 1, 0, 1)
    filler = tissue(len(picture), random) * (picture[picture > 0].mean() if picture.any() else 70) / 90
    return to_bytes((known * picture + (1 - known) * filler) * random_fan(len(picture), random))
