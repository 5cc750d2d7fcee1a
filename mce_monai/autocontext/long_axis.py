"""A first stage for echo: a 2D network segments planes round the ventricle's long axis, which it finds itself.

It starts with planes round the probe's axis. Wherever a plane cuts a ventricle, the middle of the cut is the long axis
as seen in that plane, so a few planes give the axis, and planes round that give a better one.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from mce_monai.autocontext.regions import main_region
from mce_monai.errors import InputError
from mce_monai.imaging.intensity import to_bytes
from mce_monai.shape.clip_model import smooth_in_time
from mce_monai.volume.grid import Grid, Volume, apply_affine
from mce_monai.volume.planes import Fan, cut_planes, even_angles, revolved
from mce_monai.volume.probe import Probe, find_probe, probes_at_faces

PlaneClassifier = Callable[[np.ndarray], np.ndarray]
"""Gives the (N, classes, h, h) probabilities of (N, 128, 128) 8-bit planes, with the background first."""

PLANE_SIZE = 128
_SEARCH_PLANES, _CLOSE_ROUNDS = 4, 2
_SECTOR_VIEW, _CLOSE_VIEW = 1.15, 1.6  # in depths of the sector; in lengths of the cavity
_LENGTH_IN_SD = 3.8
_CLEAR_CAVITY = 0.005  # the share of the planes that is surely cavity
_VOLUMES_PER_BATCH, _PLANES_PER_VOLUME = 8, 4
_SECTOR_SHARE, _WRONG_WAY_SHARE, _ASIDE_SHARE = 0.25, 0.2, 0.12


class NoVentricleError(InputError):
    """No plane through a volume shows a cavity."""


def segment_by_planes(
    frames: Sequence[Volume],
    classify: PlaneClassifier,
    count: int,
    spacing_mm: Sequence[float],
    *,
    temporal: bool = True,
    largest: Volume | None = None,
) -> list[Volume]:
    """Give each frame's (classes, X, Y, Z) probabilities, on one grid of `spacing_mm` round the ventricle.

    Args:
        frames: each frame's (1, X, Y, Z) 8-bit volume, all on one grid.
        classify: the network.
        count: how many planes to segment in each.
        spacing_mm: the voxel size of the result.
        temporal: tie the frames' maps together, as a 2D clip's contours are.
        largest: the probabilities that were found at this heart's ED. Planes round their axis show the same view, so
            that ED and ES err alike, and the EF less.

    Raises:
        NoVentricleError: if no plane shows a cavity.
    """
    fan, angles = _long_axis(frames[:: -(-len(frames) // 3)], classify), even_angles(count)
    if largest is not None:
        at_ed = Volume((largest.values[1:2] > 0.5).astype(np.uint8), largest.affine)
        fan = fan._replace(centre=_places_of(at_ed).mean(axis=0))
        for _ in range(_CLOSE_ROUNDS):
            fan = _centred(fan, cut_planes(at_ed, fan, angles, PLANE_SIZE // 2)[None] / 1, angles, frames[0].grid)
    maps = np.stack([_one_cavity(classify(cut_planes(frame, fan, angles, PLANE_SIZE))) for frame in frames])
    if temporal and len(frames) > 4:
        cavity = maps[:, :, 1]
        area = cavity.sum(axis=(1, 2, 3))
        sureness = np.square(cavity).sum(axis=(1, 2, 3)) / np.maximum(area, 1e-6)
        maps = smooth_in_time(maps, area, np.interp(sureness / np.median(sureness), [0.8, 0.95], [0, 1])).clip(0, 1)
    grid = _grid_round(maps[:, :, 1:].sum(axis=2).max(axis=(0, 1)) > 0.5, fan, frames[0].grid.with_spacing(spacing_mm))
    found = (revolved(own[:, 1:], fan, grid) for own in maps)
    return [
        Volume(np.concatenate([np.maximum(1 - own.sum(axis=0, keepdims=True), 0), own]), grid.affine) for own in found
    ]


def _long_axis(frames: Sequence[Volume], classify: PlaneClassifier) -> Fan:
    def cavity_on(fan: Fan, angles: np.ndarray) -> np.ndarray:
        planes = np.concatenate([cut_planes(frame, fan, angles, PLANE_SIZE) for frame in frames])
        return _one_cavity(classify(planes))[:, 1].reshape(len(frames), len(angles), PLANE_SIZE // 2, -1)

    grid, angles, probe = frames[0].grid, even_angles(_SEARCH_PLANES), find_probe(frames[0])
    tried: list[tuple[float, Fan, np.ndarray]] = []
    # An odd outline of the echoes can suggest a probe where there is none.
    for probes in ([probe] if probe else [], probes_at_faces(grid)):
        for fan in (_sector_fan(own, grid) for own in probes):
            cavity = cavity_on(fan, angles)
            tried.append((np.mean(cavity**8), fan, cavity))
        if tried and tried[0][0] > _CLEAR_CAVITY:
            break
    _, fan, cavity = max(tried, key=lambda own: own[0])
    for _ in range(_CLOSE_ROUNDS):
        fan, angles = _centred(fan, cavity, angles, grid), angles + np.pi / 2 / _SEARCH_PLANES
        cavity = cavity_on(fan, angles)
    return _centred(fan, cavity, angles, grid)


def _sector_fan(probe: Probe, grid: Grid) -> Fan:
    return Fan.round(
        probe.place + probe.direction * probe.depth_mm / 2, probe.direction, _SECTOR_VIEW * probe.depth_mm, grid
    )


def _one_cavity(maps: np.ndarray) -> np.ndarray:
    """In each plane, any other region that is taken for the cavity becomes background."""
    for plane in maps:
        stray = (plane[1] > 0.5) & ~main_region(plane[1])
        plane[0, stray], plane[1, stray] = plane[0, stray] + plane[1, stray], 0
    return maps


def _centred(fan: Fan, cavity: np.ndarray, angles: np.ndarray, grid: Grid) -> Fan:
    """The close fan round the straight line through the middles of (T, N, h, h) maps of the cavity."""
    cavity = cavity * (cavity > 0.5 * cavity.max())
    places = (np.arange(cavity.shape[-1]) + 0.5 - cavity.shape[-1] / 2) * fan.side_mm / cavity.shape[-1]
    widths = cavity.sum(axis=3)
    if widths.sum() < 1:
        raise NoVentricleError("no left ventricle was found; is it an apical echo volume?")
    largest = widths[widths.sum(axis=(1, 2)).argmax()].sum(axis=0)
    depth = np.average(places, weights=largest)
    length = max(_LENGTH_IN_SD * np.sqrt(np.average((places - depth) ** 2, weights=largest)), fan.side_mm / 8)
    # Each row of each plane says: its middle = sideways . (shift + tilt * its depth).
    sideways = np.column_stack([np.cos(angles), np.sin(angles)])[:, None]
    terms = np.concatenate(
        [sideways * np.ones((len(places), 1)), sideways * (places - depth)[:, None] / length], axis=2
    )
    weights, moments = widths.sum(axis=0), (cavity @ places).sum(axis=0)
    normal = np.einsum("nri,nr,nrj->ij", terms, weights, terms)
    solved = np.linalg.solve(normal + 1e-3 * np.trace(normal) * np.eye(4), np.einsum("nri,nr->i", terms, moments))
    shift, tilt = solved.reshape(2, 2) @ fan.sideways(np.array([0, np.pi / 2]))
    return Fan.round(fan.centre + depth * fan.axis + shift, fan.axis + tilt / length, _CLOSE_VIEW * length, grid)


def _grid_round(region: np.ndarray, fan: Fan, whole: Grid) -> Grid:
    """The part of `whole` that holds an (h, h) region of the planes, at every angle."""
    rows, columns = (np.argwhere(region if region.any() else ~region).T + 0.5) / len(region) - 0.5
    rings = np.abs(columns).max() * fan.sideways(np.arange(16) * np.pi / 8)
    points = fan.centre + fan.side_mm * np.concatenate([rings + end * fan.axis for end in (rows.min(), rows.max())])
    indices, last = (points - whole.affine[:3, 3]) @ np.linalg.inv(whole.affine[:3, :3]).T, np.array(whole.shape) - 1
    low = np.clip(np.floor(indices.min(axis=0)), 0, last)
    return whole.part(low, 1, np.clip(np.ceil(indices.max(axis=0)), low, last) - low + 1)


def _places_of(label: Volume) -> np.ndarray:
    """The (N, 3) world points of every other voxel of the cavity."""
    return apply_affine(label.affine, 2 * np.argwhere(label.values[0, ::2, ::2, ::2] == 1))


def training_fans(image: Volume, label: Volume) -> tuple[Fan, Fan]:
    """Give the fan round a training volume's probe, and the one round its true long axis."""
    points = _places_of(label)
    centre, spread = points.mean(axis=0), np.cov(points.T)
    probe = find_probe(image)
    if probe is None:  # the cavity tapers, so its long tail is the apex
        probe = min(probes_at_faces(image.grid), key=lambda own: np.mean(((points - centre) @ own.direction) ** 3))
    axis = spread @ spread @ probe.direction
    length = _LENGTH_IN_SD * np.sqrt(axis @ spread @ axis) / np.linalg.norm(axis)
    return _sector_fan(probe, image.grid), Fan.round(centre, axis, _CLOSE_VIEW * length, image.grid)


