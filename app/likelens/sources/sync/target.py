"""The collection that a source is synced into."""

from collections.abc import Iterator
from typing import Protocol

from likelens.schemas.sources import (
    CompareReply,
    CompareRequest,
    DelistRequest,
    MissingItems,
    MoveRequest,
    Source,
    SourceRequest,
    SyncedFile,
    SyncedPage,
    SyncState,
    SyncStep,
)


class SyncTarget(Protocol):
    """The client implements it over HTTP, and the server directly. A plan calls only the first four methods."""

    def get_sync_state(self) -> SyncState: ...
    def compare_items(self, request: CompareRequest) -> CompareReply: ...
    def find_missing_items(self, request: DelistRequest) -> MissingItems: ...
    def synced_files(self, source: str, after: str | None = None) -> SyncedPage: ...

    def claim_source(self, request: SourceRequest) -> Source: ...
    def move_files(self, request: MoveRequest) -> None: ...
    def prune_files(self, ids: list[str], step: SyncStep | None = None) -> int: ...
    def prune_delisted(self, request: DelistRequest) -> int: ...


def iterate_stored_files(target: SyncTarget, source_name: str) -> Iterator[tuple[str, SyncedFile]]:
    """Yield the source's files whose ids are made from their paths, each after its relative path."""
    prefix, after = f"{source_name}/", "0"
    while after:
        page = target.synced_files(source_name, after)
        yield from ((file.id.removeprefix(prefix), file) for file in page.files if file.id.startswith(prefix))
        after = page.next or ""
