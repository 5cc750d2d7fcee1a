"""Training a box network: random views of traced pictures, their targets, and errors in boxes."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor
from monai.transforms import RandomizableTransform, Transform
from monai.utils import TraceKeys
from scipy import ndimage

from mce_monai.errors import InputError
from mce_monai.imaging.bend import bent_picture, bent_points, random_bends
from mce_monai.imaging.polygons import polygon_mask
from mce_monai.imaging.warp import move_points
from mce_monai.shape.boxes import box_from_landmarks, perturb_box
from mce_monai.shape.landmarks import LANDMARK_COUNT, MIRRORED, label_from_landmarks
from mce_monai.shape.random_views import ViewRanges
from mce_monai.tensors import (
    as_array,
    aspect_of,
    frames_of,
    grey_frames_of,
    image_like,
    landmarks_of,
    points_like,
    points_on,
    sector_of,
    with_meta,
)
from mce_monai.transforms.base import (
    Data,
    DictionaryForm,
    RandomForm,
    RandomJointForm,
)
from mce_monai.transforms.grey_range import frames_in_8_bits, image_in_range_of, in_range_of
from mce_monai.transforms.warp import InvertibleWarp


def _moved(landmarks: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Landmarks run from the picture's left, so a mirror image needs them in another order."""
    is_reversed = np.linalg.det(matrix) < 0 and landmarks.shape[1] == LANDMARK_COUNT
    return move_points(landmarks, matrix)[:, MIRRORED if is_reversed else slice(None)]


def _is_outline(annotation: NdarrayOrTensor) -> bool:
    """Tell (T, N, 2) points from a label map, which is never two pixels high."""
    return annotation.ndim == 3 and annotation.shape[2] == 2


def _check_grid(label: NdarrayOrTensor, image: NdarrayOrTensor) -> None:
    if label.shape[1:] != image.shape[1:]:
        raise InputError(
            f"expected (T, N, 2) points or a label map on the grid of the picture, whose shape is "
            f"{tuple(image.shape)}, not the shape {tuple(label.shape)}"
        )


def _bent_label(label: NdarrayOrTensor, bends: np.ndarray) -> MetaTensor:
    """Deform a label map by the (T, 2, H, W) `bends`, with each pixel taking its nearest one's value."""
    bent = []
    for channels, offsets in zip(frames_of(label), bends, strict=True):
        rows_and_columns = np.indices(channels.shape[1:]) + offsets[::-1]
        bent.append([ndimage.map_coordinates(own, rows_and_columns, order=0, mode="grid-constant") for own in channels])
    return image_like(np.array(bent), label)


class RandView(RandomizableTransform, InvertibleWarp):
    """Shows the sector as a box network sees it, but moved at random, and moves the landmarks along.

    A call takes a picture or clip, its landmarks and any further (T, N, 2) outlines or label maps, and gives all back.
    The view stands for another heart, seen in square pixels, so its affine is the identity and it is not calibrated.
    `inverse` takes any of the results back.

    Args:
        size: the width and height of a view that just holds the sector.
        window_size: the size of a random part of that view to return; by default all of it.
        rotate_deg: the largest turn.
        zoom: the range of magnifications.
        stretch: the largest relative change of width against height.
        shift: the largest move, as a share of the view.
        mirror_prob: how often left and right are swapped.
        close_prob: how often the view is the close one round the ventricle, moved by half as much.
        atrium_prob: how often such a close view is that of the atrium instead.
    """

    def __init__(
        self,
        size: Sequence[int],
        window_size: Sequence[int] | None = None,
        rotate_deg: float = 20.0,
        zoom: Sequence[float] = (0.75, 1.4),
        stretch: float = 0.12,
        shift: float = 0.08,
        mirror_prob: float = 0.0,
        close_prob: float = 0.0,
        atrium_prob: float = 0.0,
    ) -> None:
        super().__init__()
        self.ranges = ViewRanges(
            size, window_size or size, rotate_deg, zoom, stretch, shift, mirror_prob, close_prob, atrium_prob
        )

    def __call__(
        self, image: NdarrayOrTensor, landmarks: NdarrayOrTensor, *outlines: NdarrayOrTensor
    ) -> tuple[MetaTensor, ...]:
        points = landmarks_of(points_on(landmarks, image))
        to_image = self.ranges.draw(points[0], sector_of(image), aspect_of(image), self.R)
        view, to_view = self._view_of(image, to_image), np.linalg.inv(to_image)
        further = []
        for annotation in outlines:
            if _is_outline(annotation):
                further.append(with_meta(move_points(points_on(annotation, image), to_view), view))
            else:
                _check_grid(annotation, image)
                further.append(self._view_of(annotation, to_image, nearest=True))
        return view, with_meta(_moved(points, to_view), view), *further

    def _view_of(self, image: NdarrayOrTensor, to_image: np.ndarray, *, nearest: bool = False) -> MetaTensor:
        view = self.warp(image, to_image[None], self.ranges.window_size, nearest=nearest)
        view = with_meta(as_array(view).astype(as_array(image).dtype, copy=False), view, sector_outline=None)
        view.affine, view.meta["calibrated"] = torch.eye(4), False
        return view

    def inverse(self, data: MetaTensor) -> MetaTensor:
        if not _is_outline(data):
            return super().inverse(data)
        undo = self.get_most_recent_transform(data)[TraceKeys.EXTRA_INFO]
        points = points_like(_moved(as_array(data), as_array(undo["to_image"])[0]), data)
        points.affine, points.meta["calibrated"] = undo["affines"][0], bool(undo["calibrated"])
        return points


