"""Telling what a picture or clip shows before it is segmented."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor
from monai.transforms import Transform

from mce_monai.clinical.edits import NO_EDITS, Edits
from mce_monai.clinical.findings import Findings
from mce_monai.clinical.quality.recognition import Recognition, assess_view, recognize
from mce_monai.clinical.views import standard_view
from mce_monai.imaging.tints import MIXED
from mce_monai.imaging.warp import warp
from mce_monai.networks.views import ViewModel
from mce_monai.shape.detection import sector_view
from mce_monai.tensors import as_array, geometry_of, grey_frames_of, meta_of, with_meta
from mce_monai.transforms.base import Data, DictionaryForm, FindingsForm

_FRAMES_TO_JUDGE = 6


class RecognizeView(Transform):
    """Recognises the view of a picture or clip whose sector is isolated, from up to six of its frames.

    A call gives the image and a `Recognition`. The pixels stay as they are: a display that is clearly mirrored or
    upside down is righted in `meta["flips"]`, which later stages follow.

    Args:
        model: the network.
        view: the view that a person gave. An A3C is never taken for a mirrored display, which it resembles.
        right_display: whether a display may be righted at all. A flip that a person has declared is never undone.
    """

    def __init__(self, model: ViewModel, view: str | None = None, right_display: bool = True) -> None:
        self.model, self.right_display = model, right_display
        self.view = None if view is None else standard_view(view)

    def __call__(self, image: NdarrayOrTensor, edits: Edits = NO_EDITS) -> tuple[MetaTensor, Recognition]:
        frames, geometry, size = grey_frames_of(image), geometry_of(image), (self.model.settings["size"],) * 2
        sample = frames[np.unique(np.linspace(0, len(frames) - 1, _FRAMES_TO_JUDGE).round().astype(int))]

        def classify(flips: tuple[float, float]) -> np.ndarray:
            shown = geometry._replace(flips=(geometry.flips[0] * flips[0], geometry.flips[1] * flips[1]))
            return self.model.probabilities(warp(sample, sector_view(frames.shape[1:], shown, size), size))

        may_mirror, may_invert = (self.right_display and edits.mirrored is None and sign > 0 for sign in geometry.flips)
        found = recognize(classify, may_mirror=may_mirror and (edits.view or self.view) != "A3C", may_invert=may_invert)
        found = replace(found, has_colour_flow=meta_of(image).get("tint") == MIXED)
        return with_meta(as_array(image), image, flips=np.multiply(geometry.flips, found.flips)), found


class RecognizeViewd(DictionaryForm):
    """The dictionary form of `RecognizeView`. The `Recognition` goes to `recognition_key`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        *,
        model: ViewModel,
        view: str | None = None,
        right_display: bool = True,
        recognition_key: Hashable = "recognition",
        edits_key: Hashable | None = "edits",
    ) -> None:
        transform = RecognizeView(model, view, right_display)
        super().__init__(transform, keys, new_keys, allow_missing_keys, optional={"edits": edits_key})
        self.recognition_key = recognition_key

    def apply(self, data: Data, key: Hashable, new_key: Hashable, arguments: dict[str, Any]) -> Data:
        return dict(zip((new_key, self.recognition_key), self.transform(data[key], **arguments), strict=True))


class AssessView(Transform):
    """Turns a `Recognition` into findings, and raises `InputError` for a picture that shows no apical view.

    Args:
        view: the view that a person gave. One that the picture contradicts asks for review, and nothing is refused.
        is_marked: a person has marked the ventricle, so nothing is refused either.
        sides_matter: the result names the walls, so a display that was mirrored unasked asks for review.
    """

    def __init__(self, view: str | None = None, is_marked: bool = False, sides_matter: bool = False) -> None:
        self.view, self.is_vouched, self.sides_matter = view, is_marked or view is not None, sides_matter

    def __call__(self, recognition: Recognition, edits: Edits = NO_EDITS) -> Findings:
        is_vouched = self.is_vouched or bool(edits.view or edits.tracings or edits.box)
        return assess_view(recognition, edits.view or self.view, is_vouched=is_vouched, sides_matter=self.sides_matter)


class AssessViewd(FindingsForm):
    """The dictionary form of `AssessView`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection = "findings",
        allow_missing_keys: bool = False,
        *,
        view: str | None = None,
        is_marked: bool = False,
        sides_matter: bool = False,
        edits_key: Hashable | None = "edits",
    ) -> None:
        transform = AssessView(view, is_marked, sides_matter)
        super().__init__(transform, keys, new_keys, allow_missing_keys, optional={"edits": edits_key})
