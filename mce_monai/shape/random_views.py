"""Views of a traced picture from other probe positions, for training a box network."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mce_monai.imaging.sector import outline_bounds
from mce_monai.imaging.warp import affine, view_matrix
from mce_monai.shape.boxes import atrium_view, box_from_landmarks, close_view


@dataclass(frozen=True)
class ViewRanges:
    """How far a random view may depart from the one that inference would take. `RandView` describes each range."""

    size: Sequence[int]
    window_size: Sequence[int]
    rotate_deg: float
    zoom: Sequence[float]
    stretch: float
    shift: float
    mirror_prob: float
    close_prob: float
    atrium_prob: float = 0.0

    def draw(
        self, landmarks: np.ndarray, sector: np.ndarray, aspect: float, random: np.random.RandomState
    ) -> np.ndarray:
        """Draw a view, and give the 3 x 3 matrix from its pixels to the picture's.

        Args:
            landmarks: the picture's (76, 2) landmarks in pixels.
            sector: its sector's outline as (N, 2) pixels.
            aspect: the height of its pixels over their width.
            random: the source of all draws.
        """
        size = np.array(self.size)
        mirror = np.array([-1 if random.rand() < self.mirror_prob else 1, 1])
        log_zoom = random.uniform(*np.log(self.zoom))
        zoom = np.exp(log_zoom + random.uniform(-0.5, 0.5) * self.stretch * np.array([1, -1]))
        if self.close_prob > 0 and random.rand() < self.close_prob:
            view = atrium_view if self.atrium_prob > 0 and random.rand() < self.atrium_prob else close_view
            usual = view(box_from_landmarks(landmarks, aspect=aspect), size[0], aspect=aspect)
            pivot, spread = (size - 1) / 2, 0.5
        else:
            usual = view_matrix(outline_bounds(sector), size, aspect)
            # The ventricle lies above the sector's middle, so zooming in about the middle would cut off its apex.
            pivot, spread = (size - 1) / 2 - [0, 0.15 * size[1]], 1.0
        moved = affine(
            shift=pivot + random.uniform(-1, 1, 2) * self.shift * spread * size,
            scale=mirror / zoom**spread,
            angle_deg=random.triangular(-1, 0, 1) * self.rotate_deg * spread,
        )
        return usual @ moved @ affine(shift=random.randint(size - self.window_size + 1) - pivot)
