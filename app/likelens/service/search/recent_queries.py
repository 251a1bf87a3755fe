"""Realistic query vectors, in two disjoint samples: one to tune an index, and one to measure its recall."""

import threading
import zlib
from itertools import product
from typing import Literal, get_args

import numpy as np

from likelens.common.arrays import Vectors, unit
from likelens.service.embedding.phrases import PhraseEmbedder
from likelens.service.space_cache import SpaceCache, SpaceCacheRegistry
from likelens.store.records import Collection, QueryKind, Space
from likelens.store.tables import Tables

Purpose = Literal["tune", "measure"]
MAX_SAMPLE_SIZE, MIN_SAMPLE_SIZE = 400, 100
SUBJECTS = (
    *("shoe", "dress", "jacket", "handbag", "watch", "chair", "lamp", "kitchen", "apple", "vegetable", "bottle"),
    *("carton", "cake", "dog", "cat", "bird", "flower", "tree", "beach", "mountain", "street", "building", "car"),
    *("bicycle", "person", "child", "face", "drawing", "logo", "document"),
)
TEMPLATES = [
    "{}",
    "a red {}",
    "small green {}",
    "a photo of a black and white {}",
    "close-up of an old {}",
    "two {}s side by side",
    "a yellow {} on a table",
    "blue {} outdoors at night",
    "someone looking at a {}",
    "shiny new {}",
]
DEFAULT_TEXTS = [template.format(subject) for subject, template in product(SUBJECTS, TEMPLATES)]


class RecentQueries:
    """Keeps the vectors of users' recent queries in memory, and synthesises queries while there are too few."""

    def __init__(self, tables: Tables, phrases: PhraseEmbedder, caches: SpaceCacheRegistry) -> None:
        self._tables, self._phrases = tables, phrases
        self._recorded: SpaceCache[dict[int, Vectors]] = caches.create_cache()
        self._default_text_vectors: SpaceCache[Vectors] = caches.create_cache()
        self._lock = threading.Lock()  # guards the dictionaries in `_recorded`

    def record_query(self, space: Space, kind: QueryKind, vector: Vectors) -> None:
        digest = zlib.crc32(vector.tobytes())  # so that a repeated query counts once, and for one purpose
        recorded = self._recorded.get_or_create(space, dict, (kind, "measure" if digest % 2 else "tune"))
        with self._lock:
            recorded[digest] = vector
            if len(recorded) > MAX_SAMPLE_SIZE:
                del recorded[next(iter(recorded))]

    def get_recorded_kinds(self, space: Space) -> tuple[QueryKind, ...]:
        """Return the kinds that have at least `MIN_SAMPLE_SIZE` recorded queries for tuning."""
        kinds = get_args(QueryKind)
        return tuple(kind for kind in kinds if len(self._recorded.get(space, (kind, "tune")) or ()) >= MIN_SAMPLE_SIZE)

    def get_sample(self, collection: Collection, space: Space, kind: QueryKind, purpose: Purpose) -> Vectors | None:
        with self._lock:
            recorded = list((self._recorded.get(space, (kind, purpose)) or {}).values())
        if len(recorded) >= MIN_SAMPLE_SIZE:
            return np.stack(recorded)
        if kind == "image":
            return self._synthesise_region_queries(collection, space, purpose) if space.kind == "regions" else None
        return self._default_text_vectors.get_or_create(
            space, lambda: self._embed_default_texts(collection, space, purpose), purpose
        )

    def _embed_default_texts(self, collection: Collection, space: Space, purpose: Purpose) -> Vectors:
        items = self._tables.items.by_key(self._tables.vectors.sample(collection, 100, seed=0))
        labels = sorted({item.label for item in items if item.label})
        texts = np.random.default_rng(0).permutation(DEFAULT_TEXTS + labels).tolist()
        return self._phrases.embed(collection.under(space), texts[1::2] if purpose == "measure" else texts[::2])[0]

    def _synthesise_region_queries(self, collection: Collection, regions: Space, purpose: Purpose) -> Vectors | None:
        """Regions are searched with centred vectors, which are far from every stored vector."""
        keys = self._tables.vectors.sample(collection, MAX_SAMPLE_SIZE, seed=1 + (purpose == "measure"))
        vectors = np.array([*self._tables.vectors.of(collection.under(regions), keys).values()])
        blends = (vectors + np.roll(vectors, len(vectors) // 3, 0)) / 2 - vectors.mean(0)
        blends = blends[np.linalg.norm(blends, axis=1) > 1e-3]
        return unit(blends) if len(blends) else None
