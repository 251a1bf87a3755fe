from likelens.schemas.fields import Name
from likelens.schemas.openai import EmbeddingsReply, EmbeddingsRequest, ServedModel, ServedModelList
from likelens.server.bodies import described, read_json
from likelens.server.calls import ServerCall
from likelens.server.routing import QUERIES, Role, Router

router = Router(tags=["OpenAI's protocol"])
INPUTS = QUERIES._replace(takes_files=False)


@router.on("POST", "/v1/embeddings", Role.READER, "bulk", INPUTS, openapi_extra=described(EmbeddingsRequest))
async def create_embeddings(call: ServerCall) -> EmbeddingsReply:
    """A model's own unit vectors for phrases or, with `"modality": "image"`, for images. Nothing is stored."""
    return await call.run(call.service.served_models.embed, await read_json(call, EmbeddingsRequest))


@router.on("GET", "/v1/models", Role.READER, "quick")
async def list_models(call: ServerCall) -> ServedModelList:
    """The model of new collections, and every model that a collection has."""
    return await call.run(call.service.served_models.all)


@router.on("GET", "/v1/models/{model:path}", Role.READER, "quick")
async def get_model(call: ServerCall, model: Name) -> ServedModel:
    return await call.run(call.service.served_models.get, model)
