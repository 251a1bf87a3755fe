"""Reading and changing items."""

from collections.abc import Iterable, Iterator
from typing import Any

from likelens.client.base import Caller, Filter, path_to
from likelens.client.inputs import each_input
from likelens.common.pipelines import batched
from likelens.limits import MAX_BATCH
from likelens.schemas.items import Deleted, ItemPage, StoredItem


class ItemCalls(Caller):
    def get(self, id: str, *, vector: bool = False) -> StoredItem:
        """Return one item, with its vector if `vector` is true."""
        return self._call(StoredItem, "GET", path_to("items", id), params={"vector": vector})

    def page(
        self, after: str | None = None, limit: int = 100, filter: Filter | None = None, source: str | None = None
    ) -> ItemPage:
        """Return one page of items. Pass the reply's `next` as `after` for the next page."""
        params = {"after": after, "limit": limit, "filter": filter, "source": source}
        return self._call(ItemPage, "GET", "/items", params=params)

    def items(self, filter: Filter | None = None, *, source: str | None = None) -> Iterator[StoredItem]:
        """Every item, page by page."""
        after: str | None = "0"
        while after:
            page = self.page(after, 2000, filter, source)
            yield from page.items
            after = page.next

    def update(self, /, id: str, **changes: Any) -> StoredItem:
        """Change `label` or `metadata`. None removes."""
        return self._call(StoredItem, "PATCH", path_to("items", id), changes, repeatable=True)

    def delete(self, ids: str | Iterable[str] = (), *, filter: Filter | None = None, keep: str | None = None) -> int:
        """Returns how many were deleted. With `keep`, the ids are its copies, and they stay if it is gone."""
        bodies = [{"ids": batch, "filter": filter, "keep": keep} for batch in batched(each_input(ids), MAX_BATCH)]
        if filter is not None and not bodies:
            bodies = [{"filter": filter, "keep": keep}]
        return sum(self._call(Deleted, "POST", "/items/delete", body).deleted for body in bodies)

    def image(self, id: str, size: int | None = None) -> bytes:
        """Return an item's stored image."""
        return self._transport.read("GET", path_to("images", id), params={"size": size})
