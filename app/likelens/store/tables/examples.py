"""Users' photos that are learnt from and never found: those with feedback, and the vectors of recent queries."""

import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

from likelens.common.arrays import Vectors
from likelens.store.records import Collection
from likelens.store.tables.sql import Table, pack, unpack

Kind = Literal["feedback", "query"]
MOST_QUERIES = 4096
HELD_OUT_EVERY = 5
ALL_PHOTOS = ""  # the id of the tombstone that deleting all queries leaves


class Example(NamedTuple):
    id: str  # a digest, in hexadecimal
    label: str | None
    space: int  # of the vector; it may have been dropped since
    vector: Vectors
    has_image: bool = False
    created: float = 0

    @property
    def is_held_out(self) -> bool:
        return int(self.id, 16) % HELD_OUT_EVERY == 0


class Examples(Table):
    def put_feedback(self, collection: Collection, example: Example, image: bytes | None) -> bool:
        """A second word on one photo replaces the first, and keeps its picture. True if it has one."""
        rows = self._write(
            "INSERT INTO examples (collection, kind, id, label, space, packed, image, created)"
            " SELECT key, 'feedback', ?, ?, ?, ?, ?, ? FROM collections WHERE key = ?"
            " ON CONFLICT (collection, kind, id) DO UPDATE SET label = excluded.label, created = excluded.created,"
            " image = coalesce(excluded.image, examples.image) RETURNING length(image)",
            *(*example[:3], bytes(pack(example.vector)), image, time.time(), collection.key),
        )
        return any(length for (length,) in rows)

    def add_queries(self, collection: int, queries: Sequence[Example]) -> None:
        """Keep the newest, unless the collection has stopped keeping any."""
        with self._database.write() as sql:
            if sql("SELECT 1 FROM collections WHERE key = ? AND keep_queries = 1", collection):
                insert = "INSERT INTO examples (collection, kind, id, space, packed, created) VALUES (?, ?, ?, ?, ?, ?)"
                rows = (
                    (collection, "query", each.id, each.space, bytes(pack(each.vector)), each.created)
                    for each in queries
                )
                sql.many(f"{insert} ON CONFLICT DO NOTHING", rows)
                ours = "collection = ? AND kind = 'query'"
                newest = f"SELECT id FROM examples WHERE {ours} ORDER BY created DESC LIMIT {MOST_QUERIES}"
                sql(f"DELETE FROM examples WHERE {ours} AND id NOT IN ({newest})", collection, collection)

    def page(self, collection: Collection, kind: Kind, offset: int, limit: int) -> list[Example]:
        """The newest first."""
        rows = self._read(
            "SELECT id, label, space, packed, image IS NOT NULL, created FROM examples WHERE collection = ?"
            " AND kind = ? ORDER BY created DESC, id LIMIT ? OFFSET ?",
            *(collection.key, kind, limit, offset),
        )
        return [Example(*row[:3], unpack([row[3]])[0], bool(row[4]), row[5]) for row in rows]  # type: ignore[call-arg]

    def count(self, collection: Collection, kind: Kind) -> int:
        return int(
            self._read("SELECT count(*) FROM examples WHERE collection = ? AND kind = ?", collection.key, kind)[0][0]
        )

    def answered(self, collection: Collection, ids: list[str]) -> set[str]:
        select = "SELECT id FROM examples WHERE collection = ? AND kind = 'feedback' AND id = ANY(?)"
        return {each for (each,) in self._read(select, collection.key, ids)}

    def image(self, collection: Collection, example_id: str) -> bytes | None:
        select = "SELECT image FROM examples WHERE collection = ? AND kind = 'feedback' AND id = ?"
        return next((image for (image,) in self._read(select, collection.key, example_id)), None)

    def delete(self, collection: Collection, kind: Kind, example_id: str | None = None) -> int:
        """Delete one, or all of a kind. A tombstone tells each replica to drop the photos that it has in memory."""
        where, values = ("AND id = ?", [example_id]) if example_id else ("", [])
        delete = f"DELETE FROM examples WHERE collection = ? AND kind = ? {where} RETURNING id"
        with self._database.write() as sql:
            count = len(sql(delete, collection.key, kind, *values))
            if count or not example_id:
                sql(delete, collection.key, "tombstone", *values)  # that of ALL_PHOTOS replaces all others
                sql(
                    "INSERT INTO examples (collection, kind, id, space, packed, created)"
                    " SELECT key, 'tombstone', ?, 0, ?, ? FROM collections WHERE key = ?",
                    *(example_id or ALL_PHOTOS, b"", time.time(), collection.key),
                )
            return count

    def get_deletion_times(self, collection_key: int, ids: list[str]) -> dict[str, float | None]:
        """For each id, when its photo was last deleted. Replicas' clocks differ, so compare these only for equality."""
        select = "SELECT id, created FROM examples WHERE collection = ? AND kind = 'tombstone' AND id = ANY(?)"
        times = dict(self._read(select, collection_key, [*ids, ALL_PHOTOS]))
        return {example_id: times.get(example_id, times.get(ALL_PHOTOS)) for example_id in ids}
