"""Each route declares which key may call it, its queue and its kind of body. The gate looks them up by the path."""

import re
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, Literal, NamedTuple

from fastapi import APIRouter
from fastapi.routing import APIRoute, iter_route_contexts
from starlette.routing import BaseRoute

from likelens.limits import MAX_IMAGE_BYTES
from likelens.server.json_size import LONGEST_LIST
from likelens.server.parameters import Parameters, list_query_parameters

Queue = Literal["quick", "bulk", "health"]  # slow, large requests wait in "bulk", where they cannot crowd out searches

DOCS = re.compile(r"/(docs|openapi\.json|docs/|static-offline-docs/.*)")  # FastAPI adds these routes itself


class Role(IntEnum):
    NOBODY = 0
    SEARCHER = 1
    READER = 2
    WRITER = 3
    ADMIN = 4  # LIKELENS_API_KEY, which also manages the stored keys
    OWNER = 5  # a command run by the user who owns the data folder


class Body(NamedTuple):
    """What a route's body may hold. The setting `max_body_mb` binds them all."""

    most_mb: int | None
    most_values: int | None  # in JSON; None for a route that takes none
    longest_list: int = LONGEST_LIST
    takes_files: bool = False
    takes_raw: bool = False  # whatever is not declared as JSON is an image

    def limit_to(self, other: Body) -> Body:
        most_values = self.most_values and min(self.most_values, other.most_values or self.most_values)
        return self._replace(most_mb=min(filter(None, (self.most_mb, other.most_mb))), most_values=most_values)


OPTIONS = Body(32, 500_000)
SMALL_JSON = Body(1, 100_000)
SEARCH_KEY_BODY = Body(32, 150_000)  # binds every request by a search key; 16 vectors of the largest size fit
TERMS = Body(3 * MAX_IMAGE_BYTES // 2**21, 1_000_000)  # one image in base64 fits
IMAGE = Body(MAX_IMAGE_BYTES // 2**20 + 1, None)
IMAGE_OR_TERM = TERMS._replace(takes_files=True, takes_raw=True)
BYTES = Body(None, None)
QUERIES = Body(None, 5_000_000, takes_files=True)
ITEMS = Body(None, 20_000_000, takes_files=True)
LISTS = Body(None, 20_000_000, longest_list=10_000_000)


class Rule(NamedTuple):
    role: Role
    queue: Queue
    body: Body = OPTIONS
    cost: float = 1  # how much of a key's `rate_limit` one request uses
    parameters: Parameters | None = None  # None leaves the query string unchecked


class Router(APIRouter):
    def on[Endpoint: Callable[..., Any]](
        self, method: str, path: str, role: Role, queue: Queue, body: Body = OPTIONS, cost: float = 1, **options: Any
    ) -> Callable[[Endpoint], Endpoint]:
        """Add a route. One that is added in any other way has no rule, and the application refuses to start."""

        def add(endpoint: Endpoint) -> Endpoint:
            self.add_api_route(path, endpoint, methods=[method], **options)
            route = self.routes[-1]
            assert isinstance(route, APIRoute)
            # Links and probes add parameters of their own to the URLs that need no key.
            parameters = None if role is Role.NOBODY else list_query_parameters(route)
            route.rule = Rule(role, queue, body, cost, parameters)  # type: ignore[attr-defined]
            return endpoint

        return add


class Rules:
    def __init__(self, routes: Sequence[BaseRoute]) -> None:
        self._routes: list[tuple[set[str], re.Pattern[str], Rule]] = []  # in the order in which FastAPI tries them
        for route in iter_route_contexts(routes):
            if not (rule := getattr(route.original_route, "rule", None)):
                raise TypeError(f"The route {route.path} declares no role and no queue. Add it with `Router.on`.")
            self._routes.append((route.methods or set(), route.path_regex, rule))

    def find(self, method: str, path: str) -> Rule:
        method = "GET" if method == "HEAD" else method
        if rule := self._of_route(method, path):
            return rule
        queue: Queue = next((rule.queue for _, pattern, rule in self._routes if pattern.match(path)), "quick")
        return Rule(_role_without_route(method, path), queue)

    def has_route(self, method: str, path: str) -> bool:
        return self._of_route(method, path) is not None

    def _of_route(self, method: str, path: str) -> Rule | None:
        return next((rule for methods, form, rule in self._routes if method in methods and form.match(path)), None)


def _role_without_route(method: str, path: str) -> Role:
    """Who may read the docs, or be told 404, 405 or a redirect. This never admits anyone to a route of ours."""
    if method == "GET":
        is_page = not path or DOCS.fullmatch(path)  # a proxy's prefix alone redirects to the web page
        return Role.NOBODY if is_page else Role.WRITER if path.startswith("/index/") else Role.READER
    return Role.READER if method == "POST" and path.startswith("/search/") else Role.WRITER
