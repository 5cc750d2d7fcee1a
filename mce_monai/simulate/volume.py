"""3D echo of a simulated heart, formed along the beams of a pyramidal sector and then scan-converted."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from mce_monai.imaging.intensity import to_bytes
from mce_monai.simulate.heart3d import Heart

EXTENT_MM = 160.0


class VolumeScan:
    """Simulates 3D echo of one heart from one probe, which lies at the middle of the volume's face z = 0.

    Args:
        seed: decides the heart, the probe and the speckle.
        size: the number of voxels along each side of the volume, which is a cube of 160 mm.
        make_heart: draws the heart.
    """

    def __init__(self, seed: int, size: int = 160, make_heart: Callable[[np.random.Generator], Heart] = Heart) -> None:
        self.seed, self.size, self.spacing_mm = seed, size, EXTENT_MM / size
        random = np.random.default_rng([seed, 0])
        self.heart = make_heart(random)
        half_angle, depth = np.radians(random.uniform(34, 44)), random.uniform(140, EXTENT_MM)
        self.beams = (max(size // 2, 32), max(size // 2, 32), size)
        angles = np.linspace(-half_angle, half_angle, self.beams[0], dtype=np.float32)
        distances = np.linspace(0, depth, size, dtype=np.float32)
        azimuth, elevation, distance = np.meshgrid(angles, angles, distances, indexing="ij", sparse=True)
        z = distance / np.sqrt(1 + np.tan(azimuth) ** 2 + np.tan(elevation) ** 2)
        self.beam_points = np.stack([z * np.tan(azimuth), z * np.tan(elevation), z]).reshape(3, -1)

        probe_mm = np.array([80, 80, 0], np.float32)[:, None, None, None]
        x, y, z = (np.indices([size] * 3, np.float32) + 0.5) * np.float32(self.spacing_mm) - probe_mm
        # Each voxel's azimuth, elevation and distance, from 0 to 1 inside the sector.
        places = np.stack(
            [
                (np.arctan(x / z) / half_angle + 1) / 2,
                (np.arctan(y / z) / half_angle + 1) / 2,
                np.sqrt(x * x + y * y + z * z) / depth,
            ]
        )
        self.inside = ((places >= 0) & (places <= 1)).all(axis=0)
        self.places = places[:, self.inside] * (np.array(self.beams, np.float32)[:, None] - 1)
        # Labels go on beyond the sector, as a tracer's do, but only near the ventricle is there any need to look.
        self.near = (np.abs(x) < 70) & (np.abs(y) < 70) & (z < self.heart.apex[2] + self.heart.length + 22)
        self.near_points = np.stack([x[self.near], y[self.near], z[self.near]])

        # The point spread is fixed in angle, so speckle grows wider with depth.
        lateral = random.uniform(0.9, 1.6) * self.beams[0] / np.degrees(2 * half_angle)
        self.blur = (lateral, lateral * random.uniform(1, 1.3), random.uniform(0.6, 1.1) * size / depth)
        from_rib = azimuth * random.normal() + elevation * random.normal() - random.uniform(0.3, 0.9)
        rib = np.exp(-(from_rib**2) / 0.03)
        self.gain = 10 ** (-random.uniform(0.02, 0.09) * distance / 20) * (1 - random.uniform(0, 0.8) * rib)
        self.clutter = random.uniform(0.1, 0.5) * np.exp(-distance / random.uniform(10, 28))
        self.noise = random.uniform(0.005, 0.025)
        self.range_db, self.top_db = random.uniform(30, 48), random.uniform(1, 7)

    def frame(self, phase: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the (X, Y, Z) volume and its cavity mask, both 8-bit, at a `phase` of the beat from 0 to 1."""
        random = np.random.default_rng([self.seed, 1, round(phase * 1e6)])
        strength = self.heart.echogenicity(self.beam_points, phase).reshape(self.beams)
        strength = np.hypot(np.hypot(strength, self.clutter) * self.gain, self.noise).astype(np.float32)
        # Scatterers of random phase, summed under the point spread, give Rayleigh speckle.
        parts = [
            ndimage.gaussian_filter(strength * random.standard_normal(self.beams, np.float32), self.blur, truncate=2.5)
            for _ in range(2)
        ]
        lost_to_blur = np.sqrt(np.prod(np.maximum(2 * np.sqrt(np.pi) * np.array(self.blur), 1)) / 2)
        envelope = np.hypot(*parts) * np.float32(lost_to_blur)
        if self.heart.speckle < 1:
            smooth = 1.7 * ndimage.gaussian_filter(strength, self.blur, truncate=2.5)
            envelope = envelope**self.heart.speckle * smooth ** (1 - self.heart.speckle)
        grey = 255 * (1 + (20 * np.log10(envelope + 1e-6) - self.top_db) / self.range_db)
        volume, cavity = np.zeros((2, *self.inside.shape), np.uint8)
        scan_converted = ndimage.map_coordinates(np.maximum(grey, 0), self.places, order=1)
        volume[self.inside] = np.maximum(to_bytes(scan_converted), 1)  # zero is kept for outside the sector
        cavity[self.near] = self.heart.cavity(self.near_points, phase)
        return volume, cavity
