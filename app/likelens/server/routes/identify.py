from typing import Annotated

from fastapi import Path, Query, Response
from pydantic import TypeAdapter

from likelens.errors import InvalidInput
from likelens.images import media_type
from likelens.limits import MAX_BATCH
from likelens.schemas.fields import Identifier, Name
from likelens.schemas.identify import (
    Feedback,
    FeedbackPage,
    FeedbackRequest,
    IdentifyOptions,
    IdentifyReply,
    IdentifyRequest,
    Review,
    SuspectList,
)
from likelens.schemas.items import Deleted
from likelens.server.bodies import (
    BINARY,
    InUrl,
    described,
    filter_in,
    is_json,
    is_multipart,
    one_image,
    read_json,
    uploads,
)
from likelens.server.calls import After, CollectionCall, ServerCall
from likelens.server.routes.items import JPEG_OR_PNG
from likelens.server.routing import IMAGE_OR_TERM, Role, Router

router = Router(tags=["identify"])
LABEL: TypeAdapter[str | None] = TypeAdapter(Identifier | None)
Limit = Annotated[int, Query(ge=0, le=MAX_BATCH)]
PhotoId = Annotated[Name, Path()]


class IdentifyInUrl(InUrl, IdentifyOptions):
    pass


@router.on(
    "POST",
    "/identify",
    Role.SEARCHER,
    "quick",
    IMAGE_OR_TERM,
    openapi_extra=described(IdentifyRequest, raw=True, file=BINARY),
)
async def identify(call: ServerCall, options: Annotated[IdentifyInUrl, Query()]) -> IdentifyReply:
    """The product that an image shows, or null for "none of these". It is sent as for /search, or named in JSON."""
    identification = call.service.identifier
    if not is_json(call.request.headers):
        return await call.run(
            identification.identify_image, options.collection, await one_image(call), options.parsed()
        )
    body = await read_json(call, IdentifyRequest)
    names = call.request.query_params.keys() - {"collection"}
    if repeated := names.intersection(body.given(*body.model_fields_set)):
        raise InvalidInput(
            "invalid_request", f"Give {min(repeated)!r} in the query string or in the body, not in both."
        )
    in_url = {name: getattr(options.parsed(), name) for name in names}
    return await call.run(identification.identify_term, options.collection, body.term, body.model_copy(update=in_url))


@router.on(
    "POST",
    "/feedback",
    Role.WRITER,
    "quick",
    IMAGE_OR_TERM._replace(takes_raw=False),
    openapi_extra=described(FeedbackRequest, file=BINARY, label={"type": "string"}),
)
async def give_feedback(call: CollectionCall) -> Feedback:
    """Say which product a query showed, or null for none. The photo becomes an example, which no search returns."""
    if not is_multipart(call.request.headers):
        body = await read_json(call, FeedbackRequest)
        return await call.run(call.service.feedback.add_for_query, call.collection, body.query_id, body.label)
    async with uploads(call.request, "file") as (files, form):
        if len(files) > 1 or not files[0].read or form.keys() - {"file", "label"}:
            raise InvalidInput("invalid_request", "Send one image in the field `file`, and its `label`.")
        label = LABEL.validate_python(form.get("label") or None)
        return await call.run(call.service.feedback.add_for_image, call.collection, files[0].read(), label)


@router.on("GET", "/feedback", Role.WRITER, "quick")
async def list_feedback(call: CollectionCall, offset: After = 0, limit: Limit = 100) -> FeedbackPage:
    return await call.run(call.service.feedback.get_page, call.collection, offset, limit)


@router.on("DELETE", "/feedback/{id}", Role.WRITER, "quick")
async def delete_feedback(call: CollectionCall, id: PhotoId) -> Deleted:
    """Remove it with its photo. A space that was trained on it stays as it is."""
    return Deleted(deleted=await call.run(call.service.feedback.delete, call.collection, id))


@router.on("GET", "/queries", Role.WRITER, "quick")
async def review_queries(call: CollectionCall, limit: Limit = 20) -> Review:
    """The photos that this server has lately identified and that have no feedback, the most doubtful first."""
    return await call.run(call.service.identifier.list_unanswered_queries, call.collection, limit)


@router.on("GET", "/queries/{id}/image", Role.WRITER, "quick", response_class=Response, responses=JPEG_OR_PNG)
async def get_query_image(call: CollectionCall, id: PhotoId) -> Response:
    """The photo of a recent query, or of feedback."""
    image = await call.run(call.service.identifier.get_query_image, call.collection, id)
    return Response(image, media_type=media_type(image), headers={"Cache-Control": "no-store"})


@router.on("DELETE", "/queries", Role.WRITER, "quick")
async def forget_queries(call: CollectionCall) -> Deleted:
    """Forget the stored query vectors and the recent photos. Feedback stays."""
    return Deleted(deleted=await call.run(call.service.identifier.delete_queries, call.collection))


@router.on("GET", "/labels/suspects", Role.READER, "bulk")
async def list_suspects(
    call: CollectionCall,
    limit: Limit = 100,
    where: Annotated[str | None, Query(alias="filter", description="As in a search, in JSON.")] = None,
) -> SuspectList:
    """The items whose label is probably wrong, each with the label that fits."""
    return await call.run(call.service.identifier.list_label_errors, call.collection, filter_in(where), limit)
