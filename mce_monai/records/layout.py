"""The names of what lies at the top of a results folder."""

from mce_monai.io.mlflow_store import ARTIFACTS, DATABASE

DATABASE_FILE, KEY_FILE = "records.db", "records.key"
MARKER = ".store.json"
FOLDER_VERSION = 2
"""The marker file states it. It says that the folder has a database, and makes earlier releases leave it alone."""
EARLIER_TABLES = "earlier_tables"
SUMMARY, INDEX, READERS = "summary.csv", "index.html", "readers.csv"
STUDY_TABLES = ("study", "beats", "strain", "segments", "arteries")
COLUMNS_PAGE, STUDY_PAGE, SIGNED = "columns.html", "report.html", "signed.csv"
STUDY_FILES = (*(f"{table}.csv" for table in STUDY_TABLES), COLUMNS_PAGE, STUDY_PAGE)
CLIPS, CLIPS_PAGE, DECISIONS = "clips.csv", "clips.html", "decisions.csv"
THUMBNAILS, SORTED = "thumbnails", ".sorted"

DERIVED_FILES = (*STUDY_FILES, SIGNED, CLIPS, CLIPS_PAGE, DECISIONS, SUMMARY, INDEX, READERS)
"""The tables and pages, which can all be deleted and derived again."""
RESERVED_NAMES = (*DERIVED_FILES, DATABASE_FILE, KEY_FILE, THUMBNAILS, DATABASE, ARTIFACTS)
LABELS = ("subject", "visit", "stage", "view")


def study_page_name(number: int) -> str:
    """Give the name of a page of the study's report, counted from 1."""
    return STUDY_PAGE if number == 1 else f"report-{number}.html"
