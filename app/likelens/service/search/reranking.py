"""The ranking stage of the option `rerank`: it promotes candidates that are connected to the query by near neighbours.

This is diffusion (Iscen et al., 2017, "Efficient Diffusion on Region Manifolds") on the candidates' k-NN graph.
"""

from dataclasses import replace

import numpy as np

from likelens.common.arrays import Integers, Vectors
from likelens.filters import Scalar
from likelens.service.search.hits import group_of, without
from likelens.service.search.pipeline import Ranker
from likelens.service.search.planning import PlannedQuery
from likelens.store.pages import keep_first_per_group
from likelens.store.records import Hit, Query
from likelens.store.tables.vectors import VectorTable

CANDIDATE_COUNT = 200  # the same for every page, so that all pages are slices of one ranking
NEIGHBOUR_COUNT = 10
SEED_COUNT = 3  # the query and its two nearest candidates
NON_MUTUAL_EDGE_WEIGHT = 0.1
CENTRING = 0.7  # the fraction of the mean vector that is subtracted
DAMPING = 0.95
ITERATION_COUNT = 20


class DiffusionStage:
    def __init__(self, vector_table: VectorTable) -> None:
        self._vector_table = vector_table

    def build_candidate_query(self, plan: PlannedQuery) -> Query | None:
        if not plan.question.options.rerank or plan.target.kind != "image" or plan.question.phrases:
            return None  # diffusion lowers the accuracy of text queries
        return replace(plan.query, k=CANDIDATE_COUNT, offset=0, min_score=None, group=None, only_page=True)

    def rank(self, plan: PlannedQuery, candidates: list[Hit], rank_upstream: Ranker) -> list[Hit]:
        """The ranking has the reordered candidates first, and then all other items in their upstream order."""
        query = plan.query
        ranking = [
            hit for hit in self._reorder(plan, candidates) if query.min_score is None or hit.score >= query.min_score
        ]
        remainder_filter = without([hit.item.id for hit in candidates], query.filter)
        if query.group:
            ranking = keep_first_per_group(ranking, lambda hit: group_of(hit.item, query.group))
            groups = [value for hit in ranking if isinstance(value := hit.item.value(query.group), Scalar)]
            remainder_filter = without(groups, remainder_filter, query.group)
        page = ranking[query.offset : query.offset + query.k]
        if len(page) == query.k or len(candidates) < CANDIDATE_COUNT:
            return page
        offset = max(0, query.offset - len(ranking))
        return page + rank_upstream(replace(query, k=query.k - len(page), offset=offset, filter=remainder_filter))

    def _reorder(self, plan: PlannedQuery, candidates: list[Hit]) -> list[Hit]:
        """Permute the whole-image matches. A hit with a `box` keeps its rank, since the graph has no region vectors."""
        vectors = self._vector_table.of(plan.target.space, [hit.item.key for hit in candidates])
        hits = [hit for hit in candidates if hit.item.key in vectors]  # an item may have been deleted concurrently
        if not (nodes := [hit for hit in hits if not hit.box]):
            return hits
        order = _compute_diffusion_order(np.stack([plan.query.vector, *(vectors[hit.item.key] for hit in nodes)]))
        reordered = (nodes[index] for index in order)
        return [hit if hit.box else next(reordered) for hit in hits]


def _compute_diffusion_order(points: Vectors) -> Integers:
    """`points` has the query, then the candidates from the nearest on. Return the candidates' indices, best first."""
    points = points - CENTRING * points.mean(axis=0)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    cosines = points @ points.T
    affinity = np.maximum(cosines, 0) ** 3
    neighbour_count = min(NEIGHBOUR_COUNT, len(points))
    is_near = cosines >= np.partition(cosines, -neighbour_count, axis=1)[:, -neighbour_count, None]
    edges = affinity * ((is_near & is_near.T) + np.float32(NON_MUTUAL_EDGE_WEIGHT) * (is_near | is_near.T))
    np.fill_diagonal(edges, 0)
    scale = 1 / np.sqrt(edges.sum(axis=1) + 1e-9)
    edges *= DAMPING * scale * scale[:, None]
    seeds = np.argsort(-cosines[0], kind="stable")[:SEED_COUNT]
    seed_scores = np.zeros(len(points), np.float32)
    seed_scores[seeds] = affinity[0, seeds]
    scores = seed_scores
    for _ in range(ITERATION_COUNT):
        scores = np.einsum("ij,j->i", edges, scores) + seed_scores  # BLAS would synchronise its threads each iteration
    # The nearest stays first: diffusion favours the centre of a cluster, and would demote even an exact copy.
    scores[1] = np.inf
    return np.argsort(-scores[1:], kind="stable")
