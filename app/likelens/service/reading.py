"""Assembles the features that only read. They are built once on the store, and again on each key's scoped store."""

from dataclasses import dataclass
from functools import partial

from likelens.common.progress import Watch
from likelens.service.duplicates.duplicates import DuplicateReader
from likelens.service.embedding.images import ImageEmbedder
from likelens.service.embedding.inputs import Loader
from likelens.service.embedding.phrases import PhraseEmbedder
from likelens.service.evaluation.evaluation import Evaluation
from likelens.service.evaluation.index_recall import IndexRecallMeter
from likelens.service.monitoring import Monitor
from likelens.service.recognition.classifier import OpenSetClassifier
from likelens.service.recognition.feedback import FeedbackService
from likelens.service.recognition.identification import IdentificationService
from likelens.service.recognition.query_log import QueryLog
from likelens.service.recognition.recent_images import RecentImageCache
from likelens.service.recognition.thresholds import ThresholdFitter
from likelens.service.recognition.titles import TitleEmbedder
from likelens.service.search.crop_mean import CropMeanCache
from likelens.service.search.limits import SearchLimits
from likelens.service.search.mixing import Mixer
from likelens.service.search.objects import ObjectFinder
from likelens.service.search.planning import Planner
from likelens.service.search.query_images import QueryImages
from likelens.service.search.recent_queries import RecentQueries
from likelens.service.search.regions import RegionStage
from likelens.service.search.samples import VectorSampleCache
from likelens.service.search.searching import Search
from likelens.service.search.terms import Terms
from likelens.service.search.unstored import Unstored
from likelens.service.served_models import ServedModels
from likelens.service.space_cache import SpaceCacheRegistry
from likelens.store.protocol import Store


@dataclass(frozen=True)
class SharedParts:
    """What every key shares: encoders, caches and records of queries. None of them returns an item."""

    images: ImageEmbedder
    phrases: PhraseEmbedder
    query_images: QueryImages
    titles: TitleEmbedder
    crop_mean: CropMeanCache
    queries: RecentQueries
    traffic: QueryLog
    recent: RecentImageCache
    feedback: FeedbackService
    monitor: Monitor
    watch: Watch
    default_model: str
    caches: SpaceCacheRegistry


class ReadingFeatures:
    def __init__(
        self, store: Store, shared: SharedParts, loader: Loader, thresholds: ThresholdFitter, limits: SearchLimits
    ) -> None:
        tables, images, phrases, monitor = store.tables, shared.images, shared.phrases, shared.monitor
        terms = partial(Terms, tables, loader, shared.query_images, phrases)
        judge, samples = (
            OpenSetClassifier(store, thresholds, shared.titles, images.heads),
            VectorSampleCache(tables.vectors, shared.caches),
        )
        planner = Planner(store, Mixer(store, samples), judge, shared.queries, shared.traffic)
        regions = RegionStage(store, samples, images.heads, shared.crop_mean, shared.queries)
        objects = ObjectFinder(store, samples, images, shared.query_images)
        self.search = Search(
            store, terms, phrases, thresholds, planner, regions, objects, images.heads, monitor, limits
        )
        self.identifier = IdentificationService(
            store, terms, judge, shared.recent, shared.traffic, shared.watch, limits
        )
        self.unstored = Unstored(tables.catalog, loader, images, phrases, shared.default_model)
        self.served_models = ServedModels(tables.catalog, self.unstored, phrases, shared.default_model)
        meter = IndexRecallMeter(store, phrases, shared.queries, monitor)
        self.evaluation = Evaluation(store, self.unstored, meter, shared.feedback, images.heads)
        self.duplicates = DuplicateReader(store, loader, images)
