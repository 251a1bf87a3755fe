"""How much of the exact answer the index finds."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import cycle, islice

import numpy as np

from likelens.filters import AllOf, Condition, Filter
from likelens.quality import mean_interval
from likelens.schemas.evaluation import IndexRecall, RecallByKind
from likelens.service.embedding.phrases import PhraseEmbedder
from likelens.service.monitoring import Monitor
from likelens.service.search.hits import without
from likelens.service.search.recent_queries import RecentQueries
from likelens.store.protocol import Store
from likelens.store.records import Collection, Item, Query, Space

K = 10
QUERIES = 200
TIE = 1e-6


class IndexRecallMeter:
    def __init__(self, store: Store, phrases: PhraseEmbedder, queries: RecentQueries, monitor: Monitor) -> None:
        self._store, self._phrases, self._queries, self._monitor = store, phrases, queries, monitor

    def measure(self, collection: Collection) -> IndexRecall:
        store, space, text = self._store, collection.image_space, collection.text_space
        sample = store.tables.items.by_key(store.tables.vectors.sample(collection, QUERIES, seed=1))
        real = self._queries.get_sample(collection, space, "image", "measure")
        stored = partial(_stored_queries, store, collection, sample)
        plain = stored(space) if real is None else [Query(vector, k=K) for vector in real[:QUERIES]]
        narrowed = [
            replace(query, filter=AllOf((query.filter, where)) if query.filter else where)
            for query, where in zip(plain, cycle(_typical_filters(sample)))
        ]
        asked = {"image": (space, plain), "filtered": (space, narrowed)}
        reads_text = bool(text and sample and self._phrases.is_ready(text))
        if text and reads_text:
            if store.index_status(text).type != "flat":
                phrases = self._queries.get_sample(collection, text, "text", "measure")
                asked["text"] = text, [] if phrases is None else [Query(each, "text", K) for each in phrases[:QUERIES]]
            elif text != space:  # an exact index treats all vectors alike, so no phrase need be embedded
                asked["text"] = text, stored(text)
        measured = _by_kind(store, asked)
        if reads_text:
            measured.setdefault("text", measured["image"])
        known = {
            kind: found for kind, values in measured.items() if (found := [each for each in values if each is not None])
        }
        means = {kind: float(np.mean(values)) for kind, values in known.items()}
        for kind, mean in means.items():
            self._monitor.recall.labels(collection.name, kind).set(mean)
        return IndexRecall(
            type=store.index_status(space).type,
            k=K,
            queries=len(known.get("image", [])),
            recall=RecallByKind(**means),
            samples={kind: len(values) for kind, values in known.items()},
            intervals={kind: mean_interval(values) for kind, values in known.items()},
        )


def _stored_queries(store: Store, collection: Collection, sample: Sequence[Item], space: Space) -> list[Query]:
    """Stored vectors as queries. Each leaves out itself and its neighbours in arrival, often shots of one scene."""
    vectors = store.tables.vectors.of(space, [item.key for item in sample])
    reach = min(256, collection.count // 200)
    queries = []
    for item in sample:
        if item.key in vectors:
            beside = store.tables.items.page(collection, item.key - reach - 1, 2 * reach + 1)
            queries.append(Query(vectors[item.key], k=K, filter=without([item.id, *(other.id for other in beside)])))
    return queries


def _typical_filters(sample: Sequence[Item]) -> list[Filter]:
    """Conditions that stored items meet, from narrow to wide, on the first few fields that they have."""
    fields = ["label", *islice(dict.fromkeys(key for item in sample for key in item.metadata if key != "filename"), 4)]
    found: list[Filter] = []
    for turn, item in enumerate(reversed(sample)):
        usable = [(name, value) for name in fields if isinstance(value := item.value(name), str | int | float)]
        if usable:
            name, value = usable[turn % len(usable)]
            found.append(Condition(name, "$lte" if type(value) in (int, float) else "$in", (value,)))
    return found


def _by_kind(store: Store, asked: dict[str, tuple[Space, list[Query]]]) -> dict[str, list[float | None]]:
    """All the queries of a space go together, as each batch of exact ones reads every vector."""
    by_space: dict[Space, list[Query]] = {}
    for space, queries in asked.values():
        by_space.setdefault(space, []).extend(queries)
    recalls = {space: iter(_recalls(store, space, queries)) for space, queries in by_space.items()}
    return {kind: list(islice(recalls[space], len(queries))) for kind, (space, queries) in asked.items()}


def _recalls(store: Store, space: Space, queries: list[Query]) -> list[float | None]:
    """Hits are judged by score, since identical vectors are equally right. None where there is nothing to find."""
    exact = [replace(query, exact=True) for query in queries]
    with ThreadPoolExecutor(2, "recall") as pool:
        found, truths = pool.map(partial(store.search, space), (queries, exact))
    return [
        min(1, sum(hit.score >= truth[-1].score - TIE for hit in hits) / len(truth)) if truth else None
        for hits, truth in zip(found, truths, strict=True)
    ]
