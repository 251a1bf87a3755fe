"""The requests that plan and apply a sync."""

from typing import Any

from likelens.client.base import Caller
from likelens.schemas.items import Deleted
from likelens.schemas.sources import (
    CompareReply,
    CompareRequest,
    DelistRequest,
    MissingItems,
    MoveRequest,
    Source,
    SourceInfo,
    SourceList,
    SourceRequest,
    SyncedPage,
    SyncState,
    SyncStep,
)


class SyncCalls(Caller):
    _collection_key: int | None = None

    def sources(self) -> list[SourceInfo]:
        return self._call(SourceList, "GET", "/sources").sources

    def get_sync_state(self) -> SyncState:
        return self._call(SyncState, "GET", "/sources/state", params=self._tie)

    def compare_items(self, request: CompareRequest) -> CompareReply:
        return self._call(CompareReply, "POST", "/sources/compare", request, params=self._tie, repeatable=True)

    def find_missing_items(self, request: DelistRequest) -> MissingItems:
        return self._call(MissingItems, "POST", "/sources/missing", request, params=self._tie, repeatable=True)

    def synced_files(self, source: str, after: str | None = None) -> SyncedPage:
        return self._call(SyncedPage, "GET", "/sources/files", params=self._tie | {"source": source, "after": after})

    def claim_source(self, request: SourceRequest) -> Source:
        return self._call(Source, "POST", "/sources", request, params=self._tie, repeatable=True)

    def move_files(self, request: MoveRequest) -> None:
        self._transport.read("POST", "/sources/moves", content=request.model_dump_json(), params=self._tie)

    def prune_files(self, ids: list[str], step: SyncStep | None = None) -> int:
        return self._call(Deleted, "POST", "/sources/prune", dict(step or {}) | {"ids": ids}, params=self._tie).deleted

    def prune_delisted(self, request: DelistRequest) -> int:
        return self._call(Deleted, "POST", "/sources/delist", request, params=self._tie).deleted

    @property
    def _tie(self) -> dict[str, Any]:
        return {"collection_key": self._collection_key}
