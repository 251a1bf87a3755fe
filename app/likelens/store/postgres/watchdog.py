"""Notices a PostgreSQL that has stopped answering without closing its connections, as a paused one does.

No time limit on statements could do that, since building an index may take an hour.
"""

import os
import socket
import threading
import time
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import psycopg
from pydantic import SecretStr

from likelens.store.protocol import StoreAway

SUSPICIOUS_SECONDS = 2


class WatchedConnection(psycopg.Connection[Any]):
    waiting_since: float | None = None

    def wait(self, *arguments: Any, **options: Any) -> Any:
        self.waiting_since = time.monotonic()
        try:
            return super().wait(*arguments, **options)
        finally:
            self.waiting_since = None


class Watchdog:
    def __init__(self, address: SecretStr) -> None:
        self._address, self._is_silent = address, False
        self._connections: WeakSet[WatchedConnection] = WeakSet()
        self._listing, self._stopping = threading.Lock(), threading.Event()
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    def connect(self) -> WatchedConnection:
        if self._is_silent:  # or each caller in a queue would wait for its own timeout
            raise StoreAway("database_away", "Cannot reach PostgreSQL: it has stopped answering.")
        connection = self._open()
        with self._listing:
            self._connections.add(connection)
        return connection

    def close(self) -> None:
        self._stopping.set()

    def _open(self) -> WatchedConnection:
        try:
            address = self._address.get_secret_value()
            return WatchedConnection.connect(address, autocommit=True, cursor_factory=psycopg.RawCursor)
        except psycopg.errors.ConnectionTimeout:
            self._is_silent = True
            self._cut_all()
            raise

    def _watch(self) -> None:
        while not self._stopping.wait(SUSPICIOUS_SECONDS / 2):
            with self._listing:
                oldest = min(filter(None, (each.waiting_since for each in self._connections)), default=None)
            if self._is_silent or (oldest and time.monotonic() - oldest > SUSPICIOUS_SECONDS):
                try:
                    self._open().close()
                except psycopg.Error as error:  # a refusal is an answer too
                    self._is_silent = isinstance(error, psycopg.errors.ConnectionTimeout)
                else:
                    self._is_silent = False
                    self._stopping.wait(SUSPICIOUS_SECONDS)  # the statement is only a long one

    def _cut_all(self) -> None:
        """Whoever waits on one of them then gets the error of a lost connection."""
        with self._listing:
            for connection in self._connections:
                with suppress(psycopg.Error, OSError), socket.socket(fileno=os.dup(connection.fileno())) as own:
                    own.shutdown(socket.SHUT_RDWR)
