"""Correcting a clip's contours by what a person has traced."""

from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor, PathLike
from monai.data import MetaTensor
from monai.transforms import Transform

from mce_monai.clinical.edits import NO_EDITS, Edits
from mce_monai.clinical.function.areas import cavity_area
from mce_monai.clinical.function.given_frames import checked_frames
from mce_monai.compiled import thread_map
from mce_monai.errors import InputError
from mce_monai.io.digests import digest
from mce_monai.shape.corrections import spread_tracings
from mce_monai.shape.landmarks import CAVITY, WALL, label_from_landmarks, landmarks_from_cavity, landmarks_from_label
from mce_monai.tensors import as_array, aspect_of, frames_of, is_calibrated, landmarks_of, points_like, points_on
from mce_monai.transforms.base import Data, DictionaryForm
from mce_monai.transforms.load import LoadLabelMap
from mce_monai.transforms.placement import PlaceLabel

_UNTOUCHED = 0.002  # of a frame's labelled pixels; rounding a stored contour changes fewer


def _as_loaded(landmarks: MetaTensor) -> MetaTensor:
    """A blank picture on the grid of the file that the landmarks' picture was loaded from."""
    meta = landmarks.meta
    blank = torch.zeros((), dtype=torch.uint8).expand(1, *as_array(meta["spatial_shape"]).tolist())
    return MetaTensor(blank, torch.as_tensor(meta["original_affine"]), {"calibrated": is_calibrated(landmarks)})


class ApplySegmentation(Transform):
    """Corrects fitted landmarks by a person's tracings. A traced frame gets its tracing, and all others follow it.

    The tracings are those of a call's `edits`, and those of a label map that was drawn or corrected in a viewer.

    Args:
        path: the label map. It may label any frames, and the cavity alone. It is placed on the grid of the file that
            the landmarks' picture was loaded from.
    """

    def __init__(self, path: PathLike | None = None) -> None:
        self.path = path

    def __call__(
        self, landmarks: MetaTensor, edits: Edits = NO_EDITS, magnification: NdarrayOrTensor | None = None
    ) -> MetaTensor:
        return self.spread(landmarks, self.taken_in(landmarks, edits, self.path), magnification)

    def spread(self, landmarks: MetaTensor, edits: Edits, magnification: NdarrayOrTensor | None = None) -> MetaTensor:
        """Give the landmarks as the tracings of `edits` correct them, though not across a change of `magnification`."""
        if not edits.tracings:
            return landmarks
        points, square = landmarks_of(landmarks), np.array([1, aspect_of(landmarks)])
        frames = checked_frames("the tracings", list(edits.tracings), len(points))
        traced = points_on(points_like(np.array(list(edits.tracings.values())), _as_loaded(landmarks)), landmarks)
        pieces = None if magnification is None else as_array(magnification)
        corrected = spread_tracings(points * square, dict(zip(frames, traced * square, strict=True)), pieces) / square
        corrected[frames] = traced
        return points_like(corrected, landmarks)

    def taken_in(
        self, landmarks: MetaTensor, edits: Edits, path: PathLike | None, earlier_landmarks: np.ndarray | None = None
    ) -> Edits:
        """Give `edits` with the tracings of the label map at `path`, unless they hold that map's already.

        The map may be one that we wrote. A frame that shows the fitted, the corrected or the (T, 76, 2)
        `earlier_landmarks` is then no tracing, since nobody has touched it.
        """
        before = edits.given.get("segmentation", {})
        if path is None or before.get("digest") == (own_digest := digest(Path(path))):
            return edits
        grid = _as_loaded(landmarks)
        ours = [points_on(points, grid) for points in (self.spread(landmarks, edits), landmarks)]
        if earlier_landmarks is not None and earlier_landmarks.shape == ours[0].shape:
            ours.append(earlier_landmarks)

        def tracing_in(frame: int) -> list[list[float]] | None:
            label = labels[frame]
            try:
                return _tracing(label, [points[frame] for points in ours], aspect_of(grid))
            except InputError as error:
                raise InputError(f"frame {frame}: {error}") from None

        try:
            labels = frames_of(PlaceLabel()(LoadLabelMap()(path), grid))[:, 0]
            if not (labelled := np.flatnonzero(labels.max(axis=(1, 2))).tolist()):
                raise InputError("it labels nothing as 1 (cavity) or 2 (wall)")
            found = dict(zip(labelled, thread_map(tracing_in, labelled), strict=True))
        except InputError as error:
            raise InputError(f"segmentation {Path(path).name}: {error}") from None
        withdrawn = {frame: None for frame in before.get("frames", ()) if frame not in found}
        tracings = {frame: points for frame, points in found.items() if points is not None}
        frames = sorted({*before.get("frames", ()), *tracings} - set(withdrawn))
        given = edits.given | {"segmentation": {"digest": own_digest, "frames": frames}}
        return edits.patched({"tracings": withdrawn | tracings, "given": given})


def _tracing(label: np.ndarray, ours: list[np.ndarray], aspect: float) -> list[list[float]] | None:
    """One frame's landmarks, or None if its label map is a drawing of one of `ours`."""
    has_wall = (label == WALL).any()
    for drawn in (label_from_landmarks(points, label.shape) for points in ours):
        if np.count_nonzero(label != (drawn if has_wall else drawn == CAVITY)) <= _UNTOUCHED * np.count_nonzero(label):
            return None
    if has_wall:
        return landmarks_from_label(label, aspect=aspect).tolist()
    return landmarks_from_cavity(label == CAVITY, ours[0], aspect=aspect).tolist()


class ApplySegmentationd(DictionaryForm):
    """The dictionary form of `ApplySegmentation`. A case may name its own label map under `segmentation_key`.

    The tracings are added to the entry `edits_key`, and their frames are marked in `fit_key`. So that a traced ED or ES
    stays one, the entry `beat_curve_key` gets the cavity's areas before the correction, unless most frames were traced.
    """

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        *,
        path: PathLike | None = None,
        segmentation_key: Hashable | None = "segmentation",
        earlier_landmarks_key: Hashable | None = "earlier_landmarks",
        edits_key: Hashable = "edits",
        fit_key: Hashable | None = "fit",
        magnification_key: Hashable | None = "magnification",
        beat_curve_key: Hashable = "beat_curve",
    ) -> None:
        optional = {
            "segmentation": segmentation_key,
            "earlier_landmarks": earlier_landmarks_key,
            "edits": edits_key,
            "fit": fit_key,
            "magnification": magnification_key,
        }
        super().__init__(ApplySegmentation(path), keys, new_keys, allow_missing_keys, optional=optional)
        self.beat_curve_key = beat_curve_key

    def apply(self, data: Data, key: Hashable, new_key: Hashable, arguments: dict[str, Any]) -> Data:
        path, edits = arguments.get("segmentation", self.transform.path), arguments.get("edits", NO_EDITS)
        edits = self.transform.taken_in(data[key], edits, path, arguments.get("earlier_landmarks"))
        added: Data = {new_key: self.transform.spread(data[key], edits, arguments.get("magnification"))}
        if not edits.tracings:
            return added
        traced = np.isin(np.arange(len(data[key])), list(edits.tracings))
        added[self.optional["edits"]] = edits
        if traced.mean() <= 0.5:
            added[self.beat_curve_key] = cavity_area(landmarks_of(data[key]))
        if (fit := arguments.get("fit")) is not None:
            uncertainty = fit.uncertainty_px * ~traced[:, None]
            added[self.optional["fit"]] = replace(fit, traced=traced, uncertainty_px=uncertainty)
        return added
