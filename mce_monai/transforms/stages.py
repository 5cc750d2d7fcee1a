"""Whole stages of the pipeline as transforms, as the bundles' `inference.json` lists them."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor
from monai.transforms import Transform

from mce_monai.clinical.checks import judge
from mce_monai.clinical.edits import NO_EDITS, Edits
from mce_monai.clinical.findings import Findings
from mce_monai.clinical.quality.recognition import Recognition
from mce_monai.networks.autocontext import AutocontextModel
from mce_monai.pipeline.contours import outline_atrium, with_second_opinion
from mce_monai.pipeline.maps import OtherMaps, Search, Weights, find_ventricle, model_for
from mce_monai.pipeline.measures import PerfusionSettings, measure_clip
from mce_monai.pipeline.options import Options
from mce_monai.pipeline.volumes import measure_scan
from mce_monai.shape.contours import FitQuality
from mce_monai.tensors import as_array, points_like, points_on, scan_of, sequence_of, volume_scan_of
from mce_monai.transforms.base import Data, DictionaryForm, FindingsForm, added_findings
from mce_monai.transforms.entries import CONTOUR_ENTRIES, contours_of
from mce_monai.transforms.volume_results import volume_maps_of


class FindVentricle(Transform):
    """Runs a whole model's box network on a picture or clip (Li et al., section III-A), and gives its `Search`.

    Unlike `DetectBox`, it also chooses the modality, and keeps flashes and changes of depth from misleading the box.

    Args:
        model: a `MyocardiumModel` or a `ModalityModels`.
        modality: which of a `ModalityModels` to use: `bmode`, `contrast`, or `auto` to decide for each clip.
        box: (x, y, width, height, angle) for every frame, in place of the network's. A call may instead give
            `given_box`, with one for each frame, or `edits` that have one.
    """

    def __init__(self, model: Weights, modality: str = "auto", box: Sequence[float] | None = None) -> None:
        self.model, self.options = model, Options.of("segment", modality=modality, box=box)

    def __call__(
        self, image: NdarrayOrTensor, given_box: NdarrayOrTensor | None = None, edits: Edits = NO_EDITS
    ) -> Search:
        box = edits.box or (self.options.box if given_box is None else as_array(given_box))
        return find_ventricle(scan_of(image), self.model, self.options.modality, box)


class FindVentricled(DictionaryForm):
    """The dictionary form of `FindVentricle`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection = "search",
        allow_missing_keys: bool = False,
        *,
        model: Weights,
        modality: str = "auto",
        box: Sequence[float] | None = None,
        given_box_key: Hashable | None = "given_box",
        edits_key: Hashable | None = "edits",
    ) -> None:
        optional = {"given_box": given_box_key, "edits": edits_key}
        super().__init__(FindVentricle(model, modality, box), keys, new_keys, allow_missing_keys, optional=optional)


class OutlineAtrium(Transform):
    """Gives the left atrium's (T, 40, 2) outlines at the end-systoles of some landmarks; NaN in other frames.

    Args:
        model: the model that made the call's `search`. If its network does not draw the atrium, the result is None.
    """

    def __init__(self, model: Weights) -> None:
        self.model = model

    def __call__(self, landmarks: NdarrayOrTensor, image: NdarrayOrTensor, search: Search) -> MetaTensor | None:
        model = model_for(self.model, search.modality)
        outlines = outline_atrium(scan_of(image), search, points_on(landmarks, image), model)
        return None if outlines is None else points_like(outlines, image)


