"""From an index's candidates to one page of results with true cosines.

The ranking is made in rounds of fixed depth, and each round leaves out what earlier ones kept. It therefore does not
depend on `k` or `offset`, and pages neither repeat nor skip, even where an approximate index misses an item at first.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from likelens.common.arrays import Integers, Vectors
from likelens.store.embedded.cells import Cells
from likelens.store.embedded.database import Connection
from likelens.store.embedded.indexes import MOST_CANDIDATES, Allowed
from likelens.store.embedded.mirror import View
from likelens.store.pages import Ranked
from likelens.store.records import Query
from likelens.store.scanning import exact_top
from likelens.store.tables.vectors import READ_STEP

FEW_ENOUGH_TO_SCAN = 256
FOUND_BY_THE_TUNED_EFFORT = 128  # results; those further down lie in more lists


def shortlists(sql: Connection, view: View, allowed: list[Allowed], queries: Sequence[Query]) -> Iterator[Allowed]:
    """Narrow many exact queries to their best few in one pass over the database, rather than one pass each."""
    if len(queries) == 1 or view.index.kind == "flat" or not all(query.exact and query.is_plain for query in queries):
        yield from allowed
        return
    depth = max(query.offset + query.k for query in queries)
    vectors, masks = np.stack([query.vector for query in queries]), [each.mask for each in allowed]
    for best in exact_top(sql, view.space, view.seqs, vectors, masks, depth)[1]:
        mask = np.zeros(len(view.seqs), bool)
        mask[best[best >= 0]] = True
        yield Allowed.of(mask)


def rank(sql: Connection, view: View, allowed: Allowed, groups: Cells | None, query: Query) -> list[Ranked]:
    """The ranking up to the end of the page. With `groups`, only the best position of each counts."""
    if len(query.vector):
        scores, positions = _nearest(sql, view, allowed, groups, query)
    else:
        positions = _first_of_each(np.flatnonzero(allowed.mask), groups)[: query.offset + query.k]
        scores = np.zeros(len(positions), np.float32)
    identities = groups.identities(positions) if groups else positions
    return [*map(Ranked, scores.tolist(), view.items[positions].tolist(), identities.tolist(), strict=True)]


def _nearest(
    sql: Connection, view: View, allowed: Allowed, groups: Cells | None, query: Query
) -> tuple[Vectors, Integers]:
    index, wanted = view.index, query.offset + query.k
    effort = index.effort(query.kind)
    depth, kept = index.first_round
    must_scan = query.exact and index.kind != "flat"
    scores, positions = np.empty(0, np.float32), np.empty(0, np.int64)
    while allowed.count:
        taken = np.empty(0, np.int64)
        if not must_scan and (allowed.count > FEW_ENOUGH_TO_SCAN or index.kind == "flat"):
            rough, taken = index.top(query.vector, allowed, depth, effort)
        if len(taken):
            reach = min(kept, wanted - len(positions))
            candidates = taken[_may_reach_page(rough, taken, groups, reach, index.tuning.slack)]
        else:
            candidates, kept = np.flatnonzero(allowed.mask), allowed.count
        round_scores, round_positions = _by_true_score(sql, view, candidates, groups, query.vector)
        round_scores, round_positions = round_scores[:kept], round_positions[:kept]
        scores, positions = np.concatenate([scores, round_scores]), np.concatenate([positions, round_positions])
        if len(positions) >= wanted or (query.min_score is not None and round_scores[-1] < query.min_score):
            break
        allowed, growth = _without(allowed, round_positions, groups), min(4, MOST_CANDIDATES // depth)
        depth, kept = growth * depth, growth * kept
        if kept > FOUND_BY_THE_TUNED_EFFORT:
            effort = min(2 * effort, index.efforts[-1])
    if query.min_score is not None:
        scores, positions = scores[scores >= query.min_score], positions[scores >= query.min_score]
    return scores[:wanted], positions[:wanted]


def _first_of_each(places: Integers, groups: Cells | None, positions: Integers | None = None) -> Integers:
    """Of positions, or of places in a list of `positions`, those that come first in their group."""
    if groups is None:
        return places
    identities = groups.identities(places if positions is None else positions[places])
    return places[np.sort(np.unique(identities, return_index=True)[1])]


def _may_reach_page(
    rough: Vectors, taken: Integers, groups: Cells | None, wanted: int, slack: float
) -> NDArray[np.bool_]:
    """Reading a true vector costs more than finding it, so skip those that cannot reach the page."""
    if groups is None:
        return rough >= float(rough[min(wanted, len(rough)) - 1]) - slack
    _, firsts, group = np.unique(groups.identities(taken), return_index=True, return_inverse=True)
    return np.asarray(rough >= rough[firsts][group] - slack)


def _by_true_score(
    sql: Connection, view: View, positions: Integers, groups: Cells | None, query: Vectors
) -> tuple[Vectors, Integers]:
    positions = np.sort(positions)
    parts = (view.vectors(sql, positions[start : start + READ_STEP]) for start in range(0, len(positions), READ_STEP))
    # Unlike BLAS, einsum scores a vector the same in any batch, so ties stay ties from page to page.
    scores = np.concatenate([np.einsum("ij,j->i", part, query) for part in parts]).clip(-1, 1)
    best = _first_of_each(np.argsort(-scores, kind="stable"), groups, positions)
    return scores[best], positions[best]


def _without(allowed: Allowed, kept: Integers, groups: Cells | None) -> Allowed:
    mask = allowed.mask.copy()
    mask[kept] = False
    if groups is not None:
        mask &= ~groups.like(kept)
    return Allowed.of(mask)
