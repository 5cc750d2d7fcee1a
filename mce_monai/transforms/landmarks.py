"""Between label maps, landmarks and boxes. Landmarks are (T, 76, 2) and boxes (T, 5), with T = 1 for a picture."""

import numpy as np
from monai.config import NdarrayOrTensor
from monai.data import MetaTensor
from monai.transforms import Transform

from mce_monai.data.tensors import as_array, aspect_of, frames_of, image_like, known, with_meta
from mce_monai.errors import InputError
from mce_monai.imaging.warp import move_points
from mce_monai.shape.boxes import box_from_landmarks
from mce_monai.shape.landmarks import label_from_landmarks, landmarks_from_label
from mce_monai.transforms.base import DictionaryForm


class LabelToLandmarks(Transform):
    """The 76 landmarks of each frame of a label map. With `image`, the two must be on one grid."""

    def __call__(self, label: NdarrayOrTensor, image: NdarrayOrTensor | None = None) -> MetaTensor:
        if image is not None and image.shape[1:] != label.shape[1:]:
            raise InputError(
                f"the label map has shape {tuple(label.shape[1:])} but its picture {tuple(image.shape[1:])}"
            )
        source = label if image is None else image
        landmarks = [landmarks_from_label(frame[0], aspect=aspect_of(source)) for frame in frames_of(label)]
        return with_meta(np.stack(landmarks), source)


class LabelToLandmarksd(DictionaryForm):
    """Dictionary form of `LabelToLandmarks`."""

    array_form = LabelToLandmarks
    call_arguments = ("image",)


class LandmarksToLabel(Transform):
    """Draw landmarks as a label map on the grid of `image`, which may be a crop of the picture that they refer to."""

    def __call__(self, landmarks: NdarrayOrTensor, image: NdarrayOrTensor) -> MetaTensor:
        points = as_array(landmarks)
        if (to_input := known(image, "crop_to_input")) is not None:
            points = move_points(points, np.linalg.inv(to_input))
        shape = frames_of(image).shape[2:]
        return image_like(np.stack([label_from_landmarks(frame, shape) for frame in points])[:, None], image)


class LandmarksToLabeld(DictionaryForm):
    """Dictionary form of `LandmarksToLabel`."""

    array_form = LandmarksToLabel
    call_arguments = ("image",)


class LandmarksToBox(Transform):
    """The oriented box round each frame's landmarks."""

    def __call__(self, landmarks: NdarrayOrTensor) -> MetaTensor:
        return with_meta(box_from_landmarks(as_array(landmarks), aspect=aspect_of(landmarks)), landmarks)


class LandmarksToBoxd(DictionaryForm):
    """Dictionary form of `LandmarksToBox`."""

    array_form = LandmarksToBox
