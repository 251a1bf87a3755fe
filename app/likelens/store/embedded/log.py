"""Empties SQLite's log into the database, and notices when someone else has changed either file.

Until the log is emptied, both files still hold whatever was deleted or overwritten.
"""

import contextlib
import os
import sqlite3
import threading
import time
from pathlib import Path
from typing import Literal

from likelens.store.protocol import StoreAway

LOG_BYTES = 32 * 2**20
QUIET_SECONDS, LONGEST_SECONDS = 1, 5
WAIT_FOR_READERS_MS, WAIT_FOR_WRITERS_MS = 50, 30_000
SHARE_OF_TIME, BURST_SECONDS = 0.02, 0.25  # limits on the time that writers spend in immediate checkpoints


class Log:
    """Every method but `check_files` and `stop` must be called with the lock `writer_turn` held."""

    def __init__(self, database: Path, writer: sqlite3.Connection, writer_turn: threading.RLock) -> None:
        self._database, self._log = database, Path(f"{database.resolve()}-wal")
        self._writer, self._writer_turn = writer, writer_turn
        self._opened, self._opened_log = database.stat(), self._log.stat()
        self._stamp = self._current_stamp()  # only a checkpoint changes the database
        self._oldest_write: float | None = 0  # a crash may have left writes in the log
        self._newest_write = self._budget_spent_until = 0.0
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._empty_in_time, name="log", daemon=True)
        self._thread.start()

    def check_files(self) -> None:
        """Raise if either file was removed or replaced. SQLite would go on writing to it, and those writes be lost."""
        stamp, now = self._stamp, self._current_stamp()
        # A stamp that is unset, or is set anew meanwhile, means that a checkpoint ran.
        if now is None or (stamp not in (None, now) and stamp is self._stamp):
            raise _file_replaced(self._database)
        with contextlib.suppress(OSError):
            if os.path.samestat(self._log.stat(), self._opened_log):
                return
        raise _file_replaced(self._log)

    def after_commit(self, has_erased: bool) -> None:
        """Checkpoint at once after an erasure, so that the data is gone before the reply, if the time budget allows."""
        self._newest_write = start = time.monotonic()
        if self._oldest_write is None:
            self._oldest_write = start
        if has_erased and self._budget_spent_until < start + BURST_SECONDS / SHARE_OF_TIME:
            self.checkpoint("TRUNCATE")
            self._budget_spent_until = max(self._budget_spent_until, start) + (time.monotonic() - start) / SHARE_OF_TIME
        elif self._log.stat().st_size > LOG_BYTES:
            self.checkpoint("PASSIVE")

    def checkpoint(self, mode: Literal["PASSIVE", "TRUNCATE"]) -> None:
        """Copy the log into the database. Searches do not wait for this, and a failure loses no data."""
        if self._stamp and self._current_stamp() not in (None, self._stamp):
            return  # our pages would ruin whatever was copied over the database
        self._stamp = None
        with contextlib.suppress(sqlite3.DatabaseError):
            self._writer.execute(f"PRAGMA busy_timeout = {WAIT_FOR_READERS_MS}")
            try:
                [(blocked, _, _)] = self._writer.execute(f"PRAGMA wal_checkpoint({mode})")
                if mode == "TRUNCATE" and not blocked:
                    self._oldest_write = None
            finally:
                self._writer.execute(f"PRAGMA busy_timeout = {WAIT_FOR_WRITERS_MS}")
        self._stamp = self._current_stamp()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _current_stamp(self) -> tuple[int, int] | None:
        """The database's size and time of change, or None if the open file was removed or replaced."""
        with contextlib.suppress(OSError):
            if os.path.samestat(now := self._database.stat(), self._opened):
                return now.st_size, now.st_mtime_ns
        return None

    def _empty_in_time(self) -> None:
        while not self._stopping.wait(QUIET_SECONDS / 2):
            now, oldest = time.monotonic(), self._oldest_write
            if oldest is not None and (now - self._newest_write > QUIET_SECONDS or now - oldest > LONGEST_SECONDS):
                with self._writer_turn:
                    self.checkpoint("TRUNCATE")
                    if self._oldest_write is not None:  # a long read is in the way
                        self._oldest_write = self._newest_write = now


def _file_replaced(path: Path) -> StoreAway:
    return StoreAway(
        "database_error",
        f"{path.name} was removed or replaced while the server ran, so writes are refused. "
        "Run `likelens backup` to save what the server still holds, and then restart it.",
    )
