"""Opening a folder's `records.db`: making it, migrating it, and saying in one line what is wrong with it."""

import logging
import os
import shutil
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import cached_property, lru_cache, partial
from pathlib import Path

from filelock import FileLock
from sqlalchemy import Connection, Engine, NullPool, StaticPool, create_engine, exc, text

from mce_monai.errors import InputError
from mce_monai.io.files import read_json, replacing, write_json
from mce_monai.records.key import RecordsKey
from mce_monai.records.layout import DATABASE_FILE, EARLIER_TABLES, FOLDER_VERSION, KEY_FILE, MARKER
from mce_monai.records.schema import REVISION, metadata
from mce_monai.records.transaction import Transaction

logger = logging.getLogger(__name__)


class Database:
    """The database of the results in `folder`. It is opened, and if need be made, by the first transaction.

    A folder that cannot be written to is read into memory, where whatever is changed is lost.

    Args:
        folder: the results.
        fill: takes what the folder already holds into a new database. If it raises, the folder stays as it was.
        tidy: removes what a new database has replaced.
    """

    def __init__(self, folder: Path, fill: Callable[[Transaction], None], tidy: Callable[[Path], None]) -> None:
        self.folder, self.path, self._fill, self._tidy = folder, folder / DATABASE_FILE, fill, tidy
        self._file_lock, self._thread_lock = FileLock(folder / ".store.lock"), threading.RLock()
        self._key: RecordsKey | None = None
        self._engine = _engine_of(self.path.absolute())

    @cached_property
    def is_read_only(self) -> bool:
        """Whether the folder exists, and cannot be written to."""
        return self.folder.is_dir() and not os.access(self.folder, os.W_OK)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Keep every other thread and process away from the records and the results. It may be nested."""
        on_disk: AbstractContextManager = nullcontext() if self.is_read_only else self._file_lock
        with self._thread_lock, on_disk:
            yield

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Give the records under the lock. All that the block changes is saved at its end, or nothing is.

        Raises:
            InputError: if the database is damaged, is of a newer release, or cannot be written.
        """
        with self.lock(), self._in_one_line():
            if self._key is None or not (self.is_read_only or self.path.is_file()):
                self._key = self._open()
            with self._engine.begin() as connection:
                yield Transaction(connection, self._key, self.folder)

    def _open(self) -> RecordsKey:
        marker, key_path = self.folder / MARKER, self.folder / KEY_FILE
        version = read_json(marker).get("format_version", 0) if marker.is_file() else 0
        if version > FOLDER_VERSION:
            raise InputError(f"{self.folder} was written by a newer mce_monai")
        has_key, has_database = key_path.is_file(), self.path.is_file()
        key = RecordsKey.read(key_path) if has_key else RecordsKey()
        if has_database and not has_key:
            logger.warning("%s is missing, so inputs must be given again and returning patients count as new", key_path)
        elif version == FOLDER_VERSION and not has_database:
            message = "%s is missing, and is made anew without its signed visits; the last tables are kept in %s-DATE"
            logger.warning(message, self.path, EARLIER_TABLES)
        if self.is_read_only:
            self._open_in_memory(key)
            return key
        if not has_database or self._revision() != REVISION:
            self._make_or_migrate(key)
        if not has_key:
            key.write(key_path)
        if version != FOLDER_VERSION:
            self._tidy(self.folder)
            write_json(marker, {"format_version": FOLDER_VERSION})
        return key

    def _make_or_migrate(self, key: RecordsKey) -> None:
        """Work on a copy, which takes the database's place only once it is whole."""
        with replacing(self.path) as copy:
            copy.unlink(missing_ok=True)  # a killed process may have had our number
            if is_old := self.path.is_file():
                shutil.copyfile(self.path, copy)
            with _engine(partial(sqlite3.connect, copy)).begin() as connection:
                connection.execute(text("PRAGMA synchronous = OFF"))  # or each new table would wait for the disk
                self._bring_up(connection, key, is_old=is_old)
            with copy.open("rb+") as file:
                os.fsync(file.fileno())
            if not (self.folder / KEY_FILE).is_file():
                key.write(self.folder / KEY_FILE)

    def _open_in_memory(self, key: RecordsKey) -> None:
        memory = sqlite3.connect(":memory:", check_same_thread=False)
        if is_old := self.path.is_file():
            with closing(_connect(self.path, "ro")) as stored:
                stored.backup(memory)
        self._engine = create_engine("sqlite://", creator=lambda: memory, poolclass=StaticPool)
        if not is_old or self._revision() != REVISION:
            with self._engine.begin() as connection:
                self._bring_up(connection, key, is_old=is_old)

    def _bring_up(self, connection: Connection, key: RecordsKey, *, is_old: bool) -> None:
        if is_old:
            migrate(connection, self.folder)
            return
        # This is what Alembic's migrations and its `stamp` would do. Importing it would delay every first result.
        metadata.create_all(connection, checkfirst=False)
        connection.execute(text("CREATE TABLE alembic_version (version_num VARCHAR(32) NOT NULL PRIMARY KEY)"))
        connection.execute(text("INSERT INTO alembic_version VALUES (:revision)"), {"revision": REVISION})
        self._fill(Transaction(connection, key, self.folder))

    def _revision(self) -> str | None:
        with self._engine.connect() as connection:
            return connection.scalar(text("SELECT version_num FROM alembic_version"))

    @contextmanager
    def _in_one_line(self) -> Iterator[None]:
        try:
            yield
        except (exc.DatabaseError, sqlite3.DatabaseError) as error:
            cause = error.orig if isinstance(error, exc.DatabaseError) else error
            code = getattr(cause, "sqlite_errorcode", 0) & 0xFF  # the rest tells kinds of one fault apart
            if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN):
                raise InputError(f"{self.path} cannot be written: {cause}") from None
            if code == sqlite3.SQLITE_BUSY:
                raise InputError(f"{self.path} is held by another program; close that") from None
            if code not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
                raise
            raise InputError(
                f"{self.path} is damaged ({cause}); restore it from a copy, "
                "or move it away and it is made anew from the results and clips.csv"
            ) from None


def migrate(connection: Connection, folder: Path) -> None:
    """Apply the Alembic revisions that the database of a `folder` lacks."""
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "mce_monai.records:revisions")
    try:
        command.upgrade(config, "head")
    except CommandError:  # it does not know the database's revision
        raise InputError(f"{folder} was written by a newer mce_monai") from None


def _connect(path: Path, mode: str = "rw") -> sqlite3.Connection:
    """Neither mode makes an empty database where the file has been deleted meanwhile."""
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode={mode}", uri=True)


@lru_cache(maxsize=8)
def _engine_of(path: Path) -> Engine:
    """An engine keeps the statements that it has compiled, which a loop that saves results would compile each time."""
    return _engine(partial(_connect, path))


def _engine(connect: Callable[[], sqlite3.Connection]) -> Engine:
    """Nothing stays open between transactions, so the folder can be moved or copied whenever no command runs.

    The journal is SQLite's default one, since a write-ahead log does not work on network drives.
    """
    return create_engine("sqlite://", creator=connect, poolclass=NullPool)
