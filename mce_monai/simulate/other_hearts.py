"""Changing a traced B-mode picture to look like hearts and screens that its data set lacks."""

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from mce_monai.imaging.intensity import to_bytes
from mce_monai.imaging.polygons import outline_normals, polygon_mask
from mce_monai.imaging.scanner import smooth_noise
from mce_monai.shape.landmarks import ENDOCARDIUM, EPICARDIUM, cavity_length


def with_black_cavity(picture: np.ndarray, landmarks: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Give an 8-bit (H, W) picture in which all that is as dark as the cavity of the (76, 2) landmarks is near black.

    Newer scanners suppress the clutter in blood, in the other chambers too.
    """
    cavity = polygon_mask(landmarks[ENDOCARDIUM], picture.shape) & (picture > 0)
    if not cavity.any():
        return picture
    level = np.percentile(picture[cavity], random.uniform(25, 65)) + 1
    smooth = ndimage.gaussian_filter(picture.astype(np.float32), 0.008 * max(picture.shape))
    return to_bytes(picture * np.clip((smooth / level - 0.7) / random.uniform(0.6, 1.4), random.uniform(0, 0.2), 1))


def with_effusion(picture: np.ndarray, landmarks: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Give an 8-bit (H, W) picture with a dark band of fluid along the outside of the wall, but not of the septum."""
    epicardium = landmarks[EPICARDIUM[2:-2]]
    along = np.linspace(0, 1, len(epicardium))
    start = random.uniform(0.1, 0.6)
    width = random.uniform(0.06, 0.25) * cavity_length(landmarks) * np.clip((along - start) / 0.15, 0, 1)
    outward = ndimage.gaussian_filter1d(outline_normals(epicardium, closed=False), 3, axis=0)
    band = polygon_mask(np.concatenate([epicardium, (epicardium + width[:, None] * outward)[::-1]]), picture.shape)
    fluid = ndimage.gaussian_filter(band.astype(np.float32), 0.006 * max(picture.shape))
    return to_bytes(picture * (1 - np.float32(random.uniform(0.75, 1)) * fluid))


def with_calipers(picture: np.ndarray, landmarks: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Give an 8-bit (H, W) picture with one to three measurements near the ventricle: dotted lines between crosses."""
    draw = ImageDraw.Draw(canvas := Image.fromarray(picture))
    arm, shade = max(2, round(0.015 * len(picture))), int(random.randint(150, 256))
    for _ in range(random.randint(1, 4)):
        ends = landmarks[random.randint(len(landmarks), size=2)] + random.normal(0, 0.05 * len(picture), (2, 2))
        draw.point(
            np.linspace(ends[0], ends[1], int(np.linalg.norm(ends[1] - ends[0]) / arm) + 2).ravel().tolist(), shade
        )
        for x, y in ends.tolist():
            draw.line([x - arm, y, x + arm, y], shade)
            draw.line([x, y - arm, x, y + arm], shade)
    return np.array(canvas)


def with_dropout(picture: np.ndarray, landmarks: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Give an 8-bit (H, W) picture with a shadow over one stretch of the wall, as a rib or a lung casts it."""
    x, y = landmarks[random.randint(len(landmarks))]
    rows, columns = np.ogrid[: picture.shape[0], : picture.shape[1]]
    reach = cavity_length(landmarks) * random.uniform([0.08, 0.2], [0.18, 0.45])
    shadow = np.exp(-(((columns - x) / reach[0]) ** 2) - ((rows - y) / reach[1]) ** 2).astype(np.float32)
    return to_bytes(picture * np.clip(1 - shadow * (0.8 + 0.15 * smooth_noise(picture.shape, 6, random)), 0, 1))
