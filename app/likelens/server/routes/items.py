from typing import Annotated, Any

from fastapi import Path, Query, Response
from starlette.convertors import PathConvertor, register_url_convertor

from likelens.errors import InvalidInput
from likelens.images import media_type
from likelens.limits import MAX_BATCH
from likelens.schemas.fields import Identifier, Name
from likelens.schemas.items import Deleted, DeleteRequest, IndexReply, ItemChanges, ItemPage, StoredItem
from likelens.schemas.prepared import Plan, PlanRequest, PreparedRequest
from likelens.server.bodies import ITEMS_BODY, described, filter_in, incoming_items, read_json
from likelens.server.calls import After, CollectionCall, CollectionKey
from likelens.server.routing import ITEMS, Role, Router
from likelens.service.items import no_such_item


class _AnyText(PathConvertor):
    regex = r"[\s\S]*"  # the usual `path` stops at a line break


register_url_convertor("any", _AnyText())
router = Router(tags=["items"])
JPEG_OR_PNG: dict[int, Any] = {200: {"content": {"image/jpeg": {}, "image/png": {}}}}
IMAGE_COST = 0.05  # a page of 20 thumbnails uses as much of a `rate_limit` as its search
THUMBNAIL_CACHE_SECONDS = 300
ItemId = Annotated[Identifier, Path(description="It may hold slashes.")]


@router.on("POST", "/index", Role.WRITER, "bulk", ITEMS, openapi_extra=ITEMS_BODY)
async def index(call: CollectionCall, collection_key: CollectionKey = None) -> IndexReply:
    """Add or update items. The reply comes once they are durable and searchable. A bad item fails alone.

    An item with an id and no image changes the values of that item, or of every item with that label or SKU.
    """
    async with incoming_items(call) as items:
        return await call.run(call.service.ingest.index, call.collection, items, collection_key)


@router.on("POST", "/index/plan", Role.WRITER, "quick")
async def plan_index(call: CollectionCall, body: PlanRequest, collection_key: CollectionKey = None) -> Plan:
    """For embedding elsewhere, as `likelens index --ray` does: the encoders to run, and the images that need none."""
    return await call.run(call.service.ingest.plan, call.collection, body.contents, collection_key)


@router.on("GET", "/index/blobs/{space}/{name}", Role.WRITER, "quick", response_class=Response)
async def get_blob(call: CollectionCall, space: Name, name: Name) -> Response:
    """One of the `blobs` that a plan lists for an encoder. Needs the read-write key."""
    blob = await call.run(call.service.spaces.blob, call.collection, space, name)
    return Response(blob, media_type="application/octet-stream")


@router.on("POST", "/index/prepared", Role.WRITER, "bulk", ITEMS, openapi_extra=described(PreparedRequest))
async def index_prepared(call: CollectionCall, collection_key: CollectionKey = None) -> IndexReply:
    """Store items that were embedded by a plan. If the plan no longer holds, nothing is stored: 409 plan_outdated."""
    body = await read_json(call, PreparedRequest)
    return await call.run(call.service.ingest.index_prepared, call.collection, body, collection_key)


@router.on("GET", "/items", Role.READER, "quick")
async def list_items(
    call: CollectionCall,
    after: After = 0,
    limit: Annotated[int, Query(ge=1, le=MAX_BATCH)] = 100,
    where: Annotated[str | None, Query(alias="filter", description="As in a search, in JSON.")] = None,
    source: Annotated[Identifier | None, Query(description="Only the files of this synced folder.")] = None,
) -> ItemPage:
    """A page of items, in order of first arrival."""
    if where and source:
        raise InvalidInput("invalid_request", "Give either a filter or a source.")
    return await call.run(call.service.items.page, call.collection, after, limit, filter_in(where), source)


@router.on("POST", "/items/delete", Role.WRITER, "quick")
async def delete_items(call: CollectionCall, body: DeleteRequest) -> Deleted:
    """Delete items by ids or by a filter, with their images and vectors."""
    return Deleted(deleted=await call.run(call.service.items.delete, call.collection, body))


@router.on("GET", "/items/{id:any}", Role.READER, "quick")
async def get_item(call: CollectionCall, id: ItemId, vector: bool = False) -> StoredItem:
    return await call.run(call.service.items.get, call.collection, id, vector)


@router.on("PATCH", "/items/{id:any}", Role.WRITER, "quick")
async def update_item(call: CollectionCall, id: ItemId, body: ItemChanges) -> StoredItem:
    """Change the label or metadata. Nothing is embedded again."""
    return await call.run(call.service.items.edit, call.collection, id, body)


@router.on("DELETE", "/items/{id:any}", Role.WRITER, "quick")
async def delete_item(call: CollectionCall, id: ItemId) -> Deleted:
    if not await call.run(call.service.items.delete, call.collection, DeleteRequest(ids=[id])):
        raise no_such_item(id)
    return Deleted(deleted=1)


@router.on(
    "GET", "/images/{id:any}", Role.SEARCHER, "quick", cost=IMAGE_COST, response_class=Response, responses=JPEG_OR_PNG
)
async def get_image(
    call: CollectionCall,
    id: ItemId,
    size: Annotated[int | None, Query(ge=1, le=8192, description="The longest side.")] = None,
    key: Annotated[str | None, Query(description="A search key, for an <img>, which cannot send a header.")] = None,
) -> Response:
    """The working copy, or a thumbnail of it."""
    image = await call.run(call.service.items.image, call.collection, id, size)
    caching = f"private, max-age={THUMBNAIL_CACHE_SECONDS}" if key else "private, no-cache"
    return Response(image, media_type=media_type(image), headers={"Cache-Control": caching})
