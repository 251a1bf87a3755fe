"""Slices a query's page from a ranking by cosine or, where some items are boosted, from several such rankings."""

import heapq
from collections.abc import Callable, Hashable, Iterable
from operator import attrgetter
from typing import NamedTuple

from likelens.store.records import Boost, Query

HIGHEST_COSINE = 1


class Ranked(NamedTuple):
    score: float
    item: int
    group: Hashable  # an item that has none is a group of its own
    bonus: float = 0


def page_of(query: Query, rank: Callable[[Boost | None], list[Ranked]]) -> list[Ranked]:
    """`rank` gives the best of all items, or of those with a boost, up to the end of the page.

    Its order must not depend on the page. An index's order is approximate, so each page is sorted after slicing.
    """
    page_end = query.offset + query.k
    boosts = sorted(query.boosts, key=lambda boost: -boost.bonus)
    ranking: list[Ranked] = []
    for boost in boosts if query.only_boosted else [*boosts, None]:
        bonus = boost.bonus if boost else 0
        if len(ranking) == page_end and min(map(_get_boosted_score, ranking)) > bonus + HIGHEST_COSINE:
            break
        more = [entry._replace(bonus=bonus) for entry in rank(boost)] if boost else rank(None)
        ranking = (
            merge_rankings([ranking, more], _get_boosted_score, attrgetter("group"))[:page_end] if ranking else more
        )
    return (
        ranking[query.offset :]
        if query.unsorted
        else sorted(ranking[query.offset :], key=_get_boosted_score, reverse=True)
    )


def merge_rankings[Entry](
    rankings: list[list[Entry]], get_score: Callable[[Entry], float], get_group: Callable[[Entry], Hashable]
) -> list[Entry]:
    return keep_first_per_group(heapq.merge(*rankings, key=get_score, reverse=True), get_group)


def keep_first_per_group[Entry](ranking: Iterable[Entry], get_group: Callable[[Entry], Hashable]) -> list[Entry]:
    first_by_group: dict[Hashable, Entry] = {}
    for entry in ranking:
        first_by_group.setdefault(get_group(entry), entry)
    return list(first_by_group.values())


def _get_boosted_score(entry: Ranked) -> float:
    return entry.score + entry.bonus
