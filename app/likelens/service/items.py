"""Reading, changing and deleting stored items."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from pydantic_core import to_json

from likelens import filters
from likelens.errors import NotFound, StorageFull
from likelens.images import thumbnail
from likelens.limits import MAX_REPLY_METADATA_BYTES
from likelens.schemas.items import DeleteRequest, ItemChanges, ItemPage, StoredItem
from likelens.service.collections import until_fresh
from likelens.service.full_disk import in_small_steps
from likelens.store.protocol import Store
from likelens.store.records import Collection, Item, Space
from likelens.store.tables import Tables
from likelens.store.tables.items import PAGE


def stored_item(tables: Tables, collection: Collection, item_id: str) -> Item:
    if item := tables.items.by_id(collection, [item_id]).get(item_id):
        return item
    raise no_such_item(item_id)


def no_such_item(item_id: str) -> NotFound:
    return NotFound("item_not_found", f"There is no item {item_id!r}.")


class Items:
    def __init__(self, store: Store) -> None:
        self._store, self._catalog, self._items = store, store.tables.catalog, store.tables.items

    def get(self, name: str, item_id: str, with_vector: bool) -> StoredItem:
        collection = self._catalog.get(name)
        item = stored_item(self._store.tables, collection, item_id)
        return self._shown([item], collection.image_space if with_vector else None)[0]

    def page(self, name: str, after: int, limit: int, where: dict[str, Any] | None, source: str | None) -> ItemPage:
        """In order of first arrival, so changes between pages neither repeat nor skip an item.

        A page of large items ends early.
        """
        parsed = filters.parse(where)

        def read(start: int, count: int) -> list[Item]:
            collection = self._catalog.get(name)
            if parsed:
                return self._store.select(collection.image_space, parsed, start, count)
            return self._items.page(collection, start, count, source)

        items: list[Item] = []
        size = 0
        while size < MAX_REPLY_METADATA_BYTES // 2:
            count = min(PAGE, limit - len(items))
            part = until_fresh(partial(read, items[-1].key if items else after, count + 1))
            items += part[:count]
            goes_on = len(part) > count
            if not goes_on or len(items) == limit:
                break
            size += len(to_json([item.metadata for item in part]))
        return ItemPage(items=self._shown(items), next=str(items[-1].key) if goes_on else None)

    def edit(self, name: str, item_id: str, changes: ItemChanges) -> StoredItem:
        item = self._items.edit(self._catalog.get(name), item_id, changes.model_dump(exclude_unset=True))
        if item is None:
            raise no_such_item(item_id)
        return self._shown([item])[0]

    def delete(self, name: str, request: DeleteRequest) -> int:
        where, ids, before = filters.parse(request.filter), request.ids or [], self._catalog.get(name)
        try:
            if where:
                return until_fresh(lambda: self._store.delete_matching(self._catalog.get(name), where))
            return self._items.delete(before, ids, request.keep)
        except StorageFull:
            doomed = where or filters.Condition("id", "$in", tuple(ids))

        def delete_some(count: int) -> bool:
            collection = self._catalog.get(name)
            found = self._store.select(collection.image_space, doomed, 0, count)
            return bool(found and self._items.delete(collection, [item.id for item in found], request.keep))

        in_small_steps(self._store, delete_some)
        return before.count - self._catalog.get(name).count

    def image(self, name: str, item_id: str, size: int | None) -> bytes:
        copy = self._items.image(stored_item(self._store.tables, self._catalog.get(name), item_id).content)
        if copy is None:
            raise NotFound("no_image", f"The item {item_id!r} was sent as a vector, so it has no image.")
        return thumbnail(copy, size) if size else copy

    def _shown(self, items: Sequence[Item], space: Space | None = None) -> list[StoredItem]:
        vectors = self._store.tables.vectors.of(space, [item.key for item in items]) if space else {}
        return [
            StoredItem(
                id=item.id,
                label=item.label,
                metadata=item.metadata,
                original=item.original,
                has_image=item.has_image,
                vector=vectors[item.key].tolist() if item.key in vectors else None,
            )
            for item in items
        ]
