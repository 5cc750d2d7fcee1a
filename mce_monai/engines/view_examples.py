"""The data set on which a `ViewModel` is trained."""

from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.transforms import Randomizable
from torch.utils.data import Dataset

from mce_monai.cases import Case
from mce_monai.clinical.views import standard_view
from mce_monai.compiled import thread_map
from mce_monai.errors import InputError
from mce_monai.imaging.polygons import polygon_mask
from mce_monai.imaging.sector import find_sector
from mce_monai.imaging.warp import move_points, warp
from mce_monai.io.names import CLIP_SUFFIXES, files_under, stem_of
from mce_monai.io.reader import read_clip
from mce_monai.shape.detection import Geometry, sector_view
from mce_monai.simulate.view_examples import Source, as_contrast, built_in_heart, draw_example
from mce_monai.tensors import as_array, geometry_of, grey_frames_of

_SOURCE_SIZE = 144
_CONTRAST_SHARE, _BUILT_IN_SHARE = 0.35, 0.1  # as many again as there are traced frames


class ViewExamples(Dataset, Randomizable):
    """Random examples of every one of `PICTURE_KINDS`, most of them simulated from traced apical frames.

    Args:
        frames: `TrainingFrames`. Those whose `view` is A2C or A4C count.
        size: the side of an example.
        clips_dir: a folder of further real clips, named `CASE_VIEW`. A VIEW that begins with `a2c` or `a4c` is that
            apical view, and any other is none.
        left_out: the CASEs, or whole names, of clips there that are not to be used.
        seed: decides the simulated contrast frames.
    """

    def __init__(
        self,
        frames: Sequence[Case],
        size: int,
        clips_dir: Path | None = None,
        left_out: Collection[str] = (),
        seed: int = 0,
    ) -> None:
        self.frames, self.size, self.clips_dir, self.left_out, self.seed = frames, size, clips_dir, left_out, seed

    @cached_property
    def traced(self) -> list[Source]:
        """The traced frames, and the contrast frames and built-in hearts that are simulated once."""
        real = [
            _traced_source(frame) for frame in self.frames if "view" in frame and standard_view(frame["view"]) != "A3C"
        ]
        if not real:
            raise InputError("no annotation has _A2C or _A4C in its name")

        def simulate(number: int) -> Source:
            random = np.random.RandomState([self.seed, number])
            if number < _CONTRAST_SHARE * len(real):
                return as_contrast(real[random.randint(len(real))], random)
            return built_in_heart(_SOURCE_SIZE, random)

        return real + thread_map(simulate, range(round((_CONTRAST_SHARE + _BUILT_IN_SHARE) * len(real))))

    @cached_property
    def clips(self) -> list[list[Source]]:
        """The frames of each further clip."""
        files = [] if self.clips_dir is None else files_under(self.clips_dir)
        named = {stem_of(file): file for file in files if file.name.lower().endswith(CLIP_SUFFIXES)}
        return [
            _clip_sources(file, name)
            for name, file in named.items()
            if not {name, name.split("_")[0]} & set(self.left_out)
        ]

    def counts(self) -> dict[str, int]:
        """Read everything, and give the numbers of sources for a model's `trained_on`."""
        return {"pictures": len(self.traced), "clips": len(self.clips)}

    def __len__(self) -> int:
        return len(self.traced)

    def __getitem__(self, index: int) -> dict[str, Any]:
        picture, shares = draw_example(self.traced, self.clips, self.size, self.R)
        return {"image": torch.from_numpy(picture[None]), "label": {"shares": torch.from_numpy(shares)}}


def _traced_source(frame: Case) -> Source:
    picture, size = grey_frames_of(frame["image"]), (_SOURCE_SIZE, _SOURCE_SIZE)
    to_picture = sector_view(picture.shape[1:], geometry_of(frame["image"]), size)
    landmarks = move_points(as_array(frame["landmarks"])[0], np.linalg.inv(to_picture))
    return Source(warp(picture, to_picture, size)[0], (standard_view(frame["view"]),), landmarks)


def _clip_sources(file: Path, name: str) -> list[Source]:
    clip, view, size = read_clip(file), name.partition("_")[2][:3].upper(), (_SOURCE_SIZE, _SOURCE_SIZE)
    geometry, shape = Geometry(clip.aspect, sector=find_sector(clip.frames)), clip.frames.shape[1:]
    assert geometry.sector is not None
    views = warp(clip.frames * polygon_mask(geometry.sector, shape), sector_view(shape, geometry, size), size)
    return [Source(picture, (view if view in ("A2C", "A4C") else "other",)) for picture in views]
