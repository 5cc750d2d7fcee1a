"""Reading the annotations that real hearts for the 3D simulator are built from."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from mce_monai.cases import Case
from mce_monai.clinical.views import standard_view
from mce_monai.datasets.volume_layouts import find_volume_annotations
from mce_monai.errors import InputError
from mce_monai.io.reader import read_clip, read_label_map
from mce_monai.io.volumes import read_volume
from mce_monai.shape.landmarks import landmarks_from_label
from mce_monai.simulate.heart3d import Heart
from mce_monai.simulate.real_hearts import StackedHeart, TracedView, TurnedHeart

MakeHeart = Callable[[np.random.Generator], Heart]
_PHASES = ("ED", "ES")


def real_hearts(folder: Path, *, is_plain: bool = False) -> tuple[str, list[MakeHeart]]:
    """Give `turned` for a folder of A4C and A2C frames or `stacked` for one of stacks, and each patient's heart."""
    by_patient: dict[str, dict[tuple[str, str | None], Case]] = {}
    for case in find_volume_annotations(folder):
        view = standard_view(case["view"]) if "view" in case else ""
        by_patient.setdefault(case["patient"], {})[view, case["phase"]] = case
    turned, stacked = list[MakeHeart](), list[MakeHeart]()
    for own in by_patient.values():
        if all((view, phase) in own for view in ("A4C", "A2C") for phase in _PHASES):
            turned.append(
                partial(_turned, [[own[view, phase] for view in ("A4C", "A2C")] for phase in _PHASES], is_plain)
            )
        elif all(("", phase) in own for phase in _PHASES):
            stacked.append(partial(_stacked, [own["", phase] for phase in _PHASES]))
    if not (turned or (stacked and not is_plain)):
        raise InputError(
            f"{folder}: no patient has ED and ES of an A4C and an A2C" + ", or of a stack" * (not is_plain)
        )
    return ("turned", turned) if turned else ("stacked", stacked)


def _turned(cases: list[list[Case]], is_plain: bool, random: np.random.Generator) -> Heart:
    return TurnedHeart(random, [[*map(_traced_view, both)] for both in cases], is_plain)


def _traced_view(case: Case) -> TracedView:
    clip = read_clip(case["image"])
    if clip.spacing_mm is None:
        raise InputError(f"{case['image']}: a heart can only be built from frames that state their pixel size")
    landmarks = landmarks_from_label(read_label_map(case["label"]).frames[0], aspect=clip.aspect)
    return TracedView(clip.frames[0], landmarks, np.array(clip.spacing_mm))


def _stacked(cases: list[Case], random: np.random.Generator) -> Heart:
    files = [read_volume(case["label"]) for case in cases]
    return StackedHeart(random, [file.values[..., 0] for file in files], files[0].spacing * files[0].mm_per_unit)
