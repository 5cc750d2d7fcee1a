"""The one item of a bundle's `inference.json` that stores results, follows edits and skips finished inputs.

It runs the config's own transforms and inferer as the stages of the same `Job` that the command runs.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from monai.data import Dataset
from monai.inferers import Inferer

from mce_monai.app.inputs import find_cases, units_of_entries
from mce_monai.app.jobs import Job
from mce_monai.app.result import Result
from mce_monai.app.tracking import TrackingKeys, tracked
from mce_monai.app.units import UnitAnalyser
from mce_monai.cases import Case
from mce_monai.clinical.checks import judge
from mce_monai.clinical.edits import Edits
from mce_monai.clinical.findings import Findings, Reason, code_of
from mce_monai.engines import CaseEvaluator
from mce_monai.networks import StoredModel
from mce_monai.pipeline.corrections import Segmentation
from mce_monai.pipeline.options import Options
from mce_monai.pipeline.outcome import Outcome, Segmented3D
from mce_monai.pipeline.reading import Source
from mce_monai.records.store import Store
from mce_monai.shipped import bundle_for, shipped_bundle
from mce_monai.tensors import scan_of, sequence_of, volume_scan_of
from mce_monai.transforms.entries import contours_in
from mce_monai.transforms.volume_results import volume_maps_of
from mce_monai.workflows.invocation import Invocation, as_path


@dataclass
class JobSettings:
    """The keys of a config that say what to run on, and where the results go. Each has its key's name."""

    invocation: Invocation
    options: Options
    input: Any
    output_dir: Any
    redo: bool
    summary: bool
    tracking: TrackingKeys

    @property
    def folder(self) -> Path | None:
        """The output folder."""
        return as_path("output_dir", self.output_dir)

    def changed_stages(self) -> list[Any] | None:
        """Give the items of the inference that differ from the shipped bundle's; None if the invocation is unknown."""
        if not self.invocation.is_known:
            return None
        shipped_root = shipped_bundle(bundle_for(self.options.command))
        shipped = self.invocation.inference(shipped_root).get()
        own = self.invocation.inference(self.options.bundle_root or shipped_root).get() | self.invocation.settings
        stages = [name for name, item in shipped.items() if isinstance(item, dict) and name != "options"]
        return [own.get(name) for name in stages if own.get(name) != shipped[name]]

    def cases(self) -> list[Case]:
        """Give a case for each input that is found."""
        return find_cases(as_path("input", self.input), self.options, self.folder)


@dataclass(frozen=True)
class _CaseOutcome(Outcome):
    """An outcome with the case that it was read from, for the evaluator's handlers and a pair's second case."""

    case: Any = None


class ResultsEvaluator(CaseEvaluator):
    """A `CaseEvaluator` that saves each case's result. After each unit, `state.output` holds its finished cases."""

    def __init__(
        self,
        settings: JobSettings,
        dataset: Dataset,
        network: StoredModel,
        inferer: Inferer,
        postprocessing: Callable[[Any], Any],
        val_handlers: Sequence | None = None,
    ) -> None:
        inferer_keys = ("bound",) if settings.options.command == "segment3d" else ("search", "edits")
        super().__init__(dataset, network, inferer, postprocessing, inferer_keys, val_handlers=val_handlers)
        self.settings, self.options, self.weights = settings, settings.options, network
        self.other_model = getattr(inferer, "other_model", None)
        self._results: Iterator[list[Result]] = iter(())

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        settings, invocation = self.settings, self.settings.invocation
        invocation.requirement(output_dir=settings.folder, input=self.dataset.data)()
        assert settings.folder is not None
        units = units_of_entries(self.dataset.data, self.other_model)
        job = Job(UnitAnalyser(self, settings.changed_stages()), Store(settings.folder), units, settings.redo)
        with tracked(
            job,
            is_enabled=invocation.is_tracked(settings.tracking["track"]),
            experiment=settings.tracking["experiment_name"],
            run_name=settings.tracking["run_name"],
            config=invocation.settings,
            overlays=invocation.overlays,
        ):
            self._results = job.results(shows_progress=settings.summary)
            super(CaseEvaluator, self).run(global_epoch)
            next(self._results, None)  # lets the job count what all ranks have done
            self.failed = job.failed
            if settings.summary:
                job.announce()

    def _iteration(self, engine: Any, batchdata: Any) -> Any:
        self.state.output = None  # frees the last clip before the next is read
        outcomes = [result.outcome for result in next(self._results)] if batchdata else []
        return [own.case | {"findings": own.findings} for own in outcomes if isinstance(own, _CaseOutcome)]

    def segment(self, source: Source, edits: Edits, partner: Outcome | None) -> Case:
        """Run the config's preprocessing and inferer, as the first half of `Stages`."""
        case: Case = {"image": source, "edits": edits}
        if isinstance(partner, _CaseOutcome) and partner.volumes is not None:
            case |= {"partner_findings": partner.findings, "bound": partner.case["maps"]}
        return self.infer(self.preprocess(case))

    def measure(self, found: Case, edits: Edits, segmentation: Segmentation | None) -> Outcome:
        """Run the config's postprocessing, as the second half."""
        case = found | {"edits": edits}
        if segmentation is not None:
            case["segmentation"] = segmentation.labels
            if segmentation.earlier_landmarks is not None:
                case["earlier_landmarks"] = segmentation.earlier_landmarks
        case = self.postprocess(case)
        inferred = found["pred"] if isinstance(found.get("pred"), dict) else {}  # a failed case keeps these too
        outcome = _CaseOutcome(
            edits=edits, case=case, model=inferred.get("model"), other_maps=inferred.get("other_maps")
        )
        if "recognition" in case:
            outcome = replace(outcome, scan=scan_of(case["image"]), detected_view=case["recognition"].view)
        if "error" in case:
            return replace(outcome, failure=Reason(case["error"], code_of(case["error"])))
        try:
            return _finished(outcome, case)
        except Exception as error:
            return outcome.failed(error)


def _finished(outcome: Outcome, case: Case) -> Outcome:
    findings = judge(case.get("findings", Findings()))  # a config without `Judged` must not pass everything
    outcome = replace(outcome, findings=findings, edits=case["edits"])
    if "landmarks" not in case:
        volumes = Segmented3D(volume_scan_of(case["image"]), volume_maps_of(case["maps"]), sequence_of(case["pred"]))
        return replace(outcome, volumes=volumes)
    view = findings.details.get("detected_view")
    scan, contours = scan_of(case["image"]), contours_in(case)
    return replace(outcome, scan=scan, contours=contours, detected_view=view)
