"""What a server does every few seconds: take up jobs that nobody runs, load models, and free what is idle."""

import contextlib
import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence

from PIL import Image

from likelens.encoding.encoder import TEXT
from likelens.encoding.scheduler import Priority
from likelens.errors import LikelensError
from likelens.service.background.jobs import JobRunner
from likelens.service.background.maintenance import Maintenance
from likelens.service.background.precision.proving import can_prove, prove
from likelens.service.embedding.encoders import encoder_key
from likelens.service.embedding.images import ImageEmbedder
from likelens.service.embedding.phrases import PhraseEmbedder
from likelens.service.embedding.stored import StoredImages
from likelens.service.space_cache import SpaceCacheRegistry
from likelens.store.protocol import Store
from likelens.store.records import Collection, Stale, space_keys

log = logging.getLogger(__name__)
PAUSE_SECONDS = 10


class Housekeeping:
    def __init__(
        self,
        store: Store,
        jobs: JobRunner,
        images: ImageEmbedder,
        phrases: PhraseEmbedder,
        caches: SpaceCacheRegistry,
        maintenance: Maintenance,
        tidying: Sequence[Callable[[list[Collection]], None]],
    ) -> None:
        """`tidying` is what other features do each time, given the collections that there are."""
        self._tidying = tidying
        self._store, self._tables, self._jobs, self._maintenance = store, store.tables, jobs, maintenance
        self._images, self._phrases, self._caches = images, phrases, caches
        self._thread: threading.Thread | None = None
        self.has_loaded_models = False
        """It stays true, or a collection with a new model would take every replica out of service at once."""

    def start(self, stopping: threading.Event) -> None:
        self._drop_abandoned_scratch()
        self._jobs.adopt_orphans()
        for name in self._tables.catalog.names():
            self._maintenance.notice(name)
        self._thread = threading.Thread(target=self._repeat, args=(stopping,), name="housekeeping")
        self._thread.start()

    def join(self) -> None:
        if self._thread:
            self._thread.join()

    def _drop_abandoned_scratch(self) -> None:
        """While another replica is up, someone may be filling a scratch collection through it."""
        store = self._store
        scratch = [collection for collection in self._tables.catalog.all() if collection.scratch]
        in_training = any(job.kind == "finetune" for job, _ in store.tables.jobs.active())
        if not in_training and store.live_replicas() == {store.replica}:
            for collection in scratch:
                self._tables.catalog.drop(collection)

    def _repeat(self, stopping: threading.Event) -> None:
        warm: set[tuple[int, int, str | None]] = set()
        while True:
            with contextlib.suppress(LikelensError):  # an unreachable store shows in /health
                self._jobs.adopt_orphans()
                collections, is_any_cold = self._tables.catalog.all(), False
                for collection in collections:
                    build = self._images.builds.proven(collection.under(collection.image_space))
                    state = (collection.key, collection.version, build)
                    if state not in warm and self._needs_model(collection):
                        if self._warm(collection, stopping):
                            warm.add(state)
                        else:
                            is_any_cold = True
                    self._maintenance.notice(collection.name)
                self.has_loaded_models = self.has_loaded_models or not is_any_cold
                self._free_unused(collections)
                for collection in collections:
                    self._prove(collection)
                for tidy in self._tidying:
                    tidy(collections)
            if stopping.wait(PAUSE_SECONDS):
                return

    def _free_unused(self, collections: list[Collection]) -> None:
        serving = defaultdict(set)
        for collection in collections:
            encoded = collection.under(collection.image_space)
            serving[encoder_key(encoded)].add(self._images.builds.in_use(encoded))
            if collection.text_space:
                serving[encoder_key(collection.text_space)].add(TEXT)
        self._caches.evict_except(space_keys(collections))
        self._images.encoders.free_idle(serving)
        self._store.tidy()

    def _prove(self, collection: Collection) -> None:
        """Maintenance does this too, but its job may be running on another replica for as long as writes go on."""
        for space in collection.spaces:
            if can_prove(images := StoredImages(self._tables, self._images, collection, space)):
                with contextlib.suppress(LikelensError, Stale):  # the maintenance job reports the failure
                    prove(images)

    def _needs_model(self, collection: Collection) -> bool:
        """One that is empty, or was filled with vectors, may never use its model."""
        return not collection.scratch and bool(
            self._tables.vectors.encoded(collection.under(collection.image_space), 1)
        )

    def _warm(self, collection: Collection, stopping: threading.Event) -> bool:
        """Load what a search of the collection will need."""
        space, text = collection.image_space, collection.text_space
        try:
            future = self._images.embed(collection.under(space), Image.new("RGB", (8, 8)), Priority.INLINE)
            self._images.heads.apply(space, future.result())
            if text:
                if not self.has_loaded_models:  # /ready waits for it, and the maintenance job may be another replica's
                    self._phrases.prepare(text)
                if not self._phrases.is_ready(text):
                    return not self._phrases.needs_preparing(text)  # a model without a tokenizer never has one
                self._phrases.embed(text, ["ready"])
        except (LikelensError, Stale) as error:
            if not stopping.is_set():
                log.warning("Could not load the model of %s: %s", collection.name, error)
            return False
        return True
