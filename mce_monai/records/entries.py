"""One input, and its place in a folder of results."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mce_monai.cases import Case
from mce_monai.clinical.edits import Edits

AN_ARRAY = "an array"
"""What results call a source that is no file."""


@dataclass(frozen=True)
class Entry:
    """An input on its way into a folder of results. What is not known yet is empty."""

    source: Path | np.ndarray
    name: str
    """What its result is called, and so the name of that result's folder."""
    shown_source: str = AN_ARRAY
    """Its path below the folder that was given."""
    source_id: str = ""
    """A hash of where it lies, by which the folder knows it again."""
    input_digest: str = ""
    """A hash of its content."""
    fingerprint: str | None = None
    """A hash of all that its result depends on, but for the edits."""
    stored_edits: Edits | None = None
    """The edits that the folder held for it when it was analysed."""
    first_of_pair: str | None = None
    second_of_pair: str | None = None
    """The name of the other of its pair."""
    listed_path: str | None = None
    """What the summary gives in place of its whole path, which in an exam may name the patient."""
    is_reserved: bool = False
    """Whether a folder of results has set its `name` aside for it."""

    @classmethod
    def of(cls, case: Case) -> "Entry":
        """Give the entry of a case from a list of inputs, whose `image` is a path or an array."""
        if isinstance(source := case["image"], np.ndarray):
            return cls(source, case.get("name", "array"))
        source = Path(source)
        return cls(source, case.get("name", source.stem), case.get("shown_source", source.absolute().name))

    @property
    def path(self) -> Path | None:
        """The source, unless that is an array."""
        return self.source if isinstance(self.source, Path) else None
