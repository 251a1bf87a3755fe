"""From an index's candidates to one page of results.

As in the embedded store, the ranking is made in rounds that do not depend on `k` or `offset`, and each round adds
what earlier ones did not find. The last round is exact. So pages neither repeat nor skip, and `k` is always filled.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from likelens.common.arrays import Integers
from likelens.filters import both
from likelens.store.pages import Ranked, page_of
from likelens.store.postgres.candidates import Candidate, best_of_all, best_of_nearest, keys_if_few
from likelens.store.postgres.connection import Connection
from likelens.store.postgres.indexes import Index, SpaceState
from likelens.store.records import Boost, Query
from likelens.store.scanning import exact_top

DEPTHS = (32, 128, 512, 2048, 8192)
ENOUGH_PASSING = 20  # with fewer, the best matches lie at the edge of the round, where an index misses most
SHORTLIST = 1000
QUERIES_WORTH_A_PASS = 16


def pages(sql: Connection, state: SpaceState, queries: Sequence[Query]) -> Iterator[list[Ranked]]:
    def ranking(query: Query, shortlist: list[int] | None, boost: Boost | None) -> list[Ranked]:
        query = replace(query, filter=both(query.filter, boost.words)) if boost else query
        for among in _growing(shortlist, _enough(query)) if shortlist and not query.boosts else ():
            if len(best := best_of_all(sql, state, query, among)) == query.offset + query.k:
                return _ranking(iter([best]), query)
        return _ranking(_rounds(sql, state, query), query)

    for query, shortlist in zip(queries, _shortlists(sql, state, queries), strict=True):
        yield page_of(query, partial(ranking, query, shortlist))


def arrival_order(sql: Connection, state: SpaceState) -> tuple[Integers, Integers]:
    """The sequence numbers of the space's vectors, and their items."""
    rows = sql("SELECT seq, item FROM vectors WHERE space = ? ORDER BY seq", state.key)
    seqs, items = np.array(rows, np.int64).reshape(-1, 2).T.copy()
    return seqs, items


def _shortlists(sql: Connection, state: SpaceState, queries: Sequence[Query]) -> Sequence[list[int] | None]:
    """Narrow many exact queries to their nearest items in one pass over the vectors, rather than one pass each."""
    are_exact = all((query.exact or not state.index) and len(query.vector) for query in queries)
    if len(queries) < QUERIES_WORTH_A_PASS or state.count <= 2 * SHORTLIST or not are_exact:
        return [None] * len(queries)
    seqs, items = arrival_order(sql, state)
    vectors, everything = np.stack([query.vector for query in queries]), np.ones(len(seqs), bool)
    needs = (
        _enough(query) if query.is_plain and not (query.filter or state.best_per_item) else SHORTLIST
        for query in queries
    )
    _, positions = exact_top(sql, state.key, seqs, vectors, [everything] * len(queries), min(max(needs), SHORTLIST))
    return [items[row].tolist() for row in positions]


def _enough(query: Query) -> int:
    """Where nothing drops out, a few more than the page will do, for scores that round differently in NumPy."""
    return 2 * (query.offset + query.k) + 8


def _growing(shortlist: list[int], enough: int) -> list[list[int]]:
    """Most filters pass so many that the start of the list fills the page."""
    return [shortlist[: 2 * enough], shortlist] if 4 * enough < len(shortlist) else [shortlist]


def _ranking(rounds: Iterator[list[Candidate]], query: Query) -> list[Ranked]:
    ranking: dict[str | int, Ranked] = {}
    least, wanted = -math.inf if query.min_score is None else query.min_score, query.offset + query.k
    for found in rounds:
        for candidate in found:
            if (score := max(-1.0, min(candidate.score, 1.0))) >= least:
                ranking.setdefault(candidate.group, Ranked(score, candidate.item, candidate.group))
        if len(ranking) >= wanted or (found and found[-1].score < least):
            break
    return list(ranking.values())[:wanted]


def _rounds(sql: Connection, state: SpaceState, query: Query) -> Iterator[list[Candidate]]:
    if (index := state.index) and len(query.vector) and not query.exact:
        for turn, (depth, effort) in enumerate(_depths(index, query)):
            index.set_effort(sql, effort)
            found = best_of_nearest(sql, state, index, query, depth)
            if found and found[0].passed >= ENOUGH_PASSING:
                yield found
            elif query.filter and turn == 0:
                # At about this many, scoring every match costs as much as searching the index for enough of them.
                keys = keys_if_few(sql, state, query.filter, 10 * math.isqrt(state.count))
                if keys is not None:
                    yield best_of_all(sql, state, replace(query, filter=None), keys)
                    return
            if 16 * depth > state.count:  # the next round would cost more than an exact one
                break
    yield best_of_all(sql, state, query)


def _depths(index: Index, query: Query) -> list[tuple[int, int]]:
    """Each round's depth and effort."""
    effort = index.effort.get(query.kind) or index.efforts[-1]
    rounds = [(depth, effort * 2**turn) for turn, depth in enumerate(DEPTHS)]
    enough = math.ceil(1.1 * query.k)
    if query.only_page and DEPTHS[0] < enough < DEPTHS[-1]:  # rounds that cannot fill the page would be wasted
        deeper = [each for each in rounds if each[0] > enough]
        return [(enough, deeper[0][1] // 2), *deeper]
    return rounds
