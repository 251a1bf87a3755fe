"""Puts the features together over one store, and starts and stops their background work."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import lru_cache, partial
from typing import cast

from threadpoolctl import ThreadpoolController

from likelens.encoding.runtimes import training_device
from likelens.errors import Unavailable
from likelens.schemas.prepared import InputRules
from likelens.service.access.grants import FULL_ACCESS, Grant
from likelens.service.access.keys import KeyRing
from likelens.service.access.scoped_service import ScopedService
from likelens.service.access.thresholds import BackgroundFitter
from likelens.service.background.housekeeping import Housekeeping
from likelens.service.background.jobs import JobRunner
from likelens.service.background.maintenance import Maintenance
from likelens.service.backups import Backups
from likelens.service.collections import Collections
from likelens.service.duplicates.duplicates import Duplicates
from likelens.service.embedding.encoders import Encoders
from likelens.service.embedding.images import ImageEmbedder
from likelens.service.embedding.inputs import Loader
from likelens.service.embedding.phrases import PhraseEmbedder
from likelens.service.ingest.index_job import IndexJobs
from likelens.service.ingest.ingest import Ingest
from likelens.service.ingest.sources import Sources
from likelens.service.items import Items
from likelens.service.monitoring import Monitor
from likelens.service.reading import ReadingFeatures, SharedParts
from likelens.service.recognition.feedback import FeedbackService
from likelens.service.recognition.query_log import QueryLog
from likelens.service.recognition.recent_images import RecentImageCache
from likelens.service.recognition.thresholds import ThresholdFitter
from likelens.service.recognition.titles import TitleEmbedder
from likelens.service.search.crop_mean import CropMeanCache
from likelens.service.search.limits import SearchLimits
from likelens.service.search.query_images import QueryImages
from likelens.service.search.recent_queries import RecentQueries
from likelens.service.search.terms import Terms
from likelens.service.space_cache import SpaceCacheRegistry
from likelens.service.spaces.adaptation_data import AdaptationDataLoader
from likelens.service.spaces.finetuning import Finetuning
from likelens.service.spaces.reports import Reports
from likelens.service.spaces.spaces import Spaces
from likelens.settings import Settings
from likelens.store.opening import open_store
from likelens.store.protocol import StoreAway
from likelens.store.records import Collection

SCOPED_SERVICES = 64  # each may hold samples and a metric of a few megabytes


class Service:
    def __init__(self, settings: Settings) -> None:
        # Requests already run side by side. NumPy's own threads would spin against them and the encoder.
        ThreadpoolController().select(threading_layer="pthreads").limit(limits=1)
        self.settings, self.monitor, self.stopping = settings, Monitor(), threading.Event()
        with ExitStack() as parts:  # if a later part fails, the threads of earlier ones must not keep the process alive
            self.store = store = open_store(settings)
            parts.callback(store.close)
            tables, monitor = store.tables, self.monitor
            self._encoders = encoders = Encoders(settings, tables.blobs.get, self._raise_if_stopping)
            parts.callback(encoders.close)
            monitor.queue_depth.labels("encoder").set_function(lambda: encoders.scheduler.queue_depth)
            caches = SpaceCacheRegistry()
            self.images, phrases = ImageEmbedder(encoders, caches), PhraseEmbedder(encoders, monitor)
            rules = InputRules.model_validate(settings, from_attributes=True)
            self.loader, self.jobs = Loader(rules, self._raise_if_stopping), JobRunner(store, self.stopping)
            images, loader, jobs, queries = self.images, self.loader, self.jobs, RecentQueries(tables, phrases, caches)
            for part in (images, loader, jobs):
                parts.callback(part.close)

            self.maintenance = Maintenance(store, jobs, images, phrases, queries, settings.recall_target)
            self.spaces = Spaces(store, jobs, images, self.maintenance)
            self.collections = Collections(store, images.builds, settings.model, self.spaces.set_regions)
            self.items = Items(store)
            self.ingest = Ingest(store, self.collections, loader, images, self.maintenance, monitor)
            self.sources = partial(Sources, store, self.collections)
            self.index_jobs = IndexJobs(store, jobs, self.collections, self.ingest, rules)
            query_images, watch = QueryImages(images, monitor), self._raise_if_stopping
            titles, traffic = TitleEmbedder(phrases), QueryLog(tables.examples)
            recent = RecentImageCache(images.decoders, tables.examples)
            parts.callback(traffic.flush_on_shutdown)
            self.feedback = FeedbackService(
                store, partial(Terms, tables, loader, query_images, phrases), images, recent
            )
            self.shared = SharedParts(
                *(images, phrases, query_images, titles, CropMeanCache(tables, images), queries, traffic, recent),
                *(self.feedback, monitor, watch, settings.model, caches),
            )
            thresholds = ThresholdFitter(store, tables, titles, watch, caches)
            reading = ReadingFeatures(store, self.shared, loader, thresholds, SearchLimits())
            self.search, self.identifier, self.evaluation = reading.search, reading.identifier, reading.evaluation
            self.unstored, self.served_models = reading.unstored, reading.served_models
            self.keys = KeyRing(tables.keys)
            self.background_fitter = BackgroundFitter(store, self.keys, titles, self.stopping, watch, caches)
            self._get_scoped = lru_cache(SCOPED_SERVICES)(partial(ScopedService, self))
            tidying: list[Callable[[list[Collection]], None]] = [
                lambda _: traffic.flush(),
                lambda _: tables.pruned_items.delete_expired(),
                lambda collections: recent.evict_except({each.key for each in collections}),
            ]
            self._housekeeping = Housekeeping(store, jobs, images, phrases, caches, self.maintenance, tidying)
            device = partial(training_device, settings.runtime)
            photos = AdaptationDataLoader(tables, traffic, self.feedback, titles)
            self.finetuning = Finetuning(tables, jobs, self.spaces, photos, settings.models / "checkpoints", device)
            self.reports = Reports(tables)
            self.reports.migrate_embedded_images()  # before anything can make a backup
            self.duplicates = Duplicates(store, jobs, loader, images)
            self.backups = Backups(store, settings)
            self._parts = parts.pop_all()

    def resume(self) -> None:
        """Take up interrupted jobs and load the models. For a lasting server, not for a single command."""
        self._housekeeping.start(self.stopping)
        self.background_fitter.start()

    def restrict_to(self, grant: Grant) -> Service:
        """The service for a key's requests. Whatever the key may not use raises `Forbidden`."""
        return self if grant == FULL_ACCESS else cast(Service, self._get_scoped(grant))

    def check_readiness(self) -> None:
        if not self._housekeeping.has_loaded_models:
            self.check_health()
            raise Unavailable("not_ready", "The server is still loading the models of its collections.")
        self.store.check()

    def check_health(self) -> None:
        self.store.check()
        in_use = {space.model_name for collection in self.store.tables.catalog.all() for space in collection.spaces}
        for model, trouble in list(self._encoders.troubles.items()):
            if model in in_use and not isinstance(trouble, StoreAway):  # the store has just answered
                raise Unavailable(trouble.code, trouble.message)

    def close(self) -> None:
        self.stopping.set()
        self._housekeeping.join()
        self.background_fitter.join()
        self._parts.close()

    def _raise_if_stopping(self) -> None:
        if self.stopping.is_set():
            raise Unavailable("shutting_down", "The server is shutting down.")
