"""One request to the server: sent again while that is safe and the server is busy, and its errors raised as ours."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from time import sleep
from typing import Any, Self

import httpx
from pydantic import ValidationError
from pydantic_core import to_json

from likelens.common.private_files import replacing
from likelens.common.process_local import ProcessLocal
from likelens.errors import InvalidInput, LikelensError, Unavailable, error_for
from likelens.schemas.fields import ErrorReply

LONGEST_PAUSE_SECONDS = 10
IN_DOUBT = " The request may have taken effect, so it was not sent again. Check before you repeat it."


class Transport:
    def __init__(self, url: str, api_key: str | None, collection: str, timeout: float | None, retries: int) -> None:
        try:
            base = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL as error:
            raise InvalidInput("invalid_url", f"The server's URL is not valid: {error}") from error
        self._collection, self._retries = collection, retries
        self._is_cancelled: Callable[[], bool] = lambda: False
        create_client = partial(
            httpx.Client,
            base_url=base,
            headers={b"Authorization": f"Bearer {api_key}".encode()} if api_key else None,
            timeout=httpx.Timeout(timeout, connect=10),
            # Loading certificates takes longer than a search. No redirect is followed, so plain HTTP never needs them.
            verify=base.scheme == "https",
            trust_env=base.host not in ("127.0.0.1", "localhost", "::1"),  # local images must not go to a proxy
        )
        self._clients = ProcessLocal(
            create_client
        )  # processes that shared a connection would read each other's replies

    @property
    def _http(self) -> httpx.Client:
        return self._clients.get()

    def with_cancellation(self, is_cancelled: Callable[[], bool]) -> Self:
        """A copy on the same connections, which sends nothing once `is_cancelled` returns true."""
        twin = copy.copy(self)
        twin._is_cancelled = is_cancelled
        return twin

    def read(self, method: str, path: str, **options: Any) -> bytes:
        with self.stream(method, path, **options) as response:
            return response.read()

    @contextmanager
    def stream(
        self, method: str, path: str, params: dict[str, Any] | None = None, repeatable: bool = False, **options: Any
    ) -> Iterator[httpx.Response]:
        """`repeatable` says that twice does the same as once. Any other write could act twice, or fail on a retry."""
        repeatable = repeatable or method == "GET"
        given = {"collection": self._collection, **(params or {})}
        query = {key: _in_url(value) for key, value in given.items() if value is not None}
        try:
            for attempt in range(self._retries + 1):
                if self._is_cancelled():
                    raise LikelensError("cancelled", "The call was cancelled.")
                request = self._http.build_request(method, path, params=query, **options)
                with _released(self._http.send(request, stream=True)) as response:
                    if response.is_success:
                        yield response
                        return
                    response.read()
                if response.status_code in (429, 502, 503, 504) and not (repeatable or _stored_nothing(response)):
                    raise _error(response, IN_DOUBT)
                if response.status_code not in (429, 503) or attempt == self._retries:
                    raise _error(response)
                told = response.headers.get("Retry-After", "")
                sleep(min(LONGEST_PAUSE_SECONDS, max(int(told) if told.isdigit() else 0, 0.25 * 2**attempt)))
        except httpx.TransportError as error:
            address = self._http.base_url.netloc.decode()
            was_sent = not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout)
            doubt = IN_DOUBT if was_sent and not repeatable else ""
            reason = str(error).rstrip(".")
            raise Unavailable(
                "unreachable", f"No answer from a likelens server at {address}: {reason}.{doubt}"
            ) from error

    def download(
        self, path: str, target: Path, verify: Callable[[Path], object], params: dict[str, Any] | None = None
    ) -> int:
        """An earlier file of that name is replaced only by a whole new one, which `verify` has passed."""
        with replacing(target) as temporary_file:
            with temporary_file.open("wb") as file, self.stream("GET", path, params) as response:
                file.writelines(response.iter_bytes())
            verify(temporary_file)
            return temporary_file.stat().st_size

    def close(self) -> None:
        self._http.close()


def as_json(value: Any) -> bytes:
    """Encode as JSON, including NumPy's arrays and scalars."""
    return to_json(value, fallback=lambda array: array.tolist())


@contextmanager
def _released(response: httpx.Response) -> Iterator[httpx.Response]:
    """A response and its stream refer to each other, so large bodies would pile up between garbage collections."""
    try:
        yield response
    finally:
        response.close()
        response.stream = httpx.ByteStream(b"")


def _in_url(value: Any) -> Any:
    if isinstance(value, dict):
        return as_json(value).decode()
    return ",".join(map(str, value)) if isinstance(value, tuple | list) else value


def _stored_nothing(response: httpx.Response) -> bool:
    """Our server says so in a header. A proxy does not, but one that answers 429 has not passed the request on."""
    stored: str | None = response.headers.get("X-Stored")
    return stored == "nothing" or (stored is None and response.status_code == 429)


def _error(response: httpx.Response, caution: str = "") -> LikelensError:
    try:
        detail = ErrorReply.model_validate_json(response.content).error
        code, message = detail.code, detail.message
    except ValidationError:  # a proxy, or some other server
        code, message = "http_error", f"The server answered {response.status_code} {response.reason_phrase}."
    return error_for(response.status_code, code, message + caution)
