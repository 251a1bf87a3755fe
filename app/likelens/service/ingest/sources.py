"""The server's side of a sync: the reads that a plan needs, and the writes that apply it, other than its items."""

from collections import Counter
from itertools import chain
from typing import Any

from pydantic import ValidationError

from likelens.common.progress import Watch
from likelens.schemas.items import ItemInput
from likelens.schemas.sources import (
    CompareReply,
    CompareRequest,
    DelistRequest,
    MissingItems,
    MoveRequest,
    Source,
    SourceList,
    SourceRequest,
    SyncedPage,
    SyncState,
    SyncStep,
)
from likelens.service.collections import Collections, until_fresh
from likelens.service.embedding.inputs import Incoming
from likelens.service.ingest.ingest import build_write
from likelens.service.ingest.products import for_each_item
from likelens.store.protocol import Store
from likelens.store.records import Collection, Write

PAGE = 5000


class Sources:
    """Of one collection. With its key, every step fails once that collection has been dropped."""

    def __init__(
        self, store: Store, collections: Collections, name: str, key: int | None, check_cancelled: Watch = lambda: None
    ) -> None:
        self._store, self._tables, self._collections = store, store.tables, collections
        self._name, self._key, self._check_cancelled = name, key, check_cancelled

    def get_sync_state(self) -> SyncState:
        return self._tables.sources.get_state(self._find_collection())

    def compare_items(self, request: CompareRequest) -> CompareReply:
        self._check_cancelled()  # a job spends most of its planning here
        if not (collection := self._find_collection()):
            return CompareReply(actions=["add" if _parse_write(item) else "fail" for item in request.items])
        unchanged = self._tables.sources.find_unchanged(collection, request.items)
        indexes = [index for index in range(len(request.items)) if index not in unchanged]
        writes = [_parse_write(request.items[index]) for index in indexes]
        # A row of values that names a label or a SKU is compared with the first of its items.
        targets = iter(for_each_item(self._store, collection, [write for write in writes if write]))
        writes = [write and next(targets)[0] for write in writes]
        reply = self._tables.sources.compare(collection, writes, request.include_values)
        actions = dict(zip(indexes, reply.actions, strict=True))
        return CompareReply(
            actions=[actions.get(index, "unchanged") for index in range(len(request.items))],
            changes=[change.model_copy(update={"index": indexes[change.index]}) for change in reply.changes],
            listed_counts=Counter(chain.from_iterable(unchanged.values())) + Counter(reply.listed_counts),
        )

    def find_missing_items(self, request: DelistRequest) -> MissingItems:
        return self._tables.delisting.find_missing(self._get_collection(), request)

    def synced_files(self, source: str, after: str | None = None) -> SyncedPage:
        return self._tables.sources.page(self._get_collection(), source, int(after or 0), PAGE)

    def claim_source(self, request: SourceRequest) -> Source:
        self._key = self._key or self._collections.for_writing(self._name).key
        return until_fresh(lambda: self._tables.sources.claim(self._get_collection(), request))

    def move_files(self, request: MoveRequest) -> None:
        until_fresh(lambda: self._tables.sources.move(self._get_collection(), request))

    def prune_files(self, ids: list[str], step: SyncStep | None = None) -> int:
        return self._tables.items.prune(self._get_collection(), ids, step or SyncStep())

    def prune_delisted(self, request: DelistRequest) -> int:
        return self._tables.delisting.prune(self._get_collection(), request)

    def all(self) -> SourceList:
        return SourceList(sources=self._tables.sources.all(self._get_collection()))

    def _find_collection(self) -> Collection | None:
        """Return None for a collection that the sync is yet to create."""
        return self._get_collection() if self._key else self._tables.catalog.find(self._name)

    def _get_collection(self) -> Collection:
        return self._collections.for_writing(self._name, self._key or self._tables.catalog.get(self._name).key)


def _parse_write(fields: dict[str, Any]) -> Write | None:
    try:
        return build_write(Incoming(ItemInput.model_validate(fields)), None)
    except ValidationError:
        return None