def plane_batch(
    example: Callable[[int], tuple[Volume, Volume]], fans: Sequence[tuple[Fan, Fan]], random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw (32, 128, 128) planes and their labels, from the volumes that `example` gives with their `training_fans`."""
    numbers = random.integers(len(fans), size=_VOLUMES_PER_BATCH).tolist()
    drawn = [pair for number in numbers for pair in _random_planes(*example(number), fans[number], random)]
    return np.stack([plane for plane, _ in drawn]), np.stack([label for _, label in drawn])


def _random_planes(
    image: Volume, label: Volume, fans: tuple[Fan, Fan], random: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for _ in range(_PLANES_PER_VOLUME):
        is_close, spread = random.random() > _SECTOR_SHARE, random.choice([0.6, 1.6])
        fan = fans[is_close]
        # Seen from a wrong face of the volume there is no ventricle, or that face could not be told from the right one.
        if is_wrong := not is_close and random.random() < _WRONG_WAY_SHARE:
            fan = fan._replace(axis=random.choice([-fan.axis, *fan.sideways(random.uniform(0, 2 * np.pi, 1))]))
        # Nor is every chamber in the middle of a plane the left ventricle.
        elif random.random() < _ASIDE_SHARE:
            aside = random.uniform(20, 45) * fan.sideways(random.uniform(0, 2 * np.pi, 1))[0]
            fan = fan._replace(centre=fan.centre + aside)
        centre, axis = (
            fan.centre + random.normal(0, 0.022 * spread * fan.side_mm, 3),
            fan.axis + random.normal(0, 0.07 * spread, 3),
        )
        fan = Fan.round(centre, axis, fan.side_mm * np.exp(random.uniform(-0.18, 0.3)), image.grid)
        angle, black = random.uniform(0, 2 * np.pi, 1), random.choice([0, random.uniform(0, 0.2)])
        levels = np.maximum(np.linspace(0, 1, 256) - black, 0) ** np.exp(random.uniform(-0.4, 0.5))
        plane = to_bytes(255 * random.uniform(0.7, 1.4) * levels)[cut_planes(image, fan, angle, PLANE_SIZE)[0]]
        yield plane, cut_planes(label, fan, angle, PLANE_SIZE, nearest=True)[0] * (not is_wrong)
