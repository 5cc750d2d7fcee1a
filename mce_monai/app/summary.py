"""Each result's row of `summary.csv` and `index.html`, and the lines that tell a user how a run has fared."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sqlalchemy import select

from mce_monai.app.report.pages import status_counts
from mce_monai.app.study_stage import EDITS_NOT_APPLIED
from mce_monai.clinical.findings import UNCODED, Reason, Row, code_of, reasons_of
from mce_monai.pipeline.analysis import REJECTED
from mce_monai.pipeline.other_models import credit_of
from mce_monai.records import schema
from mce_monai.records.layout import INDEX
from mce_monai.records.readings import Reading, edits_digest
from mce_monai.records.staging import stored_record
from mce_monai.records.store import Store, reading_of

_PAGES = ("report.html", "overlay.png")
# The starts of the names of the measures that come from both results of a pair.
_OF_A_BIPLANE_PAIR, _OF_A_VOLUME_PAIR = ("biplane_",), ("edv_", "esv_", "ef_", "stroke_volume_")

logger = logging.getLogger(__name__)


def summary_row(folder: Path, record: Mapping[str, Any], reading: Reading) -> Row:
    """Give the status and the measures of the result in `folder`, whose `result.json` holds `record`.

    A rejected result has no measures here, nor has one that lags behind its edits. A pair has none once either of its
    results is rejected.
    """
    status, measures = record["status"], record["measures"]
    reasons = [*map(Reason, record["reasons"], record.get("reason_codes", [UNCODED] * len(record["reasons"])))]
    partner = measures.get("paired_with")
    if record.get("edits_digest") != edits_digest(reading.edits):
        status, reasons, measures = "review", [EDITS_NOT_APPLIED], {}
    elif partner and reading_of(folder.with_name(partner)).state == "rejected":
        of_pair = _OF_A_VOLUME_PAIR if record["settings"].get("command") == "segment3d" else _OF_A_BIPLANE_PAIR
        measures = {name: value for name, value in measures.items() if not name.startswith(of_pair)}
        if REJECTED.code not in map(code_of, reasons):
            status, reasons = "review", [*reasons, *reasons_of(partner, [REJECTED])]
    row = {"status": status, "reasons": "; ".join(reasons), "reason_codes": "; ".join(map(code_of, reasons))}
    row["frames"] = record["frames"]
    row |= {"detected_view": record["detected_view"]} if record.get("detected_view") else {}
    row |= {"other_model": credit} if (credit := credit_of(record.get("model"))) else {}
    row |= {"edits": "; ".join(reading.edits.in_words()), "reading": reading.state}
    return row | {"reader": reading.verdict().get("reader", "")} | ({} if reading.state == "rejected" else measures)


def index_row(row: Row, record: Mapping[str, Any], reading: Reading) -> Row:
    """Give a row of the summary with what `index.html` shows beside it."""
    rejection = ": ".join(filter(None, [REJECTED, reading.verdict().get("comment")]))
    return row | {
        "link": next((page for page in _PAGES if page in record["files"]), ""),
        "source": record.get("source", record["input"]),
        "date": record.get("analysed_on", ""),
        "rejection": rejection if reading.state == "rejected" else "",
    }


def announce(store: Store, names: Sequence[str]) -> list[str]:
    """Log how the inputs `names` of a run have fared and where to look, and give their statuses.

    The folder's tables must have been derived.
    """
    with store.transaction() as records:
        listed = select(schema.results.c.name, schema.results.c.status).where(schema.results.c.status.is_not(None))
        every = dict(records.connection.execute(listed).tuples().all())
    statuses = [every[name] for name in set(names) if name in every]
    earlier = f", with {count} from other runs" if (count := len(every) - len(statuses)) else ""
    logger.info("%s; results are in %s%s", status_counts(Counter(statuses)), store.folder, earlier)
    if len(names) == 1 and "report.html" in stored_record(store.folder / names[0]).get("files", ()):
        logger.info("report: %s", store.folder / names[0] / "report.html")
    elif len(every) > 1:
        logger.info("index: %s", store.folder / INDEX)
    return statuses
