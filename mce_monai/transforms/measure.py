"""From (T, 76, 2) landmarks to `Findings`. Millimetres come from the landmarks' affine, if that is calibrated."""

from collections.abc import Hashable

from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import Transform

from mce_monai.clinical.checks import judge
from mce_monai.clinical.edits import NO_EDITS, Edits
from mce_monai.clinical.findings import Findings
from mce_monai.clinical.function.given_frames import Frames, check_pairs
from mce_monai.clinical.function.pairs import measure_biplane, paired_with
from mce_monai.pipeline.measures import area_findings, fit_findings, function_findings
from mce_monai.shape.contours import FitQuality
from mce_monai.transforms.base import FindingsForm
from mce_monai.transforms.entries import contours_of


class AssessFit(Transform):
    """Gives each frame's contour a quality from 0 to 1, and names the reasons to review them.

    A call takes the landmarks, their `fit` from `FitShape`, and perhaps the `pass_agreement` from `DetectBox`.

    Args:
        review_below: a frame of lower quality is doubtful, and a tenth of the frames being so asks for review.
        fail_below: if the median frame's contour and maps agree less, there is no ventricle: `InputError` is raised.
    """

    def __init__(self, review_below: float = 0.7, fail_below: float = 0.5) -> None:
        self.review_below, self.fail_below = review_below, fail_below

    def __call__(
        self, landmarks: NdarrayOrTensor, fit: FitQuality, pass_agreement: NdarrayOrTensor | float = 1.0
    ) -> Findings:
        findings = fit_findings(contours_of(landmarks, fit=fit, pass_agreement=pass_agreement), self.review_below)
        return judge(findings, {"no_ventricle": self.fail_below})


class AssessFitd(FindingsForm):
    """The dictionary form of `AssessFit`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection = "findings",
        allow_missing_keys: bool = False,
        *,
        review_below: float = 0.7,
        fail_below: float = 0.5,
        fit_key: Hashable = "fit",
        pass_agreement_key: Hashable | None = "pass_agreement",
    ) -> None:
        super().__init__(
            AssessFit(review_below, fail_below),
            keys,
            new_keys,
            allow_missing_keys,
            required={"fit": fit_key},
            optional={"pass_agreement": pass_agreement_key},
        )


class MeasureAreas(Transform):
    """Measures each frame's cavity and wall: in pixels, and in square millimetres if the pixel size is known."""

    def __call__(self, landmarks: NdarrayOrTensor, magnification: NdarrayOrTensor | None = None) -> Findings:
        return area_findings(contours_of(landmarks, magnification=magnification))


class MeasureAreasd(FindingsForm):
    """The dictionary form of `MeasureAreas`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection = "findings",
        allow_missing_keys: bool = False,
        *,
        magnification_key: Hashable | None = "magnification",
    ) -> None:
        super().__init__(
            MeasureAreas(), keys, new_keys, allow_missing_keys, optional={"magnification": magnification_key}
        )


class MeasureFunction(Transform):
    """Measures the beats, heart rate, single-plane volumes and EF by discs, mass, thickness and contour strain.

    Beats whose ED or ES is a frame that the call marks as `skipped` are left out. With each frame's
    `magnification` only beats at one scale count, and with the landmarks' `fit` the EF and volumes get 95% intervals.
    A person's `edits` move and drop beats, which are found in the `beat_curve` of `ApplySegmentationd` if there is one.

    Args:
        ed_frames, es_frames: the beats' frames, from 0 and in pairs, in place of those found in the area curve. With ES
            frames alone, ED is the largest frame before each.
    """

    def __init__(self, ed_frames: Frames = None, es_frames: Frames = None) -> None:
        check_pairs(ed_frames, es_frames)
        self.given = {"ed_frames": ed_frames, "es_frames": es_frames}

    def __call__(
        self,
        landmarks: NdarrayOrTensor,
        skipped: NdarrayOrTensor | None = None,
        magnification: NdarrayOrTensor | None = None,
        fit: FitQuality | None = None,
        edits: Edits = NO_EDITS,
        beat_curve: NdarrayOrTensor | None = None,
    ) -> Findings:
        contours = contours_of(landmarks, flash=skipped, magnification=magnification, fit=fit, beat_curve=beat_curve)
        return judge(function_findings(contours, edits.with_defaults(self.given)))


class MeasureFunctiond(FindingsForm):
    """The dictionary form of `MeasureFunction`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection = "findings",
        allow_missing_keys: bool = False,
        *,
        ed_frames: Frames = None,
        es_frames: Frames = None,
        skipped_key: Hashable | None = "skipped",
        magnification_key: Hashable | None = "magnification",
        fit_key: Hashable | None = "fit",
        edits_key: Hashable | None = "edits",
        beat_curve_key: Hashable | None = "beat_curve",
    ) -> None:
        super().__init__(
            MeasureFunction(ed_frames, es_frames),
            keys,
            new_keys,
            allow_missing_keys,
            optional={
                "skipped": skipped_key,
                "magnification": magnification_key,
                "fit": fit_key,
                "edits": edits_key,
                "beat_curve": beat_curve_key,
            },
        )


class MeasureBiplane(Transform):
    """Measures biplane volumes and EF from `MeasureFunction`'s findings for one heart's A2C and A4C, in either order.

    Without `partner_findings`, as for the first of a pair, it finds nothing.
    """

    def __call__(
        self, findings: Findings, partner_findings: Findings | None = None, partner_name: str = ""
    ) -> Findings:
        if partner_findings is None:
            return Findings()
        return judge(measure_biplane(partner_findings, findings) + paired_with(partner_findings, partner_name))


class MeasureBiplaned(FindingsForm):
    """The dictionary form of `MeasureBiplane`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection = "findings",
        allow_missing_keys: bool = False,
        *,
        partner_findings_key: Hashable | None = "partner_findings",
        partner_name_key: Hashable | None = "partner_name",
    ) -> None:
        super().__init__(
            MeasureBiplane(),
            keys,
            new_keys,
            allow_missing_keys,
            optional={"partner_findings": partner_findings_key, "partner_name": partner_name_key},
        )
