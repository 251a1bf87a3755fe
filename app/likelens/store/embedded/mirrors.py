"""Keeps the mirrors and the database in step, so that a search sees both at the same commit."""

import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from likelens.common.data_folder import DataFolder
from likelens.common.private_files import make_private
from likelens.store.embedded import index_files
from likelens.store.embedded.columns import Column
from likelens.store.embedded.database import Connection, SqliteDatabase
from likelens.store.embedded.index_types import new_index
from likelens.store.embedded.locks import ReadWriteLock
from likelens.store.embedded.mirror import FIELD_ROWS, Mirror
from likelens.store.records import Stale
from likelens.store.tables.vectors import READ_STEP

MOST_COLUMNS = 48
CELLS_A_STEP = 50_000
# Triggers on the writing connection note what each transaction touches, cascades included.
CHANGE_LOG = (
    "CREATE TEMP TABLE removed (space INTEGER, seq INTEGER)",
    "CREATE TEMP TABLE edited (item INTEGER)",
    "CREATE TEMP TRIGGER note_removed AFTER DELETE ON vectors"
    " BEGIN INSERT INTO removed VALUES (old.space, old.seq); END",
    "CREATE TEMP TRIGGER note_edited AFTER UPDATE ON items BEGIN INSERT INTO edited VALUES (new.key); END",
    "CREATE TEMP TRIGGER note_forgotten AFTER DELETE ON examples BEGIN INSERT INTO edited VALUES (0); END",  # no item
)


class Mirrors:
    """Locks are taken in this order: `_loading`, the database's `writer_turn`, `_visibility`."""

    def __init__(self, folder: DataFolder) -> None:
        self._folder = folder.indexes
        self._loaded: dict[int, Mirror] = {}
        self._warming: dict[int, Mirror] = {}  # these follow commits while their columns load, unseen by searches
        self._loading: defaultdict[int, threading.RLock] = defaultdict(threading.RLock)  # by space
        self._visibility = ReadWriteLock()
        self.database = SqliteDatabase(folder, self._follow_commit)
        try:
            with self.database.write() as sql:
                for statement in CHANGE_LOG:
                    sql(statement)
                wanted = {self.file_of(key) for (key,) in sql("SELECT key FROM spaces WHERE index_token IS NOT NULL")}
            self._folder.mkdir(mode=0o700, exist_ok=True)
            for leftover in {*self._folder.glob("space-*")} - wanted:
                leftover.unlink()
            for path in (self._folder, *wanted):
                make_private(path)
        except BaseException:
            self.database.close()
            raise

    def file_of(self, space: int) -> Path:
        return self._folder / f"space-{space}.faiss"

    def peek(self, space: int) -> Mirror | None:
        return self._loaded.get(space)

    def get(self, space: int, fields: Collection[str] = ()) -> Mirror:
        """The space's mirror with these columns, loaded if need be."""
        mirror = self._loaded.get(space)
        if mirror is None or not mirror.complete.issuperset(fields):
            with self._loading[space]:
                mirror = self._loaded.get(space) or self._load(space)
                self._load_columns(mirror, fields)
        return mirror

    @contextmanager
    def pinned(self, sql: Connection, space: int, fields: Collection[str]) -> Iterator[Mirror]:
        """Hold commits back, and start the reader's snapshot at the mirror's state. Keep it brief."""
        while True:
            mirror = self.get(space, fields)
            with self._visibility.shared():
                if self._loaded.get(space) is mirror and mirror.complete.issuperset(fields):
                    sql("SELECT 1 FROM spaces WHERE key = ?", space)  # a snapshot begins with its first read
                    yield mirror
                    return

    @contextmanager
    def locked(self, space: int, fields: Collection[str]) -> Iterator[Mirror]:
        """Hold the writers' lock, so that the mirror cannot change."""
        while True:
            mirror = self.get(space, fields)
            with self.database.writer_turn:
                if self._loaded.get(space) is mirror and mirror.complete.issuperset(fields):
                    yield mirror
                    return

    def replace(self, fresh: Mirror) -> None:
        """Put a newly built mirror to use, with the columns of the old one."""
        with self._loading[fresh.space]:
            with self.database.read() as sql:
                fresh.catch_up(sql)  # most of the catching up, while writes go on
            old = self._loaded.get(fresh.space)
            with self.database.writer_turn, self.database.read() as sql:
                if not sql("SELECT 1 FROM spaces WHERE key = ?", fresh.space):
                    raise Stale
                fresh.catch_up(sql)
                self._warming[fresh.space] = fresh
            try:
                self._load_columns(fresh, old.complete if old else ())
            finally:
                with self.database.writer_turn, self._visibility.exclusive():
                    if self._warming.pop(fresh.space, None):
                        self._loaded[fresh.space] = fresh

    def _load(self, space: int) -> Mirror:
        with self.database.read() as sql:
            rows = sql("SELECT dimension, index_token FROM spaces WHERE key = ?", space)
        if not rows:
            raise Stale
        [(dimension, token)] = rows
        saved = index_files.load(self.file_of(space), token) if token else None
        mirror = Mirror(space, *saved) if saved else Mirror(space, new_index("flat", dimension))
        self.replace(mirror)
        return mirror

    def _load_columns(self, mirror: Mirror, fields: Collection[str]) -> None:
        missing = [field for field in fields if field not in mirror.complete]
        if not missing:
            return
        with self.database.writer_turn, self._visibility.exclusive():
            surplus = max(0, len(mirror.columns) + len(missing) - MOST_COLUMNS)
            for field in [field for field in mirror.columns if field not in fields][:surplus]:
                mirror.complete.discard(field)
                del mirror.columns[field]
            missing += mirror.element_tables.find_outdated_fields(mirror.complete, missing)
            mirror.complete.difference_update(missing)
            mirror.element_tables.retain_fields(mirror.complete, missing)
            for field in missing:
                mirror.columns[field] = Column()
        select = f"{FIELD_ROWS} WHERE space = ? AND seq > ? ORDER BY seq LIMIT ?"
        after, end, step = 0, mirror.last_seq, min(READ_STEP, CELLS_A_STEP // len(missing))
        while after < end:
            # A step at a time, so that writes go on. They keep the new columns current themselves.
            with self.database.writer_turn, self.database.read() as sql:
                rows = sql(select, mirror.space, after, step)
                mirror.fill(missing, rows)
            time.sleep(0.0001)  # or this thread would take the lock again before a waiting writer has woken
            after = rows[-1][0] if rows else end
        mirror.complete.update(missing)

    @contextmanager
    def _follow_commit(self, sql: Connection) -> Iterator[None]:
        removed = sql("DELETE FROM removed RETURNING space, seq")
        edited = [item for (item,) in sql("DELETE FROM edited RETURNING item")]
        self.database.has_erased = bool(removed or edited)
        existing = {key for (key,) in sql("SELECT key FROM spaces")}
        following = [*self._loaded.values(), *self._warming.values()]
        mirrors = [mirror for mirror in following if mirror.space in existing]
        try:
            changes = [
                mirror.prepare(sql, [seq for space, seq in removed if space == mirror.space], edited)
                for mirror in mirrors
            ]
            with self._visibility.exclusive():
                yield
                for mirror, change in zip(mirrors, changes, strict=True):
                    mirror.apply(change)
                for space in {mirror.space for mirror in following} - existing:
                    self._loaded.pop(space, None)
                    self._warming.pop(space, None)
        except BaseException:
            with self._visibility.exclusive():
                for mirror in mirrors:
                    mirror.abandon()
            raise
        for space in {space for space, _ in removed} - existing:
            self.file_of(space).unlink(missing_ok=True)
