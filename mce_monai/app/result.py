"""The result of one input: what the Python calls return, and what the command saves."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from PIL import Image

from mce_monai.app.derive import derive
from mce_monai.app.report.pages import case_page, notebook_card
from mce_monai.app.report.pictures import Pictures, overlay_picture, pictures_of
from mce_monai.clinical.edits import NO_EDITS, Patch
from mce_monai.errors import InputError
from mce_monai.io.files import write_text
from mce_monai.records.entries import Entry
from mce_monai.records.outputs import write_outputs
from mce_monai.records.readings import Reading, change_reading, comparable_values, edits_digest, login_name
from mce_monai.records.registry import Request, Uses
from mce_monai.records.result import ResultContent
from mce_monai.records.staging import stored_record
from mce_monai.records.store import Store


@dataclass(repr=False, eq=False)
class Result(ResultContent):
    """All that was found in one picture, clip or volume. It shows itself in a notebook.

    Numbers are those of the saved files: their names carry their units, and one that is unknown is None or absent.

    Attributes:
        name: what it is called, and the name of its folder once it is saved.
        status: `ok`, `review` or `failed`. A failed result has no measures, landmarks or mask.
        reasons, reason_codes: why the status is not `ok`, as sentences and as the checks' codes.
        notes: what a reader should know, though nothing seems wrong.
        measures: single values, such as `ef_percent`.
        tables: the columns of each table, such as `frames` and `beats`, as `pandas.DataFrame` takes them.
        details: lists and nested values that fit into no table, such as the `signs` that were judged.
        spacing_mm: the size of a pixel or voxel, if it is known.
        frames: the number of frames or volumes.
        detected_view: in 2D, what the picture looks like: `A2C`, `A4C`, `other` or `unsure`.
        model: the model's file name and hash, and our own model's training data or another's `kind`.
        settings: every option that it was made with.
        source: the input's path below the folder that was given.
        analysed_on: the date of the analysis.
        edits: what a person has changed, in words; empty if nothing.
        reading: its `state`, which is `open`, `signed` or `rejected`, and then by which `reader` and at what `time`.
        automatic: in an edited result, the `status`, `reasons` and `measures` that it had without its edits.
        mask: the 8-bit label map, on the axes of an array source.
        landmarks: in 2D, (frames, 76, 2) contour points as (column, row), with pixel centres on whole numbers.
        atrium: the left atrium's (40, 2) outline in the same pixels, by the frames in which it was outlined.
        uncertainty_px: in 2D, the (frames, 76) expected errors of those points.
        tracks: for each tracked beat, its `frames`, their (3, 37, 2) `points` in pixels on the endocardium, the
            mid-wall and the epicardium, and the (3, 37) `confidence` of those from 0 to 1.
        partner: in the second result of a pair, which has the pair's measures, the first one.
        folder: where it was saved or loaded from, if anywhere.
        outcome: the pipeline's arrays, unless the result was loaded from a folder.
    """

    partner: "Result | None" = None
    uses: Uses = field(default_factory=dict)

    def picture(self) -> Image.Image | None:
        """Give the contours drawn on the image, as in `overlay.png`. A refused picture is given blurred."""
        if self.outcome is not None:
            return overlay_picture(self.outcome)
        if self.folder is None or "overlay.png" not in stored_record(self.folder)["files"]:
            return None
        if not (path := self.folder / "overlay.png").is_file():
            return None
        with Image.open(path) as stored:
            return stored.copy()

    def save(self, output_dir: str | os.PathLike[str], *, name: str | None = None, summary: bool = True) -> Path:
        """Write the files that the command writes, a partner's too, and give the result's own folder.

        Args:
            output_dir: the folder of results. The results of other inputs stay as they are.
            name: in place of the source's, for a source that has no result there yet.
            summary: bring `summary.csv` and the folder's other tables up to date.
        """
        if self.entry is None or self.outcome is None:
            raise InputError(f"this result is saved in {self.folder}; copy that folder")
        if name is not None and (Path(name).name != name or name.startswith(".") or not name):
            raise InputError(f"{name!r} cannot be the name of a folder")
        store = Store(Path(output_dir))
        request = Request(replace(self.entry, name=name or self.name), self.uses, edits=self.outcome.edits)
        if (partner := self.partner) is not None and partner.entry is not None and partner.outcome is not None:
            first, own = store.reserve([Request(partner.entry, self.uses, edits=partner.outcome.edits), request])
            partner.put(store, replace(first, second_of_pair=own.name))
            own = replace(own, first_of_pair=first.name)
            if "paired_with" in self.measures:
                self.measures["paired_with"] = first.name
        else:
            (own,) = store.reserve([request])
        folder = self.put(store, own)
        if summary:
            derive(store)
        return folder

    def put(self, store: Store, reserved: Entry, pictures: Pictures | None = None) -> Path:
        """Write the result into `store`, under the entry that the store has `reserved` for it.

        Edits that came with the command join the stored ones. The report reuses any `pictures` of the same input.
        """
        outcome, self.name = self.outcome, reserved.name
        assert outcome is not None
        stored_edits = reserved.stored_edits or NO_EDITS
        edits = stored_edits if self.status == "failed" else outcome.edits  # an option that failed it is not kept
        record = self.record(reserved) | {"edits": edits.in_words(), "edits_digest": edits_digest(edits)}

        def write_files(folder: Path) -> None:
            write_outputs(folder, self.name, outcome, self.settings)
            if (overlay := overlay_picture(outcome)) is not None:
                overlay.save(folder / "overlay.png", compress_level=3)
            if self.status != "failed" and self.settings["report"]:
                write_text(folder / "report.html", case_page(self, pictures_of(self, pictures)))

        if patch := stored_edits.patch_to(edits):
            self._record_options(store.folder / self.name, reserved.input_digest, patch)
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
