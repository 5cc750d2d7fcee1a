"""What the stages have made of one input."""

import logging
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mce_monai.clinical.checks import RefusalError
from mce_monai.clinical.edits import NO_EDITS, Edits
from mce_monai.clinical.findings import Findings, Reason, Status
from mce_monai.errors import is_users_fault, one_line, root_cause
from mce_monai.pipeline.contours import Contours
from mce_monai.pipeline.maps import OtherMaps
from mce_monai.pipeline.volumes import VolumeMaps
from mce_monai.scans import Scan, VolumeScan

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Segmented3D:
    """A 3D scan with its segmentation."""

    scan: VolumeScan
    maps: VolumeMaps
    masks: np.ndarray
    """The (T, 1, X, Y, Z) label maps on the file's grid."""


@dataclass(frozen=True)
class Outcome:
    """An input's judged findings, with the arrays that they came from. A failed one holds what it had until then."""

    findings: Findings = field(default_factory=Findings)
    failure: Reason | None = None
    edits: Edits = NO_EDITS
    """The edits that it follows."""
    automatic: "Outcome | None" = None
    """If there are any, what it is without them."""
    model: dict[str, Any] | None = None
    """What a result says about the model that segmented it."""
    scan: Scan | None = None
    detected_view: str | None = None
    contours: Contours | None = None
    other_maps: OtherMaps | None = None
    volumes: Segmented3D | None = None

    @property
    def reasons(self) -> list[str]:
        """Why its status is not `ok`."""
        return [self.failure] if self.failure is not None else self.findings.reasons

    @property
    def status(self) -> Status:
        """`failed`, `review` if it has any reason, and else `ok`."""
        return "failed" if self.failure is not None else "review" if self.reasons else "ok"

    def failed(self, error: BaseException) -> "Outcome":
        """Give this outcome as one that `error` has ended. It keeps its scan, and has no measures."""
        return replace(self, failure=reason_of(error), findings=Findings(), contours=None, volumes=None)


def reason_of(error: BaseException) -> Reason:
    """Give the one line of an error that ended an input's analysis, with its code."""
    logger.debug("an input failed", exc_info=error)
    if isinstance(cause := root_cause(error), RefusalError):
        return cause.reason
    return Reason(one_line(error), "bad_input" if is_users_fault(error) else "internal_error")
