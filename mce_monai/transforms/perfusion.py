"""Finding the flash, and measuring how the wall refills after it."""

from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path

import numpy as np
from monai.config import KeysCollection, NdarrayOrTensor, PathLike
from monai.data import MetaTensor
from monai.transforms import Transform

from mce_monai.clinical.edits import NO_EDITS, Edits
from mce_monai.clinical.findings import Findings
from mce_monai.clinical.function.given_frames import Frames, checked_frames
from mce_monai.clinical.perfusion.analysis import Protocol, measure_perfusion
from mce_monai.clinical.perfusion.echo_power import log_compressed, shown_levels, shown_powers
from mce_monai.clinical.perfusion.flash import flash_frames
from mce_monai.clinical.segments import segments_in
from mce_monai.errors import InputError
from mce_monai.imaging.polygons import polygon_mask
from mce_monai.imaging.tints import ESTIMATED, MIXED
from mce_monai.io.tables import read_grey_table
from mce_monai.tensors import (
    as_array,
    aspect_of,
    frame_times_of,
    grey_frames_of,
    image_like,
    is_mirrored,
    landmarks_of,
    meta_of,
    points_like,
    points_on,
    precise_frames_of,
    sector_of,
)
from mce_monai.transforms.base import DictionaryForm, FindingsForm


class CompressPower(Transform):
    """Shows a clip of linear echo powers as a scanner would, as float32 grey levels over 50 dB.

    On a linear scale the wall is nearly black, so neither it nor the sector can be found. Nothing is lost:
    `meta["is_compressed"]` lets `MeasurePerfusion(linear=True)` undo this. A clip of 8 bits stays as it is, since
    its wall has so few levels that it would turn into black and grey dots.
    """

    def __call__(self, image: NdarrayOrTensor) -> MetaTensor:
        if (frames := precise_frames_of(image)).dtype == np.uint8:
            return image_like(frames[:, None], image)
        return image_like(shown_levels(frames)[:, None], image, is_compressed=True)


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
        if (dynamic_range_db is not None) + (grey_table is not None) + linear != 1:
            raise InputError("give the grey curve as exactly one of dynamic_range_db, grey_table and linear")
        if not 0 <= window < 0.5:
            raise InputError("window must be at least 0 and below 0.5")
        if dynamic_range_db is not None:
            curve = log_compressed(dynamic_range_db)
        else:
            curve = np.arange(256) / 255 if grey_table is None else read_grey_table(Path(grey_table))
        segments = segments_in(view)
        self.protocol = Protocol(segments, curve, flash_end=flash_end, window=window, dynamic_range_db=dynamic_range_db)
        self.es_frames = es_frames
        kind = f"{dynamic_range_db:g} dB" if dynamic_range_db else "linear" if linear else "table"
        self.settings = {"view": view.upper(), "grey_curve": kind, "window": window}

    def __call__(
        self,
        image: NdarrayOrTensor,
        landmarks: NdarrayOrTensor,
        flash: NdarrayOrTensor | None = None,
        edits: Edits = NO_EDITS,
        beat_curve: NdarrayOrTensor | None = None,
    ) -> Findings:
        frames, tint = precise_frames_of(image), meta_of(image).get("tint", "none")
        view = edits.view or str(self.settings["view"])
        protocol = replace(
            self.protocol,
            power_of_level=shown_powers() if meta_of(image).get("is_compressed") else self.protocol.power_of_level,
            segments=segments_in(view, mirrored=is_mirrored(image)),
            curve_doubt=self._curve_doubt(tint, bool(meta_of(image).get("is_stretched"))),
            es_frames=checked_frames("es_frames", edits.es_frames or self.es_frames, len(frames)),
            flash_end=self.protocol.flash_end if edits.flash_end is None else edits.flash_end,
            edits=edits,
        )
        findings = measure_perfusion(
            frames,
            landmarks_of(points_on(landmarks, image)),
            protocol,
            times_s=frame_times_of(image, len(frames)),
            flash=flash_frames(grey_frames_of(image)) if flash is None else as_array(flash),
            sector=polygon_mask(sector_of(image), frames.shape[1:]),
            aspect=aspect_of(image),
            beat_curve=None if beat_curve is None else as_array(beat_curve),
        )
        findings.details["perfusion_settings"] = self.settings | {"view": view, "tint": tint}
        return findings

    def _curve_doubt(self, tint: str, is_stretched: bool) -> str | None:
        if tint in (ESTIMATED, MIXED):
            return "the tint is not a known map"
        # Only ratios of linear powers count, so their scale does not matter.
        return (
            "the file does not say which value is white"
            if is_stretched and self.settings["grey_curve"] != "linear"
            else None
        )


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
