"""How well readers agree with each other and with the model, over the results that they have signed."""

from collections import defaultdict
from itertools import combinations
from pathlib import Path

import numpy as np

from mce_monai.app.result import Result
from mce_monai.clinical.agreement import agreement
from mce_monai.clinical.findings import Row
from mce_monai.clinical.measures import Use, measures_for
from mce_monai.errors import InputError
from mce_monai.io.files import write_csv
from mce_monai.records.readings import EDITS_FILE, Values, comparable_values, read_readings
from mce_monai.records.staging import stored_record
from mce_monai.records.store import Store

READERS_FILE, MODEL = "readers.csv", "the model"
_COMPARED = [f"{scope}{name}" for name in measures_for(Use.AGREEMENT) for scope in ("", "biplane_")]


def compare_readers(folder: Path) -> list[Row]:
    """Give a row for each measure and each two readers, or a reader and the model, that share two values or more.

    Bias and limits are of the `first` less the `second`. Each segment counts as one value of beta, and of flow.
    """
    signed: dict[str, dict[str, Values]] = defaultdict(dict)
    automatic = {}
    for own in sorted(path.parent for path in folder.glob(f"*/{EDITS_FILE}") if stored_record(path.parent)):
        readings, result = read_readings(own), Result.load(own)
        automatic[own.name] = (
            result.automatic["values"] if result.automatic else comparable_values(result.measures, result.tables)
        )
        main = {f"{readings.main.verdict().get('reader')} (not blind)": readings.main}
        for reader, reading in (readings.blind | main).items():
            if reading.state == "signed":
                signed[reader][own.name] = reading.signed_measures
    rows = []
    for measure in _COMPARED:
        for (first, one), (second, other) in combinations([*sorted(signed.items()), (MODEL, automatic)], 2):
            pairs = [
                (value, other[name].get(key, np.nan))
                for name in one
                for key, value in one[name].items()
                if name in other and key.partition("/")[0] == measure
            ]
            if "bias" in (found := agreement(*np.reshape(pairs, (-1, 2)).T)):
                figures = {key: found[key] for key in ("n", "icc", "bias", "lower_limit", "upper_limit")}
                rows.append({"measure": measure, "first": first, "second": second} | figures)
    return rows


def write_readers(folder: Path) -> Path:
    """Write the table of `compare_readers` into the folder of results, and give its path."""
    if not (rows := compare_readers(folder)):
        raise InputError(f"{folder}: nobody has signed two results with the same measure yet")
    Store(folder).replace_file(READERS_FILE, lambda path: write_csv(path, rows))
    return folder / READERS_FILE
