"""In-memory caches of values that are derived from a space, and that are evicted when the space is dropped."""

import math
import threading
from collections.abc import Callable, Container, Hashable
from typing import Any
from weakref import WeakSet

from cachetools import LRUCache

from likelens.store.records import Space


class SpaceCache[Value]:
    """A thread-safe LRU cache. `subkey` distinguishes several values of one space."""

    def __init__(self, max_size: float) -> None:
        self._values: LRUCache[tuple[int, Hashable], Value] = LRUCache(max_size)
        self._lock = threading.Lock()

    def get(self, space: Space, subkey: Hashable = None) -> Value | None:
        with self._lock:
            return self._values.get((space.key, subkey))

    def put(self, space: Space, value: Value, subkey: Hashable = None) -> Value:
        with self._lock:
            self._values[space.key, subkey] = value
        return value

    def get_or_create(self, space: Space, create: Callable[[], Value], subkey: Hashable = None) -> Value:
        """`create` runs without the lock. If threads race, all receive the value that was stored first."""
        if (value := self.get(space, subkey)) is not None:
            return value
        created = create()
        with self._lock:
            return self._values.setdefault((space.key, subkey), created)

    def evict_except(self, space_keys: Container[int]) -> None:
        with self._lock:
            for key in [key for key in self._values if key[0] not in space_keys]:
                del self._values[key]


class SpaceCacheRegistry:
    """Tracks the caches of one service.

    The caches share no entries, so one that is filled through an API key's scoped store stays private to that key.
    References are weak, so a cache is freed with its owner.
    """

    def __init__(self) -> None:
        self._caches: WeakSet[SpaceCache[Any]] = WeakSet()
        self._lock = threading.Lock()

    def create_cache(self, max_size: float = math.inf) -> SpaceCache[Any]:
        cache: SpaceCache[Any] = SpaceCache(max_size)
        with self._lock:
            self._caches.add(cache)
        return cache

    def evict_except(self, space_keys: Container[int]) -> None:
        with self._lock:
            for cache in self._caches:
                cache.evict_except(space_keys)
