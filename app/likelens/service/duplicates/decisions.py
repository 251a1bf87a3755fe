"""Users' decisions that items are not duplicates. They go by content, so they outlive a rename or a fresh index."""

import hashlib
from collections.abc import Iterable

from likelens.store.records import Collection
from likelens.store.tables import Tables


def decision_on(contents: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(sorted(contents)).encode()).hexdigest()


class Decisions:
    def __init__(self, tables: Tables, collection: Collection) -> None:
        self._of: dict[str, set[str]] = {}
        for content, decision in tables.duplicates.decisions(collection):
            self._of.setdefault(content, set()).add(decision)

    def of(self, content: str) -> set[str]:
        return self._of.get(content, set())

    def contents(self) -> dict[str, list[str]]:
        """Those of each decision."""
        found: dict[str, list[str]] = {}
        for content, decisions in sorted(self._of.items()):
            for decision in decisions:
                found.setdefault(decision, []).append(content)
        return found

    def separate(self, first: str, second: str) -> bool:
        """Two items with the same bytes count as separate only if the user dismissed just those identical files."""
        shared = self.of(first) & self.of(second)
        return bool(shared) and (first != second or decision_on([first]) in shared)
