"""The store as one key sees it. This is the one place where collections, items and fields are hidden.

Each class has only the reading methods of its counterpart that are written out here, and refuses all others.
"""

import time
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any

from likelens.common.pipelines import batched
from likelens.errors import Forbidden
from likelens.filters import Condition, Filter
from likelens.service.access.cursors import decode_cursor, encode_cursor
from likelens.service.access.grants import AllowList, Grant
from likelens.service.access.visibility import NEVER, Visibility, get_visibility
from likelens.service.embedding.recipes import parsed
from likelens.store.protocol import Store
from likelens.store.records import Collection, Counting, Counts, Hit, IndexStatus, Item, Query, Space, Stale, space_keys
from likelens.store.tables.items import PAGE
from likelens.store.tables.sql import pack, to_json

EXACT_COUNT_LIMIT = 2000  # in a larger collection, `estimate_count` is cached
COUNT_CACHE_SECONDS = 60
MAX_SAMPLE_DRAW = 200_000


@dataclass(frozen=True)
class ScopedSpace(Space):
    """It carries the rules that held when its collection was read, so a plain `Space` cannot be searched by mistake."""

    visibility: Visibility = field(kw_only=True, compare=False)


def get_space_visibility(space: Space) -> Visibility:
    if not isinstance(space, ScopedSpace):
        raise TypeError(f"The space {space.name} was not read through a scoped catalog.")
    return space.visibility


def check_all_items_visible(collection: Collection) -> None:
    if collection.hides_items:
        raise Forbidden(
            "restricted_key",
            f"This is computed from every item of {collection.name!r}, and a filter hides some from this key. "
            "Use a write key.",
        )


class ScopedStore(AllowList):
    def __init__(self, store: Store, grant: Grant) -> None:
        self._store = store
        self.tables = _ScopedTables(store, self, grant)

    def search(self, space: Space, queries: Sequence[Query]) -> list[list[Hit]]:
        visibility = get_space_visibility(space)
        by_identity = {id(query.filter): query.filter for query in queries}
        restricted = {identity: visibility.restrict_filter(where) for identity, where in by_identity.items()}
        rewritten = [
            replace(
                query,
                filter=restricted[id(query.filter)],
                group=query.group if query.group and visibility.can_query(query.group) else None,
                boosts=tuple(boost._replace(words=visibility.hide_fields(boost.words)) for boost in query.boosts),
            )
            for query in queries
        ]
        pages = self._store.search(space, rewritten)
        return [[hit._replace(item=visibility.project_item(hit.item)) for hit in hits] for hits in pages]

    def select(self, space: Space, where: Filter | None, after: int, limit: int) -> list[Item]:
        visibility = get_space_visibility(space)
        restricted = visibility.restrict_filter(where)
        assert restricted
        return [*map(visibility.project_item, self._store.select(space, restricted, after, limit))]

    def count_values(self, space: Space, request: Counting) -> Counts:
        visibility = get_space_visibility(space)
        rewritten = request._replace(
            filter=visibility.restrict_filter(request.filter),
            fields=tuple(filter(visibility.can_query, request.fields)),
            group=request.group if request.group and visibility.can_query(request.group) else None,
        )
        total, by_field = self._store.count_values(space, rewritten)
        return Counts(total, {name: by_field.get(name, []) for name in request.fields})

    def count_with_words(self, collection: Collection, tests: Sequence[Condition], most: int) -> list[int]:
        visibility = get_space_visibility(collection.image_space)
        rewritten = [*map(visibility.hide_condition, tests)]
        possible = [test for test in rewritten if test is not NEVER]
        where = visibility.item_filter if collection.hides_items else None
        counts = iter(self._store.count_with_words(collection, possible, most, where) if possible else ())
        return [0 if test is NEVER else next(counts) for test in rewritten]

    def index_status(self, space: Space) -> IndexStatus:
        status = self._store.index_status(space)
        return status._replace(bytes=0) if get_space_visibility(space).item_filter else status


