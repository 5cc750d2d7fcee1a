"""What Alembic runs to migrate the connection that `database.migrate` hands over."""

from alembic import context

from mce_monai.records.schema import metadata

if hasattr(context, "config"):  # it has none when a tool merely imports every module
    # SQLite can alter few things in place, so a revision's changes are made in batches, on a copy of the table.
    connection = context.config.attributes["connection"]
    context.configure(connection=connection, target_metadata=metadata, render_as_batch=True)
    with context.begin_transaction():
        context.run_migrations()
