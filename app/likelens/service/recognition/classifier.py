"""Predicts a query's label, or rejects it as unknown. Used by /identify and `min_score=auto`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from likelens.common.arrays import Mask, Vectors
from likelens.filters import Filter, both
from likelens.quality import COPY_DISTANCE
from likelens.recognition.metric import MAX_CANDIDATES, NEIGHBOUR_COUNT, compute_probabilities, select_candidates
from likelens.recognition.threshold_fitting import TooFewLabelsError
from likelens.schemas.identify import Candidate
from likelens.service.embedding.heads import Heads
from likelens.service.recognition.labelled_sample import LABELLED
from likelens.service.recognition.thresholds import DEFAULT_INVERSE_TEMPERATURE, Calibration, ThresholdFitter
from likelens.service.recognition.titles import TitleEmbedder
from likelens.service.search.hits import without
from likelens.service.search.terms import Target
from likelens.store.protocol import Store
from likelens.store.records import Collection, Hit, Item, Query, Space

TITLE_CANDIDATE_COUNT = 16  # only the top candidates' titles are embedded
# Multiplies the inverse temperature, because adapted cosines have a smaller range.
ADAPTED_SCALE_FACTOR = 1.36


class Prediction(NamedTuple):
    candidates: list[Candidate]
    is_match: bool


class _CandidateSet(NamedTuple):
    """The labels nearest to a query."""

    items: list[Item]  # the nearest item of each label
    means: Vectors
    is_duplicate: Mask  # whether that item is an exact duplicate of the query
    allowed_count: int  # the first `allowed_count` labels pass the filter


class OpenSetClassifier:
    def __init__(self, store: Store, thresholds: ThresholdFitter, title_embedder: TitleEmbedder, heads: Heads) -> None:
        self._store, self._thresholds, self._title_embedder, self._heads = store, thresholds, title_embedder, heads

    def match_label(self, collection: Collection, target: Target, excluded_ids: Sequence[str]) -> str | None:
        """Return the matching label or None. Unlike `predict_label`, raise if no threshold can be fitted."""
        self._thresholds.get_fit(collection, target.untrained(collection)[0])
        ranked, is_match = self.predict_label(collection, target, None, excluded_ids, 1)
        return ranked[0].label if is_match else None

    def predict_label(
        self, collection: Collection, target: Target, where: Filter | None, excluded_ids: Sequence[str], k: int
    ) -> Prediction:
        space, query = target.untrained(collection)
        candidates = self._find_candidates(
            space, Query(query, k=NEIGHBOUR_COUNT, filter=without(excluded_ids, LABELLED)), where, k
        )
        if not candidates.allowed_count:
            return Prediction([], False)
        try:
            calibration = self._thresholds.get_calibration(collection, space)
        except TooFewLabelsError:
            probabilities = compute_probabilities(candidates.means @ query, DEFAULT_INVERSE_TEMPERATURE)
            is_accepted = np.zeros(len(candidates.items), bool)
        else:
            cosines, rejection_scores = calibration.metric.score_candidates(query, candidates.means)
            probabilities = self._compute_probabilities(collection, space, calibration, query, candidates, cosines)
            is_accepted = rejection_scores < calibration.fit.thresholds.search.threshold
        if candidates.is_duplicate.any():
            is_accepted = candidates.is_duplicate
            probabilities = (is_accepted / is_accepted.sum()).astype(np.float32)
        top_indices = np.argsort(-probabilities[: candidates.allowed_count], kind="stable")[:k].tolist()
        ranked = [
            Candidate(
                label=candidates.items[index].label or "",
                confidence=probabilities[index],
                id=candidates.items[index].id,
            )
            for index in top_indices
        ]
        return Prediction(
            ranked, bool(is_accepted[top_indices[0]] and probabilities[top_indices[0]] == probabilities.max())
        )

    def _find_candidates(self, space: Space, unfiltered_query: Query, where: Filter | None, k: int) -> _CandidateSet:
        """Search runner-up labels without the filter, so that filtering cannot raise the false-match rate."""
        query_filter = both(unfiltered_query.filter, where) if where else unfiltered_query.filter
        hits = self._search_neighbours(space, replace(unfiltered_query, filter=query_filter), k)
        allowed_labels = list(dict.fromkeys(hit.item.label for hit in hits))[:MAX_CANDIDATES]
        hits = [hit for hit in hits if hit.item.label in allowed_labels]
        if where:
            unfiltered_hits = self._search_neighbours(space, unfiltered_query, 2)
            hits += [hit for hit in unfiltered_hits if hit.item.label not in allowed_labels]
        vectors = self._store.tables.vectors.of(space, [hit.item.key for hit in hits])
        if not (hits := [hit for hit in hits if hit.item.key in vectors]):  # deleted concurrently
            return _CandidateSet([], unfiltered_query.vector[None], np.empty(0, bool), 0)
        labels = np.unique([hit.item.label or "" for hit in hits], return_inverse=True)[1]
        nearest_indices, means = select_candidates(
            np.stack([vectors[hit.item.key] for hit in hits]), labels, 2 * MAX_CANDIDATES
        )
        items = [hits[index].item for index in nearest_indices]
        is_duplicate = np.array([1 - hits[index].score <= COPY_DISTANCE for index in nearest_indices])
        return _CandidateSet(items, means, is_duplicate, sum(item.label in allowed_labels for item in items))

    def _search_neighbours(self, space: Space, query: Query, min_labels: int) -> list[Hit]:
        """Return the nearest items, plus the top item of further labels if they cover fewer than `min_labels`."""
        [hits] = self._store.search(space, [replace(query, only_page=True)])
        found_labels = {hit.item.label for hit in hits}
        if len(hits) == query.k and len(found_labels) < max(2, min_labels):
            [grouped_hits] = self._store.search(space, [replace(query, k=max(2, min_labels), group="label")])
            hits += [hit for hit in grouped_hits if hit.item.label not in found_labels]
        return hits

    def _compute_probabilities(
        self,
        collection: Collection,
        space: Space,
        calibration: Calibration,
        query: Vectors,
        candidates: _CandidateSet,
        cosines: Vectors,
    ) -> Vectors:
        fit, scores = calibration.fit, cosines.copy()
        if fit.title_weight and space == collection.text_space:
            top_indices = np.argsort(-cosines)[:TITLE_CANDIDATE_COUNT]
            title_vectors = self._title_embedder.embed_titles(space, [candidates.items[index] for index in top_indices])
            title_cosines = calibration.metric.compute_title_cosines(query, title_vectors)
            scores += fit.title_weight * (title_cosines.min() - title_cosines.mean())
            scores[top_indices] += fit.title_weight * (title_cosines - title_cosines.min())
        active_space, heads, top_label = collection.image_space, self._heads, candidates.items[scores.argmax()].label
        # An adapted space is biased toward its adapted labels, so it is used only if the top label is one of them.
        if active_space.parent == space.key and heads.has_adapted_to(active_space, top_label):
            adapted_cosines = heads.apply(active_space, candidates.means) @ heads.for_query(active_space, query)
            return compute_probabilities(adapted_cosines, ADAPTED_SCALE_FACTOR * fit.inverse_temperature)
        return compute_probabilities(
            scores, fit.inverse_temperature, -np.inf if fit.unknown_score is None else fit.unknown_score
        )
