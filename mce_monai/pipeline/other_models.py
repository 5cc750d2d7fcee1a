"""The second stage for anyone's model: its logits or its masks take the place of the forest's maps."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from mce_monai.clinical.edits import NO_EDITS, Edits
from mce_monai.compiled import chunks
from mce_monai.errors import InputError
from mce_monai.imaging.intensity import to_bytes
from mce_monai.imaging.regions import largest_component
from mce_monai.imaging.warp import affine
from mce_monai.io.digests import digest
from mce_monai.io.label_maps import from_values
from mce_monai.io.names import CLIP_SUFFIXES, files_under, real_path, stem_of
from mce_monai.io.pictures import numbered_frames
from mce_monai.networks.foreign import ForeignNetwork
from mce_monai.networks.myocardium import MyocardiumModel
from mce_monai.pipeline.labels import labels_on, name_of
from mce_monai.pipeline.maps import Maps, OtherMaps, Search, Weights, forest_maps, modality_findings, model_for
from mce_monai.scans import Scan
from mce_monai.shape.boxes import box_at_angle, box_from_map, box_in_crop, move_boxes
from mce_monai.shape.contours import CROP_MARGIN, CROP_SIZE, Crops
from mce_monai.shape.crops import crop_to_picture, warp_channels
from mce_monai.shape.detection import sector_view
from mce_monai.shape.landmarks import CAVITY, WALL

_FRAMES_AT_ONCE = 8
_SEARCH_SIZE = (128, 128)
_LEAST_PIXELS = 12  # of that view
_MASK_ENDINGS = ("", "_seg", "_mask", "_label", "_pred", "_gt", "_trans")


class OtherModel(Protocol):
    """A model that is not ours."""

    def describe(self, source: Path | None) -> dict[str, Any]:
        """Give what the result of a `source` says about it: its `kind`, its `file` and a hash, `sha256`."""

    def describe_whole(self) -> dict[str, Any]:
        """Give the same for a run over any inputs. It names no patient."""

    def run(self, scan: Scan, search: Search, mean_shape: np.ndarray) -> OtherMaps:
        """Give its output for a scan. `search` is our network's, and `mean_shape` the shape model's (76, 2) mean."""


def credit_of(described: Mapping[str, Any] | None) -> str | None:
    """Name the other model in a result's `model`, as in `network unet.onnx`; None if the result is our own model's."""
    if described is None or "kind" not in described:
        return None
    return f"{described['kind']} {described.get('file', '')}".strip()


def class_maps(
    scan: Scan,
    search: Search,
    weights: Weights,
    other_model: OtherModel | None = None,
    tree_depth: int | None = None,
    edits: Edits = NO_EDITS,
) -> Maps:
    """Give the maps to fit: another model's if there is one, and else the forest's.

    A reader who has drawn the ventricle afresh has discarded the other model's output, and gets the forest's too.
    """
    if other_model is None or edits.box:
        return forest_maps(scan, search, weights, tree_depth)
    return _other_models_maps(scan, search, other_model, model_for(weights, search.modality))


def _other_models_maps(scan: Scan, search: Search, model: OtherModel, ours: MyocardiumModel) -> Maps:
    if not search.detection.maps.shape[1]:
        raise InputError("another model needs a second opinion, and this model's box network draws no maps")
    other, described = model.run(scan, search, ours.shape_prior.model.mean), model.describe(scan.source)
    to_picture = crop_to_picture(other.boxes, CROP_SIZE, CROP_MARGIN, aspect=scan.calibration.aspect)
    crops = Crops(other.levels * np.float32(1 / 255), box_in_crop(CROP_SIZE, CROP_MARGIN), to_picture)
    our_part = "the wall round its cavity, any atrium" if other.has_our_wall else "any atrium"
    findings = modality_findings(search)
    findings.notes.append(
        f"the contours are fitted to another model's {described['kind']}, {described['file']}; "
        f"our own network gives {our_part} and a second opinion"
    )
    if search.modality is not None:
        findings.notes.append(f"our own {search.modality} weights were trained on: {ours.trained_on.get('data')}")
    return Maps(crops, other.boxes, np.ones(len(other.boxes)), described, findings, other)


class NetworkModel:
    """Anyone's network. It sees each frame on its own grid, with the screen blanked and the display righted."""

    def __init__(self, network: ForeignNetwork) -> None:
        self.network = network

    def describe(self, source: Path | None) -> dict[str, Any]:
        return {"kind": "network", "file": self.network.name, "sha256": self.network.sha256[:12]}

    def describe_whole(self) -> dict[str, Any]:
        return self.describe(None)

    def run(self, scan: Scan, search: Search, mean_shape: np.ndarray) -> OtherMaps:
        flips, size = np.array(scan.flips), np.array(scan.frames.shape[:0:-1])
        upright = scan.frames[:, :: int(flips[1]), :: int(flips[0])]

        def outputs() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for part in chunks(len(upright), _FRAMES_AT_ONCE):
                levels = to_bytes(255 * self.network.probabilities(upright[part])[:, 1:3])
                step = size / levels.shape[:1:-1]
                to_upright = affine(shift=(step - 1) / 2, scale=step)
                yield levels, affine(shift=(size - 1) * (flips < 0), scale=flips) @ to_upright

        return _cut_to_ventricle(outputs(), scan, search, mean_shape)


