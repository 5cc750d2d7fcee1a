"""What version 0.1.0 did not record of a result, as far as its files show it: a person's corrections, and the input."""

import numpy as np
from PIL import Image, ImageColor
from scipy import ndimage, optimize, signal

from mce_monai.clinical.areas import cavity_area
from mce_monai.clinical.edits import Edits, Patch
from mce_monai.clinical.perfusion.flash import replenishments
from mce_monai.records.result import ResultContent
from mce_monai.shape.cycle import is_triggered
from mce_monai.shape.landmarks import EPICARDIUM

_EPICARDIUM_COLOUR = "#35c4ff"  # in that version's overlay
_AREA_ROUNDING = 1e-3  # as a share of the area; the stored landmarks have two decimals
_SPECKLE_PX = 4.0
_LEAST_LIKENESS = 0.9


def given_edits(result: ResultContent) -> Edits:
    """Give the tracings and the frames that a result of 0.1.0 was made with. It stored their effects, and not them."""
    if result.landmarks is None:
        return Edits()
    refill = _given_refill(result) if "flash_end_frame" in result.measures else {}
    beats = _given_beats(result)
    if "es_frames" in refill and not {*beats.get("es_frames", ())} >= {*refill["es_frames"]}:
        beats = {}  # the ES frames were given alone
    return Edits().patched({"tracings": _tracings(result)} | refill | beats)


def _tracings(result: ResultContent) -> dict[int, list[list[float]]]:
    """A traced frame was stored with no uncertainty at all."""
    if result.uncertainty_px is None:
        return {}
    assert result.landmarks is not None
    traced = np.flatnonzero(~result.uncertainty_px.any(axis=1)).tolist()
    return {frame: result.landmarks[frame].tolist() for frame in traced}


def _given_beats(result: ResultContent) -> Patch:
    """The ED and ES frames, unless they are those that that version would have found in the stored contours."""
    assert result.landmarks is not None
    beats = result.tables.get("beats", {})
    if not beats or not all(beats["used"]):  # every given beat was used
        return {}
    area, times_s = cavity_area(result.landmarks), result.tables["frames"].get("time_s", [None])
    found = _beats_found_then(area, None if None in times_s else np.array(times_s))
    stored = [*zip(beats["ed_frame"], beats["es_frame"], strict=True)]
    if len(found) == len(stored) and np.allclose(area[np.array(found)], area[np.array(stored)], rtol=_AREA_ROUNDING):
        return {}
    return {"ed_frames": beats["ed_frame"], "es_frames": beats["es_frame"]}


def _beats_found_then(area: np.ndarray, times_s: np.ndarray | None) -> list[tuple[int, int]]:
    """The (ED, ES) frames by the rules of 0.1.0, with its constants. They must not follow today's rules."""
    if is_triggered(times_s) or np.ptp(area) <= 0.05 * area.max():
        return []
    interval_s = None if times_s is None else float(np.median(np.diff(times_s)))
    smooth = ndimage.gaussian_filter1d(area, 1.0 if interval_s is None else 0.03 / interval_s, mode="nearest")
    minima, _ = signal.find_peaks(
        -np.pad(smooth, 1, constant_values=smooth.max()),
        prominence=0.35 * np.ptp(np.percentile(smooth, [5, 95])),
        distance=1 if interval_s is None else max(1, 0.27 / interval_s),
    )
    inner = [frame for frame in (minima - 1).tolist() if 0 < frame < len(area) - 1 and len(area) >= 5]
    systoles = [frame - 1 + int(area[frame - 1 : frame + 2].argmin()) for frame in inner]
    beats = []
    for start, es in zip([0, *systoles], systoles, strict=False):
        ed = start + int(area[start : es + 1].argmax())
        if es != systoles[0] or (ed > 0 and area[ed] - area[es] > 0.7 * (area.max() - area[es])):
            beats.append((ed, es))
    if not beats and systoles and (ed := systoles[0] + int(area[systoles[0] :].argmax())) < len(area) - 1:
        beats.append((ed, systoles[0]))
    return beats or [(int(area.argmax()), int(area.argmin()))]


