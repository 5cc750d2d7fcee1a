"""Hearts for the 3D simulator that are built from real annotations: two apical views, or a short-axis stack."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from mce_monai.errors import InputError
from mce_monai.imaging.intensity import to_bytes
from mce_monai.imaging.polygons import arc_lengths, points_along
from mce_monai.imaging.warp import remap
from mce_monai.shape.landmarks import ENDO_APEX, ENDOCARDIUM, base_of, cavity_length
from mce_monai.simulate.heart3d import Heart
from mce_monai.simulate.parts import END_SYSTOLE, contraction, soft_inside

_POLAR = np.linspace(0, np.pi, 61)  # from the base to the apex
_RIGHT_VENTRICLE, _CAVITY = 1, 3


class TracedView(NamedTuple):
    """One apical frame."""

    picture: np.ndarray
    """Its (H, W) grey levels."""
    landmarks_px: np.ndarray
    spacing_mm: np.ndarray


class _HalfPlane(NamedTuple):
    picture: np.ndarray
    to_pixels: np.ndarray
    """The 2 x 3 matrix from (distance from the axis, depth from the cavity's middle, 1) in millimetres."""
    border_mm: np.ndarray
    """How far the cavity reaches from its middle at each of `_POLAR`."""


def _half_planes(view: TracedView, length_mm: float) -> list[_HalfPlane]:
    """A view's right and left half, scaled so that its cavity has that length."""
    points = view.landmarks_px * view.spacing_mm
    middle, down = (base_of(points) + points[ENDO_APEX]) / 2, (base_of(points) - points[ENDO_APEX]) / length_mm
    outline = view.landmarks_px[[*ENDOCARDIUM, 0]]
    outline, halves = points_along(outline, np.linspace(0, arc_lengths(outline)[-1], 400)), []
    for side in (1, -1):
        to_pixels = np.column_stack([side * np.array([down[1], -down[0]]), down, middle]) / view.spacing_mm[:, None]
        radius, depth = np.linalg.solve(to_pixels[:, :2], (outline - to_pixels[:, 2]).T)
        border = np.interp(_POLAR, np.arctan2(radius, depth), np.hypot(radius, depth), period=2 * np.pi)
        halves.append(_HalfPlane(view.picture.astype(np.float32), to_pixels, border))
    return halves


class TurnedHeart(Heart):
    """A patient's A4C and A2C frames, turned about their long axes and blended, with the texture of real echo.

    Args:
        random: draws the pose, the bends and the angle between the views.
        views: the A4C and the A2C at ED, and the same two at ES. Other phases are stretched from the nearer one.
        is_plain: only turn and blend, along the volume's z axis. Rings and both views' own borders then show.
    """

    def __init__(
        self, random: np.random.Generator, views: Sequence[Sequence[TracedView]], is_plain: bool = False
    ) -> None:
        super().__init__(random)
        self.is_plain, self.speckle = is_plain, random.uniform(0.3, 1)
        self.lengths = [float(cavity_length(a4c.landmarks_px * a4c.spacing_mm)) for a4c, _ in views]
        # The A2C's pixel size may be a guess, so it takes the A4C's length.
        halves = [
            [_half_planes(view, length) for view in both] for both, length in zip(views, self.lengths, strict=True)
        ]
        self.halves = [[a4c[0], a2c[0], a4c[1], a2c[1]] for a4c, a2c in halves]
        between = np.pi / 2 if is_plain else random.uniform(1.0, 2.1)
        self.angles, self.length = np.array([0, between, np.pi, np.pi + between, 2 * np.pi]), self.lengths[0]
        self.range_db, self.ripples = random.uniform(30, 44), random.normal(0, 0.22, (6, 3)).astype(np.float32)
        self.apex[:2] *= 0.5
        self.bright = np.mean([np.percentile(view.picture[view.picture > 0], 96) for view in views[0]])
        if is_plain:
            self.turn, self.bends, self.apex = (
                np.eye(3, dtype=np.float32),
                [],
                np.array([0, 0, self.apex[2]], np.float32),
            )

    def _places(self, points: np.ndarray, phase: float) -> tuple[np.ndarray, ...]:
        """Each point's distance from the cavity's middle, its place in `_POLAR` and among the four half planes, and
        the distance of the cavity's border in that direction.
        """
        own, squeeze = self._own(points), contraction(phase)
        radius, depth = np.hypot(own[0], own[1]), own[2] - np.float32(np.interp(squeeze, [0, 1], self.lengths) / 2)
        polar = np.arctan2(radius, depth) / _POLAR[1]
        turn = np.interp(np.arctan2(own[1], own[0]) % (2 * np.pi), self.angles, np.arange(5))
        turn -= np.sin(2 * np.pi * turn) / (2 * np.pi)  # so that the blend has no kink at a view
        ed, es = (np.array([half.border_mm for half in [*four, four[0]]]) for four in self.halves)
        return np.hypot(radius, depth), polar, turn, remap(ed + squeeze * (es - ed), polar, turn)

    def cavity(self, points: np.ndarray, phase: float) -> np.ndarray:
        distance, _, _, border = self._places(points, phase)
        return distance < border

    def grey_levels(self, points: np.ndarray, phase: float) -> np.ndarray:
        """Return the (N,) blended grey levels at (3, N) points; 0 where neither view has scanned."""
        distance, polar, turn, border = self._places(points, phase)
        grey = np.zeros(len(distance), np.float32)
        if not self.is_plain:  # sliding the texture along the wall by another amount in each place breaks its rings
            polar = np.clip(
                polar + 0.9 * np.sin(self.ripples @ points).sum(axis=0) * np.sin(polar * _POLAR[1]), 0, len(_POLAR) - 1
            )
        for number, half in enumerate(self.halves[round(contraction(phase))]):
            weights = 1 - np.abs((turn - number + 2) % 4 - 2)
            near = np.flatnonzero(weights > 0)
            reach, angle = distance[near], polar[near] * _POLAR[1]
            if not self.is_plain:  # each view is stretched until its border lies on the blended one
                share = np.minimum(reach / border[near], border[near] / np.maximum(reach, 1e-3))
                reach = reach + share * (np.interp(angle, _POLAR, half.border_mm) - border[near])
            x, y = half.to_pixels[:, :2] @ [reach * np.sin(angle), reach * np.cos(angle)] + half.to_pixels[:, 2:]
            grey[near] += weights[near] * remap(half.picture, x, y)
        return grey

    def echogenicity(self, points: np.ndarray, phase: float) -> np.ndarray:
        strength = 1.3 * 10 ** (
            (np.minimum(self.grey_levels(points, phase) / self.bright, 1.15) - 1) * self.range_db / 20
        )
        if phase % 1 <= END_SYSTOLE:
            return strength
        # Both annotated phases have a shut valve, so in diastole its echo is wiped out and open leaflets are drawn.
        own, radius = (
            self._own(points),
            float(np.mean([half.border_mm[10] * np.sin(_POLAR[10]) for half in self.halves[0]])),
        )
        base = own[2] - np.float32(np.interp(contraction(phase), [0, 1], self.lengths))
        opening = soft_inside(np.maximum(np.hypot(own[0], own[1]) - 0.7 * radius, np.abs(base + 2) - 7), 3)
        blood = np.median(strength[self.cavity(points, phase)])
        return (
            strength + opening * np.minimum(blood - strength, 0) + 0.6 * self._leaflets(own, base, 0.0, radius, phase)
        )


def plain_frame(heart: TurnedHeart, phase: float, size: int, extent_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """Return a plainly turned heart's (X, Y, Z) volume and its cavity mask, without any simulated scan."""
    points = (np.indices([size] * 3, np.float32).reshape(3, -1) + 0.5) * np.float32(extent_mm / size)
    points[:2] -= extent_mm / 2
    volume, cavity = to_bytes(heart.grey_levels(points, phase)), heart.cavity(points, phase).astype(np.uint8)
    return volume.reshape([size] * 3), cavity.reshape([size] * 3)


class StackedHeart(Heart):
    """A heart whose two ventricles have the shapes of a short-axis stack. All else is drawn as in `Heart`.

    Args:
        random: as for `Heart`.
        labels: the (X, Y, Z) label maps at ED and ES, with 1 for the right ventricle and 3 for the left one's cavity.
        spacing_mm: their voxel size.
    """

    def __init__(self, random: np.random.Generator, labels: Sequence[np.ndarray], spacing_mm: np.ndarray) -> None:
        super().__init__(random)
        areas = (labels[0] == _CAVITY).sum(axis=(0, 1))
        has_both = all((label == value).any() for label in labels for value in (_RIGHT_VENTRICLE, _CAVITY))
        if np.count_nonzero(areas) < 3 or not has_both:
            raise InputError("a stack must label the right ventricle as 1 and the left one's cavity as 3")
        filled = areas[areas > 0]
        labels = [label[..., :: 1 if filled[0] < filled[-1] else -1] for label in labels]  # apex first
        slices = [np.flatnonzero((label == _CAVITY).any(axis=(0, 1))) for label in labels]
        self.lengths = [(own[-1] - slices[0][0] + 1) * spacing_mm[2] for own in slices]
        self.radii = [
            np.sqrt((label[..., own[-2:]] == _CAVITY).sum() / 2 * spacing_mm[:2].prod() / np.pi) / 0.86
            for label, own in zip(labels, slices, strict=True)
        ]
        self.length, self.radius = self.lengths[0], self.radii[0]
        centres = [np.argwhere(labels[0] == value).mean(axis=0)[:2] for value in (_CAVITY, _RIGHT_VENTRICLE)]
        left = (centres[0] - centres[1]) * spacing_mm[:2]
        x, y = left / np.linalg.norm(left)
        self.to_voxels = (np.array([[x, -y, 0], [y, x, 0], [0, 0, 1]]) / spacing_mm[:, None]).astype(np.float32)
        self.first_voxel = np.array([*centres[0], slices[0][0] + 0.5], np.float32)[
            :, None
        ]  # after one slice of padding
        self.distances = {
            value: [_distances(label == value, own[-1], spacing_mm) for label, own in zip(labels, slices, strict=True)]
            for value in (_CAVITY, _RIGHT_VENTRICLE)
        }

    def _distance(self, value: int, own: np.ndarray, phase: float) -> np.ndarray:
        ed, es = self.distances[value]
        voxels = self.to_voxels @ own + self.first_voxel
        beyond_apex = np.maximum(-voxels[2], 0) / self.to_voxels[2, 2]
        return (
            ndimage.map_coordinates(ed + np.float32(contraction(phase)) * (es - ed), voxels, order=1, mode="nearest")
            + beyond_apex
        )

    def _ventricle(self, own: np.ndarray, phase: float) -> tuple[np.ndarray, float, float]:
        length, radius = (float(np.interp(contraction(phase), [0, 1], ends)) for ends in (self.lengths, self.radii))
        return self._distance(_CAVITY, own, phase), length, radius

    def _right_ventricle(self, own: np.ndarray, phase: float, usual: np.ndarray) -> np.ndarray:
        return self._distance(_RIGHT_VENTRICLE, own, phase)


def _distances(mask: np.ndarray, base: int, spacing_mm: np.ndarray) -> np.ndarray:
    """The signed distance from a mask, negative inside, which goes on unchanged beyond the slice `base`."""
    mask = np.pad(mask[..., np.minimum(np.arange(mask.shape[2]), base)], [(0, 0), (0, 0), (1, 0)])
    signed = np.subtract(*(ndimage.distance_transform_edt(own, sampling=spacing_mm) for own in (~mask, mask)))
    return ndimage.gaussian_filter(signed.astype(np.float32), (1.5, 1.5, 0.6))  # slices lie on different breaths
