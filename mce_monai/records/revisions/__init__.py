"""The Alembic revisions of `records.db`."""
