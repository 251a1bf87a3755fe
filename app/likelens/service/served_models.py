"""The server's models apart from any collection, for OpenAI's protocol. Trained spaces are not among them."""

import base64
import secrets
import time
from dataclasses import replace

from likelens.common.arrays import Vectors
from likelens.errors import Conflict, InvalidInput, NotFound
from likelens.schemas.items import ItemInput
from likelens.schemas.openai import (
    PHRASES,
    Embedding,
    EmbeddingsReply,
    EmbeddingsRequest,
    ServedModel,
    ServedModelList,
    Usage,
)
from likelens.service.embedding.inputs import Incoming
from likelens.service.embedding.phrases import PhraseEmbedder
from likelens.service.embedding.recipes import NO_MODEL, model_of, reads_text
from likelens.service.search.unstored import Unstored, empty_collection
from likelens.sources.entries import is_url
from likelens.store.records import Space
from likelens.store.tables.catalog import Catalog


class ServedModels:
    def __init__(self, catalog: Catalog, unstored: Unstored, phrases: PhraseEmbedder, default_model: str) -> None:
        self._catalog, self._unstored, self._phrases, self._default_model = catalog, unstored, phrases, default_model
        self._started = int(time.time())

    def all(self) -> ServedModelList:
        spaces = self._in_collections()
        if self._default_model != NO_MODEL:
            spaces.append(self._find(self._default_model))
        first_by_name = {space.name: space for space in reversed(spaces)}
        return ServedModelList(data=[self._described(first_by_name[name]) for name in sorted(first_by_name)])

    def get(self, name: str) -> ServedModel:
        return self._described(self._find(name))

    def embed(self, request: EmbeddingsRequest) -> EmbeddingsReply:
        space = self._find(request.model or self._default_model)
        if request.dimensions not in (None, 0, space.dimension):  # Infinity's default is 0
            raise InvalidInput("wrong_dimension", f"{space.name} gives {space.dimension} numbers, and cannot be cut.")
        vectors, tokens = (self._images if request.modality == "image" else self._texts)(space, request.input)
        in_base64 = request.encoding_format == "base64"
        return EmbeddingsReply(
            id=f"likelens-{secrets.token_hex(8)}",
            created=int(time.time()),
            model=request.model or space.name,
            data=[
                Embedding(index=index, embedding=_as_base64(vector) if in_base64 else vector.tolist())
                for index, vector in enumerate(vectors)
            ],
            usage=Usage(prompt_tokens=tokens, total_tokens=tokens),
        )

    def _texts(self, space: Space, inputs: list[str]) -> tuple[list[Vectors], int]:
        phrases = PHRASES.validate_python(inputs)
        if not reads_text(space):
            raise Conflict("no_text_tower", f'{space.name} does not read text. For images, add "modality": "image".')
        vectors, _ = self._phrases.embed(space, phrases)
        return list(vectors), sum(map(self._phrases.reader(space).token_count, phrases))

    def _images(self, space: Space, inputs: list[str]) -> tuple[list[Vectors], int]:
        items = [_incoming(position, text) for position, text in enumerate(inputs)]
        return self._unstored.in_float(empty_collection(space), items, "Input {}".format), len(items)

    def _find(self, name: str) -> Space:
        """No request can make the server load a model that it does not have."""
        for space in self._in_collections():
            if name in _names_of(space):
                return space
        if self._default_model != NO_MODEL and name in _names_of(self._unstored.default_space):
            return self._unstored.default_space
        names = ", ".join(model.id for model in self.all().data) or "none"
        raise NotFound("model_not_found", f"The server has no model {name!r}. It has: {names}.")

    def _in_collections(self) -> list[Space]:
        """The oldest comes first, so that a new collection cannot change what a name means."""
        spaces = [space for collection in self._catalog.all() for space in collection.spaces]
        oldest_first = sorted(spaces, key=lambda space: space.key)
        return [replace(space, key=0, build=None) for space in oldest_first if space.kind == "backbone"]

    def _described(self, space: Space) -> ServedModel:
        return ServedModel(
            id=space.name,
            created=self._started,
            capabilities=["embed", "image_embed"] if reads_text(space) else ["image_embed"],
            dimensions=model_of(space).dimension,
        )


def _names_of(space: Space) -> tuple[str, ...]:
    return space.name, space.model_name, model_of(space).source


def _incoming(position: int, text: str) -> Incoming:
    if is_url(text):
        return Incoming(ItemInput(url=text))
    if text[:5].lower() == "data:" and ";base64," in text:
        return Incoming(ItemInput(image_base64=text))
    raise InvalidInput("invalid_url", f"Input {position} is neither an http(s) URL nor a data URI in base64.")


def _as_base64(vector: Vectors) -> str:
    return base64.b64encode(vector.astype("<f4").tobytes()).decode()
