"""Measurements that need the picture as well as its landmarks."""

from collections.abc import Hashable

from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import Transform

from mce_monai.clinical.edits import NO_EDITS, Edits
from mce_monai.clinical.findings import Findings, Row, rows_of
from mce_monai.clinical.function.atrium import measure_atrium
from mce_monai.clinical.function.beats import Beat
from mce_monai.clinical.function.strain import measure_strain
from mce_monai.clinical.perfusion.flash import flash_frames
from mce_monai.clinical.quality.coverage import assess_coverage, assess_visibility
from mce_monai.clinical.segments import segments_in
from mce_monai.tensors import (
    aspect_of,
    fan_of,
    grey_frames_of,
    is_mirrored,
    landmarks_of,
    points_on,
    spacing_mm_of,
    to_square_pixels,
)
from mce_monai.transforms.base import FindingsForm


def _used_beats(findings: Findings) -> list[Row]:
    return [beat for beat in rows_of(findings.tables.get("beats", {})) if beat["used"]]


class AssessCoverage(Transform):
    """Measures how much of the cavity's border lies outside the sector of `image`.

    It asks for review if much does, if the wall is lost in white, or if a shadow passes over it.
    """

    def __call__(self, landmarks: NdarrayOrTensor, image: NdarrayOrTensor) -> Findings:
        square = to_square_pixels(image)
        points, frames = landmarks_of(points_on(landmarks, image)), grey_frames_of(image)
        coverage = assess_coverage(points @ square, fan_of(image) @ square)
        return coverage + assess_visibility(frames, points, flash_frames(frames))


class AssessCoveraged(FindingsForm):
    """The dictionary form of `AssessCoverage`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection = "findings",
        allow_missing_keys: bool = False,
        *,
        image_key: Hashable = "image",
    ) -> None:
        super().__init__(AssessCoverage(), keys, new_keys, allow_missing_keys, required={"image": image_key})


class MeasureAtrium(Transform):
    """Measures the left atrium from its (T, 40, 2) outlines, at the ES of the beats in `MeasureFunction`'s `findings`.

    Where those findings have no millimetres, it finds nothing.
    """

    def __call__(
        self, atrium: NdarrayOrTensor, landmarks: NdarrayOrTensor, image: NdarrayOrTensor, findings: Findings
    ) -> Findings:
        spacing = spacing_mm_of(image)
        if spacing is None or "esv_ml" not in findings.measures:
            return Findings()
        to_mm, es_frames = to_square_pixels(image) * spacing[0], [beat["es_frame"] for beat in _used_beats(findings)]
        outlines, contours = (points_on(points, image) @ to_mm for points in (atrium, landmarks))
        return measure_atrium(outlines, contours, es_frames, fan_of(image) @ to_mm)


class MeasureAtriumd(FindingsForm):
    """The dictionary form of `MeasureAtrium`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection = "findings",
        allow_missing_keys: bool = False,
        *,
        landmarks_key: Hashable = "landmarks",
        image_key: Hashable = "image",
        findings_key: Hashable = "findings",
    ) -> None:
        required = {"landmarks": landmarks_key, "image": image_key, "findings": findings_key}
        super().__init__(MeasureAtrium(), keys, new_keys, allow_missing_keys, required=required)


class MeasureStrain(Transform):
    """Measures each segment's longitudinal strain in `image`, over the beats in `MeasureFunction`'s `findings`.

    Args:
        view: A2C, A3C or A4C. With it, the segments also get their AHA numbers.
    """

    def __init__(self, view: str | None = None) -> None:
        self.view = view

    def __call__(
        self, landmarks: NdarrayOrTensor, image: NdarrayOrTensor, findings: Findings, edits: Edits = NO_EDITS
    ) -> Findings:
        beats = [Beat(beat["ed_frame"], beat["es_frame"]) for beat in _used_beats(findings)]
        view = edits.view or self.view
        segments = () if view is None else segments_in(view, mirrored=is_mirrored(image))
        return measure_strain(
            grey_frames_of(image), landmarks_of(points_on(landmarks, image)), beats, aspect_of(image), segments
        )


class MeasureStraind(FindingsForm):
    """The dictionary form of `MeasureStrain`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection = "findings",
        allow_missing_keys: bool = False,
        *,
        view: str | None = None,
        image_key: Hashable = "image",
        findings_key: Hashable = "findings",
        edits_key: Hashable | None = "edits",
    ) -> None:
        required = {"image": image_key, "findings": findings_key}
        super().__init__(MeasureStrain(view), keys, new_keys, allow_missing_keys, required, {"edits": edits_key})
