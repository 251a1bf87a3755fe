"""What the tables need from a database. Statements use `?` for a value and `= ANY(?)` for a list."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

import numpy as np

from likelens.common.arrays import Vectors
from likelens.errors import Conflict
from likelens.store.records import Collection, Stale
from likelens.store.tables.compact import expanded, is_compact

# No index matches a sum. So the planner starts from the other condition, and does not walk a whole space or collection.
UNINDEXED_SPACE, UNINDEXED_COLLECTION = "space + 0", "collection + 0"
TEXT_OR_LARGE_FLOAT = re.compile(r'"(?:[^"\\]|\\.)*"|(\d(?:\.\d+)?e\+\d+)')
INSERT = re.compile(r"(INSERT .* VALUES )(\([?, ]+\))(.*)")
ROWS_A_STATEMENT, BYTES_A_STATEMENT = 250, 16 * 2**20


class Packed(bytes):
    """A vector as little-endian floats, or in compact form. The class lets a database tell it from other bytes."""


class Sql(Protocol):
    def __call__(self, statement: str, *values: Any) -> list[Any]:
        """Run one statement and give its rows."""

    def many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None: ...


class Database(Protocol):
    def read(self) -> AbstractContextManager[Sql]:
        """One snapshot."""

    def write(self) -> AbstractContextManager[Sql]:
        """One transaction, durable on exit. Writers take turns."""


class Table:
    def __init__(self, database: Database, changed: Callable[[str], None] = lambda _: None) -> None:
        self._database, self._changed = database, changed

    @contextmanager
    def _changing(self, collection: str) -> Iterator[Sql]:
        """A transaction that may change a collection's vectors or spaces. Its commit is announced."""
        with self._database.write() as sql:
            yield sql
        self._changed(collection)

    def _read(self, statement: str, *values: Any) -> list[Any]:
        with self._database.read() as sql:
            return sql(statement, *values)

    def _write(self, statement: str, *values: Any) -> list[Any]:
        with self._database.write() as sql:
            return sql(statement, *values)


def check_version(sql: Sql, collection: Collection) -> None:
    if not sql("SELECT 1 FROM collections WHERE key = ? AND version = ?", collection.key, collection.version):
        raise Stale


def readable(version: int, newest: int) -> int:
    """The version of a stored format, unless it is too new for this release."""
    if version > newest:
        raise Conflict(
            "newer_format", f"The data has format {version}, and this release reads up to {newest}. Upgrade likelens."
        )
    return version


def many_rows_each(insert: str, rows: Iterable[Sequence[Any]]) -> Iterator[tuple[str, list[Any]]]:
    """Statements with their values. PostgreSQL runs its triggers, and FTS5 writes a segment, once for each."""
    start, marks, end = INSERT.findall(insert)[0]
    for batch in _batches(rows):
        yield start + ", ".join([marks] * len(batch)) + end, [value for row in batch for value in row]


def _batches(rows: Iterable[Sequence[Any]]) -> Iterator[list[Sequence[Any]]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += sum(len(value) for value in row if isinstance(value, bytes | str))
        if len(batch) == ROWS_A_STATEMENT or size >= BYTES_A_STATEMENT:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def to_json(value: Any) -> str:
    """Large floats are written in full, so that a database which reads decimals compares them as Python does."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    if "e+" not in text:
        return text
    return TEXT_OR_LARGE_FLOAT.sub(lambda match: f"{float(match[1]):.1f}" if match[1] else match[0], text)


def pack(vector: Vectors) -> Packed:
    return Packed(vector.astype("<f4", copy=False).tobytes())


def unpack(blobs: Sequence[bytes]) -> Vectors:
    """One row for each blob."""
    if blobs and is_compact(blobs[0]):
        return expanded(blobs)
    return np.frombuffer(b"".join(blobs), dtype="<f4").reshape(len(blobs), len(blobs[0]) // 4 if blobs else 0)
