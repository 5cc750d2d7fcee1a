"""The trained parts of the 2D pipeline, as one module and one file."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from mce_monai.clinical.views import standard_view
from mce_monai.compiled import chunks, thread_map
from mce_monai.errors import InputError
from mce_monai.forest.features import Features
from mce_monai.imaging.intensity import equalize
from mce_monai.imaging.warp import affine, move_points, warp
from mce_monai.networks.box import BoxNetwork, CaffeNet, DenseBoxNet, one_thread_per_operation
from mce_monai.networks.forest import RandomForest
from mce_monai.networks.stored import Resizable, StoredModel, load_model
from mce_monai.networks.unets import PlaneUNet
from mce_monai.shape.boxes import box_in_crop
from mce_monai.shape.contours import Crops, FitSettings
from mce_monai.shape.crops import crop_to_picture, restore_probabilities, warp_channels
from mce_monai.shape.detection import Detection, Geometry
from mce_monai.shape.landmarks import LANDMARK_COUNT
from mce_monai.shape.modality import CAVITY_SIGNS, modality_evidence
from mce_monai.shape.model import ShapeModel, in_box_coordinates
from mce_monai.tensors import as_array, aspect_of, batch_like, geometry_of, grey_frames_of, image_like, landmarks_of

BOX_NETWORKS: dict[str, type[BoxNetwork]] = {"dense": DenseBoxNet, "caffenet": CaffeNet, "unet": PlaneUNet}
_FRAMES_TO_CHOOSE_BY, _FRAMES_AT_ONCE = 4, 32


class ShapePrior(Resizable):
    """A `ShapeModel` in a form that is saved with the weights. It is empty until `learn` or loading fills it."""

    mean: torch.Tensor
    modes: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(LANDMARK_COUNT, 2, dtype=torch.float64))
        self.register_buffer("modes", torch.zeros(0, LANDMARK_COUNT, 2, dtype=torch.float64))

    @property
    def model(self) -> ShapeModel:
        """The mean shape and its modes as arrays."""
        if not self.mean.any():
            raise InputError("the shape prior is empty: train it, or load weights")
        return ShapeModel(as_array(self.mean), as_array(self.modes))

    def learn(
        self, landmarks: Sequence[np.ndarray | torch.Tensor], max_modes: int = 16, variance: float = 0.99
    ) -> None:
        """Build the model from each training clip's (T, 76, 2) landmarks, with the modes that explain `variance`."""
        shapes = [in_box_coordinates(landmarks_of(points), aspect=aspect_of(points)) for points in landmarks]
        model = ShapeModel.from_shapes(np.concatenate(shapes), max_modes=max_modes, variance=variance)
        self.mean, self.modes = map(torch.from_numpy, model)

    def validate(self) -> None:
        shaped = self.mean.shape == self.modes.shape[1:] == (LANDMARK_COUNT, 2)
        if not (shaped and self.mean.isfinite().all() and self.modes.isfinite().all()):
            raise InputError("the shape prior is damaged")


