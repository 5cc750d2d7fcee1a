"""The point distribution model x = mean + P b (Li et al., equation 1)."""

from typing import NamedTuple

import numpy as np

from mce_monai.errors import InputError
from mce_monai.imaging.warp import move_points
from mce_monai.shape.boxes import box_from_landmarks, box_matrix


class ShapeModel(NamedTuple):
    """Shapes in box coordinates. Coefficients are in standard deviations, b / sqrt(lambda)."""

    mean: np.ndarray
    """(M, 2)"""
    modes: np.ndarray
    """(K, M, 2): each eigenvector times its standard deviation."""

    @classmethod
    def from_shapes(cls, shapes: np.ndarray, *, max_modes: int = 16, variance: float = 0.99) -> "ShapeModel":
        """PCA of (N, M, 2) shapes. It keeps the fewest modes that explain `variance` (p), at most `max_modes` (K)."""
        if len(shapes) == 0:
            raise InputError("a shape model needs at least one shape")
        mean = shapes.mean(axis=0)
        _, singular, vectors = np.linalg.svd((shapes - mean).reshape(len(shapes), -1), full_matrices=False)
        spreads = singular[singular > 1e-9] / np.sqrt(max(len(shapes) - 1, 1))
        needed = 1 + np.searchsorted(np.cumsum(spreads**2), variance * np.sum(spreads**2))
        count = min(int(needed), max_modes, len(spreads))
        vectors = vectors[:count]
        # An eigenvector's sign, and its last digits, are up to the linear algebra library and its threads.
        signs = np.sign(vectors[np.arange(count), np.abs(vectors).argmax(axis=1)])
        return cls(mean, np.round(vectors * (signs * spreads[:count])[:, None], 7).reshape(count, *mean.shape))

    def shapes(self, coefficients: np.ndarray) -> np.ndarray:
        """(..., M, 2) landmarks for (..., K) coefficients."""
        return self.mean + np.einsum("...k,kmc->...mc", coefficients, self.modes)

    def sample(self, count: int, limit: float, random: np.random.Generator) -> np.ndarray:
        """Shapes with each coefficient uniform within `limit` (s), for shape-model features (section III-C)."""
        return self.shapes(random.uniform(-limit, limit, (count, len(self.modes))))


def in_box_coordinates(landmarks: np.ndarray, *, aspect: float = 1.0) -> np.ndarray:
    """(..., 76, 2) landmarks relative to their own box, which takes out their pose."""
    return move_points(
        landmarks, np.linalg.inv(box_matrix(box_from_landmarks(landmarks, aspect=aspect), aspect=aspect))
    )
