"""What every request passes through: access, limits on size and load, the log and the metrics."""

import logging
import re
import secrets
import time
from functools import partial

from starlette.datastructures import Headers, MutableHeaders, QueryParams
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from likelens.server.access import ANONYMOUS, Access
from likelens.server.admission import Admission, Queues, ReplyUnread, send_while_read
from likelens.server.failures import error_response
from likelens.server.logs import request_id
from likelens.server.parameters import check_query_parameters
from likelens.server.proxies import route_path
from likelens.server.routing import SEARCH_KEY_BODY, Role, Rules
from likelens.service.monitoring import Monitor
from likelens.settings import Settings
from likelens.store.commits import watch_commits

log = logging.getLogger("likelens.requests")
METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
SAFETY_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "no-referrer",
}


class Gate:
    def __init__(self, app: ASGIApp, settings: Settings, access: Access, rules: Rules, monitor: Monitor) -> None:
        self._app, self._access, self._rules, self._monitor = app, access, rules, monitor
        self._max_body_mb, self._queues = settings.max_body_mb, Queues(settings.max_waiting)
        for queue in ("quick", "bulk"):
            monitor.queue_depth.labels(queue).set_function(partial(self._queues.taken.__getitem__, queue))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start, headers, status = time.perf_counter(), Headers(scope=scope), 0
        rule = self._rules.find(scope["method"], route_path(scope))
        given = headers.get("x-request-id", "")
        request_id.set(given if re.fullmatch(r"[\w.-]{1,64}", given, re.ASCII) else secrets.token_hex(8))
        tried_to_commit = watch_commits()

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message).update(SAFETY_HEADERS | {"X-Request-Id": request_id.get()})
                if scope["caller"].role is Role.SEARCHER:  # so that an <img> on another site may show the reply
                    MutableHeaders(scope=message)["Cross-Origin-Resource-Policy"] = "cross-origin"
                if status in (429, 503):  # tells a client whether it is safe to send a write again
                    MutableHeaders(scope=message)["X-Stored"] = "maybe" if tried_to_commit.is_set() else "nothing"
                await send(message)
            else:
                await send_while_read(send, message)

        scope["caller"], scope["rule"], admission = ANONYMOUS, rule, None
        try:
            query = QueryParams(scope["query_string"])
            scope["caller"] = await self._access.admit(rule, headers, query)
            if rule.parameters is not None:
                check_query_parameters(query, rule.parameters)
            if scope["caller"].role is Role.SEARCHER:
                rule = rule._replace(body=rule.body.limit_to(SEARCH_KEY_BODY))
            admission = Admission(self._queues, rule, self._max_body_mb, headers, receive)
            admission.enter()
            await self._app(scope, admission.receive, send_with_headers)
        except ReplyUnread:
            log.warning("A reply was cut off, because its client had stopped reading.")
        except Exception as error:
            if status:
                raise
            await error_response(error, scope)(scope, receive, send_with_headers)
        finally:
            if admission:
                admission.leave()
            self._record(scope, status, time.perf_counter() - start)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        # Log the route's pattern, because the URL may hold ids, filters or a misplaced key.
        route = getattr(scope.get("route"), "path", "unmatched")
        method = scope["method"] if scope["method"] in METHODS else "other"
        self._monitor.requests.labels(method, route, status).inc()
        self._monitor.request_seconds.labels(route).observe(seconds)
        fields = {"method": method, "route": route, "status": status, "ms": round(1000 * seconds, 1)}
        is_poll = method == "GET" and status == 200 and route.startswith(("/health", "/ready", "/jobs", "/metrics"))
        log.log(logging.DEBUG if is_poll else logging.INFO, "request", extra={"fields": fields})
