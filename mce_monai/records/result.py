"""The content of one input's result: from an outcome, into `result.json`, and back."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import nibabel as nib
import numpy as np

from mce_monai.clinical.findings import Findings, Reason, Status, code_of, columns_of
from mce_monai.errors import InputError
from mce_monai.io.files import plain, read_csv, read_json
from mce_monai.pipeline.outcome import Outcome
from mce_monai.records.entries import AN_ARRAY, Entry
from mce_monai.records.migrations import RESULT_VERSION, upgraded, upgraded_tables
from mce_monai.records.outputs import CONTOURS_VERSION, atrium_outlines, label_maps
from mce_monai.records.readings import comparable_values
from mce_monai.records.staging import MASK_SUFFIX, RESULT_FILE, stored_record
from mce_monai.version import __version__

_ALWAYS_STORED = ("status", "notes", "spacing_mm", "frames", "model", "settings", "measures", "details", "source")
_STORED_SINCE_LATER = ("detected_view", "analysed_on", "edits", "reading", "automatic")


@dataclass(repr=False, eq=False)
class ResultContent:
    """All that a result holds, without the means to show or save it. `mce_monai.Result` describes each attribute."""

    name: str
    status: Status
    reasons: list[str]
    notes: list[str]
    measures: dict[str, Any]
    tables: dict[str, dict[str, list[Any]]]
    details: dict[str, Any]
    spacing_mm: list[float] | None
    frames: int | None
    model: dict[str, Any] | None
    settings: dict[str, Any]
    detected_view: str | None = None
    source: str = AN_ARRAY
    analysed_on: str | None = None
    edits: list[str] = field(default_factory=list)
    reading: dict[str, str] = field(default_factory=lambda: {"state": "open"})
    automatic: dict[str, Any] | None = None
    landmarks: np.ndarray | None = None
    atrium: dict[int, np.ndarray] = field(default_factory=dict)
    uncertainty_px: np.ndarray | None = None
    tracks: list[dict[str, Any]] = field(default_factory=list)
    folder: Path | None = None
    entry: Entry | None = None
    outcome: Outcome | None = None

    @property
    def reason_codes(self) -> list[str]:
        """The code of each of the `reasons`."""
        return [code_of(reason) for reason in self.reasons]

    @property
    def command(self) -> str | None:
        """The command that made it: `segment`, `perfusion` or `segment3d`."""
        return self.settings.get("command")

    @property
    def findings(self) -> Findings:
        """Its measures, tables, details and reasons, as a pair or a study takes them."""
        return Findings(self.measures, self.tables, self.details, self.reasons, self.notes)

    @classmethod
    def of(cls, entry: Entry, outcome: Outcome, settings: Mapping[str, Any]) -> Self:
        """Give the result of an input whose `outcome` was reached with the stored options `settings`."""
        findings, scan, contours, volumes = outcome.findings, outcome.scan, outcome.contours, outcome.volumes
        notes, details, spacing_mm, frames = findings.notes, findings.details, None, None
        if scan is not None:
            notes, frames = [*scan.notes, *notes], len(scan.levels)
        if scan is not None and contours is not None:
            view, spacing_mm = outcome.edits.view or settings.get("view"), scan.calibration.spacing_mm
            details = details | {
                "display": {"view": view, "mirrored": scan.flips[0] < 0, "apex_down": scan.flips[1] < 0}
            }
        if volumes is not None:
            notes, frames = [*volumes.scan.notes, *notes], len(volumes.masks)
            spacing_mm = volumes.scan.file_grid.spacing if volumes.scan.is_in_mm else None
        return cls(
            name=entry.name,
            status=outcome.status,
            reasons=list(outcome.reasons),
            notes=list(notes),
            measures=plain(findings.measures),
            tables={name: _as_in_csv(columns) for name, columns in findings.tables.items()},
            details=plain({name: value for name, value in details.items() if name != "tracks"}),
            tracks=plain(details.get("tracks", [])),
            spacing_mm=plain(spacing_mm),
            frames=frames,
            model=plain(outcome.model),
            settings=dict(settings),
            landmarks=None if contours is None else contours.landmarks,
            uncertainty_px=None if contours is None or contours.fit is None else contours.fit.uncertainty_px,
            detected_view=outcome.detected_view,
            atrium=atrium_outlines(contours),
            source=entry.shown_source,
            analysed_on=date.today().isoformat(),
            edits=outcome.edits.in_words(),
            automatic=None if outcome.automatic is None else _automatic_record(outcome.automatic),
            entry=entry,
            outcome=outcome,
        )

    @classmethod
    def load(cls, folder: str | os.PathLike[str], *, with_contours: bool = True) -> Self:
        """Read the folder `DIR/NAME` of one saved result, from this or any earlier release.

        Without its contours, which are most of it, it has no `landmarks` and no `mask`.
        """
        folder = Path(folder)
        if not (record := stored_record(folder)):
            raise InputError(f"{folder}: no {RESULT_FILE} of mce_monai")
        contours = read_json(folder / "contours.json") if with_contours and "contours.json" in record["files"] else {}
        if record["format_version"] > RESULT_VERSION or contours.get("format_version", 0) > CONTOURS_VERSION:
            raise InputError(f"{folder} was written by a newer mce_monai")
        record, tables = upgraded(record), [folder / name for name in record["files"] if name.endswith(".csv")]
        return cls(
            name=folder.resolve().name,
            reasons=[*map(Reason, record["reasons"], record["reason_codes"])],
            tables=upgraded_tables({path.stem: columns_of(read_csv(path, keep_empty=True)) for path in tables}),
            tracks=contours.get("tracks", []),
            landmarks=np.array(contours["landmarks_px"]) if contours else None,
            uncertainty_px=np.array(contours["uncertainty_px"]) if "uncertainty_px" in contours else None,
            atrium={int(frame): np.array(points) for frame, points in contours.get("atrium_px", {}).items()},
            folder=folder,
            **{key: record[key] for key in (*_ALWAYS_STORED, *_STORED_SINCE_LATER) if key in record},
        )

    def record(self, entry: Entry) -> dict[str, Any]:
        """Give the content of `result.json` for the result under `entry`, but for its files and its edits' hash."""
        pair = {key: name for key in ("first_of_pair", "second_of_pair") if (name := getattr(entry, key))}
        return {
            "format_version": RESULT_VERSION,
            "software": f"mce_monai {__version__}; for research, not a medical device",
            "input": entry.shown_source.rpartition("/")[2],
            **{key: getattr(entry, key) for key in ("source_id", "input_digest", "fingerprint")},
            **{key: getattr(self, key) for key in ("status", "reasons", "reason_codes")},
            **{key: getattr(self, key) for key in (*_ALWAYS_STORED, *_STORED_SINCE_LATER)},
            **pair,
        }

    @cached_property
    def mask(self) -> np.ndarray | None:
        """The 8-bit label map, with 1 for the cavity and in 2D with 2 for the wall; None for a failed result.

        Its axes are those of an array source: (rows, columns) or (frames, rows, columns), and (x, y, z[, t]) in 3D.
        """
        if self.status == "failed":
            return None
        mask = self._stored_mask() if self.outcome is None else _mask_of(self.outcome)
        if self.entry is not None and isinstance(source := self.entry.source, np.ndarray):
            return mask.reshape(source.shape if source.size == mask.size else source.shape[:-1])  # less any colours
        return mask[0] if self.landmarks is not None and len(mask) == 1 else mask

    def _stored_mask(self) -> np.ndarray:
        assert self.folder is not None
        name = next(name for name in stored_record(self.folder)["files"] if name.endswith(MASK_SUFFIX))
        stored = np.asarray(nib.Nifti1Image.from_filename(self.folder / name).dataobj)
        return stored if self.landmarks is None else stored.T.reshape(-1, *stored.shape[1::-1])


def _mask_of(outcome: Outcome) -> np.ndarray:
    if outcome.volumes is not None:
        masks = outcome.volumes.masks[:, 0]
        return masks[0] if len(masks) == 1 else np.moveaxis(masks, 0, -1)
    assert outcome.scan is not None and outcome.contours is not None
    return np.stack([*label_maps(outcome.scan, outcome.contours)])


def _automatic_record(outcome: Outcome) -> dict[str, Any]:
    measures = plain(outcome.findings.measures)
    return {
        "status": outcome.status,
        "reasons": outcome.reasons,
        "reason_codes": [code_of(reason) for reason in outcome.reasons],
        "measures": measures,
        "values": comparable_values(measures, plain(outcome.findings.tables)),
    }


def _as_in_csv(columns: Mapping[str, Any]) -> dict[str, list[Any]]:
    return {name: [None if cell == "" else cell for cell in cells] for name, cells in plain(columns).items()}
