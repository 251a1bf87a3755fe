"""Connections that go only to checked addresses, and that end at a deadline.

A nightly sync makes a request for each image, so they use the standard library's client, which does the least work.
"""

import io
import ipaddress
import select
import socket
import ssl
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from http.client import HTTPConnection, HTTPResponse
from typing import Any

import httpx

from likelens.fetching.addresses import Resolver, is_public

MOST_IDLE, IDLE_SECONDS = 32, 5
# Idle connections outlive a fetch, so the deadline belongs to the calling thread.
deadline: ContextVar[float] = ContextVar("deadline")
Origin = tuple[str, str, int]


class PrivateAddressError(Exception):
    pass


def time_left() -> float:
    left = deadline.get() - time.monotonic()
    if left <= 0:
        raise TimeoutError
    return left


class Connections:
    """Resolves a name once and connects to that answer, so it cannot change its address after the check."""

    def __init__(self, resolver: Resolver, allow_private: bool) -> None:
        self._resolver, self._allow_private = resolver, allow_private
        self._idle: list[tuple[Origin, socket.socket, float]] = []
        self._turn = threading.Lock()

    @contextmanager
    def get(self, url: httpx.URL, headers: dict[str, str]) -> Iterator[HTTPResponse]:
        """The connection is used again if the reply is read to its end."""
        origin = url.scheme, url.raw_host.decode(), url.port or (443 if url.scheme == "https" else 80)
        link, is_reusable = self._reused(origin) or self._connect(*origin), False
        try:
            client = HTTPConnection("", 0)
            client.sock = _UntilDeadline(link)
            client.request("GET", url.raw_path.decode(), headers={"Host": url.netloc.decode(), **headers})
            response = client.getresponse()
            yield response
            is_reusable = response.isclosed() and not response.will_close
        finally:
            with self._turn:
                if is_reusable:
                    self._idle.append((origin, link, time.monotonic()))
                else:
                    link.close()
                while len(self._idle) > MOST_IDLE:
                    self._idle.pop(0)[1].close()

    def close(self) -> None:
        with self._turn:
            while self._idle:
                self._idle.pop()[1].close()

    def _reused(self, origin: Origin) -> socket.socket | None:
        with self._turn:
            for place in reversed(range(len(self._idle))):
                if self._idle[place][0] == origin:
                    _, link, since = self._idle.pop(place)
                    (watch := select.poll()).register(link, select.POLLIN)  # it is readable once the host has closed it
                    if time.monotonic() < since + IDLE_SECONDS and not watch.poll(0):
                        return link
                    link.close()
        return None

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return httpx.create_ssl_context()

    def _connect(self, scheme: str, host: str, port: int) -> socket.socket:
        addresses, link = self._resolve(host), None
        if not self._allow_private and not all(map(is_public, addresses)):
            raise PrivateAddressError(host)
        for address in addresses[:-1]:
            with suppress(OSError):  # one that drops packets must leave time for the next
                link = link or socket.create_connection((address, port), time_left() / len(addresses))
        link = link or socket.create_connection((addresses[-1], port), time_left())
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if scheme != "https":
            return link
        with link:  # the secure socket takes its place
            link.settimeout(time_left())
            return self._tls.wrap_socket(link, server_hostname=host)

    def _resolve(self, host: str) -> Sequence[str]:
        with suppress(ValueError):
            return [str(ipaddress.ip_address(host))]
        answer: Future[Sequence[str]] = Future()

        def look_up() -> None:
            try:
                answer.set_result(self._resolver(host))
            except OSError, UnicodeError:
                answer.set_result([])

        # The system's resolver takes no timeout.
        threading.Thread(target=look_up, name="resolver", daemon=True).start()
        if not (addresses := answer.result(time_left())):
            raise ConnectionError(f"the name {host} was not found")
        return addresses


class _UntilDeadline(io.RawIOBase):
    """A socket as http.client uses it. A timeout for each read would start again with every byte from a slow host."""

    def __init__(self, link: socket.socket) -> None:
        self._link = link

    def sendall(self, data: bytes) -> None:
        self._link.settimeout(time_left())
        self._link.sendall(data)

    def makefile(self, _: str) -> io.BufferedReader:
        return io.BufferedReader(_UntilDeadline(self._link))

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._link.settimeout(time_left())
        return self._link.recv_into(buffer)
