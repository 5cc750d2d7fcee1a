"""Telling what a picture or clip shows before it is segmented."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor
from monai.transforms import Transform

from mce_monai.clinical.checks import judge
from mce_monai.clinical.edits import NO_EDITS, Edits
from mce_monai.clinical.findings import Findings
from mce_monai.clinical.quality.recognition import Recognition, assess_view
from mce_monai.clinical.views import standard_view
from mce_monai.networks.views import ViewModel
from mce_monai.pipeline.reading import recognize_view
from mce_monai.tensors import as_array, scan_of, with_meta
from mce_monai.transforms.base import Data, DictionaryForm, FindingsForm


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
        scan, found = recognize_view(scan_of(image), self.model, self.view, self.right_display, edits)
        return with_meta(as_array(image), image, flips=np.array(scan.flips)), found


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
        view = edits.view or self.view
        return judge(assess_view(recognition, view, is_vouched=is_vouched, sides_matter=self.sides_matter))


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
