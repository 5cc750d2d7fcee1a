"""The tables of `records.db`. A change here needs a new revision in `revisions/versions/`, named in `REVISION`.

They are of three kinds. Facts say what was seen, and what we propose about it. Decisions and signatures say what people
said, and are only ever appended. The rest remembers what the folder's tables and pages were derived from.
No column holds a patient's identifier, a true date or a path as it is: see `RecordsKey`.
"""

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    ForeignKey,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

REVISION = "0001"
metadata = MetaData()

# Facts

settings = Table(
    "settings",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", JSON, nullable=False),
)

results = Table(
    "results",
    metadata,
    Column("id", Integer, primary_key=True, comment="gives the summary's order"),
    Column("name", Text, nullable=False, unique=True, comment="of its folder"),
    Column("source_id", Text, nullable=False, index=True, comment="a hash of where its input lies"),
    Column("place_id", Text, index=True, comment="the same, as seen from this folder"),
    Column("input_digest", Text, index=True),
    Column("paths", LargeBinary, comment="sealed: its input as it was typed, and where that and its other files lie"),
    Column("labels", JSON, comment="its subject, visit, stage and view"),
    Column("file_states", Text, comment="of its result.json and edits.json, when they were last derived from"),
    Column("status", Text),
    Column("partner", Text, index=True, comment="the other result whose measures its own depend on"),
)

subjects = Table(
    "subjects",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
)

visits = Table(
    "visits",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("subject_id", ForeignKey("subjects.id"), nullable=False, index=True),
    Column("name", Text, nullable=False),
)

clips = Table(
    "clips",
    metadata,
    Column("id", Integer, primary_key=True, comment="gives the order in which they were first seen"),
    Column("content", Text, nullable=False, unique=True, comment="a hash of its bytes"),
    Column("visit_id", ForeignKey("visits.id"), nullable=False, index=True, comment="where its header puts it"),
    Column("follows", JSON, nullable=False, comment="the subject and visit that people had given its fellows"),
    Column("subject", Text, nullable=False, index=True, comment="its subject once decisions are applied"),
    Column("look", JSON, nullable=False),
    Column("header", JSON, nullable=False, comment="with the stage that it states"),
    Column("identifier", Text, index=True, comment="this and the next three are keyed hashes"),
    Column("patient_name", Text, index=True),
    Column("study", Text, index=True),
    Column("folder", Text, index=True),
    Column("pixels", Text, index=True),
    Column("copy_of", Text, comment="in words, the earlier clip that has the same frames"),
    Column("options", LargeBinary, comment="sealed: those of the last exam that saw it"),
    Column("result", Text, index=True),
)

files = Table(
    "files",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("clip_id", ForeignKey("clips.id"), nullable=False, index=True),
    Column("source_id", Text, nullable=False, index=True),
    Column("place_id", Text, nullable=False, index=True),
    Column("paths", LargeBinary, nullable=False, comment="sealed: from this folder, and whole"),
    Column("shown", Text, nullable=False, comment="its path below the export, without any part that names its patient"),
    Column("is_gone", Boolean, nullable=False),
)

table_rows = Table(
    "table_rows",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("subject", Text, nullable=False, index=True),
    Column("result", Text, nullable=False, index=True),
    Column("member", JSON, nullable=False),
    comment="the rows of the last table that `study` was given",
)

# What people said

decisions = Table(
    "decisions",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("clip_id", ForeignKey("clips.id"), nullable=False, index=True),
    Column("cell", Text, nullable=False, comment="a column of clips.csv"),
    Column("value", Text, comment="without one, the cell is left to us again"),
    Column("replaced", Text, nullable=False),
    Column("was_used", Boolean, nullable=False, comment="whether the clip was its view's chosen take"),
    Column("reader", Text, nullable=False),
    Column("time", Text, nullable=False),
    Column("made_in", Text, nullable=False),
)

signatures = Table(
    "signatures",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("subject", Text, nullable=False, index=True),
    Column("visit", Text, nullable=False),
    Column("version", Integer, nullable=False),
    Column("stamp", Text, nullable=False, comment="a hash of the numbers and their sources"),
    Column("reader", Text, nullable=False),
    Column("time", Text, nullable=False),
    Column("comment", Text, nullable=False),
    Column("tables", JSON, nullable=False, comment="the visit's rows of each of the study's tables"),
    Column("sources", JSON, nullable=False, comment="each clip's content, model, options and edits"),
)

# What was derived

written_rows = Table(
    "written_rows",
    metadata,
    Column("token", Text, primary_key=True, comment="the cell `record` of a row of clips.csv"),
    Column("clip_id", ForeignKey("clips.id"), nullable=False),
    Column("cells", JSON, nullable=False, comment="as they were written or last read"),
)

pending = Table(
    "pending",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    comment="the subjects and results to derive again, and the subjects to analyse",
)

layouts = Table(
    "layouts",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("header", Text, nullable=False, unique=True, comment="a JSON list of columns"),
)

parts = Table(
    "parts",
    metadata,
    Column("file", Text, primary_key=True),
    Column("owner", Text, primary_key=True, comment="the subject or result whose share of the file it is"),
    Column("place", Text, nullable=False, comment="sorts the parts of a file"),
    Column("digest", Text, nullable=False),
    Column("own_layout", Integer, comment="the columns that its rows have"),
    Column("layout", Integer, comment="the columns under which they are written out"),
    Column("content", LargeBinary, nullable=False, comment="compressed, and sealed since some hold paths"),
)

outputs = Table(
    "outputs",
    metadata,
    Column("name", Text, primary_key=True, comment="of a file at the top of the folder"),
    Column("sha256", Text),
    Column("earlier_sha256", Text, comment="of the file that it was to replace, which a kill may have left"),
    Column("file_state", Text),
    Column("is_stale", Boolean, nullable=False),
)
