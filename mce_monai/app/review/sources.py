"""From a stored result back to its input, and to the pipeline that made it."""

from collections.abc import Iterable
from pathlib import Path

from mce_monai.app.result import Result
from mce_monai.clinical.edits import Edits
from mce_monai.errors import InputError
from mce_monai.io.digests import digest
from mce_monai.pipeline.options import FILE_OPTIONS, Options
from mce_monai.pipeline.other_models import StoredMaps
from mce_monai.pipeline.reading import load_scan
from mce_monai.records.entries import AN_ARRAY, Entry
from mce_monai.records.first_release import given_edits, overlay_shows
from mce_monai.records.migrations import is_of_first_release
from mce_monai.records.outputs import read_stored_maps
from mce_monai.records.readings import Reading, read_readings
from mce_monai.records.staging import measured_with, stored_record
from mce_monai.records.store import Store

_SUPPLIED_GREY_TABLE = "grey_table.csv"


class MissingInputError(InputError):
    """A result's input is no longer where it was."""


def options_of(store: Store, result: Result) -> Options:
    """Give the options with which a 2D result is repeated.

    A person's label map and frames are among its edits by now, and another model's output lies in its folder.
    """
    given = {name: value for name, value in result.settings.items() if name not in FILE_OPTIONS}
    for role, places in store.files_of(result.name).items():
        if role != "input":
            given[role] = next((place for place in places if place.exists()), places[-1])
    if lost := [role for role in ("model", "grey_table") if role in result.settings and role not in given]:
        raise InputError(f"correcting needs {result.settings[lost[0]]}; run the command again with --{lost[0]}")
    if result.details.get("perfusion_settings", {}).get("grey_curve") == "table" and "grey_table" not in given:
        given["grey_table"] = store.folder / result.name / _SUPPLIED_GREY_TABLE
        if not given["grey_table"].is_file():
            raise InputError(
                "version 0.1.0 did not store this result's grey table, and correcting needs it; "
                f"copy that file into the folder {result.name} as {_SUPPLIED_GREY_TABLE}"
            )
    return Options.of(**given)


def other_model_of(result: Result) -> StoredMaps | None:
    """Give the stored output of the other model that a result is the work of, if it is."""
    assert result.folder is not None
    is_others = "network" in result.settings or "masks" in result.settings
    return read_stored_maps(result.folder, result.model or {}) if is_others else None


def input_among(places: Iterable[Path], store: Store, name: str) -> Path | None:
    """Give the first of `places` that holds the very input of a result."""
    record = stored_record(store.folder / name)
    known_digest = record.get("input_digest") or read_readings(store.folder / name).input_digest
    for place in filter(Path.exists, places):
        is_same = digest(place) == known_digest if known_digest else place.name == record["input"]
        if is_same and (record.get("input_digest") or not _overlay_differs(Result.load(store.folder / name), place)):
            return place
    return None


def is_input_provable(store: Store, result: Result) -> bool:
    """Say whether more than a name tells a result's input from another file. Version 0.1.0 stored no hash of it."""
    folder = store.folder / result.name
    has_digest = stored_record(folder).get("input_digest") or read_readings(folder).input_digest
    return bool(has_digest) or (result.landmarks is not None and result.picture() is not None)


def _overlay_differs(result: Result, source: Path) -> bool:
    if result.landmarks is None or (overlay := result.picture()) is None:
        return False
    try:
        frames = load_scan(source).frames
    except InputError:
        return True
    return not overlay_shows(overlay, result.landmarks, frames)


def entry_of(store: Store, result: Result) -> Entry:
    """Give the entry from which a stored result can be made again, or raise `MissingInputError`."""
    record = stored_record(store.folder / result.name)
    if record["input"] == AN_ARRAY:
        raise InputError("this result was made from an array, so it can be signed but not corrected")
    if (source := input_among(store.files_of(result.name).get("input", ()), store, result.name)) is None:
        raise MissingInputError(f"the input {result.source} has been moved or changed, and correcting needs it")
    return Entry(
        source,
        result.name,
        result.source,
        record["source_id"],
        record.get("input_digest") or digest(source),
        first_of_pair=measured_with(record),
        second_of_pair=record.get("second_of_pair"),
    )


def edits_in_force(result: Result, reading: Reading) -> Edits:
    """Give a reading's edits or, until it has had any, those that a stored result of 0.1.0 was made with."""
    assert result.folder is not None
    if is_of_first_release(stored_record(result.folder)) and not reading.was_edited:
        return given_edits(result)
    return reading.edits
