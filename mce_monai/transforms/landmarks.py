"""Between label maps, landmarks and boxes.

Landmarks are (T, 76, 2) and boxes (T, 5), with T = 1 for a picture. They carry the affine of the pixels they count.
"""

from collections.abc import Hashable

import numpy as np
from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor
from monai.transforms import Transform

from mce_monai.imaging.warp import move_points
from mce_monai.shape.atrium import ATRIUM, atrium_outline
from mce_monai.shape.boxes import box_from_landmarks
from mce_monai.shape.landmarks import label_from_landmarks, landmarks_from_label
from mce_monai.shape.wall import thinned
from mce_monai.tensors import (
    affine_of,
    aspect_of,
    frame_affines,
    frames_of,
    image_like,
    landmarks_of,
    pixel_matrices,
    points_like,
    points_on,
    with_meta,
)
from mce_monai.transforms.base import DictionaryForm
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
    """Draws landmarks as an 8-bit label map on the grid of `image`, which may be another one than theirs.

    Args:
        as_clip: give a lone picture's map a time axis too, as MONAI Label needs to write it.
    """

    def __init__(self, as_clip: bool = False) -> None:
        self.as_clip = as_clip

    def __call__(self, landmarks: NdarrayOrTensor, image: NdarrayOrTensor) -> MetaTensor:
        landmarks_of(landmarks)
        shape = frames_of(image).shape[2:]
        frames = label_from_landmarks(points_on(landmarks, image), shape)
        label = image_like(frames[:, None], image)
        return label.reshape(*label.shape[:3], -1) if self.as_clip else label  # type: ignore[return-value]


class LandmarksToLabeld(DictionaryForm):
    """The dictionary form of `LandmarksToLabel`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        *,
        as_clip: bool = False,
        image_key: Hashable = "image",
    ) -> None:
        super().__init__(LandmarksToLabel(as_clip), keys, new_keys, allow_missing_keys, required={"image": image_key})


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
