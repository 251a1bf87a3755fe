"""Fits each space's metric and rejection thresholds on demand, stores them, and refits them when they are stale."""

import math
import secrets
import threading
import time
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from likelens.common.progress import Watch
from likelens.recognition.calibration import fit_inverse_temperature, simulate_stored_items
from likelens.recognition.calibration_scores import MAX_SAMPLES, compute_similarity_samples
from likelens.recognition.metric import Metric, compute_median_label_size, has_many_shots
from likelens.recognition.sampling import sample_indices
from likelens.recognition.threshold_fitting import check_label_count, fit_thresholds
from likelens.recognition.whitening import compute_label_means
from likelens.schemas.search import FitRequest, Thresholds
from likelens.service.recognition.held_out_scores import compute_held_out_scores
from likelens.service.recognition.labelled_sample import (
    LABELLED,
    MAX_SAMPLE_SIZE,
    LabelledSample,
    sample_labelled_items,
)
from likelens.service.recognition.titles import TitleEmbedder
from likelens.service.search.samples import changed_much
from likelens.service.space_cache import SpaceCache, SpaceCacheRegistry
from likelens.store.protocol import Store
from likelens.store.records import Collection, Counting, Item, Space
from likelens.store.tables import Tables

FIT_BLOB, METRIC_BLOB = "thresholds", "metric"
CHANGE_SAMPLE_SIZE = 32
RECOUNT_SECONDS = 10  # in a large collection, counting the labelled items takes longer than a search
DEFAULT_INVERSE_TEMPERATURE, TITLE_INVERSE_TEMPERATURE = 10, 14.5  # used when labels have too few images to fit one
TITLE_WEIGHT = 1.2  # relative to one image
MIN_CALIBRATION_QUERIES = 50


class ThresholdFit(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)  # the aliases are the stored keys

    thresholds: Thresholds
    labelled_count: Annotated[int, Field(alias="labelled")]
    # Labels and content hashes by item key, to detect changes that keep the count.
    change_sample: Annotated[dict[int, tuple[str | None, str]], Field(alias="witnesses")]
    metric: str | None = None  # a random id of the stored metric; None in format 1
    title_weight: float = 0
    inverse_temperature: Annotated[float, Field(alias="sharpness")] = DEFAULT_INVERSE_TEMPERATURE
    # The lowest cosine of a correct simulated query.
    unknown_score: Annotated[float | None, Field(alias="floor")] = None
    scope_digest: str | None = None


class FitScope(NamedTuple):
    """The subset of a collection that a fit covers. The default is the whole collection."""

    blob_suffix: str = ""
    digest: str | None = None  # hash of the rules that define the subset


class Calibration(NamedTuple):
    fit: ThresholdFit
    metric: Metric


