"""`summary.csv` and `index.html`, which list every result of a folder."""

import logging

from mce_monai.app.report.pages import index_page, status_counts
from mce_monai.clinical.findings import Row
from mce_monai.records.staging import stored_record
from mce_monai.records.store import INDEX, Store

logger = logging.getLogger(__name__)


def write_summary(store: Store) -> list[Row]:
    """Write both files for every result in the folder, and give the summary's rows."""
    return store.write_summary(index_page)


def announce(store: Store, names: list[str]) -> None:
    """Write a folder's summary, and log how the inputs `names` of this run fared and where to look."""
    rows, own = write_summary(store), set(names)
    earlier = f", with {count} from other runs" if (count := sum(row["name"] not in own for row in rows)) else ""
    logger.info("%s; results are in %s%s", status_counts([r for r in rows if r["name"] in own]), store.folder, earlier)
    if len(names) == 1 and "report.html" in stored_record(store.folder / names[0]).get("files", ()):
        logger.info("report: %s", store.folder / names[0] / "report.html")
    elif len(rows) > 1:
        logger.info("index: %s", store.folder / INDEX)
