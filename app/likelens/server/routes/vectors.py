from typing import Annotated, Any

from fastapi import Query, Response

from likelens.errors import InvalidInput
from likelens.schemas.fields import Name
from likelens.schemas.items import IndexReply
from likelens.schemas.vectors import MEDIA_TYPE, VectorItems, unpacked
from likelens.server.bodies import described, metered
from likelens.server.calls import After, CollectionCall, CollectionKey
from likelens.server.routing import BYTES, Role, Router

router = Router(tags=["items"])
SAFETENSORS: dict[int, Any] = {200: {"content": {MEDIA_TYPE: {}}}}


@router.on("GET", "/vectors", Role.READER, "bulk", response_class=Response, responses=SAFETENSORS)
async def list_vectors(
    call: CollectionCall,
    space: Annotated[Name | None, Query(description="By default, the one in use.")] = None,
    after: After = 0,
    collection_key: CollectionKey = None,
) -> Response:
    """A page of vectors as safetensors: the matrix `vectors`, and in the bytes `json` the items' values and `next`."""
    page = await call.run(call.service.backups.vector_page, call.collection, space, after, collection_key)
    return Response(page, media_type=MEDIA_TYPE)


@router.on("POST", "/index/vectors", Role.WRITER, "bulk", BYTES, openapi_extra=described(raw=True))
async def index_vectors(call: CollectionCall, collection_key: CollectionKey = None) -> IndexReply:
    """Like /index, with safetensors as the body: the matrix `vectors`, and in the bytes `json` `{"items", "space"}`."""

    def store(body: bytes) -> IndexReply:
        json, vectors, backbone_vectors = unpacked(body)
        sent = VectorItems.model_validate_json(metered(json))
        if len(sent.items) != len(vectors):
            raise InvalidInput("items_mismatch", f"There are {len(vectors)} vectors, but {len(sent.items)} items.")
        return call.service.ingest.index_vectors(call.collection, sent, vectors, collection_key, backbone_vectors)

    return await call.run(store, await call.request.body())