class ThresholdFitter:
    def __init__(
        self,
        store: Store,
        tables: Tables,
        title_embedder: TitleEmbedder,
        check_cancelled: Watch,
        caches: SpaceCacheRegistry,
    ) -> None:
        """Items are read from `store`, which may be scoped. Fits and training metadata are in `tables`."""
        self._store, self._blobs = store, tables.blobs
        self._title_embedder, self._check_cancelled = title_embedder, check_cancelled
        self._fit_locks: SpaceCache[threading.Lock] = caches.create_cache()
        self._counted_at: SpaceCache[float] = caches.create_cache()
        self._metrics: SpaceCache[tuple[str | None, Metric]] = caches.create_cache()

    def get_scope(self, space: Space) -> FitScope:
        return FitScope()

    def get_fit(self, collection: Collection, space: Space, false_match_rate: float | None = None) -> ThresholdFit:
        """Return a fresh fit. Passing `false_match_rate` forces a refit and sets the collection's rate."""
        if false_match_rate is None and (fresh_fit := self._find_fresh_fit(collection, space)):
            return fresh_fit
        with self._fit_locks.get_or_create(space, threading.Lock):
            if false_match_rate is None and (fresh_fit := self._find_fresh_fit(collection, space)):
                return fresh_fit
            fit, metric = self._fit_calibration(
                collection, space, false_match_rate or self._get_configured_rate(collection, space)
            )
            suffix, fit.scope_digest = self.get_scope(space)
            self._blobs.put(space.key, METRIC_BLOB + suffix, metric.to_bytes())
            self._blobs.put(space.key, FIT_BLOB + suffix, fit.model_dump_json().encode())
            return fit

    def get_thresholds(self, collection: Collection, space: Space, false_match_rate: float | None = None) -> Thresholds:
        return self.get_fit(collection, space, false_match_rate).thresholds

    def get_calibration(self, collection: Collection, space: Space) -> Calibration:
        fit, cached = self.get_fit(collection, space), self._metrics.get(space)
        if not cached or cached[0] != fit.metric:
            blob = self._blobs.get(space.key, METRIC_BLOB + self.get_scope(space).blob_suffix)
            cached = self._metrics.put(space, (fit.metric, Metric.from_bytes(blob)))
        return Calibration(fit, cached[1])

    def find_stored_fit(self, space: Space) -> ThresholdFit | None:
        """Return the last stored fit of this scope, even if it is stale."""
        scope = self.get_scope(space)
        fit = self._read_fit(space, scope.blob_suffix)
        return fit if fit and fit.metric and fit.scope_digest == scope.digest else None

    def _read_fit(self, space: Space, blob_suffix: str = "") -> ThresholdFit | None:
        data = self._blobs.find(space.key, FIT_BLOB + blob_suffix)
        return ThresholdFit.model_validate_json(data) if data else None

    def _find_fresh_fit(self, collection: Collection, space: Space) -> ThresholdFit | None:
        fit = self.find_stored_fit(space)
        if not fit or self._has_count_changed(space, fit):
            return None
        if fit.scope_digest and fit.thresholds.false_match_rate != self._get_configured_rate(collection, space):
            return None
        current_sample = _build_change_sample(self._store.tables.items.by_key(list(fit.change_sample)))
        unchanged_count = len(current_sample.items() & fit.change_sample.items())
        return None if changed_much(len(fit.change_sample), unchanged_count) else fit

    def _has_count_changed(self, space: Space, fit: ThresholdFit) -> bool:
        seconds_since_count = time.monotonic() - (self._counted_at.get(space) or -np.inf)
        if space.count > MAX_SAMPLE_SIZE and seconds_since_count < RECOUNT_SECONDS:
            return False
        if changed_much(fit.labelled_count, self._store.count_values(space, Counting(LABELLED)).total):
            return True
        self._counted_at.put(space, time.monotonic())
        return False

    def _get_configured_rate(self, collection: Collection, space: Space) -> float:
        fits = (self._read_fit(other_space) for other_space in (space, *reversed(collection.spaces)))
        return next((fit.thresholds for fit in fits if fit), FitRequest()).false_match_rate

    def _fit_calibration(self, collection: Collection, space: Space, false_match_rate: float) -> Calibration:
        labelled_count = self._store.count_values(space, Counting(LABELLED)).total
        items, vectors, labels = sample = sample_labelled_items(self._store, collection, space, labelled_count)
        check_label_count(label_count := len(np.unique(labels)))
        rng, median_size = np.random.default_rng(0), compute_median_label_size(labels)
        similarities = compute_similarity_samples(
            vectors, labels, np.arange(len(labels)), sample_indices(len(labels), MAX_SAMPLES, rng)
        )
        check_label_count(len({entry.label for entry in similarities if entry.is_usable}))
        is_many_shot = has_many_shots(labels)
        simulation = simulate_stored_items(vectors, labels, similarities, self._check_cancelled)
        held_out = stored = simulation.to_scores(labels)
        if space.is_trained:
            held_out = compute_held_out_scores(self._blobs, space, sample, simulation)
        # Span distances admit more false matches as the label count grows; runner-up ratios do not.
        search, pair = fit_thresholds(
            held_out, stored, false_match_rate, len(items) / labelled_count if is_many_shot else 1
        )
        fit = ThresholdFit(
            thresholds=Thresholds(
                space=space.name, false_match_rate=false_match_rate, labels=label_count, search=search, pair=pair
            ),
            labelled_count=labelled_count,
            change_sample=_build_change_sample(
                [items[row] for row in sample_indices(len(items), CHANGE_SAMPLE_SIZE, rng)]
            ),
            metric=secrets.token_hex(8),
        )
        if labelled_count <= MAX_SAMPLE_SIZE and self._has_discriminative_titles(collection, space, sample):
            fit.title_weight, fit.inverse_temperature = TITLE_WEIGHT / math.sqrt(median_size), TITLE_INVERSE_TEMPERATURE
        if len(genuine := simulation.genuine) >= MIN_CALIBRATION_QUERIES:
            # Few-shot catalogue images are more similar to each other than to queries, so cap the fitted value.
            fit.inverse_temperature = min(
                fit_inverse_temperature(genuine), math.inf if is_many_shot else fit.inverse_temperature
            )
            correct_cosines = [query.cosines.max() for query in genuine if query.is_correct]
            fit.unknown_score = float(min(correct_cosines)) if correct_cosines and is_many_shot else None
        return Calibration(fit, Metric.fit(vectors, labels, is_many_shot))

    def _has_discriminative_titles(self, collection: Collection, space: Space, sample: LabelledSample) -> bool:
        first_items = [sample.items[row] for row in np.unique(sample.labels, return_index=True)[1]]
        return self._title_embedder.are_discriminative(
            collection, space, first_items, compute_label_means(sample.vectors, sample.labels)
        )


def _build_change_sample(items: list[Item]) -> dict[int, tuple[str | None, str]]:
    return {item.key: (item.label, item.content) for item in items}