class OutlineAtriumd(DictionaryForm):
    """The dictionary form of `OutlineAtrium`. Without an atrium it adds no entry."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection = "atrium",
        allow_missing_keys: bool = False,
        *,
        model: Weights,
        image_key: Hashable = "image",
        search_key: Hashable = "search",
    ) -> None:
        required = {"image": image_key, "search": search_key}
        super().__init__(OutlineAtrium(model), keys, new_keys, allow_missing_keys, required)

    def apply(self, data: Data, key: Hashable, new_key: Hashable, arguments: dict[str, Any]) -> Data:
        outlines = self.transform(data[key], **arguments)
        return {} if outlines is None else {new_key: outlines}


class MeasureClip(Transform):
    """Takes every measure of a 2D clip, as the commands do. Its `Findings` hold signs, which `Judge` then judges.

    A call takes the landmarks and the case's entries of the same names. It gives the findings and the `fit`, whose
    uncertainty our network's second opinion has raised if the contours are another model's.

    Args:
        options: those of `segment` or `perfusion`. Their given frames count unless a call has `edits`.
    """

    def __init__(self, options: Options) -> None:
        self.options, self.perfusion = options, PerfusionSettings.of(options)

    def __call__(
        self,
        landmarks: NdarrayOrTensor,
        image: NdarrayOrTensor,
        recognition: Recognition,
        search: Search,
        edits: Edits | None = None,
        other_maps: OtherMaps | None = None,
        **contour_entries: Any,
    ) -> tuple[Findings, FitQuality | None]:
        contours = contours_of(landmarks, image, **contour_entries)
        if other_maps is not None:
            contours = with_second_opinion(contours, search)
        edits = NO_EDITS.with_options(self.options.given_frames) if edits is None else edits
        findings = measure_clip(scan_of(image), recognition, search, contours, self.options, self.perfusion, edits)
        return findings, contours.fit


class MeasureClipd(DictionaryForm):
    """The dictionary form of `MeasureClip`. It reads each entry under its usual name, and replaces `fit`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection = "findings",
        allow_missing_keys: bool = False,
        *,
        options: Options,
    ) -> None:
        required = {name: name for name in ("image", "recognition", "search", "fit")}
        optional = {name: name for name in ("edits", "other_maps", *CONTOUR_ENTRIES)}
        super().__init__(MeasureClip(options), keys, new_keys, allow_missing_keys, required, optional)

    def apply(self, data: Data, key: Hashable, new_key: Hashable, arguments: dict[str, Any]) -> Data:
        findings, fit = self.transform(data[key], **arguments)
        return added_findings(data, new_key, findings) | {"fit": fit}


class MeasureVolumeScan(Transform):
    """Takes every measure of a segmented volume or beat, as `segment3d` does, with the signs that `Judge` judges.

    A call takes the label map, the probabilities and the image. With `partner_findings`, those of the ED volume in
    which the structure was found, a faint one is not refused.

    Args:
        model: the cascade that segmented it.
    """

    def __init__(self, model: AutocontextModel) -> None:
        self.model = model

    def __call__(
        self,
        mask: NdarrayOrTensor,
        maps: NdarrayOrTensor,
        image: NdarrayOrTensor,
        partner_findings: Findings | None = None,
    ) -> Findings:
        scan = replace(volume_scan_of(image, channels=1), file_grid=volume_scan_of(mask).frames[0].grid)
        masks, is_expected = sequence_of(mask, channels=1), partner_findings is not None
        return measure_scan(scan, volume_maps_of(maps), masks, self.model, is_expected=is_expected)


class MeasureVolumeScand(FindingsForm):
    """The dictionary form of `MeasureVolumeScan`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection = "findings",
        allow_missing_keys: bool = False,
        *,
        model: AutocontextModel,
        maps_key: Hashable = "maps",
        image_key: Hashable = "image",
        partner_findings_key: Hashable | None = "partner_findings",
    ) -> None:
        required, optional = {"maps": maps_key, "image": image_key}, {"partner_findings": partner_findings_key}
        super().__init__(MeasureVolumeScan(model), keys, new_keys, allow_missing_keys, required, optional)


class Judge(Transform):
    """Turns the signs of some `Findings` into their reasons, by the table of checks.

    It raises `InputError` if a check leaves nothing to measure. The single `Assess` and `Measure` transforms, such as
    `AssessFit`, have judged their own signs already.
    """

    def __call__(self, findings: Findings) -> Findings:
        return judge(findings)


class Judged(DictionaryForm):
    """The dictionary form of `Judge`."""

    def __init__(
        self, keys: KeysCollection, new_keys: KeysCollection | None = None, allow_missing_keys: bool = False
    ) -> None:
        super().__init__(Judge(), keys, new_keys, allow_missing_keys)