class _ScopedTables(AllowList):
    def __init__(self, store: Store, scoped: ScopedStore, grant: Grant) -> None:
        self.catalog = catalog = _ScopedCatalog(store, scoped, grant)
        self.items = items = _ScopedItems(store, scoped, catalog)
        self.vectors = _ScopedVectors(store, catalog, items)
        self.duplicates = _ScopedDuplicates(store, items)
        self.blobs = _ScopedBlobs(store, catalog)


class _ScopedCatalog(AllowList):
    def __init__(self, store: Store, scoped: ScopedStore, grant: Grant) -> None:
        self._catalog, self._scoped, self._grant = store.tables.catalog, scoped, grant
        self._cached_counts: dict[int, tuple[str | None, float, int]] = {}  # by collection: digest, expiry, count

    def all(self) -> list[Collection]:
        names = filter(self._grant.allows_collection, self._catalog.names())
        return [collection for name in names if (collection := self.find(name))]

    def find(self, name: str) -> Collection | None:
        self._grant.check_collections(name)
        collection = self._catalog.find(name)
        return collection and self._apply_scope(collection)

    def get(self, name: str) -> Collection:
        self._grant.check_collections(name)
        return self._apply_scope(self._catalog.get(name))

    def count_items(self, collection: Collection, space: Space | None = None) -> int:
        if not collection.hides_items:
            return self._catalog.count_items(collection, space)
        return self._scoped.count_values(space or collection.image_space, Counting(None)).total

    def estimate_count(self, collection: Collection) -> int:
        if not collection.hides_items or collection.count <= EXACT_COUNT_LIMIT:
            return self.count_items(collection)
        digest = get_space_visibility(collection.image_space).digest
        cached = self._cached_counts.get(collection.key)
        if not cached or cached[0] != digest or cached[1] < time.monotonic():
            cached = digest, time.monotonic() + COUNT_CACHE_SECONDS, self.count_items(collection)
            self._cached_counts[collection.key] = cached
        return cached[2]

    def _apply_scope(self, collection: Collection) -> Collection:
        visibility = get_visibility(self._grant, collection)

        def scope_space(space: Space) -> Space:
            values: dict[str, Any] = vars(space) | {"regions": space.regions and scope_space(space.regions)}
            if space.model and parsed(space.model).local and not self._grant.can_write:
                values["model_name"] = PurePosixPath(parsed(space.model).source).name  # not the directory's path
            return ScopedSpace(**values, visibility=visibility)

        spaces = {space.key: scope_space(space) for space in collection.spaces}
        return replace(
            collection,
            spaces=tuple(spaces.values()),
            image_space=spaces[collection.image_space.key],
            text_space=collection.text_space and spaces[collection.text_space.key],
            hides_items=visibility.item_filter is not None,
        )


class _ScopedItems(AllowList):
    def __init__(self, store: Store, scoped: ScopedStore, catalog: _ScopedCatalog) -> None:
        self._tables, self._items, self._scoped, self._catalog = store.tables, store.tables.items, scoped, catalog
        self.image = self._items.image  # by content hash, which only a visible item gives

    def by_id(self, collection: Collection, ids: list[str]) -> dict[str, Item]:
        if collection.hides_items and ids:
            items = self._scoped.select(collection.image_space, Condition("id", "$in", tuple(ids)), 0, len(ids))
        else:
            items = self._project(collection, self._items.by_id(collection, ids).values())
        return {item.id: item for item in items}

    def by_key(self, keys: list[int]) -> list[Item]:
        """For items of one collection."""
        name = self._tables.catalog.find_name_by_items(keys)
        return self._keep_visible(self._catalog.get(name), self._items.by_key(keys)) if name else []

    def page(self, collection: Collection, after: int, limit: int, source: str | None = None) -> list[Item]:
        if collection.hides_items and not source:
            return self._scoped.select(collection.image_space, None, after, limit)
        found: list[Item] = []
        step = max(limit, PAGE) if collection.hides_items else limit
        while len(found) < limit and (items := self._items.page(collection, after, step, source)):
            found, after = found + self._keep_visible(collection, items), items[-1].key
        return found[:limit]

    def pages(self, collection: Collection) -> Iterator[list[Item]]:
        after = 0
        while page := self.page(collection, after, PAGE):
            yield page
            after = page[-1].key

    def _keep_visible(self, collection: Collection, items: list[Item]) -> list[Item]:
        if not collection.hides_items:
            return self._project(collection, items)
        keys = {item.key for item in items}
        return [item for item in self.by_id(collection, [item.id for item in items]).values() if item.key in keys]

    def _project(self, collection: Collection, items: Iterable[Item]) -> list[Item]:
        return [*map(get_space_visibility(collection.image_space).project_item, items)]


