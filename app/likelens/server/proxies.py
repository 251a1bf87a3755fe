"""What a proxy in front of the server changes: the start of each path, the scheme and the host."""

import re

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from likelens.server.routing import Rules


def route_path(scope: Scope) -> str:
    return str(scope["path"]).removeprefix(scope.get("root_path", ""))


class BehindProxy:
    """A request may come with the prefix or without, as proxies differ in that and commands pass none."""

    def __init__(self, app: ASGIApp, root_path: str, rules: Rules) -> None:
        self._app, self._root, self._rules = app, root_path, rules

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_without_host(message: Message) -> None:
            # A redirect that is only a path keeps the browser's scheme and host, so no proxy's header need be trusted.
            if message["type"] == "http.response.start" and 300 <= message["status"] < 400:
                headers = MutableHeaders(scope=message)
                if "location" in headers:
                    headers["location"] = re.sub(r"^https?://[^/]*/+", "/", headers["location"])
            await send(message)

        if self._root and (path := scope.get("path", "")).startswith("/"):
            scope["root_path"] = self._root
            # A prefix such as /search is also the start of routes.
            if not f"{path}/".startswith(f"{self._root}/") or self._rules.has_route(scope["method"], path):
                scope["path"], scope["raw_path"] = self._root + path, self._root.encode() + scope["raw_path"]
        await self._app(scope, receive, send_without_host)
