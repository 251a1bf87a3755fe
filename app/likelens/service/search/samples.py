"""A random sample of each space's vectors, which is drawn again when the item count has changed by a quarter."""

import numpy as np

from likelens.common.arrays import Vectors
from likelens.service.space_cache import SpaceCache, SpaceCacheRegistry
from likelens.store.records import Collection, Space
from likelens.store.tables.vectors import VectorTable

SAMPLE_SIZE = 256
REGION_SAMPLE_SIZE = 48  # items, each with all its regions
MAX_RELATIVE_CHANGE = 0.25
MAX_CACHED_MATRICES = 32


def changed_much(old_count: int, new_count: int) -> bool:
    return abs(new_count - old_count) > MAX_RELATIVE_CHANGE * old_count


class VectorSampleCache:
    """Drawing a sample reads every item key, and a fused query must be the same for each of its pages."""

    def __init__(self, vector_table: VectorTable, caches: SpaceCacheRegistry) -> None:
        self._vector_table = vector_table
        # Each value is paired with the count at which it was computed.
        self._item_keys: SpaceCache[tuple[int, list[int]]] = caches.create_cache()
        self._matrices: SpaceCache[tuple[int, Vectors]] = caches.create_cache(MAX_CACHED_MATRICES)

    def get_vectors(self, collection: Collection, space: Space) -> dict[int, Vectors]:
        """Return the sampled items' current vectors, by item key."""
        item_count, item_keys = self._item_keys.get(space) or (0, [])
        vectors = self._vector_table.of(space, item_keys)
        if changed_much(item_count, collection.count) or changed_much(len(item_keys), len(vectors)):
            item_keys = self._vector_table.sample(collection, SAMPLE_SIZE, seed=3)
            self._item_keys.put(space, (collection.count, item_keys))
            vectors = self._vector_table.of(space, item_keys)
        return vectors

    def get_matrix(self, collection: Collection, space: Space) -> Vectors:
        """Return the sample as a cached matrix. For a regions space, it has a row for each region."""
        vector_count, matrix = self._matrices.get(space) or (0, None)
        if matrix is None or not len(matrix) or changed_much(vector_count, space.count):
            by_item = self.get_vectors(collection, collection.under(space) if space.kind == "regions" else space)
            vectors = [*by_item.values()]
            if space.kind == "regions":
                item_keys = [*by_item][:: 1 + len(by_item) // REGION_SAMPLE_SIZE]
                vectors = [stored.vector for stored in self._vector_table.regions(space, item_keys).values()]
            matrix = np.vstack([np.empty((0, space.dimension or 0), np.float32), *vectors])
            self._matrices.put(space, (space.count, matrix))
        return matrix
