from typing import Annotated

from fastapi import Body, Query

from likelens.limits import MAX_BATCH
from likelens.schemas.duplicates import (
    SIMILAR_WITHIN,
    CheckReply,
    Closeness,
    DismissalPage,
    Dismissed,
    DismissRequest,
    DuplicateKind,
    DuplicatePage,
    ScanRequest,
)
from likelens.schemas.jobs import Job
from likelens.server.bodies import ITEMS_BODY, incoming_items
from likelens.server.calls import CollectionCall
from likelens.server.routing import LISTS, QUERIES, Role, Router

router = Router(tags=["duplicates"])
Offset = Annotated[int, Query(ge=0, description="Groups to skip.")]
Limit = Annotated[int, Query(ge=0, le=MAX_BATCH, description="Groups to list.")]


@router.on("POST", "/jobs/duplicates", Role.WRITER, "quick", status_code=202)
async def start_duplicate_scan(call: CollectionCall, body: Annotated[ScanRequest | None, Body()] = None) -> Job:
    """Scan the collection for duplicates. Nothing is deleted; GET /duplicates lists what was found."""
    return await call.run(call.service.duplicates.start, call.collection, body or ScanRequest())


@router.on("GET", "/duplicates", Role.READER, "quick")
async def list_duplicates(
    call: CollectionCall,
    offset: Offset = 0,
    limit: Limit = 100,
    kind: Annotated[DuplicateKind | None, Query(description="Only groups of this kind.")] = None,
) -> DuplicatePage:
    """The last finished scan, without the items that were deleted or dismissed since."""
    return await call.run(call.service.duplicates.page, call.collection, kind, offset, limit)


@router.on("POST", "/duplicates/dismiss", Role.WRITER, "quick", LISTS)
async def dismiss_duplicates(call: CollectionCall, body: DismissRequest) -> Dismissed:
    """Remember that these items are not duplicates of each other. The decision goes by content, not by id."""
    return await call.run(call.service.duplicates.dismiss, call.collection, body)


@router.on("GET", "/duplicates/dismissed", Role.READER, "quick")
async def list_dismissals(call: CollectionCall, offset: Offset = 0, limit: Limit = 100) -> DismissalPage:
    """The groups of items that were said not to be duplicates."""
    return await call.run(call.service.duplicates.dismissals, call.collection, offset, limit)


@router.on("POST", "/duplicates/check", Role.READER, "bulk", QUERIES, openapi_extra=ITEMS_BODY)
async def check_for_duplicates(call: CollectionCall, similar_within: Closeness = SIMILAR_WITHIN) -> CheckReply:
    """The stored duplicates of new images, sent as for /index. They are not stored."""
    async with incoming_items(call) as images:
        return await call.run(call.service.duplicates.check, call.collection, images, similar_within)
