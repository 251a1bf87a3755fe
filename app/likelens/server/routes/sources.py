from likelens.schemas.fields import Identifier
from likelens.schemas.items import Deleted
from likelens.schemas.sources import (
    CompareReply,
    CompareRequest,
    DelistRequest,
    MissingItems,
    MoveRequest,
    PruneRequest,
    Source,
    SourceList,
    SourceRequest,
    SyncedPage,
    SyncState,
)
from likelens.server.calls import After, CollectionCall, CollectionKey
from likelens.server.routing import LISTS, Role, Router

router = Router(tags=["sources"])


@router.on("GET", "/sources", Role.WRITER, "quick")
async def list_sources(call: CollectionCall) -> SourceList:
    """The folders and URLs that the collection was synced from."""
    return await call.run(call.service.sources(call.collection, None).all)


@router.on("GET", "/sources/state", Role.WRITER, "quick")
async def get_sync_state(call: CollectionCall, collection_key: CollectionKey = None) -> SyncState:
    """What is stored about each directory and manifest. Call it before taking a snapshot."""
    return await call.run(call.service.sources(call.collection, collection_key).get_sync_state)


@router.on("POST", "/sources/compare", Role.WRITER, "bulk", LISTS)
async def compare_items(
    call: CollectionCall, body: CompareRequest, collection_key: CollectionKey = None
) -> CompareReply:
    """What /index would do with these items. Nothing is stored."""
    return await call.run(call.service.sources(call.collection, collection_key).compare_items, body)


@router.on("POST", "/sources/missing", Role.WRITER, "bulk", LISTS)
async def find_missing_items(
    call: CollectionCall, body: DelistRequest, collection_key: CollectionKey = None
) -> MissingItems:
    """The items that a manifest listed before and that are not in `ids` or `origins`. Nothing is stored."""
    return await call.run(call.service.sources(call.collection, collection_key).find_missing_items, body)


@router.on("POST", "/sources", Role.WRITER, "quick", LISTS)
async def claim_source(call: CollectionCall, body: SourceRequest, collection_key: CollectionKey = None) -> Source:
    """Begin to apply a sync. The reply has the source's name, which its ids start with, and its column types."""
    return await call.run(call.service.sources(call.collection, collection_key).claim_source, body)


@router.on("GET", "/sources/files", Role.WRITER, "quick")
async def list_synced_files(
    call: CollectionCall, source: Identifier, after: After = 0, collection_key: CollectionKey = None
) -> SyncedPage:
    """A page of the source's files as they were last synced, with those whose items were deleted."""
    return await call.run(call.service.sources(call.collection, collection_key).synced_files, source, str(after))


@router.on("POST", "/sources/moves", Role.WRITER, "quick", LISTS, status_code=204)
async def move_files(call: CollectionCall, body: MoveRequest, collection_key: CollectionKey = None) -> None:
    """Carry the edits or the deletion of renamed files over to their new ids. The old items stay until pruned."""
    await call.run(call.service.sources(call.collection, collection_key).move_files, body)


@router.on("POST", "/sources/prune", Role.WRITER, "quick")
async def prune_files(call: CollectionCall, body: PruneRequest, collection_key: CollectionKey = None) -> Deleted:
    """Delete items whose files are gone. Unlike a user's deletion, this does not keep a later sync from adding them."""
    return Deleted(
        deleted=await call.run(call.service.sources(call.collection, collection_key).prune_files, body.ids, body)
    )


@router.on("POST", "/sources/delist", Role.WRITER, "bulk", LISTS)
async def prune_delisted(call: CollectionCall, body: DelistRequest, collection_key: CollectionKey = None) -> Deleted:
    """Prune the items that a manifest listed before and lists no more. Refused with looks_cut if many are gone."""
    sources = call.service.sources(call.collection, collection_key)
    return Deleted(deleted=await call.run(sources.prune_delisted, body))
