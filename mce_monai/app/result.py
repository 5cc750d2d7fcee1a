"""The result of one input: what the Python calls return, and what the command saves."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import nibabel as nib
import numpy as np
from PIL import Image

from mce_monai import __version__
from mce_monai.app.outputs import CONTOURS_VERSION, ResultFiles, atrium_outlines, label_maps, overlay_picture
from mce_monai.app.readings import Reading, change_reading, comparable_values, edits_digest, login_name
from mce_monai.app.report.pages import case_page, notebook_card
from mce_monai.app.report.pictures import Pictures, pictures_of
from mce_monai.app.staging import MASK_SUFFIX, RESULT_FILE
from mce_monai.app.store import Store, Uses, stored_record
from mce_monai.cases import Case, Status, status_of
from mce_monai.clinical.edits import NO_EDITS, Patch
from mce_monai.clinical.findings import Findings, columns_of
from mce_monai.errors import InputError
from mce_monai.io.files import plain, read_csv, read_json, write_text
from mce_monai.tensors import as_array, geometry_of, meta_of, spacing_mm_of

RESULT_VERSION = 1
_OF_READERS = ("source", "analysed_on", "edits", "reading", "automatic")


@dataclass(repr=False, eq=False)
class Result:
    """All that was found in one picture, clip or volume. It shows itself in a notebook.

    Numbers are those of the saved files: their names carry their units, and one that is unknown is None or absent.

    Attributes:
        name: what it is called, and the name of its folder once it is saved.
        status: `ok`, `review` or `failed`. A failed result has no measures, landmarks or mask.
        reasons: why the status is not `ok`.
        notes: what a reader should know, though nothing seems wrong.
        measures: single values, such as `ef_percent`.
        tables: the columns of each table, such as `frames` and `beats`, as `pandas.DataFrame` takes them.
        details: lists and nested values that fit into no table.
        spacing_mm: the size of a pixel or voxel, if it is known.
        frames: the number of frames or volumes.
        detected_view: in 2D, what the picture looks like: `A2C`, `A4C`, `other` or `unsure`.
        model: the model's file name, hash and training data.
        settings: the options that it was made with.
        source: the input's path below the folder that was given.
        analysed_on: the date of the analysis.
        edits: what a person has changed, in words; empty if nothing.
        reading: its `state`, which is `open`, `signed` or `rejected`, and then by which `reader` and at what `time`.
        automatic: in an edited result, the `status`, `reasons` and `measures` that it had without its edits.
        landmarks: in 2D, (frames, 76, 2) contour points as (column, row), with pixel centres on whole numbers.
        atrium: the left atrium's (40, 2) outline in the same pixels, by the frames in which it was outlined.
        uncertainty_px: in 2D, the (frames, 76) expected errors of those points.
        partner: in the second result of a pair, which has the pair's measures, the first one.
        folder: where it was saved or loaded from, if anywhere.
        case: the pipeline's tensors, unless the result was loaded from a folder.
    """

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
    source: str = "an array"
    analysed_on: str | None = None
    edits: list[str] = field(default_factory=list)
    reading: dict[str, str] = field(default_factory=lambda: {"state": "open"})
    automatic: dict[str, Any] | None = None
    landmarks: np.ndarray | None = None
    atrium: dict[int, np.ndarray] = field(default_factory=dict)
    uncertainty_px: np.ndarray | None = None
    partner: "Result | None" = None
    folder: Path | None = None
    case: Case | None = None
    files: ResultFiles = field(default_factory=ResultFiles)
    """Which files `save` writes."""
    array_shape: tuple[int, ...] | None = None
    """The shape of the source, if that was an array."""
    uses: Uses = field(default_factory=dict)

    @classmethod
    def of_case(
        cls,
        case: Case,
        model: Mapping[str, Any] | None = None,
        settings: Mapping[str, Any] | None = None,
        files: ResultFiles | None = None,
    ) -> Self:
        """Give the result of a case that has been through a pipeline, whose `model` and `settings` it repeats."""
        (status, reasons), findings = status_of(case), case.get("findings", Findings())
        meta, is_plane = meta_of(case["image"]), "landmarks" in case
        measured = case["image"] if is_plane else None if "error" in case else case.get("pred")
        edits, details = case.get("edits", NO_EDITS), findings.details
        if is_plane:
            mirrored, apex_down = (sign < 0 for sign in geometry_of(case["image"]).flips)
            view = edits.view or (settings or {}).get("view")
            details = details | {"display": {"view": view, "mirrored": mirrored, "apex_down": apex_down}}
        return cls(
            name=case["name"],
            status=status,
            reasons=reasons,
            notes=[*meta.get("notes", "").splitlines(), *findings.notes],
            measures=plain(findings.measures),
            tables={name: _as_in_csv(columns) for name, columns in findings.tables.items()},
            details=plain(details),
            spacing_mm=plain(spacing_mm_of(measured, 2 if is_plane else 3)),
            frames=len(meta["frame_times_s"]) if meta else None,
            model=plain(case.get("model", model)),
            settings=plain({name: value for name, value in (settings or {}).items() if value is not None}),
            landmarks=as_array(case["landmarks"]) if is_plane else None,
            uncertainty_px=case["fit"].uncertainty_px if is_plane else None,
            detected_view=case["recognition"].view if "recognition" in case else None,
            atrium=atrium_outlines(case),
            source=case.get("shown_source", case["source"].absolute().name if "source" in case else "an array"),
            analysed_on=date.today().isoformat(),
            edits=edits.in_words(),
            automatic=_automatic_record(case["automatic"]) if "automatic" in case else None,
            case=case,
            files=files or ResultFiles(),
        )

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """Read the folder `DIR/NAME` of one saved result, from this or any earlier release."""
        folder = Path(folder)
        if not (record := stored_record(folder)):
            raise InputError(f"{folder}: no {RESULT_FILE} of mce_monai")
        contours = read_json(folder / "contours.json") if "contours.json" in record["files"] else {}
        if record["format_version"] > RESULT_VERSION or contours.get("format_version", 0) > CONTOURS_VERSION:
            raise InputError(f"{folder} was written by a newer mce_monai")
        tables = [folder / name for name in record["files"] if name.endswith(".csv")]
        copied = ("status", "reasons", "notes", "measures", "details", "spacing_mm", "frames", "model", "settings")
        return cls(
            name=folder.resolve().name,
            tables={path.stem: columns_of(read_csv(path, keep_empty=True)) for path in tables},
            landmarks=np.array(contours["landmarks_px"]) if contours else None,
            uncertainty_px=np.array(contours["uncertainty_px"]) if "uncertainty_px" in contours else None,
            detected_view=record.get("detected_view"),
            atrium={int(frame): np.array(points) for frame, points in contours.get("atrium_px", {}).items()},
            folder=folder,
            **{key: record[key] for key in copied},
            **{"source": record["input"]} | {key: record[key] for key in _OF_READERS if key in record},
        )

    @cached_property
    def mask(self) -> np.ndarray | None:
        """The 8-bit label map, with 1 for the cavity and in 2D with 2 for the wall; None for a failed result.

        Its axes are those of an array source: (rows, columns) or (frames, rows, columns), and (x, y, z[, t]) in 3D.
        """
        if self.status == "failed":
            return None
        if self.case is not None:
            mask = as_array(self.case["pred"])[0] if self.landmarks is None else np.stack([*label_maps(self.case)])
        else:
            assert self.folder is not None
            name = next(name for name in stored_record(self.folder)["files"] if name.endswith(MASK_SUFFIX))
            stored = np.asarray(nib.Nifti1Image.from_filename(self.folder / name).dataobj)
            mask = stored if self.landmarks is None else stored.T.reshape(-1, *stored.shape[1::-1])
        if self.array_shape is not None:  # a colour array has one more axis than its mask
            return mask.reshape(self.array_shape if np.prod(self.array_shape) == mask.size else self.array_shape[:-1])
        return mask[0] if self.landmarks is not None and len(mask) == 1 else mask

    def picture(self) -> Image.Image | None:
        """Give the contours drawn on the image, as in `overlay.png`. A refused picture is given blurred."""
        if self.case is not None and (self.status != "failed" or "recognition" in self.case):
            return overlay_picture(self.case)
        if (
            self.folder is not None
            and "overlay.png" in stored_record(self.folder)["files"]
            and (self.folder / "overlay.png").is_file()
        ):
            with Image.open(self.folder / "overlay.png") as stored:
                return stored.copy()
        return None

    def save(self, output_dir: str | os.PathLike[str], *, name: str | None = None, summary: bool = True) -> Path:
        """Write the files that the command writes, a partner's too, and give the result's own folder.

        Args:
            output_dir: the folder of results. The results of other inputs stay as they are.
            name: in place of the source's, for a source that has no result there yet.
            summary: bring `summary.csv` and `index.html` up to date, which reads every result in the folder.
        """
        if self.case is None:
            raise InputError(f"this result is saved in {self.folder}; copy that folder")
        if name is not None and (Path(name).name != name or name.startswith(".") or not name):
            raise InputError(f"{name!r} cannot be the name of a folder")
        store, cases = Store(Path(output_dir)), [self.case | {"name": name or self.name}]
        if self.partner is not None and self.partner.case is not None:
            first, own = store.reserve([self.partner.case, *cases], uses=[self.uses] * 2)
            first["second_of_pair"], own["first_of_pair"] = own["name"], first["name"]
            self.partner.put(store, first)
            self.measures |= {"paired_with": first["name"]} if "paired_with" in self.measures else {}
        else:
            (own,) = store.reserve(cases, uses=[self.uses])
        folder = self.put(store, own)
        if summary:
            store.write_summary()
        return folder

    def put(self, store: Store, reserved: Case, pictures: Pictures | None = None) -> Path:
        """Write the result into `store`, as the case `reserved` that the store has named.

        Edits that came with the command join the stored ones. The report reuses any `pictures` of the same input.
        """
        self.name, edits = reserved["name"], reserved.get("edits", NO_EDITS)
        record = {
            "format_version": RESULT_VERSION,
            "software": f"mce_monai {__version__}; for research, not a medical device",
            "input": reserved["source"].absolute().name if "source" in reserved else "an array",
            **{key: reserved.get(key) for key in ("source_id", "input_digest", "fingerprint")},
            **{key: getattr(self, key) for key in ("status", "reasons", "notes", "spacing_mm", "frames", "model")},
            **{key: getattr(self, key) for key in ("detected_view", "settings", "measures", "details", *_OF_READERS)},
            "edits_digest": edits_digest(edits),
            **{key: reserved[key] for key in ("first_of_pair", "second_of_pair", "doubts") if reserved.get(key)},
        }

        def write_files(folder: Path) -> None:
            if self.status != "failed":
                self.files.write(folder, reserved)
                if self.files.report:
                    write_text(folder / "report.html", case_page(self, pictures_of(self, pictures)))
            elif "recognition" in reserved:
                overlay_picture(reserved).save(folder / "overlay.png", compress_level=3)

        if self.status == "failed":  # an option that may have caused it is not kept
            edits = reserved.get("stored_edits", NO_EDITS)
            record |= {"edits": edits.in_words(), "edits_digest": edits_digest(edits)}
        elif patch := reserved.get("stored_edits", NO_EDITS).patch_to(edits):
            self._record_options(store.folder / self.name, reserved["input_digest"], patch)
        self.folder = store.put(self.name, record, write_files)
        return self.folder

    def _record_options(self, folder: Path, input_digest: str, patch: Patch) -> None:
        before, after = (self.automatic or {}).get("values", {}), comparable_values(self.measures, self.tables)

        def with_options(reading: Reading) -> Reading:
            if (edits := reading.edits.patched(patch)) == reading.edits:
                return reading
            earlier = Result.load(folder) if reading.edits.in_words() and stored_record(folder) else None
            values = before if earlier is None else comparable_values(earlier.measures, earlier.tables)
            return reading.edited(edits, login_name(), "options", values, after)

        change_reading(folder, input_digest, with_options)

    def __repr__(self) -> str:
        shown = {name: self.measures[name] for name in ("ef_percent", "edv_ml", "esv_ml") if name in self.measures}
        fields = {"name": self.name, "status": self.status} | ({"reasons": self.reasons} if self.reasons else {})
        return f"Result({', '.join(f'{name}={value!r}' for name, value in (fields | shown).items())})"

    def _repr_html_(self) -> str:
        return notebook_card(self, self.picture())


def _automatic_record(case: Case) -> dict[str, Any]:
    (status, reasons), findings = status_of(case), case.get("findings", Findings())
    measures, values = plain(findings.measures), comparable_values(plain(findings.measures), plain(findings.tables))
    return {"status": status, "reasons": reasons, "measures": measures, "values": values}


def _as_in_csv(columns: Mapping[str, Any]) -> dict[str, list[Any]]:
    return {name: [None if cell == "" else cell for cell in cells] for name, cells in plain(columns).items()}
