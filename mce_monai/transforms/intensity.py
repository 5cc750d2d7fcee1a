"""Grey-level transforms of pictures, (1, X, Y), and clips, (1, X, Y, T). Their results have 8 bits."""

from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor
from monai.transforms import Transform

from mce_monai.imaging.intensity import equalize
from mce_monai.pipeline.reading import isolate_sector
from mce_monai.tensors import grey_frames_of, image_like, outline_in_world, scan_of
from mce_monai.transforms.base import DictionaryForm


class IsolateSector(Transform):
    """Blanks everything round the ultrasound sector: screen text, which may name the patient, scales and bars.

    The grid stays as it is, and `meta["sector_outline"]` gets the sector's outline.

    Args:
        in_place: overwrite the input, which halves the memory that a long clip needs.
    """

    def __init__(self, in_place: bool = False) -> None:
        self.in_place = in_place

    def __call__(self, image: NdarrayOrTensor) -> MetaTensor:
        scan = isolate_sector(scan_of(image), in_place=self.in_place)
        return image_like(scan.levels[:, None], image, sector_outline=outline_in_world(scan.outline, image))


class IsolateSectord(DictionaryForm):
    """The dictionary form of `IsolateSector`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        *,
        in_place: bool = False,
    ) -> None:
        super().__init__(IsolateSector(in_place), keys, new_keys, allow_missing_keys)


class EqualizeHistogram(Transform):
    """Equalises each frame by itself (Li et al., section IV-C), and leaves out the black round the sector."""

    def __call__(self, image: NdarrayOrTensor) -> MetaTensor:
        return image_like(equalize(grey_frames_of(image))[:, None], image)


class EqualizeHistogramd(DictionaryForm):
    """The dictionary form of `EqualizeHistogram`."""

    def __init__(
        self, keys: KeysCollection, new_keys: KeysCollection | None = None, allow_missing_keys: bool = False
    ) -> None:
        super().__init__(EqualizeHistogram(), keys, new_keys, allow_missing_keys)