class RandViewd(RandomJointForm):
    """The dictionary form of `RandView`. Its `keys` name the picture, the landmarks and any outlines or label maps."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        *,
        size: Sequence[int],
        window_size: Sequence[int] | None = None,
        rotate_deg: float = 20.0,
        zoom: Sequence[float] = (0.75, 1.4),
        stretch: float = 0.12,
        shift: float = 0.08,
        mirror_prob: float = 0.0,
        close_prob: float = 0.0,
        atrium_prob: float = 0.0,
    ) -> None:
        transform = RandView(size, window_size, rotate_deg, zoom, stretch, shift, mirror_prob, close_prob, atrium_prob)
        super().__init__(transform, keys, new_keys, allow_missing_keys)


class RandBend(RandomizableTransform):
    """Deforms a view smoothly, so that a network cannot learn its few hundred hearts by heart.

    A call takes a picture or clip, and then any landmarks, (T, N, 2) outlines and label maps, and gives all back. The
    picture keeps its type and its range, and a label map its values. Points come back in the picture's pixels.

    Args:
        prob: how often the view is deformed.
        spread: the largest standard deviation of the movement, as a share of the view's width.
    """

    def __init__(self, prob: float = 0.8, spread: float = 0.027) -> None:
        super().__init__(prob)
        self.spread = spread

    def __call__(self, image: NdarrayOrTensor, *outlines: NdarrayOrTensor) -> tuple[MetaTensor, ...]:
        self.randomize(None)
        view, bends = with_meta(as_array(image), image), None
        if self._do_transform:
            frames = frames_in_8_bits(image)
            bends = random_bends(frames.shape, self.R.uniform(0.3, 1) * self.spread * frames.shape[2], self.R)
            view = image_in_range_of(np.stack([*map(bent_picture, frames, bends)]), image)
        return view, *(self._follow(annotation, image, bends) for annotation in outlines)

    @staticmethod
    def _follow(annotation: NdarrayOrTensor, image: NdarrayOrTensor, bends: np.ndarray | None) -> MetaTensor:
        """Bent or not, an annotation comes back with the same type and metadata, so that a batch can hold both."""
        if not _is_outline(annotation):
            _check_grid(annotation, image)
            return with_meta(as_array(annotation), annotation) if bends is None else _bent_label(annotation, bends)
        points = points_on(annotation, image).astype(float)
        return points_like(points if bends is None else np.stack([*map(bent_points, points, bends)]), image)


class RandBendd(RandomJointForm):
    """The dictionary form of `RandBend`. Its `keys` name the picture first, and then any points or label maps."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        *,
        prob: float = 0.8,
        spread: float = 0.027,
    ) -> None:
        super().__init__(RandBend(prob, spread), keys, new_keys, allow_missing_keys)


class RandCompanion(RandomizableTransform):
    """Makes a picture and another frame of its heart into the two-frame clip that `BoxTargets` takes.

    A call takes the picture, its (1, 76, 2) landmarks and perhaps the `companion` with its `companion_landmarks`. It
    gives a picture or clip in the picture's type and range, and landmarks for each of its frames. A batch cannot hold
    both pictures and clips, so `BoxTargetsd` must follow.

    Args:
        prob: how often a companion is used.
    """

    def __init__(self, prob: float = 0.65) -> None:
        super().__init__(prob)

    def __call__(
        self,
        image: MetaTensor,
        landmarks: MetaTensor,
        companion: NdarrayOrTensor | None = None,
        companion_landmarks: NdarrayOrTensor | None = None,
    ) -> tuple[MetaTensor, MetaTensor]:
        self.randomize(None)
        if not self._do_transform or companion is None:
            return image, landmarks
        frames = in_range_of(np.concatenate([frames_in_8_bits(image), frames_in_8_bits(companion)]), image)
        points = np.concatenate([as_array(landmarks), as_array(companion_landmarks)])
        return with_meta(frames.T[None], image), with_meta(points, landmarks)


