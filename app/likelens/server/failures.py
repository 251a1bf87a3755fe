"""Turns every kind of error into a reply of one JSON shape."""

import errno
import logging
import re
from http import HTTPStatus

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Scope

from likelens.errors import (
    InvalidInput,
    LikelensError,
    RateLimited,
    StorageFull,
    Unavailable,
    error_for,
    invalid_request,
)
from likelens.server.proxies import route_path
from likelens.server.routing import Role
from likelens.store.records import Stale

log = logging.getLogger(__name__)

HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "2"},
}
PUBLIC_SERVER_ERRORS = ("not_ready", "thresholds_pending", "shutting_down", "collection_changing", "internal_error")
ABSOLUTE_PATH = re.compile(r"(?<!\S)/[^\s/]+/\S*")
OPENAI_PREFIX = "/v1/"
OPENAI_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def translate(error: BaseException) -> LikelensError:
    match error:
        case LikelensError():
            return error
        case RequestValidationError() | ValidationError():
            return invalid_request(error.errors())
        case HTTPException() if isinstance(error.__cause__, LikelensError | OSError):  # FastAPI wraps these
            return translate(error.__cause__)
        case HTTPException():
            return error_for(error.status_code, HTTPStatus(error.status_code).name.lower(), str(error.detail))
        case OSError(errno=errno.ENOSPC | errno.EDQUOT | errno.EFBIG):
            return StorageFull(
                "disk_full", "The server's disk is full. Nothing stored is lost. Free some space and try again."
            )
        case Stale():
            return Unavailable("collection_changing", "The collection changed during the request. Try again.")
        case ClientDisconnect():
            return InvalidInput("disconnected", "The request ended early.")
    log.error("Unexpected error", exc_info=error)
    return LikelensError("internal_error", "Something went wrong in the server. Its log has the details.")


def error_response(error: BaseException, scope: Scope) -> JSONResponse:
    known = translate(error)
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    headers |= HEADERS_BY_STATUS.get(known.status, {})
    if isinstance(known, RateLimited):
        headers["Retry-After"] = str(known.retry_after_seconds)
    message = known.message if scope["caller"].role >= Role.WRITER else _redact_message(known)
    status, detail = known.status, dict[str, str | None](code=known.code, message=message)
    if route_path(scope).startswith(OPENAI_PREFIX):
        status = 400 if status in (409, 422) else status  # OpenAI's clients would send a 409 again
        detail |= {"type": OPENAI_TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")}
        detail |= {"param": None}
    return JSONResponse({"error": detail}, status, headers)


def _redact_message(error: LikelensError) -> str:
    """For a caller that cannot write. The server's own failures name its paths, hosts and items."""
    if error.status >= 500 and error.code not in PUBLIC_SERVER_ERRORS:
        return "The server cannot answer now. The same request with LIKELENS_API_KEY gives the reason."
    return ABSOLUTE_PATH.sub("(a path)", error.message)


async def handle_error(request: Request, error: Exception) -> JSONResponse:
    return error_response(error, request.scope)
