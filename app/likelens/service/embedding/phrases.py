"""Embeds phrases for a space that reads text."""

import logging
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial

import numpy as np

from likelens.common.arrays import Vectors, unit
from likelens.common.pipelines import batched
from likelens.encoding.phrases import TRIAL_PHRASES, PhraseReader
from likelens.encoding.scheduler import Priority
from likelens.errors import Conflict
from likelens.service.embedding.cache import VectorCache, compute_cache_key
from likelens.service.embedding.encoders import Encoders
from likelens.service.monitoring import Monitor
from likelens.store.records import Space

log = logging.getLogger(__name__)


class PhraseEmbedder:
    def __init__(self, encoders: Encoders, monitor: Monitor) -> None:
        self._encoders, self._monitor = encoders, monitor
        self._cache = VectorCache()
        self._refused: set[str | None] = set()
        self._typical: dict[str | None, Vectors] = {}

    def embed(self, space: Space, phrases: Sequence[str]) -> tuple[Vectors, bool]:
        """Their vectors, and whether any was cut."""
        reader, runner = self._encoders.of(space).text_tower(self._encoders.may_reduce)
        priority = Priority.INLINE if len(phrases) == 1 else Priority.BULK
        vectors, truncated = [], False

        def submit_tokens(tokens: Vectors) -> Future[Vectors]:
            key = compute_cache_key(tokens.tobytes(), space.model)
            return self._cache.get_or_submit(key, partial(self._encoders.scheduler.submit, runner, tokens, priority))

        with self._monitor.stage("embed_text"):
            for batch in batched(map(reader.read, phrases), 64):
                vectors += [future.result() for future in [submit_tokens(tokens) for tokens, _ in batch]]
                truncated |= any(is_truncated for _, is_truncated in batch)
        return np.stack(vectors), truncated

    def reader(self, space: Space) -> PhraseReader:
        return self._encoders.of(space).text_tower(self._encoders.may_reduce)[0]

    def typical(self, space: Space) -> Vectors:
        if space.model not in self._typical:
            self._typical[space.model] = unit(self.embed(space, TRIAL_PHRASES)[0].mean(axis=0))
        return self._typical[space.model]

    def is_ready(self, space: Space) -> bool:
        """Whether its text tower has been converted, which takes long."""
        return self._encoders.of(space).has_text_ready

    def needs_preparing(self, space: Space) -> bool:
        return space.model not in self._refused and not self.is_ready(space)

    def prepare(self, space: Space) -> None:
        """Convert and prove the text tower, so that the first phrase need not wait for that."""
        try:
            self.reader(space)
        except Conflict as error:  # images can still be searched without a tokenizer
            self._refused.add(space.model)
            log.warning("%s", error.message)
