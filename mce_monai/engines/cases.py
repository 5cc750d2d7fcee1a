"""Running a pipeline over cases, so that one bad file costs only itself."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple, cast

import torch
from ignite.engine import Events
from monai.data import Dataset
from monai.engines import Evaluator, IterationEvents
from monai.inferers import Inferer
from monai.transforms import apply_transform
from tqdm import tqdm

from mce_monai.cases import Case, units_of
from mce_monai.compiled import SMALL_INPUT_BYTES, one_ahead, without_blas_threads
from mce_monai.errors import InputError
from mce_monai.pipeline.outcome import reason_of
from mce_monai.ranks import gathered, rank, rank_count
from mce_monai.tensors import as_array, with_meta

logger = logging.getLogger(__name__)


class _Processed(NamedTuple):
    entries: list[Case]
    cases: list[Case]
    """Empty for a unit that was finished before."""


class CaseEvaluator(Evaluator):
    """An evaluator that takes one unit of work at a time: a case, or the two cases of a `pair`.

    `state.output` is the list of a unit's cases. Handlers on `MODEL_COMPLETED` see each successful case by itself, and
    fail it by raising. Handlers on `ITERATION_COMPLETED` see the whole unit, in which a failed case has its `error`
    and what its steps gave until then. Under `torchrun` the units are dealt out to the ranks in
    turn. While the handlers see a unit with small images, the next one is processed on another thread.

    Args:
        dataset: the cases, with their preprocessing as its transform.
        network, inferer: make `pred` from `image`. Without an inferer there is no `pred`.
        postprocessing: applied to the case after that.
        inferer_keys: entries that the inferer gets as keyword arguments, if the case has them.
        hand_over: the entries that a pair's second case gets, each from the named entry of the finished first one.
        prepare_unit: may add entries to a unit's cases before they run. A case marked as `finished` is passed over.
        val_handlers: Ignite handlers.
    """

    def __init__(
        self,
        dataset: Dataset,
        network: torch.nn.Module | None,
        inferer: Inferer | None,
        postprocessing: Callable[[Any], Any] | None = None,
        inferer_keys: Sequence[str] = (),
        hand_over: Mapping[str, str] | None = None,
        prepare_unit: Callable[[list[Case]], list[Case]] | None = None,
        val_handlers: Sequence | None = None,
    ) -> None:
        own_units = units_of(dataset.data)[rank() :: rank_count()]
        # An engine cannot run on nothing, so a rank without cases gets one empty unit.
        super().__init__("cpu", own_units or [[]], val_handlers=val_handlers, decollate=False)
        self.dataset, self.network, self.inferer, self.postprocessing = dataset, network, inferer, postprocessing
        self.inferer_keys, self.hand_over, self.prepare_unit = inferer_keys, dict(hand_over or {}), prepare_unit
        self.failed = 0
        self.add_event_handler(Events.EPOCH_COMPLETED, self._count_failures)

    def process(self, unit: Sequence[Case]) -> list[Case]:
        """Take a unit's cases through preprocessing, inference and postprocessing, without any handler."""
        done: list[Any] = []
        for entry in unit:
            first = done[0] if done and "error" not in done[0] else {}
            handed = {key: first[source] for key, source in self.hand_over.items() if source in first}
            done.append(self.process_case(cast(Case, {**entry, **handed})))
        return done

    def process_case(self, entry: Case) -> Case:
        """Take one case through all three steps. A failed one has an `error`, and what the earlier steps gave."""
        return self.postprocess(self.infer(self.preprocess(entry)))

    def preprocess(self, case: Case) -> Case:
        """Apply the dataset's transform. Like the other steps, it passes a failed case on, and raises nothing."""
        transform = self.dataset.transform
        return _tried(lambda case: apply_transform(transform, case), case) if transform is not None else case

    def infer(self, case: Case) -> Case:
        """Give a preprocessed case with the inferer's output as its `pred`."""
        return _tried(self._infer, case)

    def postprocess(self, case: Case) -> Case:
        """Apply the postprocessing to a case that has its `pred`. One that fails loses that, as it is no label map."""
        if self.postprocessing is not None and "error" in (case := _tried(self.postprocessing, case)):
            return cast(Case, {key: value for key, value in case.items() if key != "pred"})
        return case

    def _infer(self, case: Any) -> Case:
        if self.inferer is not None and self.network is not None:
            batch = with_meta(as_array(case["image"])[None], case["image"])
            with self.mode(self.network):
                found = self.inferer(batch, self.network, **{k: case[k] for k in self.inferer_keys if k in case})
            case = {**case, "pred": found[0]}
        return case

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        with closing(one_ahead(self._prepare_and_process, self.data_loader, _is_small)) as self._processed:
            super().run(global_epoch)

    def _prepare_and_process(self, entries: list[Case]) -> _Processed:
        unit = entries if self.prepare_unit is None else self.prepare_unit(entries)
        return _Processed(unit, [] if all(entry.get("finished") for entry in unit) else self.process(unit))

    def _iteration(self, engine: Any, batchdata: Any) -> Any:
        self.state.output = None  # frees the last clip before the next is read
        unit, processed = next(self._processed)
        if not processed:
            return unit
        cases = [self._completed(entry, case) for entry, case in zip(unit, processed, strict=True)]
        for case in filter(lambda case: "error" in case, cases):
            self.failed += 1
            with tqdm.external_write_mode():
                logger.error("%s: %s", case.get("source", case.get("name", "a case")), case["error"])
        return cases

    def _completed(self, entry: Case, case: Case) -> Case:
        """The case once the handlers of a successful one have seen it."""
        if "error" in case:
            return case
        self.state.output = cast(Any, [case])
        try:
            self.fire_event(IterationEvents.FORWARD_COMPLETED)
            self.fire_event(IterationEvents.MODEL_COMPLETED)
        except Exception as error:
            return _failed(entry, error)
        return case

    def _count_failures(self) -> None:
        self.failed = sum(gathered([self.failed]))

    def raise_if_failed(self) -> None:
        """Raise `InputError` if any case has failed, so that a bundle's exit status says so."""
        if self.failed and rank() == 0:
            raise InputError(f"{self.failed} of {len(self.dataset)} inputs failed")


def _is_small(unit: _Processed) -> bool:
    """A unit that was passed over leaves the handlers nothing to do, so it is not worth a change of threads."""
    return bool(unit.cases) and sum(getattr(case.get("image"), "nbytes", 0) for case in unit.cases) <= SMALL_INPUT_BYTES


def _tried(step: Callable[[Any], Any], case: Case) -> Case:
    try:
        with without_blas_threads():
            return case if "error" in case else step(case)
    except Exception as error:
        return _failed(case, error)


def _failed(entry: Case, error: Exception) -> Case:
    return {**entry, "error": reason_of(error)}
