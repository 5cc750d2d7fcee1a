"""Annotated pictures and clips as the single frames that the 2D trainers draw from."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from mce_monai.cases import Case
from mce_monai.clinical.areas import cavity_area
from mce_monai.tensors import as_array, frames_of, with_meta


class TrainingFrames(Sequence[Case]):
    """Every frame of `cases` as an item with its `image`, `landmarks`, `name` and `patient`, and any `atrium`.

    The cases must have those entries too. They are read when a frame is first asked for, and then kept in memory. A
    frame of a clip, or of a view's only ED and ES pictures, also gets the one whose cavity differs most from its own,
    as its `companion` with `companion_landmarks`.
    """

    def __init__(self, cases: Iterable[Case]) -> None:
        self._cases = iter(cases)

    @cached_property
    def _frames(self) -> list[Case]:
        frames: list[Case] = []
        acquisitions: dict[object, list[tuple[Case, str | None]]] = defaultdict(list)
        for case in self._cases:
            own = _frames_of_case(case)
            is_phase = len(own) == 1 and case.get("phase") and "view" in case
            key = (case["patient"], case.get("view"), case["image"].shape) if is_phase else case["name"]
            acquisitions[key] += [(frame, case.get("phase") if is_phase else None) for frame in own]
            frames += own
        for members in acquisitions.values():
            if len(members) > 1 and sorted(str(phase) for _, phase in members) in (
                ["ED", "ES"],
                ["None"] * len(members),
            ):
                _add_companions([frame for frame, _ in members])
        del self._cases  # a loader's worker processes may get a pickled copy, and an iterator has none
        return frames

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, index: Any) -> Any:
        return self._frames[index]

    def counts(self) -> dict[str, int]:
        """Give the numbers of patients and of frames, for a model's `trained_on`."""
        return {"patients": len({frame["patient"] for frame in self}), "frames": len(self)}


def _frames_of_case(case: Case) -> list[Case]:
    image, frames = case["image"], []
    for index, picture in enumerate(frames_of(image)):
        frame: Case = {
            "image": with_meta(picture.swapaxes(1, 2), image),
            "name": case["name"],
            "patient": case["patient"],
        }
        frame["landmarks"] = with_meta(as_array(case["landmarks"])[[index]], case["landmarks"])
        if "atrium" in case:
            frame["atrium"] = with_meta(as_array(case["atrium"])[[index]], case["atrium"])
        if "view" in case:
            frame["view"] = case["view"]
        frames.append(frame)
    return frames


def _add_companions(frames: Sequence[Case]) -> None:
    areas = np.array([cavity_area(as_array(frame["landmarks"]))[0] for frame in frames])
    for frame, area in zip(frames, areas, strict=True):
        other = frames[np.abs(areas - area).argmax()]
        frame["companion"], frame["companion_landmarks"] = other["image"], other["landmarks"]