class MyocardiumModel(StoredModel):
    """The `box_network`, `forest` and `shape_prior` of the 2D pipeline, with the settings that they were trained for.

    Called on (B, 1, X, Y) pictures or (B, 1, X, Y, T) clips of grey levels, it gives the probabilities of background,
    cavity and wall on the same grid. `MyocardiumInferer` goes on to contours.

    Args:
        box_network: `dense`, `caffenet` or `unet`.
        box_options: that network's arguments.
        second_pass: whether it was also trained on close views, so that it can run again round its first box.
        crop_size: the width and height of the forest's picture.
        crop_margin: how much more than the box the crop shows on each side, as a share of the box.
        use_context: whether the forest sees the box network's class maps, if it has any.
        cavity_class: whether the forest and the fit tell the cavity from the background.
        box_sizes: the sides of the square patches, for the `image` and for the `context`.
        features: further arguments of `Features`.
        fit: the arguments of `FitSettings`.
        trained_on: what the training data were, in plain values. Results repeat it.
    """

    format_name = "myocardium_2d"

    def __init__(
        self,
        box_network: str = "dense",
        box_options: dict[str, Any] | None = None,
        second_pass: bool = False,
        crop_size: Sequence[int] = (96, 128),
        crop_margin: float = 0.1,
        use_context: bool = True,
        cavity_class: bool = True,
        box_sizes: dict[str, Sequence[int]] | None = None,
        features: dict[str, Any] | None = None,
        fit: dict[str, Any] | None = None,
        trained_on: dict[str, Any] | None = None,
    ) -> None:
        settings = {
            "box_network": box_network,
            "box_options": box_options or {},
            "second_pass": second_pass,
            "crop_size": list(crop_size),
            "crop_margin": crop_margin,
            "use_context": use_context,
            "cavity_class": cavity_class,
            "box_sizes": box_sizes or {"image": [1, 3, 7, 15], "context": [1]},
            "features": features or {"reach": [16, 16]},
            "fit": fit or {},
        }
        super().__init__(settings, trained_on)

    def build(self) -> None:
        settings = self.settings
        if settings["box_network"] not in BOX_NETWORKS:
            raise InputError(f"box_network must be one of {', '.join(BOX_NETWORKS)}")
        self.box_network = BOX_NETWORKS[settings["box_network"]](**settings["box_options"])
        self.shape_prior, self.fit_settings = ShapePrior(), FitSettings(**settings["fit"])
        self.uses_context = settings["use_context"] and self.box_network.gives_maps
        if self.uses_context and not settings["cavity_class"]:
            raise InputError(
                "the network's maps have a cavity class: set use_context to false, or cavity_class to true"
            )
        contexts = 2 * self.uses_context + len(settings["features"].get("entangled_depths", ()))
        features = Features(
            channels=["image", *["context"] * contexts],
            box_sizes={group: [[side, side] for side in sides] for group, sides in settings["box_sizes"].items()},
            **settings["features"],
        )
        self.forest = RandomForest(features, classes=3 if settings["cavity_class"] else 2)

    def upgraded(self, settings: dict[str, Any], version: int) -> dict[str, Any]:
        renamed = {"second_pass" if name == "second_look" else name: value for name, value in settings.items()}
        if renamed["fit"].get("temporal") == "neighbours":  # the default of version 1, which the clip's model replaces
            renamed["fit"] = renamed["fit"] | {"temporal": "clip"}
        return renamed

    def detect(
        self,
        frames: np.ndarray,
        geometry: Geometry,
        given_boxes: np.ndarray | None = None,
        skipped: np.ndarray | None = None,
        pieces: np.ndarray | None = None,
        times_s: np.ndarray | None = None,
        first_pass: Detection | None = None,
    ) -> Detection:
        """Run the box network on (T, H, W) 8-bit frames. With (T, 5) `given_boxes`, it runs only if its maps count."""
        if given_boxes is not None and not self.uses_context:
            return Detection(given_boxes, np.zeros((len(frames), 0, 1, 1)), np.eye(3), np.ones(len(frames)))
        return self.box_network.detect(
            frames, geometry, self.settings["second_pass"], given_boxes, skipped, pieces, times_s, first_pass
        )

    def classify(
        self, frames: np.ndarray, detection: Detection, aspect: float, tree_depth: int | None = None
    ) -> tuple[np.ndarray, Crops]:
        """Cut each box out of (T, H, W) 8-bit frames and run the forest on it, to `tree_depth` if that is given.

        Returns:
            The (T, classes, h, w) probabilities with the background first, and the same in the form that the fit takes.
        """
        size, margin = tuple(self.settings["crop_size"]), self.settings["crop_margin"]
        to_picture = crop_to_picture(detection.boxes, size, margin, aspect=aspect)
        to_maps = np.linalg.inv(detection.map_to_picture) @ to_picture if self.uses_context else None
        # The network's maps are half as fine as the crop, so behind them every other pixel is enough.
        forest, step = self.forest.pruned(tree_depth), 1 + self.uses_context
        probabilities = np.empty((len(frames), forest.classes, -(-size[1] // step), -(-size[0] // step)), np.float32)

        def classify_part(part: slice) -> None:
            channels = [equalize(warp(frames[part], to_picture[part], size))[:, None]]
            if to_maps is not None:
                channels.append(warp_channels(detection.maps[part], to_maps[part], size))
            # The forest was grown on MONAI's axis order, with x first.
            probabilities[part] = forest.predict(np.concatenate(channels, axis=1).swapaxes(2, 3), step=step).swapaxes(
                2, 3
            )

        thread_map(classify_part, chunks(len(frames), most=_FRAMES_AT_ONCE))
        box_to_map = affine(scale=1 / step) @ box_in_crop(size, margin)
        return probabilities, Crops(probabilities[:, 1:], box_to_map, to_picture @ affine(scale=step))

    def probabilities(self, image: np.ndarray | torch.Tensor) -> torch.Tensor:
        """Give the class probabilities of one picture or clip, without a batch axis, on its own grid."""
        frames, geometry = grey_frames_of(image), geometry_of(image)
        _, crops = self.classify(frames, self.detect(frames, geometry), geometry.aspect)
        return image_like(restore_probabilities(crops.class_maps, crops.map_to_picture, image.shape[1:3]), image)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return batch_like([self.probabilities(image) for image in images], images)

    def draw_shape_features(self, limit: float, seed: int) -> None:
        """Give the forest its pool of random shapes (equation 2), each coefficient within `limit` deviations."""
        shapes = self.shape_prior.model.sample(self.forest.features.shape_count, limit, np.random.default_rng(seed))
        to_crop = box_in_crop(self.settings["crop_size"], self.settings["crop_margin"])
        self.forest.outlines = torch.from_numpy(move_points(shapes, to_crop)).float()

    def start_from(self, other: "MyocardiumModel") -> None:
        """Take the box network of another model, to train it further or to grow another forest behind it."""
        kinds = [
            (model.settings["box_network"], {**model.settings["box_options"], "companion": None, "atrium": None})
            for model in (self, other)
        ]
        if kinds[0] != kinds[1]:
            raise InputError(f"{other.file_name}: its box network is of another kind or size")
        self.box_network.start_from(other.box_network)
        same_data = self.trained_on.items() <= other.trained_on.items()
        self.trained_on = other.trained_on if same_data else self.trained_on | {"started_from": other.trained_on}


class ModalityModels(StoredModel):
    """A `MyocardiumModel` for B-mode and one for contrast, called like either. Each picture gets the one that suits it.

    Args:
        models: the two models, under `bmode` and `contrast`; by default untrained ones.
    """

    format_name = "B-mode and contrast"

    def __init__(self, models: Mapping[str, MyocardiumModel] | None = None) -> None:
        super().__init__({})
        if models is not None:
            if set(models) != set(CAVITY_SIGNS) or len({model.fit_settings for model in models.values()}) > 1:
                raise InputError("expected a bmode and a contrast model with the same settings for the fit")
            self.models.update(models)
            self.trained_on = {name: model.trained_on for name, model in models.items()}

    def build(self) -> None:
        self.models = nn.ModuleDict({name: MyocardiumModel() for name in CAVITY_SIGNS})

    def __getitem__(self, modality: str) -> MyocardiumModel:
        model = self.models[modality]
        assert isinstance(model, MyocardiumModel)
        return model

    @property
    def fit_settings(self) -> FitSettings:
        """The settings of the fit, which both models share."""
        return self["bmode"].fit_settings

    def choose(self, frames: np.ndarray, geometry: Geometry, skipped: np.ndarray | None = None) -> str:
        """Name the modality of (T, H, W) 8-bit frames: the one whose network is surer of a ventricle of its kind.

        It is judged on up to four frames, none of them marked as `skipped`.
        """
        usable = np.arange(len(frames)) if skipped is None else np.flatnonzero(~skipped)
        return self.surer_pass(frames[usable[:: -(-len(usable) // _FRAMES_TO_CHOOSE_BY)]], geometry)[0]

    def surer_pass(self, frames: np.ndarray, geometry: Geometry) -> tuple[str, Detection]:
        """Run both networks' first pass on all (T, H, W) 8-bit frames. Give the surer one's modality and its pass."""

        def run(modality: str) -> tuple[float, str, Detection]:
            found = self[modality].box_network.detect(frames, geometry)
            return modality_evidence(modality, frames, found), modality, found

        with one_thread_per_operation():
            return max(thread_map(run, CAVITY_SIGNS), key=lambda passed: passed[0])[1:]

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        chosen = [self[self.choose(grey_frames_of(image), geometry_of(image))] for image in images]
        return batch_like([model.probabilities(image) for model, image in zip(chosen, images, strict=True)], images)


def load_myocardium_model(path: str | PathLike[str], view: str | None = None) -> MyocardiumModel | ModalityModels:
    """Read a 2D model file of either kind or, from a folder with a model for each view, `VIEW/model.pt`."""
    if Path(path).is_dir():
        if view is None:
            raise InputError(f"{path}: a folder of models needs a view to choose one")
        path = Path(path, standard_view(view), "model.pt")
    return load_model(path, MyocardiumModel, ModalityModels)
