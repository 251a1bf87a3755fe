"""Exact search straight from the database, for many queries in one pass."""

from collections.abc import Sequence

import numpy as np

from likelens.common.arrays import Integers, Mask, Vectors
from likelens.common.progress import Watch
from likelens.store.tables.sql import Sql
from likelens.store.tables.vectors import stream

BELOW_ANY_COSINE = -2


def exact_top(
    sql: Sql, space: int, seqs: Integers, queries: Vectors, allowed: Sequence[Mask], k: int, watch: Watch = lambda: None
) -> tuple[Vectors, Integers]:
    """For each query, the k best scores and their positions in `seqs`, best first. Position -1 fills a short row."""
    scores = np.full((len(queries), k), BELOW_ANY_COSINE, np.float32)
    positions = np.full((len(queries), k), -1, np.int64)
    for rows, vectors in stream(sql, space):
        here, new_scores = np.searchsorted(seqs, rows[:, 0]), queries @ vectors.T
        for row in np.flatnonzero(new_scores.max(axis=1) > scores[:, -1]).tolist():
            better = np.flatnonzero(new_scores[row] > scores[row, -1])
            better = better[allowed[row][here[better]]]
            merged = np.concatenate([scores[row], new_scores[row, better]])
            best = np.argsort(-merged, kind="stable")[:k]
            scores[row], positions[row] = merged[best], np.concatenate([positions[row], here[better]])[best]
        watch()
    return scores, positions
