"""The SQLite file: one connection writes and checkpoints, and a pool reads."""

import shutil
import sqlite3
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from likelens.common.backup_seal import Damage
from likelens.common.data_folder import DataFolder
from likelens.common.private_files import make_private, replacing
from likelens.errors import StorageFull, Unavailable
from likelens.store.commits import note_commit
from likelens.store.embedded.log import LOG_BYTES, WAIT_FOR_WRITERS_MS, Log
from likelens.store.embedded.migrations import format_version, migrate
from likelens.store.protocol import StoreAway
from likelens.store.tables.sql import many_rows_each, to_json

OLDEST_SQLITE = (3, 37)  # for STRICT tables
PAGE_BYTES = 16384  # small pages waste up to a third of their room on vectors
NO_FLUSH = "PRAGMA synchronous = OFF"  # for a temporary copy, since whoever saves the backup flushes it
MERGE_WORDS = "INSERT INTO item_words (item_words) VALUES ('optimize')"


class Connection:
    def __init__(self, path: Path) -> None:
        if sqlite3.sqlite_version_info < OLDEST_SQLITE:
            raise Unavailable(
                "sqlite_too_old",
                f"This Python has SQLite {sqlite3.sqlite_version}, and likelens needs 3.{OLDEST_SQLITE[1]} "
                "or later. Use a Python that brings its own, as those of uv and conda do, or the container image.",
            )
        seconds = WAIT_FOR_WRITERS_MS / 1000
        self.raw = sqlite3.connect(path, isolation_level=None, check_same_thread=False, timeout=seconds)

    def __call__(self, statement: str, *values: Any) -> list[Any]:
        return self.cursor(statement, *values).fetchall()

    def cursor(self, statement: str, *values: Any) -> sqlite3.Cursor:
        statement = statement.replace("= ANY(?)", "IN (SELECT value FROM json_each(?))")
        return self.raw.execute(statement, [to_json(value) if isinstance(value, list) else value for value in values])

    def many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        if statement.startswith("INSERT INTO items "):
            for longer, values in many_rows_each(statement, rows):
                self.raw.execute(longer, values)
        else:
            self.raw.executemany(statement, rows)


def _disk_full(path: Path, reason: str) -> StorageFull:
    return StorageFull(
        "disk_full",
        f"The disk that holds {path.name} is full or refuses writes ({reason}). "
        "This write was not stored; earlier ones are safe. Free some space and send it again.",
    )


@contextmanager
def translated_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        name = getattr(error, "sqlite_errorname", "")
        if name in ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE"):
            raise _disk_full(path, str(error)) from error
        if name.startswith(("SQLITE_IOERR", "SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_CANTOPEN", "SQLITE_READONLY")):
            raise Unavailable("database_error", f"Cannot use {path.name}: {error}.") from error
        raise


@contextmanager
def opened(path: Path) -> Iterator[Connection]:
    with translated_errors(path), closing((sql := Connection(path)).raw):
        yield sql


def check_pages(sql: Connection) -> None:
    [(verdict,), *_] = sql("PRAGMA integrity_check(1)")
    if verdict != "ok":
        raise Damage(f"SQLite reports {verdict.splitlines()[-1]!r}")


class SqliteDatabase:
    def __init__(self, folder: DataFolder, around_commit: Callable[[Connection], AbstractContextManager[None]]) -> None:
        self.path = folder.database
        self.writer_turn = threading.RLock()
        self.has_erased = False
        """Set during a write that deletes or overwrites what a user stored."""
        self._around_commit = around_commit
        self._idle_readers: deque[Connection] = deque()
        with translated_errors(self.path):
            self._writer = _open_writer(folder)
        self._log = Log(self.path, self._writer.raw, self.writer_turn)

    def check_files(self) -> None:
        self._log.check_files()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with translated_errors(self.path):
            try:
                reader = self._idle_readers.pop()
            except IndexError:
                reader = self._connect()
                reader("PRAGMA query_only = ON")
            try:
                reader("BEGIN")
                yield reader
            finally:
                reader.raw.rollback()
                self._idle_readers.append(reader)

    @contextmanager
    def write(self) -> Iterator[Connection]:
        with self.writer_turn, translated_errors(self.path):
            self.check_files()
            self.has_erased = False
            try:
                self._writer("BEGIN IMMEDIATE")
                [(pages,)] = self._writer("PRAGMA page_count")
                yield self._writer
                self._check_room(pages)
                with self._around_commit(self._writer):
                    note_commit()
                    self._writer("COMMIT")
            finally:
                self._writer.raw.rollback()
            self.check_files()
            self._log.after_commit(self.has_erased)  # outside the commit, because searches wait for that

    def _check_room(self, pages_before: int) -> None:
        """New pages need room twice. A log that cannot be copied into the database would block deletions too."""
        [(pages, page_bytes)] = self._writer("SELECT * FROM pragma_page_count, pragma_page_size")
        if pages > pages_before:
            self.check_files()
            needed = (2 * pages - pages_before) * page_bytes - self.path.stat().st_size
            if needed > shutil.disk_usage(self.path).free:
                raise _disk_full(self.path, "no room is left for the database to grow")

    def empty_log(self) -> None:
        with self.writer_turn:
            self._log.checkpoint("TRUNCATE")

    def copy_to(self, target: Path) -> None:
        """Copy row by row, because the unused parts of a page can hold remains of deleted rows."""
        with translated_errors(self.path), ExitStack() as stack:
            try:
                source = self._connect()
                stack.callback(source.raw.close)
                source(NO_FLUSH)
            except StoreAway:  # the file was removed, so only an open connection still reaches the data
                stack.enter_context(self.writer_turn)
                source = self._writer
            try:
                check_pages(source)
                source("VACUUM INTO ?", str(target.resolve()))
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorname.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                    raise Damage(f"SQLite reports {str(error)!r}") from error
                raise
        with opened(target) as copy:  # FTS5 keeps the tokens of deleted items until it merges its segments
            for statement in (NO_FLUSH, "PRAGMA secure_delete = ON", MERGE_WORDS):
                copy(statement)

    def close(self) -> None:
        self._log.stop()
        with self.writer_turn:
            while self._idle_readers:
                self._idle_readers.pop().raw.close()
            # SQLite would leave the log of a replaced database behind, and later apply it to the new one.
            self._log.checkpoint("TRUNCATE")
            self._writer.raw.close()

    def _connect(self) -> Connection:
        self.check_files()  # or this would create a database, or open another one with our log
        return Connection(self.path)


def _open_writer(folder: DataFolder) -> Connection:
    folder.remove_partial_databases()
    if not folder.has_database():
        # The file is named only once it has tables, so that a killed start never leaves an empty database.
        with replacing(folder.database) as partial, closing(Connection(partial).raw) as blank:
            blank.execute(f"PRAGMA page_size = {PAGE_BYTES}")
            migrate(blank)
    writer = Connection(folder.database)
    try:
        if not format_version(writer.raw) and folder.indexes.exists():  # that folder is made after the tables
            raise folder.lost_database("has no tables")
        for path in (folder.database, *folder.log_files):
            make_private(path)
        for pragma in (
            "journal_mode = WAL",
            "synchronous = FULL",
            "foreign_keys = ON",
            "secure_delete = ON",
            "temp_store = MEMORY",
            "cache_size = -65536",
            "wal_autocheckpoint = 0",
            f"journal_size_limit = {LOG_BYTES // 2}",
        ):
            writer(f"PRAGMA {pragma}")
        migrate(writer.raw)
    except BaseException:
        writer.raw.close()
        raise
    return writer
