from typing import Annotated

from fastapi import Query

from likelens.schemas.evaluation import RecallReply
from likelens.schemas.fields import Name
from likelens.server.bodies import ITEMS_BODY, incoming_items
from likelens.server.calls import CollectionCall
from likelens.server.routing import QUERIES, Role, Router

router = Router(tags=["quality"])
LabelField = Annotated[Name, Query(description="What a right result shares with the query: `label` or a metadata key.")]
SpaceName = Annotated[Name | None, Query(description="Score this space's retrieval quality, without switching to it.")]
Details = Annotated[bool, Query(description="Also list how each query did.")]


@router.on("GET", "/metrics/recall", Role.READER, "bulk")
async def measure(
    call: CollectionCall, label_field: LabelField = "label", details: Details = False, space: SpaceName = None
) -> RecallReply:
    """The index's recall against exact search, and an estimate of retrieval quality from the stored labels."""
    return await call.run(call.service.evaluation.of_collection, call.collection, space, label_field, details)


@router.on("POST", "/metrics/recall", Role.READER, "bulk", QUERIES, openapi_extra=ITEMS_BODY)
async def measure_queries(
    call: CollectionCall, label_field: LabelField = "label", details: Details = False, space: SpaceName = None
) -> RecallReply:
    """Retrieval quality on labelled queries, sent as for /index. They are not stored."""
    async with incoming_items(call) as queries:
        return await call.run(call.service.evaluation.of_queries, call.collection, space, queries, label_field, details)