class MaskModel:
    """Another model's label maps: an array, a file, or a folder in which each input's is found by its name."""

    def __init__(self, masks: Path | np.ndarray) -> None:
        self.masks = masks
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        if isinstance(masks, Path):
            if not masks.exists():
                raise InputError(f"{masks}: no such file or folder of masks")
            files = [file for file in files_under(masks) if file.name.lower().endswith((*CLIP_SUFFIXES, ".json"))]
            clips = [folder for folder in {file.parent for file in files} if numbered_frames(folder.iterdir())]
            for path in [*files, *sorted(clips)] if masks.is_dir() else ():
                self._by_name[stem_of(path)].append(path)

    def masks_of(self, source: Path | None) -> Path | np.ndarray:
        """Give an input's label maps: `NAME`, `NAME_seg` or the like, in a folder that matches the input's.

        Raises:
            InputError: if the folder has none for it, or several that suit it equally.
        """
        if not (isinstance(self.masks, Path) and self.masks.is_dir()):
            return self.masks
        name = "array" if source is None else stem_of(source)
        found = [path for ending in _MASK_ENDINGS for path in self._by_name.get(name + ending, ())]
        found = [path for path in found if source is None or real_path(path) != real_path(source)]
        # Files of one name are told apart by their folders, which must not contradict the input's.
        ranked = {path: _shared_folders(path.relative_to(self.masks), name, source) for path in found}
        best = [path for path, depth in ranked.items() if depth == max(ranked.values()) >= 0]
        if len(best) > 1:
            raise InputError(f"both {best[0].name} and {best[1].name} could be its masks; keep one of them")
        if not best and not numbered_frames(self.masks.iterdir()):
            raise InputError(f"the folder of masks has no {name}.*, {name}_seg.* or the like for it")
        return best[0] if best else self.masks

    def file_for(self, source: Path | None) -> Path | None:
        """Give the path that `masks_of` gives, or None if there is none."""
        with suppress(InputError):
            return own if isinstance(own := self.masks_of(source), Path) else None
        return None

    def require_one_each(self, sources: Sequence[Path | None]) -> None:
        """Raise `InputError` if two inputs would get the same masks, which can be only one heart's."""
        if len(sources) > 1 and not (isinstance(self.masks, Path) and self.masks.is_dir()):
            raise InputError(f"one file of masks belongs to one input, not to {len(sources)}; give a folder of them")
        owners: dict[Path, Path | None] = {}
        for source in sources:
            if (own := self.file_for(source)) is not None and owners.setdefault(own, source) != source:
                raise InputError(
                    f"{owners[own]} and {source} would both get {own}; put the masks into folders like the inputs'"
                )

    def describe(self, source: Path | None) -> dict[str, Any]:
        own = self.masks_of(source)
        return {"kind": "masks", "file": name_of(own), "sha256": digest(own)[:12]}

    def describe_whole(self) -> dict[str, Any]:
        every: list[Path | np.ndarray] = [path for paths in self._by_name.values() for path in paths] or [self.masks]
        return {"kind": "masks", "file": "masks", "sha256": digest(sorted(map(digest, every)))[:12]}

    def run(self, scan: Scan, search: Search, mean_shape: np.ndarray) -> OtherMaps:
        own = self.masks_of(scan.source)
        try:
            labels = labels_on(own, scan.calibration, scan.frames.shape)
            if 2 * (count := np.count_nonzero(labels.max(axis=(1, 2)))) < len(labels):
                raise InputError(f"only {count} of {len(labels)} frames are labelled; single frames are a segmentation")
        except InputError as error:
            raise InputError(f"masks {name_of(own)}: {error}") from None
        classes = [value for value in (CAVITY, WALL) if (labels == value).any()]

        def outputs() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for part in chunks(len(labels), _FRAMES_AT_ONCE):
                yield np.stack([labels[part] == value for value in classes], axis=1) * np.uint8(255), np.eye(3)

        if classes == [CAVITY] and not _is_wall(labels):
            return _with_our_wall(outputs(), scan, search)
        return _cut_to_ventricle(outputs(), scan, search, mean_shape)