class RandCompaniond(RandomJointForm):
    """The dictionary form of `RandCompanion`. Its two `keys` are the picture's and the landmarks'."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        *,
        prob: float = 0.65,
        companion_key: Hashable | None = "companion",
        companion_landmarks_key: Hashable | None = "companion_landmarks",
    ) -> None:
        optional = {"companion": companion_key, "companion_landmarks": companion_landmarks_key}
        super().__init__(RandCompanion(prob), keys, new_keys, allow_missing_keys, optional=optional)


class RandPerturbBox(RandomizableTransform):
    """Adds normal errors to (T, 5) boxes.

    Args:
        spread: at 1, the errors are as large as those of the network of Li et al.
    """

    def __init__(self, spread: float = 1.0) -> None:
        super().__init__()
        self.spread = spread

    def __call__(self, box: NdarrayOrTensor) -> MetaTensor:
        return with_meta(perturb_box(as_array(box), self.spread, self.R), box)


class RandPerturbBoxd(RandomForm):
    """The dictionary form of `RandPerturbBox`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        *,
        spread: float = 1.0,
    ) -> None:
        super().__init__(RandPerturbBox(spread), keys, new_keys, allow_missing_keys)


class BoxTargets(Transform):
    """Gives a box network's (C, H, W) input and its targets, as plain tensors, from one picture and its landmarks.

    The targets are the `landmarks`, the `box`, the `label` map, and whether a ventricle is `present` at all. With the
    outline of the `atrium`, there are also its mask and whether it `has_atrium`. With `companion`, the target
    `pairs_with_next` says whether the batch's next view will be the other end of this one's beat.

    Args:
        companion: give a second channel: the second frame of a two-frame clip, or a lone picture once more.
    """

    def __init__(self, companion: bool = False) -> None:
        self.companion = companion

    def __call__(
        self,
        image: NdarrayOrTensor,
        landmarks: NdarrayOrTensor,
        present: bool = True,
        atrium: NdarrayOrTensor | None = None,
    ) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
        view, points = grey_frames_of(image), landmarks_of(landmarks)
        if len(view) > 1 + self.companion:
            raise InputError(f"a box network is trained on single pictures, not on the shape {tuple(image.shape)}")
        targets = {
            "landmarks": points[0].astype(np.float32),
            "box": box_from_landmarks(points[0]).astype(np.float32),
            "label": label_from_landmarks(points[0], view.shape[1:])[None] * np.uint8(present),
            "present": np.array(present),
        }
        if self.companion:
            targets["pairs_with_next"] = np.array(False)
        if atrium is not None:
            outline = as_array(atrium)[0]
            targets["atrium"] = polygon_mask(outline, view.shape[1:])[None] & present
            targets["has_atrium"] = np.array(np.isfinite(outline).all())
        device = image.device if isinstance(image, torch.Tensor) else None
        channels = torch.tensor(view[[0, -1]] if self.companion else view, device=device)
        return channels, {name: torch.tensor(value, device=device) for name, value in targets.items()}


class BoxTargetsd(DictionaryForm):
    """The dictionary form of `BoxTargets`. Its two `keys` are the picture's and the landmarks'.

    It gives only `image` and `label`, which is all that a batch needs. For a two-frame clip it gives a list of two such
    items, with each frame as the other's companion, which `engines.box.collate_views` puts side by side.
    """

    def __init__(
        self,
        keys: KeysCollection,
        *,
        companion: bool = False,
        present_key: Hashable | None = "present",
        atrium_key: Hashable | None = "atrium",
    ) -> None:
        super().__init__(
            BoxTargets(companion), keys, None, False, optional={"present": present_key, "atrium": atrium_key}
        )

    def __call__(self, data: Mapping[Hashable, Any]) -> Data | list[Data]:
        (image, landmarks), arguments = (data[key] for key in self.keys), self.arguments(data)
        view, targets = self.transform(image, landmarks, **arguments)
        if len(landmarks) == 1:
            return {"image": view, "label": targets}
        if "atrium" in arguments:  # only the first frame's was carried along
            arguments["atrium"] = np.full_like(as_array(arguments["atrium"]), np.nan)
        other, its_targets = self.transform(image.flip(-1), as_array(landmarks)[::-1], **arguments)
        targets["pairs_with_next"].fill_(True)
        return [{"image": view, "label": targets}, {"image": other, "label": its_targets}]
