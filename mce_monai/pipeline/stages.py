"""The stages in their order, for 2D and for 3D. A bundle's `inference.json` lists the same ones."""

from dataclasses import dataclass, field, replace
from typing import Protocol, TypeVar

from mce_monai.clinical.checks import judge
from mce_monai.clinical.edits import Edits
from mce_monai.clinical.quality.recognition import Recognition
from mce_monai.motion.memory import TrackMemory
from mce_monai.networks.autocontext import AutocontextModel
from mce_monai.networks.stored import StoredModel
from mce_monai.pipeline.contours import Contours, fit_shape, with_second_opinion
from mce_monai.pipeline.corrections import Segmentation, correct, take_in
from mce_monai.pipeline.maps import Search, find_ventricle, model_for
from mce_monai.pipeline.measures import PerfusionSettings, measure_clip
from mce_monai.pipeline.models import ClipModels, fit_settings_of, load_cascade
from mce_monai.pipeline.options import Options
from mce_monai.pipeline.other_models import OtherModel, class_maps
from mce_monai.pipeline.outcome import Outcome, Segmented3D
from mce_monai.pipeline.reading import Source, read
from mce_monai.pipeline.volumes import autocontext_maps, draw_masks, load_volumes, measure_scan, prepare
from mce_monai.scans import Scan

Found = TypeVar("Found")


class Stages(Protocol[Found]):
    """A pipeline in two halves, so that most edits repeat only the second. Neither raises: a fault is an outcome."""

    options: Options

    @property
    def weights(self) -> StoredModel:
        """Our model."""

    @property
    def other_model(self) -> OtherModel | None:
        """Anyone else's, if its output takes the place of our forest's."""

    def segment(self, source: Source, edits: Edits, partner: Outcome | None) -> Found:
        """Read and segment an input, under those `edits` that change what the model sees.

        `partner` is the outcome of the first of a pair, if this is the second.
        """

    def measure(self, found: Found, edits: Edits, segmentation: Segmentation | None) -> Outcome:
        """Correct, measure and judge what `segment` has found. The tracings of `segmentation` join the edits."""


@dataclass(frozen=True)
class FoundClip:
    """A 2D input after its first three stages."""

    scan: Scan
    recognition: Recognition
    search: Search
    contours: Contours
    outcome: Outcome
    """What is known of it so far."""
    memory: TrackMemory = field(default_factory=TrackMemory)
    """Its beats that have been tracked under any edits."""


class ClipStages:
    """The stages of `segment` and `perfusion`, with their models."""

    def __init__(self, options: Options, models: ClipModels | None = None) -> None:
        self.options, self.models = options, models or ClipModels.load(options)
        self.weights, self.other_model = self.models.weights, self.models.other
        self.fit_settings = fit_settings_of(self.weights, alpha=options.alpha, temporal_weight=options.temporal_weight)
        self.perfusion = PerfusionSettings.of(options)

    def segment(self, source: Source, edits: Edits, partner: Outcome | None) -> FoundClip | Outcome:
        options, so_far = self.options, Outcome()
        try:
            scan, recognition = read(source, options, self.models.views, edits)
            so_far = Outcome(scan=scan, detected_view=recognition.view)
            search = find_ventricle(scan, self.weights, options.modality, edits.box or options.box)
            maps = class_maps(scan, search, self.weights, self.other_model, options.tree_depth, edits)
            so_far = replace(so_far, findings=maps.findings, model=maps.model, other_maps=maps.other)
            contours = fit_shape(scan, search, maps, model_for(self.weights, search.modality), self.fit_settings)
            return FoundClip(scan, recognition, search, contours, so_far)
        except Exception as error:
            return so_far.failed(error)

    def measure(self, found: FoundClip | Outcome, edits: Edits, segmentation: Segmentation | None) -> Outcome:
        if isinstance(found, Outcome):
            return replace(found, edits=edits)
        scan, search, so_far = found.scan, found.search, replace(found.outcome, edits=edits)
        try:
            if segmentation is not None:
                edits = take_in(segmentation, edits, found.contours, scan.frames.shape[1:])
            contours = correct(found.contours, edits)
            if so_far.other_maps is not None:
                contours = with_second_opinion(contours, search)
            measured = measure_clip(
                scan, found.recognition, search, contours, self.options, self.perfusion, edits, found.memory
            )
            findings = judge(so_far.findings + measured)
        except Exception as error:
            return so_far.failed(error)
        view = findings.details["detected_view"]
        return replace(so_far, findings=findings, contours=contours, edits=edits, detected_view=view)


class VolumeStages:
    """The stages of `segment3d`, with their model. No edit changes a 3D result."""

    other_model = None

    def __init__(self, options: Options, weights: AutocontextModel | None = None) -> None:
        self.options, self.weights = options, load_cascade(options) if weights is None else weights

    def segment(self, source: Source, edits: Edits, partner: Outcome | None) -> Outcome:
        options, model = self.options, self.weights
        at_ed = None if partner is None or partner.volumes is None else partner.volumes.maps
        try:
            scan = prepare(load_volumes(source, options.spacing_mm), model)
            maps = autocontext_maps(scan, model, options.stop_after_stage, temporal=options.temporal, at_ed=at_ed)
            masks = draw_masks(maps, list(model.settings["outputs"].values()))
            findings = judge(measure_scan(scan, maps, masks, model, is_expected=at_ed is not None))
        except Exception as error:
            return Outcome().failed(error)
        return Outcome(findings, volumes=Segmented3D(scan, maps, masks))

    def measure(self, found: Outcome, edits: Edits, segmentation: Segmentation | None) -> Outcome:
        return found


def stages_for(options: Options) -> Stages:
    """Load the models that the options name, and give their command's stages."""
    return VolumeStages(options) if options.command == "segment3d" else ClipStages(options)
