"""Vectors for images and phrases that are not stored."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import cached_property

from likelens.common.arrays import Vectors
from likelens.common.pipelines import ahead
from likelens.errors import InvalidInput, LikelensError
from likelens.images import decode
from likelens.schemas.search import EmbedReply
from likelens.service.collections import until_fresh
from likelens.service.embedding.images import ImageEmbedder
from likelens.service.embedding.inputs import ITEM_ERRORS, Incoming, Loader, sent_vector
from likelens.service.embedding.phrases import PhraseEmbedder
from likelens.service.embedding.recipes import reads_text, text_space, untrained_space
from likelens.store.records import Collection, Space
from likelens.store.tables.catalog import Catalog


def empty_collection(space: Space) -> Collection:
    return Collection(0, "default", "auto", 0, 0, False, (space,), space, space if reads_text(space) else None, ())


class Unstored:
    def __init__(
        self, catalog: Catalog, loader: Loader, images: ImageEmbedder, phrases: PhraseEmbedder, default_model: str
    ) -> None:
        self._catalog, self._loader, self._default_model = catalog, loader, default_model
        self._images, self._phrases = images, phrases

    def vectors_of(
        self, collection: Collection, items: Iterable[Incoming], build: str | None = None
    ) -> Iterator[Vectors | LikelensError]:
        """Yield each item's vector in `collection.image_space`, or its error."""
        embedder, space = self._images, collection.image_space

        def resolve_vector(item: Incoming) -> Vectors | LikelensError:
            input_space, vector = sent_vector(collection, item.sent("vector") or [], item.sent("space"))
            if space.parent == input_space.key:
                return embedder.heads.for_query(space, vector)
            return vector if input_space == space else InvalidInput("space_not_in_use", f"Searches use {space.name}.")

        def submit_image(data: bytes) -> Future[Vectors]:
            return embedder.embed(collection.under(space), lambda: decode(data).image, build=build)

        loaded = self._loader.loaded(items)
        submitted = ((item, submit_image(data) if isinstance(data, bytes) else data) for item, data in loaded)
        for item, pending in ahead(submitted, embedder.look_ahead):
            try:
                if isinstance(pending, Future):
                    yield embedder.heads.for_query(space, pending.result())
                else:
                    yield pending or resolve_vector(item)
            except ITEM_ERRORS as error:
                yield error

    def images(self, name: str, items: Sequence[Incoming]) -> EmbedReply:
        def attempt() -> EmbedReply:
            collection = self._get_collection(name)
            vectors = self.in_float(collection, items, lambda index: f"File {index} ({items[index].filename})")
            return EmbedReply(vectors=[vector.tolist() for vector in vectors], space=collection.image_space.name)

        return until_fresh(attempt)

    def in_float(
        self, collection: Collection, items: Sequence[Incoming], get_input_name: Callable[[int], str]
    ) -> list[Vectors]:
        """Embed in float, since int8 is validated only on the collection's images. Raise at the first bad item."""
        vectors = []
        for index, vector in enumerate(self.vectors_of(collection, items, self._images.builds.float)):
            if isinstance(vector, LikelensError):
                raise type(vector)(vector.code, f"{get_input_name(index)}: {vector.message}")
            vectors.append(vector)
        return vectors

    @cached_property
    def default_space(self) -> Space:
        new = untrained_space(self._default_model)
        return Space(0, new.name, new.model_name, new.model, new.dimension)

    def _get_collection(self, name: str) -> Collection:
        """Before the first ingest, `default` stands for the default model. Reading creates nothing."""
        if name != "default" or self._catalog.find(name):
            return self._catalog.get(name)
        return empty_collection(self.default_space)

    def phrases(self, name: str, phrases: Sequence[str]) -> EmbedReply:
        space = text_space(self._get_collection(name))
        vectors, truncated = self._phrases.embed(space, phrases)
        return EmbedReply(vectors=vectors.tolist(), space=space.name, truncated=truncated)
