"""All that a user may choose about an analysis, as one record that is checked once and stored with each result."""

import os
import reprlib
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, Strict, StrictBool, ValidationError

from mce_monai.clinical.edits import NO_EDITS, View
from mce_monai.clinical.function.given_frames import check_pairs
from mce_monai.clinical.perfusion.echo_power import log_compressed
from mce_monai.clinical.views import standard_view
from mce_monai.errors import InputError
from mce_monai.imaging.tints import tint_colours

Command = Literal["segment", "perfusion", "segment3d"]


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def plain_array(value: Any) -> np.ndarray:
    """Give anything like an array as NumPy's, also a network's output that has a gradient or lies on a GPU."""
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def _path_or_array(value: Any) -> Any:
    return plain_array(value) if hasattr(value, "__array__") else value


Number = Annotated[float, Strict()]
Positive = Annotated[Number, Field(gt=0)]
Count = Annotated[int, Strict(), Field(ge=0)]
Frames = Annotated[tuple[Count, ...], BeforeValidator(_listed)]
LabelMaps = Annotated[Path | np.ndarray, BeforeValidator(_path_or_array)]
Switch = Annotated[StrictBool, Field(description="true or false")]

FILE_OPTIONS = ("model", "bundle_root", "grey_table", "network", "masks", "segmentation")
"""The options that may name a file or a folder."""
GREY_CURVE_OPTIONS = frozenset({"dynamic_range_db", "grey_table", "linear"})
PERFUSION_OPTIONS = GREY_CURVE_OPTIONS | {"flash_end", "window"}
_OF_ALL = {"command", "model", "bundle_root", "spacing_mm", "report"}
_OF_VOLUMES = {"pair", "surface", "stop_after_stage", "temporal"}
_NEGATED_FLAGS = {"as_displayed": "right_display", "no_report": "report", "no_surface": "surface"}


