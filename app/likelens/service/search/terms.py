"""Converts the terms of a query to vectors."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from likelens.common.arrays import Vectors, unit
from likelens.common.futures import flatten_future
from likelens.common.pipelines import ahead
from likelens.encoding.scheduler import Priority
from likelens.errors import InvalidInput, LikelensError, result_or_error
from likelens.images import Crop
from likelens.schemas.search import Term
from likelens.service.embedding.inputs import Loader, from_base64, sent_vector
from likelens.service.embedding.phrases import PhraseEmbedder
from likelens.service.embedding.recipes import text_space
from likelens.service.items import no_such_item, stored_item
from likelens.service.search.query_images import QueryImages
from likelens.store.records import Collection, QueryKind, Space
from likelens.store.tables import Tables

MEAN_IMAGE_SAMPLE_SIZE = 16


class Upload(NamedTuple):
    """A term that was uploaded as a file."""

    read: Callable[[], bytes]
    crop: Crop | None = None


class Target(NamedTuple):
    """The embedding of a term or of a whole query."""

    space: Space
    vector: Vectors
    kind: QueryKind = "image"
    truncated: bool = False
    phrase_share: float = 1  # in a fused query, the derivative of its cosine by the cosine to its text terms
    under: Vectors | None = None  # the input of the trained head, if one was applied

    def untrained(self, collection: Collection) -> tuple[Space, Vectors]:
        """Return the space and vector before the head, or this target's own if `under` is None."""
        return (self.space, self.vector) if self.under is None else (collection.under(self.space), self.under)


def with_crop(terms: Sequence[Term | Upload], crop: Crop | None) -> Sequence[Term | Upload]:
    """Apply the option `crop` to the query's only image term."""
    if crop is None:
        return terms
    images = [term for term in terms if isinstance(term, Upload) or term.is_image]
    if len(images) != 1 or images[0].crop:
        raise InvalidInput(
            "invalid_crop",
            "The option `crop` needs a query with exactly one image, which has no crop of its own. "
            "With several images, put `crop` on the term.",
        )
    [image] = images
    cropped = image._replace(crop=crop) if isinstance(image, Upload) else image.model_copy(update={"crop": crop})
    return [cropped if term is image else term for term in terms]


class Terms:
    def __init__(
        self, tables: Tables, loader: Loader, images: QueryImages, phrases: PhraseEmbedder, collection: Collection
    ) -> None:
        self._tables, self._loader, self._images, self._phrases = tables, loader, images, phrases
        self._collection, self._space = collection, collection.image_space

    def targets(self, terms: Sequence[Term | Upload], urgent: bool) -> Iterator[Target | LikelensError]:
        """Yield each term's embedding or error. Several terms share batches; a single term runs inline on all cores."""
        if len(terms) == 1:
            return map(result_or_error, [partial(self.target, terms[0])])
        phrases = self._embed_phrases([term.text for term in terms if isinstance(term, Term) and term.text])
        priority = Priority.URGENT if urgent else Priority.BULK
        submitted = ((term, self._submit_image(term, priority)) for term in terms)

        def resolve_term(term: Term | Upload, future: Future[Vectors] | None) -> Target:
            if future:
                return self._apply_query_head(future.result())
            return phrases[term.text] if isinstance(term, Term) and term.text in phrases else self.target(term)

        prefetched = ahead(submitted, self._images.embedder.look_ahead)
        return (result_or_error(partial(resolve_term, term, future)) for term, future in prefetched)

    def target(self, term: Term | Upload) -> Target:
        if isinstance(term, Upload) or _needs_pixels(term):
            return self._apply_query_head(self._embed_image(term, Priority.INLINE).result())
        if term.text is not None:
            space = text_space(self._collection)
            vectors, truncated = self._phrases.embed(space, [term.text])
            return Target(space, vectors[0], "text", truncated)
        if term.vector is not None:
            return self._resolve_vector(*sent_vector(self._collection, term.vector, term.space), term.kind)
        item = stored_item(self._tables, self._collection, term.id or "")
        for vector in self._tables.vectors.of(self._space, [item.key]).values():
            parent = self._collection.under(self._space)
            under = self._tables.vectors.of(parent, [item.key]).get(item.key) if self._space.parent else None
            return Target(self._space, vector, under=under)
        raise no_such_item(item.id)

    def _apply_query_head(self, output: Vectors) -> Target:
        vector = self._images.embedder.heads.for_query(self._space, output)
        return Target(self._space, vector, under=output if self._space.parent else None)

    def _resolve_vector(self, space: Space, vector: Vectors, kind: QueryKind | None) -> Target:
        """Apply the active head to an image vector, but not to a text vector: heads are trained on images only."""
        if self._space.parent != space.key:
            return Target(space, vector, kind or "image")
        if kind == "text" or (kind is None and self._is_text_vector(space, vector)):
            return Target(space, vector, "text")
        return self._apply_query_head(vector)

    def _is_text_vector(self, space: Space, vector: Vectors) -> bool:
        """Text vectors are far from all image vectors: the modality gap (Liang et al., 2022)."""
        if space != self._collection.text_space or not self._phrases.is_ready(space):
            return False
        image = self._mean_image_vector
        return image is not None and bool(vector @ self._phrases.typical(space) > vector @ image)

    @cached_property
    def _mean_image_vector(self) -> Vectors | None:
        keys = [item.key for item in self._tables.items.page(self._collection, 0, MEAN_IMAGE_SAMPLE_SIZE)]
        vectors = self._tables.vectors.of(self._collection.under(self._space), keys)
        return unit(np.mean([*vectors.values()], axis=0)) if vectors else None

    def _submit_image(self, term: Term | Upload, priority: Priority) -> Future[Vectors] | None:
        """Read, decode and embed the term's image in a thread pool. Return None if it has no image to embed."""
        if isinstance(term, Term) and not _needs_pixels(term):
            return None
        pool = self._loader.fetchers if isinstance(term, Term) and term.url else self._images.embedder.decoders
        return flatten_future(pool.submit(self._embed_image, term, priority))

    def _embed_image(self, term: Term | Upload, priority: Priority) -> Future[Vectors]:
        return self._images.embed(self._collection.under(self._space), self.bytes_of(term), term.crop, priority)

    def _embed_phrases(self, phrases: list[str]) -> dict[str, Target]:
        space, distinct = self._collection.text_space, list(dict.fromkeys(phrases))
        if not (space and distinct):
            return {}
        vectors, is_any_truncated = self._phrases.embed(space, distinct)
        reader = self._phrases.reader(space)
        return {
            phrase: Target(space, vector, "text", is_any_truncated and reader.read(phrase)[1])
            for phrase, vector in zip(distinct, vectors, strict=True)
        }

    def bytes_of(self, term: Term | Upload) -> bytes:
        if isinstance(term, Upload):
            return term.read()
        if term.id is None:
            return self._loader.fetcher.fetch(term.url) if term.url else from_base64(term.image_base64 or "")
        copy = self._tables.items.image(stored_item(self._tables, self._collection, term.id).content)
        if copy is None:
            raise InvalidInput("no_image", f"The item {term.id!r} was sent as a vector, so it has no image to crop.")
        return copy


def _needs_pixels(term: Term) -> bool:
    return term.is_image and (term.id is None or term.crop is not None)
