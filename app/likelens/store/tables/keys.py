"""Stored API keys. A row has the SHA-256 of the secret, never the secret itself."""

import json

from likelens.errors import Conflict
from likelens.schemas.keys import KeyInfo
from likelens.store.tables.sql import Table

MAX_KEYS = 10_000


def get_blob_suffix(key_id: str) -> str:
    """The end of the name of each blob that is computed for one key, and deleted with it."""
    return f" of key {key_id}"


class Keys(Table):
    def add(self, digest: str, key: KeyInfo) -> None:
        with self._database.write() as sql:
            if sql("SELECT count(*) FROM api_keys")[0][0] >= MAX_KEYS:
                raise Conflict("too_many_keys", f"The server has {MAX_KEYS:,} keys, which is the limit. Revoke some.")
            insert = "INSERT INTO api_keys (id, digest, created, definition) VALUES (?, ?, ?, ?)"
            sql(insert, key.id, digest, key.created, key.model_dump_json(exclude={"id", "created"}))

    def read_all(self) -> dict[str, KeyInfo]:
        """By digest, oldest first."""
        rows = self._read("SELECT id, digest, created, definition FROM api_keys ORDER BY created, id")
        return {
            digest: KeyInfo(id=key_id, created=created, **json.loads(definition))
            for key_id, digest, created, definition in rows
        }

    def read_ids(self) -> set[str]:
        return {key_id for (key_id,) in self._read("SELECT id FROM api_keys")}

    def delete(self, key_id: str) -> bool:
        with self._database.write() as sql:
            if not sql("DELETE FROM api_keys WHERE id = ? RETURNING id", key_id):
                return False
            sql("DELETE FROM blobs WHERE name LIKE ?", f"%{get_blob_suffix(key_id)}")
            return True