class _ScopedVectors(AllowList):
    def __init__(self, store: Store, catalog: _ScopedCatalog, items: _ScopedItems) -> None:
        self._vectors, self._catalog, self._items = store.tables.vectors, catalog, items
        self.of, self.regions = self._vectors.of, self._vectors.regions  # by item key, which only a visible item gives

    def sample(self, collection: Collection, size: int, seed: int) -> list[int]:
        """Ordered by a hash of the id, since an item's key depends on the hidden items that came before it."""
        if not collection.hides_items:
            return self._vectors.sample(collection, size, seed)
        visible_count = self._catalog.count_items(collection)
        draw_size = 2 * size * collection.count // max(1, visible_count)
        if visible_count <= 4 * size or draw_size > MAX_SAMPLE_DRAW:
            items = self._items.page(collection, 0, 4 * size)
        else:
            drawn = self._vectors.sample(collection, draw_size, seed)
            items = [item for keys in batched(drawn, PAGE) for item in self._items.by_key(keys)]
        items.sort(key=lambda item: zlib.crc32(item.id.encode(), seed))
        return [item.key for item in items[:size]]

    def with_items(self, collection: Collection, space: Space, after: int, limit: int) -> list[tuple[Any, ...]]:
        """`after`, and the first value of each row, are cursors."""
        after = decode_cursor(collection, after)
        while items := self._items.page(collection, after, limit):
            if vectors := self._vectors.of(space, [item.key for item in items]):
                return [
                    (encode_cursor(collection, key), item_id, label, to_json(metadata), original, pack(vectors[key]))
                    for key, item_id, label, metadata, _, _, original in items
                    if key in vectors
                ]
            after = items[-1].key
        return []


class _ScopedDuplicates(AllowList):
    def __init__(self, store: Store, items: _ScopedItems) -> None:
        self._duplicates, self._items = store.tables.duplicates, items
        self.image, self.originals = self._duplicates.image, self._duplicates.originals  # by content hash

    def ids(self, collection: Collection, contents: list[str]) -> dict[str, list[str]]:
        found = self._duplicates.ids(collection, contents)
        if not collection.hides_items:
            return found
        every_id = (item_id for ids in found.values() for item_id in ids)
        visible = {item_id for ids in batched(every_id, PAGE) for item_id in self._items.by_id(collection, ids)}
        return {content: kept for content, ids in found.items() if (kept := [each for each in ids if each in visible])}

    def decisions(self, collection: Collection) -> list[tuple[str, str]]:
        rows = self._duplicates.decisions(collection)
        if not collection.hides_items:
            return rows
        visible = self.ids(collection, [content for content, _ in rows])
        kept = [(content, decision) for content, decision in rows if content in visible]
        sizes, kept_sizes = (Counter(decision for _, decision in each) for each in (rows, kept))
        # A decision on one content is about its identical files, so a larger one must not shrink to that.
        return [(content, decision) for content, decision in kept if kept_sizes[decision] > 1 or sizes[decision] == 1]


class _ScopedBlobs(AllowList):
    """A blob, such as a duplicate scan, a report or trained weights, was computed from every item."""

    def __init__(self, store: Store, catalog: _ScopedCatalog) -> None:
        self._blobs, self._catalog = store.tables.blobs, catalog
        self.get_digest = self._blobs.get_digest

    def find(self, space: int, name: str) -> bytes | None:
        self._check_access(space)
        return self._blobs.find(space, name)

    def get(self, space: int, name: str) -> bytes:
        self._check_access(space)
        return self._blobs.get(space, name)

    def _check_access(self, space: int) -> None:
        collection = next((each for each in self._catalog.all() if space in space_keys([each])), None)
        if collection is None:
            raise Stale
        check_all_items_visible(collection)
