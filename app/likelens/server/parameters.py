"""Refuses any query parameter that a route would ignore, so that a misplaced filter cannot pass for an applied one."""

from collections import Counter
from typing import get_origin

from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import APIRoute
from starlette.datastructures import QueryParams

from likelens.errors import InvalidInput

Parameters = dict[str, bool]
"""By name, whether the parameter may be repeated."""


def list_query_parameters(route: APIRoute) -> Parameters:
    fields = [field for field in get_flat_params(route.dependant) if field.alias not in route.param_convertors]
    return {field.alias: get_origin(field.field_info.annotation) is list for field in fields}


def check_query_parameters(query: QueryParams, declared: Parameters) -> None:
    """`collection` is accepted everywhere, because clients add it to every request."""
    for name, count in Counter(name for name, _ in query.multi_items()).items():
        if name not in declared and name != "collection":
            accepted = f"only {', '.join(declared)}" if declared else "none"
            raise InvalidInput(
                "invalid_request",
                f"This route has no query parameter {name[:50]!r}; it takes {accepted}. "
                "On a route that takes JSON, options go in the body.",
            )
        if count > 1 and not declared.get(name):
            raise InvalidInput("invalid_request", f"The query parameter {name!r} is given {count} times. Give it once.")
