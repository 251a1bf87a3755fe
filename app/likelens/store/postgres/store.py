"""The Store on one PostgreSQL database. It keeps nothing in memory, so no replica can fall behind another."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from pydantic import SecretStr

from likelens.common.progress import Progress
from likelens.errors import Conflict
from likelens.filters import Condition, Filter, both
from likelens.store.postgres import maintenance
from likelens.store.postgres.backups import read_backup, write_backup
from likelens.store.postgres.candidates import count_with_words, matching_keys
from likelens.store.postgres.database import PostgresDatabase
from likelens.store.postgres.facets import count_values
from likelens.store.postgres.indexes import parsed, state_of
from likelens.store.postgres.presence import Presence
from likelens.store.postgres.ranking import pages
from likelens.store.protocol import SampleQueries, new_replica
from likelens.store.records import Collection, Counting, Counts, Hit, IndexGoal, IndexStatus, Item, Query, Space
from likelens.store.tables import Tables
from likelens.store.tables.items import DELETE_STEP, FoundItems, delete_items, items_by_key


class PostgresStore:
    def __init__(self, url: SecretStr) -> None:
        self._database = PostgresDatabase(url)
        self.tables = Tables(self._database)
        self.replica = new_replica()
        self._presence = Presence(self._database, self.replica)

    def live_replicas(self) -> set[int]:
        return self._presence.live_replicas()

    def search(self, space: Space, queries: Sequence[Query]) -> list[list[Hit]]:
        if not space.dimension:
            return [[] for _ in queries]
        with self._database.read() as sql:
            found, items = pages(sql, state_of(sql, space), queries), FoundItems(sql)
            return [items.hits(page, query.room) for query, page in zip(queries, found, strict=True)]

    def select(self, space: Space, where: Filter, after: int, limit: int) -> list[Item]:
        with self._database.read() as sql:
            return items_by_key(sql, matching_keys(sql, state_of(sql, space), where, after, limit))

    def count_values(self, space: Space, request: Counting) -> Counts:
        with self._database.read() as sql:
            return count_values(sql, state_of(sql, space), request)

    def count_with_words(
        self, collection: Collection, tests: Sequence[Condition], most: int, where: Filter | None = None
    ) -> list[int]:
        with self._database.read() as sql:
            return count_with_words(sql, collection.key, [both(where, test) for test in tests], most)

    def delete_matching(self, collection: Collection, where: Filter) -> int:
        deleted, after = 0, 0
        while True:
            with self._database.write() as sql:
                keys = matching_keys(sql, state_of(sql, collection.image_space), where, after, DELETE_STEP)
                deleted += delete_items(sql, keys)
            if len(keys) < DELETE_STEP:
                self.tables.changed(collection.name)
                return deleted
            after = keys[-1]

    def index_status(self, space: Space) -> IndexStatus:
        with self._database.read() as sql:
            for (state,) in sql("SELECT index_state FROM spaces WHERE key = ? AND index_state IS NOT NULL", space.key):
                index = parsed(state)
                return IndexStatus(index.kind, sql("SELECT pg_relation_size(to_regclass(?))", index.name)[0][0] or 0)
        return IndexStatus("flat", 0)

    def index_needs_work(self, space: Space, goal: IndexGoal) -> bool:
        return maintenance.need(self._database, space, goal) is not None

    def work_on_index(self, space: Space, goal: IndexGoal, samples: SampleQueries, progress: Progress) -> None:
        maintenance.work(self._database, space, goal, samples, progress)

    def tidy(self) -> None:
        maintenance.tidy(self._database)

    def using_reserve(self) -> AbstractContextManager[None]:
        return nullcontext()  # the disk is PostgreSQL's

    def backup(self, target: Path) -> None:
        with self._database.read() as sql:
            write_backup(sql, target)

    def restore(self, source: Path) -> None:
        """Restore all of a checked backup, or nothing."""
        with self._database.write() as sql:
            if sql("SELECT 1 FROM collections"):
                raise Conflict("database_not_empty", "The database has collections. Restore into another one.")
            # A replica keeps trained weights by the key of their space, and a backup brings its own keys.
            if self.live_replicas() != {self.replica}:
                raise Conflict("database_in_use", "Another likelens process is using the database. Stop it first.")
            read_backup(sql, source)

    def check(self) -> None:
        self.live_replicas()
        self.tables.catalog.names()

    def close(self) -> None:
        self._presence.close()
        self._database.close()