class Options(BaseModel):
    """The options of `segment`, `perfusion` and `segment3d`. Make one with `Options.of`.

    The pages on those commands say what each does. A field's `description` says which values it takes.

    Example:
        >>> Options.of("segment", view="4ch", spacing_mm=0.3).view
        'A4C'
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)

    command: Command = Field("segment", description="segment, perfusion or segment3d")

    # Reading
    spacing_mm: Annotated[tuple[Positive, ...], BeforeValidator(_listed)] | None = Field(
        None, description="a positive number, or one for each axis"
    )
    frame_rate: Positive | None = Field(None, description="a positive number")
    pane: Annotated[int, Strict()] | None = Field(None, description="a whole number")
    tint: Annotated[str, Field(pattern=r"^\w+$")] | None = Field(None, description="the name of a Matplotlib map")
    mirrored: Switch = False
    apex_down: Switch = False
    right_display: Switch = True
    frame_folders: Literal["auto", "always", "never"] = Field("auto", description="auto, always or never")
    view: Annotated[View, BeforeValidator(standard_view)] | None = Field(None, description="one of A2C, A3C, A4C")
    biplane: Switch = False
    pair: Switch = False

    # Maps
    model: Path | None = Field(None, description="a path")
    bundle_root: Path | None = Field(None, description="a path")
    modality: Literal["auto", "contrast", "bmode"] = Field("auto", description="auto, contrast or bmode")
    box: tuple[Number, Number, Positive, Positive, Number] | None = Field(
        None, description="five numbers: x, y, width, height (both positive) and angle in degrees"
    )
    tree_depth: Count | None = Field(None, description="a whole number from 0")
    network: Path | Callable[..., Any] | None = Field(None, description="a path or a torch module")
    masks: LabelMaps | None = Field(None, description="a path or an array")
    stop_after_stage: Annotated[Count, Field(ge=1)] | None = Field(None, description="a whole number from 1")
    temporal: Switch = True

    # Contours; without a value, the model's own holds
    alpha: Annotated[Number, Field(ge=0)] | None = Field(None, description="a number that is not negative")
    temporal_weight: Annotated[Number, Field(ge=0)] | None = Field(None, description="a number that is not negative")

    # A person's corrections, which join the result's edits
    segmentation: LabelMaps | None = Field(None, description="a path or an array")
    ed_frames: Frames | None = Field(None, description="frame numbers from 0")
    es_frames: Frames | None = Field(None, description="frame numbers from 0")
    flash_end: Count | None = Field(None, description="a frame number from 0")

    # Perfusion
    dynamic_range_db: Number | None = Field(None, description="a number")
    grey_table: Path | None = Field(None, description="a path")
    linear: Switch = False
    window: Annotated[Number, Field(ge=0, lt=0.5)] = Field(0.15, description="at least 0 and below 0.5")

    # Outputs
    report: Switch = True
    dicom_seg: Switch = False
    surface: Switch = True

    @classmethod
    def of(cls, command: str, **given: Any) -> Self:
        """Check what a user gave to a `command`. A value of None counts as not given.

        Raises:
            InputError: for the first unknown option or wrong value.
        """
        values = {"modality": "contrast"} if command == "perfusion" else {}
        values |= dict(_plain_item(name, value) for name, value in given.items() if value is not None)
        if unknown := [name for name in values if name not in names_for(command)]:
            close = get_close_matches(unknown[0], names_for(command), n=1, cutoff=0.7)
            raise InputError(f"unknown key {unknown[0]!r}" + (f"; did you mean {close[0]!r}?" if close else ""))
        try:
            options = cls.model_validate(values | {"command": command})
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            shown = _in_brief(values.get(name, command))
            raise InputError(f"{name} must be {cls.model_fields[name].description}, not {shown}") from None
        options._check_together()
        return options

    def _check_together(self) -> None:
        axes = 3 if self.command == "segment3d" else 2
        if self.spacing_mm is not None and len(self.spacing_mm) not in (1, axes):
            raise InputError(f"spacing_mm must be a positive number, or {axes} of them")
        check_pairs(self.ed_frames, self.es_frames)
        NO_EDITS.with_options(self.given_frames)
        if self.tint is not None:
            tint_colours(self.tint)  # refuses an unknown name, which a grey picture would let pass
        if self.network is not None and self.masks is not None:
            raise InputError("give another model either as network or as masks, not as both")
        if self.command == "perfusion":
            if self.view is None:
                raise InputError("perfusion needs a view: A2C, A3C or A4C")
            if (self.dynamic_range_db is not None) + (self.grey_table is not None) + self.linear != 1:
                raise InputError("give the grey curve as exactly one of dynamic_range_db, grey_table and linear")
            if self.dynamic_range_db is not None:
                log_compressed(self.dynamic_range_db)  # refuses a range that no scanner has

    @property
    def given_frames(self) -> dict[str, Any]:
        """The frames that a person has named, as `Edits.with_options` takes them."""
        return {"ed_frames": self.ed_frames, "es_frames": self.es_frames, "flash_end": self.flash_end}

    @property
    def files(self) -> dict[str, Path]:
        """The files and folders that the options name."""
        return {name: path for name in FILE_OPTIONS if isinstance(path := getattr(self, name), Path)}

    def stored(self) -> dict[str, Any]:
        """Give every option that has a value and belongs to the command, in JSON's types.

        A file is given by its name alone, since the folders above it may name a patient.
        """
        values = {name: getattr(self, name) for name in type(self).model_fields if name in names_for(self.command)}
        return {name: _stored_value(value) for name, value in values.items() if value is not None}


def names_for(command: str) -> set[str]:
    """Give the names of the options that a command takes."""
    if command == "segment3d":
        return _OF_ALL | _OF_VOLUMES
    return set(Options.model_fields) - _OF_VOLUMES - (set() if command == "perfusion" else PERFUSION_OPTIONS)


def _plain_item(name: str, value: Any) -> tuple[str, Any]:
    """The command line's `--no-report` is `report=False` here, and NumPy's numbers are Python's."""
    if name in _NEGATED_FLAGS:
        return _NEGATED_FLAGS[name], not value if isinstance(value, bool) else value
    if name in FILE_OPTIONS:
        return name, Path(value) if isinstance(value, str | os.PathLike) else value
    if isinstance(value, list | tuple | range):
        return name, [_plain_item(name, item)[1] for item in value]
    name = "spacing_mm" if name == "voxel_mm" else name  # as the 3D bundle calls it
    return name, value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _in_brief(value: Any) -> str:
    """A wrong value may be a whole picture, whose pixels belong in no message."""
    brief = reprlib.Repr()
    brief.maxlevel = 1
    return brief.repr(value)


def _stored_value(value: Any) -> Any:
    if isinstance(value, Path):
        return value.absolute().name
    if isinstance(value, np.ndarray):
        return "an array"
    if callable(value):
        return type(value).__name__
    return list(value) if isinstance(value, tuple) else value
