"""Tries a pgvector index at several efforts."""

from dataclasses import replace

import numpy as np

from likelens.common.arrays import Vectors
from likelens.common.progress import Progress
from likelens.store.postgres.candidates import best_of_nearest
from likelens.store.postgres.connection import Connection
from likelens.store.postgres.indexes import Index, SpaceState
from likelens.store.postgres.ranking import arrival_order
from likelens.store.protocol import SampleQueries
from likelens.store.records import IndexGoal, Query, Stale
from likelens.store.scanning import exact_top
from likelens.store.search_effort import K, effort_by_kind, held_out, least_effort
from likelens.store.tables.vectors import vectors_at

DEPTH = 128  # deeper than a search's first round, to see past the items that are held out


def tuned(
    sql: Connection, state: SpaceState, index: Index, goal: IndexGoal, samples: SampleQueries, progress: Progress
) -> Index:
    seqs, items = arrival_order(sql, state)
    if not len(seqs):
        raise Stale
    stored, allowed = held_out(np.ones(len(seqs), bool), lambda positions: vectors_at(sql, seqs[positions]))
    left_out = set(items[~allowed].tolist())
    state = replace(state, best_per_item=False)  # recall is measured per vector, as `exact_top` ranks vectors

    def true_scores(query: Vectors) -> Vectors:
        progress(0, 0)
        found = best_of_nearest(sql, state, index, Query(query, k=DEPTH), DEPTH)
        return np.array([each.score for each in found if each.item not in left_out], np.float32)

    def effort_for(queries: Vectors) -> int:
        def found(effort: int) -> list[Vectors]:
            index.set_effort(sql, effort, iterative=False)
            return list(map(true_scores, queries))

        best, _ = exact_top(sql, state.key, seqs, queries, [allowed] * len(queries), K, lambda: progress(0, 0))
        return least_effort(index.efforts, goal.recall, best, found)

    effort = effort_by_kind(goal, samples, stored, effort_for)
    for kind, earlier in index.effort.items():
        if kind not in effort or (kind in index.seen and kind not in goal.seen):
            effort[kind] = max(effort.get(kind, 0), earlier)  # another replica had queries that this one lacks
    seen = sorted({*index.seen, *goal.seen})
    return replace(index, recall=goal.recall, effort=effort, seen=seen, tuned_changes=state.changes)