class StoredMaps:
    """What another model once gave for one input, so that its result can be corrected without that model."""

    def __init__(self, maps: OtherMaps | None, described: dict[str, Any]) -> None:
        self.maps, self.described = maps, described

    def describe(self, source: Path | None) -> dict[str, Any]:
        return self.described

    def describe_whole(self) -> dict[str, Any]:
        return self.described

    def run(self, scan: Scan, search: Search, mean_shape: np.ndarray) -> OtherMaps:
        if self.maps is None:
            raise InputError("the other model gave nothing for this input")
        if np.sign(self.maps.boxes[0, 2]) == np.prod(scan.flips):
            return self.maps
        # A reader has flipped the display since, and a box's width is negative on a mirrored one.
        levels = np.ascontiguousarray(self.maps.levels[..., ::-1])
        return self.maps._replace(levels=levels, boxes=self.maps.boxes * [1, 1, -1, 1, 1])


def _is_wall(labels: np.ndarray) -> bool:
    """Whether the one region of some (T, H, W) masks is hollow. A model of the myocardium alone calls it 1."""
    region = largest_component(labels[np.count_nonzero(labels, axis=(1, 2)).argmax()] > 0)
    return bool((from_values(region[None] * np.uint8(255), CAVITY, WALL, None) == WALL).any())


def _shared_folders(mask: Path, name: str, source: Path | None) -> int:
    """How many folders a mask's relative path has, if they are also the input's last ones; else -1."""
    folders = [part for part in mask.parent.parts if part != name]  # MONAI's writers add a folder for each input
    above = [] if source is None else [part for part in source.absolute().parent.parts if part != name]
    return len(folders) if not folders or above[-len(folders) :] == folders else -1


def _cut_to_ventricle(
    outputs: Iterable[tuple[np.ndarray, np.ndarray]], scan: Scan, search: Search, mean_shape: np.ndarray
) -> OtherMaps:
    """Cut each batch of (B, C, h, w) 8-bit maps, with its matrix to the picture, to the boxes that it shows."""
    aspect, whole_picture = scan.calibration.aspect, scan.geometry._replace(sector=None)
    view_to_picture = sector_view(scan.frames.shape[1:], whole_picture, _SEARCH_SIZE)
    crops, boxes = [], search.detection.boxes.copy()  # ours stay where the model has found nothing
    is_found = False
    for start, (levels, to_picture) in zip(range(0, len(boxes), _FRAMES_AT_ONCE), outputs, strict=True):
        to_maps = np.linalg.inv(to_picture)
        for index, box in _boxes_in(warp_channels(levels, to_maps @ view_to_picture, _SEARCH_SIZE), mean_shape).items():
            boxes[start + index] = move_boxes(box[None], view_to_picture[None], aspect=aspect)[0]
            is_found = True
        own = crop_to_picture(boxes[start : start + len(levels)], CROP_SIZE, CROP_MARGIN, aspect=aspect)
        crops.append(warp_channels(levels, to_maps @ own, CROP_SIZE))
    if not is_found:
        raise InputError("the other model has found no ventricle in any frame")
    return OtherMaps(np.concatenate(crops), boxes)


def _boxes_in(views: np.ndarray, mean_shape: np.ndarray) -> dict[int, np.ndarray]:
    """The box of each of some neighbouring (B, C, h, w) maps that shows a ventricle. They share one angle."""
    regions = [largest_component(view.sum(axis=0, dtype=int) > 127) for view in views]
    seen = [index for index, region in enumerate(regions) if region.sum() >= _LEAST_PIXELS]
    if not seen:
        return {}
    middling = sorted(seen, key=lambda index: regions[index].sum())[len(seen) // 2]
    angle = box_from_map(views[middling] / 255, mean_shape)[4]
    return {index: box_at_angle(np.argwhere(regions[index])[:, ::-1], np.array(angle)) for index in seen}


def _with_our_wall(outputs: Iterable[tuple[np.ndarray, np.ndarray]], scan: Scan, search: Search) -> OtherMaps:
    """Round a model's cavities, call wall whatever our network takes for the ventricle."""
    ours = search.detection
    to_picture = crop_to_picture(ours.boxes, CROP_SIZE, CROP_MARGIN, aspect=scan.calibration.aspect)
    parts = zip(chunks(len(to_picture), _FRAMES_AT_ONCE), outputs, strict=True)
    cavity = np.concatenate([warp_channels(levels, to_picture[part], CROP_SIZE) for part, (levels, _) in parts])
    ventricle = warp_channels(ours.maps, np.linalg.inv(ours.map_to_picture) @ to_picture, CROP_SIZE)
    wall = np.clip(ventricle.sum(axis=1, keepdims=True, dtype=np.int16) - cavity, 0, 255).astype(np.uint8)
    return OtherMaps(np.concatenate([cavity, wall], axis=1), ours.boxes, has_our_wall=True)
