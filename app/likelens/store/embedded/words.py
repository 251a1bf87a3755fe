"""One collection's part of the FTS5 index of the items' tokens, which triggers keep in step."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from likelens.common.arrays import Integers, Mask
from likelens.filters import Condition
from likelens.store.embedded.database import Connection
from likelens.words.tokens import list_token_groups

MATCHING = "item_words WHERE item_words MATCH ?"
SAMPLE = 1000


@dataclass(frozen=True)
class Words:
    sql: Connection
    collection: int

    def keys(self, test: Condition) -> Integers:
        # One text is parsed several times as fast as a row for each key.
        [(keys,)] = self.sql(f"SELECT group_concat(rowid) FROM {MATCHING}", self._build_match(test))
        return np.fromstring(keys or "", np.int64, sep=",")

    def count(self, test: Condition, most: int) -> int:
        return self._first(test, most)[0]

    def density(self, test: Condition) -> float:
        """A quick guess at the share of items that pass, from how close together the first ones lie. 0 for a few."""
        count, span = self._first(test, SAMPLE)
        return count / span if count == SAMPLE else 0

    def among(self, keys: Integers, test: Condition) -> list[int]:
        groups = self._list_groups(test)
        rows = self.sql("SELECT key, words FROM items WHERE key = ANY(?)", keys.tolist())
        return [key for key, words in rows if all(any(token in words for token in group) for group in groups)]

    def count_allowed(self, test: Condition, is_allowed: Callable[[Integers], Mask], most: int) -> int:
        """Like `count`, for the items that pass a filter too."""
        select = f"SELECT group_concat(key) FROM (SELECT rowid AS key FROM {MATCHING} AND rowid > ? LIMIT ?)"
        count, after, step = 0, 0, max(most + most // 2, 16)
        while count < most:
            keys = np.fromstring(self.sql(select, self._build_match(test), after, step)[0][0] or "", np.int64, sep=",")
            count += int(is_allowed(keys).sum()) if len(keys) else 0
            if len(keys) < step:
                break
            after, step = int(keys.max()), 4 * step
        return min(count, most)

    def _first(self, test: Condition, most: int) -> tuple[int, int]:
        select = f"SELECT count(*), max(key) - min(key) FROM (SELECT rowid AS key FROM {MATCHING} LIMIT ?)"
        [(count, span)] = self.sql(select, self._build_match(test), most)
        return count, span

    def _build_match(self, test: Condition) -> str:
        return " AND ".join(f"({' OR '.join(group)})" for group in self._list_groups(test))

    def _list_groups(self, test: Condition) -> list[list[str]]:
        return list_token_groups(self.collection, test.field, map(str, test.operands))
