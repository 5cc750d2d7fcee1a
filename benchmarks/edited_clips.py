"""How often an edited clip is `ok` with a wrong EF or EDV. Clips of several beats are built from real half beats."""

import argparse
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from mce_monai import Pipeline, Result
from mce_monai.datasets.layouts import find_annotations
from mce_monai.imaging.intensity import to_bytes
from mce_monai.imaging.warp import affine, warp
from mce_monai.io.reader import read_clip, read_label_map
from mce_monai.shape.landmarks import CAVITY

_EF_POINTS, _EDV_SHARE = 5, 0.15


class Edited(NamedTuple):
    frames: np.ndarray
    rate_hz: float | None = 30
    spacing_factor: float = 1.0


class Heart:
    """A half beat from ED to ES, which is played forwards and backwards with a pause in diastole."""

    def __init__(self, case: dict) -> None:
        clip, labels = read_clip(case["image"]), read_label_map(case["label"]).frames
        order = slice(None, None, 1 if np.sum(labels[0] == CAVITY) > np.sum(labels[-1] == CAVITY) else -1)
        self.half, self.spacing_mm = clip.frames[order], clip.spacing_mm
        self.rows, self.columns = (np.flatnonzero((labels[order][0] == CAVITY).any(axis=axis)) for axis in (1, 0))
        self.y, self.x = np.indices(self.half.shape[1:]) - np.array([0, self.half.shape[2] / 2])[:, None, None]
        self.plain = self.beating()

    def at(self, phases: np.ndarray) -> np.ndarray:
        places = np.interp(phases % 1, [0, 0.4, 0.65, 0.85, 1], [0, 1, 0.2, 0.15, 0]) * (len(self.half) - 1)
        return self.half[np.rint(places).astype(int)]

    def beating(self, rate_hz: float = 30, start: float = 0.7, beats: float = 2.5, beat_s: float = 0.85) -> np.ndarray:
        return self.at(start + np.arange(round(beats * beat_s * rate_hz)) / rate_hz / beat_s)

    def moved(self, frames: np.ndarray, *, zoom: float = 1, angle_deg: float = 0, shift: object = 0.0) -> np.ndarray:
        """About the probe."""
        probe = np.array([frames.shape[2] / 2, 0])
        matrices = affine(shift=probe + shift, scale=1 / zoom, angle_deg=angle_deg) @ affine(shift=-probe)
        return warp(frames, matrices, frames.shape[:0:-1])

    def with_zoom_from(self, frame: int, zoom: float) -> np.ndarray:
        return np.concatenate(
            [self.plain[:frame], self.moved(self.plain[frame:], zoom=zoom) * (self.half.max(axis=0) > 0)]
        )

    def shadowed(self, frames: slice) -> np.ndarray:
        """A rib over the picture's right wall."""
        angle = np.arctan2(self.columns[-1] - self.half.shape[2] / 2, self.rows.mean())
        clip = self.plain.copy()
        clip[frames] = clip[frames] * np.clip(np.abs(np.arctan2(self.x, self.y + 1) - angle) / 0.15 - 0.7, 0.05, 1)
        return clip

    def without(self, frames: slice) -> np.ndarray:
        """The probe loses contact."""
        clip = self.plain.copy()
        clip[frames] = ndimage.gaussian_filter(clip[frames], (0, 14, 14)) // 3 * (clip[frames] > 0)
        return clip


def noisy(frames: np.ndarray) -> np.ndarray:
    return to_bytes((frames + np.random.default_rng(0).normal(0, 22, frames.shape)) * (frames > 0))


