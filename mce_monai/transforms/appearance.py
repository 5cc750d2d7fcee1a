"""Training augmentation that changes how a picture or clip looks, and leaves its anatomy where it is.

All frames of a clip get the same random draw. A picture keeps its type, and its range: from 0 to 255, or from 0 to 1.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from monai.config import KeysCollection, NdarrayOrTensor
from monai.data import MetaTensor
from monai.transforms import RandomizableTransform

from mce_monai.imaging.scanner import add_screen_text, vary_scanner, without_ventricle
from mce_monai.simulate.contrast import nominal_spacing, random_contrast_frame
from mce_monai.simulate.other_hearts import with_black_cavity, with_calipers, with_dropout, with_effusion
from mce_monai.tensors import as_array, aspect_of, landmarks_of, points_on, with_meta
from mce_monai.transforms.base import Data, RandomForm, with_same_draws
from mce_monai.transforms.grey_range import frames_in_8_bits, image_in_range_of

_CHANGES = {with_black_cavity: 0.45, with_effusion: 0.25, with_dropout: 0.18, with_calipers: 0.12}


class RandScanner(RandomizableTransform):
    """Varies gain, gamma, reject level, smoothing and the sector's size, and draws screen text.

    Args:
        prob: how often the picture is changed.
        text_prob: how often a changed picture also gets text and an ECG trace.
    """

    def __init__(self, prob: float = 0.8, text_prob: float = 0.2) -> None:
        super().__init__(prob)
        self.text_prob = text_prob

    def __call__(self, image: NdarrayOrTensor) -> MetaTensor:
        self.randomize(None)
        if not self._do_transform:
            return with_meta(as_array(image), image)
        frames = []
        for frame in with_same_draws(frames_in_8_bits(image), self.R):
            varied = vary_scanner(frame, self.R)
            frames.append(add_screen_text(varied, self.R) if self.R.rand() < self.text_prob else varied)
        return image_in_range_of(np.stack(frames), image)


class RandScannerd(RandomForm):
    """The dictionary form of `RandScanner`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        *,
        prob: float = 0.8,
        text_prob: float = 0.2,
    ) -> None:
        super().__init__(RandScanner(prob, text_prob), keys, new_keys, allow_missing_keys)


class RandOtherHeart(RandomizableTransform):
    """Adds to a B-mode picture what other hearts and scanners show. Its `landmarks` still hold.

    Args:
        prob: how often the picture is changed. It then gets one or two of a black cavity, a pericardial effusion,
            calipers and a shadow.
    """

    def __init__(self, prob: float = 0.35) -> None:
        super().__init__(prob)

    def __call__(self, image: NdarrayOrTensor, landmarks: NdarrayOrTensor) -> MetaTensor:
        self.randomize(None)
        if not self._do_transform:
            return with_meta(as_array(image), image)
        chosen = self.R.choice(len(_CHANGES), self.R.randint(1, 3), replace=False, p=list(_CHANGES.values()))
        changes, frames = [list(_CHANGES)[index] for index in sorted(chosen)], []
        for frame, points in with_same_draws(
            zip(frames_in_8_bits(image), points_on(landmarks, image), strict=True), self.R
        ):
            for change in changes:
                frame = change(frame, points, self.R)
            frames.append(frame)
        return image_in_range_of(np.stack(frames), image)


class RandOtherHeartd(RandomForm):
    """The dictionary form of `RandOtherHeart`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        *,
        prob: float = 0.35,
        landmarks_key: Hashable = "landmarks",
    ) -> None:
        super().__init__(
            RandOtherHeart(prob), keys, new_keys, allow_missing_keys, required={"landmarks": landmarks_key}
        )


class RandNoVentricle(RandomizableTransform):
    """Now and then swaps in a picture that has no upright ventricle.

    A network that has never seen such a picture draws a confident contour on anything.

    Args:
        prob: how often the picture is swapped.
    """

    def __init__(self, prob: float = 1.0) -> None:
        super().__init__(prob)

    def swap(self, image: NdarrayOrTensor) -> tuple[MetaTensor, bool]:
        """Give what a call gives, and whether it still shows the ventricle."""
        self.randomize(None)
        if not self._do_transform:
            return with_meta(as_array(image), image), True
        frames = [without_ventricle(frame, self.R) for frame in with_same_draws(frames_in_8_bits(image), self.R)]
        return image_in_range_of(np.stack(frames), image), False

    def __call__(self, image: NdarrayOrTensor) -> MetaTensor:
        return self.swap(image)[0]


class RandNoVentricled(RandomForm):
    """The dictionary form of `RandNoVentricle`. The entry `present_key` says whether the ventricle is still there."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        *,
        prob: float = 1.0,
        present_key: Hashable = "present",
    ) -> None:
        super().__init__(RandNoVentricle(prob), keys, new_keys, allow_missing_keys)
        self.present_key = present_key

    def apply(self, data: Data, key: Hashable, new_key: Hashable, arguments: dict[str, Any]) -> Data:
        return dict(zip((new_key, self.present_key), self.transform.swap(data[key]), strict=True))


class RandContrast(RandomizableTransform):
    """Redraws B-mode as simulated contrast echo of the same anatomy, so that its `landmarks` still hold.

    The sector, the clutter and the neighbouring chambers come from the picture. The rest is drawn at random.

    Args:
        prob: how often the picture is redrawn.
        wall_db: the range of the wall's power below the cavity's: about -30 just after a flash, -6 when very bright.
        swirl_prob: how often a flash has also emptied the cavity.
    """

    def __init__(self, prob: float = 1.0, wall_db: Sequence[float] = (-30.0, -6.0), swirl_prob: float = 0.4) -> None:
        super().__init__(prob)
        self.wall_db, self.swirl_prob = (wall_db[0], wall_db[1]), swirl_prob

    def __call__(self, image: NdarrayOrTensor, landmarks: NdarrayOrTensor) -> MetaTensor:
        self.randomize(None)
        if not self._do_transform:
            return with_meta(as_array(image), image)
        contours = landmarks_of(points_on(landmarks, image))
        spacing = nominal_spacing(contours[0], aspect_of(image))
        frames = [
            random_contrast_frame(frame, points, spacing, self.R, wall_db=self.wall_db, swirl_prob=self.swirl_prob)
            for frame, points in with_same_draws(zip(frames_in_8_bits(image), contours, strict=True), self.R)
        ]
        return image_in_range_of(np.stack(frames), image)


class RandContrastd(RandomForm):
    """The dictionary form of `RandContrast`."""

    def __init__(
        self,
        keys: KeysCollection,
        new_keys: KeysCollection | None = None,
        allow_missing_keys: bool = False,
        *,
        prob: float = 1.0,
        wall_db: Sequence[float] = (-30.0, -6.0),
        swirl_prob: float = 0.4,
        landmarks_key: Hashable = "landmarks",
    ) -> None:
        super().__init__(
            RandContrast(prob, wall_db, swirl_prob),
            keys,
            new_keys,
            allow_missing_keys,
            required={"landmarks": landmarks_key},
        )
