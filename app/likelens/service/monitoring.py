"""The figures that Prometheus reads."""

from contextlib import AbstractContextManager
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from likelens.schemas.collections import CollectionInfo

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class Monitor:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        ours: dict[str, Any] = {"namespace": "likelens", "registry": self._registry}
        self.requests = Counter("requests", "Requests answered", ["method", "route", "status"], **ours)
        self.request_seconds = Histogram("request_seconds", "Time to answer", ["route"], buckets=SECONDS, **ours)
        self.embedded = Counter("images_embedded", "Images embedded for storing", **ours)
        self.queue_depth = Gauge("queue_depth", "Work that waits or runs", ["queue"], **ours)
        self.recall = Gauge("index_recall", "Index recall, as last measured", ["collection", "kind"], **ours)
        self._stages = Histogram("stage_seconds", "Time in each stage", ["stage"], buckets=SECONDS, **ours)
        self._items = Gauge("items", "Items stored", ["collection"], **ours)
        self._precision = Gauge("precision", "1 for the precision in use", ["collection", "precision"], **ours)

    def stage(self, name: str) -> AbstractContextManager[Any]:
        return self._stages.labels(name).time()

    def exposition(self, collections: list[CollectionInfo]) -> bytes:
        self._items.clear()
        self._precision.clear()
        for collection in collections:
            self._items.labels(collection.name).set(collection.count)
            if collection.precision:
                self._precision.labels(collection.name, collection.precision).set(1)
        return generate_latest(self._registry)
