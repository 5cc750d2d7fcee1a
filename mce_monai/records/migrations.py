"""Bringing the `result.json` of an earlier release into today's form. The file itself stays as it is."""

from collections.abc import Mapping
from typing import Any

from mce_monai.clinical.findings import UNCODED

RESULT_VERSION = 2


def upgraded(record: dict[str, Any]) -> dict[str, Any]:
    """Give the content of a `result.json` as version 2 has it.

    Version 1 gave its reasons no codes, and its `settings` left out the options that only its files showed.
    """
    if record["format_version"] >= 2:
        return record
    settings, files = dict(record["settings"]), record["files"]
    if is_of_first_release(record):
        settings |= _settings_of_first_release(record)
    settings["report"] = "report.html" in files or record["status"] == "failed"
    if settings["command"] != "segment3d":
        settings["dicom_seg"] = any(name.endswith("_seg.dcm") for name in files)
    # Its `doubts` held the one reason that came from the headers, and not from a stage.
    codes = ["different_patients" if reason in record.get("doubts", ()) else UNCODED for reason in record["reasons"]]
    upgrade = {"settings": settings, "reason_codes": record.get("reason_codes", codes)}
    return {"source": record["input"]} | record | upgrade


def is_of_first_release(record: Mapping[str, Any]) -> bool:
    """Say whether version 0.1.0 wrote this `result.json`. Every later one names the command among its settings."""
    return "command" not in record["settings"]


def upgraded_tables(tables: dict[str, dict[str, list[Any]]]) -> dict[str, dict[str, list[Any]]]:
    """Give a result's tables with the `method` `strips` for a strain from before 0.3.0, which was not tracked."""
    if "strain" not in tables or "method" in tables["strain"]:
        return tables
    return tables | {"strain": tables["strain"] | {"method": ["strips"] * len(tables["strain"]["place"])}}


def _settings_of_first_release(record: dict[str, Any]) -> dict[str, Any]:
    """Release 0.1.0 did not record its command, pixel size, modality, window or grey curve among the settings."""
    if "mirrored" not in record["settings"]:
        return {"command": "segment3d"}
    settings = {"command": "perfusion" if "perfusion.csv" in record["files"] else "segment"}
    settings |= {"spacing_mm": record["spacing_mm"]} if record["spacing_mm"] else {}
    if record["details"].get("modality_chosen_by") == "user":
        settings["modality"] = record["measures"]["modality"]
    of_perfusion = record["details"].get("perfusion_settings", {})
    settings |= {"window": of_perfusion["window"]} if "window" in of_perfusion else {}
    curve = of_perfusion.get("grey_curve", "")
    if curve == "linear":
        return settings | {"linear": True}
    return settings | ({"dynamic_range_db": float(curve.removesuffix(" dB"))} if curve.endswith(" dB") else {})
