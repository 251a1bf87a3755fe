"""One download: redirects, retries and the size limit."""

import base64
import io
import random
import ssl
import time
import zlib
from email.message import Message
from http.client import HTTPException, HTTPResponse, IncompleteRead
from typing import BinaryIO, NamedTuple

import httpx

from likelens.common.progress import Watch
from likelens.errors import InvalidInput, TooLarge
from likelens.fetching import network, versions
from likelens.fetching.addresses import Resolver, resolve
from likelens.fetching.pauses import HostPaused, Pauses, retry_after
from likelens.fetching.urls import parse, redact
from likelens.limits import MAX_FEED_BYTES, MAX_IMAGE_BYTES

_ATTEMPTS = 4
_FIRST_BACKOFF = 0.25
_LONGEST_SLEEP = 5  # a longer wait is the caller's, since this thread may be one of a few that all share
_MAX_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_IMAGES = "image/*, */*;q=0.5"
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_PADDING = b"\0\r\n "  # may follow a gzip member


class _FetchError(Exception):
    def __init__(self, reason: str, retry_after: float | None = None, host: bytes = b"") -> None:
        super().__init__(reason)
        self.host = host
        self.retry_after = retry_after
        """The least wait before trying again; None when that is pointless."""


class _Request(NamedTuple):
    url: str
    file: BinaryIO
    stamp: str | None = None
    is_image: bool = True
    watch: Watch = lambda: None


_Outcome = tuple[bool, str | None]  # whether the file was written, and its stamp


class Fetcher:
    """Safe to share between threads.

    `httpx.Client` would not do: it logs every URL, inflates without bound, shares cookies between callers, and has no
    say in which address is dialled.
    """

    def __init__(
        self,
        allow_private: bool = False,
        deadline: float = 30.0,
        resolver: Resolver = resolve,
        user_agent: str = "likelens",
    ) -> None:
        self._deadline, self._user_agent, self._pauses = deadline, user_agent, Pauses()
        self._connections = network.Connections(resolver, allow_private)

    def fetch(self, url: str) -> bytes:
        return self.fetch_if_changed(url, None)[0] or b""

    def fetch_if_changed(self, url: str, stamp: str | None) -> tuple[bytes | None, str | None]:
        """An image and its stamp; or no image, if the host says that it still has this stamp."""
        file = io.BytesIO()
        is_new, stamp = self._get(_Request(url, file, stamp))
        return file.getvalue() if is_new else None, stamp

    def download(self, url: str, file: BinaryIO, watch: Watch) -> None:
        """Save a manifest."""
        self._get(_Request(url, file, is_image=False, watch=watch))

    def _get(self, request: _Request) -> _Outcome:
        url = request.url
        target = parse(url)
        network.deadline.set(time.monotonic() + self._deadline)
        failed, advice = f"Cannot fetch {redact(url)}", "upload the image" if request.is_image else "index a saved copy"
        # `from None` keeps what servers said, which may quote the URL, out of tracebacks.
        try:
            return self._retry(target, request)
        except network.PrivateAddressError as error:
            raise InvalidInput(
                "private_address",
                f"{failed}: {error} is a private or local address. {advice.capitalize()}, or have the server's "
                "operator start it with --allow-private-urls.",
            ) from None
        except TimeoutError:
            raise InvalidInput(
                "fetch_timeout", f"{failed} within {self._deadline:g} seconds. Try again later, or {advice}."
            ) from None
        except _FetchError as error:
            if error.retry_after and self._pauses.is_worth_waiting(error.host):
                paused = HostPaused("fetch_failed", f"{failed}: {error}. Try again later, or {advice}.")
                paused.end = time.monotonic() + error.retry_after
                raise paused from None
            raise InvalidInput("fetch_failed", f"{failed}: {error}. Check the URL, or {advice}.") from None

    def close(self) -> None:
        self._connections.close()

    def _retry(self, url: httpx.URL, request: _Request) -> _Outcome:
        for attempt in range(_ATTEMPTS - 1):
            try:
                return self._attempt(url, request)
            except _FetchError as error:
                if error.retry_after is None:
                    raise
                wait = max(error.retry_after, _FIRST_BACKOFF * 2**attempt * random.uniform(0.5, 1))
                if wait >= min(network.time_left(), _LONGEST_SLEEP):
                    raise
                time.sleep(wait)
        return self._attempt(url, request)

    def _attempt(self, url: httpx.URL, request: _Request) -> _Outcome:
        try:
            return self._follow(url, request)
        except TimeoutError:
            raise
        except HTTPException, ConnectionResetError:
            raise _FetchError("the server's reply was cut short or was not HTTP", 0) from None
        except OSError as error:
            untrusted = isinstance(error, ssl.SSLCertVerificationError)
            raise _FetchError(f"the connection failed ({error})", None if untrusted else 0) from None

    def _follow(self, url: httpx.URL, request: _Request) -> _Outcome:
        for _ in range(_MAX_REDIRECTS + 1):
            if seconds := self._pauses.seconds_left(url.netloc):
                raise _FetchError(f"its host has asked for a pause of {seconds:.0f} more seconds", seconds, url.netloc)
            conditions = versions.get_conditional_headers(request.stamp, request.url, url)
            own = {"User-Agent": self._user_agent, "Accept": _IMAGES if request.is_image else "*/*", **conditions}
            with self._connections.get(url, own | _authorization(url)) as response:
                if response.status == 304 and conditions:
                    response.read()  # there is no body, but only then is the connection kept
                    self._pauses.note_success(url.netloc)
                    return False, request.stamp
                headers = response.headers
                if response.status not in _REDIRECTS or "location" not in headers:
                    self._check_status(url, response.status, headers)
                    _save_body(response, request)
                    return True, versions.stamp_of(request.url, url, headers)
            url = _redirected(url, headers["location"].encode("latin-1").decode(errors="replace"))
        raise _FetchError(f"it redirects more than {_MAX_REDIRECTS} times")

    def _check_status(self, url: httpx.URL, status: int, headers: Message) -> None:
        if status != 200:
            reason = f"the server answered {status} {httpx.codes.get_reason_phrase(status)}".strip()
            if status not in (408, 429) and status < 500:
                raise _FetchError(reason)
            if seconds := retry_after(headers.get("retry-after", "")):
                self._pauses.begin(url.netloc, seconds)
            raise _FetchError(reason, seconds, url.netloc)
        self._pauses.note_success(url.netloc)


