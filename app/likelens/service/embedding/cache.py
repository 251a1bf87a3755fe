"""An LRU cache of query vectors, so that a request for another page or filter runs no encoder."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from functools import partial

from cachetools import LRUCache

from likelens.common.arrays import Vectors
from likelens.common.futures import create_completed_future, map_future
from likelens.service.embedding.inputs import content_of

MAX_VECTORS = 4096


def compute_cache_key(data: bytes, *parameters: Hashable) -> Hashable:
    """`parameters` are all else that determines the vector. SHA-256 keeps clients from forging a collision."""
    return content_of(data), *parameters


class VectorCache:
    """Holds only digests and vectors, in memory."""

    def __init__(self) -> None:
        self._vectors: LRUCache[Hashable, Vectors] = LRUCache(MAX_VECTORS)
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Vectors | None:
        with self._lock:
            vector = self._vectors.get(key)
        return None if vector is None else vector.copy()

    def put(self, key: Hashable, vector: Vectors) -> Vectors:
        with self._lock:
            self._vectors[key] = vector.copy()
        return vector

    def get_or_submit(self, key: Hashable, submit: Callable[[], Future[Vectors]]) -> Future[Vectors]:
        if (vector := self.get(key)) is not None:
            return create_completed_future(vector)
        return map_future(submit(), partial(self.put, key))
