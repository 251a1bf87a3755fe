"""Applies trained heads to encoder outputs."""

from collections.abc import Callable
from typing import NamedTuple

from likelens.common.arrays import Vectors
from likelens.recognition.head import Head, read_query_head
from likelens.recognition.training_metadata import TrainingMetadata, hash_strings
from likelens.service.space_cache import SpaceCache, SpaceCacheRegistry
from likelens.store.records import Collection, Space, StoredVector


class _SpaceHeads(NamedTuple):
    item_head: Head
    query_head: Head | None  # only an adapted space has one
    adapted_label_hashes: set[int]  # of the labels that had query images in training


class Heads:
    def __init__(self, read_weights: Callable[[Space], bytes], caches: SpaceCacheRegistry) -> None:
        self._read_weights = read_weights
        self._cache: SpaceCache[_SpaceHeads] = caches.create_cache()

    def apply(self, space: Space, vectors: Vectors) -> Vectors:
        """Map encoder outputs to the vectors that `space` stores. A space of kind `blocks` has a head too."""
        return self._get_heads(space).item_head(vectors) if space.is_trained else vectors

    def for_query(self, space: Space, vectors: Vectors) -> Vectors:
        """Like `apply`, but use the query head if `space` is adapted."""
        head = self._get_heads(space).query_head if space.is_trained else None
        return head(vectors) if head else self.apply(space, vectors)

    def is_adapted(self, space: Space) -> bool:
        return space.is_trained and self._get_heads(space).query_head is not None

    def has_adapted_to(self, space: Space, label: str | None) -> bool:
        return hash_strings([label])[0] in self._get_heads(space).adapted_label_hashes

    def spread(self, collection: Collection, space: Space, stored: StoredVector) -> dict[int, StoredVector]:
        """Return `stored` and the output of each head on `space`, by space key."""
        heads = [other for other in collection.spaces if other.parent == space.key]
        return {space.key: stored} | {head.key: StoredVector(self.apply(head, stored.vector), None) for head in heads}

    def stored(self, collection: Collection, outputs: dict[Space, StoredVector]) -> dict[int, StoredVector]:
        """Map one image's encoder outputs to its vector in every space that derives from them, by space key."""
        vectors: dict[int, StoredVector] = {}
        for space, output in outputs.items():
            vectors |= self.spread(collection, space, output._replace(vector=self.apply(space, output.vector)))
        return vectors

    def _get_heads(self, space: Space) -> _SpaceHeads:
        return self._cache.get_or_create(space, lambda: _parse_heads(self._read_weights(space)))


def _parse_heads(weights: bytes) -> _SpaceHeads:
    head = read_query_head(weights)
    record = TrainingMetadata.from_weights(weights) if head else None
    return _SpaceHeads(Head.from_weights(weights), head, set(record.labels.tolist()) if record else set())
