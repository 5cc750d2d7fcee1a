"""Telling whether a stored result still holds: whether anything that went into it has changed since."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mce_monai import __version__
from mce_monai.app.invocation import Invocation
from mce_monai.app.store import Store
from mce_monai.cases import Case
from mce_monai.clinical.edits import NO_EDITS
from mce_monai.io.digests import digest
from mce_monai.networks import StoredModel


class Fingerprints:
    """Gives each case of a unit its `input_digest` and `fingerprint`, and marks the unit `finished` if it is.

    The two cases of a pair stand or fall together.

    Args:
        invocation: has the settings. If it is unknown, no case gets a fingerprint, and so all are repeated.
        model: the model, as read from its file.
        files: any further files that the results depend on.
        store: where finished results are looked for; with None, nowhere.
    """

    def __init__(
        self, invocation: Invocation, model: StoredModel, files: Sequence[Path | None] = (), store: Store | None = None
    ) -> None:
        self.store, self.shared = store, None
        if invocation.is_known:
            self.shared = digest(__version__, invocation.deciding_settings(), model.sha256, list(files))

    def __call__(self, unit: list[Case]) -> list[Case]:
        if any(case.get("finished") for case in unit):
            return unit
        cases = [case | {"input_digest": _input_digest(case)} for case in unit]
        if self.shared is None:
            return cases
        fingerprint = digest(self.shared, [[case["name"], case["input_digest"]] for case in cases])
        store = self.store
        finished = store is not None and all(
            "error" not in case and store.holds(case["name"], fingerprint, case.get("edits", NO_EDITS))
            for case in cases
        )
        return [case | {"fingerprint": fingerprint, "finished": finished} for case in cases]


def _input_digest(case: Case) -> str:
    with suppress(OSError):  # loading it will fail too, and name the cause
        return digest(case["image"])
    return ""
