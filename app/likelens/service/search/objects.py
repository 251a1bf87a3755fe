"""Finds the things in a query photo that the catalogue has."""

from dataclasses import replace

import numpy as np
from PIL import Image

from likelens.common.arrays import Vectors
from likelens.encoding.scheduler import Priority
from likelens.filters import Filter
from likelens.images import Crop, decode
from likelens.images.geometry import WHOLE, stored_box
from likelens.images.parts.overlaps import within
from likelens.images.parts.proposals import Proposals, tiles
from likelens.images.parts.segments import members_of
from likelens.service.embedding.encoders import EncoderOutputKind
from likelens.service.embedding.images import ImageEmbedder
from likelens.service.embedding.recipes import backbone_in_use, model_of
from likelens.service.search.query_images import QueryImages
from likelens.service.search.samples import VectorSampleCache
from likelens.store.protocol import Store
from likelens.store.records import NO_VECTOR, Collection, Query, Space

SHORT_SIDE = 1280  # so that a crop of a small thing is still as fine as the model's input
ABOVE_STRANGERS = 0.22  # how far a match must be on the way from the cosine of two random items to 1


class ObjectFinder:
    """It works in the untrained space, since a trained one makes anything look like some product."""

    def __init__(self, store: Store, samples: VectorSampleCache, embedder: ImageEmbedder, queries: QueryImages) -> None:
        self._store, self._samples, self._embedder = store, samples, embedder
        self._builds, self._encoders, self._queries = embedder.builds, embedder.encoders, queries

    def boxes(
        self, collection: Collection, data: bytes, crop: Crop | None, where: Filter | None, least: float | None
    ) -> list[Crop]:
        """The best first. Their vectors are kept, so that searching for each runs no encoder."""
        space, image = backbone_in_use(collection), decode(data, crop, SHORT_SIDE).image
        build, query = self._builds.in_use(space), Query(NO_VECTOR, k=1, filter=where, only_page=True)
        tokens = self._tokens(space, build, image)
        proposals = Proposals.of(image, tokens)
        members = members_of(proposals.boxes, (len(tokens), tokens.shape[1]))
        guesses = self._encoders.of(space).token_reader().vectors(tokens, members, alone=True)
        proposals = proposals.worth_a_crop(_likeness(space, self._best_cosines(space, query, guesses)))
        vectors = self._embed_images(space, build, [_cut(image, box) for box in proposals.boxes.tolist()], "vector")
        if least is None or space != collection.image_space:
            least = self._least_cosine(collection, space)
        likeness, alike = (
            _likeness(space, each) for each in (self._best_cosines(space, query, vectors), vectors @ vectors.T)
        )
        chosen = proposals.things(likeness, float(_likeness(space, least)), alike)
        boxes = [*map(tuple, within(proposals.boxes[chosen], crop or WHOLE).astype(float).round(4).tolist())]
        self._queries.cache_crops(space, build, data, dict(zip(boxes, vectors[chosen], strict=True)))
        return boxes

    def _tokens(self, space: Space, build: str, image: Image.Image) -> Vectors:
        outputs = self._embed_images(space, build, [_cut(image, tile) for tile in tiles(image.size)], "tokens")
        reader = self._encoders.of(space).token_reader()
        return np.concatenate([reader.split(each)[1] for each in outputs], axis=int(image.width > image.height))

    def _embed_images(
        self, space: Space, build: str, images: list[Image.Image], output_kind: EncoderOutputKind
    ) -> Vectors:
        priority = Priority.INLINE if len(images) == 1 else Priority.URGENT
        futures = [self._embedder.embed(space, image, priority, build, output_kind) for image in images]
        return np.stack([future.result() for future in futures])

    def _best_cosines(self, space: Space, query: Query, vectors: Vectors) -> Vectors:
        pages = self._store.search(space, [replace(query, vector=vector) for vector in vectors])
        return np.array([hits[0].score if hits else -2 for hits in pages], np.float32)

    def _least_cosine(self, collection: Collection, space: Space) -> float:
        """Where all items are alike, a random pair says nothing of strangers, and the model's own level decides."""
        sample, plain = self._samples.get_matrix(collection, space), model_of(space).family.plain_match
        if (count := len(sample)) < 2:
            return plain
        strangers = (float(np.square(sample.sum(0)).sum()) - count) / (count * (count - 1))
        return min(strangers + ABOVE_STRANGERS * (1 - strangers), plain)


def _likeness(space: Space, cosines: Vectors | float) -> Vectors:
    plain = model_of(space).family.plain_match
    return np.asarray((cosines - plain) / (1 - plain), np.float32)


def _cut(image: Image.Image, crop: Crop) -> Image.Image:
    return image.crop(stored_box(crop, 1, image.size))
