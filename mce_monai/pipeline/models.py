"""Loading the models that some options name."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from mce_monai.networks.autocontext import AutocontextModel
from mce_monai.networks.foreign import load_network
from mce_monai.networks.myocardium import ModalityModels, MyocardiumModel, load_myocardium_model
from mce_monai.networks.views import ViewModel
from mce_monai.pipeline.maps import Weights
from mce_monai.pipeline.options import Options
from mce_monai.pipeline.other_models import MaskModel, NetworkModel, OtherModel
from mce_monai.shape.contours import FitSettings
from mce_monai.shipped import bundle_for, shipped_bundle


@dataclass(frozen=True)
class ClipModels:
    """All that segments a 2D input."""

    weights: Weights
    views: ViewModel
    other: OtherModel | None = None
    """Another model, whose output takes the place of the forest's."""

    @classmethod
    def load(cls, options: Options, device: torch.device | None = None) -> "ClipModels":
        """Read them, and put ours on `device`, or on CUDA if there is one. Raise `InputError` for an unreadable one."""
        weights = load_weights(options).to(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        return cls(weights, load_view_model(options), load_other_model(options))


def load_weights(options: Options) -> Weights:
    """Read the 2D model that the options name, or else their bundle's."""
    return load_myocardium_model(options.model or _models_folder(options) / "model.pt", options.view)


def load_view_model(options: Options) -> ViewModel:
    """Read the bundle's network that recognises views."""
    return ViewModel.load(view_model_file(options))


def view_model_file(options: Options) -> Path:
    """Give that network's file."""
    return _models_folder(options) / "views.pt"


def load_other_model(options: Options) -> OtherModel | None:
    """Give the options' `network` or `masks`, if they have either."""
    if options.network is not None:
        return NetworkModel(load_network(options.network))
    return None if options.masks is None else MaskModel(options.masks)


def load_cascade(options: Options) -> AutocontextModel:
    """Read the 3D model that the options name, or else their bundle's."""
    return AutocontextModel.load(options.model or _models_folder(options) / "model.pt")


def fit_settings_of(weights: Weights | None, **given: Any) -> FitSettings:
    """Give a model's settings for the shape fit, or the usual ones, with those of `given` that are not None."""
    changes = {name: value for name, value in given.items() if value is not None}
    return replace(FitSettings() if weights is None else weights.fit_settings, **changes)


def settled(options: Options, weights: object) -> Options:
    """Give the options with the weights of the shape fit that hold: the model's own, unless others were given."""
    if not isinstance(weights, MyocardiumModel | ModalityModels):
        return options
    fit = fit_settings_of(weights, alpha=options.alpha, temporal_weight=options.temporal_weight)
    return options.model_copy(update={"alpha": fit.alpha, "temporal_weight": fit.temporal_weight})


def _models_folder(options: Options) -> Path:
    return (options.bundle_root or shipped_bundle(bundle_for(options.command))) / "models"
