"""What a person has changed about one clip. Each stage of the pipeline follows the part that concerns it."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, ValidationError

from mce_monai.errors import InputError
from mce_monai.shape.landmarks import LANDMARK_COUNT

Coordinate = Annotated[float, Field(gt=-1e5, lt=1e5), AfterValidator(lambda value: round(value, 3))]
Point = tuple[Coordinate, Coordinate]
Tracing = Annotated[tuple[Point, ...], Field(min_length=LANDMARK_COUNT, max_length=LANDMARK_COUNT)]
FrameNumbers = tuple[NonNegativeInt, ...]
View = Literal["A2C", "A3C", "A4C"]
Patch = dict[str, Any]
"""Some fields of `Edits` in JSON's types. Its `tracings` name only some frames, and None takes one's tracing away."""

_BEFORE_INFERENCE = ("view", "mirrored", "apex_down", "spacing_mm", "box")


class Checked(BaseModel):
    """A record that cannot be changed, and that refuses unknown fields and numbers that are not finite."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def of(cls, content: Any) -> Self:
        """Give the record with the fields of the dictionary `content`, or raise `InputError` for its first fault."""
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            fault = error.errors()[0]
            raise InputError(f"{'.'.join(map(str, fault['loc']))}: {fault['msg'].lower()}") from None


class Edits(Checked):
    """A person's corrections. Frames count from 0, and points are in the pixels of the file.

    Example:
        >>> Edits(es_marks=[14], view="A2C").in_words()
        ['ES moved to frame 14', 'view set to A2C']
    """

    tracings: dict[NonNegativeInt, Tracing] = Field(default_factory=dict)
    """The 76 landmarks of each traced frame."""
    ed_frames: FrameNumbers = ()
    es_frames: FrameNumbers = ()
    """All beats to measure, in place of those that would be found."""
    ed_marks: FrameNumbers = ()
    es_marks: FrameNumbers = ()
    """Frames that each take the place of the nearest ED, or the nearest ES."""
    dropped_beats: FrameNumbers = ()
    """The ES frames of beats that do not count."""
    dropped_segments: tuple[Annotated[int, Field(ge=1, le=17)], ...] = ()
    flash_end: NonNegativeInt | None = None
    view: View | None = None
    mirrored: bool | None = None
    apex_down: bool | None = None
    spacing_mm: tuple[PositiveFloat, PositiveFloat] | None = None
    box: tuple[float, float, PositiveFloat, PositiveFloat, float] | None = None
    """The box round a ventricle that was drawn afresh."""
    given: dict[str, Any] = Field(default_factory=dict)
    """The options that were last taken in, so that repeating a command does not undo what was changed since."""

    def with_options(self, options: Mapping[str, Any]) -> "Edits":
        """Take in a command's `ed_frames`, `es_frames` or `flash_end`, unless they are the ones taken in last."""
        given = {name: np.asarray(value).tolist() for name, value in options.items() if value is not None}
        last = dict(self.given)
        if "es_frames" in given and "ed_frames" not in given:  # ES frames alone replace the last ED frames too
            last.pop("ed_frames", None)
        if last | given == self.given:
            return self
        patch = {name: value if name == "flash_end" else np.ravel(value).tolist() for name, value in given.items()}
        beats: Patch = {"ed_frames": [], "ed_marks": [], "es_marks": []} if "es_frames" in given else {}
        return self.patched(beats | patch | {"given": last | given})

    def with_defaults(self, frames: Mapping[str, Any]) -> "Edits":
        """Give these edits with a transform's own `ed_frames`, `es_frames` or `flash_end`, where they have none."""
        unset = {"ed_frames": not self.es_frames, "es_frames": not self.es_frames, "flash_end": self.flash_end is None}
        own = NO_EDITS.with_options({name: value for name, value in frames.items() if unset[name]})
        return self.model_copy(update={name: getattr(own, name) for name in frames if unset[name]})

    def patched(self, patch: Patch) -> "Edits":
        """Give these edits with the fields of `patch`, or raise `InputError` for a wrong one."""
        tracings = self.tracings | {int(frame): points for frame, points in patch.get("tracings", {}).items()}
        kept = {frame: points for frame, points in sorted(tracings.items()) if points is not None}
        return Edits.of(dict(self) | patch | {"tracings": kept})

    def patch_to(self, other: "Edits") -> Patch:
        """Give the patch that turns these edits into `other`."""
        own, new = (edits.model_dump(mode="json") for edits in (self, other))
        patch = {name: value for name, value in new.items() if value != own[name]}
        if "tracings" in patch:
            frames = sorted(own["tracings"] | new["tracings"], key=int)
            changed = [frame for frame in frames if own["tracings"].get(frame) != new["tracings"].get(frame)]
            patch["tracings"] = {frame: new["tracings"].get(frame) for frame in changed}
        return patch

    def before_inference(self) -> "Edits":
        """Give those edits that change what the model sees."""
        return Edits(**{name: getattr(self, name) for name in _BEFORE_INFERENCE})

    def in_words(self) -> list[str]:
        """Say what was changed, with a phrase for each kind of change."""
        display = [word for word, own in (("mirrored", self.mirrored), ("apex down", self.apex_down)) if own]
        phrases = [
            (self.box, "ventricle drawn afresh"),
            (self.tracings, f"contour traced in {_listed('frame', self.tracings)}"),
            (self.ed_frames, f"ED given as {_listed('frame', self.ed_frames)}"),
            (self.es_frames, f"ES given as {_listed('frame', self.es_frames)}"),
            (self.ed_marks, f"ED moved to {_listed('frame', self.ed_marks)}"),
            (self.es_marks, f"ES moved to {_listed('frame', self.es_marks)}"),
            (self.dropped_beats, f"beat dropped at {_listed('frame', self.dropped_beats)}"),
            (self.dropped_segments, f"{_listed('segment', self.dropped_segments)} dropped"),
            (self.flash_end is not None, f"end of the flash set to frame {self.flash_end}"),
            (self.view, f"view set to {self.view}"),
            (self.mirrored is not None, f"display set to {' and '.join(display) or 'upright'}"),
            (self.spacing_mm, "scale set"),
        ]
        return [phrase for is_set, phrase in phrases if is_set]


NO_EDITS = Edits()


def _listed(noun: str, numbers: Any) -> str:
    if len(numbers) > 6:
        return f"{len(numbers)} {noun}s"
    return f"{noun}{'s' * (len(numbers) > 1)} {', '.join(map(str, sorted(numbers)))}"
