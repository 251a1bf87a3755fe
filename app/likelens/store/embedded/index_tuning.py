"""Tries a FAISS index at several efforts, and measures how far its own scores err."""

from dataclasses import replace
from functools import partial

import numpy as np

from likelens.common.arrays import Vectors
from likelens.common.progress import Progress
from likelens.store.embedded.database import Connection
from likelens.store.embedded.indexes import Allowed
from likelens.store.embedded.mirror import View
from likelens.store.protocol import SampleQueries
from likelens.store.records import IndexGoal
from likelens.store.scanning import exact_top
from likelens.store.search_effort import TIE, K, effort_by_kind, held_out, least_effort


def tune(sql: Connection, view: View, goal: IndexGoal, samples: SampleQueries, progress: Progress) -> None:
    index = view.index
    stored, mask = held_out(view.alive.mask, lambda positions: view.vectors(sql, positions))
    allowed, slack = replace(Allowed.of(mask), is_sparse=False), 0.0

    def scores(query: Vectors, known: dict[int, float], effort: int) -> tuple[Vectors, Vectors]:
        """The index's scores for its candidates, and their true scores, which `known` keeps by position."""
        rough, positions = index.top(query, allowed, index.first_round.depth, effort)
        if new := sorted(set(positions.tolist()) - known.keys()):
            known.update(zip(new, view.vectors(sql, np.array(new, np.int64)) @ query, strict=True))
        return rough, np.array([known[position] for position in positions.tolist()], np.float32)

    def effort_for(queries: Vectors) -> int:
        nonlocal slack
        trials = [partial(scores, query, {}) for query in queries]

        def true_scores(effort: int) -> list[Vectors]:
            progress(0, 0)
            return [trial(effort)[1] for trial in trials]

        best, _ = exact_top(sql, view.space, view.seqs, queries, [mask] * len(queries), K, lambda: progress(0, 0))
        least = least_effort(index.efforts, goal.recall, best, true_scores)
        errors = (np.subtract(*trial(least)) for trial in trials)
        slack = max(slack, float(max(np.ptp(error) for error in errors if len(error))) + 10 * TIE)
        return least

    effort = effort_by_kind(goal, samples, stored, effort_for)
    index.tuning = replace(
        index.tuning, recall=goal.recall, seen=list(goal.seen), effort=effort, slack=slack, tuned_changes=view.changes
    )
