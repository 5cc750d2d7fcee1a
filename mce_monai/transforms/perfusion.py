"""Finding the flash, and measuring how the wall refills after it."""

from collections.abc import Hashable

from monai.config import KeysCollection, NdarrayOrTensor, PathLike
from monai.data import MetaTensor
from monai.transforms import Transform

from mce_monai.clinical.checks import judge
from mce_monai.clinical.edits import NO_EDITS, Edits
from mce_monai.clinical.findings import Findings
from mce_monai.clinical.function.given_frames import Frames
from mce_monai.clinical.perfusion.flash import flash_frames
from mce_monai.pipeline.measures import PerfusionSettings, perfusion_findings
from mce_monai.pipeline.options import Options
from mce_monai.pipeline.reading import compress_power
from mce_monai.tensors import (
    grey_frames_of,
    image_like,
    points_like,
    scan_of,
)
from mce_monai.transforms.base import DictionaryForm, FindingsForm
from mce_monai.transforms.entries import contours_of


class CompressPower(Transform):
    """Shows a clip of linear echo powers as a scanner would, as float32 grey levels over 50 dB.

    On a linear scale the wall is nearly black, so neither it nor the sector can be found. Nothing is lost:
    `meta["is_compressed"]` lets `MeasurePerfusion(linear=True)` undo this. A clip of 8 bits stays as it is, since
    its wall has so few levels that it would turn into black and grey dots.
    """

    def __call__(self, image: NdarrayOrTensor) -> MetaTensor:
        scan = compress_power(scan_of(image))
        return image_like(scan.levels[:, None], image, is_compressed=scan.is_compressed or None)


class CompressPowerd(DictionaryForm):
    """The dictionary form of `CompressPower`."""

    def __init__(
        self, keys: KeysCollection, new_keys: KeysCollection | None = None, allow_missing_keys: bool = False
    ) -> None:
        super().__init__(CompressPower(), keys, new_keys, allow_missing_keys)


class FindFlash(Transform):
    """Says for each frame of a clip, whose sector must be isolated, whether it belongs to a flash."""

    def __call__(self, image: NdarrayOrTensor) -> MetaTensor:
        return points_like(flash_frames(grey_frames_of(image)), image)


class FindFlashd(DictionaryForm):
    """The dictionary form of `FindFlash`."""

    def __init__(
        self, keys: KeysCollection, new_keys: KeysCollection | None = None, allow_missing_keys: bool = False
    ) -> None:
        super().__init__(FindFlash(), keys, new_keys, allow_missing_keys)


class MeasurePerfusion(Transform):
    """Fits each AHA segment's refill after a flash, on the clip's original pixels.

    A call takes the clip, its landmarks and perhaps its `flash` frames, and gives `Findings` with the tables
    `perfusion`, `perfusion_points` and `perfusion_map`. The grey curve must be given in one of three ways, since a file
    rarely states it. Like `MeasureFunction`, it follows a person's `edits`.

    Args:
        view: A2C, A3C or A4C.
        dynamic_range_db: the range that black to white spans on a logarithmic display.
        grey_table: a CSV file of the scanner's curve, with the columns `grey` and `db`.
        linear: grey levels are already proportional to echo power.
        flash_end: the first frame after the flash, in place of the detected one.
        es_frames: the frames to measure, in place of the detected ones.
        window: each beat's point pools the frames within this share of a beat from its ES; 0 takes that frame alone.
    """

    def __init__(
        self,
        view: str,
        dynamic_range_db: float | None = None,
        grey_table: PathLike | None = None,
        linear: bool = False,
        flash_end: int | None = None,
        es_frames: Frames = None,
        window: float = 0.15,
    ) -> None:
        curve = {"dynamic_range_db": dynamic_range_db, "grey_table": grey_table, "linear": linear}
        options = Options.of("perfusion", view=view, flash_end=flash_end, es_frames=es_frames, window=window, **curve)
        self.settings, self.given = PerfusionSettings.of(options), options.given_frames

    def __call__(
        self,
        image: NdarrayOrTensor,
        landmarks: NdarrayOrTensor,
        flash: NdarrayOrTensor | None = None,
        edits: Edits = NO_EDITS,
        beat_curve: NdarrayOrTensor | None = None,
    ) -> Findings:
        assert self.settings is not None
        contours = contours_of(landmarks, image, flash=flash, beat_curve=beat_curve)
        return judge(perfusion_findings(scan_of(image), contours, self.settings, edits.with_defaults(self.given)))


class MeasurePerfusiond(FindingsForm):
    """The dictionary form of `MeasurePerfusion`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection = "findings",
        allow_missing_keys: bool = False,
        *,
        view: str,
        dynamic_range_db: float | None = None,
        grey_table: PathLike | None = None,
        linear: bool = False,
        flash_end: int | None = None,
        es_frames: Frames = None,
        window: float = 0.15,
        landmarks_key: Hashable = "landmarks",
        flash_key: Hashable | None = "flash",
        edits_key: Hashable | None = "edits",
        beat_curve_key: Hashable | None = "beat_curve",
    ) -> None:
        transform = MeasurePerfusion(view, dynamic_range_db, grey_table, linear, flash_end, es_frames, window)
        super().__init__(
            transform,
            keys,
            new_keys,
            allow_missing_keys,
            required={"landmarks": landmarks_key},
            optional={"flash": flash_key, "edits": edits_key, "beat_curve": beat_curve_key},
        )
