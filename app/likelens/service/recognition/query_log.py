"""Logs query vectors for collections with `keep_queries`. Writes are buffered, so that searches do not block."""

import threading
from collections import defaultdict, deque
from contextlib import suppress

from likelens.common.arrays import Vectors
from likelens.errors import LikelensError
from likelens.service.recognition.query_ids import create_example
from likelens.store.records import Collection, Space
from likelens.store.tables.examples import MOST_QUERIES, Example, Examples


class QueryLog:
    def __init__(self, examples: Examples) -> None:
        self._examples, self._flush_lock = examples, threading.Lock()
        self._buffers: dict[int, deque[Example]] = defaultdict(lambda: deque(maxlen=MOST_QUERIES))

    def record_query(self, collection: Collection, space: Space, vector: Vectors) -> None:
        if collection.keep_queries and not space.is_trained:
            self._buffers[collection.key].append(create_example(space, vector))

    def flush(self) -> None:
        with self._flush_lock:
            for key, queries in list(self._buffers.items()):
                if queries:
                    self._examples.add_queries(key, [queries.popleft() for _ in range(len(queries))])

    def flush_on_shutdown(self) -> None:
        """Flush, ignoring store errors: a full disk or an outage must not block shutdown."""
        with suppress(LikelensError):
            self.flush()

    def count_queries(self, collection: Collection) -> int:
        self.flush()
        return self._examples.count(collection, "query")

    def delete_queries(self, collection: Collection) -> int:
        self.flush()
        return self._examples.delete(collection, "query")

    def list_queries(self, collection: Collection, space: Space) -> list[Example]:
        self.flush()
        return [
            example
            for example in self._examples.page(collection, "query", 0, MOST_QUERIES)
            if example.space == space.key
        ]
