from pathlib import Path
from typing import Annotated

from fastapi import Query, Response
from fastapi.responses import PlainTextResponse, StreamingResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from likelens.schemas.collections import Health
from likelens.schemas.fields import Name
from likelens.server.calls import CollectionCall, ServerCall
from likelens.server.routing import Role, Router
from likelens.sources.entries import allowed_path
from likelens.version import __version__

router = Router(tags=["operations"])
VERSION = __version__


@router.on("GET", "/health", Role.NOBODY, "health")
async def health(call: ServerCall) -> Health:
    """200 when the store and the encoders are in working order; otherwise 503 with the reason."""
    await call.run(call.service.check_health)
    return Health(version=VERSION)


@router.on("GET", "/ready", Role.NOBODY, "health")
async def check_readiness(call: ServerCall) -> Health:
    """For load balancers: 200 once the models of the collections are loaded and while the store answers; else 503."""
    await call.run(call.service.check_readiness)
    return Health(version=VERSION)


@router.on("GET", "/metrics", Role.READER, "health", response_class=PlainTextResponse)
async def metrics(call: ServerCall) -> Response:
    """For Prometheus."""
    collections = await call.run(call.service.collections.describe_all)
    return Response(call.service.monitor.exposition(collections), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.on("GET", "/backup", Role.WRITER, "bulk", response_class=StreamingResponse)
async def backup(
    call: ServerCall,
    through: Annotated[Name | None, Query(description="A folder of the server's with room for a copy.")] = None,
) -> StreamingResponse:
    """All collections as of one moment, with a checksum, for `likelens restore`. Needs the read-write key."""
    folder = Path(through) if through else None
    if folder and call.readable_paths is not None:
        folder = allowed_path(folder, call.readable_paths)
    size, blocks = await call.run(call.service.backups.backup, folder)
    return StreamingResponse(blocks, media_type="application/vnd.sqlite3", headers={"Content-Length": str(size)})


@router.on("GET", "/export", Role.READER, "bulk", response_class=StreamingResponse)
async def export(
    call: CollectionCall, space: Annotated[Name | None, Query(description="By default, the one in use.")] = None
) -> StreamingResponse:
    """Ids, labels, metadata and vectors, as JSON Lines."""
    lines = await call.run(call.service.backups.export, call.collection, space)
    return StreamingResponse(lines, media_type="application/x-ndjson")
