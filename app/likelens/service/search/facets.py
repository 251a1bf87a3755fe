"""Counts the values of fields, among the items that pass a filter or among a search's results."""

from collections.abc import Sequence
from dataclasses import replace

from likelens import filters
from likelens.filters import AnyOf, Condition, Filter
from likelens.limits import FACET_VALUES_OF_A_SEARCH
from likelens.schemas.facets import FacetReply, FacetRequest, FacetValue, group_field
from likelens.service.collections import until_fresh
from likelens.service.search.pipeline import Ranker
from likelens.store.protocol import Store
from likelens.store.records import Counting, Query, ReplyRoom, Space

FEWEST_RESULTS_COUNTED = 100


def of_collection(store: Store, name: str, request: FacetRequest, where: Filter | None) -> FacetReply:
    counting = Counting(where, tuple(request.fields), group_field(request.group), request.limit)
    return until_fresh(lambda: _counted(store, store.tables.catalog.get(name).image_space, counting, ReplyRoom()))


def of_search(store: Store, space: Space, query: Query, fields: Sequence[str], rank: Ranker) -> FacetReply:
    """A search by words has a set of matches. Any other ranks every item, so only its best results are counted."""
    if query.only_boosted and query.min_score is None:
        matches = AnyOf((*(boost.words for boost in query.boosts), _among([])))
        where = filters.both(query.filter, matches)
    else:
        best = rank(replace(query, offset=0, k=max(FEWEST_RESULTS_COUNTED, query.offset + query.k)))
        where = filters.both(query.filter, _among([hit.item.id for hit in best]))
    counting = Counting(where, tuple(fields), query.group, FACET_VALUES_OF_A_SEARCH)
    return _counted(store, space, counting, query.room or ReplyRoom())


def _among(ids: list[str]) -> Condition:
    return Condition("id", "$in", tuple(ids))


def _counted(store: Store, space: Space, counting: Counting, room: ReplyRoom) -> FacetReply:
    total, by_field = store.count_values(space, counting)
    room.take(sum(len(value) for counts in by_field.values() for value, _ in counts if isinstance(value, str)))
    return FacetReply(
        total=total,
        facets={
            field: [FacetValue(value=value, count=count) for value, count in counts]
            for field, counts in by_field.items()
        },
    )
