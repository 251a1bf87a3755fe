"""The Store on one folder."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from likelens.common.arrays import Integers, Mask
from likelens.common.data_folder import DataFolder
from likelens.common.progress import Progress
from likelens.filters import Condition, Filter
from likelens.store.embedded import maintenance, reserve
from likelens.store.embedded.boosts import rank_boosted
from likelens.store.embedded.cells import Cells
from likelens.store.embedded.database import Connection
from likelens.store.embedded.filtering import Filtering, columns_for
from likelens.store.embedded.indexes import Allowed
from likelens.store.embedded.mirror import View
from likelens.store.embedded.mirrors import MOST_COLUMNS, Mirrors
from likelens.store.embedded.ranking import rank, shortlists
from likelens.store.embedded.words import Words
from likelens.store.pages import Ranked, page_of
from likelens.store.protocol import SampleQueries, new_replica
from likelens.store.records import Boost, Collection, Counting, Counts, Hit, IndexGoal, IndexStatus, Item, Query, Space
from likelens.store.tables import Tables
from likelens.store.tables.items import DELETE_STEP, FoundItems, delete_items, items_by_key
from likelens.store.tables.sql import UNINDEXED_SPACE

QUERIES_A_PASS = 200  # each holds a mask of the whole space


class EmbeddedStore:
    def __init__(self, folder: DataFolder) -> None:
        self._ownership = folder.own()
        self._reserve, self._reserve_turn = folder.reserve, threading.Lock()
        try:
            reserve.release_if_full(self._reserve)
            self._mirrors = Mirrors(folder)
        except BaseException:
            self._ownership.release()
            raise
        reserve.hold(self._reserve)
        self._database = self._mirrors.database
        self.tables = Tables(self._database)
        self.replica = new_replica()

    def live_replicas(self) -> set[int]:
        return {self.replica}

    def search(self, space: Space, queries: Sequence[Query]) -> list[list[Hit]]:
        if not space.dimension:
            return [[] for _ in queries]
        pages: list[list[Hit]] = []
        while len(pages) < len(queries):
            pages += self._search(space, *_next_pass(queries[len(pages) : len(pages) + QUERIES_A_PASS]))
        return pages

    def _search(self, space: Space, queries: Sequence[Query], fields: set[str]) -> list[list[Hit]]:
        """Answers the first few queries, at least one."""
        with self._database.read() as sql:
            with self._mirrors.pinned(sql, space.key, fields) as mirror:
                filtering, view = Filtering(sql, mirror), mirror.view
                begun = filtering.begin_some([query.filter for query in queries])
                queries = queries[: len(begun)]
                grouped_by = {query.group for query in queries if query.group}
                groups = {field: mirror.columns[field].cells(len(view.seqs)) for field in grouped_by}

            is_regions = space.kind == "regions"  # each item then ranks by the best of its vectors

            def ranking(query: Query, among: Allowed, boost: Boost | None) -> list[Ranked]:
                cells = groups.get(query.group or "")
                cells = Cells.by_item(cells, view.items) if is_regions else cells
                best = partial(rank, sql, view, groups=cells, query=query)
                return rank_boosted(filtering, among, query, boost, best) if boost else best(among)

            pages, items, allowed = [], FoundItems(sql), [finish() for finish in begun]
            narrowed = allowed if is_regions else shortlists(sql, view, allowed, queries)
            for query, among in zip(queries, narrowed, strict=True):
                pages.append(items.hits(page_of(query, partial(ranking, query, among)), query.room))
        return pages

    def select(self, space: Space, where: Filter, after: int, limit: int) -> list[Item]:
        if not space.dimension:
            return []
        with self._database.read() as sql:
            with self._mirrors.pinned(sql, space.key, columns_for(where)) as mirror:
                view, finish = mirror.view, Filtering(sql, mirror).begin(where)
            return items_by_key(sql, _first_keys(view, finish(), after, limit))

    def count_values(self, space: Space, request: Counting) -> Counts:
        where, fields, group, limit = request
        if not space.dimension:
            return Counts(0, {field: [] for field in fields})
        columns = columns_for(where).union(fields, [group] if group else [])
        with self._database.read() as sql:
            with self._mirrors.pinned(sql, space.key, columns) as mirror:
                filtering = Filtering(sql, mirror)
                size, finish = len(mirror.view.seqs), filtering.begin(where)
                facets = {field: filtering.begin_facet(where, field) for field in fields}
                groups = mirror.columns[group].cells(size) if group else None
            allowed, values = finish(), {field: finish_facet() for field, finish_facet in facets.items()}
        positions = np.flatnonzero(allowed.mask if fields or groups else [])
        return Counts(
            groups.count_distinct(positions) if groups else allowed.count,
            {field: each.most_common(allowed.mask, positions, groups, limit) for field, each in values.items()},
        )

    def count_with_words(
        self, collection: Collection, tests: Sequence[Condition], most: int, where: Filter | None = None
    ) -> list[int]:
        space = collection.image_space
        with self._database.read() as sql:
            counts = [Words(sql, collection.key).count(test, 1 if where else most) for test in tests]
        if not (where and space.dimension and any(counts)):
            return counts
        with self._database.read() as sql:
            with self._mirrors.pinned(sql, space.key, columns_for(where)) as mirror:
                view, finish = mirror.view, Filtering(sql, mirror).begin(where)
            words, is_allowed = Words(sql, collection.key), partial(_test_keys, sql, view, finish())
            return [
                count and words.count_allowed(test, is_allowed, most) for test, count in zip(tests, counts, strict=True)
            ]

    def delete_matching(self, collection: Collection, where: Filter) -> int:
        space, deleted, after = collection.image_space, 0, 0
        while space.dimension:
            with self._mirrors.locked(space.key, columns_for(where)) as mirror, self._database.write() as sql:
                keys = _first_keys(mirror.view, Filtering(sql, mirror).begin(where)(), after, DELETE_STEP)
                deleted += delete_items(sql, keys)
            if len(keys) < DELETE_STEP:
                break
            after = keys[-1]
        self.tables.changed(collection.name)
        return deleted

    def index_status(self, space: Space) -> IndexStatus:
        mirror = self._mirrors.peek(space.key)
        return IndexStatus(mirror.index.kind, mirror.index.bytes) if mirror else IndexStatus("flat", 0)

    def index_needs_work(self, space: Space, goal: IndexGoal) -> bool:
        return maintenance.need(self._mirrors, space, goal) is not None

    def work_on_index(self, space: Space, goal: IndexGoal, samples: SampleQueries, progress: Progress) -> None:
        maintenance.work(self._mirrors, space, goal, samples, progress)

    def tidy(self) -> None:
        with self._reserve_turn:
            reserve.hold(self._reserve)

    @contextmanager
    def using_reserve(self) -> Iterator[None]:
        with self._reserve_turn:
            lent = reserve.release(self._reserve)
            try:
                self._database.empty_log()  # otherwise the room goes to a log that can then never be emptied
                yield
            finally:
                self._database.empty_log()
                reserve.hold(self._reserve, lent)

    def backup(self, target: Path) -> None:
        self._database.copy_to(target)

    def check(self) -> None:
        self._database.check_files()
        self.tables.catalog.names()

    def close(self) -> None:
        self._database.close()
        self._ownership.release()


def _next_pass(queries: Sequence[Query]) -> tuple[Sequence[Query], set[str]]:
    """As many of the queries as have room in memory for their columns, and those columns."""
    fields: set[str] = set()
    for count, query in enumerate(queries):
        wider = fields | columns_for(query.filter) | ({query.group} if query.group else set())
        if count and len(wider) > max(len(fields), MOST_COLUMNS):
            return queries[:count], fields
        fields = wider
    return queries, fields


def _test_keys(sql: Connection, view: View, allowed: Allowed, keys: Integers) -> Mask:
    """For the items with these keys that the space has, whether each is allowed."""
    positions = np.searchsorted(view.items, keys).clip(max=len(view.items) - 1)
    # Positions are in order of key, except where a vector was replaced or added later. Those need a lookup.
    is_found = (view.items[positions] == keys) & view.alive.mask[positions]
    select = f"SELECT seq FROM vectors WHERE item = ANY(?) AND {UNINDEXED_SPACE} = ?"
    seqs = [seq for (seq,) in sql(select, keys[~is_found].tolist(), view.space)]
    return allowed.mask.take(np.concatenate([positions[is_found], view.positions(seqs)]))


def _first_keys(view: View, allowed: Allowed, after: int, limit: int) -> list[int]:
    items = view.items
    wanted = allowed.mask & (items > after)
    # Positions are nearly in order of key, so the first few that pass bound the page, and little is left to sort.
    start = int(wanted.argmax()) if len(wanted) else 0
    first = items[start : start + 16 * limit][wanted[start : start + 16 * limit]][:limit]
    keys = items[wanted & (items <= first.max()) if len(first) == limit else wanted]
    if len(keys) > limit:
        keys = np.partition(keys, limit)[:limit]
    return sorted(keys.tolist())