def _given_refill(result: ResultContent) -> Patch:
    """The end of the flash and the ES frames of a perfusion result, where they are not what that version would find."""
    frames, flash_end = result.tables["frames"], result.measures["flash_end_frame"]
    refills = replenishments(np.array(frames.get("interpolated", [False]), bool))
    patch: Patch = {}
    if not refills or flash_end != max(refills, key=len).start:
        patch["flash_end"] = flash_end
    systoles = result.details.get("perfusion_es_frames", [])
    if len(systoles) < 2:
        return patch
    if is_triggered(np.array(frames["time_s"][flash_end:])):  # every frame was then an ES
        stop = next((refill.stop for refill in refills if flash_end in refill), result.frames or 0)
        were_given = systoles != [*range(flash_end, stop)]
    else:  # only an ES that was found was pooled with its neighbours
        pooled = result.tables.get("perfusion_points", {}).get("frames", ())
        were_given = result.details["perfusion_settings"]["window"] > 0 and set(pooled) == {1}
    return patch | {"es_frames": systoles} if were_given else patch


def overlay_shows(overlay: Image.Image, landmarks: np.ndarray, frames: np.ndarray) -> bool:
    """Say whether the `overlay.png` of 0.1.0, with these (T, 76, 2) landmarks, was drawn from these (T, H, W) frames.

    It shows the frames with the largest, the median and the smallest cavity. Each must have the very same speckle,
    which no other recording has, even of the same heart.
    """
    return len(frames) == len(landmarks) and _least_likeness(overlay, landmarks, frames) > _LEAST_LIKENESS


def _least_likeness(overlay: Image.Image, landmarks: np.ndarray, frames: np.ndarray) -> float:
    area = cavity_area(landmarks)
    ranks = dict.fromkeys([0, len(area) // 2, len(area) - 1])
    panels = np.array_split(np.asarray(overlay.convert("RGB"), float), len(ranks), axis=1)
    likenesses = []
    for panel, shown_area in zip(panels, np.sort(area)[::-1][[*ranks]], strict=True):
        best, distance = 0.0, np.abs(area / shown_area - 1)
        for frame in np.argsort(distance)[: np.count_nonzero(distance < _AREA_ROUNDING)]:
            if (best := max(best, _likeness(panel, landmarks[frame, EPICARDIUM], frames[frame]))) > _LEAST_LIKENESS:
                break
        likenesses.append(best)
        if best <= _LEAST_LIKENESS:
            break
    return min(likenesses)


def _likeness(panel: np.ndarray, epicardium: np.ndarray, frame: np.ndarray) -> float:
    """The correlation of an (h, w, 3) panel's fine detail with a frame's, within the bounds of the epicardium.

    The panel's zoom was not stored, and is found from where that contour is drawn.
    """
    rows, columns = np.nonzero(np.linalg.norm(panel - ImageColor.getrgb(_EPICARDIUM_COLOUR), axis=2) < 110)
    if not len(rows):
        return 0.0
    heart = panel[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    is_seen = ndimage.binary_erosion((np.ptp(heart, axis=2) == 0) & (heart[..., 0] > 0), iterations=2)
    if not is_seen.any():
        return 0.0
    weight, levels = ndimage.gaussian_filter(is_seen.astype(float), _SPECKLE_PX)[is_seen], frame.astype(float)

    def detail(picture: np.ndarray) -> np.ndarray:
        fine = picture[is_seen] - ndimage.gaussian_filter(picture * is_seen, _SPECKLE_PX)[is_seen] / weight
        return fine / max(float(np.linalg.norm(fine)), 1e-9)

    shown, low, high = detail(heart[..., 0]), epicardium.min(axis=0), epicardium.max(axis=0)
    pixel = (high - low) / heart.shape[1::-1]

    def difference(nudges: np.ndarray) -> np.ndarray:
        (left, top), (right, bottom) = low + nudges[:2] * pixel, high + nudges[2:] * pixel
        grid = np.meshgrid(
            np.linspace(top, bottom, len(heart)), np.linspace(left, right, heart.shape[1]), indexing="ij"
        )
        return detail(ndimage.map_coordinates(levels, grid, order=1)) - shown

    fit = optimize.least_squares(difference, np.zeros(4), bounds=(-3, 3), max_nfev=8)
    return float(1 - fit.cost)  # half the squared distance of two unit vectors is 1 less their correlation
