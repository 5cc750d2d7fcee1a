"""Loading every annotation before training starts, so that a bad one is named at once and not an hour in."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from mce_monai.cases import Case
from mce_monai.compiled import thread_stream
from mce_monai.errors import InputError, one_line
from mce_monai.io.digests import digest
from mce_monai.ranks import rank

logger = logging.getLogger(__name__)


@dataclass
class CheckedCases:
    """The training cases, loaded one at a time as they are iterated over.

    A case is unusable if it cannot be loaded, or if its picture has the pixels of one that is kept for scoring. At the
    end every such case is logged with its cause, and `InputError` is raised.

    Args:
        cases: the training cases.
        load_image: loads a case's `image`.
        prepare: does all the rest, such as loading the annotation.
        held_out: cases that are scored after training. They are checked in the same way.
        test: further cases that are kept for scoring. Only their pictures are read.
        skip_unusable: raise nothing as long as some training case is usable.
    """

    cases: Sequence[Case]
    load_image: Callable[[Case], Case]
    prepare: Callable[[Case], Case]
    held_out: Sequence[Case] = ()
    test: Sequence[Case] = ()
    skip_unusable: bool = False

    def __iter__(self) -> Iterator[Case]:
        kept_apart, faults, usable = {}, [], 0
        for case in self.test:
            with suppress(Exception):  # its own evaluation names the cause
                kept_apart[_pixels_of(self.load_image(case))] = case["source"]
        checked = [*self.held_out, *self.cases]
        outcomes = thread_stream(self._load, checked)
        progress = tqdm(checked, "checking annotations", unit="case", leave=False, disable=None)
        for index, (case, (pixels, prepared)) in enumerate(zip(progress, outcomes, strict=True)):
            is_training = index >= len(self.held_out)
            if pixels and not is_training:
                kept_apart[pixels] = case["source"]
            elif pixels in kept_apart:
                prepared = f"the same picture as {kept_apart[pixels]}, which is kept for scoring"
            if isinstance(prepared, str):
                faults.append(f"{case['source']} or its annotation: {prepared}")
            elif is_training:
                usable += 1
                yield prepared
        for fault in faults if rank() == 0 else ():
            logger.error("%s", fault)
        if not usable or (faults and not self.skip_unusable):
            raise InputError(
                f"{len(faults)} of {len(checked)} annotations are unusable; mend them, or set skip_unusable to true"
            )

    def _load(self, case: Case) -> tuple[str, Case | str]:
        """The hash of a case's pixels, if they can be read, and the prepared case or else its fault."""
        pixels = ""
        try:
            pixels = _pixels_of(loaded := self.load_image(case))
            return pixels, self.prepare(loaded)
        except Exception as error:
            return pixels, one_line(error)


def _pixels_of(case: Case) -> str:
    return digest(np.asarray(case["image"]).T)  # our loaders store x fastest, so the transpose needs no copy
