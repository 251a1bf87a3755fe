"""Transactions on a pool of connections."""

import contextlib
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager

import psycopg
from pydantic import SecretStr

from likelens.errors import Overloaded, Unavailable
from likelens.store.commits import note_commit
from likelens.store.postgres import locks
from likelens.store.postgres.connection import Connection, parse_url, translated_errors
from likelens.store.postgres.migrations import migrate
from likelens.store.postgres.watchdog import Watchdog

POOL_SIZE = 12
PATIENCE_SECONDS = 60
BEGIN_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY"
# Writers run one at a time and see all earlier commits. The timeout ends one that hangs, which frees the lock.
BEGIN_WRITE = f"""
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '{PATIENCE_SECONDS}s';
    SELECT pg_advisory_xact_lock({locks.WRITING})
"""


def has_tables(url: SecretStr) -> bool:
    with translated_errors(), closing(Watchdog(parse_url(url))) as watchdog, closing(watchdog.connect()) as raw:
        return bool(raw.execute("SELECT 1 FROM pg_tables WHERE schemaname = 'likelens'").fetchall())


def _require_own_sessions(watchdog: Watchdog) -> None:
    """Our locks and settings belong to a session. A pooler in transaction mode hands each statement to any."""
    with closing(watchdog.connect()) as first, closing(watchdog.connect()) as second:
        sessions = [each.execute("SELECT pg_backend_pid()").fetchone() for each in (first, second, first, first)]
    if sessions[0] == sessions[1] or {*sessions[2:]} != {sessions[0]}:
        raise Unavailable(
            "pooler_unsupported",
            "The database URL leads to a pooler in transaction mode, such as PgBouncer. "
            "Connect to PostgreSQL itself, or through a pool in session mode.",
        )


class PostgresDatabase:
    """A caller opens its own connection when none is idle, so both an outage and its end are noticed at once."""

    def __init__(self, url: SecretStr) -> None:
        self._watchdog = Watchdog(parse_url(url))
        self._idle: deque[Connection] = deque()
        self._slots = threading.Semaphore(POOL_SIZE)
        self._writer_turn = threading.Lock()  # waiting writers must not use up the pool
        with contextlib.ExitStack() as on_failure, translated_errors():
            on_failure.callback(self._watchdog.close)
            _require_own_sessions(self._watchdog)
            with closing(Connection(self._watchdog.connect())) as sql:
                migrate(sql)
            on_failure.pop_all()

    def read(self) -> AbstractContextManager[Connection]:
        return self._transaction(BEGIN_READ)

    @contextmanager
    def write(self) -> Iterator[Connection]:
        with self._writer_turn, self._transaction(BEGIN_WRITE) as sql:
            yield sql
            note_commit()

    def connect(self) -> Connection:
        """A connection outside the pool, which the caller closes."""
        sql = Connection(self._watchdog.connect())
        try:
            sql.use_schema()
        except BaseException:
            sql.close()
            raise
        return sql

    def close(self) -> None:
        self._watchdog.close()
        while self._idle:
            self._idle.pop().close()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        if not self._slots.acquire(timeout=PATIENCE_SECONDS):
            raise Overloaded("database_busy", "Every connection to PostgreSQL is in use. Try again.")
        try:
            with translated_errors():
                sql = self._begin(begin)
                try:
                    yield sql
                    sql.raw.commit()
                finally:
                    self._release(sql)
        finally:
            self._slots.release()

    def _begin(self, begin: str) -> Connection:
        while True:
            try:
                sql, was_idle = self._idle.pop(), True
            except IndexError:
                sql, was_idle = self.connect(), False
            try:
                sql.script(begin)
            except psycopg.Error:
                sql.close()
                if not was_idle:  # an idle one may date from before a restart
                    raise
            else:
                return sql

    def _release(self, sql: Connection) -> None:
        with contextlib.suppress(psycopg.Error):
            sql.raw.rollback()
        if sql.raw.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
            self._idle.append(sql)
        else:
            sql.close()
