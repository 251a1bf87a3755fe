from typing import Annotated

from fastapi import Body, Path

from likelens.schemas.collections import CollectionInfo, CollectionList, CollectionRequest
from likelens.schemas.fields import COLLECTION_NAME
from likelens.schemas.items import Deleted
from likelens.server.calls import ServerCall
from likelens.server.routing import Role, Router

router = Router(tags=["collections"])
CollectionInPath = Annotated[str, Path(pattern=COLLECTION_NAME)]


@router.on("GET", "/collections", Role.READER, "quick")
async def list_collections(call: ServerCall) -> CollectionList:
    return CollectionList(collections=await call.run(call.service.collections.describe_all))


@router.on("PUT", "/collections/{name}", Role.WRITER, "quick")
async def put_collection(
    call: ServerCall, name: CollectionInPath, body: Annotated[CollectionRequest | None, Body()] = None
) -> CollectionInfo:
    """Create a collection, or change its settings. Its model can be changed here only while it is empty."""
    return await call.run(call.service.collections.put, name, body or CollectionRequest(), call.readable_paths)


@router.on("GET", "/collections/{name}", Role.READER, "quick")
async def get_collection(call: ServerCall, name: CollectionInPath) -> CollectionInfo:
    return await call.run(call.service.collections.get, name)


@router.on("DELETE", "/collections/{name}", Role.WRITER, "quick")
async def delete_collection(call: ServerCall, name: CollectionInPath) -> Deleted:
    """Delete a collection with its items, spaces and jobs."""
    return Deleted(deleted=await call.run(call.service.collections.drop, name))
