"""Lets the pages of named sites call the server from a browser."""

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from likelens.server.gate import METHODS

PREFLIGHT_SECONDS = 7200  # the longest that Chromium remembers one


class NamedOrigins(CORSMiddleware):
    """It stands before the gate, because a preflight has no key, and a page must be able to read the gate's errors."""

    def __init__(self, app: ASGIApp, origins: list[str]) -> None:
        super().__init__(
            app,
            allow_origins=origins,
            allow_methods=METHODS,
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=["Retry-After", "X-Request-Id", "X-Stored"],
            max_age=PREFLIGHT_SECONDS,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The gate refuses other sites' preflights, so that they are logged and get the usual form of error."""
        is_refused = scope.get("method") == "OPTIONS" and not self.is_allowed_origin(
            Headers(scope=scope).get("origin", "")
        )
        await (self.app if is_refused else super().__call__)(scope, receive, send)
