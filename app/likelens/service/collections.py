"""Creating, describing and deleting collections, and working on one while it changes."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from likelens import filters
from likelens.errors import Conflict, InvalidInput, NotFound, StorageFull, Unavailable
from likelens.schemas.collections import CollectionInfo, CollectionRequest, SpaceInfo
from likelens.service.embedding.builds import Builds
from likelens.service.embedding.fingerprints import compute_fingerprint
from likelens.service.embedding.recipes import NO_MODEL, backbone_in_use, same_model, untrained_space
from likelens.service.full_disk import in_small_steps
from likelens.store.protocol import Store
from likelens.store.records import Collection, Space, Stale
from likelens.store.tables.catalog import NewSpace


def until_fresh[Result](attempt: Callable[[], Result]) -> Result:
    """Repeat work that a concurrent change of spaces made void."""
    for _ in range(20):
        with suppress(Stale):
            return attempt()
    raise Unavailable("collection_changing", "The collection's spaces kept changing. Try again.")


class CollectionReader:
    def __init__(self, store: Store, builds: Builds) -> None:
        self._store, self._catalog, self._builds = store, store.tables.catalog, builds

    def get(self, name: str) -> CollectionInfo:
        return self.describe(self._catalog.get(name))

    def describe(self, collection: Collection) -> CollectionInfo:
        status = self._store.index_status(collection.image_space)
        earlier = dict(zip(("image", "text"), collection.history[-1], strict=True)) if collection.history else {}
        return CollectionInfo(
            name=collection.name,
            key=collection.key,
            count=self._catalog.count_items(collection),
            model=collection.image_space.model_name,
            index=collection.index,
            index_in_use=status.type,
            index_bytes=status.bytes,
            precision=self._precision(collection, collection.image_space),
            keep_queries=collection.keep_queries,
            regions=bool(collection.regions),
            private_fields=list(collection.private_fields),
            public_filter=json.loads(collection.public_filter or "{}") or None,
            spaces=[self._describe_space(collection, space) for space in collection.spaces],
            rolls_back_to={kind: collection.space(key).name for kind, key in earlier.items() if key} or None,
        )

    def describe_all(self) -> list[CollectionInfo]:
        return [self.describe(collection) for collection in self._catalog.all() if not collection.scratch]

    def _describe_space(self, collection: Collection, space: Space) -> SpaceInfo:
        serves = {"image": collection.image_space, "text": collection.text_space}
        return SpaceInfo(
            name=space.name,
            fingerprint=compute_fingerprint(self._store.tables.blobs, space),
            model=space.model_name,
            dimension=space.dimension,
            count=self._catalog.count_items(collection, space),
            precision=self._precision(collection, space),
            trained=space.kind if space.is_trained else None,
            serves=[kind for kind, serving in serves.items() if serving == space],
        )

    def _precision(self, collection: Collection, space: Space) -> str | None:
        return space.model and self._builds.in_use(collection.under(space)).partition("-")[0]


class Collections(CollectionReader):
    def __init__(
        self, store: Store, builds: Builds, default_model: str, set_regions: Callable[[str, bool], None]
    ) -> None:
        super().__init__(store, builds)
        self._default_model, self._set_regions = default_model, set_regions

    def for_writing(self, name: str, key: int | None = None) -> Collection:
        """A write's first step may create the collection. Later steps name its key, so that a drop makes them fail."""
        collection = self._catalog.find(name)
        if key is not None and not (collection and collection.key == key):
            raise NotFound("collection_not_found", f"The collection {name!r} was deleted during this write.")
        return collection or self._catalog.create(name, "auto", untrained_space(self._default_model))

    def put(self, name: str, request: CollectionRequest, within: Sequence[Path] | None) -> CollectionInfo:
        filters.parse(request.public_filter)
        if request.scratch_of:
            return self.describe(self._create_scratch(name, self._catalog.get(request.scratch_of)))
        collection = self._catalog.find(name)
        if request.regions and request.model == NO_MODEL:
            raise InvalidInput("no_model", "Regions need a model, as they are parts of pictures.")
        if request.model and not (collection and collection.image_space.model_name == request.model):
            space = untrained_space(request.model, within)
            collection = self._catalog.create(name, "auto", space)
            if not same_model(collection.image_space.model, space.model):
                self._catalog.restart(name, space)
        collection = self.for_writing(name, collection.key if collection else None)
        if request.given("private_fields", "public_filter"):
            self._catalog.set_privacy(collection, request.private_fields, request.public_filter)
        if request.index:
            self._catalog.set_index(collection, request.index)
        if request.keep_queries is not None:
            self._catalog.set_keep_queries(collection, request.keep_queries)
        if request.regions is not None:
            self._set_regions(name, request.regions)
        return self.get(name)

    def drop(self, name: str) -> int:
        collection = self._catalog.get(name)
        try:
            self._catalog.drop(collection)
        except StorageFull:
            in_small_steps(self._store, partial(self._catalog.drop_some, collection))
        return collection.count

    def _create_scratch(self, name: str, like: Collection) -> Collection:
        if self._catalog.find(name):
            raise Conflict("collection_exists", f"There is a collection {name!r} already.")
        space = backbone_in_use(like)
        blobs = {space.build: self._store.tables.blobs.find(space.key, space.build) or b""} if space.build else {}
        twin = NewSpace(space.name, space.model_name, space.model, space.dimension, build=space.build, blobs=blobs)
        return self._catalog.create(name, "flat", twin, scratch=True)
