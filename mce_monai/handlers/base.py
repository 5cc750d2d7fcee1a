"""What the handlers that write a case's files share."""

from pathlib import Path
from typing import Any

from ignite.engine import Engine
from monai.engines.utils import IterationEvents

Case = dict[str, Any]


class CaseWriter:
    """Writes files into each case's `folder`, as `find_inputs` sets it, and lists them under the case's `files`.

    With a `ResultWriter`, they wait in the case's `staging` folder until all are written.
    """

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(IterationEvents.MODEL_COMPLETED, self)

    def __call__(self, engine: Any) -> None:
        for case in engine.state.output:
            written = self.write(case, Path(case.get("staging") or case["folder"]))
            case["files"] = [*case.get("files", []), *(path.name for path in written)]

    def write(self, case: Case, folder: Path) -> list[Path]:
        raise NotImplementedError
