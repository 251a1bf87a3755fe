import weakref

import numpy as np
import pytest

from likelens.service.background import housekeeping
from likelens.service.search.samples import VectorSampleCache
from likelens.service.space_cache import SpaceCacheRegistry
from likelens.store.records import Space
from tests.support import eventually

FIRST, SECOND, THIRD = (Space(key, f"space-{key}", "none", None, 2) for key in (1, 2, 3))


def test_eviction_removes_every_entry_of_a_dropped_space_from_every_cache():
    registry = SpaceCacheRegistry()
    caches = [registry.create_cache(), registry.create_cache()]
    entries = [(space, subkey) for space in (FIRST, SECOND) for subkey in (None, "text")]
    for index, cache in enumerate(caches):
        for space, subkey in entries:
            cache.put(space, (index, subkey), subkey)
    registry.evict_except({SECOND.key})
    for index, cache in enumerate(caches):
        assert [cache.get(*entry) for entry in entries] == [None, None, (index, None), (index, "text")]


def test_a_full_cache_evicts_the_least_recently_used_entry():
    cache = SpaceCacheRegistry().create_cache(max_size=2)
    for space in (FIRST, SECOND, FIRST, THIRD):
        cache.get_or_create(space, lambda space=space: space.name)
    assert [cache.get(space) for space in (FIRST, SECOND, THIRD)] == ["space-1", None, "space-3"]


def test_the_registry_does_not_keep_a_cache_alive():
    registry = SpaceCacheRegistry()
    reference = weakref.ref(registry.create_cache())
    assert reference() is None


@pytest.mark.both_stores
def test_housekeeping_frees_the_sample_of_a_dropped_collection(serve, monkeypatch):
    monkeypatch.setattr(housekeeping, "PAUSE_SECONDS", 0.05)
    live = serve(model="none")
    tables = live.service.store.tables
    samples, references = VectorSampleCache(tables.vectors, live.service.shared.caches), {}
    for name in ("kept", "dropped"):
        with live.client.using(name) as client:
            client.index({"id": str(index), "vector": vector} for index, vector in enumerate(np.eye(4)))
        collection = tables.catalog.get(name)
        references[name] = weakref.ref(samples.get_matrix(collection, collection.image_space))
    with live.client.using("dropped") as client:
        client.drop()
    eventually(lambda: references["dropped"]() is None)
    assert references["kept"]().shape == (4, 4)
