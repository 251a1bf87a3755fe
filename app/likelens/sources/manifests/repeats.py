"""Finds the rows that repeat an id or an image."""

import sqlite3


class FirstLines:
    """Where each text was first seen. It spills to disk, so that memory does not grow with the manifest."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)  # a generator may be resumed by any thread
        self._database.execute("CREATE TABLE seen (text TEXT PRIMARY KEY, line INTEGER) WITHOUT ROWID")

    def earlier(self, text: str, line: int) -> int | None:
        if self._database.execute("INSERT OR IGNORE INTO seen VALUES (?, ?)", (text, line)).rowcount:
            return None
        return int(self._database.execute("SELECT line FROM seen WHERE text = ?", (text,)).fetchone()[0])

    def close(self) -> None:
        self._database.close()
