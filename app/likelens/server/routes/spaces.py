from fastapi import Response
from fastapi.responses import HTMLResponse

from likelens.schemas.collections import CollectionInfo, SpaceList, SwitchRequest
from likelens.schemas.fields import Name
from likelens.schemas.jobs import Job
from likelens.server.bodies import described
from likelens.server.calls import CollectionCall
from likelens.server.routing import BYTES, Role, Router
from likelens.service.spaces.spaces import WEIGHTS

router = Router(tags=["spaces"])


@router.on("GET", "/spaces", Role.READER, "quick")
async def list_spaces(call: CollectionCall) -> SpaceList:
    return SpaceList(spaces=(await call.run(call.service.collections.get, call.collection)).spaces)


@router.on("POST", "/spaces", Role.WRITER, "quick", BYTES, status_code=202, openapi_extra=described(raw=True))
async def add_space(call: CollectionCall) -> Job:
    """Add a space from weights that a fine-tune on the same backbone gave. The job fills it; it does not switch."""
    return await call.run(call.service.spaces.start_adding, call.collection, await call.request.body())


@router.on("POST", "/spaces/switch", Role.WRITER, "quick", status_code=202)
async def switch(call: CollectionCall, body: SwitchRequest) -> Job:
    """Move queries to a space or to another backbone, once it has every item. Searches and writes go on meanwhile."""
    return await call.run(call.service.spaces.start_switch, call.collection, body, call.readable_paths)


@router.on("POST", "/spaces/rollback", Role.WRITER, "quick")
async def rollback(call: CollectionCall) -> CollectionInfo:
    """Undo the last switch."""
    await call.run(call.service.spaces.rollback, call.collection)
    return await call.run(call.service.collections.get, call.collection)


@router.on("DELETE", "/spaces/{name}", Role.WRITER, "quick")
async def drop_space(call: CollectionCall, name: Name) -> CollectionInfo:
    """Delete a space that is not in use, with its vectors."""
    await call.run(call.service.spaces.drop, call.collection, name)
    return await call.run(call.service.collections.get, call.collection)


@router.on("GET", "/spaces/{name}/report", Role.READER, "quick", response_class=HTMLResponse)
async def get_report(call: CollectionCall, name: Name) -> HTMLResponse:
    """The report of the fine-tune that made the space. It shows only pictures that are still stored."""
    page = await call.run(call.service.reports.page, call.collection, name)
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    return HTMLResponse(page, headers={"Content-Security-Policy": policy})


@router.on("GET", "/spaces/{name}/weights", Role.READER, "quick", response_class=Response)
async def get_weights(call: CollectionCall, name: Name) -> Response:
    """The trained weights, as safetensors."""
    weights = await call.run(call.service.spaces.blob, call.collection, name, WEIGHTS)
    return Response(weights, media_type="application/octet-stream")
