"""Between label maps, landmarks and boxes.

Landmarks are (T, 76, 2) and boxes (T, 5), with T = 1 for a picture. They carry the affine of the pixels they count.
"""

from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor, PathLike
from monai.data import MetaTensor
from monai.transforms import Transform

from mce_monai.compiled import thread_map
from mce_monai.errors import InputError
from mce_monai.imaging.warp import move_points
from mce_monai.shape.atrium import ATRIUM, atrium_outline
from mce_monai.shape.boxes import box_from_landmarks
from mce_monai.shape.landmarks import label_from_landmarks, landmarks_from_label
from mce_monai.shape.wall import thinned
from mce_monai.tensors import (
    affine_of,
    as_array,
    aspect_of,
    frame_affines,
    frames_of,
    image_like,
    is_calibrated,
    landmarks_of,
    pixel_matrices,
    points_like,
    points_on,
    with_meta,
)
from mce_monai.transforms.base import Data, DictionaryForm
from mce_monai.transforms.load import LoadLabelMap
from mce_monai.transforms.placement import PlaceLabel


class LabelToLandmarks(Transform):
    """Gives the 76 landmarks of each frame of a label map. With a call's `image`, the map is first placed on that."""

    def __call__(self, label: NdarrayOrTensor, image: NdarrayOrTensor | None = None) -> MetaTensor:
        placed = label if image is None else PlaceLabel()(label, image)
        frames = frames_of(placed, channels=1)[:, 0]
        frames = np.rint(frames) if frames.dtype.kind == "f" else frames  # MONAI's spatial transforms give floats
        landmarks = np.stack([landmarks_from_label(frame, aspect=aspect_of(placed)) for frame in frames])
        return points_like(move_points(landmarks, pixel_matrices(frame_affines(placed), affine_of(placed))), placed)


class LabelToLandmarksd(DictionaryForm):
    """The dictionary form of `LabelToLandmarks`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        *,
        image_key: Hashable | None = "image",
    ) -> None:
        super().__init__(LabelToLandmarks(), keys, new_keys, allow_missing_keys, optional={"image": image_key})


class LabelToAtrium(Transform):
    """Gives the (T, 40, 2) outline of the value 3 in each frame of a label map; NaN in a frame that has none.

    With a call's `image`, the map is first placed on that.
    """

    def __call__(self, label: NdarrayOrTensor, image: NdarrayOrTensor | None = None) -> MetaTensor:
        placed = label if image is None else PlaceLabel()(label, image)
        return points_like(np.stack([atrium_outline(frame[0] == ATRIUM) for frame in frames_of(placed, 1)]), placed)


class LabelToAtriumd(DictionaryForm):
    """The dictionary form of `LabelToAtrium`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        *,
        image_key: Hashable | None = "image",
    ) -> None:
        super().__init__(LabelToAtrium(), keys, new_keys, allow_missing_keys, optional={"image": image_key})


class ThinWall(Transform):
    """Moves the epicardium of (T, 76, 2) landmarks inwards, until the wall has `share` of its thickness.

    Walls on contrast echo are thinner than tracers draw them on B-mode.
    """

    def __init__(self, share: float = 0.88) -> None:
        self.share = share

    def __call__(self, landmarks: NdarrayOrTensor) -> MetaTensor:
        square = np.array([1, aspect_of(landmarks)])
        return with_meta(
            np.stack([thinned(own * square, self.share) / square for own in landmarks_of(landmarks)]), landmarks
        )


class ThinWalld(DictionaryForm):
    """The dictionary form of `ThinWall`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        *,
        share: float = 0.88,
    ) -> None:
        super().__init__(ThinWall(share), keys, new_keys, allow_missing_keys)


class LandmarksToLabel(Transform):
    """Draws landmarks as an 8-bit label map on the grid of `image`, which may be another one than theirs."""

    def __call__(self, landmarks: NdarrayOrTensor, image: NdarrayOrTensor) -> MetaTensor:
        landmarks_of(landmarks)
        shape = frames_of(image).shape[2:]
        frames = np.stack([label_from_landmarks(points, shape) for points in points_on(landmarks, image)])
        return image_like(frames[:, None], image)


class LandmarksToLabeld(DictionaryForm):
    """The dictionary form of `LandmarksToLabel`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        *,
        image_key: Hashable = "image",
    ) -> None:
        super().__init__(LandmarksToLabel(), keys, new_keys, allow_missing_keys, required={"image": image_key})


class LandmarksToBox(Transform):
    """Gives the oriented box round each frame's landmarks."""

    def __call__(self, landmarks: NdarrayOrTensor) -> MetaTensor:
        return points_like(box_from_landmarks(landmarks_of(landmarks), aspect=aspect_of(landmarks)), landmarks)


class LandmarksToBoxd(DictionaryForm):
    """The dictionary form of `LandmarksToBox`."""

    def __init__(
        self, keys: KeysCollection, new_keys: KeysCollection | None = None, allow_missing_keys: bool = False
    ) -> None:
        super().__init__(LandmarksToBox(), keys, new_keys, allow_missing_keys)


class ApplySegmentation(Transform):
    """Replaces fitted landmarks by those of a label map that was corrected in a viewer, in each frame that it labels.

    Args:
        path: the label map. It is placed on the grid of the file that the landmarks' picture was loaded from.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)

    def trace(self, landmarks: MetaTensor) -> tuple[MetaTensor, np.ndarray]:
        """Give the new landmarks, and for each frame whether the label map replaced them."""
        points, meta = landmarks_of(landmarks).copy(), landmarks.meta
        blank = torch.zeros((), dtype=torch.uint8).expand(1, *as_array(meta["spatial_shape"]).tolist())
        as_loaded = MetaTensor(
            blank, torch.as_tensor(meta["original_affine"]), {"calibrated": is_calibrated(landmarks)}
        )

        def landmarks_in(frame: int) -> np.ndarray:
            try:
                return landmarks_from_label(labels[frame], aspect=aspect_of(as_loaded))
            except InputError as error:
                raise InputError(f"frame {frame}: {error}") from None

        try:
            labels = frames_of(PlaceLabel()(LoadLabelMap()(self.path), as_loaded))[:, 0]
            if not (traced := labels.max(axis=(1, 2)) > 0).any():
                raise InputError("it labels nothing as 1 (cavity) or 2 (wall)")
            tracings = np.stack(thread_map(landmarks_in, np.flatnonzero(traced).tolist()))
        except InputError as error:
            raise InputError(f"segmentation {self.path.name}: {error}") from None
        points[traced] = points_on(points_like(tracings, as_loaded), landmarks)
        return points_like(points, landmarks), traced

    def __call__(self, landmarks: MetaTensor) -> MetaTensor:
        return self.trace(landmarks)[0]


class ApplySegmentationd(DictionaryForm):
    """The dictionary form of `ApplySegmentation`. The traced frames are marked as such in the entry `fit_key`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        *,
        path: PathLike,
        fit_key: Hashable | None = "fit",
    ) -> None:
        super().__init__(ApplySegmentation(path), keys, new_keys, allow_missing_keys, optional={"fit": fit_key})

    def apply(self, data: Data, key: Hashable, new_key: Hashable, arguments: dict[str, Any]) -> Data:
        landmarks, traced = self.transform.trace(data[key])
        if (fit := arguments.get("fit")) is None:
            return {new_key: landmarks}
        marked = replace(fit, traced=traced, uncertainty_px=fit.uncertainty_px * ~traced[:, None])
        return {new_key: landmarks, self.optional["fit"]: marked}
