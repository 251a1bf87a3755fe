from typing import Annotated

from fastapi import Query
from pydantic import BeforeValidator, Field

from likelens.errors import InvalidInput
from likelens.schemas.facets import FacetReply, FacetRequest, Fields
from likelens.schemas.search import (
    BatchReply,
    BatchSearch,
    EmbedReply,
    EmbedRequest,
    FitRequest,
    ObjectsReply,
    QuerySearch,
    SearchOptions,
    SearchReply,
    Term,
    TextSearch,
    Thresholds,
    VerifyReply,
)
from likelens.server.bodies import (
    BINARY,
    FILES,
    InUrl,
    described,
    is_multipart,
    one_image,
    read_json,
    uploads,
)
from likelens.server.calls import CollectionCall, ServerCall
from likelens.server.routing import BYTES, IMAGE, QUERIES, TERMS, Role, Router

router = Router(tags=["search"])


def _between_commas(given: list[str]) -> list[str]:
    return [field for each in given for field in each.split(",") if field]


class OptionsInUrl(InUrl, SearchOptions):
    facets: Annotated[Fields, BeforeValidator(_between_commas)] = Field(default=[], description="With commas.")


@router.on("POST", "/search", Role.SEARCHER, "quick", IMAGE, openapi_extra=described(raw=True, file=BINARY))
async def search_by_image(call: ServerCall, options: Annotated[OptionsInUrl, Query()]) -> SearchReply:
    """The items most like an image, sent as the multipart field `file` or as the raw body."""
    return await call.run(call.service.search.by_image, options.collection, await one_image(call), options.parsed())


@router.on("POST", "/search/objects", Role.SEARCHER, "bulk", IMAGE, openapi_extra=described(raw=True, file=BINARY))
async def search_objects(call: ServerCall, options: Annotated[OptionsInUrl, Query()]) -> ObjectsReply:
    """Each thing in a photo that the catalogue has, with its box and its results. It is sent as for /search."""
    return await call.run(call.service.search.objects, options.collection, await one_image(call), options.parsed())


@router.on("POST", "/search/text", Role.SEARCHER, "quick")
async def search_by_text(call: CollectionCall, body: TextSearch) -> SearchReply:
    """The items that a phrase names or describes best."""
    return await call.run(call.service.search.by_terms, call.collection, [Term(text=body.text)], body)


@router.on("POST", "/search/query", Role.SEARCHER, "quick", TERMS)
async def search_by_terms(call: CollectionCall, body: QuerySearch) -> SearchReply:
    """Search by weighted items, vectors, phrases and images. Items used as terms are left out of the results."""
    return await call.run(call.service.search.by_terms, call.collection, body.terms, body)


@router.on("POST", "/search/batch", Role.SEARCHER, "bulk", QUERIES, openapi_extra=described(BatchSearch, files=FILES))
async def search_batch(call: ServerCall, options: Annotated[OptionsInUrl, Query()]) -> BatchReply:
    """Many queries at once: JSON, or multipart `files` with options in the query string. One may fail alone."""
    if is_multipart(call.request.headers):
        async with uploads(call.request) as (files, _):
            return await call.run(call.service.search.batch_of_files, options.collection, files, options.parsed())
    if call.request.query_params.keys() - {"collection"}:
        raise InvalidInput("invalid_request", "With a JSON body, the options go in the body.")
    return await call.run(call.service.search.batch, options.collection, await read_json(call, BatchSearch))


@router.on("POST", "/facets", Role.SEARCHER, "quick")
async def facets(call: CollectionCall, body: FacetRequest) -> FacetReply:
    """The most common values of fields, with their counts. Each element of a list counts."""
    return await call.run(call.service.search.facets, call.collection, body)


@router.on("POST", "/verify", Role.READER, "quick", BYTES, openapi_extra=described(files=FILES))
async def verify(call: CollectionCall) -> VerifyReply:
    """Whether two images show the same identity, by a threshold fitted on the collection's labels."""
    async with uploads(call.request) as (files, _):
        return await call.run(call.service.search.verify, call.collection, files)


@router.on("GET", "/thresholds", Role.READER, "bulk")
async def thresholds(call: CollectionCall) -> Thresholds:
    """The thresholds behind `min_score=auto` and /verify, with their error rates. They are fitted if need be."""
    return await call.run(call.service.search.thresholds, call.collection)


@router.on("POST", "/thresholds", Role.WRITER, "bulk")
async def fit_thresholds(call: CollectionCall, body: FitRequest) -> Thresholds:
    """Fit the thresholds now, at a chosen false-match rate."""
    return await call.run(call.service.search.thresholds, call.collection, body.false_match_rate)


@router.on("POST", "/embed", Role.READER, "bulk", QUERIES, openapi_extra=described(EmbedRequest, files=FILES))
async def embed(call: CollectionCall) -> EmbedReply:
    """Unit vectors for images or phrases, in the spaces that the collection searches. Nothing is stored."""
    if not is_multipart(call.request.headers):
        body = await read_json(call, EmbedRequest)
        return await call.run(call.service.unstored.phrases, call.collection, body.texts)
    async with uploads(call.request) as (files, _):
        return await call.run(call.service.unstored.images, call.collection, files)
