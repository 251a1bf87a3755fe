"""The ranking stage that merges region matches with whole-image matches. See docs/how-it-works/parts.md."""

from collections.abc import Hashable
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from likelens.common.arrays import Vectors, unit
from likelens.images import Crop
from likelens.service.embedding.heads import Heads
from likelens.service.search.crop_mean import CropMeanCache
from likelens.service.search.hits import group_of
from likelens.service.search.pipeline import Ranker
from likelens.service.search.planning import PlannedQuery
from likelens.service.search.recent_queries import RecentQueries
from likelens.service.search.samples import VectorSampleCache
from likelens.service.search.terms import Target
from likelens.store.pages import merge_rankings
from likelens.store.protocol import Store
from likelens.store.records import Collection, Hit, Query, Space

FRACTION_PER_DEVIATION = 0.1  # of the distance from the mean cosine to 1, for each standard deviation of a region score
MAX_FRACTION = 0.99  # so that a copy of the query ranks first


class _ScoreCalibration(NamedTuple):
    """Maps a region's score to the whole-image cosine that ranks equally. By default, it is the identity."""

    region_mean: float = 0
    region_deviation: float = 0
    mean_cosine: float = 0

    def __call__(self, score: float) -> float:
        if not self.region_deviation:
            return score
        fraction = min(FRACTION_PER_DEVIATION * (score - self.region_mean) / self.region_deviation, MAX_FRACTION)
        return self.mean_cosine + (1 - self.mean_cosine) * fraction


class RegionStage:
    """Sets `box` on the hits that a region matched. It stays None on whole-image matches."""

    def __init__(
        self, store: Store, samples: VectorSampleCache, heads: Heads, crop_mean: CropMeanCache, queries: RecentQueries
    ) -> None:
        self._store, self._vector_table, self._samples = store, store.tables.vectors, samples
        self._heads, self._crop_mean, self._queries = heads, crop_mean, queries

    def build_candidate_query(self, plan: PlannedQuery) -> Query | None:
        target, regions = plan.target, plan.target.untrained(plan.collection)[0].regions
        if not (regions and regions.count and len(target.vector)):
            return None
        # An image's `min_score` is a whole-image cosine, and an adapted space was trained on whole products only.
        has_min_score = plan.question.options.min_score not in (None, "auto")
        if target.kind == "image" and (has_min_score or self._heads.is_adapted(target.space)):
            return None
        return _extend_to_first_rank(plan.query)

    def rank(self, plan: PlannedQuery, candidates: list[Hit], rank_upstream: Ranker) -> list[Hit]:
        collection, _, target, query = plan
        backbone, vector = target.untrained(collection)
        assert backbone.regions
        regions, calibrate = backbone.regions, _ScoreCalibration()
        if target.kind == "image":
            vector = unit(vector - self._crop_mean.get_mean(collection, backbone))
            calibrate = self._fit_calibration(collection, target, regions, vector)
        self._queries.record_query(regions, target.kind, vector)
        [region_hits] = self._store.search(regions, [replace(_extend_to_first_rank(query), vector=vector)])
        rankings = [
            [(hit.score + hit.bonus, hit, False) for hit in candidates],
            [(calibrate(hit.score) + hit.bonus, hit, True) for hit in region_hits],
        ]

        def get_group(entry: tuple[float, Hit, bool]) -> Hashable:
            return group_of(entry[1].item, query.group)

        page = merge_rankings(rankings, itemgetter(0), get_group)[query.offset : query.offset + query.k]
        page.sort(key=itemgetter(0), reverse=True)
        boxes = self._find_best_boxes(regions, vector, [hit.item.key for _, hit, is_region in page if is_region])
        hits = [hit._replace(box=boxes.get(hit.item.key)) for _, hit, _ in page]
        return self._rescore_by_whole_image(target, hits) if target.kind == "image" else hits

    def _fit_calibration(
        self, collection: Collection, target: Target, regions: Space, vector: Vectors
    ) -> _ScoreCalibration:
        scores = self._samples.get_matrix(collection, regions) @ vector
        cosines = self._samples.get_matrix(collection, target.space) @ target.vector
        if not (len(scores) and len(cosines)):
            return _ScoreCalibration()
        return _ScoreCalibration(float(scores.mean()), max(float(scores.std()), 1e-6), float(cosines.mean()))

    def _find_best_boxes(self, regions: Space, vector: Vectors, item_keys: list[int]) -> dict[int, Crop]:
        return {
            key: tuple(stored.boxes[(stored.vector @ vector).argmax()].tolist())
            for key, stored in self._vector_table.regions(regions, item_keys).items()
            if stored.boxes is not None
        }

    def _rescore_by_whole_image(self, target: Target, hits: list[Hit]) -> list[Hit]:
        """A region's score is computed from a centred query, so it is not a cosine to the query image."""
        vectors = self._vector_table.of(target.space, [hit.item.key for hit in hits])
        hits = [hit for hit in hits if hit.item.key in vectors]  # an item may have been deleted concurrently
        return [hit._replace(score=float(np.clip(vectors[hit.item.key] @ target.vector, -1, 1))) for hit in hits]


def _extend_to_first_rank(query: Query) -> Query:
    """Both rankings are fetched from rank 0, and the page is sliced after they are merged."""
    return replace(query, offset=0, k=query.offset + query.k, unsorted=True)
