"""What a reader can do to a result. Each action turns into a patch of its `Edits`."""

from collections.abc import Callable
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat

from mce_monai.app.result import Result
from mce_monai.clinical.edits import NO_EDITS, Checked, Edits, Patch, Point, Tracing, View
from mce_monai.errors import InputError
from mce_monai.imaging.polygons import crosses_itself, signed_area
from mce_monai.imaging.warp import move_points
from mce_monai.shape.boxes import box_from_landmarks
from mce_monai.shape.landmarks import ENDOCARDIUM, KEY_LANDMARKS

_SHORTEST_LINE_PX = 10


class Scene(NamedTuple):
    """What an action is applied to."""

    edits: Edits
    result: Result
    """The result under those edits."""
    aspect: float
    """The height of a pixel over its width."""
    mean_shape: np.ndarray
    """The shape model's (76, 2) mean."""
    result_under: Callable[[Edits], Result]

    def ends(self, phase: str) -> list[int]:
        """Give the frames that are now an `ed`, or an `es`."""
        of_perfusion = self.result.details.get("perfusion_es_frames", []) if phase == "es" else []
        return [*self.result.tables.get("beats", {}).get(f"{phase}_frame", ()), *of_perfusion]


class Trace(Checked):
    """Give a frame its contour or, with none, take its tracing away."""

    kind: Literal["trace"]
    frame: NonNegativeInt
    points: Tracing | None

    def patch(self, scene: Scene) -> Patch:
        if self.points is not None:
            points = np.array(self.points)
            if crosses_itself(points) or not signed_area(points) < 0 < signed_area(points[ENDOCARDIUM]):
                raise InputError("that outline crosses itself")
        return {"tracings": {self.frame: self.points}}


class Draw(Checked):
    """Start afresh from one hinge, the cavity's apex and the other hinge."""

    kind: Literal["draw"]
    frame: NonNegativeInt
    points: tuple[Point, Point, Point]

    def patch(self, scene: Scene) -> Patch:
        corners = np.array(self.points)
        if abs(turn := signed_area(corners)) < _SHORTEST_LINE_PX**2:
            raise InputError("click one mitral hinge, then the apex, and then the other hinge")
        corners = corners if turn > 0 else corners[::-1]
        box = box_from_landmarks(_through(scene.mean_shape, corners), aspect=scene.aspect)
        afresh: Patch = {"box": box.round(1).tolist(), "tracings": dict.fromkeys(scene.edits.tracings)}
        # Told where to look, the model may find the borders between those three points after all.
        found = scene.result_under(scene.edits.patched(afresh)).landmarks
        shape = scene.mean_shape if found is None or self.frame >= len(found) else found[self.frame]
        return afresh | {"tracings": afresh["tracings"] | {self.frame: _through(shape, corners).tolist()}}


def _through(shape: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """The (76, 2) shape, stretched so that its hinges and its apex lie on the (3, 2) corners."""
    return move_points(shape, np.linalg.solve(np.column_stack([shape[[*KEY_LANDMARKS[:3]]], np.ones(3)]), corners).T)


class Mark(Checked):
    """Move the nearest ED or ES, or the end of the flash, to a frame."""

    kind: Literal["mark"]
    phase: Literal["ed", "es", "flash"]
    frame: NonNegativeInt

    def patch(self, scene: Scene) -> Patch:
        if self.phase == "flash":
            if "perfusion" not in scene.result.tables:
                raise InputError("only a perfusion result has a flash to move")
            return {"flash_end": self.frame}
        if self.frame in scene.ends("es" if self.phase == "ed" else "ed"):
            raise InputError("one frame cannot be both ED and ES")
        replaced = min(scene.ends(self.phase), key=lambda frame: abs(frame - self.frame), default=None)
        others = [frame for frame in getattr(scene.edits, f"{self.phase}_marks") if frame not in (replaced, self.frame)]
        return {f"{self.phase}_marks": [*others, self.frame]}


class DropBeat(Checked):
    """Drop the beat whose ES is nearest to a frame, or take it in again."""

    kind: Literal["drop beat"]
    frame: NonNegativeInt

    def patch(self, scene: Scene) -> Patch:
        dropped = scene.edits.dropped_beats
        if not (systoles := sorted({*scene.ends("es"), *dropped})):
            raise InputError("there is no beat to drop")
        nearest = min(systoles, key=lambda frame: abs(frame - self.frame))
        if taken_in := [frame for frame in dropped if abs(frame - nearest) <= _reach(scene)]:
            return {"dropped_beats": sorted({*dropped} - {*taken_in})}
        return {"dropped_beats": sorted([*dropped, nearest])}


def _reach(scene: Scene) -> float:
    """How far a dropped beat's ES may have moved since it was dropped."""
    systoles = sorted(scene.result.tables.get("beats", {}).get("es_frame", ()))
    return min(np.diff(systoles)) / 3 if len(systoles) > 1 else np.inf if systoles else 0


class DropSegment(Checked):
    """Drop a segment from the perfusion, or take it in again."""

    kind: Literal["drop segment"]
    segment: int

    def patch(self, scene: Scene) -> Patch:
        if self.segment not in scene.result.tables.get("perfusion", {}).get("segment", ()):
            raise InputError(f"this result has no perfusion of a segment {self.segment}")
        return {"dropped_segments": sorted({*scene.edits.dropped_segments} ^ {self.segment})}


class SetView(Checked):
    """Name the view."""

    kind: Literal["view"]
    view: View | None

    def patch(self, scene: Scene) -> Patch:
        return {"view": self.view}


class SetDisplay(Checked):
    """Say how the display is flipped."""

    kind: Literal["display"]
    mirrored: bool
    apex_down: bool

    def patch(self, scene: Scene) -> Patch:
        return {"mirrored": self.mirrored, "apex_down": self.apex_down}


class SetScale(Checked):
    """Give the true length of a line."""

    kind: Literal["scale"]
    points: tuple[Point, Point]
    length_mm: PositiveFloat

    def patch(self, scene: Scene) -> Patch:
        length_px = float(np.linalg.norm(np.subtract(*self.points) * [1, scene.aspect]))
        if length_px < _SHORTEST_LINE_PX:
            raise InputError("that line is too short to measure by")
        return {"spacing_mm": [self.length_mm / length_px, scene.aspect * self.length_mm / length_px]}


class Step(Checked):
    """Go back or forth in the history, or back to the automatic result."""

    kind: Literal["undo", "redo", "reset"]

    def patch(self, scene: Scene) -> Patch:
        return scene.edits.patch_to(NO_EDITS)


Action = Annotated[
    Trace | Draw | Mark | DropBeat | DropSegment | SetView | SetDisplay | SetScale | Step, Field(discriminator="kind")
]