EDITS: dict[str, Callable[[Heart], Edited]] = {
    "no timing, 10 frames a second": lambda h: Edited(h.beating(10), None),
    "no timing, 130 beats a minute": lambda h: Edited(h.beating(25, beat_s=0.46, beats=4), None),
    "mirrored": lambda h: Edited(h.plain[..., ::-1]),
    "upside down": lambda h: Edited(h.plain[:, ::-1]),
    "depth made shallower in mid-clip": lambda h: Edited(h.with_zoom_from(36, 1.12)),
    "depth made deeper early on": lambda h: Edited(h.with_zoom_from(12, 0.85)),
    "base cut off": lambda h: Edited(h.plain[:, : h.rows[0] + len(h.rows) * 3 // 4]),
    "zoom on the apex": lambda h: Edited(
        h.moved(h.plain, zoom=(zoom := h.half.shape[1] / (h.rows[0] + 0.6 * len(h.rows)))), 30, 1 / zoom
    ),
    "narrow sector": lambda h: Edited(h.plain * (np.abs(h.x) < 0.36 * h.y)),
    "one wall cropped": lambda h: Edited(h.plain[..., : h.columns[-1] - len(h.columns) // 6]),
    "no true ED": lambda h: Edited(h.beating(start=0.15, beats=0.42)),
    "one loop from R wave to R wave": lambda h: Edited(h.beating(start=0, beats=1)),
    "irregular rhythm": lambda h: Edited(
        h.at(
            np.interp(
                np.arange(110) / 20, np.cumsum([0, 0.6, 0.9, 0.55, 1.05, 0.7, 0.5, 0.95, 0.75]), np.arange(9) + 0.7
            )
        ),
        20,
    ),
    "tilted by 20 degrees": lambda h: Edited(h.moved(h.plain, angle_deg=20)),
    "breathing": lambda h: Edited(h.moved(h.plain, shift=np.sin(np.arange(len(h.plain)) / 14)[:, None] * [7, 5])),
    "dark, with a black cavity": lambda h: Edited(to_bytes(255 * (h.plain / 255) ** 2.2)),
    "too much gain": lambda h: Edited(to_bytes(2.2 * h.plain)),
    "noise": lambda h: Edited(noisy(h.plain)),
    "a rib shadows one beat": lambda h: Edited(h.shadowed(slice(28, 54))),
    "contact is lost for 0.3 s": lambda h: Edited(h.without(slice(38, 47))),
    "half the resolution": lambda h: Edited(h.plain[:, ::2, ::2], 30, 2.0),
}


def analyse(heart: Heart, edited: Edited, model: Path | None) -> Result:
    spacing = np.multiply(heart.spacing_mm, edited.spacing_factor)
    return Pipeline("segment", spacing_mm=spacing, frame_rate=edited.rate_hz, model=model)(edited.frames)


def is_wrong(result: Result, plain: Result) -> bool:
    ef, edv = (result.measures.get(name, np.nan) for name in ("ef_percent", "edv_ml"))
    return (
        not abs(ef - plain.measures["ef_percent"]) <= _EF_POINTS or abs(edv / plain.measures["edv_ml"] - 1) > _EDV_SHARE
    )


def report_checks(outcomes: list[tuple[Result, bool]]) -> None:
    """Print how many wrong results each check flags, how many it alone flags, and how many right ones."""
    print(
        "\n| check | wrong results flagged | by it alone | right results flagged | by it alone |\n" + "| --- " * 5 + "|"
    )
    for code in sorted({code for result, _ in outcomes for code in result.reason_codes}):
        flagged = [(wrong, len(result.reasons)) for result, wrong in outcomes if code in result.reason_codes]
        cells = []
        for kind in (True, False):
            cells += [sum(wrong == kind for wrong, _ in flagged), flagged.count((kind, 1))]
        print(f"| `{code}` |", " | ".join(map(str, cells)), "|")
    print("\n| tracks less contours, EF points | `ok` and right | `ok` and wrong |\n" + "| --- " * 3 + "|")
    gaps = [(abs(r.measures.get("ef_disagreement_percent", 0)), wrong) for r, wrong in outcomes if r.status == "ok"]
    for limit in (5, 8, 10, 15):
        right, wrong = (sum(gap > limit and is_off == kind for gap, is_off in gaps) for kind in (False, True))
        print(f"| over {limit} | {right} | {wrong} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sequences", type=Path, help="CAMUS's half sequences, with their label maps")
    parser.add_argument("--model", type=Path)
    options = parser.parse_args()
    counts: dict[str, Counter] = defaultdict(Counter)
    outcomes = []
    for case in find_annotations(options.sequences):
        plain = analyse(heart := Heart(case), Edited(heart.plain), options.model)
        counts["unedited"][plain.status] += 1
        for name, edit in EDITS.items():
            result = analyse(heart, edit(heart), options.model)
            outcomes.append((replace(result, outcome=None), is_wrong(result, plain)))
            counts[name]["wrong" if result.status == "ok" and is_wrong(result, plain) else result.status] += 1
    counts["all edits"] = sum((counts[name] for name in EDITS), Counter())
    print("| clips | `ok` and right | `ok` and wrong | `review` | `failed` |\n" + "| --- " * 5 + "|")
    for name, count in counts.items():
        print(f"| {name} |", " | ".join(str(count[status]) for status in ("ok", "wrong", "review", "failed")), "|")
    report_checks(outcomes)
