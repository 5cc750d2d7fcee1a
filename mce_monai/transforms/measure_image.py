"""Measurements that need the picture as well as its landmarks."""

from collections.abc import Hashable

from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import Transform

from mce_monai.clinical.checks import judge
from mce_monai.clinical.edits import NO_EDITS, Edits
from mce_monai.clinical.findings import Findings
from mce_monai.pipeline.measures import atrium_findings, coverage_findings, strain_findings
from mce_monai.tensors import scan_of
from mce_monai.transforms.base import FindingsForm
from mce_monai.transforms.entries import contours_of


class AssessCoverage(Transform):
    """Measures how much of the cavity's border lies outside the sector of `image`.

    It asks for review if much does, if the wall is lost in white, or if a shadow passes over it.
    """

    def __call__(self, landmarks: NdarrayOrTensor, image: NdarrayOrTensor) -> Findings:
        return judge(coverage_findings(scan_of(image), contours_of(landmarks, image)))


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
        return atrium_findings(scan_of(image), contours_of(landmarks, image, atrium=atrium), findings)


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
    """Tracks the wall's muscle in `image` over the beats in `MeasureFunction`'s `findings`, for strain and wall motion.

    It gives `gls_percent`, the tables `strain` and `wall_curves`, and the tracked points as the detail `tracks`.

    Args:
        view: A2C, A3C or A4C. With it, the segments also get their AHA numbers.
        modality: `bmode`, or `contrast`, whose wall motion comes from the borders. By default it is the one that
            `findings` name, and else `bmode`.
    """

    def __init__(self, view: str | None = None, modality: str | None = None) -> None:
        self.view, self.modality = view, modality

    def __call__(
        self, landmarks: NdarrayOrTensor, image: NdarrayOrTensor, findings: Findings, edits: Edits = NO_EDITS
    ) -> Findings:
        view, modality = edits.view or self.view, self.modality or findings.measures.get("modality")
        return strain_findings(scan_of(image), contours_of(landmarks, image), findings, view, modality)


class MeasureStraind(FindingsForm):
    """The dictionary form of `MeasureStrain`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection = "findings",
        allow_missing_keys: bool = False,
        *,
        view: str | None = None,
        modality: str | None = None,
        image_key: Hashable = "image",
        findings_key: Hashable = "findings",
        edits_key: Hashable | None = "edits",
    ) -> None:
        required = {"image": image_key, "findings": findings_key}
        super().__init__(
            MeasureStrain(view, modality), keys, new_keys, allow_missing_keys, required, {"edits": edits_key}
        )
