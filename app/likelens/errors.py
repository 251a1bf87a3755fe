"""Every failure that a user can meet. The class gives the HTTP status, and the code says which case it is."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any


class LikelensError(Exception):
    status = 500

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class Unauthorized(LikelensError):
    status = 401


class Forbidden(LikelensError):
    status = 403


class NotFound(LikelensError):
    status = 404


class TimedOut(LikelensError):
    status = 408


class Conflict(LikelensError):
    status = 409


class TooLarge(LikelensError):
    status = 413


class InvalidInput(LikelensError):
    status = 422


class Overloaded(LikelensError):
    status = 429


class RateLimited(Overloaded):
    def __init__(self, message: str, retry_after_seconds: int) -> None:
        super().__init__("rate_limited", message)
        self.retry_after_seconds = retry_after_seconds


class Unavailable(LikelensError):
    status = 503


class StorageFull(LikelensError):
    status = 507


def result_or_error[Result](work: Callable[[], Result]) -> Result | LikelensError:
    """For one of many inputs, which fails alone."""
    try:
        return work()
    except LikelensError as error:
        return error


def error_for(status: int, code: str, message: str) -> LikelensError:
    """Rebuild an error that crossed a process boundary."""
    kinds = {kind.status: kind for kind in LikelensError.__subclasses__()}
    error = kinds.get(status, LikelensError)(code, message)
    error.status = status
    return error


def invalid_request(problems: Sequence[Mapping[str, Any]]) -> InvalidInput:
    """Pydantic's findings in words. The input is left out, as it may be huge or secret."""
    lines = (
        f"{'.'.join(map(str, each['loc'])) or 'body'}: {each['msg'].removeprefix('Value error, ')}"
        for each in problems[:5]
    )
    return InvalidInput("invalid_request", "; ".join(line[:300] for line in lines).encode(errors="replace").decode())
