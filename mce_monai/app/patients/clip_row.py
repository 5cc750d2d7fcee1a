"""One clip's row of `clips.csv`: what we propose for it, and what a person has put in place of that."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mce_monai.records.cells import COLUMNS
from mce_monai.records.clips import BY_A_PERSON, KEPT, Cells, Clip
from mce_monai.records.staging import stored_record
from mce_monai.records.store import reading_of


class Trial(NamedTuple):
    """What a clip's analysis has shown before anybody corrected it, so that no correction changes a choice."""

    is_ok: bool
    heart_rate_bpm: float | None
    ef_percent: float | None
    is_rejected: bool


@dataclass(eq=False)
class ClipRow:
    """A clip with the cells that we propose. `trial` is None until it has been analysed."""

    clip: Clip
    ours: Cells
    trial: Trial | None
    is_usable: bool = False
    """Whether it shows a named view in motion, and is no copy."""
    needs_trial: bool = False
    """Whether its stage or the choice of a take depends on its result."""

    @classmethod
    def of(cls, clip: Clip, results_folder: Path) -> "ClipRow":
        """Give a clip's row with what can be said of its file alone."""
        trial = _trial_of(clip, results_folder)
        cells = dict.fromkeys(COLUMNS, "") | clip.labels | _file_cells(clip)
        return cls(clip, cells | {"result_folder": clip.result if trial and clip.result else ""}, trial)

    @property
    def cells(self) -> Cells:
        """The row, in which a person's decisions stand."""
        decided = {cell: value for cell, value in self.clip.decided.items() if cell != KEPT}
        return self.ours | ({"reason": BY_A_PERSON} if "use" in decided else {}) | decided

    @property
    def is_used(self) -> bool:
        """Whether the study takes it."""
        return self.cells["use"] == "yes" and bool(self.cells["view"])

    @property
    def has_flash(self) -> bool:
        """Whether it is a flash clip."""
        return self.cells["flash"] == "yes"

    @property
    def is_rejected(self) -> bool:
        """Whether a reader has rejected its result."""
        return self.trial is not None and self.trial.is_rejected

    def propose(self, use: bool, reason: str) -> None:
        """Propose to use the clip or not."""
        self.ours |= {"use": "yes" if use else "no", "reason": reason}


def _trial_of(clip: Clip, results_folder: Path) -> Trial | None:
    if clip.result is None:
        return None
    record = stored_record(results_folder / clip.result)
    if record.get("input_digest") != clip.content:
        return None
    automatic, is_rejected = (
        record.get("automatic") or record,
        reading_of(results_folder / clip.result).state == "rejected",
    )
    measures = automatic["measures"]
    return Trial(automatic["status"] == "ok", measures.get("heart_rate_bpm"), measures.get("ef_percent"), is_rejected)


def _file_cells(clip: Clip) -> Cells:
    look, stated = clip.look, clip.header.view
    facts = {"calibrated": look.is_calibrated} if look.frames else {}
    facts |= {"contrast": look.is_contrast, "flash": look.has_flash} if look.is_apical else {}
    # The scanner's own word for the view stands, unless the picture clearly says otherwise.
    is_contradicted = look.view == ("A2C" if stated == "A4C" else "A4C")
    if clip.header.other_view and not look.fault:
        view, reason = "", f"its header calls it {clip.header.other_view}"
    elif stated and look.frames and not is_contradicted and (look.is_apical or stated == "A3C"):
        view, reason = stated, ""
    elif look.fault or stated:
        view, reason = "", look.fault or f"its header calls it an {stated}, but it looks like an {look.view}"
    else:
        view, reason = look.view, ""
    cells = {"view": view, "use": "no", "confirmed": "no", "reason": reason, "detected_view": look.view}
    cells |= {"frames": str(look.frames or ""), "seconds": str(look.seconds or "")}
    return cells | {name: "yes" if value else "no" for name, value in facts.items()}
