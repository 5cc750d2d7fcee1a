"""From an autocontext model's probabilities to a mask and `Findings`."""

from collections.abc import Hashable, Mapping, Sequence

from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor
from monai.transforms import Transform

from mce_monai.clinical.checks import judge
from mce_monai.clinical.findings import Findings
from mce_monai.clinical.function.pairs import measure_ejection, paired_with
from mce_monai.pipeline.volumes import VolumeMaps, draw_masks, region_findings, size_findings
from mce_monai.tensors import (
    affine_of,
    frame_times_of,
    is_calibrated,
    meta_of,
    sequence_of,
    volume_like,
    volume_scan_of,
)
from mce_monai.transforms.base import (
    DictionaryForm,
    FindingsForm,
)
from mce_monai.transforms.entries import optional_array


def volume_maps_of(probabilities: NdarrayOrTensor) -> VolumeMaps:
    """Give (classes, X, Y, Z[, T]) probabilities as the pipeline's stages take them."""
    scan, agreement = volume_scan_of(probabilities), meta_of(probabilities).get("stage_agreement")
    return VolumeMaps(scan.frames, scan.file_grid, optional_array(agreement))


class ProbabilityToMask(Transform):
    """Turns probabilities on any parallel grid into the label map on the grid that their volume was loaded with.

    Args:
        values: class n becomes `values[n - 1]`, and any further class 0.
    """

    def __init__(self, values: Sequence[int] = (1,)) -> None:
        self.values = list(values)

    def __call__(self, probabilities: NdarrayOrTensor) -> MetaTensor:
        maps = volume_maps_of(probabilities)
        result = volume_like(draw_masks(maps, self.values), probabilities, maps.file_grid.affine)
        result.applied_operations = []
        return result


class ProbabilityToMaskd(DictionaryForm):
    """The dictionary form of `ProbabilityToMask`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        *,
        values: Sequence[int] = (1,),
    ) -> None:
        super().__init__(ProbabilityToMask(values), keys, new_keys, allow_missing_keys)


class AssessVolume(Transform):
    """Judges the first class of an autocontext result against the `image`, and raises `InputError` if it is absent.

    With `partner_findings`, those of the ED volume in which the structure was found, a faint one only asks for review.

    Args:
        least_contrast: how far the region must stand out, as `AutocontextModel` records it; 0 turns that check off.
        is_echo: the result comes from a model that `faces_probe`, so also check that the ventricle is whole and of a
            plausible size.
    """

    def __init__(self, least_contrast: float = 0.0, is_echo: bool = False) -> None:
        self.least_contrast, self.is_echo = least_contrast, is_echo

    def __call__(
        self, probabilities: NdarrayOrTensor, image: NdarrayOrTensor, partner_findings: Findings | None = None
    ) -> Findings:
        scan, maps = volume_scan_of(image, channels=1), volume_maps_of(probabilities)
        is_expected = partner_findings is not None
        return judge(region_findings(scan, maps, self.least_contrast, is_echo=self.is_echo, is_expected=is_expected))


class AssessVolumed(FindingsForm):
    """The dictionary form of `AssessVolume`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection = "findings",
        allow_missing_keys: bool = False,
        *,
        least_contrast: float = 0.0,
        is_echo: bool = False,
        image_key: Hashable = "image",
        partner_findings_key: Hashable | None = "partner_findings",
    ) -> None:
        super().__init__(
            AssessVolume(least_contrast, is_echo),
            keys,
            new_keys,
            allow_missing_keys,
            required={"image": image_key},
            optional={"partner_findings": partner_findings_key},
        )


class MeasureVolumes(Transform):
    """Measures each class's volume in each frame of a label map and, in a sequence with a `cavity`, its beat.

    A label map that is not calibrated is measured as if its affine were in millimetres, and asks for review.

    Args:
        classes: the name and label value of each class.
    """

    def __init__(self, classes: Mapping[str, int]) -> None:
        self.classes = classes

    def __call__(self, mask: NdarrayOrTensor) -> Findings:
        masks = sequence_of(mask, channels=1)
        times_s = frame_times_of(mask, len(masks))
        return judge(size_findings(masks, affine_of(mask), self.classes, times_s, is_calibrated(mask)))


class MeasureVolumesd(FindingsForm):
    """The dictionary form of `MeasureVolumes`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection = "findings",
        allow_missing_keys: bool = False,
        *,
        classes: Mapping[str, int],
    ) -> None:
        super().__init__(MeasureVolumes(classes), keys, new_keys, allow_missing_keys)


class MeasureEjection(Transform):
    """Measures EDV, ESV, stroke volume and EF from `MeasureVolumes`' findings for an ES volume and its ED partner.

    Without `partner_findings`, as for the ED volume itself, it finds nothing.
    """

    def __call__(
        self, findings: Findings, partner_findings: Findings | None = None, partner_name: str = ""
    ) -> Findings:
        if partner_findings is None:
            return Findings()
        return judge(measure_ejection(partner_findings, findings) + paired_with(partner_findings, partner_name))


class MeasureEjectiond(FindingsForm):
    """The dictionary form of `MeasureEjection`."""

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
            MeasureEjection(),
            keys,
            new_keys,
            allow_missing_keys,
            optional={"partner_findings": partner_findings_key, "partner_name": partner_name_key},
        )
