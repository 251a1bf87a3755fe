"""Decodes and embeds query images, with a cache. The caller applies any trained head."""

from concurrent.futures import Future
from contextlib import nullcontext

from likelens.common.arrays import Vectors
from likelens.encoding.scheduler import Priority
from likelens.images import Crop, decode
from likelens.service.embedding.cache import VectorCache, compute_cache_key
from likelens.service.embedding.encoders import encoder_key
from likelens.service.embedding.images import ImageEmbedder
from likelens.service.monitoring import Monitor
from likelens.store.records import Space


class QueryImages:
    def __init__(self, embedder: ImageEmbedder, monitor: Monitor) -> None:
        self.embedder, self._monitor, self._cache = embedder, monitor, VectorCache()

    def embed(self, space: Space, data: bytes, crop: Crop | None, priority: Priority) -> Future[Vectors]:
        """Decode `data` in the caller's thread. `space` must have an encoder."""
        build = self.embedder.builds.in_use(space)

        def decode_and_submit() -> Future[Vectors]:
            with self._monitor.stage("decode"):
                image = decode(data, crop).image
            with self._monitor.stage("embed") if priority is Priority.INLINE else nullcontext():
                return self.embedder.embed(space, image, priority, build)

        key = compute_cache_key(data, encoder_key(space), build, crop and tuple(crop))
        return self._cache.get_or_submit(key, decode_and_submit)

    def cache_crops(self, space: Space, build: str, data: bytes, vectors_by_crop: dict[Crop, Vectors]) -> None:
        for crop, vector in vectors_by_crop.items():
            self._cache.put(compute_cache_key(data, encoder_key(space), build, crop), vector)
