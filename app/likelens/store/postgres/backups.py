"""Copies every row between PostgreSQL and a file in the embedded format, with its keys."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from likelens.store.embedded import database as embedded
from likelens.store.embedded.migrations import migrate
from likelens.store.postgres.connection import Connection
from likelens.store.tables.compact import compact
from likelens.store.tables.sql import Packed, unpack

NOT_COPIED = ("count", "index_token")  # triggers count the rows as they arrive, and an index belongs to one store
NUMBERED = {"collections": "key", "spaces": "key", "items": "key", "vectors": "seq", "synced": "key"}


def write_backup(sql: Connection, target: Path) -> None:
    with embedded.opened(target) as file:
        file(f"PRAGMA page_size = {embedded.PAGE_BYTES}")
        file(embedded.NO_FLUSH)
        migrate(file.raw)
        file("BEGIN")
        for table, columns in _tables():
            with closing(sql.stream(_select(table, columns))) as rows:
                file.many(_insert(table, columns), map(_made_compact, rows) if table == "vectors" else rows)
        # Numbers are never used twice, not even those of rows that were deleted.
        file("DELETE FROM sqlite_sequence")
        for table, column in NUMBERED.items():
            [(last,)] = sql("SELECT pg_sequence_last_value(pg_get_serial_sequence(?, ?))", table, column)
            file("INSERT INTO sqlite_sequence (name, seq) VALUES (?, ?)", table, last or 0)
        file("COMMIT")


def read_backup(sql: Connection, source: Path) -> None:
    """Copy a backup into tables that hold no collection."""
    for table, _ in _tables():
        sql(f"DELETE FROM {table}")  # jobs and keys need no collection
    with embedded.opened(source) as file:
        for table, columns in _tables():
            rows = file.cursor(_select(table, columns))
            typed = (
                [Packed(value) if name == "vector" else value for name, value in zip(columns, row, strict=True)]
                for row in rows
            )
            sql.many(_insert(table, columns), typed)
        for table, column in NUMBERED.items():
            for (last,) in file("SELECT seq FROM sqlite_sequence WHERE name = ? AND seq > 0", table):
                sql("SELECT setval(pg_get_serial_sequence(?, ?), ?)", table, column, last)


def _made_compact(row: Sequence[Any]) -> Sequence[Any]:
    *others, vector, part = row
    return (*others, *compact(unpack([vector])), part) if part else row


def _tables() -> list[tuple[str, list[str]]]:
    """Each table after those that it refers to. The names come from our own migrations, never from the file."""
    with embedded.opened(Path(":memory:")) as blank:
        migrate(blank.raw)
        is_ours = "type = 'table' AND name NOT LIKE 'sqlite%' AND name NOT LIKE 'item_words%'"
        tables = blank(f"SELECT name FROM sqlite_schema WHERE {is_ours} ORDER BY rowid")
        columns = "SELECT name FROM pragma_table_info(?)"
        return [(table, [name for (name,) in blank(columns, table) if name not in NOT_COPIED]) for (table,) in tables]


def _select(table: str, columns: list[str]) -> str:
    order = f" ORDER BY {NUMBERED[table]}" if table in NUMBERED else ""
    return f"SELECT {', '.join(columns)} FROM {table}{order}"


def _insert(table: str, columns: list[str]) -> str:
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