def _authorization(url: httpx.URL) -> dict[str, str]:
    if not url.userinfo:
        return {}
    return {"Authorization": "Basic " + base64.b64encode(f"{url.username}:{url.password}".encode()).decode()}


def _redirected(url: httpx.URL, location: str) -> httpx.URL:
    """Credentials follow a redirect only to the same scheme, host and port."""
    target = parse(location, base=url)
    if not target.userinfo and (target.scheme, target.netloc) == (url.scheme, url.netloc):
        return target.copy_with(userinfo=url.userinfo)
    return target


class _Inflater:
    """Decompresses a deflate stream, or a gzip stream of any number of members (RFC 1952, section 2.2)."""

    def __init__(self) -> None:
        self._member = zlib.decompressobj(_GZIP_OR_ZLIB)

    @property
    def is_complete(self) -> bool:
        return self._member.eof

    def decompress(self, data: bytes) -> bytes:
        parts = []
        while data := data.lstrip(_PADDING) if self._member.eof else data:
            if self._member.eof:
                self._member = zlib.decompressobj(_GZIP_OR_ZLIB)
            parts.append(self._member.decompress(data))
            data = self._member.unused_data
        return b"".join(parts)


def _save_body(response: HTTPResponse, request: _Request) -> None:
    limit, file = MAX_IMAGE_BYTES if request.is_image else MAX_FEED_BYTES, request.file

    def check(size: float) -> None:
        if size > limit:
            code, advice = ("image_too_large", "Scale it down") if request.is_image else ("feed_too_large", "Split it")
            raise TooLarge(code, f"{redact(request.url)} is larger than the limit of {limit // 2**20} MiB. {advice}.")

    check(response.length or 0)
    file.seek(0)
    file.truncate()  # an earlier attempt may have written a part
    # Object stores send a file that was uploaded compressed as it is, whatever the request accepts.
    is_compressed = response.headers.get("content-encoding", "").lower() in ("gzip", "x-gzip", "deflate")
    inflater, received = _Inflater(), 0
    try:
        while chunk := response.read1(2**16):
            file.write(inflater.decompress(chunk) if is_compressed else chunk)
            check(max(received := received + len(chunk), file.tell()))
            request.watch()
        if response.length:
            raise IncompleteRead(b"")
        response.close()
        if is_compressed and not inflater.is_complete:
            raise zlib.error
    except zlib.error:
        raise _FetchError("the server's compressed reply is damaged") from None
