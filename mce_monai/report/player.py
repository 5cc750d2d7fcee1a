"""What the report's player shows: compressed pictures, and the lines to draw over each."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from mce_monai.compiled import thread_map
from mce_monai.imaging.warp import move_points, warp
from mce_monai.report.overlay import Line, contour_lines, display_levels, sector_view
from mce_monai.report.slices import three_planes
from mce_monai.volume.grid import Volume

MAX_FRAMES = 600
_HEIGHT = 400


def data_uri(picture: np.ndarray) -> str:
    Image.fromarray(picture).save(stream := io.BytesIO(), "JPEG", quality=75)
    return "data:image/jpeg;base64," + base64.b64encode(stream.getvalue()).decode()


def _frame(number: int, picture: np.ndarray, lines: Sequence[Line], times_s: np.ndarray | None) -> dict[str, Any]:
    return {
        "number": number,
        "time": None if times_s is None else round(float(times_s[number]), 3),
        "picture": data_uri(picture),
        "lines": [{"points": (points + 0.5).round(1).ravel().tolist(), "colour": colour} for points, colour in lines],
    }


def clip_player(
    frames: np.ndarray, landmarks: np.ndarray, sector: np.ndarray, aspect: float, times_s: np.ndarray | None
) -> dict[str, Any]:
    """For (T, H, W) frames; of a clip longer than `MAX_FRAMES`, every second or third is shown."""
    to_input, size = sector_view(sector, landmarks, aspect, _HEIGHT)
    levels, points = display_levels(frames), move_points(landmarks, np.linalg.inv(to_input))

    def show(number: int) -> dict[str, Any]:
        return _frame(
            number, levels[warp(frames[number : number + 1], to_input, size)[0]], contour_lines(points[number]), times_s
        )

    return {
        "size": size,
        "frames": thread_map(show, range(0, len(frames), -(-len(frames) // MAX_FRAMES))),
        "points": points,
    }


def volume_player(images: Sequence[Volume], masks: Sequence[Volume], times_s: np.ndarray | None) -> dict[str, Any]:
    """Three fixed planes through each volume of a beat."""
    planes = three_planes(images, masks)
    return {"size": planes[0][0].shape[::-1], "frames": [_frame(n, *plane, times_s) for n, plane in enumerate(planes)]}
