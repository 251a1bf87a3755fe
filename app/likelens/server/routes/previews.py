from fastapi import Response

from likelens.images import media_type
from likelens.schemas.jobs import IndexJobRequest
from likelens.schemas.previews import ManifestPreview
from likelens.server.bodies import BINARY, described, one_image
from likelens.server.calls import CollectionCall, ServerCall
from likelens.server.routes.items import JPEG_OR_PNG
from likelens.server.routing import IMAGE, LISTS, Role, Router
from likelens.service.recognition.recent_images import create_stored_image

router = Router(tags=["previews"])


@router.on("POST", "/preview/manifest", Role.WRITER, "bulk", LISTS)
async def preview_manifest(call: CollectionCall, body: IndexJobRequest) -> ManifestPreview:
    """How POST /jobs/index would read this manifest, and its plan for the collection. Nothing is stored."""
    return await call.run(call.service.index_jobs.preview, call.collection, body, call.readable_paths)


@router.on(
    "POST",
    "/preview/image",
    Role.READER,
    "quick",
    IMAGE,
    response_class=Response,
    responses=JPEG_OR_PNG,
    openapi_extra=described(raw=True, file=BINARY),
)
async def preview_image(call: ServerCall) -> Response:
    """An image as a search sees it: upright, small, and in a format that every browser shows. Nothing is stored."""
    copy = await call.run(create_stored_image, await one_image(call))
    return Response(copy, media_type=media_type(copy), headers={"Cache-Control": "no-store"})
