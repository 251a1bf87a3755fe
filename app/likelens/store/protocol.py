"""The interface that the service uses and that both stores implement."""

import secrets
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from likelens.common.arrays import Vectors
from likelens.common.progress import Progress
from likelens.errors import Unavailable
from likelens.filters import Condition, Filter
from likelens.store.records import (
    Collection,
    Counting,
    Counts,
    Hit,
    IndexGoal,
    IndexStatus,
    Item,
    Query,
    QueryKind,
    Space,
)
from likelens.store.tables import Tables

SampleQueries = Callable[[QueryKind], Vectors | None]
"""Gives realistic queries of a kind, if there are any besides the stored vectors."""


class StoreAway(Unavailable):
    """The database cannot be reached just now. Work that met this can go on once it is back."""


def new_replica() -> int:
    return secrets.randbits(63)


class Store(Protocol):
    tables: Tables
    """The plain SQL that every store shares."""
    replica: int
    """Tells this opening of the store from every other, past or present."""

    def live_replicas(self) -> set[int]:
        """The replicas that have the store open now, including this one."""

    def search(self, space: Space, queries: Sequence[Query]) -> list[list[Hit]]:
        """Filter, rank and fetch, each query as of one moment. Scores are true cosines."""

    def select(self, space: Space, where: Filter, after: int, limit: int) -> list[Item]:
        """The first items that pass, in order of key."""

    def count_values(self, space: Space, request: Counting) -> Counts: ...

    def count_with_words(
        self, collection: Collection, tests: Sequence[Condition], most: int, where: Filter | None = None
    ) -> list[int]:
        """How many items pass each `$contains` test, and `where`. Counting stops at `most`."""

    def delete_matching(self, collection: Collection, where: Filter) -> int: ...

    def index_status(self, space: Space) -> IndexStatus: ...

    def index_needs_work(self, space: Space, goal: IndexGoal) -> bool: ...

    def work_on_index(self, space: Space, goal: IndexGoal, samples: SampleQueries, progress: Progress) -> None:
        """Build, retrain, tune or save, while searches and writes go on."""

    def tidy(self) -> None:
        """Free the indexes of spaces that are gone."""

    def using_reserve(self) -> AbstractContextManager[None]:
        """Meanwhile, writes may use the disk space that is held back for deletions."""

    def backup(self, target: Path) -> None:
        """Write everything, as of one moment, to one file in the embedded store's format."""

    def check(self) -> None:
        """Raise unless the store is in working order."""

    def close(self) -> None: ...
