"""How well readers agree with each other and with the model, over the results that they have signed."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path

import numpy as np

from mce_monai.clinical.agreement import agreement
from mce_monai.clinical.findings import Row
from mce_monai.clinical.measures import Use, measures_for
from mce_monai.errors import InputError
from mce_monai.records.readings import EDITS_FILE, Values, comparable_values, read_readings
from mce_monai.records.result import ResultContent
from mce_monai.records.staging import stored_record

MODEL = "the model"
_COMPARED = [f"{scope}{name}" for name in measures_for(Use.AGREEMENT) for scope in ("", "biplane_")]


def signed_values(folder: Path) -> dict[str, Values]:
    """Give the values that each reader has signed of the result in `folder` and, if anyone has, the model's own."""
    with suppress(InputError, OSError):  # opening the result names the fault
        readings = read_readings(folder)
        main = {f"{readings.main.verdict().get('reader')} (not blind)": readings.main}
        signed = {
            reader: own.signed_measures for reader, own in (readings.blind | main).items() if own.state == "signed"
        }
        if signed:
            result = ResultContent.load(folder, with_contours=False)
            own = result.automatic["values"] if result.automatic else comparable_values(result.measures, result.tables)
            return signed | {MODEL: own}
    return {}


def compared(results: Sequence[dict[str, Values]]) -> list[Row]:
    """Give a row for each measure and each two readers, or a reader and the model, that share two values or more.

    `results` has the `signed_values` of each. Bias and limits are of the `first` less the `second`. Each segment counts
    as one value of beta, and of flow.
    """
    signed: dict[str, dict[int, Values]] = defaultdict(dict)
    for place, by_reader in enumerate(results):
        for reader, values in by_reader.items():
            signed[reader][place] = values
    automatic, rows = signed.pop(MODEL, {}), []
    for measure in _COMPARED:
        for (first, one), (second, other) in combinations([*sorted(signed.items()), (MODEL, automatic)], 2):
            pairs = [
                (value, other[place].get(key, np.nan))
                for place in one
                for key, value in one[place].items()
                if place in other and key.partition("/")[0] == measure
            ]
            if "bias" in (found := agreement(*np.reshape(pairs, (-1, 2)).T)):
                figures = {key: found[key] for key in ("n", "icc", "bias", "lower_limit", "upper_limit")}
                rows.append({"measure": measure, "first": first, "second": second} | figures)
    return rows


def compare_readers(folder: Path) -> list[Row]:
    """Give what `compared` gives for all results of a folder."""
    read = sorted(path.parent for path in folder.glob(f"*/{EDITS_FILE}") if stored_record(path.parent))
    return compared([signed_values(own) for own in read])
