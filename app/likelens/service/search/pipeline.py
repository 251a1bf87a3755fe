"""The ranking pipeline: the store's vector search, then stages that each refine the ranking before them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from likelens.service.search.planning import PlannedQuery
from likelens.store.protocol import Store
from likelens.store.records import Hit, Query, Space

Ranker = Callable[[Query], list[Hit]]
"""Returns a query's page, for the same search with another filter, `k` or `offset`."""


class RankingStage(Protocol):
    """A stage's ranking must not depend on `k` or `offset`, so that pages neither repeat nor skip an item."""

    def build_candidate_query(self, plan: PlannedQuery) -> Query | None:
        """Return the query for the earlier stages to answer, or None to skip this stage."""

    def rank(self, plan: PlannedQuery, candidates: list[Hit], rank_upstream: Ranker) -> list[Hit]:
        """Return the page of `plan.query`. `rank_upstream` runs further queries through the earlier stages."""


@dataclass(frozen=True)
class RankingPipeline:
    store: Store
    stages: tuple[RankingStage, ...]

    def rank_batch(self, plans: Sequence[PlannedQuery]) -> list[list[Hit]]:
        """Return each plan's page. The candidates of all plans in one space come from one store call."""
        if not self.stages:
            return self._search_store(plans)
        upstream, stage = RankingPipeline(self.store, self.stages[:-1]), self.stages[-1]
        queries = [stage.build_candidate_query(plan) for plan in plans]
        pages = upstream.rank_batch(
            [plan._replace(query=query or plan.query) for plan, query in zip(plans, queries, strict=True)]
        )
        return [
            stage.rank(plan, hits, partial(upstream.rank, plan)) if query else hits
            for plan, query, hits in zip(plans, queries, pages, strict=True)
        ]

    def rank(self, plan: PlannedQuery, query: Query) -> list[Hit]:
        """Return the page of `query`, which replaces `plan.query`."""
        return self.rank_batch([plan._replace(query=query)])[0]

    def _search_store(self, plans: Sequence[PlannedQuery]) -> list[list[Hit]]:
        queries_by_space: dict[Space, list[Query]] = {}
        for plan in plans:
            queries_by_space.setdefault(plan.target.space, []).append(plan.query)
        pages = {space: iter(self.store.search(space, queries)) for space, queries in queries_by_space.items()}
        return [next(pages[plan.target.space]) for plan in plans]
