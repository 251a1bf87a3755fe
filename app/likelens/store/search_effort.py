"""Finds the least search effort that meets the recall target, whatever the index."""

import bisect
from collections.abc import Callable

import numpy as np

from likelens.common.arrays import Integers, Mask, Vectors
from likelens.store.protocol import SampleQueries
from likelens.store.records import IndexGoal, QueryKind

K = 10
QUERIES = 400
TIE = 1e-6
CAUTION = 2.5  # standard errors by which the measured recall must clear the target


def held_out(alive: Mask, vectors_at: Callable[[Integers], Vectors]) -> tuple[Vectors, Mask]:
    """Stored vectors as queries, and what they may find: neither themselves nor what was stored beside them.

    Neighbours in order of arrival are often shots of one scene, which are easier to find than a real query's matches.
    """
    positions = np.flatnonzero(alive)
    chosen = np.sort(np.random.default_rng(0).choice(positions, min(QUERIES, len(positions) // 8 + 1), replace=False))
    reach = len(positions) // (10 * len(chosen))
    mask = alive.copy()
    for position in chosen:
        mask[max(0, position - reach) : position + reach + 1] = False
    # Each vector counts once, or a placeholder photo would pass for many easy queries.
    return np.unique(vectors_at(chosen), axis=0), mask


def effort_by_kind(
    goal: IndexGoal, samples: SampleQueries, stored: Vectors, effort_for: Callable[[Vectors], int]
) -> dict[QueryKind, int]:
    trials: list[tuple[QueryKind, Vectors | None]] = [("image", stored), ("image", samples("image"))]
    if goal.serves_text:
        trials.append(("text", samples("text")))
    effort: dict[QueryKind, int] = {}
    for kind, queries in trials:
        if queries is not None:
            effort[kind] = max(effort.get(kind, 0), effort_for(queries))
    # Stored vectors and stock phrases only stand in for users' queries, which tend to be harder.
    return {kind: least if kind in goal.seen else 2 * least for kind, least in effort.items()}


def least_effort(efforts: list[int], target: float, best: Vectors, found: Callable[[int], list[Vectors]]) -> int:
    """`best` has each query's K best scores, and `found` gives the true scores of what an effort finds for each."""
    bars = best[:, -1] - TIE  # by score, not by id, as identical vectors are equally right

    def meets(effort: int) -> bool:
        recalls = [min(K, np.sum(scores >= bar)) / K for scores, bar in zip(found(effort), bars, strict=True)]
        return bool(np.mean(recalls) - CAUTION * np.std(recalls) / np.sqrt(len(recalls)) >= target)

    low = high = 0
    # Search upwards in strides before bisecting, since the highest efforts are very slow to try.
    while high < len(efforts) - 1 and not meets(efforts[high]):
        low, high = high + 1, min(high + 6, len(efforts) - 1)
    return efforts[bisect.bisect_left(efforts, True, low, high, key=meets)]
