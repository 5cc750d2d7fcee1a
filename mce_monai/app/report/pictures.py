"""The viewer's pictures: compressed frames that show the sector alone, or three planes of each volume."""

import base64
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np
from PIL import Image
from scipy import ndimage

from mce_monai.app.report.overlay import REFUSED_BLUR, Line, display_levels, draw_lines, draw_overlay, sector_view
from mce_monai.app.report.slices import three_planes
from mce_monai.clinical.areas import cavity_area
from mce_monai.compiled import thread_map
from mce_monai.imaging.warp import affine, warp
from mce_monai.pipeline.outcome import Outcome, Segmented3D
from mce_monai.records.outputs import atrium_outlines, key_frames
from mce_monai.records.result import ResultContent
from mce_monai.volume.grid import Volume

MAX_FRAMES = 600
_HEIGHT = 400
_IN_REPORT = '<script id="pictures" type="application/json">'


class Pictures(TypedDict):
    """Pictures of one size, in JSON's types."""

    size: list[int]
    scale: list[float]
    shift: list[float]
    """A picture's pixel times `scale`, plus `shift`, is the file's pixel."""
    frames: dict[str, str]
    """Each one as a data URI, by its frame's number."""
    lines: NotRequired[dict[str, list[Any]]]
    """In 3D, the mask's outlines on each."""


def jpeg(picture: np.ndarray, quality: int = 75) -> bytes:
    """Compress an 8-bit picture."""
    Image.fromarray(picture).save(stream := io.BytesIO(), "JPEG", quality=quality)
    return stream.getvalue()


def data_uri(picture: np.ndarray) -> str:
    """Give an 8-bit picture as a JPEG that can stand inside a page."""
    return "data:image/jpeg;base64," + base64.b64encode(jpeg(picture)).decode()


def pictures_of(result: ResultContent, known: Pictures | None = None) -> Pictures:
    """Give the pictures of a result that still has its `outcome`, and take over any that are `known` already.

    Of a clip longer than `MAX_FRAMES`, every second or third frame is shown, and each frame that a number comes from.
    """
    assert result.outcome is not None
    if (volumes := result.outcome.volumes) is not None:
        planes = _planes_of(volumes, range(len(volumes.masks)))
        lines = {str(n): [points.round(1).tolist() for points, _ in plane[1]] for n, plane in enumerate(planes)}
        return as_pictures([plane[0] for plane in planes]) | {"lines": lines}
    scan = result.outcome.scan
    assert scan is not None
    frames = scan.frames
    if known is None:
        landmarks = np.zeros((0, 2)) if result.landmarks is None else result.landmarks
        to_input, size = sector_view(scan.outline, landmarks, scan.calibration.aspect, _HEIGHT)
        known = {
            "size": [*size],
            "scale": np.diag(to_input)[:2].tolist(),
            "shift": to_input[:2, 2].tolist(),
            "frames": {},
        }
    wanted = sorted({*range(0, len(frames), -(-len(frames) // MAX_FRAMES)), *_measured_frames(result)})
    levels, view = display_levels(frames), known

    def picture(frame: int) -> str:
        return view["frames"].get(str(frame)) or data_uri(levels.take(_cut(frames[frame], view)))

    return known | {"frames": dict(zip(map(str, wanted), thread_map(picture, wanted), strict=True))}


def overlay_picture(outcome: Outcome) -> Image.Image | None:
    """Draw the frames with the largest, the median and the smallest cavity, or three planes through a volume at ED.

    An input that could not be read has no picture.
    """
    if outcome.volumes is not None:
        at_ed = next(iter(key_frames(outcome.findings.measures).values()))
        return draw_lines(*_planes_of(outcome.volumes, [at_ed])[0])
    if (scan := outcome.scan) is None:
        return None
    frames, aspect = scan.frames, scan.calibration.aspect
    if outcome.contours is None:
        # A refused picture may be a page of patient data, so it is blurred until print cannot be read.
        blurred = ndimage.gaussian_filter(frames[len(frames) // 2], REFUSED_BLUR * frames.shape[1])
        return draw_overlay(blurred[None], None, scan.outline, aspect, [0])
    landmarks, atria = outcome.contours.landmarks, atrium_outlines(outcome.contours)
    by_size = np.argsort(-cavity_area(landmarks))
    smallest = min(atria, key=lambda frame: cavity_area(landmarks[frame])) if atria else by_size[-1]
    shown = list(dict.fromkeys(map(int, [by_size[0], by_size[len(by_size) // 2], smallest])))
    return draw_overlay(frames, landmarks, scan.outline, aspect, shown, atria)


def _planes_of(volumes: Segmented3D, frames: Sequence[int]) -> list[tuple[np.ndarray, list[Line]]]:
    masks = [Volume(volumes.masks[frame], volumes.scan.file_grid.affine) for frame in frames]
    return three_planes([volumes.scan.frames[frame] for frame in frames], masks)


def as_pictures(frames: list[np.ndarray]) -> Pictures:
    """Give 8-bit pictures that are shown as they are."""
    uris = {str(number): data_uri(frame) for number, frame in enumerate(frames)}
    return {"size": [*frames[0].shape[1::-1]], "scale": [1.0, 1.0], "shift": [0.0, 0.0], "frames": uris}


def sharp_picture(frames: np.ndarray, frame: int, pictures: Pictures) -> bytes:
    """Give one of a clip's (T, H, W) frames as `pictures` show it, but with all the file's detail, to trace on."""
    return jpeg(display_levels(frames)[_cut(frames[frame], pictures, int(np.ceil(max(pictures["scale"]))))], quality=95)


def pictures_in(report: Path) -> Pictures | None:
    """Give the pictures that a stored report holds, if it holds any."""
    text = report.read_text(encoding="utf-8", errors="replace") if report.is_file() else ""
    if (start := text.find(_IN_REPORT)) < 0 or (end := text.find("</script>", start)) < 0:
        return None
    return json.loads(text[start + len(_IN_REPORT) : end])


def _cut(frame: np.ndarray, pictures: Pictures, factor: int = 1) -> np.ndarray:
    to_input = affine(shift=pictures["shift"], scale=pictures["scale"]) @ affine(
        shift=0.5 / factor - 0.5, scale=1 / factor
    )
    return warp(frame[None], to_input, (factor * pictures["size"][0], factor * pictures["size"][1]))[0]


def _measured_frames(result: ResultContent) -> set[int]:
    beats, frames = result.tables.get("beats", {}), result.tables.get("frames", {})
    named = [*beats.get("ed_frame", ()), *beats.get("es_frame", ()), *result.details.get("perfusion_es_frames", ())]
    named += [*result.tables.get("perfusion_points", {}).get("frame", ()), *result.atrium]
    named += [frame for frame, is_traced in enumerate(frames.get("traced", ())) if is_traced]
    named += [int(np.argmin(frames["quality"]))] if "quality" in frames else []
    return {*named, result.measures.get("flash_end_frame", 0)}
