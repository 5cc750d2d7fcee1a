"""From a stored result back to its input, and to the pipeline that made it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mce_monai.app.inputs import case_of
from mce_monai.app.result import Result
from mce_monai.app.store import Store, stored_record
from mce_monai.cases import Case
from mce_monai.clinical.findings import Findings
from mce_monai.errors import InputError
from mce_monai.io.digests import digest


class MissingInputError(InputError):
    """A result's input is no longer where it was."""


def command_of(result: Result) -> str:
    """Name the command that made a result. Version 0.1.0 did not record it, but each has settings of its own."""
    by_settings = "perfusion" if "perfusion" in result.tables else "segment" if "mirrored" in result.settings else None
    return result.settings.get("command", by_settings or "segment3d")


def options_of(store: Store, result: Result) -> dict[str, Any]:
    """Give the options with which a 2D result's pipeline repeats it."""
    options = {name: value for name, value in result.settings.items() if name != "command"}
    for role, places in store.files_of(result.name).items():
        if role != "input":
            options[role] = next((place for place in places if place.exists()), places[-1])
    if "command" not in result.settings:
        curve = result.details.get("perfusion_settings", {}).get("grey_curve", "")
        options |= {"spacing_mm": result.spacing_mm} | ({"linear": True} if curve == "linear" else {})
        options |= {"dynamic_range_db": float(curve.removesuffix(" dB"))} if curve.endswith(" dB") else {}
    files = stored_record(store.folder / result.name)["files"]
    options["report"] = "report.html" in files or result.status == "failed"
    return options | {"dicom_seg": any(name.endswith("_seg.dcm") for name in files)}


def input_among(places: Iterable[Path], store: Store, name: str) -> Path | None:
    """Give the first of `places` that holds the very input of a result."""
    record = stored_record(store.folder / name)
    for place in filter(Path.exists, places):
        # Version 0.1.0 stored no hash of the input, so its name must do.
        if digest(place) == record["input_digest"] if record.get("input_digest") else place.name == record["input"]:
            return place
    return None


def entry_of(store: Store, result: Result) -> Case:
    """Give the case from which a stored result can be made again, or raise `MissingInputError`."""
    record = stored_record(store.folder / result.name)
    if record["input"] == "an array":
        raise InputError("this result was made from an array, so it can be signed but not corrected")
    if (source := input_among(store.files_of(result.name).get("input", ()), store, result.name)) is None:
        raise MissingInputError(f"the input {result.source} has been moved or changed, and correcting needs it")
    entry = case_of(source) | {"name": result.name, "shown_source": result.source, "source_id": record["source_id"]}
    entry["input_digest"] = record.get("input_digest") or digest(source)
    if (partner := record.get("first_of_pair") or result.measures.get("paired_with")) and stored_record(
        store.folder / partner
    ):
        first = Result.load(store.folder / partner)
        entry |= {"partner_name": partner, "partner_findings": Findings(details=first.details, reasons=first.reasons)}
    return entry | {key: record[key] for key in ("first_of_pair", "second_of_pair", "doubts") if key in record}
