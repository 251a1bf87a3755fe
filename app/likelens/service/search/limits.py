"""The limits on a request by a search key, which any visitor of a page can send."""

from collections.abc import Sequence
from typing import Any

from likelens import filters
from likelens.errors import Forbidden
from likelens.filters import Filter
from likelens.schemas.facets import FacetRequest
from likelens.service.search.planning import Question

MAX_K = 250
MAX_RESULTS = 1000  # of one request, with offsets
MAX_TERMS = 16
MAX_CONDITIONS = 32
MAX_FACET_VALUES = 1000
MAX_FACET_FIELDS = 32


class SearchLimits:
    """Other keys have no limits but those of the schemas."""

    def parse_filter(self, document: dict[str, Any] | None) -> Filter | None:
        return filters.parse(document)

    def check_questions(self, questions: Sequence[Question]) -> None:
        pass

    def check_facets(self, request: FacetRequest) -> None:
        pass


class SearchKeyLimits(SearchLimits):
    def parse_filter(self, document: dict[str, Any] | None) -> Filter | None:
        where = filters.parse(document)
        _check_limit("the number of conditions in `filter`", len(filters.conditions(where)), MAX_CONDITIONS)
        return where

    def check_questions(self, questions: Sequence[Question]) -> None:
        options = [question.options for question in questions]
        _check_limit("`k`", max(each.k for each in options), MAX_K)
        _check_limit("the sum of `offset` and `k`", sum(each.offset + each.k for each in options), MAX_RESULTS)
        _check_limit("the number of terms", sum(len(question.terms) for question in questions), MAX_TERMS)
        _check_limit("the number of `facets`", sum(len(each.facets) for each in options), MAX_FACET_FIELDS)
        if any(each.exact for each in options):
            raise Forbidden("search_key_limit", "A search key may not use `exact`, which reads every vector.")

    def check_facets(self, request: FacetRequest) -> None:
        _check_limit("`limit`", request.limit, MAX_FACET_VALUES)


def _check_limit(name: str, value: int, limit: int) -> None:
    if value > limit:
        raise Forbidden("search_key_limit", f"With a search key, {name} may be at most {limit:,}, but it is {value:,}.")
