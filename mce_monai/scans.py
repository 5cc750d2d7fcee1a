"""An input once it has been read: its pixels, and what is known of their place and their time."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from mce_monai.imaging.intensity import to_bytes
from mce_monai.shape.detection import Geometry
from mce_monai.volume.grid import Grid, Volume


@dataclass(frozen=True)
class Calibration:
    """Where a clip's pixels lie and when its frames were taken. What the file does not say is never made up."""

    affine: np.ndarray
    """The 4 x 4 matrix from (column, row, frame) to the RAS world."""
    is_in_mm: bool
    """Whether that world is in millimetres. If not, it still has the pixels' shape."""
    times_s: np.ndarray | None = None
    """The (T,) frame times."""
    r_waves_s: np.ndarray | None = None
    """When the ECG had its R waves, on the same clock."""

    @property
    def _pixel_size(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :2], axis=0)

    @property
    def spacing_mm(self) -> np.ndarray | None:
        """The width and the height of a pixel, if they are known."""
        return self._pixel_size if self.is_in_mm else None

    @property
    def pixel_width_mm(self) -> float | None:
        """The width of a pixel, if it is known."""
        return float(self._pixel_size[0]) if self.is_in_mm else None

    @property
    def aspect(self) -> float:
        """The height of a pixel over its width."""
        return float(self._pixel_size[1] / self._pixel_size[0])

    @property
    def to_square(self) -> np.ndarray:
        """The 2 x 2 matrix that, from the right, turns (x, y) pixels into pixel widths along perpendicular axes."""
        steps = self.affine[:3, :2]
        matrix = np.linalg.cholesky(steps.T @ steps)
        return matrix / matrix[0, 0]


@dataclass(frozen=True)
class Scan:
    """A 2D picture or clip."""

    levels: np.ndarray
    """The (T, H, W) grey levels from 0 to 255: 8-bit, or float32 where the file's full precision is kept."""
    calibration: Calibration
    flips: tuple[float, float] = (1.0, 1.0)
    """The signs of x and y against the usual display."""
    sector: np.ndarray | None = None
    """The (N, 2) outline in pixels beyond which the screen was blanked, once it has been."""
    source: Path | None = None
    """The file or folder of frames that it came from."""
    tint: str = "none"
    """The colour map that was taken out."""
    is_stretched: bool = False
    """Whether the brightest pixel had to be taken for white."""
    is_compressed: bool = False
    """Whether linear echo powers were turned into a logarithmic display."""
    notes: tuple[str, ...] = ()
    """The reader's remarks."""

    @cached_property
    def frames(self) -> np.ndarray:
        """The (T, H, W) frames in 8 bits, as the networks and the forests take them."""
        return self.levels if self.levels.dtype == np.uint8 else to_bytes(self.levels)

    @property
    def geometry(self) -> Geometry:
        """The pixels' shape, the flips and the sector."""
        return Geometry(self.calibration.aspect, self.flips, self.sector)

    @property
    def outline(self) -> np.ndarray:
        """The (N, 2) sector in pixels, or else the picture's own edge."""
        return self.geometry.fan(self.levels.shape[1:]) if self.sector is None else self.sector

    @property
    def fan(self) -> np.ndarray:
        """The (N, 2) outline in pixels of what was scanned, which may be more than what returned echoes."""
        return self.geometry.fan(self.levels.shape[1:])

    @property
    def is_mirrored(self) -> bool:
        """Whether the display, with its apex turned up, has left and right swapped."""
        return self.flips[0] * self.flips[1] < 0


@dataclass(frozen=True)
class VolumeScan:
    """A 3D volume, or a beat of them."""

    frames: list[Volume]
    """Each frame's (1, X, Y, Z) values, on a grid that preparing them may change."""
    file_grid: Grid
    """The grid of the file, on which masks are given."""
    is_in_mm: bool
    """Whether the file states its unit, or has a spacing other than 1 x 1 x 1."""
    times_s: np.ndarray | None = None
    source: Path | None = None
    notes: tuple[str, ...] = ()
