"""From a stored result back to its input, and to the pipeline that made it."""

from collections.abc import Iterable
from pathlib import Path

from mce_monai.app.result import Result
from mce_monai.errors import InputError
from mce_monai.io.digests import digest
from mce_monai.pipeline.analysis import Partner
from mce_monai.pipeline.options import FILE_OPTIONS, Options
from mce_monai.pipeline.other_models import StoredMaps
from mce_monai.pipeline.outcome import Outcome
from mce_monai.records.entries import AN_ARRAY, Entry
from mce_monai.records.outputs import read_stored_maps
from mce_monai.records.staging import stored_record
from mce_monai.records.store import Store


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
    return Options.of(**given)


def other_model_of(result: Result) -> StoredMaps | None:
    """Give the stored output of the other model that a result is the work of, if it is."""
    assert result.folder is not None
    is_others = "network" in result.settings or "masks" in result.settings
    return read_stored_maps(result.folder, result.model or {}) if is_others else None


def input_among(places: Iterable[Path], store: Store, name: str) -> Path | None:
    """Give the first of `places` that holds the very input of a result."""
    record = stored_record(store.folder / name)
    for place in filter(Path.exists, places):
        # Version 0.1.0 stored no hash of the input, so its name must do.
        if digest(place) == record["input_digest"] if record.get("input_digest") else place.name == record["input"]:
            return place
    return None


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
        first_of_pair=record.get("first_of_pair") or result.measures.get("paired_with"),
        second_of_pair=record.get("second_of_pair"),
    )


def partner_of(store: Store, entry: Entry, result: Result) -> Partner | None:
    """Give the first of a pair as it is stored, if `result` is the second."""
    if entry.first_of_pair is None or not stored_record(store.folder / entry.first_of_pair):
        return None
    first = Result.load(store.folder / entry.first_of_pair)
    is_other_patient = "different_patients" in result.reason_codes
    return None if first.status == "failed" else Partner(first.name, Outcome(first.findings), is_other_patient)
