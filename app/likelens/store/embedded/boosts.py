"""The ranking of the items that have a boost's words."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from likelens.filters import Condition
from likelens.store.embedded.filtering import Filtering
from likelens.store.embedded.indexes import Allowed
from likelens.store.pages import HIGHEST_COSINE, Ranked
from likelens.store.records import Boost, Query

COMMON = 0.06  # the share of items from which a first page of matches is likely to lie among the nearest
NEAREST = 256
GENTLE_WIDENING = 3  # a match that lies further off seldom has the cosine to reach the page


def rank_boosted(
    filtering: Filtering, among: Allowed, query: Query, boost: Boost, rank: Callable[[Allowed], list[Ranked]]
) -> list[Ranked]:
    """Listing the items with a common word takes longer than a search, so the nearest items are tested first."""
    view, words, wanted = filtering.view, boost.words, query.offset + query.k
    first: list[Ranked] = []
    is_approximate = view.index.kind != "flat" and len(query.vector) and not query.exact and among.count > NEAREST
    if is_approximate and isinstance(words, Condition) and filtering.words.density(words) >= COMMON:
        effort = max(1, view.index.effort(query.kind) // 2)
        nearest = view.index.top(query.vector, among, NEAREST, effort)[1][:NEAREST]
        mask = np.zeros(len(view.seqs), bool)
        mask[nearest] = np.isin(view.items[nearest], filtering.words.among(view.items[nearest], words))
        first = rank(Allowed.of(mask))
    if len(first) == wanted:
        return first
    seen = {each.group for each in first}
    matching = Allowed.of(among.mask & filtering.begin(words)().mask)
    is_gentle = boost.bonus < HIGHEST_COSINE and not query.filter
    rest = rank(replace(matching, most_widening=GENTLE_WIDENING) if is_gentle else matching)
    return (first + [each for each in rest if each.group not in seen])[:wanted]
