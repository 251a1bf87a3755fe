"""Vectors: one for each item and space, or several in a space of regions.

A replaced vector gets a new, higher sequence number.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from likelens.common.arrays import Integers, Vectors
from likelens.store.records import FLOAT_BUILDS, Collection, Slot, Space, StoredVector
from likelens.store.tables.compact import compact
from likelens.store.tables.sql import UNINDEXED_SPACE, Packed, Sql, Table, check_version, pack, unpack

SLOTS = "SELECT item, content, seq, build FROM vectors JOIN items ON items.key = item"
READ_STEP = 4096
PART_SHIFTS = np.array([0, 8, 16, 24, 32])  # a byte for each edge of a box, and one for its number


def insert_vectors(sql: Sql, by_item: dict[int, dict[int, StoredVector]]) -> None:
    rows = (
        (space, item, stored.build, *packed)
        for item, by_space in by_item.items()
        for space, stored in by_space.items()
        for packed in _packed(stored)
    )
    sql.many("INSERT INTO vectors (space, item, build, vector, part) VALUES (?, ?, ?, ?, ?)", rows)


def _packed(stored: StoredVector) -> Iterable[tuple[Packed, int]]:
    if stored.boxes is None:
        return [(pack(stored.vector), 0)]
    fields = np.column_stack([np.rint(stored.boxes * 255), np.arange(len(stored.boxes)) + 1]).astype(np.int64)
    return zip(map(Packed, compact(stored.vector)), (fields << PART_SHIFTS).sum(1).tolist(), strict=True)


def vectors_of_items(sql: Sql, items: list[int], space: int | None = None) -> dict[int, dict[int, StoredVector]]:
    """By item and space, in the form that `insert_vectors` takes."""
    where, values = (f"AND {UNINDEXED_SPACE} = ?", [space]) if space else ("", [])
    select = f"SELECT item, space, build, vector, part FROM vectors WHERE item = ANY(?) {where} ORDER BY 1, 2, part"
    found: dict[int, dict[int, StoredVector]] = {item: {} for item in items}
    for (item, key), rows in groupby(sql(select, items, *values), itemgetter(0, 1)):
        *_, builds, blobs, parts = zip(*rows, strict=True)
        boxes = (np.array(parts)[:, None] >> PART_SHIFTS[:4] & 255) / np.float32(255) if parts[0] else None
        found[item][key] = StoredVector(unpack(blobs)[0] if boxes is None else unpack(blobs), builds[0], boxes)
    return found


def vectors_at(sql: Sql, seqs: Integers) -> Vectors:
    """For sequence numbers in ascending order."""
    rows = sql("SELECT vector FROM vectors WHERE seq = ANY(?) ORDER BY seq", seqs.tolist())
    return unpack([vector for (vector,) in rows])


def stream(sql: Callable[..., list[Any]], space: int, after: int = 0) -> Iterator[tuple[Integers, Vectors]]:
    """Rows of (seq, item) and their vectors, in order, a batch at a time."""
    select = "SELECT seq, item, vector FROM vectors WHERE space = ? AND seq > ? ORDER BY seq LIMIT ?"
    while rows := sql(select, space, after, READ_STEP):
        after = rows[-1][0]
        yield np.array([row[:2] for row in rows], np.int64), unpack([row[2] for row in rows])


class VectorTable(Table):
    def of(self, space: Space, items: list[int]) -> dict[int, Vectors]:
        select = f"SELECT item, vector FROM vectors WHERE item = ANY(?) AND {UNINDEXED_SPACE} = ?"
        rows = self._read(select, items, space.key)
        return dict(zip((item for item, _ in rows), unpack([vector for _, vector in rows]), strict=True))

    def with_items(self, collection: Collection, space: Space, after: int, limit: int) -> list[tuple[Any, ...]]:
        """In order of key, rows of an item's key, id, label, metadata as JSON, original and packed vector."""
        return self._read(
            "SELECT key, id, label, metadata, original, vector FROM items JOIN vectors ON item = key"
            f" WHERE collection = ? AND key > ? AND {UNINDEXED_SPACE} = ? ORDER BY key LIMIT ?",
            *(collection.key, after, space.key, limit),
        )

    def regions(self, space: Space, items: list[int]) -> dict[int, StoredVector]:
        with self._database.read() as sql:
            return {item: each[space.key] for item, each in vectors_of_items(sql, items, space.key).items() if each}

    def in_short_reads(self, space: int) -> Iterator[tuple[Integers, Vectors]]:
        """Like `stream`, but with a transaction for each batch, so that no read lasts long."""
        return stream(self._read, space)

    def missing(self, collection: Collection, space: Space, after: int, limit: int) -> list[Slot]:
        """Items that have no vector in the space yet."""
        rows = self._read(
            "SELECT key, content FROM items WHERE collection = ? AND key > ?"
            " AND NOT EXISTS (SELECT 1 FROM vectors WHERE item = items.key AND space = ?) ORDER BY key LIMIT ?",
            *(collection.key, after, space.key, limit),
        )
        return [Slot(*row) for row in rows]

    def without_image(self, collection: Collection) -> int:
        lacks = "NOT EXISTS (SELECT 1 FROM images WHERE images.content = items.content)"
        return int(self._read(f"SELECT count(*) FROM items WHERE collection = ? AND {lacks}", collection.key)[0][0])

    def unchecked(self, space: Space, limit: int) -> list[Slot]:
        """Vectors of lower precision that no spot check has covered, oldest first."""
        where = f"space = ? AND seq > ? AND build IS NOT NULL AND build NOT IN {FLOAT_BUILDS}"
        rows = self._read(f"{SLOTS} WHERE {where} ORDER BY seq LIMIT ?", space.key, space.checked, limit)
        return [Slot(*row) for row in rows]

    def encoded(self, space: Space, limit: int) -> list[Slot]:
        """The newest vectors that came from an image."""
        where = "space = ? AND build IS NOT NULL"
        return [Slot(*row) for row in self._read(f"{SLOTS} WHERE {where} ORDER BY seq DESC LIMIT ?", space.key, limit)]

    def sample(self, collection: Collection, size: int, seed: int) -> list[int]:
        """The keys of a repeatable random sample of items."""
        # A quadratic hash of the key: cheap, portable, and free of the strides that a linear one has.
        mixed = "((key + ?) * 48271 % 2147483647)"
        select = f"SELECT key FROM items WHERE collection = ? ORDER BY {mixed} * {mixed} % 1000003, key LIMIT ?"
        return [key for (key,) in self._read(select, collection.key, seed * 7919, seed * 7919, size)]

    def put(self, collection: Collection, work: Sequence[tuple[Slot, dict[int, StoredVector]]]) -> None:
        """Add or replace vectors, for those items whose content is still the same."""
        with self._changing(collection.name) as sql:
            check_version(sql, collection)
            now = dict(sql("SELECT key, content FROM items WHERE key = ANY(?)", [slot.item for slot, _ in work]))
            valid = {slot.item: by_space for slot, by_space in work if now.get(slot.item) == slot.content}
            pairs = [(item, space) for item, by_space in valid.items() for space in by_space]
            sql.many("DELETE FROM vectors WHERE item = ? AND space = ?", pairs)
            insert_vectors(sql, valid)
