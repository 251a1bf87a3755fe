"""Shows each group of results by the image of a variant that passes the filter."""

from dataclasses import replace

from likelens.common.field_paths import PICTURED, VARIANTS, to_list
from likelens.filters import AllOf, Condition, Not, SameElement, Scalar, get_user_scope
from likelens.service.search.hits import group_of
from likelens.service.search.pipeline import Ranker
from likelens.store.records import Hit, Query

IS_PICTURED = Condition(f"{VARIANTS}.{PICTURED}", "$in", (True,))


def prefer_variant_images(query: Query, hits: list[Hit], rank: Ranker) -> list[Hit]:
    """Each group keeps its rank. Its hit changes only if the filter excludes some of its variants' images."""
    scope, field = get_user_scope(query.filter), query.group
    if not (query.filter and scope and field):
        return hits
    values = [hit.item.value(field) for hit in hits if _has_variant_images(hit)]
    groups = tuple(value for value in values if isinstance(value, Scalar))
    if not groups:
        return hits
    shows_passing_variant = SameElement((*scope.parts, IS_PICTURED))
    candidates = AllOf((query.filter, Condition(field, "$in", groups), IS_PICTURED))
    unpaged = replace(query, offset=0, k=len(groups), room=None)
    excluded = rank(replace(unpaged, filter=AllOf((candidates, Not(shows_passing_variant)))))
    narrowed = {group_of(hit.item, field) for hit in excluded}
    preferred = rank(replace(unpaged, filter=AllOf((candidates, shows_passing_variant)))) if narrowed else []
    by_group = {group: hit for hit in preferred if (group := group_of(hit.item, field)) in narrowed}
    replacements = (by_group.get(group_of(hit.item, field), hit) for hit in hits)
    # An image that the phrase names has the higher bonus, and stays.
    return [new if new.bonus >= old.bonus else old for old, new in zip(hits, replacements, strict=True)]


def _has_variant_images(hit: Hit) -> bool:
    return any(isinstance(each, dict) and PICTURED in each for each in to_list(hit.item.metadata.get(VARIANTS)))
