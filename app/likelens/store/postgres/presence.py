"""Which replicas are alive. Each holds a lock, which PostgreSQL frees the moment that its connection ends."""

import contextlib
import threading

import psycopg

from likelens.store.postgres import locks
from likelens.store.postgres.connection import Connection, translated_errors
from likelens.store.postgres.database import PostgresDatabase


class Presence:
    def __init__(self, database: PostgresDatabase, replica: int) -> None:
        self._database, self._replica = database, replica
        self._lock = threading.Lock()
        with translated_errors():
            self._sql = self._take_lock()

    def live_replicas(self) -> set[int]:
        """Asking also restores this replica's own lock after an outage."""
        with self._lock, translated_errors():
            with contextlib.suppress(psycopg.OperationalError):
                return self._holders()
            self._sql.close()
            self._sql = self._take_lock()
            return self._holders()

    def close(self) -> None:
        with contextlib.suppress(psycopg.Error):  # closing frees it too, but only a moment later
            self._sql("SELECT pg_advisory_unlock_all()")
        self._sql.close()

    def _take_lock(self) -> Connection:
        sql = self._database.connect()
        # The lock is shared, since the server may not have noticed yet that our last connection is dead.
        sql("SELECT pg_advisory_lock_shared(?::bigint)", self._replica)
        return sql

    def _holders(self) -> set[int]:
        return {replica for (replica,) in self._sql(locks.HELD_BY_REPLICAS)}
