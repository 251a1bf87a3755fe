"""One space in memory: its index, which positions are alive, and the columns that filters read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic_core import from_json

from likelens.common.arrays import Integers, Mask, Vectors, with_room
from likelens.filters import field_value
from likelens.store.embedded.columns import Column
from likelens.store.embedded.database import Connection
from likelens.store.embedded.elements import ElementTables
from likelens.store.embedded.indexes import Allowed, Index
from likelens.store.tables.sql import UNINDEXED_SPACE
from likelens.store.tables.vectors import stream, vectors_at

FIELD_ROWS = "SELECT seq, id, label, metadata FROM vectors JOIN items ON items.key = item"


@dataclass(frozen=True)
class View:
    """A mirror at one commit. Later writes leave it as it is."""

    space: int
    index: Index
    seqs: Integers  # each position's row in the vectors table, ascending
    items: Integers  # each position's item
    alive: Allowed

    @property
    def changes(self) -> int:
        """Additions and removals since the index was empty."""
        return len(self.seqs) + (len(self.seqs) - self.alive.count)

    def positions(self, seqs: Sequence[int] | Integers) -> Integers:
        return np.searchsorted(self.seqs, np.asarray(seqs, np.int64))

    def vectors(self, sql: Connection, positions: Integers) -> Vectors:
        """The true vectors, for positions in ascending order."""
        return vectors_at(sql, self.seqs[positions])


@dataclass(frozen=True)
class Change:
    """What a transaction did to a space."""

    added: Integers  # rows of (seq, item)
    removed: list[int]
    field_rows: list[Any]


class Mirror:
    def __init__(self, space: int, index: Index, seqs: Integers | None = None) -> None:
        self.space = space
        self.index = index
        self.columns: dict[str, Column] = {}
        self.element_tables = ElementTables()
        self.complete: set[str] = set()  # columns that are filled to the end
        self._seqs = np.empty(0, np.int64) if seqs is None else seqs
        self._items = np.zeros(len(self._seqs), np.int64)
        self.saved_size = len(self._seqs)
        self.columns_size = 0  # its size when the columns of common fields were last loaded
        self._publish(np.zeros(len(self._seqs), bool))

    @property
    def last_seq(self) -> int:
        return int(self.view.seqs[-1]) if len(self.view.seqs) else 0

    def catch_up(self, sql: Connection) -> None:
        """Add what is new, and mark what is gone. Only for a mirror that no search uses yet."""
        for added, vectors in stream(sql, self.space, self.last_seq):
            self.append(added, vectors)
        if sql("SELECT count FROM spaces WHERE key = ?", self.space) != [(self.view.alive.count,)]:
            self._mark_alive(sql)

    def append(self, added: Integers, vectors: Vectors) -> None:
        self.index.add(vectors)
        self.apply(Change(added, [], []))

    def prepare(self, sql: Connection, removed: list[int], edited: list[int]) -> Change:
        """Do the slow part of following a transaction. No search sees the result until `apply`."""
        added = [np.empty((0, 2), np.int64)]
        for rows, vectors in stream(sql, self.space, self.last_seq):
            self.index.add(vectors)
            added.append(rows)
        field_rows = []
        if self.columns:
            field_rows = sql(f"{FIELD_ROWS} WHERE space = ? AND seq > ?", self.space, self.last_seq)
            field_rows += sql(f"{FIELD_ROWS} WHERE item = ANY(?) AND {UNINDEXED_SPACE} = ?", edited, self.space)
        return Change(np.concatenate(added), [seq for seq in removed if seq <= self.last_seq], field_rows)

    def apply(self, change: Change) -> None:
        if len(change.added) or change.removed:
            alive = np.concatenate([self.view.alive.mask, np.ones(len(change.added), bool)])
            alive[self.view.positions(change.removed)] = False
            self._extend(change.added, alive)
        self.fill(list(self.columns), change.field_rows)

    def abandon(self) -> None:
        """The transaction failed, so what `prepare` put into the index must never be found."""
        uncommitted = self.index.size - len(self.view.seqs)
        self._extend(np.tile([self.last_seq, 0], (uncommitted, 1)), np.pad(self.view.alive.mask, (0, uncommitted)))

    def fill(self, fields: Sequence[str], rows: list[Any]) -> None:
        if not rows:
            return
        positions = self.view.positions([row[0] for row in rows])
        documents = from_json(f"[{','.join(row[3] for row in rows)}]")
        keys = {"id", "label", "metadata"}.union(*documents)
        self.element_tables.fill_rows({field: self.columns[field] for field in fields}, positions, documents)
        for field in fields:
            if self.columns[field].is_empty and keys.isdisjoint((field, field.partition(".")[0])):
                continue
            values = [
                field_value(field, row[1], row[2], document) for row, document in zip(rows, documents, strict=True)
            ]
            self.columns[field].set(positions, values)

    def _mark_alive(self, sql: Connection) -> None:
        select = "SELECT seq, item FROM vectors WHERE space = ? AND seq <= ?"
        rows: Any = np.fromiter(sql.cursor(select, self.space, self.last_seq), np.dtype((np.int64, 2)))
        alive = np.zeros(len(self.view.seqs), bool)
        positions = self.view.positions(rows[:, 0])
        alive[positions], self._items[positions] = True, rows[:, 1]
        self._publish(alive)

    def _extend(self, rows: Integers, alive: Mask) -> None:
        start, end = len(self.view.seqs), len(alive)
        self._seqs, self._items = with_room(self._seqs, end), with_room(self._items, end)
        self._seqs[start:end], self._items[start:end] = rows[:, 0], rows[:, 1]
        self._publish(alive)

    def _publish(self, alive: Mask) -> None:
        self.view = View(self.space, self.index, self._seqs[: len(alive)], self._items[: len(alive)], Allowed.of(alive))
