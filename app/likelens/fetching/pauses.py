"""Hosts that have asked to be left alone for a while."""

import threading
import time
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import NamedTuple

from cachetools import LRUCache

from likelens.errors import InvalidInput

LONGEST_WAIT_SECONDS, MOST_IN_A_ROW, FORGOTTEN_SECONDS = 300, 2, 60


class HostPaused(InvalidInput):
    """A caller that can wait may fetch again at `end`, by the monotonic clock."""

    end = 0.0


def retry_after(header: str) -> float:
    """The header has seconds or a date."""
    with suppress(ValueError, OverflowError):
        if header.isdecimal():
            return float(header)
        if date := parsedate_tz(header):
            return max(0, mktime_tz(date) - time.time())
    return 0


class _Pause(NamedTuple):
    end: float = 0
    in_a_row: int = 0  # pauses with no image between them


class Pauses:
    def __init__(self) -> None:
        self._by_host: LRUCache[bytes, _Pause] = LRUCache(1024)
        self._turn = threading.Lock()

    def begin(self, host: bytes, seconds: float) -> None:
        now = time.monotonic()
        with self._turn:
            end, count = self._by_host.get(host, _Pause())
            count = (count if now < end + FORGOTTEN_SECONDS else 0) + (now >= end)
            self._by_host[host] = _Pause(max(end, now + min(seconds, 2 * LONGEST_WAIT_SECONDS)), count)

    def note_success(self, host: bytes) -> None:
        with self._turn:
            if host in self._by_host:
                self._by_host[host] = self._by_host[host]._replace(in_a_row=0)

    def seconds_left(self, host: bytes) -> float:
        with self._turn:
            return max(0, self._by_host.get(host, _Pause()).end - time.monotonic())

    def is_worth_waiting(self, host: bytes) -> bool:
        """A host that asks for one pause after another is not going to answer."""
        with self._turn:
            end, count = self._by_host.get(host, _Pause())
        return count <= MOST_IN_A_ROW and 0 < end - time.monotonic() <= LONGEST_WAIT_SECONDS
