"""Contours drawn on the sector. Nothing of the screen round it is shown."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mce_monai.imaging.intensity import to_bytes
from mce_monai.imaging.sector import outline_bounds
from mce_monai.imaging.warp import move_points, view_matrix, warp
from mce_monai.shape.landmarks import ENDOCARDIUM, EPICARDIUM

ENDOCARDIUM_COLOUR, EPICARDIUM_COLOUR = "#ffb000", "#35c4ff"
Line = tuple[np.ndarray, str]
"""(N, 2) points and a colour."""

REFUSED_BLUR = 0.008
"""The blur, in heights of a picture, under which no print on it can be read."""

_ATRIUM_COLOUR = "#c58cff"
_OVERSAMPLING = 2  # Pillow draws lines without anti-aliasing


def sector_view(
    sector: np.ndarray, landmarks: np.ndarray, aspect: float, height: int
) -> tuple[np.ndarray, tuple[int, int]]:
    """The matrix and size of a view, in square pixels, that holds the sector and all contours."""
    bounds = outline_bounds(np.concatenate([sector, landmarks.reshape(-1, 2)]))
    width = round(height * np.clip((bounds[2] - bounds[0]) / (bounds[3] - bounds[1]) / aspect, 0.5, 2))
    return view_matrix(bounds, (width, height), aspect), (width, height)


def display_levels(frames: np.ndarray) -> np.ndarray:
    """A table that brightens dark (T, H, W) frames for viewing, all alike."""
    top = np.percentile(frames[:: -(-len(frames) // 8), ::4, ::4], 99.8)
    return to_bytes(np.arange(256) * 255 / max(top, 64))


def side_by_side(pictures: Sequence[Image.Image], captions: Sequence[str]) -> Image.Image:
    sheet, left = Image.new("RGB", (sum(p.width for p in pictures), max(p.height for p in pictures))), 0
    for picture, caption in zip(pictures, captions, strict=True):
        sheet.paste(picture, (left, (sheet.height - picture.height) // 2))
        ImageDraw.Draw(sheet).text((left + 8, 6), caption, fill="white", font=ImageFont.load_default(16))
        left += picture.width
    return sheet


def contour_lines(landmarks: np.ndarray) -> list[Line]:
    return [(landmarks[EPICARDIUM], EPICARDIUM_COLOUR), (landmarks[ENDOCARDIUM], ENDOCARDIUM_COLOUR)]


def draw_lines(picture: np.ndarray, lines: Sequence[Line]) -> Image.Image:
    """An 8-bit (H, W) picture with lines over it."""
    canvas = Image.fromarray(picture).resize([_OVERSAMPLING * side for side in picture.shape[::-1]]).convert("RGB")
    for points, colour in lines:
        ImageDraw.Draw(canvas).line(((points + 0.5) * _OVERSAMPLING).ravel().tolist(), colour, 3, joint="curve")
    return canvas.reduce(_OVERSAMPLING)


def draw_overlay(
    frames: np.ndarray,
    landmarks: np.ndarray | None,
    sector: np.ndarray,
    aspect: float,
    shown: Sequence[int],
    atria: Mapping[int, np.ndarray] | None = None,
) -> Image.Image:
    """Draw the frames `shown` of a (T, H, W) clip side by side, with any contours and any outlines of their `atria`."""
    points = np.zeros((0, 2)) if landmarks is None else landmarks[list(shown)]
    to_input, size = sector_view(sector, points, aspect, height=400)
    pictures = []
    for frame, view in zip(shown, display_levels(frames)[warp(frames[list(shown)], to_input, size)], strict=True):
        lines = [] if landmarks is None else contour_lines(landmarks[frame])
        if atria and frame in atria:
            lines.append((atria[frame][[*range(len(atria[frame])), 0]], _ATRIUM_COLOUR))
        pictures.append(
            draw_lines(view, [(move_points(line, np.linalg.inv(to_input)), colour) for line, colour in lines])
        )
    return side_by_side(pictures, [f"frame {index}" if len(frames) > 1 else "" for index in shown])
