"""Large values that belong to a space: trained weights, int8 builds and reports."""

import hashlib
from functools import cached_property

from likelens.errors import NotFound
from likelens.store.records import Stale
from likelens.store.tables.sql import Sql, Table

PART_BYTES = 16 * 2**20


def put_blob(sql: Sql, space: int, name: str, data: bytes) -> None:
    sql("DELETE FROM blobs WHERE space = ? AND name = ?", space, name)
    parts = ((space, name, start, data[start : start + PART_BYTES]) for start in range(0, len(data), PART_BYTES))
    sql.many("INSERT INTO blobs (space, name, start, data) VALUES (?, ?, ?, ?)", parts)


class Blobs(Table):
    def put(self, space: int, name: str, data: bytes) -> None:
        with self._database.write() as sql:
            if not sql("SELECT 1 FROM spaces WHERE key = ?", space):
                raise Stale
            put_blob(sql, space, name, data)

    def replace(self, space: int, old: str, name: str, data: bytes) -> None:
        """Put a blob in the place of one with another name, if that is still there."""
        with self._database.write() as sql:
            if sql("DELETE FROM blobs WHERE space = ? AND name = ? RETURNING start", space, old):
                put_blob(sql, space, name, data)

    def delete(self, space: int, name: str) -> None:
        self._write("DELETE FROM blobs WHERE space = ? AND name = ?", space, name)

    def spaces_with(self, name: str) -> list[int]:
        return [space for (space,) in self._read("SELECT DISTINCT space FROM blobs WHERE name = ?", name)]

    def find(self, space: int, name: str) -> bytes | None:
        rows = self._read("SELECT data FROM blobs WHERE space = ? AND name = ? ORDER BY start", space, name)
        return b"".join(data for (data,) in rows) if rows else None

    @cached_property
    def _digests(self) -> dict[tuple[int, str], str]:
        return {}

    def get_digest(self, space: int, name: str) -> str:
        """The SHA-256 of a blob that never changes, such as trained weights. A space's key is never reused."""
        if (space, name) not in self._digests:
            self._digests[space, name] = hashlib.sha256(self.find(space, name) or b"").hexdigest()
        return self._digests[space, name]

    def get(self, space: int, name: str) -> bytes:
        data = self.find(space, name)
        if data is None:
            raise NotFound("not_stored", f"This space has no {name}.")
        return data
