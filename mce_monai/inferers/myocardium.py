"""Running a 2D model: its forest alone, or all three of its stages."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from monai.config import NdarrayOrTensor
from monai.inferers import Inferer

from mce_monai.cases import Case
from mce_monai.clinical.edits import NO_EDITS, Edits
from mce_monai.errors import InputError
from mce_monai.networks.myocardium import ModalityModels, MyocardiumModel
from mce_monai.pipeline.contours import fit_shape
from mce_monai.pipeline.maps import Maps, Search, Weights, find_ventricle, forest_maps, model_for
from mce_monai.pipeline.models import fit_settings_of
from mce_monai.pipeline.options import Options
from mce_monai.pipeline.other_models import OtherModel, class_maps
from mce_monai.tensors import affine_of, as_array, placed_like, plane_to_world, points_like, scan_of


class VentricleInferer(Inferer):
    """Classifies the pixels round the ventricle with a model's forest (Li et al., section III-B).

    It takes a batch of one picture, (1, 1, X, Y), or one clip, (1, 1, X, Y, T), with a `MyocardiumModel` or a
    `ModalityModels`, and the `search` of `FindVentricle`. Without that, as under MONAI Label, it searches itself. The
    result is a list with one dictionary, which MONAI's `FlattenSubKeysd` can spread into the case: `maps`, `box`,
    `pass_agreement`, `flash`, `magnification`, `modality`, `model` and `findings`.

    Args:
        tree_depth: stop every tree at this depth.
        other_model: anyone's network or masks, from `load_other_model`. Its output replaces the forest's.
    """

    def __init__(self, tree_depth: int | None = None, other_model: OtherModel | None = None) -> None:
        super().__init__()
        self.tree_depth, self.other_model = Options.of("segment", tree_depth=tree_depth).tree_depth, other_model

    def __call__(
        self,
        inputs: torch.Tensor,
        network: Any,
        *args: Any,
        search: Search | None = None,
        edits: Edits = NO_EDITS,
        **kwargs: Any,
    ) -> list[Case]:
        if len(inputs) != 1:
            raise InputError(f"each result has its own grid, so a batch holds one item, not {tuple(inputs.shape)}")
        scan, weights = scan_of(inputs[0]), _checked(network)
        search = search or find_ventricle(scan, weights)
        maps = class_maps(scan, search, weights, self.other_model, self.tree_depth, edits)
        return [_entries(inputs[0], search, maps)]


class MyocardiumInferer(Inferer):
    """Finds the contours in a batch of pictures, (B, 1, X, Y), or of clips, (B, 1, X, Y, T), in one call.

    The network is a `MyocardiumModel` or a `ModalityModels`. The result is a list with a dictionary for each item,
    which has the entries of `VentricleInferer`, and `landmarks`, `fit` and, if the network finds it, `atrium`. Flash
    frames get contours that are interpolated from their neighbours.

    Args:
        modality, box: as for `FindVentricle`, whose `given_box` and `edits` a call may give.
        tree_depth: stop every tree at this depth.
        alpha, temporal_weight: as for `FitShape`, in place of the model's own.
    """

    def __init__(
        self,
        modality: str = "auto",
        box: Sequence[float] | None = None,
        tree_depth: int | None = None,
        alpha: float | None = None,
        temporal_weight: float | None = None,
    ) -> None:
        super().__init__()
        self.options = Options.of(
            "segment", modality=modality, box=box, tree_depth=tree_depth, alpha=alpha, temporal_weight=temporal_weight
        )

    def __call__(
        self,
        inputs: torch.Tensor,
        network: Any,
        *args: Any,
        given_box: NdarrayOrTensor | None = None,
        edits: Edits = NO_EDITS,
        **kwargs: Any,
    ) -> list[Case]:
        box = edits.box or (self.options.box if given_box is None else as_array(given_box))
        return [self._segment(image, _checked(network), box) for image in inputs]

    def _segment(self, image: torch.Tensor, weights: Weights, box: Sequence[float] | np.ndarray | None) -> Case:
        scan, options = scan_of(image), self.options
        search = find_ventricle(scan, weights, options.modality, box)
        maps = forest_maps(scan, search, weights, options.tree_depth)
        settings = fit_settings_of(weights, alpha=options.alpha, temporal_weight=options.temporal_weight)
        contours = fit_shape(scan, search, maps, model_for(weights, search.modality), settings)
        assert contours.fit is not None
        found = _entries(image, search, maps)
        found["landmarks"], found["fit"] = points_like(contours.landmarks, image), contours.fit
        if contours.atrium is not None:
            found["atrium"] = points_like(contours.atrium, image)
        return found


def _checked(network: Any) -> Weights:
    if not isinstance(network, MyocardiumModel | ModalityModels):
        raise InputError(f"expected a MyocardiumModel or ModalityModels, not a {type(network).__name__}")
    return network


def _entries(image: torch.Tensor, search: Search, maps: Maps) -> Case:
    classes = maps.crops.class_maps
    probabilities = np.concatenate([np.maximum(1 - classes.sum(axis=1, keepdims=True), 0), classes], axis=1)
    entries: Case = {
        "maps": placed_like(probabilities, image, affine_of(image) @ plane_to_world(maps.crops.map_to_picture)),
        "box": points_like(maps.boxes, image),
        "pass_agreement": points_like(maps.pass_agreement, image),
        "flash": points_like(search.flash, image),
        "magnification": points_like(search.magnification, image),
        "modality": search.modality,
        "model": maps.model,
        "findings": maps.findings,
    }
    if maps.other is not None:
        entries["other_maps"] = maps.other
    return entries
